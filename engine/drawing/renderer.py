"""Colour and depth pictures of a batch, made on the device."""

import math
from typing import Any

import numpy as np
import torch

from pliant._errors import InputError, suggest
from pliant.engine.description.camera import Camera
from pliant.engine.drawing import raster
from pliant.engine.drawing.colors import FIELD, Painter
from pliant.engine.drawing.stage import Frame, Stage, Surface, extent
from pliant.engine.tensors import quaternions
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.launch import kernel

MAX_PIXELS = 2**28  # in a batch, before averaging
_SWELL = 1.4  # particles are drawn this much larger than they are, to close the gaps between them
_USUAL_DIRECTION = np.array([0.56, -0.7, 0.44])


class Renderer:
    """`first` is a frame to aim by, if the camera leaves that open. Each pixel averages `samples`² rays."""

    def __init__(self, stage: Stage, camera: Camera, first: Frame, samples: int = 1) -> None:
        self._stage, self._samples, device = stage, samples, runtime().device
        if camera.attach and camera.attach not in stage.links:
            known = suggest(camera.attach, filter(None, stage.links))
            raise InputError(f"The camera's {camera.attach!r} is not a rigid body or a robot's link. {known}")
        self.camera, self.fields = camera, FIELD[camera.color_by]
        self.painter = Painter(stage, camera.color_by, camera.color_max, device)
        self._width, self._height = camera.width * samples, camera.height * samples
        position, target = aim(stage, camera, first)
        distance, slope = float(np.linalg.norm(target - position)), math.tan(math.radians(camera.fov_deg) / 2)
        view = _view(position, target, np.array(camera.up), self._height / (2 * slope))

        # The sun stands high over the camera's left shoulder, and its shadows cover what surrounds the target.
        self._light_size = min(max(self._width, self._height), 2048) if camera.shadows else 1
        sun = np.array([0, 0, 1.25]) + (
            np.array([0.3, -0.4, 0]) if camera.attach else -0.75 * view[:3] - 0.3 * view[6:9]
        )
        sun, reach = sun / np.linalg.norm(sun), 1.7 * distance * min(slope, 1) * max(camera.width / camera.height, 1)
        light = _view(target + sun * 10 * reach, target, np.array([0.0, 0, 1]), self._light_size * 5.0)
        self._view, self._light, self._target = (_floats(x) for x in (view, light, target))
        self._scene = _faces(stage)
        self._scene.update(n_links=len(stage.links), scale=distance, tile=_round(reach / 5))

    @torch.no_grad()
    def __call__(self, frame: Frame) -> tuple[torch.Tensor, torch.Tensor]:
        """Colour as bytes (E, height, width, 3); and depth along the view [m] (E, height, width), infinite for sky."""
        n_envs, device, poses = len(frame.time), self._view.device, frame.poses.float().contiguous()
        pixels = n_envs * max(self._width * self._height, self._light_size**2)
        if pixels > MAX_PIXELS:
            raise InputError(
                f"{n_envs:,} pictures of {self.camera.width} × {self.camera.height} take {pixels:,} rays, past the "
                f"limit of {MAX_PIXELS:,}. Use a smaller camera, or fewer environments."
            )
        views, lights = self._views(poses)
        scene: dict[str, Any] = self._scene | self._spheres(frame) | {"n_envs": n_envs, "poses": poses}

        def keys_from(views: torch.Tensor, width: int, height: int) -> torch.Tensor:
            keys = torch.full((n_envs, height, width), raster.EMPTY, device=device)
            kernel(raster.draw, torch.float32)(**scene, views=views, width=width, height=height, keys=keys)
            return keys

        keys = keys_from(views, self._width, self._height)
        colors = torch.empty(*keys.shape, 3, dtype=torch.float32, device=device)
        depths = torch.empty_like(keys, dtype=torch.float32)
        kernel(raster.shade, torch.float32, self.camera.shadows)(
            **scene,
            views=views,
            width=self._width,
            height=self._height,
            keys=keys,
            colors=colors,
            depths=depths,
            lights=lights,
            light_size=self._light_size,
            light_keys=keys_from(lights, self._light_size, self._light_size) if self.camera.shadows else keys,
        )
        colors = torch.nn.functional.avg_pool2d(colors.permute(0, 3, 1, 2), self._samples).permute(0, 2, 3, 1)
        depths = depths[:, :: self._samples, :: self._samples]
        return (colors * 255).round().byte().contiguous(), torch.where(depths < raster.FAR, depths, torch.inf)

    def _views(self, poses: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        views, lights = self._view.repeat(len(poses), 1), self._light.repeat(len(poses), 1)
        if self.camera.attach:
            position, turn = poses[:, self._stage.links.index(self.camera.attach)].split([3, 4], 1)
            views[:, :12] = quaternions.rotate(turn[:, None], self._view[:12].view(4, 3)).flatten(1)
            views[:, 9:12] += position
            lights[:, 9:12] += position + quaternions.rotate(turn, self._target) - self._target
        return views, lights

    def _spheres(self, frame: Frame) -> dict[str, Any]:
        spheres = [
            torch.cat([own["positions"], own["active"][..., None] * (_SWELL * self._stage.clouds[name].radius)], 2)
            for name, own in frame.particles.items()
        ]
        if not spheres:
            return {"spheres": self._view, "sphere_colors": self._view, "n_spheres": 0}  # never read
        joined, colors = torch.cat(spheres, 1).float(), torch.cat(list(self.painter(frame).values()), 1)
        return {"spheres": joined.contiguous(), "sphere_colors": colors.contiguous(), "n_spheres": joined.shape[1]}


def aim(stage: Stage, camera: Camera, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """Where the camera stands, and what it looks at."""
    if camera.position and camera.look_at:
        return np.array(camera.position), np.array(camera.look_at)
    center, radius = extent(stage, frame)
    target = np.array(camera.look_at or center)
    slope = math.tan(math.radians(camera.fov_deg) / 2) * min(camera.width / camera.height, 1)
    position = np.array(camera.position or target + _USUAL_DIRECTION * (radius / slope))
    return position, target if (position != target).any() else target - _USUAL_DIRECTION * radius


def _view(position: np.ndarray, target: np.ndarray, up: np.ndarray, focal: float) -> np.ndarray:
    forward = (target - position) / np.linalg.norm(target - position)
    right = next(r for r in np.cross(forward, [up, (0, 1, 0), (1, 0, 0)]) if np.linalg.norm(r) > 1e-6)
    right /= np.linalg.norm(right)
    return np.array([*right, *np.cross(forward, right), *forward, *position, focal])


def _faces(stage: Stage) -> dict[str, Any]:
    surfaces = sorted(stage.surfaces, key=lambda surface: surface.endless)
    rows = [_face_rows(surface)[: 1 if surface.endless else None] for surface in surfaces]
    links = np.repeat([surface.link for surface in surfaces], [len(own) for own in rows]) if rows else np.zeros(0)
    n_planes = sum(surface.endless for surface in surfaces)
    return {
        "faces": _floats(np.concatenate([*rows, np.zeros((1, 7, 3))])),  # a kernel takes no empty tensor
        "face_links": torch.tensor(np.append(links, 0), dtype=torch.int32, device=runtime().device),
        "n_triangles": len(links) - n_planes,
        "n_planes": n_planes,
    }


def _face_rows(surface: Surface) -> np.ndarray:
    """Three corners, their normals and a colour: shape (F, 7, 3). Normals are smooth except at sharp edges."""

    def unit(x: np.ndarray) -> np.ndarray:
        return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-30)

    corners, smooth = surface.vertices[surface.faces], np.zeros(surface.vertices.shape)
    flat = unit(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))[:, None]
    np.add.at(smooth, surface.faces, flat)
    smooth = unit(smooth)[surface.faces]
    normals = np.where((smooth * flat).sum(2, keepdims=True) > 0.96, smooth, flat)
    return np.concatenate([corners, normals, np.broadcast_to(surface.color, flat.shape)], 1)


def _floats(values: np.ndarray) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32, device=runtime().device)


def _round(length: float) -> float:
    """Down to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(length))
    return power * max(k for k in (1, 2, 5) if k <= length / power + 1e-9)
