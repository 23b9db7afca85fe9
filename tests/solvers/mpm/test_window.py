"""A GPU's windows, run by the interpreter, against the plain sums of one CPU thread."""

from functools import partial

import pytest
import torch
from scenery import ELASTIC, box, rigid, scene, slow, soft

from pliant._trace import Kernel
from pliant._trace.interpreter import interpret
from pliant.solvers.stepping import kernels, schedule
from pliant.solvers.stepping.schedule import Schedule


@pytest.mark.slow
@pytest.mark.both_precisions
@pytest.mark.filterwarnings("ignore:.*inside .blade")
@pytest.mark.parametrize(("kind", "chunked"), [("sand", False), ("neo_hookean", True)])
def test_particles_that_miss_a_window_or_straddle_a_wall_count_like_the_rest(monkeypatch, device, kind, chunked):
    if device != "cpu":
        pytest.skip("the real one is there")
    bar = soft(box(0.3, 0.02, 0.02), [0, 0, 0.01], ELASTIC | {"type": kind})
    blade = rigid(box(0.002, 0.1, 0.1), [-0.1, 0, 0.05], fixed=True)
    described = scene({"bar": bar, "blade": blade}, (-0.2, -0.1, 0), (0.2, 0.1, 0.1), dt=4e-4, substeps=2)

    def run():
        sim, seeded = described.build(), torch.Generator().manual_seed(0)
        count = sim["bar"].n_particles
        sim["bar"].set_positions(sim["bar"].positions[:, torch.randperm(count, generator=seeded)])
        sim["bar"].set_velocities(0.2 * torch.randn(1, count, 3, generator=seeded))
        sim.step()
        return sim["bar"].velocities, sim._batch.stepper

    expected, _ = run()
    monkeypatch.setattr(kernels, "_cache", {})
    monkeypatch.setattr(schedule, "choose", lambda *_: Schedule(True, chunked, 1, 128, window_bytes=12_000))
    monkeypatch.setattr(Kernel, "__call__", lambda self, **arguments: interpret(self.body, **arguments))
    found, stepper = run()
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)  # a unit of the fixed-point sums is 1.2e-5 m/s
    assert stepper.packing.features.thin_walls and 50 < int(stepper.planned("stragglers")) < 1500
    assert not stepper.tensors["grid_values"].any()


def interpreted(monkeypatch, described, chosen):
    """The state after a step, and each span's sides and number of chunks."""
    monkeypatch.setattr(kernels, "_cache", {})
    monkeypatch.setattr(schedule, "choose", lambda *_: chosen)
    monkeypatch.setattr(Kernel, "__call__", lambda self, **arguments: interpret(self.body, **arguments))
    sim = described.build()
    count = sim["dough"].n_particles
    sim["dough"].set_velocities(0.2 * torch.randn(1, count, 3, generator=torch.Generator().manual_seed(0)))
    sim.step()
    stepper = sim._batch.stepper
    assert not stepper.tensors["grid_values"].any() and not stepper.planned("stragglers")
    windows = stepper.packing.notes.view(stepper.tensors["grid_notes"][None], "window")[0]
    return sim._batch.state, [(sides, chunks) for *_, sides, chunks in windows.tolist() if chunks]


@pytest.mark.filterwarnings("ignore:.*inside .blade")
@pytest.mark.parametrize(
    "options", [{"chunked": False, "window_bytes": 120_000}, slow({"chunked": True, "warp_teams": 4})]
)
def test_how_chunks_share_windows_changes_no_bit(monkeypatch, device, options):
    """Against windows of one chunk, too small for a second side. No span reaches from one body into the next."""
    if device != "cpu":
        pytest.skip("the real one is there")
    entities = {
        "dough": soft(box(0.13, 0.05, 0.045), [0.001, 0.002, 0.023], "dough"),
        "lump": soft(box(0.02), [0.077, 0, 0.011], ELASTIC, velocity=[-0.5, 0, 0]),
        "blade": rigid(box(0.002, 0.1, 0.1), [-0.04, 0, 0.05], mass=0.1),
    }
    described = scene(entities, dt=2e-4, substeps=1)
    expected, alone = interpreted(monkeypatch, described, Schedule(True, False, 1, 128, True, window_bytes=15_000))
    found, shared = interpreted(
        monkeypatch, described, Schedule(True, teams=1, lanes=128, sorted=True, span=4, **options)
    )
    sides, chunks = zip(*shared, strict=True)
    assert alone == [(1, 1)] * 6 and set(sides) == {1, 2} and sum(chunks) == 6 and max(chunks) > 2 and chunks[-1] == 1
    assert torch.equal(found, expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*inside .blade")
def test_gradients_pass_through_both_sides_of_a_window(monkeypatch, device):
    if device != "cpu":
        pytest.skip("the real one is there")
    blade = rigid(box(0.002, 0.1, 0.1), [0, 0, 0.051], mass=0.1)
    described = scene({"bar": soft(box(0.03, 0.015, 0.015), [0.001, 0.002, 0.03]), "blade": blade}, dt=2e-4, substeps=1)
    monkeypatch.setattr(Kernel, "__call__", lambda self, **arguments: interpret(self.body, **arguments))
    monkeypatch.setattr(schedule, "choose", lambda *_: Schedule(True, True, 1, 64))

    def gradient(reverse):
        monkeypatch.setattr(kernels, "_cache", {})
        monkeypatch.setattr(schedule, "for_gradients", lambda _: reverse)
        sim = described.build(requires_grad=True)
        v, weights = torch.randn(2, 1, sim["bar"].n_particles, 3, generator=torch.Generator().manual_seed(0))
        sim["bar"].set_velocities(0.2 * v.requires_grad_())
        sim.step()
        found, stepper = torch.autograd.grad((sim["bar"].velocities * weights).sum(), v)[0], sim._batch.stepper
        return found, partial(stepper.packing.notes.view, stepper.all_tensors["grid_notes"][None])

    expected, _ = gradient(Schedule(False, False, 1, 1, adjoint=True))
    found, notes = gradient(Schedule(True, True, 1, 64, adjoint=True, window_bytes=120_000))
    assert notes("across").count_nonzero() > 10 and notes("window")[0, 0, 6] == 2 and expected.abs().max() > 0.01
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-6)
