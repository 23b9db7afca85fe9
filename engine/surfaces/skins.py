"""Moves a `Skin` with its particles, and finds where it has torn."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from pliant._trace import Table, Variable, loop, when
from pliant._trace import maths as m
from pliant.engine.surfaces.binding import Skin
from pliant.engine.surfaces.meshes import Meshes, Rings, copies, repeated
from pliant.solvers.runtime.launch import each, kernel

_TORN_STRETCH = 2.2  # between a probe and a neighbour
_TORN_OFFSET = 0.3  # spacings, of a probe from where its neighbours put it


def on_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """As kernels take it."""
    dtype = torch.float32 if array.dtype.kind == "f" else torch.int32
    return torch.tensor(array, dtype=dtype, device=device).contiguous()


class Follower:
    """With a `step`, the cube root of a particle's volume [m], a closed skin is made to hold the body's volume.

    That is for what yields: a layer of particles that has been flattened would take its skin in with it.
    """

    def __init__(self, skin: Skin, step: float | None, device: torch.device) -> None:
        _, kept, merged = np.unique(skin.sources, return_index=True, return_inverse=True)
        self.kept, self._merged, self.faces = (on_device(x, device) for x in (kept, merged, merged[skin.faces]))
        self._step = step
        self._own = {key: on_device(array, device) for key, array in vars(skin).items() if array is not None}
        self._used = self._own["particles"].unique()

    def is_whole(self, positions: torch.Tensor, active: torch.Tensor) -> torch.Tensor:
        """Shape (E,). An even stretch does not tear it, however great: only a gap does, or the loss of a particle."""
        torn, probes = torch.zeros(len(positions), dtype=torch.int32, device=positions.device), self._own["probes"]
        kernel(_probe, torch.float32)(**self._own, **_sizes(positions, probes), positions=positions, torn=torn)
        return (torn == 0) & active[:, self._used].all(1)

    def __call__(
        self, positions: torch.Tensor, counts: torch.Tensor, colors: torch.Tensor | None, envs: torch.Tensor
    ) -> Meshes:
        """`counts` (E,) of `positions` (E, N, 3) are active. `colors` is (E, N, 3), (3,), or None for its own."""
        particles = self._own["particles"]
        points = positions.new_empty(len(positions), len(particles), 3)
        kernel(_follow, torch.float32)(**self._own, **_sizes(positions, particles), positions=positions, points=points)
        if self._step:
            points = self._inflated(points[:, self.kept], counts, self._step)[:, self._merged]
        if colors is not None and colors.dim() > 1:
            colors = colors[:, particles[:, :4]].mean(2)
        shades = self._own["colors"] if colors is None else colors
        return copies(points, shades.expand_as(points), self._own["faces"], envs)

    def _inflated(self, points: torch.Tensor, counts: torch.Tensor, step: float) -> torch.Tensor:
        (count, size, _), origins = points.shape, points[:, :1]
        local, rings = ((points - origins) / step).flatten(0, 1), Rings(repeated(self.faces, count, size), count * size)
        rows = torch.arange(count, device=points.device).repeat_interleave(size)
        moved = rings.inflated(local, rings.normals(local), rows, counts)[0]
        return points + (moved - local).view_as(points) * step


def _sizes(positions: torch.Tensor, rows: torch.Tensor) -> dict[str, int]:
    return {"n_envs": len(positions), "n_particles": positions.shape[1], "n_rows": len(rows), "width": rows.shape[1]}


def _follow(dtype: torch.dtype, **arguments: Any) -> None:
    a = SimpleNamespace(**arguments)
    for item in each(lambda: a.n_envs * a.n_rows):
        x, first = Table(a.positions.at(item // a.n_rows * a.n_particles * 3), (0, 3)), item % a.n_rows * a.width
        nearest, offset = x[a.particles[first]], Variable(m.zeros(3))
        for k in loop(first + 1, first + a.width):
            offset.add((x[a.particles[k]] - nearest) * a.weights[k])
        Table(a.points, (0, 3))[item] = nearest + offset.get()


def _probe(dtype: torch.dtype, **arguments: Any) -> None:
    a = SimpleNamespace(**arguments)
    for item in each(lambda: a.n_envs * a.n_rows):
        x, first = Table(a.positions.at(item // a.n_rows * a.n_particles * 3), (0, 3)), item % a.n_rows * a.width
        own, offset, stretch = x[a.probes[first]], Variable(m.zeros(3)), Variable(0.0)
        for k in loop(first + 1, first + a.width):
            arm = x[a.probes[k]] - own
            offset.add(arm * a.probe_weights[k])
            stretch.set(m.maximum(stretch.get(), m.norm(arm) / a.probe_distances[k]))
        with when(
            (stretch.get() > _TORN_STRETCH) & (m.norm(offset.get()) > _TORN_OFFSET * a.probe_distances[first + 1])
        ):
            a.torn[item // a.n_rows] = 1
