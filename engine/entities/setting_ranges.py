"""The ranges of the settings that a reset keeps, for values that a setter could not read without waiting for a GPU."""

from typing import Any

import numpy as np
import torch

from pliant.materials.cloth import Fabric, Rod
from pliant.solvers.model.columns import Role
from pliant.solvers.model.packing import Packing
from pliant.solvers.model.tables import MODEL_COLUMNS

_NEVER_NEGATIVE = ("owners.friction", "links.mass", "dofs.kp", "dofs.kv")
_BOUNDS = {"ge": (0, False), "gt": (0, True), "le": (1, False), "lt": (1, True)}  # pydantic's: the side, and if strict


class SettingRanges:
    def __init__(self, packing: Packing, initial: torch.Tensor) -> None:
        """`initial`, shape (1, settings), is the scene's own, and so is in range whatever it holds."""
        at, start = packing.settings.indices, initial[0].cpu().numpy()
        bounds = np.finfo(start.dtype).max * np.array([[-1], [1]], start.dtype).repeat(len(start), 1)
        tiny, self._judged = np.finfo(start.dtype).tiny, torch.ones_like(initial, dtype=torch.bool)
        for name in _NEVER_NEGATIVE:
            bounds[0, at(name)] = 0
        bounds[0, at("links.mass")[start[at("links.mass")] > 0]] = tiny
        bounds[0, at("links.scale")] = tiny
        bounds[0, at("bodies.variant")] = 0
        bounds[1, at("bodies.variant")] = [max(body.variants - 1, 0) for body in packing.model.bodies]
        bounds[1, at("dofs.force_range")[:, 0]] = bounds[0, at("dofs.force_range")[:, 1]] = 0
        laws: list[Any] = [packing.model.laws[body.law].kind for body in packing.model.bodies]
        laws += [Rod if piece.radius else Fabric for piece in packing.model.pieces]
        for law, columns in zip(laws, [*at("bodies.parameters"), *at("pieces.parameters")], strict=True):
            for name, column in zip(law.parameters(), columns, strict=False):
                for rule in law.model_fields[name].metadata:
                    for key in (key for key in _BOUNDS if hasattr(rule, key)):
                        (side, strict), edge = _BOUNDS[key], getattr(rule, key)
                        gap = max(abs(edge) * np.finfo(start.dtype).eps, tiny) * strict
                        bounds[side, column] = edge - gap if side else edge + gap
        controls = [at(name).ravel() for name, (_, column) in MODEL_COLUMNS.items() if column.role is Role.CONTROL]
        self._judged[0, np.concatenate(controls)] = False  # kernels judge those
        self._initial, (self._lowest, self._highest) = initial, torch.from_numpy(bounds).to(initial)

    def broken(self, settings: torch.Tensor) -> torch.Tensor:
        """Whether each environment has a setting that is NaN or out of range, shape (E,)."""
        outside = settings.clamp(self._lowest, self._highest) != settings
        return (outside & (settings != self._initial) & self._judged).any(1)
