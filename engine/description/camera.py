"""A scene's `camera`."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from pliant._schema import Direction, Spec, Vector, problem

MAX_SIDE = 4096  # pixels
_LOWER = BeforeValidator(lambda x: str(x).lower())
ColorBy = Annotated[Literal["body", "speed", "stress"], _LOWER]


class Intrinsics(Spec):
    """In pixels, as OpenCV gives them: the centre of the top left pixel is (0, 0). They scale with the height."""

    fx: float = Field(ge=1)
    fy: float = Field(ge=1)
    cx: float
    cy: float
    width: int = Field(ge=1, description="of the pictures that they are for; the camera's by default")
    height: int = Field(ge=1)


class Camera(Spec):
    """A pinhole camera. What is left out is chosen so that the scene fills the picture."""

    position: Vector | None = Field(default=None, description="m")
    look_at: Vector | None = Field(default=None, description="m")
    up: Direction = (0.0, 0.0, 1.0)
    attach: str | None = Field(
        default=None, description="a rigid body's name, robot.link or robot.site; vectors are then in its frame"
    )
    fov_deg: float = Field(default=35.0, ge=1, le=170, description="from the top of the picture to the bottom")
    width: int = Field(default=640, ge=8, le=MAX_SIDE)
    height: int = Field(default=480, ge=8, le=MAX_SIDE)
    color_by: ColorBy = Field(default="body", description="stress is the Frobenius norm of the Cauchy stress")
    color_max: PositiveFloat | None = Field(
        default=None,
        description="the top of the colour scale, m/s or Pa; by default the largest 99.5th percentile so far",
    )
    shadows: bool = True
    intrinsics: Intrinsics | None = Field(default=None, description="of a real camera, in place of fov_deg")
    draw: Annotated[Literal["surfaces", "particles"], _LOWER] | None = Field(
        default=None, description="surfaces, except in the observations of a -v0 task"
    )
    samples: int | None = Field(
        default=None, ge=1, le=4, description="a pixel's colour is the mean of samples² rays; 2 in files, and else 1"
    )

    @model_validator(mode="before")
    @classmethod
    def _intrinsics_know_their_size(cls, keys: Any) -> Any:
        if not isinstance(keys, Mapping) or (given := keys.get("intrinsics")) is None:
            return keys
        given = given.tolist() if hasattr(given, "tolist") else given
        if isinstance(given, list | tuple):
            given = _from_matrix(given)
        if not isinstance(given, Mapping):
            return keys
        size = {side: keys.get(side, cls.model_fields[side].default) for side in ("width", "height")}
        return {**keys, "intrinsics": size | dict(given)}

    @model_validator(mode="after")
    def _has_a_direction(self) -> "Camera":
        if self.position is not None and self.position == self.look_at:
            raise problem("is where the camera stands. Move one of them.", "look_at")
        if self.attach and (self.position is None or self.look_at is None):
            raise problem("an attached camera needs `position` and `look_at`. Add them.", "attach")
        if (lens := self.intrinsics) and self.fov_deg != type(self).model_fields["fov_deg"].default:
            raise problem("give `fov_deg` or `intrinsics`, not both.", "fov_deg")
        if lens and not (0 <= lens.cx <= lens.width and 0 <= lens.cy <= lens.height):
            size = f"{lens.width} × {lens.height}"
            message = f"have their centre outside a picture of {size}. Give them the `width` and `height` they are for."
            raise problem(message, "intrinsics")
        return self


def projection(camera: Camera) -> tuple[float, float, float, float]:
    """The focal lengths and the centre [pixels], from the picture's top left corner.

    At another size a camera sees as much from top to bottom, and is cropped or widened about its middle.
    """
    if (lens := camera.intrinsics) is None:
        focal = camera.height / (2 * math.tan(math.radians(camera.fov_deg) / 2))
        return focal, focal, camera.width / 2, camera.height / 2
    zoom = camera.height / lens.height
    across = camera.width / 2 + (lens.cx + 0.5 - lens.width / 2) * zoom
    return lens.fx * zoom, lens.fy * zoom, across, (lens.cy + 0.5) * zoom


def _from_matrix(rows: Any) -> dict[str, Any]:
    """From K, as three rows or as ROS's nine numbers."""
    match [x for row in rows for x in (row if isinstance(row, list | tuple) else [row])]:
        case [fx, 0, cx, 0, fy, cy, 0, 0, 1]:
            return {"fx": fx, "fy": fy, "cx": cx, "cy": cy}
    raise problem("should be {fx, fy, cx, cy}, or the matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]].", "intrinsics")
