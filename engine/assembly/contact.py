"""The rigid shapes that can touch each other, and the pairs that they form."""

from dataclasses import replace

import numpy as np

from pliant.engine.assembly.assembly import Assembly
from pliant.engine.geometry.facets import facets_of, is_concave
from pliant.engine.geometry.hulls import polytope, shortlists
from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.shapes import Plane, Solid
from pliant.engine.mechanisms.parts import Collider, Part
from pliant.solvers.model.model import HullGeometry, Model
from pliant.solvers.model.records import BY_SHAPE, DIRECTION_CELLS, FACETS_KEPT, Form, Hull, Joint

MAX_COLLIDERS = 4096
MAX_PAIRS = 2**18
_FEW_VERTICES = 24  # up to which a search of all is about as quick as one of a shortlist


def choose_pairs(assembly: Assembly) -> None:
    parts = [part for mechanism in assembly.mechanisms.values() for part in mechanism.parts]
    shapes = [(part, collider) for part in parts for collider in part.colliders]
    if not any(part.link.movable for part, _ in shapes):
        return
    for _, collider in shapes:
        collider.concave = collider.concave and isinstance(mesh := collider.geometry, MeshSolid) and is_concave(mesh)
    if len(shapes) > MAX_COLLIDERS:
        raise assembly.error(("entities",), f"have {len(shapes):,} rigid shapes, past the limit of {MAX_COLLIDERS:,}.")
    shapes += [(part, replace(collider, concave=False)) for part, collider in shapes if collider.concave]
    shapes.sort(key=lambda shape: -_bound(shape[1].geometry))  # the larger shape of a pair comes first
    allowed = _allowed(assembly, parts, shapes) & _as_felt([collider for _, collider in shapes])
    used = np.flatnonzero(allowed.any(0))
    shapes, pairs = [shapes[k] for k in used], np.argwhere(np.triu(allowed[np.ix_(used, used)])).tolist()
    if len(pairs) > MAX_PAIRS:
        advice = "Use fewer shapes, or keep some apart with `contype` and `conaffinity` in the robot's file."
        message = f"have {len(pairs):,} pairs of rigid shapes that may touch, past the limit of {MAX_PAIRS:,}. {advice}"
        raise assembly.error(("entities",), message)
    assembly.hulls, assembly.hull_pairs = shapes, pairs


def hulls_of(assembly: Assembly) -> tuple[list[Hull], HullGeometry]:
    model, geometry, hulls, templates = assembly.model, HullGeometry(), list[Hull](), dict[object, Hull]()
    for part, collider in assembly.hulls:
        if (key := (id(collider.geometry), collider.concave)) not in templates:
            templates[key] = (_add_facets if collider.concave else _add_polytope)(geometry, collider.geometry)
        hull = replace(templates[key], link=part.index, owner=assembly.owners[part.entity])
        hull = replace(hull, friction=collider.friction, priority=collider.priority)
        hulls.append(replace(hull, position=collider.position, orientation=collider.orientation))
    chains = [set(model.chain(hull.link)) for hull in hulls]
    geometry.pairs = [(a, b, len(chains[a] & chains[b])) for a, b in assembly.hull_pairs]
    if any(owner.friction == BY_SHAPE for owner in model.owners):
        geometry.pair_friction = [_stated_friction(assembly, a, b) for a, b in assembly.hull_pairs]
    pairs = min(len(geometry.pairs), assembly.scene.max_contacts or _likely_contacts(model, hulls))
    concave = sum(bool(hulls[a].facets or hulls[b].facets) for a, b in assembly.hull_pairs)
    geometry.capacity = pairs + (FACETS_KEPT - 1) * min(concave, pairs)
    return hulls, geometry


def _stated_friction(assembly: Assembly, first: int, second: int) -> float:
    """What a robot's file says of two of its own shapes."""
    (part, a), (other, b) = assembly.hulls[first], assembly.hulls[second]
    are_smooth = part.entity == other.entity and a.is_smooth and b.is_smooth
    return assembly.mechanisms[part.entity].pairs.get(frozenset((a, b)), 0.0 if are_smooth else BY_SHAPE)


def _likely_contacts(model: Model, hulls: list[Hull]) -> int:
    """Enough for free boxes packed in a block, where each has 26 neighbours."""
    moving = sum(model.links[hull.link].movable for hull in hulls)
    return 16 + 3 * moving + 10 * sum(link.joint == Joint.FREE for link in model.links)


def _allowed(assembly: Assembly, parts: list[Part], shapes: list[tuple[Part, Collider]]) -> np.ndarray:
    """Which shapes may touch which: a symmetric matrix of booleans."""
    links = assembly.model.links
    inner = {part.index for part in parts if not part.name and Joint(part.link.joint).dofs}
    body, parent = np.zeros((2, len(links)), int)  # by link: its welded body, and that one's parent
    for index, link in enumerate(links[1:], 1):
        if Joint(link.joint).dofs == 0:
            body[index], parent[index] = body[link.parent], parent[link.parent]
        else:  # the links above the last of a body with several joints have no name
            body[index], parent[index] = index, parent[link.parent] if link.parent in inner else body[link.parent]
    apart = (body[:, None] == body) | ((parent[:, None] == body) & (body != 0))
    for mechanism in assembly.mechanisms.values():
        for first, second in mechanism.excluded:
            apart[first.index, second.index] = True
    movable = np.array([link.movable for link in links])
    linked = ~(apart | apart.T) & (movable[:, None] | movable)

    own = [part.index for part, _ in shapes]
    contype, conaffinity = np.array([(collider.contype, collider.conaffinity) for _, collider in shapes]).T
    matched, plane = (contype[:, None] & conaffinity) != 0, np.array([isinstance(c.geometry, Plane) for _, c in shapes])
    allowed = linked[np.ix_(own, own)] & (matched | matched.T)
    numbers = {collider: number for number, (_, collider) in enumerate(shapes)}
    for pair in [pair for mechanism in assembly.mechanisms.values() for pair in mechanism.pairs if len(pair) == 2]:
        a, b = (numbers[collider] for collider in pair)
        allowed[a, b] = allowed[b, a] = body[own[a]] != body[own[b]] and movable[own[a]] | movable[own[b]]
    return np.asarray(allowed & ~(plane[:, None] & plane))


def _as_felt(colliders: list[Collider]) -> np.ndarray:
    """A concave mesh is there twice. Planes feel its hull, and all else its triangles."""
    concave = np.array([collider.concave for collider in colliders])
    meshes = {id(collider.geometry) for collider in colliders if collider.concave}
    hull = ~concave & [id(collider.geometry) in meshes for collider in colliders]
    plane = np.array([isinstance(collider.geometry, Plane) for collider in colliders])
    wrong = (concave[:, None] & plane) | (hull[:, None] & ~plane)
    return np.asarray(~(wrong | wrong.T))


def _bound(shape: Solid | Plane) -> float:
    if isinstance(shape, Plane):
        return 1e6
    size = shape.half_extents()
    return float(size.max() if shape.form in (Form.SPHERE, Form.CAPSULE) else np.linalg.norm(size))


def _add_facets(geometry: HullGeometry, shape: Solid | Plane) -> Hull:
    assert isinstance(shape, MeshSolid)
    facets, first = facets_of(shape), len(geometry.points)
    count, radius = len(facets.points), 0.0 if shape.closed else shape.thickness / 2
    hull = Hull(shape.form, _bound(shape), radius, first, 3, len(geometry.faces), 1, shape.half_extents())
    hull.facets, hull.first_facet = count, len(geometry.boxes) // 2
    geometry.points += [*facets.points.reshape(-1, 3), *facets.around]
    geometry.planes += list(facets.planes)
    geometry.faces += [(first + 6 * index, 3) for index in range(count)]
    geometry.rings += list(facets.rings.reshape(-1, 2) + [first + 6 * count, 0])
    geometry.boxes += list(facets.boxes)
    return hull


def _add_polytope(geometry: HullGeometry, shape: Solid | Plane) -> Hull:
    """Returns a hull that is yet to be placed."""
    core, size = polytope(shape), np.zeros(3) if isinstance(shape, Plane) else shape.half_extents()
    spans = len(geometry.points), len(core.vertices), len(geometry.faces), len(core.faces)
    geometry.points += list(core.vertices)
    for plane, corners in core.faces:
        geometry.planes.append(plane)
        geometry.faces.append((len(geometry.points), len(corners)))
        geometry.points += list(corners)
    hull = Hull(shape.form, _bound(shape), core.radius, *spans, size)
    if len(core.vertices) > _FEW_VERTICES:
        hull.shortlists = len(geometry.shortlists)
        for vertices in shortlists(core.vertices, DIRECTION_CELLS):
            geometry.shortlists.append((len(geometry.points), len(vertices)))
            geometry.points += list(vertices)
    return hull
