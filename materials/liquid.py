import inspect
import math
from typing import ClassVar

from pydantic import Field, model_validator

from pliant._schema import problem
from pliant._trace import Array, Scalar
from pliant.materials.deformation import Deformation
from pliant.materials.material import Material, register
from pliant.materials.maths import IDENTITY, maximum, minimum, sqrt

_SLOW_DIFFUSION = 2.5  # [s] across a cell


@register
class Liquid(Material):
    """A Newtonian liquid, whose stresses are implicit: neither its stiffness nor its viscosity limits the substep.

    A subclass with a `stress` of its own, or with `carries` or `needs_svd`, is integrated explicitly. Both then limit
    its substep, it has no surface tension, and it loses volume when shaken.
    """

    type: str = "liquid"
    bulk_modulus: float = Field(gt=0, description="Pa")
    viscosity: float = Field(0.0, ge=0, description="Pa·s")
    surface_tension: float = Field(0.0, ge=0, description="N/m")

    flows: ClassVar[bool] = True
    volume_only: ClassVar[bool] = True

    @model_validator(mode="after")
    def _tension_needs_the_solve(self) -> "Liquid":
        subclasses = [kind for kind in type(self).__mro__ if kind not in Liquid.__mro__]
        is_its_own = any("surface_tension" in inspect.get_annotations(kind) for kind in subclasses)
        if self.surface_tension and not (self.is_projected() or is_its_own):
            raise problem("is not available to a liquid that is integrated explicitly. Set it to 0.", "surface_tension")
        return self

    @classmethod
    def is_projected(cls) -> bool:
        return cls.stress is Liquid.stress and cls.volume_only and not (cls.needs_svd or cls.carries)

    def stiffness(self) -> Scalar:
        return 3 * self.bulk_modulus

    def shear_viscosity(self) -> Scalar:
        return self.viscosity

    def explicit_viscosity(self, cell_size: Scalar) -> Scalar:
        """The part that P2G takes [Pa·s]. It is all of water's, whose solve is then for pressure alone."""
        return minimum(self.shear_viscosity(), self.density * cell_size * cell_size / _SLOW_DIFFUSION)

    def stable_substep(self, cell_size: Scalar) -> Scalar:
        """That of the shortest capillary wave (Brackbill, Kothe and Zemach 1992)."""
        if not self.is_projected():
            return super().stable_substep(cell_size)
        capillary = sqrt(self.density * cell_size**3 / (4 * math.pi * maximum(self.surface_tension, 1e-12)))
        is_valid = (self.bulk_modulus > 0) & (self.shear_viscosity() >= 0) & (self.surface_tension >= 0)
        return minimum(capillary, _SLOW_DIFFUSION / 8) * is_valid

    def stress(self, deformation: Deformation) -> Array:
        return IDENTITY * (self.bulk_modulus * (deformation.J - 1))
