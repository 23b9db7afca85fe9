"""Islands are solved each by itself, and by the lanes of a warp as by one thread."""

from functools import partial

import numpy as np
import pytest
import torch
from scenery import G, about_y, box, rigid, robot

import pliant
from pliant._trace import Kernel, Table, teams
from pliant._trace.interpreter import interpret
from pliant.solvers.linalg.envelope import Envelope
from pliant.solvers.runtime.warp import WARP, Warp
from pliant.solvers.stepping import kernels, schedule
from pliant.solvers.stepping.schedule import Schedule

GROUND = rigid({"type": "plane"}, fixed=True)
SIDE = 0.04


def cube(x, level=0, **more):
    return rigid(box(SIDE), [x, 0, SIDE * (level + 0.5)], mass=0.1, **more)


def build(bodies, ground=GROUND, **options):
    return pliant.Scene.from_dict({"entities": {"ground": ground, **bodies}}).build(**options)


def island_sizes(sim):
    sizes = sim._batch.stepper.planned("island")[0, :, 1]
    return sizes[sizes > 0].tolist()


def interleaved_stacks():
    """Listed so that the bodies of one stack are not neighbours, and one's middle comes last."""
    return {"a0": cube(0), "b0": cube(0.2), "a2": cube(0, 2), "alone": cube(0.4), "b1": cube(0.2, 1), "a1": cube(0, 1)}


def test_contacts_join_islands_and_the_ground_does_not():
    sim = build(interleaved_stacks())
    sim.step(20)
    assert island_sizes(sim) == [18, 12, 6]
    weights = [float(sim["ground"].contact_force()[0, 2]), float(sim["a1"].contact_force()[0, 2])]
    assert weights == pytest.approx([-0.6 * G, 0.1 * G], rel=1e-3)
    assert float(sim["a2"].position[0, 2]) == pytest.approx(2.5 * SIDE, abs=1e-4)


def test_a_kinematic_table_carries_its_bodies_without_joining_them():
    table = rigid(box(2, 2, 0.1), [0, 0, -0.05], kinematic=True)
    sim = build({"table": table, "a": cube(0), "b": cube(0.2)}, ground=GROUND | {"position": [0, 0, -1]})
    sim["table"].set_velocity([0.05, 0, 0.02])
    sim.step(30)
    assert island_sizes(sim) == [6, 6, 6]
    assert sim["b"].velocity[0].tolist() == pytest.approx([0.05, 0, 0.02], abs=1e-4)


def test_a_body_moves_the_same_whatever_happens_on_other_islands():
    tumbling = {"mine": cube(-0.5, 0.5, orientation=about_y(25), velocity=[0.4, 0.1, 0])}
    others = {f"other{k}": cube(0.2 * k, 0.4 + 0.1 * k, orientation=about_y(9 * k)) for k in range(6)}
    alone, among = build(tumbling), build(others | tumbling)
    alone.step(100), among.step(100)
    assert torch.equal(alone["mine"].position, among["mine"].position) and alone["mine"].position[0, 2] < 0.6 * SIDE


def test_a_coupling_makes_one_island_of_two_trees(tmp_path):
    limb = '<body pos="{} 0 1"><freejoint/><geom size="0.02"/><body><joint name="{}"/><geom size="0.01"/></body></body>'
    bodies = "".join(limb.format(k, name) for k, name in enumerate("abc"))
    model = robot(tmp_path, bodies, '<equality><joint joint1="b" joint2="c"/></equality>')
    packing = pliant.Scene.from_dict({"entities": {"three": model}}).build()._batch.packing
    assert packing._arrays["group_starts"].tolist() == [0, 7, 21]


@pytest.mark.parametrize("n", [1, 6, 18, WARP, WARP + 5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_warp_solves_a_system_of_fewer_or_more_rows_than_it_has_lanes(dtype, n, device):
    draw = np.random.default_rng(0)
    reach = np.array([draw.integers(max(i - 9, 0), i + 1) for i in range(n)])
    inside = np.tril(np.arange(n) >= reach[:, None])
    lower = draw.normal(size=(n, n)) * inside + 20 * np.eye(n)
    matrix, b = lower + np.tril(lower, -1).T, draw.normal(size=n)

    def body(a, x, reach, sums, n):
        for _, lane in teams(1, WARP):
            warp = Warp(lane, WARP, dtype == torch.float64)
            Envelope(Table(a, (0, n)), n, reach.__getitem__, warp).solve(x)
            sums[lane] = warp.total(x[lane])

    given = np.where(inside, lower, np.nan), np.r_[b, np.zeros(WARP)]
    a, x = (torch.tensor(values, dtype=dtype, device=device) for values in given)
    sums, expected = x.new_zeros(WARP), np.linalg.solve(matrix, b)
    run = partial(interpret, body) if device == "cpu" else Kernel("solve", body)
    run(a=a, x=x, reach=x.new_tensor(reach, dtype=torch.int32), sums=sums, n=n)
    np.testing.assert_allclose(x[:n].cpu(), expected, atol=10 * torch.finfo(dtype).eps)
    np.testing.assert_allclose(sums.cpu(), expected[:WARP].sum(), atol=10 * torch.finfo(dtype).eps)


def test_warps_that_share_a_block_step_as_a_cpu_does(monkeypatch, device):
    if device != "cpu":
        pytest.skip("the real one is there")

    def run():
        sim = build({"under": cube(0), "apart": cube(0.2), "over": cube(0.005, 1)}, n_envs=2)
        sim["over"].set_velocity([[0.3, 0, 0], [0, 0.1, -0.2]])
        sim.step()
        return sim._batch.packing.state.view(sim._batch.state, "qd")

    expected = run()
    monkeypatch.setattr(kernels, "_cache", {})
    monkeypatch.setattr(schedule, "choose", lambda *_: Schedule(True, False, teams=2, lanes=WARP, together=2))
    monkeypatch.setattr(Kernel, "__call__", lambda self, **arguments: interpret(self.body, **arguments))
    torch.testing.assert_close(run(), expected, rtol=0, atol=2e-4)
    assert 0.1 < expected[0, 12] < 0.299


@pytest.mark.slow
@pytest.mark.f64
def test_gradients_pass_through_islands():
    def loss(push):
        sim = build(interleaved_stacks(), requires_grad=push.requires_grad)
        sim["a2"].set_velocity(push[0]), sim["b1"].set_velocity(push[1])
        sim.step(3)
        return sum(sim[name].position.sum() + sim[name].velocity.sum() for name in ("a2", "a1", "b1"))

    push = torch.tensor([[0.4, 0.1, -0.05], [-0.2, 0.3, -0.02]], dtype=torch.float64)
    direction = torch.tensor([[0.3, -0.5, 0.2], [0.7, 0.1, -0.4]], dtype=torch.float64)
    difference = (loss(push + 1e-6 * direction) - loss(push - 1e-6 * direction)) / 2e-6
    (gradient,) = torch.autograd.grad(loss(push.requires_grad_()), push)
    assert float((gradient * direction).sum()) == pytest.approx(float(difference), rel=1e-4)
