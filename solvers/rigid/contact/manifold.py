"""Up to four points that stand for the area over which two shapes touch. No gradient passes here.

Seen along the normal, that area's corners are the vertices of one shape that lie over the other's face, and the
crossings of their edges. The deepest is kept, and then those that widen the area most.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import partial

from pliant._trace import Array, Scalar, Variable, loop, repeat, stop_if, when
from pliant._trace.maths import array, cross, largest, maximum, norm, sign, unit, where, zeros
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import POINTS, UNLIMITED
from pliant.solvers.rigid.contact.convex import Convex

UPRIGHT = 1e-2  # rad: a cylinder tilted by less than this stands on its cap, not on a point of its rim
_SQUARE = 2e-3  # rad: a face or an edge this close to square with the normal counts as square
_PARALLEL = 1e-2  # rad: edges this close to parallel do not cross
_TIE_BREAK = array([0.8e-4, 0.5e-4, 0.3e-4])  # a slope that picks the same of equal corners in every step


class Kind(IntEnum):
    """What a point lies on. Its guides are the face's normal, twice, or the two edges."""

    FIRST_FACE = 0
    SECOND_FACE = 1
    EDGES = 2


class _Patch(Convex):
    """A shape, and the face that it turns `toward` the other. A round shape's face is a segment or a point."""

    def __init__(self, env: Env, index: Scalar, origin: Array, facet: Scalar, toward: Array, nearest: Array) -> None:
        super().__init__(env, index, origin, facet)
        self._own_axes = self.axes
        self._turn_side(toward)
        facing, local = toward @ self.axes, (nearest - self.center) @ self.axes
        best, chosen = Variable(-UNLIMITED), Variable(self.record.first_face)
        for face, normal, offset in self.planes():
            score = facing @ normal - 30 * abs(local @ normal - offset) / self.record.bound
            chosen.set(where(score > best.get(), face, chosen.get()))
            best.set(maximum(score, best.get()))
        face = chosen.get()
        self.first, self.corners = env.constants.array("hull_faces", 2)[face]
        self.is_flat = self.is_plane | (self.corners > 2)
        self._face_normal = env.constants.array("hull_planes", 4)[face][:3]
        self.aim(toward)

    def aim(self, toward: Array) -> None:
        """Round shapes have a face in every direction."""
        self._turn_side(toward)
        self.anchor = where(self.is_plane, self.center, self.point(self.first))
        along = where(self.corners == 2, self.axes[:, 2], 0.0)
        self.normal = where(self.is_flat, self.axes @ self._face_normal, unit(toward - along * (along @ toward)))

    def _turn_side(self, toward: Array) -> None:
        """Spins a cylinder about its axis, so that the segment that stands for its side faces the other shape."""
        axis = self._own_axes[:, 2]
        across = cross(axis, toward)
        spun = array([cross(unit(across), axis), unit(across), axis]).T
        self.axes = where(self.is_cylinder & (across @ across > UPRIGHT**2), spun, self._own_axes)

    def edges(self) -> Iterator[tuple[Array, Array]]:
        """A run-time loop over the face's edges: where each starts, and the vector along it."""
        for k in loop(self.corners):
            start = self.point(self.first + k)
            yield start, self.point(self.first + where(k + 1 < self.corners, k + 1, 0)) - start

    def vertices(self) -> Iterator[Scalar]:
        """The indices of all, so that a base of several facets rests; for a cylinder, the corners of its face."""
        record = self.record
        first = where(record.vertices > 0, record.first_vertex, self.first)
        return loop(first, first + where(record.vertices > 0, record.vertices, self.corners))

    def span(self) -> Scalar:
        """How far from its `anchor` the face may cover a point [m]."""
        furthest = Variable(0.0)
        for k in loop(self.corners):
            furthest.set(maximum(furthest.get(), norm(self.local_point(self.first + k) - self.local_point(self.first))))
        return furthest.get() + 0.03 * self.record.bound

    def covers(self, point: Array, toward: Array, size: Scalar) -> Scalar:
        """Whether the face lies under `point`, seen along `toward`. A segment counts as a narrow strip."""
        outside = Variable(-UNLIMITED)
        for start, edge in self.edges():
            beyond = where(self.corners == 2, (start - point) @ edge, -UNLIMITED)
            outside.set(maximum(outside.get(), maximum(cross(edge, toward) @ (point - start), beyond) / norm(edge)))
        return outside.get() < where(self.corners == 2, 0.02 * self.record.size[0], 1e-4 * size)

    def level_edge(self, toward: Array, nearest: Array) -> Array:
        """The direction of an edge through `nearest` that is square to `toward`, or zero."""
        found = Variable(zeros(3))
        for start, edge in self.edges():
            slack = _SQUARE * norm(edge)
            with when((abs(edge @ toward) < slack) & ((nearest - start) @ toward < slack)):
                found.set(unit(edge))
        return where(self.is_cylinder & self.is_flat, 0.0, found.get())  # a rim is curved


def build(env: Env, slot: Scalar, facets: Array, found: Array, margin: Scalar) -> None:
    """Fills a slot. `found` holds the normal and the nearest point of each core, shape (3, 3)."""
    first, second, _ = env.constants.array("hull_pairs", 3)[env.plan.contact_pair[slot]]
    scratch, (normal, on_a, on_b) = env.scratch, found
    origin = scratch.hull_frame[second, 3]
    a = _Patch(env, first, origin, facets[0], normal, on_a)
    b = _Patch(env, second, origin, facets[1], -normal, on_b)
    square_a, square_b = (patch.is_flat & (norm(cross(patch.normal, normal)) < _SQUARE) for patch in (a, b))
    normal = where(square_a, a.normal, where(square_b, -b.normal, normal))
    a.aim(normal)
    b.aim(-normal)
    scratch.contact_normal[slot] = normal
    env.plan.contact_face[slot] = where(square_a, 0, where(square_b, 1, -1))
    scratch.contact_edges[slot] = array([a.level_edge(normal, on_a), b.level_edge(-normal, on_b)])

    choice = _Choice(env, slot, a, b, normal, margin)
    choice.start_with(on_b, (on_b - on_a) @ normal)
    spans = a.span(), b.span()
    for index in repeat(POINTS):
        choice.begin(index)
        _offer_vertices(choice, a, spans[0], b, normal, Kind.FIRST_FACE)
        _offer_vertices(choice, b, spans[1], a, -normal, Kind.SECOND_FACE)
        _offer_crossings(choice, a, b, normal)
        stop_if(env.plan.contact_points[slot] == index)


class _Choice:
    """Picks one point in each pass over the candidates. Points and gaps come in as those of the cores."""

    def __init__(self, env: Env, slot: Scalar, a: Convex, b: Convex, normal: Array, margin: Scalar) -> None:
        self._env, self._slot, self._normal, self._slope = env, slot, normal, b.axes @ _TIE_BREAK
        self._radius, self._radii, self.size = b.record.radius, a.record.radius + b.record.radius, b.record.bound
        self.reach = margin + self._radii

    def start_with(self, point: Array, gap: Scalar) -> None:
        """The nearest points serve unless a corner is about as deep."""
        self._best, self._index = Variable(point @ self._slope - gap - 2e-4 * self.size), 0
        self._keep(point, gap, Kind.FIRST_FACE, self._normal, self._normal)

    def begin(self, index: Scalar) -> None:
        """Notes the sides of the figure that the points so far make."""
        scratch, slot, normal = self._env.scratch, self._slot, self._normal
        self._index, self._deepest = index, scratch.contact_gap[slot, 0] + self._radii
        p, q, r = (scratch.contact_arm[slot, where(k < index, k, 0)] for k in range(3))
        outward = normal * sign(cross(q - p, r - p) @ normal)
        self._start = p
        self._sides = [(u, unit(cross(v - u, outward))) for u, v in ((p, q), (q, r), (r, p))]
        self._best.set(where(index == 0, self._best.get(), 0.0))

    def offer(
        self, point: Array, gap: Scalar, kind: Kind, *guides: Array, counts: Callable[[], Scalar] = lambda: True
    ) -> None:
        """`counts` is a costly test, which only a point that would win takes."""
        beyond = largest((point - start) @ outward for start, outward in self._sides)
        spread = where(self._index == 1, norm(cross(point - self._start, self._normal)), beyond) - 1e-3 * self.size
        lifted = maximum(gap - self._deepest, 0.0) / (3e-3 * self.size)  # points that bear load come first
        tie_break = point @ self._slope
        score = where(self._index == 0, tie_break - gap, (spread + tie_break) / (1 + lifted))
        with when(score > self._best.get()), when(counts()):
            self._best.set(score)
            self._keep(point, gap, kind, *guides)

    def _keep(self, point: Array, gap: Scalar, kind: Kind, *guides: Array) -> None:
        scratch, plan, place = self._env.scratch, self._env.plan, (self._slot, self._index)
        scratch.contact_arm[place], scratch.contact_gap[place] = point - self._normal * self._radius, gap - self._radii
        scratch.contact_guides[place], plan.contact_kind[place] = array(guides), int(kind)
        plan.contact_points[self._slot] = self._index + 1


def _offer_vertices(choice: _Choice, face: _Patch, span: Scalar, other: _Patch, toward: Array, kind: Kind) -> None:
    facing = face.normal @ toward
    with when((face.corners != 1) & (facing > 0.1)):
        slope, height = face.normal @ other.axes / facing, (other.center - face.anchor) @ face.normal / facing
        for index in other.vertices():
            gap = height + other.local_point(index) @ slope
            with when(gap < choice.reach):
                vertex = other.point(index)
                under = vertex - toward * gap
                with when(face.is_plane | ((under - face.anchor) @ (under - face.anchor) < span * span)):
                    covered = partial(face.covers, vertex, toward, choice.size)
                    point = vertex if kind == Kind.FIRST_FACE else under
                    choice.offer(point, gap, kind, face.normal, face.normal, counts=covered)


def _offer_crossings(choice: _Choice, a: _Patch, b: _Patch, normal: Array) -> None:
    for p, u in a.edges():
        across = cross(normal, u)
        for q, v in b.edges():
            turn = across @ v
            with when(turn * turn > _PARALLEL**2 * (u @ u) * (v @ v)):
                s, t = cross(q - p, v) @ normal / turn, (p - q) @ across / turn
                gap = (q + v * t - p - u * s) @ normal
                with when((s >= 0) & (s <= 1) & (t >= 0) & (t <= 1) & (gap < choice.reach)):
                    choice.offer(q + v * t, gap, Kind.EDGES, unit(u), unit(v))
