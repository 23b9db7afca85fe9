"""The things in a scene, as scenes describe them. Units are SI; quaternions are w, x, y, z."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, SerializeAsAny, model_validator

from pliant._errors import suggest
from pliant._schema import AnySlashes, Direction, Either, Quaternion, Spec, Vector, by_type, problem, spelled
from pliant.engine.geometry.shapes import AnyShape, AnySoftShape, Plane
from pliant.materials import PRESETS, Material, registry

MAX_VARIANTS = 1024
MAX_CELLS = 2**16  # along one side
_ZERO: Vector = (0.0, 0.0, 0.0)
Color = tuple[
    Annotated[float, Field(ge=0, le=1)], Annotated[float, Field(ge=0, le=1)], Annotated[float, Field(ge=0, le=1)]
]
Gain = Annotated[NonNegativeFloat | list[NonNegativeFloat], Either]


def material_from(kinds: Mapping[str, type[Spec]], presets: Mapping[str, Any]) -> Callable[[Any], Any]:
    """A validator of a preset's name; or of a mapping with a `type`, or with a `preset` and values to change."""
    return partial(_material, by_type(kinds, "material", presets), presets)


def _material(build: Callable[[Any], Any], presets: Mapping[str, Any], value: Any) -> Any:
    if isinstance(value, str):
        value = {"type": value}
    if isinstance(value, Mapping):
        key = "preset" if "preset" in value else "type"
        if preset := spelled(value.get(key), presets):
            changes = {name: item for name, item in value.items() if name != key}
            material = build(presets[preset] | changes)
            material._changes.value = set(changes)
            return material
        if key == "preset":
            raise problem(f"unknown preset {value[key]!r:.40}. {suggest(value[key], presets)}", key)
    return build(value)


AnyMaterial = Annotated[SerializeAsAny[Material], BeforeValidator(material_from(registry, PRESETS))]


class Posed(Spec):
    position: Vector = _ZERO
    orientation: Quaternion = (1.0, 0.0, 0.0, 0.0)


class Entity(Posed):
    type: str
    color: Color | None = Field(None, description="red, green and blue, for pictures")


def left_to_preset(entity: Entity, key: str) -> bool:
    """Whether an entity's material is a preset, whose value for `key` the scene did not change."""
    changes = entity.material._changes.value  # type: ignore[attr-defined]
    return changes is not None and key not in changes


class Pin(Posed):
    """Ties the particles that start inside a shape, placed in the world, to the world or to a link."""

    shape: AnyShape
    to: str | None = Field(None, description="a rigid body's name, or robot.link; the world by default")


class Soft(Entity):
    """A body of particles: a solid, sand or a liquid."""

    type: str = "soft"
    shape: AnySoftShape | None = None
    variants: list[AnySoftShape] = Field(
        [],
        max_length=MAX_VARIANTS,
        description="in place of `shape`; the first, until `set_variant` or `randomize` chooses another",
    )
    material: AnyMaterial
    velocity: Vector = _ZERO
    angular_velocity: Vector = _ZERO
    spacing: PositiveFloat | None = Field(None, description="between particles; half a cell by default")
    friction: NonNegativeFloat = Field(0.5, description="against other soft bodies")
    pins: list[Pin] = []

    @model_validator(mode="after")
    def _has_a_shape(self) -> "Soft":
        if self.shape is None and not self.variants:
            raise problem("is missing. Add it.", "shape")
        if self.shape is not None and self.variants:
            raise problem("give `shape` or `variants`, not both.", "variants")
        return self


class Rigid(Entity):
    """A rigid body: free, fixed, kinematic (it keeps the velocity that it is given) or attached to a link."""

    type: str = "rigid"
    shape: AnyShape
    velocity: Vector = _ZERO
    angular_velocity: Vector = _ZERO
    density: PositiveFloat | None = Field(None, description="1000 kg/m³ unless `mass` is given")
    mass: PositiveFloat | None = None
    friction: NonNegativeFloat = 0.5
    fixed: bool = False
    kinematic: bool = False
    attach: str | None = Field(None, description="a rigid body's name, or robot.link; the pose is then in its frame")

    @model_validator(mode="after")
    def _consistent(self) -> "Rigid":
        held = [key for key in ("fixed", "kinematic", "attach") if getattr(self, key)]
        if self.density and self.mass:
            raise problem("give `density` or `mass`, not both.", "mass")
        if len(held) > 1:
            raise problem(f"cannot be combined with `{held[0]}`. Keep one.", held[1])
        if isinstance(self.shape, Plane) and not (self.fixed or self.kinematic):
            raise problem("a plane has no mass, so it cannot be free. Add `fixed: true` or `kinematic: true`.", "shape")
        for key in ("velocity", "angular_velocity"):
            if any(getattr(self, key)) and (self.fixed or self.attach):
                raise problem("a fixed or attached body has none of its own. Use `kinematic: true`.", key)
        return self


class Reach(Spec):
    """A pose for a link, a site or an attached tool, to be met by inverse kinematics."""

    link: str
    position: Vector
    orientation: Quaternion | None = None


class Gains(Spec):
    """One number for all joints, or one for each."""

    kp: Gain | None = None
    kv: Gain | None = None
    force_limit: Gain | None = None


class Robot(Entity):
    type: str = "robot"
    model: Annotated[str, AnySlashes] = Field(description="`panda`, or the path of an MJCF or URDF file")
    attach: str | None = Field(
        None, description="a rigid body, robot.link or robot.site; the pose is then in its frame"
    )
    floating: bool = Field(False, description="frees a base that the file fixes")
    keyframe: str | None = Field(
        None,
        description="of the file: the state and controls to start with. Targets follow joints that are moved",
    )
    friction: NonNegativeFloat = 1.0
    joint_positions: Annotated[dict[str, float] | list[float], Either] = Field(
        {}, description="at the start; by name, or all in order"
    )
    start: Reach | None = Field(None, description="then moves the joints so that a link starts here")
    gains: Gains = Field(Gains(), description="in place of those of the file's actuators")
    gravity_compensation: bool = False
    file_friction: bool = Field(
        True, description="each shape has its file's friction; false if `friction` is given, and void unless that is 1"
    )

    @model_validator(mode="before")
    @classmethod
    def _friction_is_given(cls, keys: Any) -> Any:
        return {"file_friction": "friction" not in keys} | keys if isinstance(keys, dict) else keys

    @model_validator(mode="after")
    def _consistent(self) -> "Robot":
        if self.attach and self.floating:
            raise problem("cannot be combined with `attach`. Keep one.", "floating")
        return self


class Emitter(Entity):
    """A round nozzle. Its flow is π (diameter / 2)² × speed."""

    type: str = "emitter"
    material: AnyMaterial
    diameter: PositiveFloat
    direction: Direction = (0.0, 0.0, -1.0)
    speed: PositiveFloat
    capacity: int = Field(gt=0, le=2**53, description="particles")
    emitting: bool = True
    spacing: PositiveFloat | None = Field(None, description="between particles; half a cell by default")
    friction: NonNegativeFloat = Field(0.5, description="against other soft bodies")
    attach: str | None = Field(None, description="a rigid body's name, or robot.link; the pose is then in its frame")


class Sink(Entity):
    """Removes the particles that enter it. Emitters use them again."""

    type: str = "sink"
    shape: AnyShape
    attach: str | None = Field(None, description="a rigid body's name, or robot.link; the pose is then in its frame")


ENTITIES: dict[str, type[Entity]] = {
    kind.model_fields["type"].default: kind for kind in (Soft, Rigid, Robot, Emitter, Sink)
}
AnyEntity = Annotated[SerializeAsAny[Entity], BeforeValidator(by_type(ENTITIES, "entity"))]

Wall = Annotated[Literal["slip", "sticky"], BeforeValidator(lambda x: x.lower() if isinstance(x, str) else x)]
FACES = ("x-", "x+", "y-", "y+", "z-", "z+")


def _walls(value: Any) -> Any:
    walls = value if isinstance(value, Mapping) else {"default": value}
    for face in walls:
        if face not in ("default", *FACES):
            raise problem(f"unknown face. {suggest('', ('default', *FACES))}", face)
    return walls


class Domain(Spec):
    """The box that soft material lives in. Its walls hold soft material only."""

    lower: Vector
    upper: Vector
    cell_size: PositiveFloat
    walls: Annotated[dict[str, Wall], BeforeValidator(_walls)] = Field({}, description="one kind, or one for each face")
    sleep: bool | None = Field(None, description="whether solids at rest may; by default, wide beds of sand or snow")

    @model_validator(mode="after")
    def _has_room(self) -> "Domain":
        if any(high <= low for low, high in zip(self.lower, self.upper, strict=True)):
            raise problem("should be greater than `lower` along every axis.", "upper")
        cells = max(high - low for low, high in zip(self.lower, self.upper, strict=True)) / self.cell_size
        if cells > MAX_CELLS:
            message = f"gives {cells:.3g} cells along one side, past the limit of {MAX_CELLS:,}. Raise it."
            raise problem(message, "cell_size")
        if cells < 0.999:
            raise problem("is larger than the whole domain. Give it in metres.", "cell_size")
        return self

    def substeps_for(self, material: Material, dt: float) -> int:
        """The fewest in `dt` [s] at which a material is stable on this grid."""
        return max(math.ceil(min(dt / max(material.stable_substep(self.cell_size), 1e-300), 1e18) - 1e-9), 1)

    def is_sticky(self, face: str) -> bool:
        return self.walls.get(face, self.walls.get("default")) == "sticky"
