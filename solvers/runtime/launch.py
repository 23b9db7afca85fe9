"""Traced kernels over independent items, in the precision of their arguments rather than the simulation's."""

from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial, wraps

import torch

from pliant._trace import Kernel, Scalar, loop, parallel, program, teams
from pliant._trace.maths import is_finite
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.warp import ALONE, WARP, Warp

_GPU_LANES = 128


@cache
def kernel(body: Callable[..., None], dtype: torch.dtype, *settings: Hashable, ieee: bool = False) -> Kernel:
    """`body(dtype, *settings, **arguments)` as a kernel, compiled on its first call. `ieee` turns fast math off."""
    return Kernel(body.__name__.strip("_"), partial(body, dtype, *settings), fast_math=not ieee)


def guarded(launch: Callable[..., None]) -> Callable[..., None]:
    """Gives a `ti.kernel` the care that a traced one takes over forks, a caller's `ti.init` and torch's stream."""

    @wraps(launch)
    def call(*arguments: object) -> None:
        on_gpu = runtime().on_gpu
        program.current()
        with program.narrow_integers():
            return program.in_stream_order(launch, *arguments) if on_gpu else launch(*arguments)

    return call


def workers(gpu_teams: int) -> tuple[int, int]:
    """The teams and lanes to share a loop among."""
    return (gpu_teams, _GPU_LANES) if runtime().on_gpu else (4 * runtime().threads, 1)


def each(count: Scalar, gpu_teams: int = 1024) -> Iterator[Scalar]:
    """A top-level parallel loop over `count` items."""
    return parallel(count, *workers(gpu_teams))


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
