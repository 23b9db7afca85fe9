"""Writes a run to any number of files, each in the format that its suffix names."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from pliant._errors import InputError, optional_module, suggest
from pliant._files import PathLike, check_writable, sole_writer
from pliant.engine.description.camera import Camera
from pliant.engine.drawing.colors import Painter
from pliant.engine.drawing.stage import FIELDS, Frame
from pliant.engine.output import pictures, recording
from pliant.engine.output.series import series
from pliant.engine.tensors.inputs import Envs, selection

if TYPE_CHECKING:
    from PIL.Image import Image

    from pliant.engine.simulation import Simulation

_KINDS = {".png": "png", ".gif": "gif", ".mp4": "mp4", ".h5": "recording", ".hdf5": "recording"}
_KINDS |= {".vtk": "series", ".ply": "series", ".state": "state", ".npz": "state"}
_KINDS |= dict.fromkeys((".usdc", ".usda", ".usd"), "usd")
MAX_SHOWN = 64
MAX_GIF_FPS = 50  # players slow down any frame shorter than 0.02 s


def kind_of(path: PathLike) -> str | None:
    """The kind of output that a path's suffix names."""
    return _KINDS.get(Path(path).suffix.lower())


def check_outputs(paths: Sequence[PathLike], n_envs: int, shown: Sequence[int], fps: float) -> dict[Path, str]:
    """The kind of each file. Refuses now whatever would fail later."""
    if not 0 < len(shown) <= MAX_SHOWN or not all(0 <= env < n_envs for env in shown):
        raise InputError(f"Show 1 to {MAX_SHOWN} environments, numbered 0 to {n_envs - 1}, not {list(shown)}.")
    if not 0.01 <= fps <= 1000:
        raise InputError(f"fps should lie between 0.01 and 1000, but is {fps:g}.")
    kinds: dict[Path, str] = {}
    for path in map(Path, paths):
        if (kind := kind_of(path)) is None:
            raise InputError(f"{path}: no format has the suffix {path.suffix!r}. {suggest('', _KINDS)}")
        if any(path.resolve() == other.resolve() for other in kinds):
            raise InputError(f"{path}: is named twice as an output. Give it once.")
        if kind == "series" and len(shown) > 1:
            raise InputError(f"{path}: a series holds one environment. Show one, or record them all in an .h5 file.")
        if kind == "gif" and fps > MAX_GIF_FPS:
            raise InputError(f"{path}: a GIF plays at most {MAX_GIF_FPS} frames a second. Use fewer, or an .mp4 file.")
        if kind == "mp4":
            optional_module("imageio_ffmpeg", "video")
        if kind == "usd":
            optional_module("pxr.Usd", "usd")
        check_writable(path)
        kinds[path] = kind
    return kinds


class Recorder:
    """A context manager. `capture()` adds the present moment to each film, recording and series, and leaving the
    block writes each PNG and state file. An error or Ctrl-C in the block keeps the frames so far. A second
    recorder of one file is refused.

    Args:
        paths: Files to write: `.png`, `.gif`, `.mp4`, `.h5`, `.usdc`, `.vtk`, `.ply` or `.state`.
        fps: The rate at which films play.
        camera: By default, the scene's.
        envs: Those that pictures, USD and series show: indices or a mask. Recordings and states hold all.
        first_number: Of the files of a series. Above 0, it goes on from the series' index if there is one.
    """

    def __init__(
        self,
        sim: "Simulation",
        *paths: PathLike,
        fps: float = 25.0,
        camera: Camera | None = None,
        envs: Envs = (0,),
        first_number: int = 0,
    ) -> None:
        numbers, chosen = torch.arange(sim.n_envs, device="cpu"), selection(envs, sim.n_envs)
        shown = (numbers if chosen is None else numbers[chosen.cpu()]).tolist()
        self._kinds = check_outputs(paths, sim.n_envs, shown, fps)
        self._sim, self._fps, self._shown, self._first_number = sim, fps, shown, first_number
        self._camera, kinds = camera or sim.scene.camera, set(self._kinds.values())
        self._films: list[Callable[[Image], None]] = []
        self._others: list[Callable[[Frame], None]] = []
        self._files: ExitStack | None = None
        self._locks, self._finished = ExitStack(), False
        self._fields: Sequence[str] = FIELDS if kinds & {"recording", "series", "usd"} else ()
        if kinds - {"state"}:  # everything compiles here, before any file is opened
            self._stage, first = sim._stage(), sim._frame(self._fields, self._camera).of(self._shown)
            if kinds & {"png", "gif", "mp4"}:
                self._photograph = pictures.Photographer(self._stage, self._camera, first)
                self._fields = self._fields or self._photograph.fields
                self._photograph(sim._frame(self._fields, self._camera).of(self._shown))

    def __enter__(self) -> "Recorder":
        with ExitStack() as locks:
            for path in self._kinds:
                locks.enter_context(sole_writer(path))
            self._locks, self._finished = locks.pop_all(), False
        return self

    def capture(self) -> None:
        if self._finished:
            raise InputError("The recorder's files are finished. Call capture inside its `with` block.")
        if not set(self._kinds.values()) - {"png", "state"}:
            return
        frame = self._sim._frame(self._fields, self._camera)
        files, self._files = self._files or self._open(), None
        with files:  # a failed write, as to a full disk, abandons the films
            for add in self._others:
                add(frame)
            if self._films:
                picture = self._photograph(frame.of(self._shown))
                for add_picture in self._films:
                    add_picture(picture)
            self._files = files.pop_all()

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        files, self._files, self._finished = self._files or ExitStack(), None, True
        with self._locks, files:
            for path, kind in self._kinds.items() if error is None else ():
                if kind == "png":
                    pictures.write_png(
                        path, self._photograph(self._sim._frame(self._fields, self._camera).of(self._shown))
                    )
                elif kind == "state":
                    self._sim.save().write(path)

    def _open(self) -> ExitStack:
        self._films, self._others, camera = [], [], self._camera
        with ExitStack() as files:
            for path, kind in self._kinds.items():
                if kind == "gif":
                    self._films.append(files.enter_context(pictures.gif(path, self._fps)))
                elif kind == "mp4":
                    self._films.append(
                        files.enter_context(pictures.mp4(path, self._fps, (camera.width, camera.height)))
                    )
                elif kind == "series":
                    self._others.append(self._open_series(files, path))
                elif kind == "usd":
                    self._others.append(self._open_usd(files, path))
                elif kind == "recording":
                    self._others.append(self._open_recording(files, path))
            return files.pop_all()

    def _open_series(self, files: ExitStack, path: Path) -> Callable[[Frame], None]:
        painter = Painter(self._stage, self._camera.color_by, self._camera.color_max, self._sim.device)
        add = files.enter_context(series(path, self._stage, painter, self._first_number))
        return lambda frame: add(frame.of(self._shown))

    def _open_usd(self, files: ExitStack, path: Path) -> Callable[[Frame], None]:
        from pliant.engine.output.usd import usd

        add = files.enter_context(usd(path, self._stage, self._camera, self._fps, self._shown))
        return lambda frame: add(frame.of(self._shown))

    def _open_recording(self, files: ExitStack, path: Path) -> Callable[[Frame], None]:
        add = files.enter_context(recording.record(path, self._sim.scene.to_dict(), self._stage))
        return lambda frame: add(frame, self._readings())

    def _readings(self) -> dict[str, torch.Tensor]:
        sim, readings = self._sim, {"failed": self._sim.failed}
        if (reactions := sim._link_reactions()) is not None:
            readings["links/contact"] = reactions
        readings |= {f"sensors/{recording.key_for(name)}": sim.sense(name) for name in sim.sensor_names}
        for name in sim:
            for key in ("joint_positions", "joint_velocities") if hasattr(sim[name], "joint_names") else ():
                readings[f"robots/{recording.key_for(name)}/{key}"] = getattr(sim[name], key)
        return readings
