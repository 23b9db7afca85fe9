"""pliant beside a caller's own use of Taichi, of processes, of threads and of CUDA streams."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from scenery import box, scene, soft

from pliant._trace import Kernel, parallel

SHARING = """
import multiprocessing, sys
import numpy as np, pytest, taichi as ti
import pliant
from pliant.solvers import linalg
from pliant.solvers.molecular import three_body
from pliant.solvers.molecular.neighbors import find_neighbors

def solve():
    return linalg.solve(2 * np.eye(3), np.ones(3), posdef=True).x.tolist()

def search():
    return find_neighbors(np.eye(3), 2.0).j.tolist()

def three_body_features():
    frames = three_body.read_xyz(f"{sys.argv[1]}/frames.xyz")
    return three_body.features(three_body.Potential.load(f"{sys.argv[1]}/model.json").basis, frames)[1]

ti.init(ti.cpu, default_ip=ti.i64, debug=True)
own = ti.field(ti.f64, 3)
own.fill(4)
with pytest.raises(pliant.InputError, match="started on cpu. Give ti.init ti.cuda"):
    pliant.init("cuda")
assert linalg.solve(2 * np.eye(3), own, posdef=True).x.to_numpy() == pytest.approx([2] * 3)
assert own[0] == 4 and ti.cfg.debug and ti.cfg.advanced_optimization and ti.cfg.default_ip == ti.i64
assert three_body_features().any() and ti.lang.impl.get_runtime().default_ip == ti.i64
pliant.init()

ti.reset()
with pytest.raises(pliant.InputError, match="has been reset"):
    solve()
ti.init(ti.cpu)
with pytest.raises(pliant.InputError, match="B was made before the last ti.init"):
    linalg.solve(np.eye(3), own)
assert solve() == pytest.approx([0.5] * 3) and len(search()) == 6

with multiprocessing.get_context("fork").Pool(1) as pool:
    for work in (solve, search):
        with pytest.raises(pliant.InputError, match="spawn"):
            pool.apply_async(work).get(60)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_callers_own_taichi_is_joined_and_may_be_replaced_and_a_fork_is_refused():
    fixtures = Path(__file__).parents[1] / "molecular" / "three_body" / "fixtures"
    done = subprocess.run([sys.executable, "-c", SHARING, fixtures], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("age", "stays"), [(3600, False), (0, True)])
def test_the_lock_of_a_killed_process_is_broken(tmp_path, age, stays):
    from pliant.solvers.runtime.device import _break_stale_lock

    (lock := tmp_path / "ticache.lock").touch()
    os.utime(lock, (lock.stat().st_mtime - age,) * 2)
    _break_stale_lock(str(tmp_path))
    assert lock.exists() == stays


def test_threads_may_compile_and_launch_at_once(device):
    def scale(values):
        for i in parallel(8, 2):
            values[i] = values[i] * 3

    kernels = [Kernel("scale", scale, fast_math=fast) for fast in (True, False)]
    tensors = [torch.ones(8, device=device) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: kernels[k % 2](values=tensors[k]), range(4)))
    assert (torch.stack(tensors) == 3).all()


@pytest.mark.gpu
def test_a_side_stream_gives_the_same_run():
    sim, ends = scene({"cube": soft(box(0.04), [0, 0, 0.03])}).build(64), []
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            sim.reset()
            for _ in range(20):
                torch.cuda._sleep(1_000_000)
                sim["cube"].set_velocities(sim["cube"].velocities + 0.01)
                sim.step()
            ends.append(sim["cube"].positions.cpu())
    assert torch.equal(*ends)


OUTLIVING = """
import ctypes, torch, pliant
from pliant._trace import Kernel, parallel

def fill(x):
    for i in parallel(1, 1):
        x[i] = 3.0

pliant.init("cpu")
(kernel := Kernel("fill", fill))(x=torch.ones(1))
ctypes.pythonapi.Py_IncRef(ctypes.py_object(kernel))  # as a cycle through torch's graph does
"""


def test_the_cache_is_written_though_a_kernel_is_never_dropped(tmp_path):
    cache = {"TI_OFFLINE_CACHE_FILE_PATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", OUTLIVING], env=os.environ | cache, check=True, timeout=300)
    assert list(tmp_path.glob("*.tic"))


def test_a_cache_folder_that_cannot_be_made_is_named_and_the_run_ends_cleanly(tmp_path):
    (tmp_path / "file").touch()
    settings = {"TI_OFFLINE_CACHE_FILE_PATH": str(tmp_path / "file" / "cache"), "TMPDIR": str(tmp_path)}
    environment = os.environ | settings | {"MALLOC_PERTURB_": "85"}  # so that a use of freed memory crashes
    done = subprocess.run(
        [sys.executable, "-c", OUTLIVING], env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0 and "file/cache: cannot be made a folder" in done.stderr


def test_importing_leaves_a_programs_frozen_objects_frozen():
    code = "import gc, pliant; gc.freeze(); pliant.specs; assert gc.get_freeze_count()"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=300)
