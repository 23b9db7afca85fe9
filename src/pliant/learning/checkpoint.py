"""The file from which training resumes and a policy is read: NumPy arrays under a JSON header, with no pickle."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from pliant._errors import InputError
from pliant._files import PathLike
from pliant.learning.settings import Layers
from pliant.solvers.molecular.three_body.formats.archive import read_archive, write_archive

FILE_NAME = "checkpoint.npz"
_FORMAT, _VERSION = "pliant policy checkpoint", 1
Part = nn.Module | torch.optim.Optimizer


class _Form(BaseModel, extra="forbid"):
    """The arguments of `Policy`."""

    n_inputs: PositiveInt
    n_actions: PositiveInt
    hidden: Layers
    squashed: bool


class _Row(BaseModel):
    """What resuming reads of an iteration."""

    seconds: NonNegativeFloat
    actions: PositiveInt
    episodes: NonNegativeInt


class Checkpoint(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    task: str  # the class's name; it is never imported from here
    built_in: bool
    options: dict[str, Any]  # the task's keywords
    algorithm: str
    settings: dict[str, Any]
    seed: int
    n_envs: PositiveInt
    seconds: float | None  # the budget
    iterations: int | None
    policy: dict[str, Any]  # the arguments of `Policy`
    curve: list[dict[str, Any]]  # a row for each iteration
    tensors: dict[str, Tensor] = Field(default={}, exclude=True)
    source: str = Field(default="", exclude=True)

    def write(self, path: PathLike) -> None:
        """Replaces `path` whole, or not at all."""
        header = {"format": _FORMAT, "version": _VERSION, "names": list(self.tensors), "run": self.model_dump()}
        write_archive(path, header, list(self.tensors.values()))

    @classmethod
    def read(cls, path: PathLike) -> "Checkpoint":
        """`path` may be a run's folder."""
        path = Path(path) / FILE_NAME if Path(path).is_dir() else path
        header, tensors = read_archive(path)
        if header.get("format") != _FORMAT:
            raise InputError(f"{path}: is not a checkpoint of `pliant train`. Check the path.")
        if header.get("version") != _VERSION:
            raise InputError(f"{path}: has version {header.get('version')}, and this pliant reads {_VERSION}. Upgrade.")
        try:
            run = cls(**header["run"], tensors=dict(zip(header["names"], tensors, strict=True)), source=str(path))
            _Form(**run.policy)
            for row in run.curve:
                _Row(**row)
            if not all_finite(run.tensors):
                raise ValueError
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{path}: is damaged. Use another checkpoint, or start again.") from None
        return run

    def part(self, name: str) -> dict[str, Tensor]:
        return {key.partition("/")[2]: x for key, x in self.tensors.items() if key.startswith(f"{name}/")}

    @contextmanager
    def fitting(self) -> Iterator[None]:
        """Words what torch raises on tensors that do not fit."""
        try:
            yield
        except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{self.source}: does not fit its own networks. Use another checkpoint.") from error

    def restore(self, parts: Mapping[str, Part]) -> None:
        with self.fitting():
            for name, part in parts.items():
                tensors = self.part(name)
                if isinstance(part, nn.Module):
                    part.load_state_dict(tensors)
                    continue
                whole = part.state_dict()
                whole["param_groups"][0]["lr"] = float(tensors.pop("lr"))
                for key, x in tensors.items():
                    index, _, moment = key.partition("/")
                    whole["state"].setdefault(int(index), {})[moment] = x
                part.load_state_dict(whole)


def all_finite(tensors: Mapping[str, Tensor]) -> bool:
    return all(x.isfinite().all() for x in tensors.values())


def tensors_of(parts: Mapping[str, Part]) -> dict[str, Tensor]:
    """What `Checkpoint.restore` takes back. An optimiser has one group of parameters."""
    tensors: dict[str, Tensor] = {}
    for name, part in parts.items():
        own = part.state_dict()
        if not isinstance(part, nn.Module):
            moments = {f"{index}/{key}": x for index, state in own["state"].items() for key, x in state.items()}
            own = moments | {"lr": torch.tensor(own["param_groups"][0]["lr"], dtype=torch.float64)}
        tensors |= {f"{name}/{key}": x for key, x in own.items()}
    return tensors
