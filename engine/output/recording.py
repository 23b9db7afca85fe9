"""HDF5 recordings. `Recording` gives the layout."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import h5py
import numpy as np
import torch

from pliant._errors import InputError, suggest
from pliant._files import PathLike, atomic_write
from pliant.engine.drawing.stage import Frame, Stage
from pliant.engine.output.staged_file import StagedFile
from pliant.engine.output.stored_stage import read_stage, write_stage

FORMAT = "pliant-recording"
VERSION = 1
_CHUNK_BYTES = 2**24
_OPTIONAL = {"contacts": "links/contact", "scales": "links/scales", "camera_shifts": "camera_shifts"}  # of a frame
_DAMAGE = (OSError, KeyError, ValueError, TypeError, RuntimeError, IndexError)  # what h5py and json raise

Add = Callable[[Frame, dict[str, torch.Tensor]], None]


def key_for(name: str) -> str:
    """An entity's name as one step of an HDF5 path."""
    return (
        "".join(quote(c, safe="") if c in "/%\0" else c for c in name) if name.strip(".") else "%2E" * len(name) + "%"
    )


@contextmanager
def record(path: Path, scene: dict[str, Any], stage: Stage) -> Iterator[Add]:
    """Yields a function that appends a frame, and further arrays (E, …) by their paths. Each is on disk at once."""
    with atomic_write(path) as draft:  # an older file stays until this one can be opened
        staged = StagedFile(draft)
        file = h5py.File(staged, "w", libver=("earliest", "v108"), rdcc_nbytes=0)
        file.attrs.update(format=FORMAT, version=VERSION)
        file["scene"] = json.dumps(scene)
        write_stage(file, stage, key_for)
        file.flush()
        staged.commit()

    def add(frame: Frame, more: dict[str, torch.Tensor]) -> None:
        arrays = {f"particles/{key_for(n)}/{key}": x for n, own in frame.particles.items() for key, x in own.items()}
        arrays |= {path: x for key, path in _OPTIONAL.items() if (x := getattr(frame, key)) is not None}
        for part in (arrays | more | {"links/poses": frame.poses}, {"time": frame.time}):  # `time` counts whole frames
            for name, values in part.items():
                _append(file, name, values.detach().cpu().numpy())
            file.flush()
            try:
                staged.commit()
            except OSError as error:
                raise OSError(f"{path}: cannot be written ({error.strerror}). Its earlier frames are whole.") from None

    try:
        yield add
    finally:
        file.close()
        staged.close()


def _append(file: Any, name: str, values: np.ndarray) -> None:
    if not values.size:
        return
    if name not in file:
        envs = int(np.clip(_CHUNK_BYTES // values[0].nbytes, 1, len(values)))
        shape, chunks = (0, *values.shape), (1, envs, *values.shape[1:])
        file.create_dataset(name, shape, values.dtype, maxshape=(None, *values.shape), chunks=chunks)
    dataset = file[name]
    dataset.resize(len(dataset) + 1, 0)
    dataset[-1] = values


class Recording:
    """A file that `pliant run --out FILE.h5` wrote. `len` gives its whole frames, and `recording[k]` one of them.

    It is plain HDF5, with the attributes `format` ("pliant-recording") and `version` (1). Arrays start with the axes of
    frames and environments. In NAME, / and % are percent-encoded.

        time, failed        The length of `time` is the count of whole frames.
        particles/NAME      `positions`, `velocities`, `active` and `stress_norm`.
        links               `poses` (position and quaternion) and `contact` (force and torque).
        robots/NAME         `joint_positions` and `joint_velocities`.
        sensors/NAME        What `sense` reads.
        scene, stage        JSON: the scene; the links' names, colours, radii and units.
        surfaces, looks     What the viewer draws, so that it needs no other file. Older recordings show particles.

    Attributes:
        scene: The scene that made it, as `Scene.to_dict` gives it.
        times: [s], shape (frames, E).
    """

    def __init__(self, path: PathLike) -> None:
        self._path = path
        if not Path(path).is_file():
            raise InputError(f"{path}: does not exist. Check the path.")
        with self._reading(), ExitStack() as on_error:
            # Given a path, HDF5 would share one handle in a process, and refuse a file that is open in another mode.
            self._source = on_error.enter_context(open(path, "rb", buffering=0))
            self._open()
            file = on_error.enter_context(self._file)
            if file.attrs.get("format") != FORMAT:
                raise ValueError("it has another format")
            if (version := file.attrs["version"]) != VERSION:
                raise InputError(
                    f"{path}: is a recording of version {version}, but this pliant reads version {VERSION}. "
                    "Upgrade pliant."
                )
            self.scene: dict[str, Any] = json.loads(file["scene"][()])
            self.times: np.ndarray = file["time"][()] if "time" in file else np.zeros((0, 0))
            self.stage = read_stage(file, key_for)
            on_error.pop_all()

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, index: int) -> Frame:
        return self.frame(index)

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        self._source.close()

    def frame(self, index: int, envs: slice = slice(None)) -> Frame:
        """As tensors on the CPU."""
        index = range(len(self))[index]

        def read(dataset: Any) -> torch.Tensor:
            return torch.from_numpy(dataset[index, envs])

        with self._reading():
            self._catch_up()
            groups = {name: self._file[f"particles/{key_for(name)}"] for name in self.stage.clouds}
            particles = {name: {key: read(group[key]) for key in group} for name, group in groups.items()}
            touch = {name: read(self._file[f"sensors/{key_for(name)}"]) for name in self.stage.pads}
            more = {key: read(self._file[path]) for key, path in _OPTIONAL.items() if path in self._file}
            return Frame(read(self.times), read(self._file["links/poses"]), particles, **more, touch=touch)

    def sense(self, name: str) -> torch.Tensor:
        """A sensor's readings, shape (frames, E, …), on the CPU."""
        with self._reading():
            self._catch_up()
            if (key := key_for(str(name))) not in (keys := list(self._file.get("sensors", ()))):
                raise InputError(f"{self._path}: has no sensor {name!r}. {suggest(name, map(unquote, keys))}")
            return torch.from_numpy(self._file["sensors"][key][: len(self)])

    def _catch_up(self) -> None:
        if self._source.closed:
            raise InputError(f"{self._path}: has been closed. Read it inside the `with` block.")
        if os.fstat(self._source.fileno()).st_size > self._size:  # a recorder has moved the index of the frames
            self._file.close()
            self._open()

    def _open(self) -> None:
        self._size = os.fstat(self._source.fileno()).st_size
        self._file = h5py.File(self._source, "r")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except PermissionError as error:
            raise InputError(f"{self._path}: cannot be read ({error.strerror}). Check who may read it.") from None
        except _DAMAGE as error:
            raise InputError(
                f"{self._path}: is truncated or damaged, or is not a pliant recording ({error}). Copy it again."
            ) from None
