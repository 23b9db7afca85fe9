"""Numbered PLY or VTK files of one environment: one for the particles, and one for the rigid surfaces."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from pliant._files import atomic_write
from pliant.engine.drawing.colors import Painter
from pliant.engine.drawing.stage import Frame, Stage, Surface, placed_vertices

Columns = dict[str, np.ndarray]  # a row for each point; `position` and `color` are always there
_PLY_NAMES = {"position": ("x", "y", "z"), "velocity": ("vx", "vy", "vz"), "color": ("red", "green", "blue")}
# VTK's reader of PLY files, which is ParaView's, drops all but positions, colours, normals and texture coordinates.
_FOR_VTK = {"nx": "vx", "ny": "vy", "nz": "vz", "u": "stress_norm", "v": "body"}
_TYPES = {"float32": "float", "int32": "int", "uint8": "uchar"}


@contextmanager
def series(path: Path, stage: Stage, painter: Painter, first: int) -> Iterator[Callable[[Frame], None]]:
    """`sand.ply` gives `sand_00000.ply` and `sand-rigid_00000.ply`, and so on from the number `first`.

    Particles carry `velocity` (in PLY `vx`, `vy` and `vz`), `stress_norm`, `radius`, `color` and `body`.
    An index, `sand.ply.series`, gives ParaView the time of each. If `first` is above 0 and the index lists earlier
    moments, they are kept, and the numbers go on from theirs.
    """
    encode = _ply if path.suffix.lower() == ".ply" else _vtk
    stems = [path.stem] * bool(stage.clouds) + [f"{path.stem}-rigid"] * bool(stage.surfaces)
    indexes = {stem: path.with_name(f"{stem}{path.suffix}.series") for stem in stems}
    times: dict[int, float] = {}  # by number

    def name(stem: str, number: int) -> str:
        return f"{stem}_{number:05d}{path.suffix}"

    def add(frame: Frame) -> None:
        now = float(f"{float(frame.time[0]):.{7 if frame.time.dtype == torch.float32 else 14}g}")
        if first and stems and not times:
            listed = _listed_times(indexes[stems[0]])
            times.update({number: time for number, time in listed.items() if time < now * (1 - 1e-6)})
        number = next(reversed(times), first - 1) + 1
        for stem in stems:
            data = encode(*(_particles(stage, frame, painter) if stem == path.stem else _surfaces(stage, frame)))
            with atomic_write(path.with_name(name(stem, number))) as draft:
                draft.write_bytes(data)
        times[number] = now

    yield add
    for stem, index in indexes.items():
        files = [{"name": name(stem, number), "time": time} for number, time in times.items()]
        with atomic_write(index) as draft:
            draft.write_text(json.dumps({"file-series-version": "1.0", "files": files}))


def _listed_times(index: Path) -> dict[int, float]:
    """By number, in order. An index that is missing or damaged lists nothing."""
    try:
        files = json.loads(index.read_bytes())["files"]
        return dict(sorted((int(Path(file["name"]).stem.rpartition("_")[2]), float(file["time"])) for file in files))
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _particles(stage: Stage, frame: Frame, painter: Painter) -> tuple[Columns, None]:
    parts, colors = [], painter(frame)
    for body, (name, fields) in enumerate(frame.particles.items()):
        shown = {key: x for key, x in fields.items() if key != "variant"} | {"c": colors[name]}
        own = {key: x[0][fields["active"][0]].float().cpu().numpy() for key, x in shown.items()}
        zeros = np.zeros_like(own["positions"])
        parts.append(
            {
                "position": own["positions"],
                "color": np.rint(own["c"] * 255).astype(np.uint8),
                "velocity": own.get("velocities", zeros),
                "stress_norm": own.get("stress_norm", zeros[:, 0]),
                "radius": np.full(len(zeros), stage.clouds[name].radius, np.float32),
                "body": np.full(len(zeros), body, np.int32),
            }
        )
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}, None


def _surfaces(stage: Stage, frame: Frame) -> tuple[Columns, np.ndarray]:
    counts = [len(surface.vertices) for surface in stage.surfaces]
    columns = {
        "position": np.concatenate([placed_vertices(surface, frame) for surface in stage.surfaces]).astype(np.float32),
        "color": np.rint(np.concatenate([_vertex_colors(surface) for surface in stage.surfaces]) * 255).astype(
            np.uint8
        ),
        "link": np.repeat([surface.link for surface in stage.surfaces], counts).astype(np.int32),
    }
    starts = np.cumsum([0, *counts[:-1]])
    return columns, np.concatenate([s.faces + start for s, start in zip(stage.surfaces, starts, strict=True)])


def _vertex_colors(surface: Surface) -> np.ndarray:
    colors = np.full(surface.vertices.shape, surface.color, float)
    if surface.colors is not None:
        colors[surface.faces] = surface.colors
    return colors


def _ply(columns: Columns, faces: np.ndarray | None) -> bytes:
    scalars = {
        name: values if values.ndim == 1 else values[:, axis]
        for key, values in columns.items()
        for axis, name in enumerate(_PLY_NAMES.get(key, [key]))
    }
    scalars |= {name: scalars[own].astype(np.float32) for name, own in _FOR_VTK.items() if faces is None}
    rows = np.rec.fromarrays(list(scalars.values()), dtype=[(n, x.dtype.newbyteorder("<")) for n, x in scalars.items()])
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"]
    lines += [f"property {_TYPES[values.dtype.name]} {name}" for name, values in scalars.items()]
    data = rows.tobytes()
    if faces is not None:
        lines += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        lists = np.empty(len(faces), [("count", "u1"), ("corners", "<i4", 3)])
        lists["count"], lists["corners"] = 3, faces
        data += lists.tobytes()
    return "\n".join([*lines, "end_header", ""]).encode() + data


def _vtk(columns: Columns, faces: np.ndarray | None) -> bytes:
    """The legacy binary format, which is big-endian."""

    def section(heading: str, values: np.ndarray) -> bytes:
        return f"{heading}\n".encode() + values.astype(values.dtype.newbyteorder(">")).tobytes() + b"\n"

    count = len(columns["position"])
    corners = np.arange(count)[:, None] if faces is None else faces
    cells = np.insert(corners, 0, corners.shape[1], 1).astype(np.int32)
    sections = [
        b"# vtk DataFile Version 3.0\npliant\nBINARY\nDATASET UNSTRUCTURED_GRID\n",
        section(f"POINTS {count} float", columns["position"]),
        section(f"CELLS {len(cells)} {cells.size}", cells),
        section(f"CELL_TYPES {len(cells)}", np.full(len(cells), 1 if faces is None else 5, np.int32)),
        f"POINT_DATA {count}\nFIELD fields {len(columns) - 1}\n".encode(),
    ]
    for key, values in columns.items():
        if key != "position":
            kind = _TYPES[values.dtype.name].replace("uchar", "unsigned_char")
            sections.append(section(f"{key} {1 if values.ndim == 1 else 3} {count} {kind}", values))
    return b"".join(sections)
