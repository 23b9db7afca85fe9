"""From a body's particles to its triangles."""

from dataclasses import replace

import numpy as np
import torch

from pliant.engine.surfaces import tubes
from pliant.engine.surfaces.isosurface import isosurface
from pliant.engine.surfaces.looks import Look
from pliant.engine.surfaces.meshes import Meshes, copies, join
from pliant.engine.surfaces.skins import Follower, on_device


class Shaper:
    """`bounds`, shape (2, 3), is the domain: a failed environment's particles may be anywhere."""

    def __init__(self, look: Look, color: tuple[float, ...], bounds: np.ndarray, device: torch.device) -> None:
        step = look.step if look.is_plastic and look.is_exact else None
        self._look, self._followers = look, [Follower(skin, step, device) for skin in look.skins]
        self._bounds = on_device(bounds + np.array([[-4.0], [4]]) * look.step, device)
        self._color = on_device(np.array(color if look.colors is None else look.colors, float), device)
        if look.elements is not None:
            own = np.arange(look.elements.max() + 1)
            layout = tubes.tube_layout(look.elements) if look.kind == "tube" else (look.elements, own)
            self._elements, self._faces, self._owners = (on_device(x, device) for x in (look.elements, *layout))

    def __call__(self, positions: torch.Tensor, active: torch.Tensor, colors: torch.Tensor | None = None) -> Meshes:
        """`positions` and `colors` are (E, N, 3), and `active` (E, N). Without `colors` it has its own."""
        look, envs = self._look, torch.arange(len(positions), device=positions.device)
        active = active & positions.isfinite().all(2)
        positions = positions.float().nan_to_num().clamp(*self._bounds).contiguous()
        own = self._color if self._color.dim() == 1 else self._color.expand_as(positions)
        shades = own if colors is None else colors
        if look.elements is not None:
            return self._of_elements(positions, active, shades.expand_as(positions), envs)
        parts = []
        for follower in self._followers:
            is_whole = follower.is_whole(positions, active)[envs]
            whole, envs = envs[is_whole], envs[~is_whole]
            if len(whole):
                tints = None if colors is None and look.colors is not None else _rows(shades, whole)
                parts.append(follower(positions[whole], active[whole].sum(1), tints, whole))
        if len(envs):
            parts.append(isosurface(positions[envs], active[envs], _rows(shades, envs), envs, look.step))
        return join(parts)

    def closed(self, positions: torch.Tensor, active: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Vertices and faces of one environment, with no vertex split. `positions` is (1, N, 3)."""
        look, plain = self._look, positions.float().contiguous()
        if look.skins and not look.is_exact:
            bare = Shaper(replace(look, skins=[]), (0, 0, 0), self._bounds.cpu().numpy(), positions.device)
            return bare.closed(positions, active)
        mesh = self(positions, active)
        for follower in self._followers:
            if follower.is_whole(plain, active & plain.isfinite().all(2)):
                return mesh.points[follower.kept], follower.faces.long()
        return mesh.points, mesh.faces.long()

    def _of_elements(
        self, positions: torch.Tensor, active: torch.Tensor, colors: torch.Tensor, envs: torch.Tensor
    ) -> Meshes:
        is_tube = self._look.kind == "tube"
        points = tubes.tube_points(positions[:, self._elements], self._look.step) if is_tube else None
        points = positions[:, self._owners] if points is None else points
        mesh = copies(points, colors[:, self._owners], self._faces, envs)
        return replace(mesh, faces=mesh.faces[active[:, self._owners].flatten()[mesh.faces].all(1)])


def _rows(colors: torch.Tensor, envs: torch.Tensor) -> torch.Tensor:
    return colors if colors.dim() == 1 else colors[envs]
