"""Finds where a vertex is pinned, and where it or its edges may meet a shape within a substep."""

from collections.abc import Iterator

from pliant._trace import Array, Scalar, Variable, loop, repeat, when
from pliant._trace.maths import array, clamp, maximum, norm, where, zeros
from pliant.solvers.cloth import pairs, tree
from pliant.solvers.cloth.contact_law import DEEPEST, softness
from pliant.solvers.cloth.contacts import Contact, Finder, Kind
from pliant.solvers.cloth.memory import Piece, neighbours
from pliant.solvers.coupling.shapes import PlacedShape
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Phase, Stage, only_if
from pliant.solvers.model.records import Form, Surface
from pliant.solvers.rigid.kinematics import chain_dof

LEAN = 0.05  # [rad]
_HALVINGS = 14
_FLAT = 1e-3  # [rad] by which a surface must turn under an edge, for more than its ends to touch


def search(features: Features) -> Stage:
    pinning = only_if(Surface.PIN in features.surfaces, Phase(_find_pins, "vertices"))
    return [*pinning, pairs.search("vertices", _candidates, _meet)]


def _candidates(env: Env, vertex: Scalar) -> Iterator[Scalar]:
    piece, x, v = Piece(env, vertex), env.cloth.x[vertex], env.cloth.before.motion[vertex][:3]
    reach = _near(env, piece, v) + piece.record.longest_edge
    for index in loop(env.count("shapes")):
        shape = PlacedShape(env, index)
        with when((shape.record.surface <= Surface.STICKY) & shape.may_touch(x - reach, x + reach)):
            yield index


def _near(env: Env, piece: Piece, velocity: Array) -> Scalar:
    return piece.radius + tree.MARGIN * piece.record.spacing + 2 * env.substep() * norm(velocity)


def _meet(env: Env, vertex: Scalar, index: Scalar) -> None:
    piece, x, shape = Piece(env, vertex), env.cloth.x[vertex], PlacedShape(env, index)
    near, finder = (
        _near(env, piece, env.cloth.before.motion[vertex][:3] - shape.velocity(x)),
        Finder(env, vertex, index),
    )
    for probe, distance, normal in shape.walls(x):
        with when((distance < near) & _feels(env, vertex, shape, distance)):
            finder.add(Kind.SHAPE, [vertex, -1, -1, -1], index, probe)
        if env.features.forms - {Form.PLANE}:
            is_close = (distance < near + piece.record.longest_edge) & (probe == 0)
            with when(is_close & (shape.record.form != Form.PLANE)):
                _find_edges(env, vertex, finder, index, normal, near)


def _find_pins(env: Env, vertex: Scalar) -> None:
    mesh, noted, finder = env.cloth.mesh, env.cloth.work.pin_contact, Finder(env, vertex)
    pin = mesh.pin[vertex]
    noted[vertex] = -1
    with when(pin >= 0):
        noted[vertex, 0] = finder.add(Kind.PIN, [vertex, -1, -1, -1], pin)
        if env.features.cables:
            piece = Piece(env, vertex)
            with when(piece.is_cable & (vertex < piece.record.last)), when(mesh.pin[vertex + 1] == pin):
                noted[vertex, 1] = finder.add(Kind.TWIST, [vertex, -1, -1, -1], pin)


def _feels(env: Env, vertex: Scalar, shape: PlacedShape, distance: Scalar) -> Scalar:
    """A pinned vertex ignores what cannot give way to it. One that lies within what it hangs from ignores that, and
    so does one just where its piece comes out.
    """
    if Surface.PIN not in env.features.surfaces:
        return True
    mesh, piece, link = env.cloth.mesh, Piece(env, vertex), shape.record.link
    pinned = mesh.nearest_pinned[vertex]
    pin = mesh.pin[pinned]
    holder, is_pinned = env.shape(maximum(pin, 0)).link, mesh.pin[vertex] >= 0
    is_buried, is_holder = Variable(False), _welded_to(env, holder) == _welded_to(env, link)
    with when((pin >= 0) & is_holder & (link != 0)):
        x, radius, spacing = env.cloth.x, piece.radius, piece.record.spacing
        depth = radius - shape.distance(x[pinned])[0]
        emerges = (depth > 0) & (norm(x[vertex] - x[pinned]) < depth + radius + spacing)
        is_buried.set(emerges | (radius - distance > 0.75 * DEEPEST * softness(radius, spacing)))
    are_rigid = (env.link(holder).movable == 0) & (env.link(link).movable == 0)
    return ~((is_pinned & (is_holder | are_rigid)) | is_buried.get())


def _welded_to(env: Env, link: Scalar) -> Scalar:
    """A number that links share if one joint moves them as one."""
    last = Variable(-1 - link)
    with when((depth := env.link(link).depth) > 0):
        last.set(chain_dof(env, link, depth - 1))
    return last.get()


def sought_slope(edge: Array, first: Scalar, last: Scalar) -> Scalar:
    """Of the distance along an edge, where that edge touches; from the slopes at its ends.

    At the true nearest point it is 0. But for an edge that lies flat and passes over a rim, that point would jump
    between its end and the rim. So the slope leans a little towards the steeper end.
    """
    return clamp((first + last) / 2, -LEAN * norm(edge), LEAN * norm(edge))


def _find_edges(env: Env, vertex: Scalar, finder: Finder, index: Scalar, normal: Array, near: Scalar) -> None:
    """Those that lie over a corner, a rim or a thin rod."""
    shape, x = PlacedShape(env, index), env.cloth.x[vertex]
    for end in neighbours(env, vertex):
        edge = env.cloth.x[end] - x
        with when((end > vertex) & (normal @ edge < LEAN * norm(edge))):
            first, last = normal @ edge, shape.distance(x + edge)[1] @ edge
            with when((last > -LEAN * norm(edge)) & (last - first > _FLAT * norm(edge))):
                along, curving, distance, outward = _bisect(shape, x, edge, first, last)
                is_across = (outward @ edge) ** 2 < 0.9 * (edge @ edge)
                is_felt = _feels(env, vertex, shape, distance) & _feels(env, end, shape, distance)
                with when((distance < near) & is_across & is_felt):
                    found = finder.add(Kind.EDGE_ON_SHAPE, [vertex, end, -1, -1], index)
                    Contact(env, found).write(along=array([along, 1 / maximum(curving, _FLAT * norm(edge))]))


def _bisect(shape: PlacedShape, x: Array, edge: Array, first: Scalar, last: Scalar) -> tuple[Scalar, ...]:
    """Where an edge has its `sought_slope`; and there the slope's derivative, the distance and the normal."""
    sought, ends, seen = (
        sought_slope(edge, first, last),
        Variable(array([[0.0, first], [1.0, last]])),
        Variable(zeros(4)),
    )
    for _ in repeat(_HALVINGS):
        low, high = ends.get()
        middle = (low[0] + high[0]) / 2
        distance, outward = shape.distance(x + edge * middle)
        here = array([middle, outward @ edge])
        ends.set(where(here[1] < sought, array([here, high]), array([low, here])))
        seen.set(array([distance, *outward]))
    low, high = ends.get()
    return (low[0] + high[0]) / 2, (high[1] - low[1]) * 2**_HALVINGS, seen.get()[0], seen.get()[1:]
