"""The entries of a scene's `sensors`."""

from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, SerializeAsAny, model_validator

from pliant._schema import Direction, Either, Vector, by_type, problem
from pliant.engine.description.entities import Posed

MAX_SIDE = 1024  # taxels or rays
_Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]


class Sensor(Posed):
    type: str
    attach: str | None = Field(None, description="a rigid body, robot.link or robot.site; the pose is in its frame")
    noise: Annotated[NonNegativeFloat | list[NonNegativeFloat], Either] = Field(
        0.0, description="a Gaussian's standard deviation: one, or one for each component"
    )
    delay: NonNegativeFloat = Field(0.0, description="s; linear between steps")
    components: ClassVar[int] = 1
    needs_link: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one environment's reading."""
        return (self.components,)

    @model_validator(mode="after")
    def _is_whole(self) -> "Sensor":
        if self.needs_link and self.attach is None:
            raise problem("is missing. Name a rigid body, robot.link or robot.site.", "attach")
        if isinstance(self.noise, list) and len(self.noise) != self.components:
            wanted = f"one number, or {self.components}" if self.components > 1 else "one number"
            raise problem(f"has {len(self.noise)} numbers. Give {wanted}.", "noise")
        return self


class Touch(Sensor):
    """A rectangle of taxels in the sensor's xy-plane. They feel the surfaces that face its +z.

    Those may be the link's own, or belong to anything welded to it. The first index of a reading is x.
    """

    type: str = "touch"
    size: tuple[PositiveFloat, PositiveFloat] = Field(description="along x and y, m")
    resolution: tuple[_Side, _Side] = (1, 1)
    depth: PositiveFloat | None = Field(
        None, description="how far from its plane it feels, m; without limit by default"
    )
    components: ClassVar[int] = 3

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.resolution, 3


class ForceTorque(Sensor):
    """The force and the torque that a link takes from its parent."""

    type: str = "force_torque"
    components: ClassVar[int] = 6


class Imu(Sensor):
    """Acceleration less gravity, and angular velocity."""

    type: str = "imu"
    components: ClassVar[int] = 6


class Ranger(Sensor):
    """What rays and height scans share."""

    max_distance: PositiveFloat = Field(100.0, le=1e6, description="what a ray reads if it meets nothing nearer, m")
    ignore: list[str] = Field([], description="entities that the rays pass through")
    needs_link: ClassVar[bool] = False


class Rays(Ranger):
    """The distance along each of some rays. They pass through the link that they are on."""

    type: str = "rays"
    directions: list[Direction] = Field([(0.0, 0.0, 1.0)], min_length=1, max_length=MAX_SIDE**2)
    origins: list[Vector] = Field([(0.0, 0.0, 0.0)], min_length=1, max_length=MAX_SIDE**2, description="m")

    @property
    def shape(self) -> tuple[int, ...]:
        return (max(len(self.directions), len(self.origins)),)

    @model_validator(mode="after")
    def _in_pairs(self) -> "Rays":
        if len({len(self.directions), len(self.origins)} - {1}) > 1:
            message = (
                f"has {len(self.origins)} points for {len(self.directions)} directions. Give one, or one for each."
            )
            raise problem(message, "origins")
        return self


class HeightScan(Ranger):
    """Distances straight down from a level grid, which follows the sensor's position and heading."""

    type: str = "height_scan"
    size: tuple[PositiveFloat, PositiveFloat] = Field(description="along x and y, m")
    resolution: tuple[_Side, _Side] = (1, 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.resolution


SENSORS: dict[str, type[Sensor]] = {
    kind.model_fields["type"].default: kind for kind in (Touch, ForceTorque, Imu, Rays, HeightScan)
}
AnySensor = Annotated[SerializeAsAny[Sensor], BeforeValidator(by_type(SENSORS, "sensor"))]
