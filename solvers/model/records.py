"""What stays fixed during a simulation, as plain records. Units are SI; quaternions are w, x, y, z."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from pliant.materials import Material
from pliant.solvers.model.hulls import Geometry

UNLIMITED = 1e30  # in place of infinity, which fast arithmetic assumes away
TILE = 32  # particles whose values interleave in memory; each body starts a new tile
CHUNK = 512  # particles of one body that a team handles together


def _zeros(*shape: int) -> np.ndarray:
    return field(default_factory=lambda: np.zeros(shape))


def _unturned() -> np.ndarray:
    return field(default_factory=lambda: np.array([1.0, 0, 0, 0]))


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


@dataclass
class Link:
    """A frame with at most one joint. Links are in depth-first order, and link 0 is the world.

    A free joint's velocity is linear in the world's axes and angular in the link's; a ball's is in the link's.
    """

    parent: int
    joint: int = Joint.WELD
    position: np.ndarray = _zeros(3)  # in the parent's frame
    orientation: np.ndarray = _unturned()
    axis: np.ndarray = _zeros(3)  # this, and all that follows, in the link's frame
    anchor: np.ndarray = _zeros(3)
    reference: float = 0.0  # the joint position at which the link has its given pose
    mass: float = 0.0
    center: np.ndarray = _zeros(3)
    inertia: np.ndarray = _zeros(3, 3)  # about the centre
    gravity_scale: float = 1.0
    coordinate: int = 0  # its joint's first entry in q
    dof: int = 0  # and in qd
    movable: bool = False  # whether forces can move it
    depth: int = 0  # the dofs that move it
    subtree_end: int = 0


@dataclass
class Dof:
    """One degree of freedom. Limits and springs are for hinges and slides."""

    link: int
    coordinate: int = 0
    lower: float = -UNLIMITED
    upper: float = UNLIMITED
    armature: float = 0.0
    damping: float = 0.0
    stiffness: float = 0.0
    rest: float = 0.0
    friction: float = 0.0  # dry: a force or torque


@dataclass
class Coupling:
    """Holds follower − its reference = polynomial(leader − its reference). Both are dofs."""

    follower: int
    leader: int
    polynomial: np.ndarray  # 5 coefficients, the constant first


@dataclass
class Shape:
    """A shape on a link. A plane faces its +z, and cylinders and capsules lie along it."""

    link: int
    form: int
    size: np.ndarray = _zeros(3)  # half the extents of its bounding box
    position: np.ndarray = _zeros(3)
    orientation: np.ndarray = _unturned()
    owner: int = 0  # its entry in the friction settings; entry 0 is the walls'
    surface: int = Surface.SOLID
    wall: float = 0.0  # half its thickness, if it is thin enough that material on both sides would share nodes
    voxel_start: int = 0  # a mesh's signed distances, on a lattice centred on the shape
    voxel_counts: np.ndarray = field(default_factory=lambda: np.zeros(3, dtype=int))
    voxel_size: float = 0.0


@dataclass
class Body:
    """A run of particles with one material."""

    first: int
    capacity: int
    law: int  # index into Model.laws
    field: int  # bodies in different velocity fields touch and part
    volume: float  # of a particle
    radius: float
    friction: float  # against other soft bodies
    first_muscle: int = 0


@dataclass
class Emitter:
    """A round nozzle that feeds a body."""

    body: int
    link: int
    radius: float
    layer: int  # particles across the nozzle


@dataclass
class Muscle:
    fibre: np.ndarray  # in the world, at rest


@dataclass
class Domain:
    lower: np.ndarray
    upper: np.ndarray
    cell_size: float
    origin: np.ndarray  # a grid node, at `lower` or less than a cell below it


@dataclass
class Model:
    """Everything that environments share. `substeps` is None for automatic."""

    dt: float
    substeps: int | None
    links: list[Link] = field(default_factory=lambda: [Link(parent=0)])
    dofs: list[Dof] = field(default_factory=list)
    couplings: list[Coupling] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    voxels: list[np.ndarray] = field(default_factory=list)
    contact: Geometry = field(default_factory=Geometry)
    owners: int = 1
    domain: Domain | None = None
    laws: list[type[Material]] = field(default_factory=list)
    bodies: list[Body] = field(default_factory=list)
    emitters: list[Emitter] = field(default_factory=list)
    likely_particles: float = 0  # with what emitters can give within the scene's duration
    muscles: list[Muscle] = field(default_factory=list)
    muscle_of: dict[int, np.ndarray] = field(default_factory=dict)  # by body: each particle's muscle, or -1
    pin_of: dict[int, np.ndarray] = field(default_factory=dict)  # by body: each particle's pin shape, or -1

    @property
    def coordinates(self) -> int:
        return sum(Joint(link.joint).coordinates for link in self.links)

    @property
    def particle_slots(self) -> int:
        return sum(-(-body.capacity // TILE) * TILE for body in self.bodies)

    def add_link(self, link: Link, driven: bool = False) -> int:
        """Appends a link and its dofs. Forces do not move a `driven` joint."""
        index, parent, joint = len(self.links), self.links[link.parent], Joint(link.joint)
        link.coordinate, link.dof, link.depth = self.coordinates, len(self.dofs), parent.depth + joint.dofs
        link.movable = parent.movable or (joint.dofs > 0 and not driven)
        self.links.append(link)
        self.dofs += [Dof(index, link.coordinate, armature=1e20 if driven else 0.0) for _ in range(joint.dofs)]
        for ancestor in self.ancestry(index):
            self.links[ancestor].subtree_end = index + 1
        return index

    def ancestry(self, link: int) -> list[int]:
        """The links from the world's child down to `link`."""
        path = []
        while link:
            path.append(link)
            link = self.links[link].parent
        return path[::-1]

    def chain(self, link: int) -> list[int]:
        """The dofs that move a link, the root's first."""
        return [self.links[k].dof + d for k in self.ancestry(link) for d in range(Joint(self.links[k].joint).dofs)]
