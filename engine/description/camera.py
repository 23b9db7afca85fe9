"""A scene's `camera`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from pliant._schema import Direction, Spec, Vector, problem

MAX_SIDE = 4096  # pixels
ColorBy = Annotated[Literal["body", "speed", "stress"], BeforeValidator(lambda x: str(x).lower())]


class Camera(Spec):
    """A pinhole camera. What is left out is chosen so that the scene fills the picture."""

    position: Vector | None = Field(default=None, description="m")
    look_at: Vector | None = Field(default=None, description="m")
    up: Direction = (0.0, 0.0, 1.0)
    attach: str | None = Field(
        default=None, description="a rigid body's name, or robot.link; vectors are then in its frame"
    )
    fov_deg: float = Field(default=35.0, ge=1, le=170, description="from the top of the picture to the bottom")
    width: int = Field(default=640, ge=8, le=MAX_SIDE)
    height: int = Field(default=480, ge=8, le=MAX_SIDE)
    color_by: ColorBy = "body"
    color_max: PositiveFloat | None = Field(default=None, description="the top of the colour scale, m/s or Pa")
    shadows: bool = True

    @model_validator(mode="after")
    def _has_a_direction(self) -> "Camera":
        if self.position is not None and self.position == self.look_at:
            raise problem("is where the camera stands. Move one of them.", "look_at")
        if self.attach and (self.position is None or self.look_at is None):
            raise problem("an attached camera needs `position` and `look_at`. Add them.", "attach")
        return self
