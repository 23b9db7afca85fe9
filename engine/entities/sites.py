"""The pose and Jacobian of a site, from those of its link."""

import torch

from pliant.engine.autodiff.recompute import recomputed
from pliant.engine.mechanisms.parts import Site
from pliant.engine.tensors import quaternions
from pliant.engine.tensors.inputs import as_tensor


def pose(site: Site, position: torch.Tensor, orientation: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Shapes (E, 3) and (E, 4)."""
    if not site.is_offset:
        return position, orientation
    return (
        recomputed(lambda origin, turn: origin + _arm(site, turn), position, orientation),
        recomputed(lambda turn: quaternions.multiply(turn, as_tensor(site.orientation, "site")), orientation),
    )


def jacobian(site: Site, of_link: torch.Tensor, orientation: torch.Tensor) -> torch.Tensor:
    """Shape (E, 6, n): the site moves at v + ω × arm."""
    if not site.is_offset:
        return of_link

    def shifted(columns: torch.Tensor, turn: torch.Tensor) -> torch.Tensor:
        swing = quaternions.cross(columns[:, 3:].mT, _arm(site, turn)[:, None]).mT
        return torch.cat([columns[:, :3] + swing, columns[:, 3:]], 1)

    return recomputed(shifted, of_link, orientation)


def _arm(site: Site, orientation: torch.Tensor) -> torch.Tensor:
    return quaternions.rotate(orientation, as_tensor(site.position, "site"))
