from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from three_body_cases import bcc, random_potential

from pliant import InputError
from pliant.solvers.molecular import three_body

POSITIONS, CELL = bcc(2, 3.1)


def dynamics(scale=0.02, **options):
    potential = random_potential(["W"], leading_trim=3, triplets={"r_min": 1, "r_max": 3.6, "intervals": 6})
    weak = three_body.Potential(potential.basis, scale * potential.coefficients)
    return three_body.Dynamics(weak, ["W"] * 16, CELL, **{"masses": [20.0] * 16, "temperature": 2000} | options)


@pytest.mark.parametrize("steps", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_tungsten_conserves_energy(data, steps):
    positions, cell = bcc(4, 3.18)
    potential = three_body.Potential.load(data / "three-body/w_model.json")
    md = three_body.Dynamics(potential, ["W"] * 128, cell, dt=1.0, temperature=2000, masses=[183.84] * 128)
    state, energies = md.start(positions), []
    for _ in range(steps // 50 + 1):
        energies.append(float(md.potential_energy(state) + md.kinetic_energy(state)) / 128)
        state = md.step(state, 50)
    assert np.ptp(energies) < 1e-4
    assert 600 < float(md.temperature(state)) < 1400  # half the heat went into the lattice


def test_velocity_verlet_matches_ase():
    ase, verlet = pytest.importorskip("ase"), pytest.importorskip("ase.md.verlet")
    potential, x = random_potential(["W"]), POSITIONS + np.random.default_rng(0).normal(0, 0.1, (16, 3))
    md = three_body.Dynamics(potential, ["W"] * 16, CELL, dt=2.0, temperature=500)
    state, atoms = md.start(x), ase.Atoms("W16", x, cell=CELL, pbc=True, calculator=potential.calculator())
    atoms.set_velocities(state.velocities[0].cpu().numpy() / ase.units.fs)
    assert float(md.kinetic_energy(state)) == pytest.approx(atoms.get_kinetic_energy(), rel=1e-7)
    verlet.VelocityVerlet(atoms, 2 * ase.units.fs).run(20)
    assert_allclose(md.step(state, 20).positions[0].cpu(), atoms.positions, atol=1e-7)


def test_the_thermostat_heats_to_its_temperature():
    md = dynamics(damping_time=10.0, dt=2.0)
    state = md.start(POSITIONS, n_replicas=16)
    state, temperatures = replace(state, velocities=0 * state.velocities), []
    for _ in range(21):
        state = md.step(state, 10)
        temperatures.append(md.temperature(state))
    samples = torch.stack(temperatures[1:])
    assert float(samples.mean()) == pytest.approx(2000, rel=0.04)  # 3.5 standard errors
    assert float(samples.std()) == pytest.approx(2000 * (2 / 48) ** 0.5, rel=0.15)


def test_a_replica_does_not_depend_on_the_batch():
    md = dynamics(damping_time=100.0, dt=2.0)
    batch = md.start(POSITIONS, n_replicas=3, seed=4)
    alone = three_body.DynamicsState(*(tensor[2:] for tensor in vars(batch).values()))
    together = md.step(batch, 60).positions
    assert md.evaluator.searches > 3 and not torch.equal(together[0], together[1])
    assert torch.equal(md.step(alone, 60).positions[0], together[2])


def test_a_replica_that_blows_up_freezes_alone():
    md = dynamics()
    state = md.start(POSITIONS, n_replicas=3)
    state.velocities[0, 0], state.velocities[1, 0] = 5.0, torch.nan
    later = md.step(state, 5)
    assert later.failed.tolist() == [True, True, False]
    assert (later.positions == state.positions).flatten(1).all(dim=1).tolist() == [True, True, False]


def test_gradients_flow_through_the_steps():
    md = dynamics(scale=1.0, dt=2.0)
    start = md.start(POSITIONS)

    def loss(speed):
        return md.potential_energy(md.step(replace(start, velocities=speed * start.velocities), 10)).sum()

    speed = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    loss(speed).backward()
    assert float(speed.grad) == pytest.approx(float(loss(1 + 1e-5) - loss(1 - 1e-5)) / 2e-5, rel=1e-6)


@pytest.mark.parametrize("options", [{"dt": 0}, {"temperature": -1}, {"damping_time": 0}, {"masses": [1.0]}])
def test_bad_settings_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        dynamics(**options)
