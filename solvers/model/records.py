"""The records that a model is made of. Units are SI; quaternions are w, x, y, z.

Kernels read every number of them as they run, so changing one compiles nothing. `columns` says which are settings.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from pliant.solvers.model.columns import UNLIMITED as UNLIMITED
from pliant.solvers.model.columns import control, setting, vector
from pliant.solvers.model.row_records import Actuator, Anchor, Drive, Restraint, Row, Span

BY_SHAPE = -1.0  # in place of a coefficient of friction: each shape has its own
FACETS_KEPT = 8  # contacts of a concave shape with one other
DIRECTION_CELLS = 4  # along an edge of the cube that sorts directions, for a hull's shortlists of vertices
TILE = 32  # particles whose values interleave in memory; each body starts a new tile
CHUNK = 512  # particles of one body that a team handles together
GRID_MARGIN = 1  # nodes below the domain's origin
BLOCK = 4  # nodes along an edge of the cubes that a sparse grid is made of
MAX_BIRTHS = 4096  # particles from one emitter in one substep
MAX_SUBSTEPS = 10_000
PIECE_PARAMETERS = 7  # of a fabric, which has more than a rod
POINTS = 4  # the most contact points between two rigid shapes

_ZERO, _UNTURNED = (0.0, 0.0, 0.0), (1.0, 0.0, 0.0, 0.0)


class Joint(IntEnum):
    """What joins a link to its parent. A mount is a weld whose pose each environment may set."""

    WELD = 0
    MOUNT = 1
    HINGE = 2
    SLIDE = 3
    BALL = 4
    FREE = 5

    @property
    def coordinates(self) -> int:
        return (0, 7, 1, 1, 4, 7)[self]

    @property
    def dofs(self) -> int:
        return (0, 0, 1, 1, 3, 6)[self]


class Form(IntEnum):
    """The geometry of a shape."""

    PLANE = 0
    BOX = 1
    SPHERE = 2
    CYLINDER = 3
    CAPSULE = 4
    MESH = 5


class Surface(IntEnum):
    """What a shape does to soft material."""

    SOLID = 0
    STICKY = 1
    SINK = 2
    PIN = 3  # has no extent: it holds the particles that name it


class Mode(IntEnum):
    """What a joint's command means."""

    NONE = -1  # a force of 0, which leaves the joint to the file's actuators
    FORCE = 0
    VELOCITY = 1
    POSITION = 2


class Failure(IntEnum):
    NONE = 0
    NOT_FINITE = 1
    ESCAPED = 2
    INVERTED = 3
    TOO_FAST = 4
    OVERFLOW = 5
    TOO_STIFF = 6
    TOO_MANY_CONTACTS = 7
    TOO_MUCH_SPRAY = 8
    NOT_SOLVED = 9
    RUNAWAY = 10
    NOZZLE_OUTSIDE = 11
    BAD_SETTING = 12
    TANGLED = 13
    COLLAPSED = 14


@dataclass
class World:
    """What there is one of. Without soft material, the domain is never read."""

    dt: float
    substeps: int  # 0 for automatic
    gravity: np.ndarray = setting(_ZERO)
    lower: np.ndarray = vector(*_ZERO)
    upper: np.ndarray = vector(*_ZERO)
    origin: np.ndarray = vector(*_ZERO)  # a grid node, at `lower` or less than a cell below it
    cell_size: float = 1.0
    nodes: np.ndarray = vector(0, 0, 0)
    stencil_width: int = 3
    camera_shift: np.ndarray = setting((_ZERO, _ZERO))  # of the scene's camera, and of its target; no kernel reads it


@dataclass
class Link:
    """A frame with at most one joint. Links are in depth-first order, and link 0 is the world.

    A free joint's velocity is linear in the world's axes and angular in the link's; a ball's is in the link's.
    """

    parent: int
    joint: int = Joint.WELD
    position: np.ndarray = vector(*_ZERO)  # in the parent's frame
    orientation: np.ndarray = vector(*_UNTURNED)
    axis: np.ndarray = vector(*_ZERO)  # this, and all that follows, in the link's frame
    anchor: np.ndarray = vector(*_ZERO)
    reference: float = 0.0  # the joint position at which the link has its given pose
    mass: float = setting(0.0)
    center: np.ndarray = vector(*_ZERO)
    inertia: np.ndarray = vector(_ZERO, _ZERO, _ZERO)  # about the centre, at `given_mass`
    given_mass: float = 0.0
    scale: float = setting(1.0)  # of its `SCALED` lengths, about its origin
    by_density: float = setting(0.0)  # 1 if its mass is `mass` × `scale`³
    gravity_scale: float = 1.0
    coordinate: int = 0  # its joint's first entry in q
    dof: int = 0  # and in qd
    movable: bool = False  # whether forces can move it
    depth: int = 0  # the dofs that move it
    chain: int = 0  # where the array "chains" lists them
    subtree_end: int = 0
    external: np.ndarray = control((0.0,) * 6)  # a force at the centre and a torque, in the world's axes
    first_pad: int = 0  # the pads on it, and on the links that are welded to it
    pads: int = 0


@dataclass
class Dof:
    """One degree of freedom, and its motor. Limits and springs are for hinges and slides."""

    link: int
    coordinate: int = 0
    lower: float = -UNLIMITED
    upper: float = UNLIMITED
    armature: float = 0.0
    damping: float = 0.0
    stiffness: float = 0.0
    rest: float = 0.0
    friction: float = 0.0  # dry: a force or torque
    mode: float = control(float(Mode.NONE))
    command: float = control(0.0)
    kp: float = setting(0.0)
    kv: float = setting(0.0)
    force_range: np.ndarray = setting((-UNLIMITED, UNLIMITED))


@dataclass
class Coupling:
    """Holds follower − its reference = polynomial(leader − its reference). Both are dofs."""

    follower: int
    leader: int
    polynomial: np.ndarray = vector(*[0.0] * 5)  # the constant first


@dataclass
class Owner:
    """What the shapes of one entity share. Owner 0 is the domain's walls."""

    friction: float = setting(0.0)  # or `BY_SHAPE`


@dataclass
class Shape:
    """A shape on a link, as soft material feels it. A plane faces its +z, and cylinders and capsules lie along it."""

    link: int
    form: int
    size: np.ndarray = vector(*_ZERO)  # half the extents of its bounding box
    position: np.ndarray = vector(*_ZERO)
    orientation: np.ndarray = vector(*_UNTURNED)
    owner: int = 0
    friction: float = 0.0  # if its owner's is `BY_SHAPE`
    surface: int = Surface.SOLID
    wall: float = 0.0  # half its thickness. Kernels read 0 unless material on both sides would share nodes,
    thin_scales: np.ndarray = vector(0.0, 0.0)  # as it would between these scales
    voxel_start: int = 0  # a mesh's signed distances, on a lattice centred on the shape
    voxel_counts: np.ndarray = vector(0, 0, 0)
    voxel_size: float = 0.0


@dataclass
class Hull:
    """A shape on a link, as rigid bodies feel it: a convex core, grown by `radius`.

    A sphere's core is a point, and a capsule's a segment. A cylinder and a plane have faces but no vertices.
    A concave mesh has `facets`, which are triangles. The vertices and the face are then those of its first.
    """

    form: int
    bound: float  # the radius of its bounding sphere
    radius: float
    first_vertex: int  # in the array "hull_points"
    vertices: int
    first_face: int
    faces: int
    size: np.ndarray = vector(*_ZERO)  # half the extents of its bounding box
    link: int = 0
    owner: int = 0
    friction: float = 0.0  # if its owner's is `BY_SHAPE`
    facets: int = 0  # a power of two
    first_facet: int = 0  # in the arrays "facet_rings" and "facet_boxes", which have 3 and 2 rows for each
    shortlists: int = -1  # its first in the array "hull_shortlists", if it has many vertices
    priority: int = 0  # the friction of the higher of a pair holds; between equals, the greater friction
    position: np.ndarray = vector(*_ZERO)  # in the link's frame
    orientation: np.ndarray = vector(*_UNTURNED)


@dataclass
class Body:
    """A run of particles with one material. A particle's number in its environment is its slot."""

    first: int
    capacity: int
    law: int  # index into Model.laws
    field: int  # bodies in different velocity fields touch and part
    volume: float  # of a particle
    radius: float
    friction: float  # against other soft bodies
    parameters: np.ndarray = setting((0.0,))  # of its material; as many as the law with the most has
    first_muscle: int = 0
    tile_size: int = 0  # the numbers in one of its tiles
    tile_origin: int = 0  # where in the state a tile for slot 0 would be
    standoff: float = 1.0  # radii from a shape at which a solid's particle touches it
    first_variant: int = 0
    variants: int = 0  # with any, kernels read `volume` and `radius` from the one that the environment has
    variant: float = setting(0.0)
    sleeps: bool = False  # whether it may: see `mpm.sleep`


@dataclass
class Variant:
    """The particles of one of the shapes that a body may have."""

    volume: float
    radius: float


@dataclass
class Piece:
    """A cloth or a cable: a run of vertices with one material. `cloth_tables` has its arrays."""

    first: int
    last: int
    radius: float  # of a cable; 0 for a cloth
    spacing: float  # its typical edge, at rest
    longest_edge: float = 0.0
    measure: float = 0.0  # of its mean vertex
    friction: float = 0.0  # against all but shapes
    parameters: np.ndarray = setting((0.0,) * PIECE_PARAMETERS)


@dataclass
class Emitter:
    """A round nozzle that feeds a body. Its vectors are in the link's frame."""

    body: int
    link: int
    radius: float
    layer: int  # particles across the nozzle
    emitting: float = control(0.0)
    position: np.ndarray = control(_ZERO)
    direction: np.ndarray = control(_ZERO)
    speed: float = control(0.0)


@dataclass
class Muscle:
    fibre: np.ndarray = vector(*_ZERO)  # in the world, at rest
    activation: float = control(0.0)


@dataclass
class Pad:
    """A touch sensor: a rectangle of taxels in the xy-plane of a frame on a link."""

    link: int
    first: int  # taxel; the rest follow with y running fastest
    depth: float  # how far from its plane it feels
    is_zone: bool  # whether it feels surfaces that face any way
    position: np.ndarray = vector(*_ZERO)
    orientation: np.ndarray = vector(*_UNTURNED)
    size: np.ndarray = vector(0.0, 0.0)
    resolution: np.ndarray = vector(1, 1)


# Lengths that kernels read times their link's `scale`.
SCALED = {
    "links": ("center",),
    "shapes": ("size", "position", "wall", "voxel_size"),
    "hulls": ("size", "position", "bound", "radius"),
}
# By the name of the list in `Model`, which is also that of their count.
RECORDS: dict[str, type] = {
    "links": Link,
    "dofs": Dof,
    "couplings": Coupling,
    "owners": Owner,
    "shapes": Shape,
    "hulls": Hull,
    "bodies": Body,
    "variants": Variant,
    "pieces": Piece,
    "emitters": Emitter,
    "muscles": Muscle,
    "anchors": Anchor,
    "spans": Span,
    "rows": Row,
    "restraints": Restraint,
    "drives": Drive,
    "actuators": Actuator,
    "pads": Pad,
    "gauges": Anchor,  # where motion and load are measured
}
