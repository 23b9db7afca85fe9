"""Warns of bodies that start inside each other."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pliant.engine.assembly import occupants
from pliant.engine.assembly.assembly import Assembly
from pliant.engine.assembly.occupants import Occupant
from pliant.engine.geometry.facets import is_concave
from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.penetration import Penetration, penetration
from pliant.engine.geometry.shapes import Solid
from pliant.solvers.model.model import Model

_MOST_NAMED = 4  # pairs of entities; the search ends at the next


@dataclass
class _Overlap:
    inner: Occupant
    outer: Occupant
    amount: Penetration


def warn_of_overlaps(assembly: Assembly, model: Model, poses: list[np.ndarray]) -> None:
    """Warns once for the whole scene, with the links at `poses`, where inverse kinematics has left them."""
    found = {frozenset([it.inner.entity, it.outer.entity]): it for it in _of_cloth(assembly, model, poses)}
    for inner, outer, tolerance in _suspects(assembly, model, poses):
        pair = frozenset([inner.entity, outer.entity])
        if pair not in found and (amount := penetration(inner.region, outer.region, tolerance)):
            found[pair] = _Overlap(inner, outer, amount)
            if len(found) > _MOST_NAMED:
                break
    if found:
        warnings.warn(_message(assembly, list(found.values())), stacklevel=2)


def _of_cloth(assembly: Assembly, model: Model, poses: list[np.ndarray]) -> Iterator[_Overlap]:
    """Vertices that are buried in a soft body, or in a rigid body or robot that they are not pinned to."""
    if not assembly.pieces:
        return
    drawn, arrays = _drawn(assembly), model.cloth.arrays
    others = occupants.soft_bodies(assembly) + occupants.obstacles(assembly, model, poses)
    for name, plan in assembly.pieces.items():
        x, piece = arrays["x"][(arrays["piece"] == plan.index) & (arrays["pin"] < 0)], model.pieces[plan.index]
        if name in drawn or not len(x):
            continue
        bounds, holders = (
            np.array([x.min(0), x.max(0)]),
            {assembly.part(it.pin.to).entity for it in plan.pins if it.pin.to},
        )
        for other in others:
            if other.entity not in drawn | holders and _meet(bounds, other.region.bounds):
                depth = float(other.region.depth(x).max())
                if depth > max(piece.spacing / 2, other.tolerance) + other.region.error:
                    yield _Overlap(replace(other, entity=name, name=name), other, Penetration(depth, 0.0))


def _suspects(assembly: Assembly, model: Model, poses: list[np.ndarray]) -> Iterator[tuple[Occupant, Occupant, float]]:
    """Pairs that collide and whose bounding boxes meet, with the depth [m] that they may overlap by."""
    drawn = _drawn(assembly)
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
    is_rigid = not soft and inner.entity not in assembly.pieces
    if is_rigid and any(isinstance(shape, MeshSolid) and id(shape) in hulls and is_concave(shape) for shape in shapes):
        text += " Rigid bodies feel a robot's mesh, or one that is `convex`, as its convex hull."
    if others:
        named = [_statement(overlap) for overlap in others[: _MOST_NAMED - 1]]
        text += f" Also, {'; '.join(named)}{'; and there are more' if len(others) > len(named) else ''}."
    return str(assembly.error(("entities", inner.entity), text))


def _statement(overlap: _Overlap) -> str:
    millimetres = float(f"{1e3 * overlap.amount.depth:.2g}")
    return f"{overlap.inner.name!r} starts {millimetres:g} mm inside {overlap.outer.name!r}"
