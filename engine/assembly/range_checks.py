"""Checks a scene's `randomize` against its entities."""

import itertools
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pliant._errors import suggest
from pliant.engine.assembly.assembly import Assembly
from pliant.engine.description import entities
from pliant.engine.description.cloth import ThinBody
from pliant.engine.description.ranges import CAMERA, EVERY_JOINT, Ranges, VectorRange
from pliant.engine.mechanisms.parts import rotation
from pliant.materials import Material
from pliant.solvers.model.records import MAX_SUBSTEPS, UNLIMITED, Joint

_Deformable = entities.Soft | entities.Emitter | ThinBody


def check_ranges(assembly: Assembly) -> None:
    """Refuses ranges that an entity lacks, or from which a draw could fail."""
    scene = assembly.scene
    for name, ranges in scene.randomize.items():
        spec = scene.entities.get(name)
        if spec is None and name != CAMERA:
            raise assembly.error(("randomize", name), f"no such entity. {suggest(name, [*scene.entities, CAMERA])}")
        allowed = _drawable(assembly, name)
        for key, value in ranges:
            if value and key not in allowed:
                raise assembly.error(("randomize", name, key), f"cannot be drawn for {name!r}. {suggest('', allowed)}")
        if ranges.friction and ranges.friction.low < 0:
            raise assembly.error(("randomize", name, "friction"), "should not be negative.")
        for key in ("mass", "scale", "mass_factor", "gain_factor"):
            if getattr(ranges, key) and getattr(ranges, key).low <= 0:
                raise assembly.error(("randomize", name, key), "should be above 0.")
        if spec is None:
            _check_camera(assembly, ranges)
        if isinstance(spec, entities.Robot):
            _check_masses_and_gains(assembly, name, ranges)
        _check_variant(assembly, name, ranges)
        _check_joints(assembly, name, ranges)
        if isinstance(spec, _Deformable):
            _check_material(assembly, name, spec, ranges)
            _check_inside(assembly, name, spec, ranges)


def _drawable(assembly: Assembly, name: str) -> list[str]:
    spec, pose = assembly.scene.entities.get(name), ["position", "rotation_deg"]
    if spec is None:
        return ["position", "look_at"]
    if isinstance(spec, entities.Soft | ThinBody):
        return ["material", "velocity", *pose, *["variant"] * bool(getattr(spec, "variants", ()))]
    if isinstance(spec, entities.Emitter):
        return ["material", "position"]
    if isinstance(spec, entities.Rigid):
        return [
            "friction",
            "mass",
            "scale",
            *([] if spec.attach else pose),
            *([] if spec.attach or spec.fixed else ["velocity"]),
        ]
    if isinstance(spec, entities.Robot):
        own = ["friction", "joint_positions", "link_mass", "mass_factor", "gains", "gain_factor"]
        return [*own, *([] if spec.attach else pose)]
    return []


def _check_joints(assembly: Assembly, name: str, ranges: Ranges) -> None:
    for joint, span in ranges.joint_positions.items():
        place, parts = ("randomize", name, "joint_positions", joint), assembly.mechanisms[name].parts
        joints = {str(part.joint_name): part.dof for part in parts if Joint(part.link.joint).dofs == 1}
        if joint not in joints:
            raise assembly.error(place, f"no such joint. {suggest(joint, joints)}")
        lower, upper = joints[joint].get("lower", -UNLIMITED), joints[joint].get("upper", UNLIMITED)
        if span.low < lower or span.high > upper:
            raise assembly.error(place, f"passes the joint's limits, {lower:g} to {upper:g}. Narrow it.")


def _check_masses_and_gains(assembly: Assembly, name: str, ranges: Ranges) -> None:
    parts = assembly.mechanisms[name].parts
    links, joints = [part.name for part in parts if part.name], [joint for part in parts for joint in part.joint_names]
    for link, span in ranges.link_mass.items():
        if link not in links or span.low <= 0:
            message = "should be above 0." if link in links else f"no such link. {suggest(link, links)}"
            raise assembly.error(("randomize", name, "link_mass", link), message)
    for key, spans in ranges.gains or ():
        for joint, span in spans.items():
            place = ("randomize", name, "gains", key, *[joint] * (joint != EVERY_JOINT))
            if joint not in (*joints, EVERY_JOINT):
                raise assembly.error(place, f"no such joint. {suggest(joint, joints)}")
            if span.low < 0:
                raise assembly.error(place, "should not be negative.")
    if ranges.gain_factor and not any(part.motor.kp or part.motor.kv for part in parts):
        raise assembly.error(("randomize", name, "gain_factor"), f"{name!r} has no gains to scale. Give it `gains`.")


def _check_camera(assembly: Assembly, ranges: Ranges) -> None:
    camera = assembly.scene.camera
    if camera.position is None or camera.look_at is None:
        raise assembly.error(("randomize", CAMERA), "needs a `camera` that has `position` and `look_at`. Add them.")
    eye, target = (
        np.array([box.low, box.high] if box else [own] * 2)
        for box, own in ((ranges.position, camera.position), (ranges.look_at, camera.look_at))
    )
    if (eye[0] <= target[1]).all() and (target[0] <= eye[1]).all():
        raise assembly.error(("randomize", CAMERA), "lets the camera stand where it looks. Keep the two apart.")


def _check_variant(assembly: Assembly, name: str, ranges: Ranges) -> None:
    if span := ranges.variant:
        numbers = range(len(assembly.bodies[name].variants))
        if span.log or span.low not in numbers or span.high not in numbers:
            message = f"should be two whole numbers, as in [0, {numbers[-1]}], which draws every variant."
            raise assembly.error(("randomize", name, "variant"), message)


def _check_material(assembly: Assembly, name: str, spec: _Deformable, ranges: Ranges) -> None:
    scene, law, place = assembly.scene, type(spec.material), ("randomize", name, "material")
    for key in ranges.material:
        if key not in law.parameters():
            raise assembly.error((*place, key), f"no such parameter. {suggest(key, law.parameters())}")
    for corner in itertools.product(*((span.low, span.high) for span in ranges.material.values())):
        with assembly.at(*place):
            values: dict[str, Any] = dict(zip(ranges.material, corner, strict=True))
            material = law(**dict(spec.material) | values)
        needed = scene.domain.substeps_for(material, scene.dt) if scene.domain and isinstance(material, Material) else 0
        if needed > (assembly.model.world.substeps or MAX_SUBSTEPS):
            fix = "Use that many, or `substeps: auto`." if needed <= MAX_SUBSTEPS else "Narrow the ranges."
            raise assembly.error(place, f"needs {needed:,} substeps at its stiffest. {fix}")


def _reach(assembly: Assembly, name: str, directions: np.ndarray) -> np.ndarray:
    """How far a body extends from its entity's origin, along each of some unit vectors of its own frame."""
    if name in assembly.pieces:
        return np.array([(assembly.pieces[name].local @ direction).max() for direction in directions])
    colliders = [plan.collider for plan in assembly.bodies[name].variants or [assembly.bodies[name]]]
    return np.max([directions @ own.position + own.geometry.reach(directions) for own in colliders], 0)


def _check_inside(assembly: Assembly, name: str, spec: _Deformable, ranges: Ranges) -> None:
    domain = assembly.scene.domain
    if domain is None or not (ranges.position or ranges.rotation_deg) or getattr(spec, "attach", None):
        return
    lower, upper = np.array([ranges.position.low, ranges.position.high] if ranges.position else [spec.position] * 2)
    if not isinstance(spec, entities.Emitter):
        turns = ranges.rotation_deg or VectorRange(low=(0, 0, 0), high=(0, 0, 0))
        angles = [np.unique(np.linspace(a, min(b, a + 360), 13)) for a, b in zip(turns.low, turns.high, strict=True)]
        turned = Rotation.from_euler("xyz", list(itertools.product(*angles)), degrees=True) * rotation(spec.orientation)
        axes = turned.as_matrix().reshape(-1, 3)
        lower = lower - _reach(assembly, name, -axes).reshape(-1, 3).max(0)
        upper = upper + _reach(assembly, name, axes).reshape(-1, 3).max(0)
    excess = np.maximum(domain.lower - lower, upper - domain.upper)
    if excess.max() > 1e-4 * domain.cell_size:
        axis = int(excess.argmax())
        raise assembly.error(
            ("randomize", name, "position" if ranges.position else "rotation_deg"),
            f"lets the body span {lower[axis]:.4g} to {upper[axis]:.4g} m along {'xyz'[axis]}, outside the domain's "
            f"{domain.lower[axis]:g} to {domain.upper[axis]:g}. Narrow the range, or widen the domain.",
        )
