"""A simulation's model: its records, and the long arrays that go with them."""

from dataclasses import dataclass, field

import numpy as np

from pliant.materials.material import Law
from pliant.solvers.model.records import (
    TILE,
    Body,
    Coupling,
    Dof,
    Emitter,
    Hull,
    Joint,
    Link,
    Muscle,
    Owner,
    Pad,
    Piece,
    Shape,
    Variant,
    World,
)
from pliant.solvers.model.row_records import Actuator, Anchor, Drive, Restraint, Row, Span


@dataclass
class HullGeometry:
    """The points and faces of every hull, each in its hull's own frame; and which hulls may touch."""

    points: list[np.ndarray] = field(default_factory=list)  # vertices, and the corners of faces
    planes: list[np.ndarray] = field(default_factory=list)  # of each face: its outward normal and its offset
    faces: list[tuple[int, int]] = field(default_factory=list)  # its first corner, and how many, anticlockwise
    pairs: list[tuple[int, int, int]] = field(default_factory=list)  # larger hull, smaller hull, dofs that move both
    shortlists: list[tuple[int, int]] = field(default_factory=list)  # the first of its points, and how many
    rings: list[np.ndarray] = field(default_factory=list)  # see `geometry.facets`
    boxes: list[np.ndarray] = field(default_factory=list)
    pair_friction: list[float] = field(default_factory=list)  # of each pair; mostly `BY_SHAPE`
    capacity: int = 0  # pairs that may touch at once


@dataclass
class ClothMesh:
    """The constants of `cloth_tables`, by name; and the counts that go with them."""

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)


@dataclass
class Model:
    """What environments share, and the settings that they start with."""

    world: World
    links: list[Link] = field(default_factory=lambda: [Link(parent=0)])
    dofs: list[Dof] = field(default_factory=list)
    couplings: list[Coupling] = field(default_factory=list)
    anchors: list[Anchor] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    row_entries: list[tuple[int, float]] = field(default_factory=list)  # a dof, and the constant part of its moment
    restraints: list[Restraint] = field(default_factory=list)
    drives: list[Drive] = field(default_factory=list)
    actuators: list[Actuator] = field(default_factory=list)
    owners: list[Owner] = field(default_factory=lambda: [Owner()])
    shapes: list[Shape] = field(default_factory=list)
    voxels: list[np.ndarray] = field(default_factory=list)
    hulls: list[Hull] = field(default_factory=list)
    contact: HullGeometry = field(default_factory=HullGeometry)
    laws: list[Law] = field(default_factory=list)
    bodies: list[Body] = field(default_factory=list)
    variants: list[Variant] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)
    cloth: ClothMesh = field(default_factory=ClothMesh)
    emitters: list[Emitter] = field(default_factory=list)
    likely_particles: float = 0  # with what emitters can give within the scene's duration
    muscles: list[Muscle] = field(default_factory=list)
    muscle_of: dict[int, np.ndarray] = field(default_factory=dict)  # by body and variant: each particle's muscle, or -1
    pin_of: dict[int, np.ndarray] = field(default_factory=dict)  # likewise its pin shape, or -1
    pads: list[Pad] = field(default_factory=list)
    gauges: list[Anchor] = field(default_factory=list)
    sensor_memory: int = 0  # numbers of the state that the host keeps for sensors

    @property
    def taxels(self) -> int:
        return sum(int(pad.resolution.prod()) for pad in self.pads)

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
        link.chain, link.given_mass = self.links[-1].chain + self.links[-1].depth, link.mass
        link.movable = parent.movable or (joint.dofs > 0 and not driven)
        self.links.append(link)
        self.dofs += [Dof(index, link.coordinate, armature=1e20 if driven else 0.0) for _ in range(joint.dofs)]
        for ancestor in self.ancestry(index):
            self.links[ancestor].subtree_end = index + 1
        return index

    def row_dofs(self, row: int) -> list[int]:
        """The dofs that change a row's length."""
        first = self.rows[row].entry
        return [dof for dof, _ in self.row_entries[first : first + self.rows[row].entries]]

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
