"""Keeps a gradient that is not finite from spreading, and reports it one step late, so that the device never idles."""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

import torch

from pliant._errors import SimulationError
from pliant._trace import Scalar, when
from pliant._trace.maths import maximum
from pliant.solvers.runtime import launch


def contain(
    gradient: torch.Tensor, rows: Mapping[str, torch.Tensor], buffers: Mapping[str, torch.Tensor]
) -> torch.Tensor:
    """Zeroes each environment's `rows` if they are not all finite, and then the `buffers` that they were worked out in.

    Returns a flag for each such environment, shape (E,), unless its `gradient` is zero: the loss leaves that one out.
    """
    n_envs, arrays = len(gradient), {"gradient": gradient.contiguous(), **rows, **buffers}
    flags = gradient.new_zeros(2 * n_envs + 1, dtype=torch.int32)
    counts = {f"{name}_count": array.numel() for name, array in arrays.items()}
    launch.kernel(_contain, gradient.dtype, tuple(rows), tuple(buffers))(flags=flags, n_envs=n_envs, **arrays, **counts)
    return flags[:n_envs]


def _contain(dtype: torch.dtype, rows: tuple[str, ...], buffers: tuple[str, ...], **given: Any) -> None:
    n_envs = given["n_envs"]
    guilty, broken, any_broken = (given["flags"].at(k * n_envs) for k in range(3))

    def entries(names: tuple[str, ...], wanted: Callable[[], Scalar]) -> Iterator[tuple[str, Scalar]]:
        """A parallel loop through several arrays at once, if `wanted` is 1."""
        counts = [given[f"{name}_count"] for name in names]
        for index in launch.each(lambda: reduce(maximum, counts) * wanted(), gpu_teams=512):
            for name, count in zip(names, counts, strict=True):
                with when(index < count):
                    yield name, index

    def env(name: str, index: Scalar) -> Scalar:
        return index // (given[f"{name}_count"] // n_envs)

    for name, index in entries(rows, lambda: 1):
        with when(launch.non_finite(given[name][index], dtype)):
            broken[env(name, index)] = any_broken[0] = 1
    for name, index in entries(("gradient", *rows, *buffers), lambda: any_broken[0]):
        if name in buffers:
            given[name][index] = 0
        elif name in rows:
            with when(broken[env(name, index)] != 0):
                given[name][index] = 0
        else:
            x = given[name][index]
            with when(launch.non_finite(x, dtype) | (x != 0)):
                guilty[env(name, index)] = broken[env(name, index)]


class GradientWatch:
    def __init__(self) -> None:
        self._unread: tuple[torch.Tensor, torch.Tensor, torch.cuda.Event | None] | None = None

    def note(self, guilty: torch.Tensor, steps: torch.Tensor) -> None:
        """Call within `backward`, with a flag for each environment and the steps that it had taken: both shape (E,).

        Raises for the step before. The last is read as that `backward` ends.
        """
        copied = guilty.to("cpu", non_blocking=True)
        arrival = torch.cuda.current_stream(guilty.device).record_event() if guilty.is_cuda else None
        self.catch_up()
        self._unread = copied, steps, arrival
        torch.autograd.Variable._execution_engine.queue_callback(self.catch_up)

    def catch_up(self) -> None:
        if self._unread is None:
            return
        (guilty, steps, arrival), self._unread = self._unread, None
        if arrival:
            arrival.synchronize()
        if guilty.numpy().any():
            env = int(guilty.nonzero()[0])
            raise SimulationError(
                f"The gradient is not finite in environment {env} at step {int(steps[env]) + 1}. "
                "Check the loss, shorten the rollout with sim.detach(), or leave failed environments out."
            )
