import math
from typing import Any, ClassVar

from pydantic import Field

from pliant._trace import Array, Scalar
from pliant.materials.material import Elastic, register
from pliant.materials.maths import cos, exp, log, maximum, minimum, norm, sin, where


@register
class Sand(Elastic):
    """Sand without dilatancy. It yields at √J₂ = (cohesion + p tan φ) (1 + L sin φ / 3).

    L, the sine of three times Lode's angle, is 0 in simple shear, 1 in triaxial compression and −1 in extension. The
    last two then yield near the angle φ too, as Mohr–Coulomb has it. On Drucker and Prager's cone, sand of 34° has 29°
    and 46° there, and its heaps are too flat.

    History is the logarithm of the volume by which the grains have come apart. They bear no load until they have
    closed up again, so sand does not swell as it is poured.
    """

    type: str = "sand"
    density: float = Field(1600.0, gt=0, description="kg/m³")
    friction_angle_deg: float = Field(30.0, gt=0, lt=90)
    cohesion: float = Field(0.0, ge=0, description="Pa")

    needs_svd: ClassVar[bool] = True
    flows: ClassVar[bool] = True
    flip: ClassVar[bool] = True
    granular: ClassVar[bool] = True

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        """With a `principal` of its own, a law's `history` means what it likes, so grains cannot share it."""
        super().__pydantic_init_subclass__(**options)
        if "principal" in vars(cls) and "granular" not in vars(cls):
            cls.granular = False

    def wall_friction(self, coefficient: Scalar, pressure: Scalar) -> Scalar:
        """On a shape that is rougher than itself, sand shears in a layer a few grains thick, which no grid can hold."""
        return minimum(coefficient * pressure, self.cohesion + self._friction() * pressure)

    def _angle(self) -> Scalar:
        return self.friction_angle_deg * (math.pi / 180)

    def _friction(self) -> Scalar:
        return sin(self._angle()) / cos(self._angle())

    def principal(self, stretches: Array, history: Scalar) -> tuple[Array, Array, Scalar]:
        mu, lam = self.lame()
        bulk, friction = lam + 2 * mu / 3, self._friction()
        strains = log(stretches)
        shear = strains - strains.sum() / 3
        volume = strains.sum() + history
        elastic_volume = minimum(volume, self.cohesion / (friction * bulk))
        strength = maximum(self.cohesion - friction * bulk * elastic_volume, 0.0)
        lode = -3 * math.sqrt(6) * (shear * (1 / norm(shear))).prod()
        strength = strength * (1 + lode * sin(self._angle()) / 3)
        load = math.sqrt(2) * mu * norm(shear)
        kept, parted = where(load > strength, strength / load, 1.0), volume - elastic_volume
        change = shear * (kept - 1) + (history - parted) / 3
        return stretches * exp(change), self.hencky_stress(shear * kept + elastic_volume / 3), parted
