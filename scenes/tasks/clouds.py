"""Point clouds of a scene's soft material, for a task's observations."""

import torch

from pliant.engine.description.camera import Camera
from pliant.engine.entities.soft_bodies import SoftBody
from pliant.engine.simulation import Simulation
from pliant.scenes.tasks.losses import nearest

_USUAL_HEIGHT = 120  # pixels


def usual_camera(camera: Camera) -> Camera:
    """With the same view, and few pixels."""
    width = min(max(round(_USUAL_HEIGHT * camera.width / camera.height), 8), 4 * _USUAL_HEIGHT)
    return camera.model_copy(update={"width": width, "height": _USUAL_HEIGHT, "shadows": False})


def particles(sim: Simulation) -> torch.Tensor:
    """Of all soft material [m], shape (E, N, 3)."""
    return torch.cat([sim[name].positions for name in sim if isinstance(sim[name], SoftBody)], 1)


def seen(sim: Simulation, camera: Camera, count: int) -> torch.Tensor:
    """Points of the soft material that a camera sees, in the world [m]: shape (E, count, 3).

    They are spread evenly over its pixels, and repeat if there are too few. With none in sight, all are 0.
    A point has the gradient of the particle nearest to it.
    """
    labels, depths = sim.segment(camera).flatten(1), sim.render(camera)[1].flatten(1)
    soft = [labels == number for number, name in enumerate(sim) if isinstance(sim[name], SoftBody)]
    ranks = torch.stack(soft).any(0).cumsum(1)
    wanted = torch.arange(count, device=ranks.device) * ranks[:, -1:] // count + 1
    pixels = torch.searchsorted(ranks, wanted).clamp(max=ranks.shape[1] - 1)

    views = sim._renderer(camera)._rig(sim._frame(), 1, 1)[0]
    axes, (position, focal, centre) = views[:, :9].view(-1, 3, 3), views[:, None, 9:].split([3, 2, 2], 2)
    slopes = (torch.stack([pixels % camera.width, pixels // camera.width], 2) + 0.5 - centre) / focal
    rays = torch.nn.functional.pad(slopes, (0, 1), value=1) @ axes
    in_sight = ranks[:, -1:, None] > 0
    points = (position + rays * depths.gather(1, pixels)[..., None]).where(in_sight, 0)
    if (material := particles(sim)).requires_grad:
        carriers = nearest(points.to(material), material)
        points = points + (carriers - carriers.detach()).where(in_sight, 0)
    return points
