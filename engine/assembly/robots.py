"""Reads a scene's robot, and gives it the base, the starting state and the gains that the scene asks for."""

import warnings

import numpy as np

from pliant._errors import InputError, suggest
from pliant.engine.assembly.assembly import Assembly, placed
from pliant.engine.description import entities
from pliant.engine.mechanisms import bases
from pliant.engine.mechanisms.gearing import geared
from pliant.engine.mechanisms.parts import Mechanism, Part, quaternion, rotation
from pliant.engine.mechanisms.start_pose import least_miss
from pliant.solvers.model.records import Joint

_REACH_TOLERANCE = 1e-3  # m
LIMIT_SLACK = 0.1  # rad or m; a joint may start this far past a limit, as a Panda with every joint at 0 does


def robot_mechanism(assembly: Assembly, name: str, robot: entities.Robot) -> Mechanism:
    from pliant.engine.robot_files import robot_file  # MuJoCo is slow to import

    with assembly.at("entities", name, "model"):
        mechanism = robot_file.read(robot_file.locate(robot.model, assembly.scene.folder))
    if robot.keyframe is not None:
        with assembly.at("entities", name, "keyframe"):
            _start_at_keyframe(mechanism, robot)
    if robot.floating:
        with assembly.at("entities", name, "floating"):
            bases.set_free(mechanism)
    turn = rotation(robot.orientation)
    for root in mechanism.roots:
        root.start = np.array([*placed(robot, root.start[:3]), *quaternion(turn * rotation(root.start[3:]))])
        if root.start_speed is not None:
            root.start_speed = np.array([*turn.apply(root.start_speed[:3]), *root.start_speed[3:]])
    if robot.attach:
        with assembly.at("entities", name, "attach"):
            bases.weld(mechanism)
    for part in mechanism.parts:
        part.link.gravity_scale *= not robot.gravity_compensation
    _set_joints(assembly, name, robot, mechanism)
    return mechanism


def check_start(assembly: Assembly, name: str, robot: entities.Robot) -> None:
    """Follows the attachments, as `start` may name a tool."""
    if not (start := robot.start):
        return
    mechanism, frames = assembly.mechanisms[name], assembly.frames(name)
    if start.link not in frames:
        raise assembly.error(("entities", name, "start", "link"), f"no such link. {suggest(start.link, frames)}")
    site = frames[start.link]
    if site.part.entity != name or robot.attach:
        return  # `build` checks these
    if (miss := least_miss(mechanism, site.part, np.array(start.position), site.position)) > _REACH_TOLERANCE:
        raise assembly.error(("entities", name, "start"), f"is out of reach, by at least {miss:.3g} m. Move it closer.")


def _start_at_keyframe(mechanism: Mechanism, robot: entities.Robot) -> None:
    if robot.keyframe not in mechanism.keyframes:
        advice = suggest(robot.keyframe, mechanism.keyframes) if mechanism.keyframes else "It has none: remove this."
        raise InputError(f"{robot.model} has no keyframe {robot.keyframe!r}. {advice}")
    key = mechanism.keyframes[robot.keyframe]
    if not np.isfinite(np.hstack([[], *key.positions.values(), *key.speeds.values(), key.controls])).all():
        raise InputError(f"keyframe {robot.keyframe!r} of {robot.model} has a number that is not finite. Correct it.")
    for part in key.positions:
        part.start, part.start_speed = key.positions[part], key.speeds[part]
    for part, pose in key.poses.items():
        part.link.position, part.link.orientation = pose[:3], pose[3:]
    if mechanism.no_actuation:
        warnings.warn(f"{robot.model}: the keyframe's controls are ignored, as {mechanism.no_actuation}.", stacklevel=2)
        return
    for actuator, ctrl, act in zip(mechanism.actuators, key.controls, key.activations, strict=True):
        actuator.record.ctrl, actuator.record.on, actuator.start = ctrl, 1.0, act


def _set_joints(assembly: Assembly, name: str, robot: entities.Robot, mechanism: Mechanism) -> None:
    joints = {str(part.joint_name): part for part in mechanism.parts if Joint(part.link.joint).dofs == 1}

    def for_each_joint(values: object, *place: str) -> dict[str, float]:
        if isinstance(values, list) and len(values) != len(joints):
            message = f"has {len(values)} values for {len(joints)} joints: {', '.join(joints)}."
            raise assembly.error(("entities", name, *place), message)
        return dict(zip(joints, np.broadcast_to(np.array(values), len(joints)), strict=True))

    given = robot.joint_positions
    positions = given if isinstance(given, dict) else for_each_joint(given, "joint_positions")
    for joint, value in positions.items():
        with assembly.at("entities", name, "joint_positions", joint):
            _start_joint(joints, joint, value)
    for part, (source, tie) in geared(mechanism, (joints[joint] for joint in positions)).items():
        part.start = tie(source.start)
    for key, values in robot.gains:
        for joint, value in for_each_joint(values, "gains", key).items() if values is not None else ():
            setattr(joints[joint].motor, *(("force_range", (-value, value)) if key == "force_limit" else (key, value)))


def _start_joint(joints: dict[str, Part], joint: str, value: float) -> None:
    if joint not in joints:
        raise InputError(f"no such joint. {suggest(joint, joints)}")
    lower, upper = joints[joint].dof.get("lower", -np.inf), joints[joint].dof.get("upper", np.inf)
    if not lower - LIMIT_SLACK <= value <= upper + LIMIT_SLACK:
        raise InputError(f"is {value:g}, past the limits of {lower:g} to {upper:g}. Give radians, or metres.")
    joints[joint].start = np.array([value])
