"""The verifier accepts the sensors' kernels on both of a GPU's schedules, and their adjoints. Nothing is compiled."""

import pytest
from cloth_cases import sheet
from scenery import box, rigid, robot, scene, soft

from pliant._trace import Kernel
from pliant._trace.trace import trace
from pliant.solvers.stepping import kernels, schedule
from pliant.solvers.stepping.schedule import Schedule

BAR = """<body name="bar" pos="0 0 0.15"><joint axis="0 1 0"/><geom type="box" size="0.05 0.03 0.002"/></body>"""
THINGS = {
    "rigid": {},
    "solid": {"thing": soft(None, [0, 0, 0.05], variants=[box(0.02), box(0.03)])},
    "liquid": {"thing": soft(box(0.02), [0, 0, 0.05], "water")},
    "cloth": {"thing": sheet([0.03, 0.03], 0.01, position=[0, 0, 0.05])},
}


@pytest.mark.slow
@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("kind", THINGS)
def test_the_verifier_accepts_the_kernels(tmp_path, monkeypatch, kind, chunked):
    traced = set()

    def verify(kernel, **arguments):
        if kernel not in traced:
            trace(kernel.body, arguments)
            traced.add(kernel)

    monkeypatch.setattr(kernels, "_cache", {})
    monkeypatch.setattr(Kernel, "__call__", verify)
    monkeypatch.setattr(schedule, "choose", lambda *_: Schedule(True, chunked, 2, 64))
    monkeypatch.setattr(schedule, "for_gradients", lambda _: Schedule(True, True, 2, 64, adjoint=True))
    arm = robot(tmp_path, BAR, '<equality><connect body1="bar" anchor="0.04 0 0"/></equality>')
    entities = {"arm": arm, "block": rigid(box(0.02), [0, 0, 0.1]), **THINGS[kind]}
    sensors = {
        "pad": {"type": "touch", "attach": "arm.bar", "size": [0.1, 0.06]},
        "wrist": {"type": "force_torque", "attach": "arm.bar"},
    }
    batch = scene(entities, sensors=sensors).build(requires_grad=chunked)._batch
    stepper, state, settings = batch.stepper, batch.state.detach().clone(), batch.settings.detach()
    stepper.planned("substeps")[:] = 1
    stepper.step(state, settings)
    reading = stepper.read("gauges", state, settings)
    if chunked:
        stepper.read_backward("gauges", state, settings, reading)
        stepper.step_backward(state, settings, state.clone(), 1)
    assert {kernel.name for kernel in traced} >= {"gauges", "substep" if chunked else "advance"}
