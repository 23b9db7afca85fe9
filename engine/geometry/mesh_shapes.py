"""Turns mesh files into solids: one for a scene's shape, or one for each object of an OBJ file."""

import warnings
from pathlib import Path

import numpy as np

from pliant.engine.geometry.mending import mend, weld
from pliant.engine.geometry.mesh_files import MeshFile, is_gltf, read_mesh
from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.shapes import Mesh

Y_TO_Z = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])  # on row vectors: a quarter turn about x


def read_shape(shape: Mesh, folder: Path) -> MeshFile:
    """In metres, with z up."""
    mesh = read_mesh(path := folder / shape.path)
    if shape.up is None and is_gltf(path):
        warnings.warn(
            f"{path}: glTF has y up and pliant has z up, so this mesh may lie on its side. "
            "Give its shape `up: y` to stand it up, or `up: z` to keep it as it is.",
            stacklevel=2,
        )
    return mesh._replace(vertices=upright(shape, mesh.vertices, mesh.unit), unit=1.0)


def upright(shape: Mesh, vertices: np.ndarray, unit: float) -> np.ndarray:
    """Points of a shape's file, whose `unit` is so many metres, in metres and with z up."""
    vertices = vertices * (shape.scale or unit)
    return vertices @ Y_TO_Z if shape.up == "y" else vertices


def separate_parts(mesh: MeshFile) -> list[np.ndarray]:
    """The faces of each object, if each is a solid. If one is a patch of surface or a cavity, all faces as one part."""
    if mesh.objects is None or len(numbers := np.unique(mesh.objects)) == 1:
        return [mesh.faces]
    parts, volumes, boxes = [], [], []
    for number in numbers:
        faces = mesh.faces[mesh.objects == number]
        vertices, joined = weld(mesh.vertices, faces)
        if not len(joined):
            continue
        if not mend(vertices, joined).sealed:
            return [mesh.faces]
        parts.append(faces)
        volumes.append(np.linalg.det(vertices[joined] - vertices.mean(0)).sum())
        boxes.append([*vertices.min(0), *-vertices.max(0)])
    signs, corners = np.sign(volumes), np.array(boxes)
    if any((corners[signs == -sign] < box).all(1).any() for sign, box in zip(signs, corners, strict=True)):
        whole = MeshSolid(mesh.vertices, mesh.faces)
        if abs(6 * whole.volume() - abs(sum(volumes))) < 1e-3 * whole.volume():
            return [mesh.faces]
    return parts or [mesh.faces]
