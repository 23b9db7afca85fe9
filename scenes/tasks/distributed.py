"""Shares a batch among the processes that `torchrun` starts, one to a GPU. Without `torchrun` there is one share."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous

from pliant._errors import InputError
from pliant.solvers.runtime import driver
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
        _show_only(int(os.environ.get("LOCAL_RANK", 0)))
        store = next(rendezvous("env://"))[0]  # kept, because the process group shares its server
        _compare_gpus(store, shard, driver.gpu_identity())
    init(device, precision)
    if shard.count > 1:
        dist.init_process_group("nccl" if runtime().on_gpu else "gloo")
    try:
        yield shard
    finally:
        if shard.count > 1:
            dist.destroy_process_group()


def _show_only(local_rank: int) -> None:
    """Taichi always takes the first GPU that it can see. As in torchrun, a rank counts among the visible ones.

    If only one is named, the launcher has chosen it. Nothing here may count the GPUs, as that can start the driver.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in (visible or "").split(",") if name.strip()]
    if len(names) == 1:
        return
    if torch.cuda.is_initialized():
        raise InputError("CUDA has already started, so this process cannot choose its GPU. Call join earlier.")
    chosen = [str(local_rank)] if visible is None else names[local_rank : local_rank + 1]
    os.environ["CUDA_VISIBLE_DEVICES"] = "".join(chosen)


def _compare_gpus(store: Any, shard: Shard, own: str) -> None:
    """Every process has a GPU to itself, or none has any. `own` is this one's identity."""
    prefix = f"pliant/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/gpu"
    store.set(f"{prefix}/{shard.rank}", own or "none")
    gpus = [store.get(f"{prefix}/{rank}") for rank in range(shard.count)]
    for rank, gpu in enumerate(gpus if set(gpus) != {b"none"} else ()):
        if gpu == b"none":
            raise InputError(f"Process {rank} has no GPU of its own. Give --nproc-per-node the count of visible GPUs.")
        if (first := gpus.index(gpu)) != rank:
            raise InputError(
                f"Processes {first} and {rank} have the same GPU. List one for each in CUDA_VISIBLE_DEVICES, and call "
                "join before anything asks about CUDA, as even torch.cuda.is_available() does."
            )
