"""Where a camera and its sun stand, in each environment."""

import math

import numpy as np
import torch

from pliant._errors import InputError, suggest
from pliant.engine.description.camera import Camera, projection
from pliant.engine.drawing.stage import Frame, Stage, extent
from pliant.engine.tensors import quaternions

USUAL_DIRECTION = np.array([0.56, -0.7, 0.44])


class Rig:
    """Gives the rows (E, 16) that `raster.View` reads. `first` is a frame to aim by, if the camera leaves that open.

    Attributes:
        distance: From the camera to what it looks at [m].
        reach: The radius round that which the picture covers, about [m].
    """

    def __init__(self, stage: Stage, camera: Camera, first: Frame, device: torch.device) -> None:
        if camera.attach and camera.attach not in stage.links:
            known = suggest(camera.attach, filter(None, stage.links))
            raise InputError(f"The camera's {camera.attach!r} is not a rigid body or a robot's link. {known}")
        self._link = stage.links.index(camera.attach) if camera.attach else None
        position, target = aim(stage, camera, first)
        self.distance = float(np.linalg.norm(target - position))
        self.reach = 1.7 * self.distance * min(slope(camera), 1) * max(camera.width / camera.height, 1)
        ends, up, self._lens, upward = (
            torch.tensor(np.array(x, float), device=device)
            for x in ([[position, target]], [camera.up, (0, 1, 0), (1, 0, 0)], projection(camera), np.eye(3)[[2, 1, 0]])
        )
        self._ends, self._up, self._view = ends, up, _pose(ends, up)
        # The sun stands high over the camera's left shoulder.
        right, _, forward, _ = self._view[0].cpu().numpy()
        sun = np.array([0, 0, 1.25]) + (np.array([0.3, -0.4, 0]) if camera.attach else -0.75 * right - 0.3 * forward)
        center, radius = extent(stage, first, whole=True)
        lit = np.clip(np.linalg.norm(center - target) + radius, self.reach, (1 if camera.attach else 2) * self.reach)
        sun = sun * (10 * lit / np.linalg.norm(sun))
        self._light = _pose(torch.tensor(np.array([[target + sun, target]]), device=device), upward)

    def __call__(self, frame: Frame, samples: int, light_size: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The camera's, with `samples` rays along a pixel's side; and the sun's, for a square of `light_size`."""
        count = len(frame.time)
        view = self._view if frame.camera_shifts is None else _pose(self._ends + frame.camera_shifts, self._up)
        views, lights = view.expand(count, 4, 3).clone(), self._light.repeat(count, 1, 1)
        if self._link is not None:
            position, turn = frame.poses[:, self._link].double().split([3, 4], 1)
            views = quaternions.rotate(turn[:, None], views)
            views[:, 3] += position
            lights[:, 3] += position + quaternions.rotate(turn, self._ends[:, 1]) - self._ends[:, 1]
        views = torch.cat([views.flatten(1), (self._lens * samples).expand(count, 4)], 1)
        lights = torch.nn.functional.pad(lights.flatten(1), (0, 4), value=light_size / 2)
        lights[:, 12:14] *= 10
        return views.float(), lights.float()


def slope(camera: Camera) -> float:
    """The tangent of half the angle from the top of the picture to the bottom."""
    return camera.height / (2 * projection(camera)[1])


def aim(stage: Stage, camera: Camera, frame: Frame, whole: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Where the camera stands, and what it looks at. With `whole` it takes in robots too, and not just the domain."""
    if camera.position and camera.look_at:
        return np.array(camera.position), np.array(camera.look_at)
    center, radius = extent(stage, frame, whole)
    target, narrowest = np.array(camera.look_at or center), slope(camera) * min(camera.width / camera.height, 1)
    distance = radius / (math.sin(math.atan(narrowest)) if whole else narrowest)
    position = np.array(camera.position or target + USUAL_DIRECTION * distance)
    return position, target if (position != target).any() else target - USUAL_DIRECTION * radius


def _pose(ends: torch.Tensor, ups: torch.Tensor) -> torch.Tensor:
    """Three axes and the position (E, 4, 3), from positions and targets (E, 2, 3) and the first usable of `ups`."""
    forward = torch.nn.functional.normalize(ends[:, 1] - ends[:, 0], dim=1)
    rights = quaternions.cross(forward[:, None], ups)
    usable = (rights.norm(dim=2) > 1e-6).int().argmax(1)
    right = torch.nn.functional.normalize(rights.take_along_dim(usable[:, None, None], 1)[:, 0], dim=1)
    return torch.stack([right, quaternions.cross(forward, right), forward, ends[:, 0]], 1)
