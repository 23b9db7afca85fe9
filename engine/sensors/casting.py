"""Rays and height scans: where their rays are, and what those can hit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from pliant._errors import InputError
from pliant._trace.memory import MAX_ELEMENTS
from pliant.engine.assembly.assembly import Assembly, PlacedSensor
from pliant.engine.description.sensors import HeightScan, Ranger, Rays
from pliant.engine.entities import sites
from pliant.engine.entities.batch import Batch
from pliant.engine.entities.cloth import Cable, Cloth
from pliant.engine.entities.soft_bodies import SoftBody
from pliant.engine.geometry.facets import Facets, facets_of
from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.shapes import Plane
from pliant.engine.mechanisms.parts import Part
from pliant.engine.tensors import quaternions
from pliant.engine.tensors.inputs import as_tensor
from pliant.solvers.model.records import CHUNK
from pliant.solvers.runtime.launch import kernel
from pliant.solvers.sensors import rays


class Shapes:
    """Every collision shape of a scene, as `rays.at_shapes` takes them."""

    def __init__(self, assembly: Assembly) -> None:
        self.parts: list[Part] = []
        reals, integers, spans, trees = [], [], dict[int, tuple[int, int]](), list[Facets]()
        for part in (part for mechanism in assembly.mechanisms.values() for part in mechanism.parts):
            for collider in part.colliders:
                shape = collider.geometry
                if isinstance(shape, MeshSolid) and id(shape) not in spans:
                    trees.append(facets_of(shape))
                    spans[id(shape)] = sum(len(tree.points) for tree in trees[:-1]), len(trees[-1].points)
                size = np.zeros(3) if isinstance(shape, Plane) else shape.half_extents()
                reals.append([*collider.position, *collider.orientation, *size])
                integers.append([part.index, shape.form, *spans.get(id(shape), (0, 0))])
                self.parts.append(part)
        self._reals, self._integers = as_tensor(reals, "shapes"), as_tensor(integers, "shapes", torch.int32)
        self._meshes = {
            "boxes": as_tensor(np.concatenate([*(tree.boxes for tree in trees), np.zeros((1, 2, 3))]), "mesh"),
            "triangles": as_tensor(np.vstack([*(tree.points[:, :3] for tree in trees), np.zeros((1, 3, 3))]), "mesh"),
        }

    def without(self, hidden: set[Part]) -> dict[str, Any]:
        """The kernel's arguments."""
        seen = [index for index, part in enumerate(self.parts) if part not in hidden]
        return {
            "n_shapes": len(seen),
            "shape_reals": self._reals[seen],
            "shape_integers": self._integers[seen],
        } | self._meshes


class Caster:
    """One sensor's rays."""

    def __init__(self, sensor: PlacedSensor, shapes: Shapes, batch: Batch, entities: dict[str, Any]) -> None:
        spec, own = sensor.spec, sensor.site.part
        assert isinstance(spec, Ranger)
        self._spec, self._site, self._batch = spec, sensor.site, batch
        ignored = {*spec.ignore, *(_carried_with(own, shapes) if isinstance(spec, HeightScan) else ())}
        self._shapes = shapes.without({own, *(part for part in shapes.parts if part.entity in ignored)})
        self._bodies = [body for name, body in entities.items() if isinstance(body, SoftBody) and name not in ignored]
        self._rays = as_tensor(_pattern(spec), "rays")
        # A cloth has about two triangles a vertex, of 12 numbers each.
        most = max(
            [self._rays.numel(), *((24 if isinstance(b, Cloth) else 8) * (b.n_particles + CHUNK) for b in self._bodies)]
        )
        if batch.n_envs * most > MAX_ELEMENTS:
            raise InputError(
                f"Rays in {batch.n_envs:,} environments need {batch.n_envs * most:,} numbers, past the limit of "
                f"{MAX_ELEMENTS:,}. Use fewer environments or rays, or `ignore` a large body."
            )

    @torch.no_grad()
    def __call__(self) -> torch.Tensor:
        """Distances [m], shape (E, …)."""
        batch, poses = self._batch, self._batch.scratch("kinematics", "pose")
        position, turn = sites.pose(self._site, *poses[:, self._site.part.index].split([3, 4], 1))
        cast = quaternions.rotate(
            (_heading(turn) if isinstance(self._spec, HeightScan) else turn)[:, None, None], self._rays
        )
        cast[:, :, 0] += position[:, None]
        distances = cast.new_full(cast.shape[:2], self._spec.max_distance)
        shared: dict[str, Any] = {"rays": cast.contiguous(), "distances": distances}
        shared |= {"n_envs": batch.n_envs, "n_rays": len(self._rays)}
        if self._shapes["n_shapes"]:
            frames = torch.cat([poses, batch.packing.settings.view(batch.settings, "links.scale")[..., None]], 2)
            kernel(rays.at_shapes, cast.dtype)(**shared, **self._shapes, n_links=poses.shape[1], poses=frames)
        for elements in map(_elements, self._bodies):
            kernel(rays.at_elements, cast.dtype, elements.shape[2])(**shared, **_in_chunks(elements))
        return distances.view(-1, *self._spec.shape)


def _carried_with(part: Part, shapes: Shapes) -> Iterator[str]:
    """The part's entity, and those that it carries."""
    yield part.entity
    for own in [part, *(other for other in shapes.parts if other.entity == part.entity)]:
        yield from (carried.entity for carried in own.walk())


def _pattern(spec: Ranger) -> np.ndarray:
    """Origins and directions in the sensor's frame, shape (rays, 2, 3). A scan's are at its cells' centres."""
    if isinstance(spec, Rays):
        return np.stack(np.broadcast_arrays(np.array(spec.origins), np.array(spec.directions)), 1)
    assert isinstance(spec, HeightScan)
    cells = np.indices(spec.resolution).reshape(2, -1).T
    origins = np.pad(((cells + 0.5) / spec.resolution - 0.5) * spec.size, ((0, 0), (0, 1)))
    return np.stack(np.broadcast_arrays(origins, np.array([0.0, 0, -1])), 1)


def _heading(turn: torch.Tensor) -> torch.Tensor:
    """The turn about the world's z that points x the same way, seen from above."""
    w, x, y, z = turn.unbind(-1)
    half = torch.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)) / 2
    return torch.stack([half.cos(), 0 * half, 0 * half, half.sin()], -1)


def _elements(body: SoftBody) -> torch.Tensor:
    """Each corner's position and radius, shape (E, elements, corners, 4)."""
    points = torch.nn.functional.pad(body.positions, (0, 1))
    if isinstance(body, Cloth):
        points[..., 3] = body.material["thickness"][:, None] / 2
        return points[:, body.faces]
    if isinstance(body, Cable):
        points[..., 3] = body.radius
        return points[:, body.segments]
    points[..., 3] = body.active * (body.spacing / 2)
    return points[:, :, None]


def _in_chunks(elements: torch.Tensor) -> dict[str, Any]:
    """The arguments of `rays.at_elements`."""
    spares = elements[:, -1:].expand(-1, -elements.shape[1] % CHUNK, -1, -1)
    chunks = torch.cat([elements, spares], 1).view(len(elements), -1, CHUNK * elements.shape[2], 4)
    lower, upper = chunks.aminmax(dim=2)
    size = (upper - lower)[..., :3] / 2 + 2 * rays.DISC * upper[..., 3:]
    boxes = torch.stack([(lower + upper)[..., :3] / 2, size], 2)
    return {"n_chunks": chunks.shape[1], "elements": chunks, "boxes": boxes}
