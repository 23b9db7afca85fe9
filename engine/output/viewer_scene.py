"""One frame as nodes of viser's scene.

All that moves is sent as vertices in the world. viser applies a pose at once and new vertices a frame later, so a mix
of the two would show water outside its cup. A mesh there has one colour, so triangles are grouped by theirs; that also
keeps a frame's messages within the 128 that viser sends together.
"""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from pliant.engine.drawing import overlays
from pliant.engine.drawing.contents import Bodies, Colors, shaded_surface
from pliant.engine.drawing.stage import Frame, Stage
from pliant.engine.mechanisms.parts import quaternion, rotation

MAX_POINTS = 300_000  # of one body; a larger one is thinned
_RIGID_SHADES, _SOFT_SHADES = 24, 16
_GRID_DEPTH = 0.005  # of the scene's size, below its plane; or its lines would show through cloth


class _Group(NamedTuple):
    """Triangles of one colour, and the vertices (V,) that they use."""

    color: tuple[int, ...]
    used: np.ndarray
    faces: np.ndarray


class _Layer:
    """Meshes whose nodes are used again. viser sends only what has changed."""

    def __init__(self, scene: Any, name: str, **style: Any) -> None:
        self._scene, self._name, self._style, self._nodes = scene, name, style, list[Any]()

    def show(self, points: np.ndarray, groups: list[_Group]) -> None:
        for index in range(len(self._nodes), len(groups)):
            empty = np.zeros((0, 3))
            self._nodes.append(self._scene.add_mesh_simple(f"/{self._name}{index}", empty, empty, **self._style))
        nothing = _Group((), np.zeros(0, int), np.zeros((0, 3), int))
        for node, group in zip(self._nodes, groups + [nothing] * len(self._nodes), strict=False):
            node.vertices, node.faces = points[group.used].astype(np.float32), group.faces.astype(np.uint32)
            node.color = group.color or node.color


class ViewerScene:
    """`size` [m] is about that of what matters. Nodes are numbered, as a name with a slash would be read as a path."""

    def __init__(self, scene: Any, stage: Stage, draw: str | None, size: float, device: torch.device) -> None:
        self._stage, self._size, self._bodies = stage, size, Bodies(stage, draw, device)
        self._rigid, self._soft, self._marks = (
            _Layer(scene, name, side="double") for name in ("rigid", "soft", "mark")
        )
        self._wet = _Layer(scene, "wet", opacity=0.85)
        self._planes = [(s, _add_grid(scene, f"/plane{k}", size)) for k, s in enumerate(stage.surfaces) if s.endless]
        solid = [surface for surface in stage.surfaces if not surface.endless]
        meshes = [shaded_surface(surface) for surface in solid]
        self._points, self._colors, self._faces = _joined([(rows[:, 0], rows[:, 2], faces) for rows, faces in meshes])
        self._links = np.repeat([surface.link for surface in solid], [len(rows) for rows, _ in meshes]).astype(int)
        self._first_poses: np.ndarray | None = None
        self._moved = np.zeros(len(stage.links), bool)
        self._groups = _grouped(self._colors, self._faces, _RIGID_SHADES)
        self._clouds = {
            name: scene.add_point_cloud(
                f"/cloud{k}", np.zeros((0, 3)), (0, 0, 0), point_shape="circle", precision="float32"
            )
            for k, name in enumerate(self._bodies.loose)
        }

    def prepare(
        self, frame: Frame, colors: Colors, are_own: bool, hidden: Collection[str], forces: bool
    ) -> Callable[[], None]:
        """Does the slow work, and gives a function that sends the result."""
        poses = frame.poses[0].double().nan_to_num().cpu().numpy()
        poses[~poses[:, 3:].any(1), 3] = 1
        scales = np.ones(len(poses)) if frame.scales is None else frame.scales[0].cpu().numpy()
        layers = {self._rigid: (self._placed(poses, scales), self._groups)}
        meshes = {
            n: self._bodies(n, frame, None if are_own else colors) for n in self._bodies.shaped if n not in hidden
        }
        wet = [name for name in meshes if are_own and self._stage.clouds[name].look.kind == "liquid"]
        for layer, names in ((self._wet, wet), (self._soft, [name for name in meshes if name not in wet])):
            parts = [[x.cpu().numpy() for x in (meshes[n].points, meshes[n].colors, meshes[n].faces)] for n in names]
            layers[layer] = _shown(parts, _SOFT_SHADES)
        arrows = overlays.arrows(frame, 0.8 * self._size) if forces else []
        layers[self._marks] = _shown(arrows + overlays.taxels(self._stage, frame), 8)
        clouds = {name: self._bodies.points(name, frame, colors, MAX_POINTS) for name in self._clouds}

        def send() -> None:
            for layer, (points, groups) in layers.items():
                layer.show(points, groups)
            for name, (centres, tints, radii) in clouds.items():
                chosen = slice(0) if name in hidden else slice(None, None, len(centres) // (MAX_POINTS + 1) + 1)
                node = self._clouds[name]
                node.points, node.colors = centres[chosen].astype(np.float32), _bytes(tints[chosen])
                node.point_size = float(f"{radii.mean():.2g}") if len(radii) else node.point_size  # drawn as a radius
            for surface, node in self._planes:
                x, y = np.diff(surface.vertices[surface.faces[0]], axis=0) / 2
                turn = rotation(poses[surface.link, 3:])
                node.wxyz = quaternion(turn * Rotation.from_matrix(np.stack([x, y, np.cross(x, y)], 1)))
                middle = surface.vertices.mean(0) - np.cross(x, y) * _GRID_DEPTH * self._size
                node.position = turn.apply(middle) + poses[surface.link, :3]

        return send

    def _placed(self, poses: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The rigid vertices in the world. Links that have never moved are grouped apart, and so are sent once."""
        self._first_poses = poses if self._first_poses is None else self._first_poses
        if ((moved := (poses != self._first_poses).any(1)) > self._moved).any():
            self._moved |= moved
            moving = self._moved[self._links[self._faces[:, 0]]]
            self._groups = [
                g for own in (~moving, moving) for g in _grouped(self._colors, self._faces[own], _RIGID_SHADES)
            ]
        turns = Rotation.from_quat(poses[:, [4, 5, 6, 3]]).as_matrix() * scales[:, None, None]
        return np.einsum("vij,vj->vi", turns[self._links], self._points) + poses[self._links, :3]


def _add_grid(scene: Any, name: str, size: float) -> Any:
    cell = 10 ** round(math.log10(size / 3))
    return scene.add_grid(name, infinite_grid=True, cell_size=cell, section_size=10 * cell, fade_distance=40 * size)


def _joined(parts: list[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of meshes that are each points, their colours, and faces."""
    points, colors, faces = zip((np.zeros((0, 3)), np.zeros((0, 3)), np.zeros((0, 3), int)), *parts, strict=True)
    starts = np.cumsum([0, *map(len, points[:-1])])
    return np.concatenate(points), np.concatenate(colors), np.concatenate([*map(np.add, faces, starts)])


def _shown(parts: list[Any], shades: int) -> tuple[np.ndarray, list[_Group]]:
    points, colors, faces = _joined(parts)
    return points, _grouped(colors, faces, shades)


def _grouped(colors: np.ndarray, faces: np.ndarray, shades: int) -> list[_Group]:
    """By the mean colour of their corners, among at most so many `shades`."""
    if not len(faces):
        return []
    few = Image.fromarray(_bytes(colors[faces].mean(1))[None]).quantize(shades, Image.Quantize.MAXCOVERAGE)
    numbers, palette, groups = np.array(few)[0], np.reshape(few.getpalette() or [], (-1, 3)), []
    for number in np.unique(numbers):
        used, corners = np.unique(faces[numbers == number], return_inverse=True)
        groups.append(_Group(tuple(palette[number].tolist()), used, corners.reshape(-1, 3)))
    return groups


def _bytes(colors: np.ndarray) -> np.ndarray:
    return np.rint(colors.clip(0, 1) * 255).astype(np.uint8)
