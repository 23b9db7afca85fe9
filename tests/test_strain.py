"""Long runs, many simulations and several processes. Run these with `pytest -m slow`."""

import ctypes
import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scenery import box, rigid, scene, soft

from pliant.scenes import tasks

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]
JELLY = {"type": "neo_hookean", "youngs_modulus": 3e3}


def small_scene(side):
    ball = rigid({"type": "sphere", "radius": 0.01}, [0, 0, 0.15], kinematic=True)
    return scene({"cube": soft(box(side), [0, 0, 0.05], JELLY), "ball": ball})


def bytes_held():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the allocator's spare pages, which vary by 20 MB, would count
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return resident + torch.cuda.memory_allocated()


def test_100_000_steps_with_random_resets_leak_nothing():
    sim, random = small_scene(0.01).build(2), np.random.default_rng(0)

    def run(steps):
        for _ in range(steps // 20):
            sim.step(20)
            sim.reset(mask := random.random(2) < 0.3)
            sim["cube"].set_velocities(random.normal(0, 0.1, 3), envs=mask)
            assert sim["cube"].center_of_mass.isfinite().all()
        return bytes_held()

    before = run(2000)
    growth = run(100_000) - before
    print(f"grew by {growth:,} bytes")
    assert growth < 2**20  # about 10 bytes a step, which is less than any object


def test_200_simulations_built_and_dropped_leak_nothing():
    def run(count):
        for _ in range(count):
            sim = small_scene(0.04).build(32)
            sim.step()
            size = sim.info()["memory_bytes"]
        del sim
        return bytes_held(), size

    before, size = run(20)
    growth = run(200)[0] - before
    print(f"grew by {growth:,} bytes; one simulation takes {size:,}")
    assert growth < size


@pytest.mark.parametrize("name", ["LiftCube", "ShapeDough", "PourWater", "ScoopSand"])
def test_10_000_violent_actions_crash_nothing(name):
    task, generator = getattr(tasks, name)(2), torch.Generator().manual_seed(0)
    action, failures = torch.zeros(2, task.n_actions), 0
    for _ in range(10_000 // 2):  # each is at full speed, and held for 5 steps on average
        fresh = torch.rand(2, 1, generator=generator) < 0.2
        action = torch.where(fresh, 1e3 * torch.randn(action.shape, generator=generator), action)
        observation, reward, *_, info = task.step(action)
        assert observation["state"].isfinite().all() and ((reward >= 0) & (reward <= 1)).all()
        failures += int(info["failed"].sum())
    print(f"{failures} episodes were flagged as failed, and reset")


def test_two_processes_share_a_compile_cache(tmp_path, device):
    path = tmp_path / "scene.yaml"
    path.write_text(json.dumps(small_scene(0.01).to_dict()))
    line = [sys.executable, "-m", "pliant", "run", str(path), "--steps", "20", "--json", "--device", device]
    environment = os.environ | {"TI_OFFLINE_CACHE_FILE_PATH": str(tmp_path / "cache")}

    def run_together(count):
        processes = [subprocess.Popen(line, env=environment, stdout=subprocess.PIPE) for _ in range(count)]
        outputs = [process.communicate()[0] for process in processes]
        assert [process.returncode for process in processes] == [0] * count
        return [json.loads(output)["entities"] for output in outputs]

    def cached():
        return {file: file.stat().st_ino for file in (tmp_path / "cache").glob("code/*")}

    first, second = run_together(2)
    written = cached()
    assert written and run_together(1) == [first] == [second]
    assert cached() == written
