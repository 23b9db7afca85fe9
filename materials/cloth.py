"""What cloth and cables are made of. `solvers/cloth/` has the equations."""

from typing import Any

from pydantic import Field, PrivateAttr, model_validator

from pliant._schema import Aside, Spec


class Thin(Spec):
    """Each `float` field is a parameter that environments may set, and differentiate, separately."""

    type: str
    damping: float = Field(5e-3, ge=0, description="Kelvin–Voigt: viscosity over stiffness, s")
    drag: float = Field(0.0, ge=0, description="of the air: force over momentum, 1/s")

    _changes: Aside = PrivateAttr(default_factory=Aside)  # If it comes from a preset: the keys that the scene gave.

    @classmethod
    def parameters(cls) -> list[str]:
        return [name for name, declared in cls.model_fields.items() if declared.annotation is float]


class Fabric(Thin):
    """A sheet without Poisson's effect. For its strain ε, with x and y along its threads, and its curvature κ, the
    energy of a square metre is

        ½ stretch (εxx² + εyy²) + 2 shear εxy² + ½ bending |κ − κ at rest|².
    """

    type: str = "fabric"
    area_density: float = Field(gt=0, description="kg/m²")
    stretch_stiffness: float = Field(gt=0, description="N/m")
    shear_stiffness: float = Field(gt=0, description="N/m; by default half the stretch stiffness, which is isotropic")
    bending_stiffness: float = Field(ge=0, description="N·m")
    thickness: float = Field(5e-4, ge=1e-5, description="for contact, m")

    @model_validator(mode="before")
    @classmethod
    def _isotropic(cls, keys: Any) -> Any:
        try:
            return {"shear_stiffness": float(keys["stretch_stiffness"]) / 2} | keys
        except (KeyError, TypeError, ValueError):  # the field's own check says what is wrong
            return keys


class Rod(Thin):
    """A round Kirchhoff rod of radius r: E A = E π r², E I = f E π r⁴ / 4 and G J = E I / (1 + ν)."""

    type: str = "rod"
    density: float = Field(1000.0, gt=0, description="kg/m³")
    youngs_modulus: float = Field(gt=0, description="Pa")
    poisson_ratio: float = Field(0.3, gt=-1, le=0.5)
    bending_factor: float = Field(1.0, gt=0, description="f: below 1 where strands slide on each other, as in a rope")


FABRIC_PRESETS: dict[str, dict[str, Any]] = {
    "cotton": {
        "type": "fabric",
        "area_density": 0.175,
        "stretch_stiffness": 1000.0,
        "shear_stiffness": 158.0,
        "bending_stiffness": 1e-5,
        "thickness": 9.75e-4,
    },
    "paper": {
        "type": "fabric",
        "area_density": 0.08,
        "stretch_stiffness": 3e5,
        "bending_stiffness": 2.5e-4,
        "thickness": 1e-4,
    },
}
ROD_PRESETS: dict[str, dict[str, Any]] = {
    "rope": {"type": "rod", "density": 860.0, "youngs_modulus": 1.5e8, "bending_factor": 0.01},
    "electric_cable": {"type": "rod", "density": 2000.0, "youngs_modulus": 5e9, "bending_factor": 6e-3},
}
