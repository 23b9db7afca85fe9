"""Quaternions (w, x, y, z) as torch tensors, along the last axis."""

import torch


def cross(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    a, b = torch.broadcast_tensors(a, b)
    return torch.cross(a, b, dim=-1)


def conjugate(q: torch.Tensor) -> torch.Tensor:
    return torch.cat([q[..., :1], -q[..., 1:]], -1)


def multiply(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    w = a[..., :1] * b[..., :1] - (a[..., 1:] * b[..., 1:]).sum(-1, keepdim=True)
    return torch.cat([w, a[..., :1] * b[..., 1:] + b[..., :1] * a[..., 1:] + cross(a[..., 1:], b[..., 1:])], -1)


def rotate(q: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    t = 2 * cross(q[..., 1:], v)
    return v + q[..., :1] * t + cross(q[..., 1:], t)


def from_rotation_vector(v: torch.Tensor) -> torch.Tensor:
    half = v.square().sum(-1, keepdim=True).clamp(min=1e-20).sqrt() / 2
    return torch.cat([half.cos(), v * half.sin() / (2 * half)], -1)


def to_rotation_vector(q: torch.Tensor) -> torch.Tensor:
    """The shorter way round."""
    q = torch.where(q[..., :1] < 0, -q, q)
    length = q[..., 1:].square().sum(-1, keepdim=True).clamp(min=1e-20).sqrt()
    return q[..., 1:] * (2 * torch.atan2(length, q[..., :1]) / length)
