"""Reads mesh files as triangles: OBJ and OFF here, PLY in ply.py, COLLADA in dae.py, and the others with trimesh."""

import io
import os
import re
import warnings
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pliant._errors import InputError
from pliant._files import decode
from pliant._schema import LARGEST
from pliant.engine.geometry.dae import read_collada
from pliant.engine.geometry.gltf import check_gltf
from pliant.engine.geometry.ply import read_ply
from pliant.engine.geometry.polygons import polygons_of, triangulate

_Polygons = tuple[np.ndarray, np.ndarray, np.ndarray]  # the arguments of `triangulate`
MAX_FACES = 2_000_000
MAX_BYTES = 512 * 2**20
SUFFIXES = (".obj", ".stl", ".ply", ".glb", ".gltf", ".off", ".dae")
_TEXT_HEAD = re.compile(r"^(\s*facet\s+normal|format ascii)", re.MULTILINE)
_DECIMAL_COMMA = re.compile(r"\n(v |vertex )?[-+\d. eE]*\d,\d")


class MeshFile(NamedTuple):
    """In the file's own axes and units."""

    vertices: np.ndarray  # (V, 3)
    faces: np.ndarray  # (F, 3)
    objects: np.ndarray | None = None  # (F,): in an OBJ file, a number for each face's object
    unit: float = 1.0  # in metres; only COLLADA states it


def read_mesh(path: Path) -> MeshFile:
    if not os.path.isfile(path):
        raise InputError(f"the mesh {path} does not exist. Paths are relative to the file that names them.")
    status = path.stat()
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"the mesh {path} has an unknown suffix. Export it as one of: {', '.join(SUFFIXES)}.")
    if status.st_size > MAX_BYTES:
        raise InputError(f"the mesh {path} is larger than the limit of {MAX_BYTES >> 20} MiB. Simplify it.")
    return _read(path, status.st_mtime_ns, status.st_size)


def is_gltf(path: Path) -> bool:
    return path.suffix.lower() in (".glb", ".gltf")


def is_blank_stl(path: Path) -> bool:
    """Whether it has a header and no triangles, as CAD exporters write for a link that is only a frame."""
    if path.suffix.lower() != ".stl" or not os.path.isfile(path) or not 0 < path.stat().st_size <= 256:
        return False
    content = path.read_bytes()
    binary = len(content) in (80, 84) and not any(content[80:])
    return binary or re.fullmatch(r"\s*solid.*\s+endsolid.*\s*", decode(content)) is not None


@lru_cache(maxsize=8)
def _read(path: Path, *_version: int) -> MeshFile:
    try:
        mesh = _parse(path)
    except InputError:
        raise
    except Exception as error:  # each library's reader fails in its own way
        raise InputError(f"the mesh {path} cannot be read ({error}). Export it again.") from error
    vertices, faces = mesh[:2]
    if not len(faces) or faces.min() < 0 or faces.max() >= len(vertices) or not (abs(vertices) < LARGEST).all():
        raise InputError(f"the mesh {path} has no valid triangles. Export it again as a surface.")
    if not 0 < mesh.unit < LARGEST:
        raise InputError(f"the mesh {path} has a <unit> whose `meter` is not a positive number. Correct it.")
    _check_faces(path, len(faces))
    return mesh


def _parse(path: Path) -> MeshFile:
    text, kind = tidy_text(path), path.suffix[1:].lower()
    if text is not None and kind in ("obj", "off"):
        (vertices, indices, sizes), objects = _obj(text) if kind == "obj" else (_off(text), None)
        used, faces = np.unique(triangulate(vertices, indices, sizes), return_inverse=True)
        return MeshFile(vertices[used], faces.reshape(-1, 3), None if objects is None else objects[polygons_of(sizes)])
    if kind == "ply":
        vertices, indices, sizes = read_ply(path.read_bytes() if text is None else text.encode(), str(path))
        return MeshFile(vertices, triangulate(vertices, indices, sizes))
    with warnings.catch_warnings():  # older NumPy only warns of a malformed number, and drops what follows
        warnings.filterwarnings("error", "string or file could not be read")
        if kind == "dae":
            vertices, faces, unit = read_collada(decode(path.read_bytes()))
            return MeshFile(vertices, faces, unit=unit)
        import trimesh

        if kind == "stl" and text is None:  # the reader alone: making a Trimesh of it would take twenty times as long
            with path.open("rb") as file:
                found = trimesh.exchange.stl.load_stl(file)
            return MeshFile(np.array(found.get("vertices", ()), float), np.array(found.get("faces", ()), int))
        source = path if text is None else io.BytesIO(text.encode())
        mesh = trimesh.load(source, kind, process=False, skip_materials=True)
    if is_gltf(path):
        check_gltf(path.read_bytes(), mesh)
    if isinstance(mesh, trimesh.Scene):
        mesh = mesh.to_mesh()
    return MeshFile(np.array(mesh.vertices, float), np.array(mesh.faces, int))


def _obj(text: str) -> tuple[_Polygons, np.ndarray]:
    """Also gives each polygon's object, or its group in a file of one object.

    trimesh would count a negative index from the end of the file, not from its own line.
    """
    points, corners, sizes, known = list[str](), list[str](), list[int](), list[int]()
    starts = {"o": [0], "g": [0]}  # the first polygon of each
    text = re.sub("#.*", "", text).replace("\\\n", " ")  # in this order, as a comment may end in a folder's backslash
    for line in re.sub(r"/\S*", "", text).split("\n"):
        if line.startswith("v "):
            _, x, y, z, *_ = line.split()
            points += x, y, z
        elif line.startswith("f "):
            corners += (words := line.split()[1:])
            sizes.append(len(words))
            known.append(len(points) // 3)
        elif (key := line[:2].strip()) in starts:
            starts[key].append(len(sizes))
    numbers = np.fromiter(map(int, corners), int)
    indices = numbers + np.where(numbers < 0, np.repeat(np.array(known, int), sizes), -1)
    objects, groups = (np.searchsorted(starts[key], np.arange(len(sizes)), "right") for key in "og")
    polygons = np.fromiter(map(float, points), float).reshape(-1, 3), indices, np.array(sizes, int)
    return polygons, objects if len(np.unique(objects)) > 1 else groups


def _off(text: str) -> _Polygons:
    """trimesh fails on a face of more than four corners."""
    text = re.sub("#.*", "", text)
    header = re.search("^[STCN]*OFF", text, re.MULTILINE)  # the letters announce more numbers after a vertex's three
    if header is None:
        raise ValueError("it does not begin with OFF")
    rows = filter(None, map(str.split, text[header.end() :].split("\n")))
    points, polygons = map(int, next(rows, ["0", "0"])[:2])
    vertices = np.array([words[:3] for words in islice(rows, points)], float).reshape(points, 3)
    corners, sizes = list[str](), list[int]()
    for size, *words in islice(rows, polygons):
        corners += words[: int(size)]
        sizes.append(int(size))
    if len(sizes) < polygons or len(corners) != sum(sizes):
        raise ValueError("it has fewer faces or corners than it says")
    return vertices, np.fromiter(map(int, corners), int), np.array(sizes, int)


def tidy_text(path: Path) -> str | None:
    """The text of a mesh that is not binary, without indents or tabs."""
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        head = decode(file.read(1024))
    if head.startswith("version https://git-lfs"):
        raise InputError(f"the mesh {path} is only a Git LFS pointer. Run `git lfs pull`.")
    if suffix not in (".obj", ".off") and not (suffix in (".stl", ".ply") and _TEXT_HEAD.search(head)):
        return None
    text = "\n" + decode(path.read_bytes()).replace("\t", " ")
    _check_faces(path, text.count("\nf ") + text.count("endfacet"))  # before the slow part
    text = re.sub("\n +", "\n", text)
    if comma := _DECIMAL_COMMA.search(text):
        line = text.count("\n", 0, comma.end())
        raise InputError(f"the mesh {path} has a decimal comma on line {line}. Export it with decimal points.")
    return text[1:]


def _check_faces(path: Path, count: int) -> None:
    if count > MAX_FACES:
        raise InputError(f"the mesh {path} has {count:,} faces, past the limit of {MAX_FACES:,}. Simplify it.")
