"""A closed tube round a chain of particles."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from pliant._trace import Table, Variable, loop
from pliant._trace import maths as m
from pliant.solvers.runtime.launch import each, kernel

_SIDES = 12
_WIDENED = math.sqrt(2 * math.pi / _SIDES / math.sin(2 * math.pi / _SIDES))  # gives a ring the circle's area


def tube_layout(chain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Faces (F, 3), and each vertex's particle. The vertices are a ring at each of `chain`, and then its two ends."""
    here = np.arange(len(chain) * _SIDES).reshape(-1, _SIDES)
    beside, ends = np.roll(here, -1, 1), np.full((2, _SIDES), here.size) + [[0], [1]]
    corners = [
        (here[:-1], beside[:-1], beside[1:]),
        (here[:-1], beside[1:], here[1:]),
        (ends[0], beside[0], here[0]),
        (ends[1], here[-1], beside[-1]),
    ]
    faces = np.concatenate([np.stack(each, -1).reshape(-1, 3) for each in corners])
    return faces, np.append(chain.repeat(_SIDES), chain[[0, -1]])


def tube_points(line: torch.Tensor, radius: float) -> torch.Tensor:
    """The vertices (E, V, 3) round the points `line` (E, n, 3)."""
    points = line.new_empty(len(line), line.shape[1] * _SIDES + 2, 3)
    sizes = {"n_envs": len(line), "count": line.shape[1], "radius": radius * _WIDENED}
    kernel(_rings, torch.float32)(line=line.contiguous(), points=points, **sizes)
    return points


def _rings(dtype: torch.dtype, **arguments: Any) -> None:
    """Each ring is turned as little as can be from the one before, so the tube does not twist."""
    a = SimpleNamespace(**arguments)
    for env in each(lambda: a.n_envs):
        line = Table(a.line.at(env * a.count * 3), (0, 3))
        points = Table(a.points.at(env * (a.count * _SIDES + 2) * 3), (0, 3))
        start, end = m.unit(line[1] - line[0]), m.unit(line[a.count - 1] - line[a.count - 2])
        side = Variable(m.where(abs(start[2]) < 0.8, m.IDENTITY[2], m.IDENTITY[0]))
        for k in loop(a.count):
            along = m.unit(line[m.minimum(k + 1, a.count - 1)] - line[m.maximum(k - 1, 0)])
            side.set(m.unit(side.get() - along * (side.get() @ along)))
            for j in loop(_SIDES):
                angle = j * (2 * math.pi / _SIDES)
                outward = side.get() * m.cos(angle) + m.cross(along, side.get()) * m.sin(angle)
                points[k * _SIDES + j] = line[k] + outward * a.radius
        points[a.count * _SIDES] = line[0] - start * (0.3 * a.radius)
        points[a.count * _SIDES + 1] = line[a.count - 1] + end * (0.3 * a.radius)
