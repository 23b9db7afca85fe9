"""The entries of a scene's `randomize`: ranges to draw from at each reset."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter, WrapValidator, model_validator

from pliant._schema import Spec, Vector, problem

CAMERA = "camera"  # the key of the camera's ranges, unless an entity has that name
EVERY_JOINT = "*"


def _ends(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    if len(value) != 2:
        raise problem(f"should be [low, high], but has {len(value)} items.")
    return {"low": value[0], "high": value[1]}


class Range(Spec):
    """Uniform between two numbers. `[low, high]` is short for it."""

    low: float
    high: float
    log: bool = Field(default=False, description="uniform in the logarithm")

    @model_validator(mode="after")
    def _in_order(self) -> "Range":
        if self.high < self.low:
            raise problem(f"runs from {self.low:g} down to {self.high:g}. Put the lower number first.")
        if self.log and self.low <= 0:
            raise problem("should be above 0 when `log` is true.", "low")
        return self


class VectorRange(Spec):
    """Uniform in a box. `[[x, y, z], [x, y, z]]` is short for it."""

    low: Vector
    high: Vector

    @model_validator(mode="after")
    def _in_order(self) -> "VectorRange":
        if any(high < low for low, high in zip(self.low, self.high, strict=True)):
            raise problem(f"runs from {list(self.low)} to {list(self.high)}. Put the lower numbers first.")
        return self


AnyRange = Annotated[Range, BeforeValidator(_ends, json_schema_input_type=Range | tuple[float, float])]
AnyBox = Annotated[VectorRange, BeforeValidator(_ends, json_schema_input_type=VectorRange | tuple[Vector, Vector])]


def _one_or_by_name(value: Any, validate: Callable[[Any], Any]) -> Any:
    """A mapping is by joint unless it is a range itself."""
    is_by_name = isinstance(value, Mapping) and not value.keys() & Range.model_fields.keys()
    return validate(value) if is_by_name else {EVERY_JOINT: TypeAdapter(AnyRange).validate_python(value)}


_ByJoint = Annotated[
    dict[str, AnyRange], WrapValidator(_one_or_by_name, json_schema_input_type=AnyRange | dict[str, AnyRange])
]


class GainRanges(Spec):
    """Each is one range, from which every joint draws its own; or ranges by joint name."""

    kp: _ByJoint = {}
    kv: _ByJoint = {}
    force_limit: _ByJoint = {}


class Ranges(Spec):
    """What to draw for one entity, or the camera. Each takes the place of its own value, except turns and factors."""

    position: AnyBox | None = Field(default=None, description="m")
    rotation_deg: AnyBox | None = Field(default=None, description="further turns about the world's x, then y, then z")
    velocity: AnyBox | None = Field(default=None, description="m/s")
    friction: AnyRange | None = None
    mass: AnyRange | None = Field(default=None, description="of a rigid body, kg; its inertia scales with it")
    joint_positions: dict[str, AnyRange] = Field(default={}, description="by joint name")
    material: dict[str, AnyRange] = Field(default={}, description="by parameter name")
    scale: AnyRange | None = Field(default=None, description="times a rigid body's size; leave room for the largest")
    variant: AnyRange | None = Field(default=None, description="the numbers of the first and the last, from 0")
    link_mass: dict[str, AnyRange] = Field(default={}, description="kg, by link name")
    mass_factor: AnyRange | None = Field(default=None, description="times each link's mass; each draws its own")
    gains: GainRanges | None = None
    gain_factor: AnyRange | None = Field(default=None, description="times each joint's kp, and its kv")
    look_at: AnyBox | None = Field(default=None, description="of the camera, and of any other with its pose, m")
