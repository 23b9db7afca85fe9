"""A later process finds a kernel's code without tracing, but never code that was made from something else."""

import functools
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import pliant
from pliant.materials import Sand
from pliant.solvers.mpm import flip
from pliant.solvers.stepping.binding import Program
from pliant.solvers.stepping.recipe import recipe

_FALL = """
import cProfile, pliant
pliant.init({device!r})
ball = {{"type": "rigid", "shape": {{"type": "sphere", "radius": 0.1}}}}
sim = pliant.Scene.from_dict({{"dt": 0.01, "entities": {{"ball": ball}}}}).build()
with cProfile.Profile() as calls:
    sim.step(3)
print(any(getattr(call.code, "co_name", "") == "run_in_team" for call in calls.getstats()))
print(round(float(sim.time[0]), 6))
"""


def program_of(material):
    domain = {"lower": [0, 0, 0], "upper": [0.1] * 3, "cell_size": 0.02}
    heap = {"type": "soft", "shape": {"type": "sphere", "radius": 0.02}, "position": [0.05] * 3, "material": material}
    stepper = pliant.Scene.from_dict({"domain": domain, "entities": {"heap": heap}}).build()._batch.stepper
    return Program(stepper.packing.features, stepper.schedule)


def test_a_later_process_traces_only_if_the_source_has_changed(tmp_path, device):
    copy = shutil.copytree(Path(pliant.__file__).parent, tmp_path / "pliant", ignore=shutil.ignore_patterns("*.pyc"))

    def run(seed):
        more = {"TI_OFFLINE_CACHE_FILE_PATH": str(tmp_path / "cache"), "PYTHONHASHSEED": seed}
        command = [sys.executable, "-c", _FALL.format(device=device)]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | more, text=True).split()

    assert [run("1"), run("2")] == [["True", "0.03"], ["False", "0.03"]]
    stages = copy / "solvers" / "stepping" / "stages.py"
    stages.write_text(stages.read_text("utf-8").replace("steps[()] + 1", "steps[()] + 2"), "utf-8")
    assert run("1") == ["True", "0.06"]


def test_whatever_a_trace_reads_changes_its_recipe(monkeypatch):
    sand = program_of("dry_sand")
    found = [recipe(sand, ("advance",)), recipe(sand, ("stress",)), recipe(program_of("dough"), ("advance",))]
    found.append(recipe(replace(sand, schedule=replace(sand.schedule, teams=7)), ("advance",)))
    found.append(recipe(replace(sand, features=replace(sand.features, sparse=True)), ("advance",)))
    for change in (flip, "_MEMORY", 0.04), (Sand, "flows", False), (flip, "residual", flip.gather):
        with monkeypatch.context() as patch:
            patch.setattr(*change)
            found.append(recipe(sand, ("advance",)))
    assert all(found) and len(set(found)) == len(found)
    assert recipe(program_of("dry_sand"), ("advance",)) == found[0]


@pytest.mark.parametrize("as_method", [False, True])
def test_a_users_code_is_always_traced(monkeypatch, as_method):
    class Own(Sand):
        pass

    principal = Sand.principal
    if as_method:
        monkeypatch.setattr(Sand, "principal", functools.wraps(principal)(lambda *args: principal(*args)))
    law = (Sand if as_method else Own)(youngs_modulus=1e5)
    assert recipe(program_of(law), ("advance",)) is None
