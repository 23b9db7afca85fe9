"""Cloth and cables, as scenes describe them."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, SerializeAsAny, model_validator

from pliant._schema import Spec, Vector, by_type, problem
from pliant.engine.description.entities import ENTITIES, Entity, Pin, material_from
from pliant.engine.geometry.shapes import Box, Capsule, Cylinder, Mesh, Sphere
from pliant.materials.cloth import FABRIC_PRESETS, ROD_PRESETS, Fabric, Rod, Thin

MAX_VERTICES = 250_000  # of all the cloth and cables of a scene


class Sheet(Spec):
    """A rectangle in the xy-plane, whose threads run along x and y."""

    type: str = "sheet"
    size: tuple[PositiveFloat, PositiveFloat]


CLOTH_SHAPES: dict[str, type[Spec]] = {
    kind.model_fields["type"].default: kind for kind in (Sheet, Mesh, Box, Sphere, Cylinder, Capsule)
}


class ThinBody(Entity):
    material: Thin
    velocity: Vector = (0.0, 0.0, 0.0)
    angular_velocity: Vector = (0.0, 0.0, 0.0)
    spacing: PositiveFloat | None = Field(None, description="between vertices")
    friction: NonNegativeFloat = Field(0.5, description="against itself, other cloth and cables, and soft bodies")
    pins: list[Pin] = []


class Cloth(ThinBody):
    """A sheet, or the surface of a mesh or a shape. It is at rest as it is given."""

    type: str = "cloth"
    shape: Annotated[SerializeAsAny[Spec], BeforeValidator(by_type(CLOTH_SHAPES, "cloth shape"))]
    material: Annotated[Fabric, BeforeValidator(material_from({"fabric": Fabric}, FABRIC_PRESETS))]

    @model_validator(mode="after")
    def _has_one_thickness(self) -> "Cloth":
        if isinstance(self.shape, Mesh) and self.shape.thickness != Mesh.model_fields["thickness"].default:
            raise problem("is for rigid shells. Give a cloth's `thickness` in its material.", "shape", "thickness")
        return self


class Cable(ThinBody):
    """A round cable along a polyline."""

    type: str = "cable"
    points: list[Vector] = Field(min_length=2, max_length=MAX_VERTICES)
    radius: float = Field(ge=1e-5)
    material: Annotated[Rod, BeforeValidator(material_from({"rod": Rod}, ROD_PRESETS))]
    rest_shape: Literal["straight", "points"] = "straight"


ENTITIES.update(cloth=Cloth, cable=Cable)
