"""The verifier accepts every kernel of any mix of entities, on each schedule of both devices. Nothing is compiled."""

import ctypes
import random
from pathlib import Path

import pytest
import yaml

import pliant
from pliant._trace import Kernel
from pliant._trace.arguments import argument_layout, fields_of
from pliant._trace.trace import trace
from pliant.solvers.model.environment import HEADERS
from pliant.solvers.stepping import kernels, schedule
from pliant.solvers.stepping.schedule import Schedule

EVERYTHING = Path(__file__).parents[2] / "releases" / "0.1.0" / "everything.yaml"


def some_of_everything(draw):
    data = yaml.safe_load(EVERYTHING.read_text(encoding="utf-8"))
    names = set(draw.sample(list(data["entities"]), draw.randint(1, 7)))
    names |= {"arm"} if names & {"beam", "tool"} else set()
    names |= {"tap"} if "drain" in names else set()
    del data["entities"]["crane"]["start"]  # which needs a kernel to run
    entities = {name: entity for name, entity in data["entities"].items() if name in names}
    given = {"dt": 1e-4, "substeps": draw.choice(["auto", 4]), "domain": data["domain"], "entities": entities}
    given["domain"] |= {"sleep": True} if "beam" in names and draw.random() < 0.5 else {}
    return pliant.Scene.from_dict(given, EVERYTHING.parent)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_the_verifier_accepts_a_scenes_kernels(seed, monkeypatch):
    draw, traced = random.Random(seed), set()
    on_gpu, chunked, gradient = (draw.random() < 0.5 for _ in range(3))

    def verify(kernel, **arguments):
        if kernel.name not in traced:
            program = trace(kernel.body, arguments)
            assert ctypes.sizeof(argument_layout(fields_of(program.parameters, program, HEADERS))) < 4096
            traced.add(kernel.name)

    lanes = 64 if on_gpu else 1
    monkeypatch.setattr(kernels, "_cache", {})
    monkeypatch.setattr(Kernel, "__call__", verify)
    monkeypatch.setattr(schedule, "choose", lambda *_: Schedule(on_gpu, chunked, 2, lanes))
    monkeypatch.setattr(schedule, "for_gradients", lambda _: Schedule(on_gpu, on_gpu, 2, lanes, adjoint=True))
    batch = some_of_everything(draw).build(requires_grad=gradient)._batch
    stepper, state, settings = batch.stepper, batch.state.detach().clone(), batch.settings.detach()
    stepper.planned("substeps")[:] = 1
    stepper.step(state, settings)
    for name in ["kinematics", *["dynamics"] * batch.features.dofs, *["stress"] * batch.features.soft]:
        reading = stepper.read(name, state, settings)
        if gradient:
            stepper.read_backward(name, state, settings, reading)
    if gradient:
        stepper.step_backward(state, settings, state.clone(), 1)
    assert "kinematics" in traced and traced & {"advance", "substep"}
