"""A later process finds a kernel's code without tracing, but never code that was made from something else."""

import ctypes
import functools
import importlib
import math
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pliant
from pliant.materials import Sand
from pliant.solvers.mpm import flip
from pliant.solvers.stepping import recipe as recipes
from pliant.solvers.stepping.binding import Program
from pliant.solvers.stepping.recipe import recipe

_FALL = """
import cProfile, pathlib, sys, pliant.solvers.stepping.stages as stages
source = pathlib.Path(stages.__file__)
if sys.argv[1] == "edit":
    source.write_text(source.read_text("utf-8").replace("steps[()] + 1", "steps[()] + 2"), "utf-8")
import pliant
pliant.init(sys.argv[2])
ball = {"type": "rigid", "shape": {"type": "sphere", "radius": 0.1}}
sim = pliant.Scene.from_dict({"dt": 0.01, "entities": {"ball": ball}}).build()
with cProfile.Profile() as calls:
    sim.step(3)
print("traced" if any(getattr(call.code, "co_name", "") == "run_in_team" for call in calls.getstats()) else "found")
print(round(float(sim.time[0]), 6))
"""


def program_of(material):
    domain = {"lower": [0, 0, 0], "upper": [0.1] * 3, "cell_size": 0.02}
    heap = {"type": "soft", "shape": {"type": "sphere", "radius": 0.02}, "position": [0.05] * 3, "material": material}
    stepper = pliant.Scene.from_dict({"domain": domain, "entities": {"heap": heap}}).build()._batch.stepper
    return Program(stepper.packing.features, stepper.schedule)


def test_a_later_process_traces_only_if_the_source_has_changed(tmp_path, device):
    """One that edits it after the import goes on with the old, which it must not pass off as the new."""
    shutil.copytree(Path(pliant.__file__).parent, tmp_path / "pliant", ignore=shutil.ignore_patterns("*.pyc"))

    def run(seed, action="none"):
        more = {"TI_OFFLINE_CACHE_FILE_PATH": str(tmp_path / "cache"), "PYTHONHASHSEED": seed}
        command = [sys.executable, "-c", _FALL, action, device]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | more, text=True).split()

    assert [run("1"), run("2")] == [["traced", "0.03"], ["found", "0.03"]]
    assert [run("1", "edit"), run("1")] == [["traced", "0.03"], ["traced", "0.06"]]


@pytest.fixture
def sand(monkeypatch):
    monkeypatch.setattr("pliant._files.IMPORTED_AT", math.inf)  # whatever is edited while the tests run
    return program_of("dry_sand")


def test_programs_and_constants_that_differ_have_their_own_recipes(monkeypatch, sand):
    found = [recipe(sand, ("advance",)), recipe(sand, ("stress",)), recipe(program_of("dough"), ("advance",))]
    found.append(recipe(replace(sand, schedule=replace(sand.schedule, teams=7)), ("advance",)))
    found.append(recipe(replace(sand, features=replace(sand.features, sparse=True)), ("advance",)))
    changes = [(flip, "_MEMORY", x) for x in (0.04, np.float32(0.5), np.float32(0.25), np.ones(2), np.zeros(2))]
    changes += [(flip, "gather", functools.partial(flip.gather, slot=slot)) for slot in (0, 1)]
    for change in *changes, (Sand, "flows", False), (flip, "residual", flip.gather):
        with monkeypatch.context() as patch:
            patch.setattr(*change)
            found.append(recipe(sand, ("advance",)))
    assert all(found) and len(set(found)) == len(found)
    importlib.import_module("pliant.solvers.molecular.three_body")
    assert recipe(program_of("dry_sand"), ("advance",)) == found[0]


class Own(Sand):
    pass


def own(*_):
    pass


@pytest.mark.parametrize(
    "stand_in",
    [own, functools.wraps(flip.gather)(lambda: 0), functools.partial(own, 2), functools.cache(own), Own],
    ids=["function", "wrapper", "partial", "cached", "class"],
)
def test_a_users_code_in_place_of_pliants_is_always_traced(monkeypatch, sand, stand_in):
    assert recipe(sand, ("advance",))
    monkeypatch.setattr(flip, "gather", stand_in)
    assert recipe(sand, ("advance",)) is None


def test_a_users_law_is_always_traced(sand):
    assert recipe(sand, ("advance",)) and recipe(program_of(Own(youngs_modulus=1e5)), ("advance",)) is None


def test_an_array_type_that_another_package_made_first_is_no_users_code(monkeypatch, sand):
    """ctypes shares them, and torch imports such a package wherever it finds one."""
    monkeypatch.setattr(ctypes.c_uint * 3, "__module__", "pynvml")
    assert recipe(sand, ("advance",))


def test_without_its_source_pliant_always_traces(monkeypatch, sand):
    monkeypatch.setattr(recipes, "_source_files", list)
    assert recipe(sand, ("advance",)) is None
