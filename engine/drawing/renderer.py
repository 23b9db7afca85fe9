"""Colour, depth and segmentation pictures of a batch, made on the device."""

import math
from collections.abc import Callable
from typing import Any

import torch

from pliant._errors import InputError
from pliant.engine.description.camera import Camera
from pliant.engine.drawing import raster, shading
from pliant.engine.drawing.aiming import Rig
from pliant.engine.drawing.colors import FIELD, Painter
from pliant.engine.drawing.contents import Contents
from pliant.engine.drawing.stage import Frame, Stage
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.launch import kernel

MAX_PIXELS = 2**28  # in a batch
_RAYS_AT_ONCE, _PARTICLES_AT_ONCE = 2**26, 2**23  # a larger batch is drawn in parts
_BUSY_THREADS = 2**20  # of a GPU

_Pictures = tuple[torch.Tensor, ...]


class Renderer:
    """`first` is a frame to aim by, if the camera leaves that open. `samples` holds if the camera gives none."""

    def __init__(self, stage: Stage, camera: Camera, first: Frame, samples: int = 1) -> None:
        self.camera, self.fields, device = camera, FIELD[camera.color_by], runtime().device
        self.painter = Painter(stage, camera.color_by, camera.color_max, device)
        self._rig, self._samples = Rig(stage, camera, first, device), camera.samples or samples
        self._contents = Contents(stage, camera.draw, camera.color_by == "body", device)
        self._light_size = min(max(camera.width, camera.height) * self._samples, 2048) if camera.shadows else 1
        rays = max(camera.width * camera.height * self._samples**2, self._light_size**2)
        particles = self._contents.size + sum(own["active"].shape[1] for own in first.particles.values())
        self._at_once = max(min(_RAYS_AT_ONCE // rays, _PARTICLES_AT_ONCE // (particles + 1)), 1)

    def __call__(self, frame: Frame) -> tuple[torch.Tensor, torch.Tensor]:
        """Colour as bytes (E, height, width, 3); and depth along the view [m] (E, height, width), infinite for sky."""

        def pictures(part: Frame, contents: dict[str, Any]) -> _Pictures:
            colors, depths, _ = self._draw(part, contents, self._samples, self.camera.shadows)
            if self._samples > 1:  # a mean would put edges in mid-air
                depths = self._draw(part, contents, 1, False)[1]
            return self._bytes(colors), torch.where(depths < raster.FAR, depths, torch.inf)

        colors, depths = self._in_parts(frame, pictures)
        return colors, depths

    def colors(self, frame: Frame) -> torch.Tensor:
        """As above, without the depth."""
        samples, shadows = self._samples, self.camera.shadows
        return self._in_parts(frame, lambda part, own: (self._bytes(self._draw(part, own, samples, shadows)[0]),))[0]

    def labels(self, frame: Frame) -> torch.Tensor:
        """The number of the entity at each pixel's centre, or −1: shape (E, height, width)."""
        return self._in_parts(frame, lambda part, own: self._draw(part, own, 1, False)[2:])[0].long()

    @torch.no_grad()
    def _in_parts(self, frame: Frame, draw: Callable[..., _Pictures]) -> _Pictures:
        n_envs, camera = len(frame.time), self.camera
        if (pixels := n_envs * camera.width * camera.height) > MAX_PIXELS:
            raise InputError(
                f"{n_envs:,} pictures of {camera.width} × {camera.height} take {pixels:,} rays, past the "
                f"limit of {MAX_PIXELS:,}. Use a smaller camera, or fewer environments."
            )
        colors, parts = self.painter(frame), []
        for first in range(0, n_envs, self._at_once):
            envs = slice(first, first + self._at_once)
            part, own = frame.of(envs), {name: x[envs] for name, x in colors.items()}
            parts.append(draw(part, self._contents(part, own, camera.color_by == "body")))
        return parts[0] if len(parts) == 1 else tuple(map(torch.cat, zip(*parts, strict=True)))

    def _draw(self, frame: Frame, contents: dict[str, Any], samples: int, shadows: bool) -> _Pictures:
        """Colours from 0 to 1, depths and labels, at `samples` times the camera's size."""
        views, lights = self._rig(frame, samples, self._light_size)
        seen = _keys(contents, views, self.camera.width * samples, self.camera.height * samples)
        lit = _keys(contents, lights, self._light_size, self._light_size) if shadows else seen
        keys = seen["keys"]
        pictures = {
            "colors": torch.empty(*keys.shape, 3, dtype=torch.float32, device=keys.device),
            "depths": torch.empty_like(keys, dtype=torch.float32),
            "labels": torch.empty_like(keys, dtype=torch.int32),
        }
        light = {"lights": lights, "light_size": self._light_size, "light_keys": lit["keys"], "shadows": int(shadows)}
        sizes: dict[str, Any] = {
            "scale": self._rig.distance,
            "tile": _round(self._rig.reach / 5),
            "dither": int(samples > 1),
        }
        kernel(shading.shade, torch.float32)(**seen, **pictures, **light, **sizes, clear=0)
        if count := contents["n_clear"]:
            kernel(raster.draw_soft, torch.float32)(**seen, first=contents["n_soft"] - count, count=count)
            kernel(shading.shade, torch.float32)(**seen, **pictures, **light, **sizes, clear=1)
        return tuple(pictures.values())

    def _bytes(self, colors: torch.Tensor) -> torch.Tensor:
        if self._samples > 1:
            colors = torch.nn.functional.avg_pool2d(colors.permute(0, 3, 1, 2), self._samples).permute(0, 2, 3, 1)
        return (colors * 255).round().byte().contiguous()


def _keys(contents: dict[str, Any], views: torch.Tensor, width: int, height: int) -> dict[str, Any]:
    """Draws all that is opaque. Gives the kernels' arguments, with the new `keys`."""
    keys = torch.full((len(views), height, width), raster.EMPTY, device=views.device)
    arguments: dict[str, Any] = contents | {"views": views, "width": width, "height": height, "keys": keys}
    if contents["n_spheres"]:
        kernel(raster.draw_spheres, torch.float32)(**arguments)
    if count := len(views) * contents["n_rigid"]:
        strips = max(min(_BUSY_THREADS // count, height), 1) if keys.is_cuda else 1
        kernel(raster.draw_rigid, torch.float32)(**arguments, strips=strips)
    if count := contents["n_soft"] - contents["n_clear"]:
        kernel(raster.draw_soft, torch.float32)(**arguments, first=0, count=count)
    return arguments


def _round(length: float) -> float:
    """Down to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(length))
    return power * max(k for k in (1, 2, 5) if k <= length / power + 1e-9)
