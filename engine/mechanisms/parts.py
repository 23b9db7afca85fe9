"""A tree of rigid parts, on its way from a scene or a robot file to the solver's model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pliant.engine.geometry.shapes import Plane, Solid
from pliant.solvers.model.records import UNLIMITED, Joint, Link


def rotation(quaternion: Any) -> Rotation:
    return Rotation.from_quat(np.roll(quaternion, -1))


def quaternion(turn: Rotation) -> np.ndarray:
    return np.roll(turn.as_quat(), 1)


@dataclass
class Collider:
    """A shape in its link's frame. `contype` and `conaffinity` are MuJoCo's bit masks."""

    geometry: Solid | Plane
    position: np.ndarray = field(default_factory=lambda: np.zeros(3))
    orientation: np.ndarray = field(default_factory=lambda: np.array([1.0, 0, 0, 0]))
    contype: int = 1
    conaffinity: int = 1
    color: tuple[float, ...] | None = None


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


@dataclass
class Mechanism:
    """An entity's parts: trees that hang from the world. The first is its base."""

    roots: list[Part]
    couplings: list[tuple[Part, Part, np.ndarray]] = field(default_factory=list)  # follower, leader, polynomial
    excluded: list[tuple[Part, Part]] = field(default_factory=list)  # pairs that never collide
    parts: list[Part] = field(default_factory=list)  # its own, in the order of its file
