from typing import ClassVar

import numpy as np
from pydantic import Field

from pliant._schema import Direction, Spec, Vector
from pliant._trace import Array, Scalar
from pliant.materials.deformation import Deformation
from pliant.materials.material import register
from pliant.materials.neo_hookean import NeoHookean


class MuscleGroup(Spec):
    """A box of a body that one activation drives. It is given in the body's frame [m]; the last match wins."""

    lower: Vector
    upper: Vector
    fibre: Direction | None = Field(None, description="default: the material's")


@register
class Muscle(NeoHookean):
    """Neo-Hookean tissue whose fibres pull when activation is positive, and push when it is negative."""

    type: str = "muscle"
    active_stress: float = Field(2e4, ge=0, description="fibre stress at activation 1, Pa")
    fibre: Direction = Field((0.0, 0.0, 1.0), description="in the body's frame")
    groups: list[MuscleGroup] = Field([], description="default: the whole body is one group")

    _placement: ClassVar[tuple[str, ...]] = ("fibre", "groups")

    def stiffness(self) -> Scalar:
        return super().stiffness() + 2 * self.active_stress

    def stress(self, deformation: Deformation) -> Array:
        fibre = deformation.F @ deformation.fibre
        return super().stress(deformation) + np.outer(fibre, fibre) * (self.active_stress * deformation.activation)
