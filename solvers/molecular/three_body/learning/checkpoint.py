"""The file from which training resumes."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pliant._errors import InputError
from pliant._files import PathLike
from pliant.solvers.molecular.three_body.formats.archive import read_archive, write_archive

_FORMAT, _VERSION = "pliant three-body checkpoint", 1


@dataclass(frozen=True)
class Checkpoint:
    problem: str  # a hash of the basis, the data and the loss
    optimizer: str
    step: int
    variables: Tensor  # the free coefficients times `scale`
    scale: Tensor
    state: dict[str, Any]  # what the optimiser remembers about the variables
    status: dict[str, Any]

    def write(self, path: PathLike) -> None:
        tensors: list[Tensor] = []

        def flatten(value: Any) -> Any:
            if isinstance(value, Tensor):
                tensors.append(value)
                return {"tensor": len(tensors) - 1}
            if isinstance(value, dict):
                return {key: flatten(item) for key, item in value.items()}
            return list(map(flatten, value)) if isinstance(value, list) else value

        write_archive(path, {"format": _FORMAT, "version": _VERSION, "fields": flatten(vars(self))}, tensors)

    @classmethod
    def read(cls, path: PathLike) -> "Checkpoint":
        header, tensors = read_archive(path)
        if header.get("format") != _FORMAT:
            raise InputError(f"{path}: is not a training checkpoint. Check the path.")
        if header.get("version") != _VERSION:
            raise InputError(f"{path}: has version {header.get('version')}, and this pliant reads {_VERSION}. Upgrade.")

        def restore(value: Any) -> Any:
            if isinstance(value, dict) and "tensor" in value:
                return tensors[value["tensor"]]
            if isinstance(value, dict):
                return {key: restore(item) for key, item in value.items()}
            return list(map(restore, value)) if isinstance(value, list) else value

        try:
            return cls(**restore(header["fields"]))
        except (KeyError, IndexError, TypeError) as error:
            raise InputError(f"{path}: is damaged. Use another checkpoint, or start again.") from error
