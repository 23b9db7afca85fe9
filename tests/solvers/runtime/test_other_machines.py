"""Other people's drivers, cards and launchers, against stand-ins for them."""

import ctypes
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

import pliant
from pliant.scenes.tasks import distributed
from pliant.solvers.model.tables import CLOTH_LANES
from pliant.solvers.runtime import device as devices
from pliant.solvers.runtime import driver
from pliant.solvers.runtime.library_alias import load_alias
from pliant.solvers.stepping.fast_scratch import with_fast_cloth
from pliant.solvers.stepping.schedule import Schedule

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loader and the shell are Linux's")
ROOT = Path(__file__).parents[3]


def test_an_alias_leads_to_its_librarys_functions():
    with pytest.raises(OSError):
        ctypes.CDLL("libpliant-test.so")
    load_alias("libpliant-test.so", "libm.so.6")
    assert ctypes.CDLL("libpliant-test.so").ilogb(ctypes.c_double(1024)) == 10


@pytest.mark.gpu
@pytest.mark.parametrize("first", ["driver.load_alias('libcuda.so', 'libcuda.so.1')", "torch.cuda.set_device(0)"])
def test_taichi_runs_on_the_real_driver_through_the_alias(first):
    program = (
        f"import torch, pliant; from pliant.solvers.runtime import driver; {first}; pliant.init();"
        "from pliant.solvers import linalg; x = linalg.solve(2 * torch.eye(3).cuda(), torch.ones(3).cuda()).x;"
        "assert x.is_cuda and x.sum() == 1.5 and len(driver.gpu_identity().strip('0')) > 16"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.gpu
def test_the_driver_tells_the_cards_shared_memory():
    assert driver.has_gpu() and driver.most_shared_bytes() // 1024 in range(48, 512)


@pytest.mark.parametrize(
    ("kib", "vertices", "arrays"), [(64, 1089, 0), (99, 1089, 2), (99, 5000, 0), (227, 1089, 4), (227, 5000, 2)]
)
def test_cloth_takes_the_shared_memory_that_the_card_has(monkeypatch, kib, vertices, arrays):
    def attribute(answer, number, card):
        answer._obj.value = {(97, 0): kib * 1024}[number, card]

    monkeypatch.setattr(driver, "_library", lambda: SimpleNamespace(cuDeviceGetAttribute=attribute))
    monkeypatch.setattr(devices, "_runtime", devices.Runtime(torch.device("cuda:0"), "f32", 1))
    packing = SimpleNamespace(features=SimpleNamespace(cloth=True, cables=False), counts={"vertices": vertices})
    assert with_fast_cloth(Schedule(True, False, 1, CLOTH_LANES, residents=1), packing).cloth_arrays == arrays


def fake_driver(monkeypatch, version, gpus, built_for):
    def gives(value):
        return lambda answer: setattr(answer._obj, "value", value)

    library = SimpleNamespace(cuInit=lambda _: 0, cuDeviceGetCount=gives(gpus), cuDriverGetVersion=gives(version))
    monkeypatch.setattr(driver, "_library", lambda: library)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    monkeypatch.setattr(devices, "_runtime", devices.Runtime(torch.device("cpu"), "f32", 1))


@pytest.mark.parametrize("wanted", ["auto", "cuda"])
@pytest.mark.parametrize(
    ("version", "words"),
    [
        (12040, "needs CUDA 13.0, and the driver supports only 12.4. Run: .* -m pip install .*torch==2.10.0"),
        (11080, "supports only 11.8. Update the driver"),
        (13000, "torch cannot start it"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_not_passed_over(monkeypatch, wanted, version, words):
    fake_driver(monkeypatch, version, 1, "13.0")
    with pytest.raises(pliant.InputError, match=words):
        pliant.init(wanted)
    pliant.init("cpu")


@pytest.mark.filterwarnings("error")
def test_a_torch_for_the_cpu_beside_a_gpu_warns_and_a_hidden_gpu_does_not(monkeypatch):
    fake_driver(monkeypatch, 13010, 1, None)
    with pytest.warns(UserWarning, match="runs on the CPU.*without CUDA. Run: .*torch==2.13.0"):
        pliant.init()
    fake_driver(monkeypatch, 12040, 0, "13.0")
    pliant.init()


def test_an_amd_gpu_is_not_taken_for_one_of_nvidias(monkeypatch):
    fake_driver(monkeypatch, 0, 0, None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.version, "hip", "6.2")
    pliant.init()
    with pytest.raises(pliant.InputError, match="'cuda' is not available"):
        pliant.init("cuda")


@pytest.mark.parametrize(
    ("found", "wanted", "status", "installed", "words"),
    [
        ("", "", 0, "torch==2.13.0", ""),
        ("NVIDIA-SMI has failed", "", 0, "torch==2.13.0", ""),
        ("580.65.06", "", 0, "torch==2.13.0", ""),
        ("550.54.15\n550.54.15", "", 0, "torch==2.10.0", "driver 550"),
        ("550.54.15", "torch==2.6.0", 0, "torch==2.6.0", ""),
        ("470.256.02", "", 2, "", "TORCH=torch==2.13.0"),
    ],
)
def test_setup_installs_a_torch_that_fits_the_driver(tmp_path, found, wanted, status, installed, words):
    (tools := tmp_path / "bin").mkdir()
    python = f'case "$*" in *show*) exit 1;; esac; echo "$*" >>{tmp_path}/log'
    for name, script in {"pip": "", "python": python, "nvidia-smi": f"echo '{found}'"}.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    settings = {"PATH": f"{tools}:{os.defpath}", "VENV": str(tmp_path), "TORCH": wanted}
    done = subprocess.run([shutil.which("sh"), ROOT / "setup.sh"], env=settings, capture_output=True, text=True)
    torches = [word for word in (tmp_path / "log").read_text().split() if word.startswith("torch")]
    assert (done.returncode, torches) == (status, installed.split()) and words in done.stderr


@pytest.mark.parametrize(
    ("visible", "local_rank", "chosen"),
    [
        (None, 0, "0"),
        (None, 3, "3"),
        ("2,5,7", 1, "5"),
        ("2, 5,", 1, "5"),
        ("GPU-a1,MIG-b2", 1, "MIG-b2"),
        ("6", 3, "6"),  # as from `srun --gpus-per-task 1`, or a wrapper
        ("4", 0, "4"),  # as from `torchrun --virtual-local-rank`
        ("2,5", 2, ""),
        ("", 1, ""),
    ],
)
def test_a_rank_counts_among_the_visible_gpus(monkeypatch, visible, local_rank, chosen):
    monkeypatch.setattr(os, "environ", {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: pytest.fail("it may start the driver"))
    distributed._show_only(local_rank)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == chosen


@pytest.mark.parametrize(
    ("gpus", "words"),
    [
        (["a", "b", "c"], None),
        (["", "", ""], None),
        (["a", "b", ""], "Process 2 has no GPU of its own"),
        (["a", "b", "a"], "Processes 0 and 2 have the same GPU"),
    ],
)
def test_ranks_that_share_a_gpu_or_lack_one_are_all_refused(gpus, words):
    store = dist.HashStore()
    with ThreadPoolExecutor(3) as pool:
        ends = [pool.submit(distributed._compare_gpus, store, distributed.Shard(k, 3), gpus[k]) for k in range(3)]
    errors = [end.exception() for end in ends]
    assert all(isinstance(e, pliant.InputError) and words in str(e) if words else e is None for e in errors)


@pytest.mark.parametrize(("rank", "current"), [("1", 0), ("0", 1)])
def test_a_rank_that_did_not_join_is_told_that_it_runs_on_the_first_gpu(monkeypatch, rank, current):
    monkeypatch.setenv("LOCAL_RANK", rank)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
    with pytest.warns(UserWarning, match="first visible GPU.*distributed.join"):
        devices._warn_of_another_gpu()
