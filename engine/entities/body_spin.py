"""The rigid turn that best fits the velocities of a body's particles."""

import torch

from pliant.engine.tensors.quaternions import cross


def affine_velocity(
    active: torch.Tensor, C: torch.Tensor, positions: torch.Tensor, before: torch.Tensor, after: torch.Tensor
) -> torch.Tensor:
    """APIC's C, shape (E, N, 3, 3), for particles whose velocities are set from `before` to `after`.

    Without its rate of strain, a body that is pushed at each step would creep. Without their own spin, the particles
    would take their share of its angular momentum in the first substep.
    """
    uniform = (after == after[:, :1]).flatten(1).all(1)[:, None, None]
    change = _spin_gradient(positions, after - before.masked_fill(uniform, 0), active)
    return C.masked_fill(uniform[..., None], 0) + change


def _spin_gradient(positions: torch.Tensor, velocities: torch.Tensor, active: torch.Tensor) -> torch.Tensor:
    """As a velocity gradient [1/s], shape (E, 1, 3, 3); from shapes (E, N, 3), (E, N, 3) and (E, N)."""
    weights, positions, velocities = active[..., None].to(positions), positions.nan_to_num(), velocities.nan_to_num()
    arms = (positions - _total(positions * weights) / _total(weights).clamp(min=1)) * weights
    moments = torch.cat([_total(arms * arms[..., axis, None]) for axis in range(3)], 1)
    size = moments.diagonal(dim1=1, dim2=2).sum(1)[:, None, None].clamp(min=1e-18)
    identity = torch.eye(3, dtype=arms.dtype, device=arms.device)
    a, b, c = (identity * (1 + 1e-5) - moments / size).split(1, 1)  # the inertia; a line has none about itself
    x, y, z = (_total(cross(arms, velocities - velocities[:, :1])) / size).split(1, 2)
    turn = (x * cross(b, c) + y * cross(c, a) + z * cross(a, b)) / (a * cross(b, c)).sum(2, keepdim=True)
    return cross(identity, turn)[:, None]


def _total(values: torch.Tensor) -> torch.Tensor:
    """Over the particles. On a CPU, the order of a plain sum would depend on the size of the batch."""
    return values.sum(1, keepdim=True) if values.is_cuda else values.cumsum(1)[:, -1:]
