"""The cache of PTX and machine code, and launches from it."""

import os
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from pliant import InputError
from pliant._trace import Kernel, barrier, independent, kernel, parallel, program, ptx, shared_memory, teams, when
from pliant._trace.code_cache import CachedCode
from pliant._trace.interpreter import Interpreter
from pliant._trace.maths import exp
from pliant._trace.trace import trace


def scaling(factor, x, y, count, shift, constant=False, lanes=32, nested=False):
    for i in parallel(count, 4, lanes):
        with when(i > 0):
            y[i] = x.but(constant=constant)[i] * factor + shift
            if nested:
                y[i + count] = 1.0
        if not nested:
            y[i + count] = 1.0


def entry(folder, body=None, dtype=torch.float32, capability=(9, 0), **options):
    config = SimpleNamespace(offline_cache=True, offline_cache_file_path=folder, offline_cache_max_size_of_files=250)
    vars(config).update({"fast_math": True} | options)
    arguments = {"x": torch.ones(3, dtype=dtype), "y": torch.ones(6, dtype=dtype), "count": 3, "shift": 0.5}
    return CachedCode("scaling", trace(body or partial(scaling, 2.0), arguments), config, capability)


def test_whatever_changes_the_code_misses(tmp_path):
    entry(tmp_path).write(b"code")
    assert entry(tmp_path).read() == entry(tmp_path, print_ir_dbg_info=True).read() == b"code"
    changes = [{"constant": True}, {"lanes": 64}, {"nested": True}]
    others = [{"body": partial(scaling, 2.0, **change)} for change in changes]
    others += [{"body": partial(scaling, 2 + 1e-15)}, {"dtype": torch.float64}, {"capability": (8, 6)}]
    others += [{"fast_math": False}, {"offline_cache": False}]
    assert [entry(tmp_path, **other).read() for other in others] == [None] * len(others)


def test_a_damaged_file_misses_and_the_longest_unused_goes_first(tmp_path):
    first, second, third = (entry(tmp_path, partial(scaling, factor)) for factor in (2.0, 3.0, 4.0))
    first.write(b"a" * 40)
    second.write(b"b" * 40)
    for path in tmp_path.glob("code/*"):
        os.utime(path, (0, 0))
    first.read()
    third.write(b"c" * 40)
    assert [bool(kept.read()) for kept in (first, second, third)] == [True, False, True]
    for path in tmp_path.glob("code/*"):
        path.write_bytes(path.read_bytes()[1:])
    assert first.read() is None


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_second_process_would_launch_without_taichi(tmp_path, monkeypatch, dtype):
    size = 60 * 1024 // dtype.itemsize  # too large for static shared memory

    def body(x, y, count, shift):
        scaling(3.0, x, y, count, shift)
        for _, lane in teams(1, 64):
            shared = shared_memory(size, "real")
            shared[size - 1 - lane] = y[lane]
            y.add(count + lane, shared[size - 64 + lane + barrier()])

    def check(launch, shift):
        x, y = torch.arange(64, dtype=dtype, device="cuda"), torch.zeros(128, dtype=dtype, device="cuda")
        launch(x=x, y=y, count=64, shift=shift)
        scaled = torch.where(x > 0, 3 * x + shift, 0)
        assert torch.equal(y, torch.cat([scaled, 1 + scaled.flip(0)]))
        checked.append(shift)

    checked = []
    monkeypatch.chdir(tmp_path)
    with program.changed(program.current().config(), {"offline_cache_file_path": str(tmp_path / "cache")}):
        check(first := Kernel("cached", body), 0.5)
        check(first, 2)
        monkeypatch.setattr(kernel, "taichi_kernel", lambda *_: pytest.fail("It was compiled again."))
        check(second := Kernel("cached", body), 1.5)
    (thread := threading.Thread(target=check, args=(second, -1.0))).start()
    thread.join()
    assert checked == [0.5, 2, 1.5, -1.0] and os.listdir() == ["cache"]


def test_equal_kernels_compile_where_nothing_can_be_cached(tmp_path, device):
    (tmp_path / "code").touch()
    with program.changed(program.current().config(), {"offline_cache_file_path": str(tmp_path)}):
        for _ in range(2):
            x, y = torch.ones(3, device=device), torch.zeros(6, device=device)
            Kernel("uncached", partial(scaling, 5.0, lanes=1))(x=x, y=y, count=3, shift=0.5)
            assert y.tolist() == [0, 5.5, 5.5, 1, 1, 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_cpu_finds_its_code_with_the_room_that_its_teams_share(tmp_path, monkeypatch, device, dtype):
    if device != "cpu":
        pytest.skip("a CPU's machine code")

    def body(count, x, shift, y):
        for team, _ in teams(3):
            kept = shared_memory(40, "real")
            for k in independent(count):
                kept[k] = exp(x[k]) * team + shift
            y[team] = kept[count - 1]
        for _ in teams(1):
            y[3] = y[1] + y[2]

    def check(launch, count, shift):
        x, y = torch.linspace(0, 1, 40, dtype=dtype), torch.zeros(4, dtype=dtype)
        launch(count=count, x=x, shift=shift, y=y)
        torch.testing.assert_close(
            y, x[count - 1].exp() * x.new_tensor([0, 1, 2, 3]) + shift * x.new_tensor([1, 1, 1, 2])
        )
        return y

    with program.changed(program.current().config(), {"offline_cache_file_path": str(tmp_path)}):
        first = check(Kernel("cached", body), 40, 0.5)
        with monkeypatch.context() as patch:
            patch.setattr(kernel, "taichi_kernel", lambda *_: pytest.fail("It was compiled again."))
            assert torch.equal(check(second := Kernel("cached", body), 40, 0.5), first)
        check(second, 17, 2)
        (stored,) = tmp_path.glob("code/*")
        stored.write_bytes(stored.read_bytes()[:100])
        assert torch.equal(check(Kernel("cached", body), 40, 0.5), first)


def test_a_full_temporary_folder_is_named_and_spoils_no_later_run(tmp_path, monkeypatch, device):
    if device != "cpu":
        pytest.skip("a CPU's machine code")
    launch = partial(Kernel("crowded", partial(scaling, 7.0, lanes=1)), x=torch.ones(3), count=3, shift=0.5)
    with program.changed(program.current().config(), {"offline_cache_file_path": str(tmp_path)}):
        with monkeypatch.context() as patch, pytest.raises(InputError, match="has no room.*TMPDIR"):
            patch.setattr(Path, "read_text", lambda *_, **__: "")  # what Taichi leaves on a full disk
            launch(y=torch.zeros(6))
        launch(y=(y := torch.zeros(6)))
    assert y.tolist() == [0, 7.5, 7.5, 1, 1, 1]


def test_a_kernel_may_have_nothing_to_do(device):
    """As the adjoint of a stage without gradients. A GPU's code then has no memory for arguments."""

    def body(x):
        for i in parallel(3, 4, 1):
            x[i] * 2

    kernel, x = Kernel("idle", body), torch.ones(3, device=device)
    kernel(x=x)
    assert kernel.is_compiled and x.tolist() == [1, 1, 1]


def test_the_switch_stops_every_loop():
    def body(x, y):
        scaling(2.0, x, y, 3, 0.5)
        scaling(2.0, y, x.at(3), 3, 0.5)

    for goes, expected in ((0, [0] * 6), (1, [0, 5.5, 5.5, 1, 1, 1])):
        given = {"x": torch.tensor([1.0] * 3 + [0] * 6), "y": torch.zeros(6)}
        Interpreter(ptx.with_switch(trace(body, given))).run(given | {"": goes})
        assert given["x"][3:].tolist() == expected and given["y"].any() == goes


def test_a_recipe_finds_only_code_for_the_same_types(tmp_path, device):
    def launch(factor, dtype):
        x, y = torch.ones(3, dtype=dtype, device=device), torch.zeros(6, dtype=dtype, device=device)
        Kernel("known", partial(scaling, factor, lanes=1), recipe=lambda: "the same")(x=x, y=y, count=3, shift=0.5)
        return float(y[1])

    with program.changed(program.current().config(), {"offline_cache_file_path": str(tmp_path)}):
        assert [launch(2.0, torch.float32), launch(3.0, torch.float32), launch(3.0, torch.float64)] == [2.5, 2.5, 3.5]
