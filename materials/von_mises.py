from typing import ClassVar

from pydantic import Field

from pliant._trace import Array, Scalar
from pliant.materials.material import Elastic, register
from pliant.materials.maths import exp, log, maximum, norm

_UNIAXIAL = 1.5**0.5  # von Mises stress over the norm of the stress deviator


@register
class VonMises(Elastic):
    """Hencky elasticity with von Mises plasticity, for dough, clay and metal. History is the plastic strain."""

    type: str = "von_mises"
    yield_stress: float = Field(gt=0, description="uniaxial, Pa")
    hardening: float = Field(0.0, ge=0, description="rise of the yield stress with plastic strain, Pa")

    needs_svd: ClassVar[bool] = True

    def principal(self, stretches: Array, history: Scalar) -> tuple[Array, Array, Scalar]:
        mu, _ = self.lame()
        strains = log(stretches)
        shear = strains - strains.sum() / 3
        excess = 2 * mu * _UNIAXIAL * norm(shear) - (self.yield_stress + self.hardening * history)
        flow = maximum(0.0, excess) / (3 * mu + self.hardening)
        change = shear * (-_UNIAXIAL * flow / norm(shear))
        return stretches * exp(change), self.hencky_stress(strains + change), history + flow
