"""Warns of bodies that start inside each other."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pliant.engine.assembly import occupants
from pliant.engine.assembly.assembly import Assembly
from pliant.engine.assembly.occupants import Occupant
from pliant.engine.geometry.facets import is_concave
from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.penetration import Penetration, penetration
from pliant.engine.geometry.shapes import Solid
from pliant.engine.mechanisms.link_poses import link_poses
from pliant.solvers.model.model import Model

_MOST_NAMED = 4  # pairs of entities; the search ends at the next


@dataclass
class _Overlap:
    inner: Occupant
    outer: Occupant
    amount: Penetration


def warn_of_overlaps(assembly: Assembly, model: Model, q: np.ndarray) -> None:
    """Warns once for the whole scene, with the joints' coordinates at `q`, where inverse kinematics has left them."""
    found: dict[frozenset[str], _Overlap] = {}
    for inner, outer, tolerance in _suspects(assembly, model, q):
        pair = frozenset([inner.entity, outer.entity])
        if pair not in found and (amount := penetration(inner.region, outer.region, tolerance)):
            found[pair] = _Overlap(inner, outer, amount)
            if len(found) > _MOST_NAMED:
                break
    if found:
        warnings.warn(_message(assembly, list(found.values())), stacklevel=2)


def _suspects(assembly: Assembly, model: Model, q: np.ndarray) -> Iterator[tuple[Occupant, Occupant, float]]:
    """Pairs that collide and whose bounding boxes meet, with the depth [m] that they may overlap by."""
    poses, drawn = link_poses(model.links, q), _drawn(assembly)
    bodies = [body for body in occupants.soft_bodies(assembly) if body.entity not in drawn]
    if bodies:
        others = bodies + [shape for shape in occupants.obstacles(assembly, model, poses) if shape.entity not in drawn]
        bounds = np.array([other.region.bounds for other in others])
        for index, body in enumerate(bodies):
            for later in np.flatnonzero(_meet(bounds[index], bounds[index + 1 :])):
                other = others[index + 1 + later]
                if other.entity in assembly.bodies or not body.links & other.links:
                    yield body, other, max(body.tolerance, other.tolerance)
    if len({part.entity for part, _ in assembly.hulls} - drawn) > 1:
        hulls, pairs = occupants.hulls(assembly, model, poses), np.array(assembly.hull_pairs)
        bounds = np.array([hull.region.bounds for hull in hulls])
        for first, second in pairs[_meet(bounds[pairs[:, 0]], bounds[pairs[:, 1]])]:
            larger, smaller = hulls[first], hulls[second]
            if larger.entity != smaller.entity and not drawn & {larger.entity, smaller.entity}:
                yield smaller, larger, min(larger.tolerance, smaller.tolerance)


def _meet(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For bounding boxes of shape (..., 2, 3)."""
    return np.asarray(((first[..., 0, :] < second[..., 1, :]) & (second[..., 0, :] < first[..., 1, :])).all(-1))


def _drawn(assembly: Assembly) -> set[str]:
    """The entities that do not start where the scene puts them, because `randomize` moves them or what carries them."""
    keys = "position", "rotation_deg", "joint_positions", "scale", "variant"
    drawn = {name for name, ranges in assembly.scene.randomize.items() if any(getattr(ranges, key) for key in keys)}
    roots = [root for name, mechanism in assembly.mechanisms.items() if name in drawn for root in mechanism.roots]
    return drawn | {part.entity for root in roots for part in root.walk()}


def _message(assembly: Assembly, overlaps: list[_Overlap]) -> str:
    first, *others = overlaps
    inner, outer, solid = first.inner, first.outer, first.inner.region.shape
    soft, text = inner.entity in assembly.bodies, _statement(first)
    if soft and isinstance(solid, Solid) and (share := min(first.amount.volume / solid.volume(), 1)) >= 0.01:
        text += f", with about {share:.0%} of its volume"
    text += ". Move one of them, or make it smaller."
    hulls = {id(collider.geometry) for _, collider in assembly.hulls if not collider.concave}
    shapes = [each.region.shape for each in (inner, outer)]
    if not soft and any(isinstance(shape, MeshSolid) and id(shape) in hulls and is_concave(shape) for shape in shapes):
        text += " Rigid bodies feel a robot's mesh, or one that is `convex`, as its convex hull."
    if others:
        named = [_statement(overlap) for overlap in others[: _MOST_NAMED - 1]]
        text += f" Also, {'; '.join(named)}{'; and there are more' if len(others) > len(named) else ''}."
    return str(assembly.error(("entities", inner.entity), text))


def _statement(overlap: _Overlap) -> str:
    millimetres = float(f"{1e3 * overlap.amount.depth:.2g}")
    return f"{overlap.inner.name!r} starts {millimetres:g} mm inside {overlap.outer.name!r}"
