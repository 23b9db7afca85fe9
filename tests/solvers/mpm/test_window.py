"""A GPU's windows, run by the interpreter, against the plain sums of one CPU thread."""

import pytest
import torch
from scenery import ELASTIC, box, rigid, scene, soft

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
    monkeypatch.setattr(schedule, "choose", lambda *_: Schedule(True, chunked, teams=1, lanes=128))
    monkeypatch.setattr(Kernel, "__call__", lambda self, **arguments: interpret(self.body, **arguments))
    found, stepper = run()
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)  # a unit of the fixed-point sums is 1.2e-5 m/s
    assert stepper.packing.features.thin_walls and 50 < int(stepper.planned("stragglers")) < 1500
    assert not stepper.tensors["grid_values"].any()
