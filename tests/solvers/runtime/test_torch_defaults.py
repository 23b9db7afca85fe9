"""pliant under a caller's defaults for torch, and on a card that is slow at float64."""

import copy
import pickle
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from tap_scene import tap
from torch.utils._python_dispatch import TorchDispatchMode

import pliant
from pliant.solvers import linalg
from pliant.solvers.molecular import elastic_network, nonbonded

RELEASED = Path(__file__).parents[2] / "releases" / "0.1.0"
DRAWN = {"dough": {"position": [[0.02, 0, 0.02], [0.03, 0, 0.03]], "rotation_deg": [[0, 0, 0], [0, 0, 90]]}}


@contextmanager
def other_defaults(device):
    """The device "meta" stands in for a GPU: its tensors, too, mix with no others and are no NumPy arrays."""
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("cuda" if device == "cuda" else "meta"):
            yield
    finally:
        torch.set_default_dtype(torch.float32)


def bodies(folder, data):
    sim = tap(randomize=DRAWN).build(2)
    with pliant.Recorder(sim, *(folder / f"a.{suffix}" for suffix in ("h5", "png", "ply", "state"))) as recorder:
        sim.step(2)
        recorder.capture()
    sim.reset([True, False])
    sim.restore(pliant.State.read(folder / "a.state"), [1])
    with pliant.Recording(folder / "a.h5") as recording:
        return [sim["dough"].positions, sim["dough"].masses * sim["paddle"].mass, sim.render()[1], recording[0].poses]


def cloth_and_sensors(folder, data):
    towel = {"type": "cloth", "shape": {"type": "sheet", "size": [0.1, 0.1]}, "spacing": 0.02, "material": "cotton"}
    cord = {"type": "cable", "points": [[0, 0, 0.1], [0.1, 0, 0.1]], "radius": 0.002}
    entities = {"towel": towel, "cord": cord | {"material": {"type": "rod", "youngs_modulus": 1e6}}}
    eye = {"type": "rays", "position": [0, 0.01, -0.1], "noise": 1e-3}
    sim = pliant.Scene.from_dict({"entities": entities, "sensors": {"eye": eye}}).build(2)
    with pliant.Recorder(sim, folder / "a.usdc") as recorder:
        recorder.capture()
    return [sim.sense("eye"), sim.segment(), *sim["cord"].surface(), sim["towel"].masses]


def atoms(folder, data):
    sim = pliant.Scene.load(RELEASED / "atoms.yaml").build(2)
    sim.step()
    return [reading for name in sim for reading in (sim[name].positions, sim[name].forces, sim[name].cell_stress)]


def solvers(folder, data):
    crystal = nonbonded.read(data / "nonbonded" / "1orc.pdb.gz")
    modes = elastic_network.modes(elastic_network.hessian(np.random.default_rng(0).uniform(0, 9, (12, 3))))
    return [crystal.contacts.repulsion(crystal.xyz), modes.eigenvalues, linalg.solve(np.eye(3) + 1, np.ones(3)).x]


@pytest.mark.parametrize("work", [bodies, pytest.param(cloth_and_sensors, marks=pytest.mark.slow), atoms, solvers])
def test_torchs_default_device_and_type_change_nothing(work, tmp_path, data, device):
    expected = work(tmp_path, data)
    with other_defaults(device):
        found = work(tmp_path, data)
    torch.testing.assert_close(found, expected)


def test_a_copy_of_atoms_keeps_their_draws():
    sim = pliant.Scene.load(RELEASED / "atoms.yaml").build(2)
    sim.seed(5)
    sim.step()
    twins = copy.deepcopy(sim), pickle.loads(pickle.dumps(sim))
    for batch in (sim, *twins):
        batch.reset([0])
        batch.step()
    for twin in twins:
        torch.testing.assert_close(twin.save().arrays, sim.save().arrays)


def test_float32_steps_and_resets_do_no_float64_work_by_the_particle():
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes.extend([result.numel()] if getattr(result, "dtype", None) == torch.float64 else [])
            return result

    sim = tap(randomize=DRAWN).build(2)
    with Watch():
        sim.step()
        sim.reset([True, False])
    assert 0 < max(sizes) < 2 * sim["dough"].n_particles
