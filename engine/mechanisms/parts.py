"""A tree of rigid parts, on its way from a scene or a robot file to the solver's model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pliant._errors import InputError, suggest
from pliant.engine.geometry.shapes import Plane, Solid
from pliant.solvers.model.records import BY_SHAPE, UNLIMITED, Joint, Link
from pliant.solvers.model.row_records import ANY_RANGE, Actuator, Measure, Restraint, Span


def rotation(quaternion: Any) -> Rotation:
    return Rotation.from_quat(np.roll(quaternion, -1))


def quaternion(turn: Rotation) -> np.ndarray:
    return np.roll(turn.as_quat(), 1)


@dataclass(eq=False)
class Collider:
    """A shape in its link's frame. `contype` and `conaffinity` are MuJoCo's bit masks, and `priority` is its too."""

    geometry: Solid | Plane
    position: np.ndarray = field(default_factory=lambda: np.zeros(3))
    orientation: np.ndarray = field(default_factory=lambda: np.array([1.0, 0, 0, 0]))
    contype: int = 1
    conaffinity: int = 1
    color: tuple[float, ...] | None = None
    friction: float = 1.0
    concave: bool = False  # whether rigid shapes feel any hollows of a mesh, rather than its hull
    priority: int = 0
    is_smooth: bool = False  # whether it has no friction against others that are so, as with `condim="1"`

    @property
    def meets_others(self) -> bool:
        """False if it is there only for an explicit pair."""
        return bool(self.contype or self.conaffinity)


@dataclass
class Motor:
    kp: float = 0.0
    kv: float = 0.0
    force_range: tuple[float, float] = (-UNLIMITED, UNLIMITED)


@dataclass(eq=False)
class Part:
    """One link. A body with several joints is a chain of parts, of which the last has the name and the mass."""

    link: Link
    name: str | None = None
    joint_name: str | None = None
    start: np.ndarray = field(default_factory=lambda: np.zeros(0))  # the joint's coordinates
    start_speed: np.ndarray | None = None
    dof: dict[str, float] = field(default_factory=dict)  # fields of each `Dof`
    motor: Motor = field(default_factory=Motor)
    driven: bool = False
    colliders: list[Collider] = field(default_factory=list)
    children: list["Part"] = field(default_factory=list)
    entity: str = ""
    index: int = 0  # in the model, once it is there

    @property
    def joint_names(self) -> list[str]:
        """As users see them: a ball is three joints, and a free joint is none."""
        suffixes = {Joint.HINGE: [""], Joint.SLIDE: [""], Joint.BALL: ["_x", "_y", "_z"]}
        return [f"{self.joint_name}{suffix}" for suffix in suffixes.get(Joint(self.link.joint), [])]

    def walk(self) -> list["Part"]:
        """It and all below it, depth first."""
        parts, pending = [], [self]
        while pending:
            parts.append(pending.pop())
            pending += parts[-1].children[::-1]
        return parts


@dataclass(eq=False)
class Site:
    """A frame that is fixed to a part."""

    part: Part
    position: np.ndarray = field(default_factory=lambda: np.zeros(3))
    orientation: np.ndarray = field(default_factory=lambda: np.array([1.0, 0, 0, 0]))

    @property
    def is_offset(self) -> bool:
        return bool(self.position.any() or self.orientation[1:].any())


@dataclass
class Stretch:
    """A span of a spatial tendon. `sites` will give the anchors of the fields of those names."""

    span: Span
    sites: dict[str, Site]


@dataclass(eq=False)
class Length:
    """What will be a `Row`. Its kind says which of `joints`, `sites`, `path` and `tied` it has."""

    kind: Measure
    mobility: float  # the row's least
    joints: dict[Part, float] = field(default_factory=dict)  # with their coefficients
    sites: list[Site] = field(default_factory=list)
    path: list[Stretch] = field(default_factory=list)
    tied: list["Length"] = field(default_factory=list)
    row: dict[str, Any] = field(default_factory=dict)  # more fields of the `Row`
    among: tuple[int, int] = (0, 1)  # its place among its peers, and their count
    force_range: np.ndarray = field(default_factory=lambda: np.array(ANY_RANGE))  # of all actuators on its one joint
    index: int = 0  # in the model, once it is there


@dataclass
class FileActuator:
    name: str
    length: Length
    record: Actuator
    start: float = 0.0  # its activation
    index: int = 0  # in the model, once it is there


@dataclass
class FileSensor:
    kind: str  # its tag in MJCF
    site: Site | None = None
    size: np.ndarray = field(default_factory=lambda: np.zeros(3))  # half the extents of the site
    cutoff: float = 0.0
    delay: float = 0.0


@dataclass
class Keyframe:
    """Joints' coordinates and speeds; mocap bodies' poses; and a control and an activation for each actuator."""

    positions: dict[Part, np.ndarray] = field(default_factory=dict)
    speeds: dict[Part, np.ndarray] = field(default_factory=dict)
    poses: dict[Part, np.ndarray] = field(default_factory=dict)
    controls: list[float] = field(default_factory=list)
    activations: list[float] = field(default_factory=list)


@dataclass
class Mechanism:
    """An entity's parts: trees that hang from the world. The first is its base."""

    roots: list[Part]
    couplings: list[tuple[Part, Part, np.ndarray]] = field(default_factory=list)  # follower, leader, polynomial
    excluded: list[tuple[Part, Part]] = field(default_factory=list)  # pairs that never collide
    pairs: dict[frozenset[Collider], float] = field(default_factory=dict)  # that always may; with their friction
    parts: list[Part] = field(default_factory=list)  # its own, in the order of its file
    sites: dict[str, Site] = field(default_factory=dict)
    lengths: list[Length] = field(default_factory=list)
    restraints: list[tuple[Length, Restraint]] = field(default_factory=list)
    actuators: list[FileActuator] = field(default_factory=list)
    no_actuation: str = ""  # why its actuators take no controls, if they do not
    keyframes: dict[str, Keyframe] = field(default_factory=dict)
    sensors: dict[str, FileSensor] = field(default_factory=dict)

    @property
    def base(self) -> Part:
        """The first floating body, if there is one."""
        return self.roots[min(1, len(self.roots) - 1)]

    @property
    def friction(self) -> float:
        """What its file gives all its shapes alike, or else `BY_SHAPE`."""
        shapes = [collider for part in self.parts for collider in part.colliders]
        values = {shape.friction for shape in shapes} or {1.0}
        is_plain = not self.pairs and not any(shape.priority or shape.is_smooth for shape in shapes)
        return values.pop() if is_plain and len(values) == 1 else BY_SHAPE

    def check_actuated(self, entity: str) -> None:
        if self.no_actuation or not self.actuators:
            reason = self.no_actuation or "its file has no actuators"
            raise InputError(f"{entity!r} cannot be actuated: {reason}. Use `control`.")

    def pushed_part(self, entity: str, link: str | None) -> Part:
        """The link that is to take an external force, or else the base. Refuses one that no force can move."""
        links = {part.name: part for part in self.parts if part.name}
        part = self.base if link is None else link_named(link, links, entity)
        if link is None and not part.name:
            raise InputError(f"{entity!r} has no floating base. Name the link that takes the force.")
        if not part.link.movable:
            what = f"Link {link!r} of {entity!r}" if link else repr(entity)
            advice = "Free it" if part.name == entity else "Name a link that moves"
            raise InputError(f"{what} is held in place, or kinematic, so a force would not move it. {advice}.")
        return part

    def frames(self) -> dict[str, Site]:
        """Its links and sites, by name. A site that has a link's name is "site:name"."""
        links = {part.name: Site(part) for part in self.parts if part.name}
        return links | {f"site:{name}" if name in links else name: site for name, site in self.sites.items()}


def link_named(name: str, links: dict[str, Part], entity: str) -> Part:
    if not isinstance(name, str) or name not in links:
        raise InputError(f"{entity!r} has no link {name!r}. {suggest(name, links)}")
    return links[name]
