"""Saved states, and their files: a NumPy archive of named arrays with a JSON header."""

import json
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pliant._errors import InputError
from pliant._files import PathLike, atomic_write

FORMAT = "pliant-state"
VERSION = 1
MAX_BYTES = 64 * 2**30


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """All that some environments need to go on: what evolves, their controls and their settings.

    Made by `Simulation.save` or `State.read`. It carries no gradient. Its file is a NumPy archive without pickles,
    whose JSON `header` has `format` ("pliant-state"), `version` (1), `scene`, and the numbered arrays' `names`.

    Attributes:
        scene: The scene that made it, as `Scene.to_dict` gives it.
        arrays: Tensors by name, each with the environment as its first axis.
        source: What error messages call it.
    """

    scene: dict[str, Any]
    arrays: dict[str, torch.Tensor]
    source: str = "The state"

    @property
    def n_envs(self) -> int:
        return len(self.arrays["state/steps"])

    def __repr__(self) -> str:
        return f"<State of {self.n_envs} environments: {', '.join(self.scene['entities'])}>"

    def write(self, path: PathLike) -> None:
        """Replaces `path` whole, or not at all."""
        # Arrays are numbered, because entities' names need not be valid in an archive.
        header = {"format": FORMAT, "version": VERSION, "scene": self.scene, "names": list(self.arrays)}
        arrays: dict[str, Any] = {str(k): array.cpu().numpy() for k, array in enumerate(self.arrays.values())}
        with atomic_write(path) as draft, open(draft, "wb") as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)

    @classmethod
    def read(cls, path: PathLike) -> "State":
        """Its tensors are on the CPU until it is restored."""
        try:
            with zipfile.ZipFile(path) as archive:
                return cls._unpack(archive, str(path))
        except InputError:
            raise
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
        except _DAMAGE as error:
            raise InputError(
                f"{path}: is truncated or damaged, or is not a pliant state ({error}). Copy or save it again."
            ) from None

    @classmethod
    def _unpack(cls, archive: zipfile.ZipFile, source: str) -> "State":
        def load(name: object) -> np.ndarray:
            with archive.open(f"{name}.npy") as member:
                return np.lib.format.read_array(member, allow_pickle=False)

        if (size := sum(item.file_size for item in archive.infolist())) > MAX_BYTES:
            raise InputError(f"{source}: holds {size / 2**30:,.0f} GiB, past the limit of {MAX_BYTES // 2**30} GiB.")
        header = json.loads(load("header").tobytes())
        if header["format"] != FORMAT:
            raise ValueError(f"its format is {header['format']!r}")
        if header["version"] != VERSION:
            raise InputError(
                f"{source}: is a state of version {header['version']}, but this pliant reads version {VERSION}. "
                "Upgrade pliant."
            )
        arrays = {str(name): torch.from_numpy(load(k)) for k, name in enumerate(header["names"])}
        state = cls(dict(header["scene"]), arrays, source)
        if any(len(array) != state.n_envs for array in arrays.values()) or not state.scene["entities"]:
            raise ValueError("its parts disagree")
        return state


# What zipfile, NumPy and json raise on bytes that are not what they should be.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    OSError,
    EOFError,
    KeyError,
    ValueError,
    TypeError,
    RuntimeError,
    MemoryError,
)
