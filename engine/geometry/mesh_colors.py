"""Reads the colours of a mesh file with trimesh: those of its vertices, faces, materials and textures."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from pliant.engine.geometry.mesh_files import is_gltf, read_mesh
from pliant.engine.geometry.painted import Painted, joined, textured

_GAMMA = 2.2  # glTF's materials are in linear light


def read_painted(path: Path) -> Painted:
    """In the file's own axes and units. If only its colours are faulty, it warns and has none."""
    import trimesh

    plain = Painted(*read_mesh(path)[:2])
    if path.suffix.lower() in (".stl", ".off"):
        return plain
    try:
        scene = trimesh.load(path, path.suffix[1:].lower(), force="scene", process=False)
        nodes = [scene.graph[node] for node in scene.graph.nodes_geometry]
        placed = [(scene.geometry[name], matrix) for matrix, name in nodes if hasattr(scene.geometry[name], "faces")]
        mesh = joined([_part(part, matrix, is_gltf(path)) for part, matrix in placed if len(part.faces)])
        if mesh.colors is None:
            return plain
        if np.abs(_box(mesh) - _box(plain)).max() > 1e-3 * np.ptp(plain.vertices, 0).max():
            raise ValueError("they leave out a part of it")
    except Exception as error:  # each of trimesh's readers fails in its own way
        warnings.warn(f"the colours of the mesh {path} cannot be read ({error}). Export it again.", stacklevel=2)
        return plain
    return mesh


def _box(mesh: Painted) -> np.ndarray:
    corners = mesh.vertices[mesh.faces.ravel()]
    return np.array([corners.min(0), corners.max(0)])


def _part(part: Any, matrix: np.ndarray, is_linear: bool) -> Painted:
    vertices, faces, visual = part.vertices @ matrix[:3, :3].T + matrix[:3, 3], np.array(part.faces), part.visual
    if visual.kind == "vertex":
        return Painted(vertices, faces, _shares(visual.vertex_colors)[faces])
    if visual.kind == "face":
        return Painted(vertices, faces, _shares(visual.face_colors)[:, None].repeat(3, 1))
    if visual.kind != "texture":
        return Painted(vertices, faces)
    tint, image = _material(visual.material)
    tint = tint if tint is None or not is_linear else tint ** (1 / _GAMMA)
    factor = 1.0 if tint is None else tint
    if image is not None and visual.uv is not None and len(visual.uv) == len(vertices):
        return textured(vertices, faces, (visual.uv * [1, -1] + [0, 1])[faces], image * factor)
    if (own := visual.vertex_attributes.get("color")) is not None:
        return Painted(vertices, faces, _shares(own)[faces] * factor)
    return Painted(vertices, faces, None if tint is None else np.tile(tint, (len(faces), 3, 1)))


def _material(material: Any) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Its colour and its texture. What trimesh puts in place of a missing material counts as neither."""
    from trimesh.visual import color
    from trimesh.visual import material as kinds

    if isinstance(material, kinds.PBRMaterial):
        tint, image = material.baseColorFactor, material.baseColorTexture
    else:
        image = None if material.image == kinds.empty_material().image else material.image
        tint = None if image is not None or (material.diffuse == color.DEFAULT_COLOR).all() else material.diffuse
    return None if tint is None else _shares(tint), None if image is None else _shares(np.array(image.convert("RGB")))


def _shares(colors: Any) -> np.ndarray:
    """Red, green and blue from 0 to 1."""
    values = np.asarray(colors)[..., :3]
    scale = np.iinfo(values.dtype).max if values.dtype.kind == "u" else 1
    return np.nan_to_num(values.astype(np.float32) / scale).clip(0, 1)
