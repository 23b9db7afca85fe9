"""Constitutive laws. A new one is a file, and a line here."""

from pliant.materials.cloth import Fabric, Rod
from pliant.materials.corotated import Corotated
from pliant.materials.deformation import Deformation
from pliant.materials.liquid import Liquid
from pliant.materials.material import Elastic, Material, register, registry
from pliant.materials.muscle import Muscle, MuscleGroup
from pliant.materials.neo_hookean import NeoHookean
from pliant.materials.presets import PRESETS
from pliant.materials.probe import evaluate, listing
from pliant.materials.sand import Sand
from pliant.materials.snow import Snow
from pliant.materials.von_mises import VonMises

__all__ = [
    "PRESETS",
    "Corotated",
    "Deformation",
    "Elastic",
    "Fabric",
    "Liquid",
    "Material",
    "Muscle",
    "MuscleGroup",
    "NeoHookean",
    "Rod",
    "Sand",
    "Snow",
    "VonMises",
    "evaluate",
    "listing",
    "register",
    "registry",
]
