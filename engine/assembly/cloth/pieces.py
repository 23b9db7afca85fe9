"""A scene's cloth and cables: meshed as it is loaded, and given their constants as it is built."""

from functools import partial

import numpy as np

from pliant._errors import InputError
from pliant.engine.assembly.assembly import Assembly, PlannedPiece, Start, placed
from pliant.engine.assembly.cloth import rest, topology
from pliant.engine.assembly.pins import Region, pin_regions
from pliant.engine.assembly.soft import check_span, lay_grid
from pliant.engine.description.cloth import MAX_VERTICES, Cable, Cloth, Sheet, ThinBody
from pliant.engine.geometry import cloth_meshes
from pliant.engine.geometry.mesh_shapes import read_shape
from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.shapes import Mesh, Solid
from pliant.solvers.model.model import ClothMesh, Model
from pliant.solvers.model.records import PIECE_PARAMETERS, Form, Piece, Shape, Surface

_ACROSS = 32  # spacings across a sheet, in a scene without a domain
_ALONG = (16, 250)  # the fewest and the most segments that a cable has by default
_MOST_NEIGHBOURS = 64


def plan_pieces(assembly: Assembly) -> None:
    scene, model = assembly.scene, assembly.model
    first = 0
    for name, entity in scene.entities.items():
        if not isinstance(entity, Cloth | Cable):
            continue
        local, faces = _mesh(assembly, name, entity) if isinstance(entity, Cloth) else _line(assembly, name, entity)
        _check_count(assembly, name, first + len(local))
        x, regions = placed(entity, local), pin_regions(assembly, name, entity.pins)
        if scene.domain:
            check_span(assembly, name, x.min(0), x.max(0), is_mesh=isinstance(getattr(entity, "shape", None), Mesh))
        for region in regions:
            region.check_holds(x)
        lengths = np.linalg.norm(local[faces] - local[np.roll(faces, 1, 1)], axis=2)
        values = [getattr(entity.material, key) for key in entity.material.parameters()]
        record = Piece(first, first + len(x) - 1, getattr(entity, "radius", 0.0), float(np.median(lengths)))
        record.longest_edge, record.friction = lengths.max(), entity.friction
        record.parameters = np.pad(values, (0, PIECE_PARAMETERS - len(values)))
        assembly.pieces[name] = PlannedPiece(len(model.pieces), local, faces, regions)
        model.pieces.append(record)
        first += len(x)
    if model.pieces and scene.domain:
        lay_grid(model.world, scene.domain)
    elif model.pieces:  # which sets how finely rigid meshes are sampled
        model.world.cell_size = min(piece.spacing for piece in model.pieces)


def add_pieces(assembly: Assembly, model: Model, start: Start) -> None:
    """Follows the particles."""
    if not assembly.pieces:
        return
    rests, rows = list[rest.Rest](), list[dict[str, np.ndarray]]()
    for name, plan in assembly.pieces.items():
        entity = assembly.scene.entities[name]
        assert isinstance(entity, ThinBody)
        x = placed(entity, plan.local)
        if isinstance(entity, Cable):
            rests.append(rest.of_cable(x, entity.radius, entity.rest_shape == "points", partial(_are_free, plan.pins)))
        else:  # in its own frame, in which its threads run along the axes
            rests.append(rest.of_sheet(plan.local, plan.faces, partial(_are_free_once_placed, plan.pins, entity)))
        model.pieces[plan.index].measure = rests[-1].arrays["measure"].mean()
        velocity = entity.velocity + np.cross(entity.angular_velocity, x - entity.position)
        pins = _pins(model, plan.pins, x, model.pieces[plan.index].first)
        rows.append({"x": x, "velocity": velocity, "piece": np.full(len(x), plan.index), **pins})
    by_vertex = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
    arrays, counts = topology.joined(rests, by_vertex["x"])
    model.cloth = ClothMesh(arrays | by_vertex, counts)
    motion = np.pad(by_vertex["velocity"], ((0, 0), (0, int("director" in arrays))))
    start.cloth = {"x": by_vertex["x"], "motion": motion} | {k: arrays[k] for k in ("director",) if k in arrays}


def _pins(model: Model, regions: list[Region], x: np.ndarray, first: int) -> dict[str, np.ndarray]:
    from scipy.spatial import cKDTree

    pin = np.full(len(x), -1)
    for region in regions:
        pin[region.holds(x)] = len(model.shapes)
        model.shapes.append(Shape(region.link, Form.PLANE, surface=Surface.PIN))
    if regions and model.bodies:  # particles look for pins in any scene that has one
        model.pin_of.setdefault(0, np.zeros(0, int))
    nearest = np.flatnonzero(pin >= 0)[cKDTree(x[pin >= 0]).query(x)[1]] if regions else np.arange(len(x))
    return {"pin": pin, "nearest_pinned": first + nearest}


def _are_free(regions: list[Region], points: np.ndarray) -> np.ndarray:
    return ~np.any([np.zeros(points.shape[:-1], bool), *(region.holds(points) for region in regions)], 0)


def _are_free_once_placed(regions: list[Region], entity: ThinBody, local: np.ndarray) -> np.ndarray:
    return _are_free(regions, placed(entity, local))


def _mesh(assembly: Assembly, name: str, cloth: Cloth) -> cloth_meshes.Triangles:
    import trimesh

    shape, domain, spacing = cloth.shape, assembly.scene.domain, cloth.spacing
    if isinstance(shape, Sheet):
        spacing = spacing or (domain.cell_size if domain else max(shape.size) / _ACROSS)
        _check_count(assembly, name, cloth_meshes.sheet_counts(shape.size, spacing).prod())
        vertices, faces = cloth_meshes.sheet(shape.size, spacing)
    elif isinstance(shape, Mesh):
        collider = assembly.collider(shape, "entities", name, "shape")
        assert isinstance(collider.geometry, MeshSolid)
        vertices, faces, *_ = read_shape(shape, assembly.scene.folder)
        vertices = vertices - collider.geometry.offset + collider.position
    else:
        assert isinstance(shape, Solid)
        vertices, faces = np.array(shape.surface().vertices), np.array(shape.surface().faces)
        spacing = spacing or (domain.cell_size if domain else 2 * shape.half_extents().max() / _ACROSS)
    with assembly.at("entities", name, "shape"):
        vertices, faces = cloth_meshes.cleaned(vertices, faces)
        if (most := np.bincount(faces.ravel()).max()) > _MOST_NEIGHBOURS:
            raise InputError(f"has {most} triangles at one vertex, past the limit of {_MOST_NEIGHBOURS}. Remesh it.")
    halvings = cloth_meshes.halvings(vertices, faces, spacing) if spacing and not isinstance(shape, Sheet) else 0
    _check_count(assembly, name, len(faces) / 2 * 4.0**halvings)
    for _ in range(halvings):
        vertices, faces = trimesh.remesh.subdivide(vertices, faces)
    return vertices, faces


def _line(assembly: Assembly, name: str, cable: Cable) -> cloth_meshes.Triangles:
    points = np.array(cable.points)
    length = float(np.linalg.norm(np.diff(points, axis=0), axis=1).sum())
    if length < cable.radius:
        message = f"span {length:.3g} m, which is less than the cable's radius. Give points along it, in metres."
        raise assembly.error(("entities", name, "points"), message)
    spacing = min(cable.spacing or min(max(2 * cable.radius, length / _ALONG[1]), length / _ALONG[0]), length / 2)
    _check_count(assembly, name, length / spacing)
    x = cloth_meshes.polyline(points, spacing)
    spans = np.diff(x, axis=0)
    lengths = np.linalg.norm(spans, axis=1)
    reverses = (spans[1:] * spans[:-1]).sum(1) <= -0.999 * lengths[1:] * lengths[:-1]
    if reverses.any() or not lengths.all():
        place = np.round(x[1 + reverses.argmax()] if reverses.any() else x[0], 4).tolist()
        raise assembly.error(("entities", name, "points"), f"turn straight back at {place}. Lay that bend open.")
    return x, np.stack([np.arange(len(x) - 1), np.arange(1, len(x))], 1)


def _check_count(assembly: Assembly, name: str, count: float) -> None:
    if count > MAX_VERTICES:
        message = f"brings the vertices to about {count:,.0f}, past the limit of {MAX_VERTICES:,} in all."
        raise assembly.error(("entities", name), f"{message} Use a wider `spacing`, or a coarser mesh.")
