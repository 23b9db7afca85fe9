"""Triangles with colours, for pictures: joining them, dividing them, and finding their sharp edges."""

import math
from typing import NamedTuple

import numpy as np

from pliant.engine.geometry.edges import Edges, components
from pliant.engine.geometry.mending import weld_and_tell

_SHARP = math.cos(math.radians(35))  # between the normals of two faces
_GREY = 0.8  # of a part without colours, beside one that has them
_TEXTURE_STEPS = 64  # a texture is sampled up to this often across its mesh
_TEXTURED_FACES = 10_000  # past which it is divided no further


class Painted(NamedTuple):
    vertices: np.ndarray  # (V, 3)
    faces: np.ndarray  # (F, 3)
    colors: np.ndarray | None = None  # (F, 3, 3): red, green and blue from 0 to 1, at each corner of each face


class Shaded(NamedTuple):
    """A mesh whose vertices are split where its normal or its colour jumps."""

    sources: np.ndarray  # (V,): the vertex that each was split from
    faces: np.ndarray  # (F, 3)
    normals: np.ndarray  # (V, 3)
    colors: np.ndarray | None  # (V, 3)


def joined(parts: list[Painted]) -> Painted:
    starts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    faces = np.concatenate([part.faces + start for part, start in zip(parts, starts, strict=False)])
    colors = None
    if any(part.colors is not None for part in parts):
        colors = np.concatenate([np.full((len(p.faces), 3, 3), _GREY) if p.colors is None else p.colors for p in parts])
    return Painted(np.concatenate([part.vertices for part in parts]), faces, colors)


def welded(mesh: Painted) -> Painted:
    vertices, faces, stays = weld_and_tell(mesh.vertices, mesh.faces)
    return Painted(vertices, faces, None if mesh.colors is None else mesh.colors[stays])


def textured(vertices: np.ndarray, faces: np.ndarray, uv: np.ndarray, image: np.ndarray) -> Painted:
    """Samples `image` (rows, columns, 3) at the corners of finer triangles. `uv` (F, 3, 2) runs right and down."""
    fine = divided(welded(Painted(vertices, faces, uv)), np.ptp(vertices, 0).max() / _TEXTURE_STEPS, _TEXTURED_FACES)
    assert fine.colors is not None
    uv, size = np.nan_to_num(fine.colors), np.array(image.shape[1::-1])
    texel = (np.where((uv < 0) | (uv > 1), uv % 1, uv) * size).astype(int).clip(0, size - 1)
    return fine._replace(colors=image[texel[..., 1], texel[..., 0]])


def divided(mesh: Painted, longest: float, enough: int) -> Painted:
    """Halves edges until none is longer than `longest`, or there are `enough` faces. No crack opens."""
    vertices, faces = mesh.vertices, mesh.faces.astype(np.int64)
    corners = np.zeros((len(faces), 3, 0)) if mesh.colors is None else mesh.colors
    while len(faces) < enough and (lengths := _lengths(vertices, faces)).max(initial=0) > longest:
        long = lengths > max(longest, 0.72 * lengths.max())  # the longest first, or slivers would multiply
        halved, first = np.unique(_edge_keys(faces)[long]), len(vertices)
        vertices = np.concatenate([vertices, (vertices[halved >> 32] + vertices[halved & 0xFFFFFFFF]) / 2])
        for _ in range(3):  # a face may have three such edges, and the longest goes first
            keys = _edge_keys(faces)
            middles = np.searchsorted(halved, keys).clip(max=len(halved) - 1)
            lengths = _lengths(vertices, faces) * (halved[middles] == keys)
            split = np.flatnonzero(lengths.any(1))
            order = split[:, None], (lengths[split].argmax(1)[:, None] + np.arange(3)) % 3
            faces = _split(faces, order, first + middles[order][:, 0])
            corners = _split(corners, order, corners[order][:, :2].mean(1))
    return Painted(vertices, faces, None if mesh.colors is None else corners)


def thickened(mesh: Painted, thickness: float) -> Painted:
    """An open, welded shell as a wall with two sides and a rim. One whose faces are wound both ways stays as it is."""
    edges, count = Edges(mesh.faces), len(mesh.vertices)
    if (edges.uses > 2).any() or (edges.ends[edges.twins[:, 0], 0] == edges.ends[edges.twins[:, 1], 0]).any():
        return mesh
    a, b, c = np.moveaxis(mesh.vertices[mesh.faces], 1, 0)
    normals, moments, sums = _unit(np.cross(b - a, c - a)), np.zeros((count, 3, 3)), np.zeros((count, 3))
    np.add.at(moments, mesh.faces, np.einsum("fi,fj->fij", normals, normals)[:, None])
    np.add.at(sums, mesh.faces, normals[:, None])
    offsets = (np.linalg.pinv(moments, 0.02) @ sums[..., None])[..., 0] * thickness / 2  # as far from each face
    rim = np.flatnonzero(edges.uses == 1)
    first, second = edges.ends[rim].T
    walls = [
        np.stack(corners, 1) for corners in ((second, first, first + count), (second, first + count, second + count))
    ]
    colors = mesh.colors
    if colors is not None:
        colors = np.concatenate([colors, colors[:, ::-1], *[colors.reshape(-1, 1, 3)[rim].repeat(3, 1)] * 2])
    faces = np.concatenate([mesh.faces, mesh.faces[:, ::-1] + count, *walls])
    return Painted(np.concatenate([mesh.vertices + offsets, mesh.vertices - offsets]), faces, colors)


def shaded(mesh: Painted) -> Shaded:
    """For a welded mesh. Normals are smooth, except across sharp edges."""
    a, b, c = np.moveaxis(mesh.vertices[mesh.faces], 1, 0)
    areas, edges = np.cross(b - a, c - a), Edges(mesh.faces)
    flat, (first, second) = _unit(areas), edges.twins.T
    smooth = ((flat[first // 3] * flat[second // 3]).sum(1) > _SHARP) & (edges.ends[first, 0] != edges.ends[second, 0])
    first, second = first[smooth], second[smooth]  # half-edge k starts at corner k
    pairs = np.concatenate([[first, _next(second)], [_next(first), second]], 1)
    groups = components(pairs.T, mesh.faces.size).astype(np.int64)
    normals = _unit(np.stack([np.bincount(groups, x.repeat(3)) for x in areas.T], 1))
    shades = 0 if mesh.colors is None else np.rint(mesh.colors.reshape(-1, 3) * 255).astype(int) @ [1, 2**8, 2**16]
    _, corners, faces = np.unique(groups << 24 | shades, return_index=True, return_inverse=True)
    colors = None if mesh.colors is None else mesh.colors.reshape(-1, 3)[corners]
    return Shaded(mesh.faces.ravel()[corners], faces.reshape(-1, 3), normals[groups[corners]], colors)


def _split(values: np.ndarray, order: tuple[np.ndarray, np.ndarray], middles: np.ndarray) -> np.ndarray:
    """Replaces each face (a, b, c) that `order` picks by (a, middle, c) and (middle, b, c)."""
    a, b, c = np.moveaxis(values[order], 1, 0)
    rest = np.delete(values, order[0][:, 0], 0)
    return np.concatenate([rest, np.stack([a, middles, c], 1), np.stack([middles, b, c], 1)])


def _edge_keys(faces: np.ndarray) -> np.ndarray:
    following = np.roll(faces, -1, 1)
    return np.minimum(faces, following) << 32 | np.maximum(faces, following)


def _lengths(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vertices[np.roll(faces, -1, 1)] - vertices[faces], axis=2)


def _next(corners: np.ndarray) -> np.ndarray:
    return corners - corners % 3 + (corners + 1) % 3


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)
