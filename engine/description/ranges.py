"""The entries of a scene's `randomize`: ranges to draw from at each reset."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from pliant._schema import Spec, Vector, problem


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


class Ranges(Spec):
    """What to draw for one entity. Each takes the place of the entity's own value, except `rotation_deg`."""

    position: AnyBox | None = Field(default=None, description="m")
    rotation_deg: AnyBox | None = Field(default=None, description="further turns about the world's x, then y, then z")
    velocity: AnyBox | None = Field(default=None, description="m/s")
    friction: AnyRange | None = None
    mass: AnyRange | None = Field(default=None, description="kg")
    joint_positions: dict[str, AnyRange] = Field(default={}, description="by joint name")
    material: dict[str, AnyRange] = Field(default={}, description="by parameter name")
