"""From a body's particles to its triangles."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pliant.engine.surfaces import tubes
from pliant.engine.surfaces.isosurface import isosurface
from pliant.engine.surfaces.looks import Look
from pliant.engine.surfaces.meshes import Meshes, copies, join
from pliant.engine.surfaces.skins import Follower, on_device

Particles = dict[str, torch.Tensor]  # `positions` (E, N, 3), `active` (E, N), and `variant` (E,) if it has several


class Shaper:
    """`bounds`, shape (2, 3), is the domain: a failed environment's particles may be anywhere."""

    def __init__(self, look: Look, color: tuple[float, ...], bounds: np.ndarray | None, device: torch.device) -> None:
        self._forms = [_Form(own, color, device) for own in look.variants or [look]]
        sides, is_free = np.array([[-1.0], [1]]), bounds is None or look.elements is not None
        self._bounds = on_device(1e9 * sides if is_free else bounds + 4 * look.step * sides, device)

    def __call__(self, particles: Particles, colors: torch.Tensor | None = None) -> Meshes:
        """`colors` is (E, N, 3). Without them it has its own."""
        positions, active = self._usable(particles)
        if len(self._forms) == 1:
            return self._forms[0](positions, active, colors, torch.arange(len(positions), device=positions.device))
        parts = []
        for number in (chosen := self._chosen(particles)).unique().tolist():
            envs = (chosen == number).nonzero()[:, 0]
            parts.append(self._forms[number](positions[envs], active[envs], _rows(colors, envs), envs))
        return join(parts)

    def closed(self, particles: Particles) -> tuple[torch.Tensor, torch.Tensor]:
        """Vertices and faces for a batch of one, with no vertex split."""
        form = self._forms[int(self._chosen(particles)) if len(self._forms) > 1 else 0]
        return form.closed(*self._usable(particles))

    def _usable(self, particles: Particles) -> tuple[torch.Tensor, torch.Tensor]:
        positions = particles["positions"]
        active = particles["active"] & positions.isfinite().all(2)
        return positions.float().nan_to_num().clamp(*self._bounds).contiguous(), active

    def _chosen(self, particles: Particles) -> torch.Tensor:
        return particles["variant"].clamp(0, len(self._forms) - 1)


class _Form:
    """One of a body's shapes."""

    def __init__(self, look: Look, color: tuple[float, ...], device: torch.device) -> None:
        step = look.step if look.is_plastic and look.is_exact else None
        self._look, self._follower = look, Follower(look.skin, step, device) if look.skin else None
        self._color = on_device(np.array(color if look.colors is None else look.colors, float), device)
        if look.elements is not None:
            own = np.arange(look.elements.max() + 1)
            layout = tubes.tube_layout(look.elements) if look.kind == "tube" else (look.elements, own)
            self._elements, self._faces, self._owners = (on_device(x, device) for x in (look.elements, *layout))

    def __call__(
        self, positions: torch.Tensor, active: torch.Tensor, colors: torch.Tensor | None, envs: torch.Tensor
    ) -> Meshes:
        shades = self._own_colors(positions) if colors is None else colors
        if self._look.elements is not None:
            return self._of_elements(positions, active, shades.expand_as(positions), envs)
        if self._follower is None:
            return isosurface(positions, active, shades, envs, self._look.step)
        is_whole, parts = self._follower.is_whole(positions, active), []
        if len(rows := is_whole.nonzero()[:, 0]):
            tints = None if colors is None and self._look.colors is not None else _rows(shades, rows)
            parts.append(self._follower(positions[rows], active[rows].sum(1), tints, envs[rows]))
        if len(rows) < len(envs):
            rows = (~is_whole).nonzero()[:, 0]
            parts.append(isosurface(positions[rows], active[rows], _rows(shades, rows), envs[rows], self._look.step))
        return join(parts)

    def closed(self, positions: torch.Tensor, active: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        envs, grey, follower = positions.new_zeros(1).long(), positions.new_ones(3), self._follower
        if follower and self._look.is_exact and follower.is_whole(positions, active):
            return follower(positions, active.sum(1), grey, envs).points[follower.kept], follower.faces.long()
        if self._look.elements is None:
            mesh = isosurface(positions, active, grey, envs, self._look.step)
        else:
            mesh = self(positions, active, None, envs)
        return mesh.points, mesh.faces.long()

    def _own_colors(self, positions: torch.Tensor) -> torch.Tensor:
        """Shape (3,) or (E, N, 3). A variant may have fewer particles than its body."""
        if self._color.dim() == 1:
            return self._color
        spare = positions.shape[1] - len(self._color)
        return torch.nn.functional.pad(self._color, (0, 0, 0, spare)).expand_as(positions)

    def _of_elements(
        self, positions: torch.Tensor, active: torch.Tensor, colors: torch.Tensor, envs: torch.Tensor
    ) -> Meshes:
        if self._look.kind == "tube":
            points = tubes.tube_points(positions[:, self._elements], self._look.step)
        else:
            points = positions[:, self._owners]
        mesh = copies(points, colors[:, self._owners], self._faces, envs)
        return replace(mesh, faces=mesh.faces[active[:, self._owners].flatten()[mesh.faces].all(1)])


def _rows(colors: Any, rows: torch.Tensor) -> Any:
    """Of colours by particle. One colour for all, or None, stays as it is."""
    return colors if colors is None or colors.dim() == 1 else colors[rows]
