"""The parts of a scene file as Python classes. Each takes the file's keys, and may stand wherever its mapping may."""

from pliant.engine.description.atoms import Atoms
from pliant.engine.description.cloth import Cable, Cloth, Sheet
from pliant.engine.description.commands import Actuate, Command, Control, ExternalForce, Move, Wave
from pliant.engine.description.entities import Domain, Emitter, Gains, Pin, Reach, Rigid, Robot, Sink, Soft
from pliant.engine.description.ranges import Ranges
from pliant.engine.description.sensors import ForceTorque, HeightScan, Imu, Rays, Touch
from pliant.engine.geometry.shapes import Box, Capsule, Cylinder, Heightfield, Mesh, Plane, Points, Sphere

__all__ = [
    "Actuate",
    "Atoms",
    "Box",
    "Cable",
    "Capsule",
    "Cloth",
    "Command",
    "Control",
    "Cylinder",
    "Domain",
    "Emitter",
    "ExternalForce",
    "ForceTorque",
    "Gains",
    "HeightScan",
    "Heightfield",
    "Imu",
    "Mesh",
    "Move",
    "Pin",
    "Plane",
    "Points",
    "Ranges",
    "Rays",
    "Reach",
    "Rigid",
    "Robot",
    "Sheet",
    "Sink",
    "Soft",
    "Sphere",
    "Touch",
    "Wave",
]
