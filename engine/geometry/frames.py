"""Frames along a cable, for a batch. x is (..., N, 3), and each of its N − 1 segments has a director."""

import torch


def directors(x: torch.Tensor, rest_bend: torch.Tensor | None = None) -> torch.Tensor:
    """Bishop's frame, which has no twist: shape (..., N − 1, 3). It is rolled to fit a `rest_bend` (N − 2, 2) best."""
    t = torch.nn.functional.normalize(x.diff(dim=-2), dim=-1)
    least = torch.nn.functional.one_hot(t.abs().argmin(-1), 3).to(t)
    u = torch.nn.functional.normalize(torch.linalg.cross(t, least), dim=-1)
    before, after, own = t[..., :-1, :], t[..., 1:, :], u[..., :-1, :]
    carried = own - (before + after) * (_dot(own, after) / (1 + _dot(before, after)).clamp(min=1e-6))[..., None]
    angles = torch.atan2(_dot(torch.linalg.cross(u[..., 1:, :], carried), after), _dot(u[..., 1:, :], carried))
    u = _rolled(u, t, torch.nn.functional.pad(angles.cumsum(-1), (1, 0)))
    if rest_bend is None:
        return u
    bend = bends(x, u)
    sine = (rest_bend[:, 0] * bend[..., 1] - rest_bend[:, 1] * bend[..., 0]).sum(-1, keepdim=True)
    return _rolled(u, t, torch.atan2(sine, (rest_bend * bend).sum((-1, -2))[..., None] + 1e-12))


def bends(x: torch.Tensor, directors: torch.Tensor) -> torch.Tensor:
    """At each inner vertex, the rotation vector from one tangent to the next, in the frame: shape (..., N − 2, 2)."""
    t = torch.nn.functional.normalize(x.diff(dim=-2), dim=-1)
    binormal = torch.linalg.cross(t[..., :-1, :], t[..., 1:, :])
    sine = (_dot(binormal, binormal) + 1e-24).sqrt()
    bend = binormal * (torch.atan2(sine, _dot(t[..., :-1, :], t[..., 1:, :])) / sine)[..., None]
    return torch.stack([_dot(bend, axis[..., 1:, :]) for axis in (directors, torch.linalg.cross(t, directors))], -1)


def _rolled(u: torch.Tensor, t: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    return u * angles.cos()[..., None] + torch.linalg.cross(t, u) * angles.sin()[..., None]


def _dot(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a * b).sum(-1)
