"""Each way of taking a derivative is right or raises, whatever was computed and kept before."""

import functools
from dataclasses import replace

import pytest
import torch
from derivative_checks import EVERY_ORDER, FIRST_ORDER, check_derivatives, check_first_call_leaves_no_trace
from numpy.testing import assert_allclose, assert_array_equal
from three_body_cases import MILD, labelled_frames, random_potential

from pliant.solvers.molecular import three_body
from pliant.solvers.molecular.three_body.learning.stillinger_weber import silicon_frames

SPECIES = ["Ti", "Ni", "Ti"]
RIGHT = {"taichi": FIRST_ORDER, "reference": EVERY_ORDER}


@pytest.fixture
def x(device):
    return torch.tensor([[0, 0, 0], [1.9, 0.3, 0.2], [0.5, 2.1, 1.2]], dtype=torch.float64, device=device)


@pytest.fixture
def cell(x):
    return torch.diag(x.new_tensor([4.6, 4.9, 5.3]))


def dynamics(cell):
    return three_body.Dynamics(random_potential(), SPECIES, cell, temperature=300, damping_time=50.0)


def gradient(value, x):
    return torch.autograd.grad(value.square().sum(), x)[0]


@pytest.mark.parametrize("backend", RIGHT)
@pytest.mark.parametrize("name", ["forces", "stress"])
def test_an_evaluator(x, cell, backend, name):
    potential = random_potential()
    evaluator = three_body.Evaluator(potential, SPECIES, backend=backend)
    inputs = [x, cell, x.new_tensor(potential.coefficients.copy())]
    check_derivatives(lambda *given: getattr(evaluator(*given), name), inputs, RIGHT[backend])


def test_the_gradient_of_the_energy_is_not_taken_for_a_constant_force(x, cell):
    evaluator = three_body.Evaluator(random_potential(), SPECIES)
    check_derivatives(lambda x: evaluator(x, cell).energy, [x], FIRST_ORDER)


def test_dynamics(x, cell):
    md = dynamics(cell)
    start = md.start(x)
    check_derivatives(lambda x: md.step(replace(start, positions=x[None]), 3).velocities, [x], FIRST_ORDER)


@pytest.mark.parametrize("backend", RIGHT)
def test_a_first_evaluation_leaves_no_trace(x, cell, backend):
    def make():
        evaluator = three_body.Evaluator(random_potential(), SPECIES, backend=backend)
        return lambda x: evaluator(torch.stack([x, 1.01 * x]), cell).energy

    check_first_call_leaves_no_trace(make, x)


def test_a_first_step_leaves_no_trace(x, cell):
    def make():
        md = dynamics(cell.cpu().numpy())
        return lambda x: md.potential_energy(md.step(md.start(x), 2))

    check_first_call_leaves_no_trace(make, x)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", ["energy", "atom_energies", "forces", "virial", "stress"])
def test_a_first_read_of_a_result_keeps_its_gradient(x, cell, mode, name):
    result, fresh = (random_potential().evaluate(x.requires_grad_(), SPECIES, cell) for _ in range(2))
    with mode():
        getattr(result, name)
    torch.testing.assert_close(gradient(getattr(result, name), x), gradient(getattr(fresh, name), x))


def test_forces_serve_one_loss_after_another(x, cell):
    md, positions = dynamics(cell), x[None].requires_grad_()
    torch.testing.assert_close(gradient(md.forces(positions), positions), gradient(md.forces(positions), positions))


@pytest.mark.parametrize("change", ["cell followed", "cell written", "forces written", "graph cut"])
def test_a_step_reuses_no_forces_that_are_out_of_date(x, cell, change):
    md = dynamics(cell.requires_grad_(change != "forces written"))
    with torch.set_grad_enabled(change == "graph cut"):
        state = md.step(md.start(x.requires_grad_()))
    with torch.no_grad():
        if change == "cell written":
            cell *= 1.02
        if change == "forces written":
            md.forces(state.positions).zero_()
    if change == "graph cut":
        state.positions.detach_().requires_grad_()
    with torch.set_grad_enabled("written" not in change):
        actual, expected = md.step(state).velocities, dynamics(cell).step(state).velocities
    torch.testing.assert_close(actual, expected, rtol=1e-12, atol=0)
    if "written" not in change:
        source = cell if change == "cell followed" else state.positions
        torch.testing.assert_close(gradient(actual, source), gradient(expected, source), rtol=1e-7, atol=1e-18)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_learning_needs_no_gradient_mode_from_its_caller(mode):
    runtime, basis = three_body.configure_training(feature_cache="none"), random_potential().basis
    train = functools.partial(three_body.train, basis, labelled_frames(), regularisation=MILD, steps=2, runtime=runtime)
    assert_allclose(mode()(train)().coefficients, train().coefficients, rtol=1e-7, atol=1e-9)
    assert_array_equal(mode()(silicon_frames)(1).forces, silicon_frames(1).forces)
