"""Reads a user's choice of a robot's joints or actuators. `kind` is "joint" or "actuator"."""

from collections.abc import Iterable

import numpy as np
import torch

from pliant._errors import InputError

Chosen = Iterable[str | int] | str | int | None  # names or indices; None for all
Key = tuple[str | int, ...] | None


def as_key(chosen: Chosen, kind: str) -> Key:
    chosen = chosen.tolist() if isinstance(chosen, torch.Tensor | np.ndarray | np.integer) else chosen
    if chosen is None:
        return None
    key = (chosen,) if isinstance(chosen, str) or not isinstance(chosen, Iterable) else tuple(chosen)
    if not all(isinstance(item, str | int | np.integer) and not isinstance(item, bool) for item in key):
        raise InputError(f"{kind}s should be names or indices, such as range(7), but is {chosen!r:.60}.")
    return key
