import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from three_body_cases import FIXTURES

import pliant
from pliant.solvers.molecular import three_body
from pliant.solvers.molecular.three_body import crystals
from pliant.solvers.molecular.three_body.learning import stillinger_weber


def scene(settings=None, **changes):
    atoms = {
        "type": "Atoms", "structure": {"lattice": "BCC", "element": "w", "spacing": 3.2, "repeats": [2, 2, 1]},
        "potential": "model.json", "temperature": 500, "damping_time": 50, "masses": {"W": 184},
    }  # fmt: skip
    return pliant.Scene.from_dict({"dt": 1, "entities": {"w": atoms | changes}} | (settings or {}), FIXTURES)


def test_generated_silicon_has_the_published_cohesive_energy():
    energy, forces = stillinger_weber.energy_and_forces(*crystals.crystal("diamond", 5.431))
    assert energy / 8 == pytest.approx(-4.3366, abs=1e-4)
    assert_allclose(forces, 0, atol=1e-12)


def test_the_built_in_scene_fits_and_stays_a_hot_crystal():
    sim = pliant.scenes.load("silicon").build()
    atoms, start = sim["crystal"], sim["crystal"].positions
    sim.step(200)
    assert float(sim.time) == 400 and 1000 < float(atoms.temperature) < 1400
    assert 0.1 < float((atoms.positions - start).norm(dim=2).mean()) < 0.5
    energy, forces = stillinger_weber.energy_and_forces(atoms.positions[0].cpu().numpy(), atoms.cell[0].cpu().numpy())
    assert float(atoms.potential_energy) == pytest.approx(energy, abs=216 * 0.005)
    assert np.std(atoms.forces[0].cpu().numpy() - forces) < 0.05 * np.std(forces)


def test_a_structure_file_is_placed_and_repeated():
    frame = three_body.read_xyz(FIXTURES / "frames.xyz")[2]
    expected = three_body.predict(three_body.Potential.load(FIXTURES / "model.json"), frame)
    structure = {"path": "frames.xyz", "frame": 3, "repeats": [1, 2, 1]}
    atoms = scene(structure=structure, position=[1, 2, 3], orientation=[1, 0, 0, 1]).build(n_envs=2)["w"]
    turned = np.tile(expected.forces[:, [1, 0, 2]] * [-1, 1, 1], (2, 1))
    assert_allclose(atoms.potential_energy.cpu(), 2 * expected.energies[0], atol=1e-10)
    assert_allclose(atoms.forces[1].cpu(), turned, atol=1e-10)
    assert_allclose(atoms.positions[0, 0].cpu(), frame.positions[0, [1, 0, 2]] * [-1, 1, 1] + [1, 2, 3])


def test_environments_differ_and_reset_alone():
    described = pliant.Scene.from_dict(scene().to_dict(), FIXTURES)
    sim, single = described.build(n_envs=3), described.build()
    sim.step(10), single.step(10)
    first = sim["w"].positions
    assert torch.equal(first[0], single["w"].positions[0]) and not torch.equal(first[0], first[1])
    sim.reset([2, 1])
    sim.step(10)
    assert sim.time.tolist() == [20, 10, 10] and torch.equal(sim["w"].positions[1:], first[1:])


def test_a_saved_state_goes_on_exactly_in_another_batch(tmp_path):
    sim, other = scene().build(n_envs=3, seed=1), scene().build(n_envs=2)
    sim.step(5)
    sim.save(envs=2).write(tmp_path / "state.npz")
    other.restore(pliant.State.read(tmp_path / "state.npz"), envs=[0])
    sim.step(5), other.step(5)
    assert other.time.tolist() == [10, 5] and torch.equal(other["w"].positions[0], sim["w"].positions[2])
    other.seed(1, first_env=1)
    sim.reset(), other.reset()
    assert torch.equal(other["w"].velocities, sim["w"].velocities[1:])
    with pytest.raises(pliant.InputError, match="another scene.*temperature"):
        scene(temperature=1).build().restore(sim.save(0))


def test_a_failure_raises_or_freezes():
    flagged, strict = scene().build(n_envs=2, on_failure="flag"), scene().build(n_envs=2)
    for sim in flagged, strict:
        sim["w"].set_velocities([3, 0, 0], envs=1)
    flagged.step(3)
    assert flagged.failed.tolist() == [False, True] and flagged.time.tolist() == [3, 0]
    with pytest.raises(pliant.SimulationError, match="environment 1.*moved over 1 Å"):
        strict.step()


def test_a_setter_receives_its_gradient():
    sim = scene().build(requires_grad=True)
    velocities = sim["w"].velocities

    def loss(speed):
        sim.reset()
        sim["w"].set_velocities(speed * velocities)
        sim.step(5)
        return sim["w"].potential_energy.sum()

    speed = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    loss(speed).backward()
    assert float(speed.grad) == pytest.approx(float(loss(1.001) - loss(0.999)) / 2e-3, rel=1e-8)


@pytest.mark.parametrize(
    ("settings", "changes", "message"),
    [
        ({"dt": 1e-15}, {}, "dt: .*it is in fs"),
        ({}, {"structure": "frames.xyz"}, "has 3 frames. Pick one"),
        ({}, {"structure": {"lattice": "bcc", "element": "W", "spacing": 3.2e-10}}, "Give lengths in Å"),
        ({}, {"structure": {"lattice": "bcc", "element": "W", "spacing": 3, "repeats": 999}}, "past the limit"),
        ({}, {"structure": {"lattice": "bcc"}}, "`lattice`, `element` and `spacing`"),
        ({}, {"potential": {"fit_to": "stillinger_weber"}}, "potential: knows Si, but the structure has W"),
        ({}, {"potential": "absent.json"}, "potential: .*absent.json: cannot be read"),
        ({"substeps": 4}, {}, "substeps: has no meaning"),
        ({}, {"masses": {"Mo": 96}}, "has no Mo"),
    ],
)
def test_a_bad_scene_is_refused_as_it_loads(settings, changes, message):
    with pytest.raises(pliant.InputError, match=message):
        scene(settings, **changes)
