"""Quaternions (w, x, y, z) as torch tensors, along the last axis."""

from functools import cache

import torch

from pliant.solvers.runtime.autograd import outlasting_inference

# Entry k of a product is the sum over i of a[i] b[i ^ k] _SIGNS[k][i].
_SIGNS = ((1, -1, -1, -1), (1, 1, 1, -1), (1, -1, 1, 1), (1, 1, -1, 1))


@cache
@outlasting_inference
def _tables(dtype: torch.dtype, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """`_SIGNS`, and each i ^ k."""
    signs = torch.tensor(_SIGNS, dtype=dtype, device="cpu")
    partners = torch.tensor([i ^ k for k in range(4) for i in range(4)], device="cpu")
    return signs.to(device, non_blocking=True), partners.to(device, non_blocking=True)


def cross(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    a, b = torch.broadcast_tensors(a, b)
    return torch.cross(a, b, dim=-1)


def conjugate(q: torch.Tensor) -> torch.Tensor:
    signs, _ = _tables(q.dtype, q.device)
    return q * signs[0]


def multiply(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    signs, partners = _tables(b.dtype, b.device)
    return (a.unsqueeze(-2) * (b.index_select(-1, partners).unflatten(-1, (4, 4)) * signs)).sum(-1)


def rotate(q: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """v + 2 u × (u × v + w v), for q = (w, u)."""
    w, u = q.split_with_sizes((1, 3), -1)
    u, v = torch.broadcast_tensors(u, v)
    return v.add(u.cross(u.cross(v, -1).addcmul(w, v), -1), alpha=2)


def from_rotation_vector(v: torch.Tensor) -> torch.Tensor:
    angle = _length(v)
    half = angle / 2
    return torch.cat([half.cos(), v * half.sin() / angle], -1)


def to_rotation_vector(q: torch.Tensor) -> torch.Tensor:
    """The shorter way round."""
    w, u = torch.where(q[..., :1] < 0, -q, q).split_with_sizes((1, 3), -1)
    length = _length(u)
    return u * (2 * torch.atan2(length, w) / length)


def _length(v: torch.Tensor) -> torch.Tensor:
    """Never 0, where it has no derivative."""
    return v.square().sum(-1, keepdim=True).clamp(min=1e-20).sqrt()
