"""Where the pins of a soft body, a cloth or a cable are, and what they are fixed to."""

from dataclasses import dataclass

import numpy as np

from pliant._schema import Place
from pliant.engine.assembly.assembly import Assembly
from pliant.engine.description.cloth import ThinBody
from pliant.engine.description.entities import Pin
from pliant.engine.geometry.shapes import Box, Capsule, Cylinder, Solid, Sphere
from pliant.engine.mechanisms.parts import rotation


@dataclass
class Region:
    link: int
    pin: Pin
    solid: Solid
    place: Place
    assembly: Assembly
    margin: float  # a part of its size; a cloth's row of vertices often lies just on a pin's edge

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Of points (..., 3) in the world."""
        return self.solid.contains(
            (points - self.pin.position) @ rotation(self.pin.orientation).as_matrix() * (1 - self.margin)
        )

    def check_holds(self, points: np.ndarray) -> np.ndarray:
        if not (held := self.holds(points)).any():
            raise self.assembly.error(
                self.place, "holds no particle. Its position is in the world; move or enlarge it."
            )
        return held


def pin_regions(assembly: Assembly, name: str, pins: list[Pin]) -> list[Region]:
    regions, margin = [], 1e-9 if isinstance(assembly.scene.entities[name], ThinBody) else 0.0
    for index, pin in enumerate(pins):
        place = ("entities", name, "pins", index)
        link = assembly.part(pin.to, *place, "to").index if pin.to else 0
        if not isinstance(pin.shape, Box | Sphere | Cylinder | Capsule):
            raise assembly.error((*place, "shape"), "should be a box, sphere, cylinder or capsule.")
        regions.append(Region(link, pin, pin.shape, place, assembly, margin))
    return regions
