"""Distances between point clouds, for rewards and losses. Both are in metres, batched and differentiable.

A cloud has shape (E, N, 3), or (N, 3) for one that all environments share. The two may differ in N.
"""

import torch

from pliant._errors import InputError, optional_module
from pliant.engine.tensors.inputs import Values, as_tensor

__all__ = ["chamfer", "earth_mover"]
_PAIRS_AT_ONCE = 2**26


def chamfer(a: Values, b: Values) -> torch.Tensor:
    """The mean distance from a point to the other cloud's nearest, averaged over both directions [m]: shape (E,)."""
    a, b = _clouds(a, b)
    return ((a - nearest(a, b)).norm(dim=2).mean(1) + (b - nearest(b, a)).norm(dim=2).mean(1)) / 2


def earth_mover(a: Values, b: Values, blur: float = 0.001) -> torch.Tensor:
    """The root of the least mean squared distance that carries one cloud onto the other [m]: shape (E,).

    This is the 2-Wasserstein distance, as GeomLoss's Sinkhorn divergence approximates it (Feydy et al. 2019). Detail
    finer than `blur` [m] is ignored. It holds all E × N² pairs at once, so take a few hundred points of a large body.
    It needs the extra `losses`.
    """
    if not blur > 0:
        raise InputError(f"blur should be above 0, but is {blur!r}.")
    a, b = _clouds(a, b)
    sound = a.isfinite().all((1, 2)) & b.isfinite().all((1, 2))  # one NaN would spoil the batch's annealing
    middle = b.detach().mean(1, keepdim=True)  # in float32, squares far from the origin would round the gaps away
    a, b = (torch.where(sound[:, None, None], (x - middle) / blur, 0) for x in (a, b))
    diameter = 2 * max(float(a.detach().norm(dim=2).max()), float(b.detach().norm(dim=2).max()), 1)
    sinkhorn = optional_module("geomloss", "losses").SamplesLoss
    halved = sinkhorn("sinkhorn", p=2, blur=1.0, diameter=diameter, scaling=0.8, backend="tensorized")(a, b)
    return torch.where(sound, blur * (2 * halved).clamp(min=1e-12).sqrt(), torch.nan)


def _clouds(a: Values, b: Values) -> tuple[torch.Tensor, torch.Tensor]:
    a, b = as_tensor(a, "a"), as_tensor(b, "b")
    if all(x.dim() in (2, 3) and x.shape[-1] == 3 and x.numel() for x in (a, b)):
        a, b = (x if x.dim() == 3 else x[None] for x in (a, b))
        if {len(a), len(b)} <= {1, count := max(len(a), len(b))}:
            return a.expand(count, -1, -1), b.expand(count, -1, -1)
    raise InputError(f"Clouds should have shape (E, N, 3) or (N, 3), not {tuple(a.shape)} and {tuple(b.shape)}.")


def nearest(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """For each point of `a`, that of `b`. The search keeps no gradient, so memory does not grow as N²."""
    with torch.no_grad():
        middle, rows = b.mean(1, keepdim=True), max(_PAIRS_AT_ONCE // b[..., 0].numel(), 1)
        found = torch.cat([torch.cdist(part - middle, b - middle).argmin(2) for part in a.split(rows, 1)], 1)
    return b.take_along_dim(found[..., None], 1)
