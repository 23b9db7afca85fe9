"""Traced kernels over independent items, in the precision of their arguments rather than the simulation's."""

from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial

import torch

from pliant._trace import Kernel, Memory, Scalar, Table, loop, parallel, teams
from pliant._trace.maths import is_finite
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.warp import ALONE, WARP, Warp

_GPU_LANES = 128


@cache
def kernel(body: Callable[..., None], dtype: torch.dtype, *settings: Hashable, ieee: bool = False) -> Kernel:
    """`body(dtype, *settings, **arguments)` as a kernel, compiled on its first call. `ieee` turns fast math off."""
    return Kernel(body.__name__.strip("_"), partial(body, dtype, *settings), fast_math=not ieee)


def workers(gpu_teams: int) -> tuple[int, int]:
    """The teams and lanes to share a loop among."""
    return (gpu_teams, _GPU_LANES) if runtime().on_gpu else (4 * runtime().threads, 1)


def each(count: Scalar, gpu_teams: int = 1024) -> Iterator[Scalar]:
    """A top-level parallel loop over `count` items."""
    return parallel(count, *workers(gpu_teams))


def each_in_team(count: Scalar, gpu_teams: int) -> Iterator[tuple[Scalar, Scalar]]:
    """Like `each`, with the team that takes each item: for memory of a CPU thread's own."""
    team_count, lanes = workers(gpu_teams)
    for item in each(count, gpu_teams):
        yield item // lanes % team_count if lanes > 1 else item // ((count + (team_count - 1)) // team_count), item


def warp_count(gpu_teams: int) -> int:
    count, lanes = workers(gpu_teams)
    return count * max(lanes // WARP, 1)


def warps(dtype: torch.dtype, gpu_teams: int) -> Iterator[tuple[Scalar, Warp]]:
    """A top-level parallel loop over `warp_count` warps, each with its number. A CPU's is one thread."""
    count, lanes = workers(gpu_teams)
    for team, lane in teams(count, lanes):
        if lanes == 1:
            yield team, ALONE
        else:
            yield team * (lanes // WARP) + lane // WARP, Warp(lane % WARP, WARP, dtype == torch.float64)


def each_by_warp(count: Scalar, dtype: torch.dtype, gpu_teams: int) -> Iterator[tuple[Scalar, Warp]]:
    """A top-level parallel loop that gives each of `count` items to a whole warp."""
    for number, warp in warps(dtype, gpu_teams):
        for item in loop(number, count, warp_count(gpu_teams)):
            yield item, warp


def non_finite(x: Scalar, dtype: torch.dtype) -> Scalar:
    return ~is_finite(x, double=dtype == torch.float64)


def rows(memory: Memory, *shape: Scalar) -> Table:
    """Of an array that the kernel only reads."""
    return Table(memory.but(constant=True), (0, *shape))
