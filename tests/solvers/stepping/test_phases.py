"""Phases that loop, reduce and give their own adjoint; and what a whole stage must keep to."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scenery import WATER, box, rigid, robot, scene, soft

import pliant
from pliant._trace import Kernel, TraceError, backward, parallel
from pliant._trace.interpreter import interpret
from pliant._trace.maths import constant, maximum, minimum, where
from pliant._trace.trace import trace
from pliant.solvers.model.phases import Access, Loop, ParticlePhase, Phase, Reduction, Solve, WarpPhase
from pliant.solvers.particles.soft_body import SoftBody
from pliant.solvers.runtime.warp import ALONE
from pliant.solvers.stepping import kernels, passes, schedule, stages
from pliant.solvers.stepping.binding import Binding, Program
from pliant.solvers.stepping.schedule import Schedule

BOXES = 12


def conjugate_gradients(features):
    """In place of a substep: solves (tridiagonal(−1, 3, −1)) x = qd, and stores x in qd. It borrows scratch."""

    def product(env, vector, i, held=lambda x: x):
        last = env.count("dofs") - 1
        below, above = held(vector[maximum(i - 1, 0)]), held(vector[minimum(i + 1, last)])
        return 3 * held(vector[i]) - where(i > 0, below, 0.0) - where(i < last, above, 0.0)

    def solving(x, b):
        def begin(env, i):
            env.scratch.impulse[i] = env.scratch.direction[i] = b(env, i)
            x(env)[i] = 0.0

        def descend(env, i):
            s, step = env.scratch, env.scratch.link_mass_unit[()] / maximum(env.scratch.mass_unit[0], 1e-30)
            x(env)[i] += step * s.direction[i]
            s.impulse[i] -= step * product(env, s.direction, i)
            s.bias[i] = s.link_mass_unit[()]

        def turn(env, i):
            s = env.scratch
            s.direction[i] = s.impulse[i] + s.direction[i] * s.link_mass_unit[()] / maximum(s.bias[i], 1e-30)

        def curvature(env, i):
            return env.scratch.direction[i] * product(env, env.scratch.direction, i)

        squares = Reduction(lambda env, i: env.scratch.impulse[i] ** 2, "dofs", into="link_mass_unit")
        round_ = [Reduction(curvature, "dofs", "mass_unit"), Phase(descend, "dofs"), squares, Phase(turn, "dofs")]
        return [Phase(begin, "dofs"), squares, Loop(round_, 60, lambda env: env.scratch.link_mass_unit[()] < 1e-12)]

    def residual(env, i):
        env.scratch.residual[i] = env.before.qd[i] - product(env, env.scratch.change, i, constant)

    def take_gradient(env, i):
        gradient, env.scratch.change.adjoint[i] = env.scratch.change.adjoint[i], 0.0
        return gradient

    def store(env, i):
        env.after.qd[i] = env.scratch.change[i]

    search = solving(lambda env: env.scratch.change, lambda env, i: env.before.qd[i])
    adjoint = solving(lambda env: env.scratch.residual.adjoint, take_gradient)
    return [Solve(search, [Phase(residual, "dofs")], adjoint), Phase(store, "dofs")]


@pytest.fixture
def own_kernels(monkeypatch):
    monkeypatch.setattr(kernels, "_cache", {})


@pytest.fixture
def emulated_gpu(monkeypatch, own_kernels, device):
    """A GPU's schedules, with its kernels run by the interpreter."""
    if device != "cpu":
        pytest.skip("the real one is there")

    def choose(name, packing, n_envs):
        return Schedule(True, name == "chunked", teams=2, lanes=64)

    monkeypatch.setattr(schedule, "choose", choose)
    monkeypatch.setattr(schedule, "for_gradients", lambda _: Schedule(True, True, teams=2, lanes=64, adjoint=True))
    monkeypatch.setattr(Kernel, "__call__", lambda self, **arguments: interpret(self.body, **arguments))


def check_conjugate_gradients(monkeypatch, name):
    monkeypatch.setattr(stages, "substep", conjugate_gradients)
    monkeypatch.setattr(stages, "opening", lambda _: [])
    monkeypatch.setattr(stages, "closing", lambda _: [Phase(stages._count_step, differentiable=False)])
    boxes = {f"box{k}": rigid(box(0.1), [k, 0, 0], kinematic=True) for k in range(BOXES)}
    sim = pliant.Scene.from_dict({"entities": boxes}).build(3, requires_grad=True, schedule=name)
    b, weights = torch.tensor(np.random.default_rng(0).normal(size=(2, 3, BOXES, 6)), device=sim.device).float()
    b[1] = 0  # so that this environment stops after one round
    b.requires_grad_()
    for k, body in enumerate(boxes):
        sim[body].set_velocity(b[:, k, :3], b[:, k, 3:])
    sim.step()
    x = torch.stack([torch.cat([sim[body].velocity, sim[body].angular_velocity], 1) for body in boxes], 1)
    (x * weights).sum().backward()
    n = 6 * BOXES
    inverse = np.linalg.inv(3 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1))
    for found, given in ((x, b), (b.grad, weights)):
        np.testing.assert_allclose(
            found.detach().flatten(1).cpu(), given.detach().flatten(1).cpu().numpy() @ inverse, atol=2e-6
        )


@pytest.mark.parametrize("name", ["per_environment", "chunked"])
def test_a_solve_by_conjugate_gradients_and_its_own_adjoint(own_kernels, monkeypatch, name):
    check_conjugate_gradients(monkeypatch, name)


def test_the_same_solve_among_the_lanes_of_a_gpu_team(emulated_gpu, monkeypatch):
    check_conjugate_gradients(monkeypatch, "per_environment")


def test_a_loop_outside_a_solve_is_not_reversed():
    with pytest.raises(TypeError, match="Put it in a Solve"):
        list(passes.reverse([Loop([Phase(print)], 3, bool)]))


def crowded(folder):
    arm = '<body pos="0 0 0.1"><joint axis="0 1 0" frictionloss="0.1"/><geom type="cylinder" size="0.01 0.02"/></body>'
    tap = {"type": "emitter", "material": WATER, "diameter": 0.02, "speed": 1.0, "capacity": 30}
    entities = {
        "ground": rigid({"type": "plane"}, fixed=True),
        "plate": rigid(box(0.06, 0.06, 0.002), [0, 0, 0.001], mass=0.01),
        "arm": robot(folder, arm),
        "tap": tap | {"position": [0.045, 0, 0.07]},
        "dough": soft(box(0.02), [0.001, 0.002, 0.0122], "dough", velocity=[0.1, 0, -0.3]),
    }
    return scene(entities, lower=(-0.05, -0.05, -0.01), upper=(0.06, 0.05, 0.1), dt=4e-4, substeps=2)


def trace_as_one(sim, stage):
    """Gives the verifier a whole stage as one differentiated program, in which each phase has some item."""
    stepper, features = sim._batch.stepper, sim._batch.features
    program = Program(features, replace(schedule.for_gradients(features), on_gpu=False, chunked=False, lanes=1))

    def steps(stage):
        for phase in stage:
            if isinstance(phase, Solve):
                yield from passes.without_gradient(phase.search)
                yield from passes.forward(phase.relation)
            else:
                yield passes.Pass(phase)

    def run(env, all_steps, item):
        for step in all_steps:
            phase = step.phase
            if isinstance(phase, Loop):
                run(replace(env, round=item), passes.without_gradient(phase.phases), item)
            elif isinstance(phase, WarpPhase):
                step.trace(lambda: phase.run(env, ALONE))  # noqa: B023
            elif isinstance(phase, ParticlePhase):
                window = [None] * (phase.access is not Access.NONE)
                step.trace(lambda: phase.run(env, SoftBody(env, item), item, *window))  # noqa: B023
            else:
                step.trace(lambda: (phase.term if isinstance(phase, Reduction) else phase.run)(env, item))  # noqa: B023

    def body(**arguments):
        for item in parallel(1, 1):
            env = Binding(program, arguments).env(0, 0)
            backward(lambda: run(env, steps(stage), item))  # noqa: B023

    rows = dict.fromkeys(("before", "after", "settings", "state_adjoint", "settings_adjoint"), sim._batch.state)
    trace(body, stepper.all_tensors | rows)


def test_no_phase_overwrites_what_the_adjoint_of_an_earlier_one_reads(tmp_path):
    sim = crowded(tmp_path).build(requires_grad=True)
    opening, substep = stages.opening(sim._batch.features), stages.substep(sim._batch.features)
    trace_as_one(sim, opening)
    trace_as_one(sim, substep)

    def move_shapes(env, index):
        env.scratch.shape_frame[index] = 0.0

    with pytest.raises(TraceError, match="test_phases.py, line .* may overwrite it"):
        trace_as_one(sim, [*substep, Phase(move_shapes)])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "gradient"), [("per_environment", False), ("chunked", True)])
def test_a_gpus_kernels_keep_within_their_memory_and_agree_with_a_cpus(tmp_path, request, name, gradient):
    def run():
        sim = crowded(tmp_path).build(requires_grad=gradient, schedule=name)
        gravity = torch.tensor([0, 0, -9.81], requires_grad=gradient)
        sim.set_gravity(gravity)
        sim.step()
        result = torch.cat([sim["dough"].velocities.flatten(), sim["plate"].contact_force()[0]])
        return result.detach(), torch.autograd.grad(result.sum(), gravity)[0] if gradient else gravity

    expected = run()
    request.getfixturevalue("emulated_gpu")
    torch.testing.assert_close(run(), expected, rtol=1e-2, atol=1e-4)
