"""Shapes as scenes describe them. Each is centred on its entity's position; lengths are in metres."""

import math
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, SerializeAsAny, model_validator

from pliant._schema import AnySlashes, Either, Spec, Vector, by_type, problem
from pliant.solvers.model.records import Form


class Solid:
    """A shape with an inside."""

    form: ClassVar[Form]

    def half_extents(self) -> np.ndarray:
        raise NotImplementedError

    def volume(self) -> float:
        raise NotImplementedError

    def unit_inertia(self) -> np.ndarray:
        """About the centre of mass, for a mass of 1 kg: shape (3, 3)."""
        raise NotImplementedError

    def center_of_mass(self) -> np.ndarray:
        return np.zeros(3)

    def contains(self, points: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def inside(self, axes: list[np.ndarray]) -> np.ndarray:
        """Which points of an evenly spaced lattice are inside: shape (x, y, z)."""
        return self.contains(np.stack(np.meshgrid(*axes, indexing="ij"), -1))

    def reach(self, directions: np.ndarray) -> np.ndarray:
        """How far the shape extends along each of some unit vectors, shape (n, 3)."""
        raise NotImplementedError

    def wall_thickness(self) -> float:
        """If it is much wider than it is thick, the thickness; otherwise infinity."""
        thickness, width, _ = np.sort(2 * self.half_extents())
        return float(thickness) if width > 3 * thickness else math.inf

    def surface(self) -> Any:
        """A `trimesh.Trimesh` of it."""
        raise NotImplementedError


class Box(Spec, Solid):
    type: str = "box"
    size: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    form: ClassVar[Form] = Form.BOX

    def half_extents(self) -> np.ndarray:
        return np.array(self.size) / 2

    def volume(self) -> float:
        return math.prod(self.size)

    def unit_inertia(self) -> np.ndarray:
        squares = np.square(self.size)
        return np.diag(squares.sum() - squares) / 12

    def contains(self, points: np.ndarray) -> np.ndarray:
        return np.asarray((np.abs(points) <= self.half_extents()).all(-1))

    def reach(self, directions: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(directions) @ self.half_extents())

    def surface(self) -> Any:
        return _creation().box(self.size)


class Sphere(Spec, Solid):
    type: str = "sphere"
    radius: PositiveFloat
    form: ClassVar[Form] = Form.SPHERE

    def half_extents(self) -> np.ndarray:
        return np.full(3, self.radius)

    def volume(self) -> float:
        return 4 / 3 * math.pi * self.radius**3

    def unit_inertia(self) -> np.ndarray:
        return np.eye(3) * 0.4 * self.radius**2

    def contains(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(points, axis=-1) <= self.radius)

    def reach(self, directions: np.ndarray) -> np.ndarray:
        return np.full(len(directions), self.radius)

    def surface(self) -> Any:
        return _creation().icosphere(3, self.radius)


class Cylinder(Spec, Solid):
    """Along z."""

    type: str = "cylinder"
    radius: PositiveFloat
    height: PositiveFloat
    form: ClassVar[Form] = Form.CYLINDER

    def half_extents(self) -> np.ndarray:
        return np.array([self.radius, self.radius, self.height / 2])

    def volume(self) -> float:
        return math.pi * self.radius**2 * self.height

    def unit_inertia(self) -> np.ndarray:
        across = self.radius**2 / 4 + self.height**2 / 12
        return np.diag([across, across, self.radius**2 / 2])

    def contains(self, points: np.ndarray) -> np.ndarray:
        within = np.linalg.norm(points[..., :2], axis=-1) <= self.radius
        return np.asarray(within & (np.abs(points[..., 2]) <= self.height / 2))

    def reach(self, directions: np.ndarray) -> np.ndarray:
        across = np.linalg.norm(directions[:, :2], axis=1)
        return np.asarray(self.radius * across + self.height / 2 * np.abs(directions[:, 2]))

    def surface(self) -> Any:
        return _creation().cylinder(self.radius, self.height, sections=48)


class Capsule(Spec, Solid):
    """Along z. `height` is that of the straight part, between the centres of the caps."""

    type: str = "capsule"
    radius: PositiveFloat
    height: PositiveFloat
    form: ClassVar[Form] = Form.CAPSULE

    def half_extents(self) -> np.ndarray:
        return np.array([self.radius, self.radius, self.height / 2 + self.radius])

    def volume(self) -> float:
        return math.pi * self.radius**2 * (self.height + 4 / 3 * self.radius)

    def unit_inertia(self) -> np.ndarray:
        r, h = self.radius, self.height
        tube = h / (h + 4 / 3 * r)
        across = tube * (r**2 / 4 + h**2 / 12) + (1 - tube) * (0.4 * r**2 + h**2 / 4 + 3 / 8 * h * r)
        return np.diag([across, across, (0.5 * tube + 0.4 * (1 - tube)) * r**2])

    def contains(self, points: np.ndarray) -> np.ndarray:
        beyond = np.maximum(np.abs(points[..., 2]) - self.height / 2, 0)
        return np.asarray(np.hypot(np.linalg.norm(points[..., :2], axis=-1), beyond) <= self.radius)

    def reach(self, directions: np.ndarray) -> np.ndarray:
        return np.asarray(self.radius + self.height / 2 * np.abs(directions[:, 2]))

    def surface(self) -> Any:
        return _creation().capsule(self.height, self.radius, count=[16, 24])


class Plane(Spec):
    """All that lies below z = 0."""

    type: str = "plane"
    form: ClassVar[Form] = Form.PLANE


class Mesh(Spec):
    """An OBJ, STL, PLY, OFF, glTF or COLLADA file. A rigid one may be concave, or an open shell.

    Where its parts overlap, the mass counts that once. Without a `scale`, one over 10 m is refused as in millimetres.
    """

    type: str = "mesh"
    path: Annotated[Path, AnySlashes] = Field(description="relative to the scene file")
    scale: Annotated[PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat], Either] | None = Field(
        None, description="metres per file unit, along the file's axes; 1 by default, or a COLLADA file's own unit"
    )
    centered: bool = Field(True, description="centre its bounding box on the position, rather than the file's origin")
    thickness: PositiveFloat = Field(1e-3, description="given to an open shell")
    up: Literal["y", "z"] | None = Field(None, description="the file's axis that points up; glTF defines it as y")
    convex: bool = Field(False, description="rigid bodies feel its convex hull, which is quicker")


class Heightfield(Spec):
    """Ground whose heights are given on a grid, centred on the position. The first index, or an image's row, is x."""

    type: str = "heightfield"
    size: tuple[PositiveFloat, PositiveFloat] = Field(description="along x and y")
    heights: list[list[float]] | None = None
    path: Annotated[Path, AnySlashes] | None = Field(None, description="an image or an .npy file, in place of heights")
    scale: PositiveFloat = Field(1.0, description="metres per unit of height; white is 1")

    @model_validator(mode="after")
    def _has_a_grid(self) -> "Heightfield":
        if (self.heights is None) == (self.path is None):
            raise problem("give either `heights` or `path`.")
        rows = self.heights
        if rows is not None and (len(rows) < 2 or len(rows[0]) < 2 or len(set(map(len, rows))) > 1):
            raise problem("should be two or more rows of the same length, which is two or more.", "heights")
        return self


class Points(Spec):
    """A scan for a soft body: points that fill an object, or that cover its surface."""

    type: str = "points"
    path: Annotated[Path, AnySlashes] | None = Field(None, description="a PLY, .npy, .xyz or .csv file")
    positions: list[Vector] | None = Field(None, description="in place of a file")
    scale: PositiveFloat | None = Field(None, description="metres per unit; 1 by default")
    centered: bool | None = Field(None, description="centre its bounding box on the position; by default, a file's")
    up: Literal["y", "z"] = "z"
    fills: bool | None = Field(None, description="whether the points fill the object; by default they show which")

    @model_validator(mode="after")
    def _has_points(self) -> "Points":
        if (self.positions is None) == (self.path is None):
            raise problem("give either `positions` or `path`.")
        return self


SHAPES: dict[str, type[Spec]] = {
    kind.model_fields["type"].default: kind for kind in (Box, Sphere, Cylinder, Capsule, Plane, Mesh, Heightfield)
}
AnyShape = Annotated[SerializeAsAny[Spec], BeforeValidator(by_type(SHAPES, "shape"))]
SOFT_SHAPES = SHAPES | {"points": Points}
AnySoftShape = Annotated[SerializeAsAny[Spec], BeforeValidator(by_type(SOFT_SHAPES, "shape"))]


def lattice_counts(solid: Solid, spacing: float) -> np.ndarray:
    counts: np.ndarray = np.maximum(np.rint(2 * solid.half_extents() / spacing), 1)
    return counts


def fill(solid: Solid, spacing: float) -> tuple[np.ndarray, float]:
    """Points inside, on a lattice stretched to end half a step from the bounding box; and its shortest step."""
    counts = lattice_counts(solid, spacing)
    steps = 2 * solid.half_extents() / counts
    axes = [(np.arange(count) - (count - 1) / 2) * step for count, step in zip(counts, steps, strict=True)]
    chosen = np.nonzero(solid.inside(axes))
    return np.stack([axis[index] for axis, index in zip(axes, chosen, strict=True)], 1), float(steps.min())


def _creation() -> Any:
    import trimesh  # slow to import, and many scenes never need it

    return trimesh.creation
