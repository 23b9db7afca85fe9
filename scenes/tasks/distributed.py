"""Shares a batch among the processes that `torchrun` starts, one to a GPU. Without `torchrun` there is one share."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist

from pliant._errors import InputError
from pliant.solvers.runtime.device import init, runtime

__all__ = ["Shard", "join"]


@dataclass(frozen=True)
class Shard:
    """This process's place among `count`."""

    rank: int
    count: int

    def envs(self, total: int) -> dict[str, int]:
        """`n_envs` and `first_env` for a task, so that the processes together draw what one batch of `total` would."""
        if total % self.count:
            raise InputError(f"{total} environments do not divide among {self.count} processes. Use a multiple.")
        return {"n_envs": total // self.count, "first_env": total // self.count * self.rank}

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        """Over the processes. Each must call it."""
        total = values.detach().clone()
        if self.count > 1:
            dist.all_reduce(total)
        return total / self.count

    def average_gradients(self, parameters: Iterable[torch.Tensor]) -> None:
        """Call between `backward` and the optimiser's step. A parameter without a gradient counts as zero."""
        learnt = [p for p in parameters if p.requires_grad]
        flat = self.mean(torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in learnt]))
        for parameter, part in zip(learnt, flat.split([p.numel() for p in learnt]), strict=True):
            parameter.grad = part.view_as(parameter).to(parameter.dtype)


@contextmanager
def join(device: str = "auto", precision: str = "f32") -> Iterator[Shard]:
    """In place of `pliant.init`. Enter it before anything uses CUDA."""
    shard = Shard(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))
    if shard.count > 1 and device != "cpu":
        _show_only(int(os.environ["LOCAL_RANK"]))
    init(device, precision)
    if shard.count > 1:
        dist.init_process_group("nccl" if runtime().on_gpu else "gloo")
    try:
        yield shard
    finally:
        if shard.count > 1:
            dist.destroy_process_group()


def _show_only(gpu: int) -> None:
    """Taichi always takes the first GPU that it can see."""
    if torch.cuda.is_initialized():
        raise InputError("CUDA has already started, so this process cannot choose its GPU. Call join earlier.")
    count = torch.cuda.device_count()
    if 0 < count <= gpu:
        raise InputError(f"Process {gpu} of this machine has no GPU of its own. Use --nproc-per-node {count}.")
    if count:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu] if visible else str(gpu)
