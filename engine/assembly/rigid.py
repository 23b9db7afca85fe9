"""Adds a scene's rigid bodies and robots to an `Assembly`."""

from dataclasses import replace

import numpy as np

from pliant._errors import InputError, suggest
from pliant.engine.assembly.assembly import Assembly, placed
from pliant.engine.description import entities
from pliant.engine.geometry.shapes import Plane
from pliant.engine.mechanisms.parts import Mechanism, Part, quaternion, rotation
from pliant.engine.mechanisms.start_pose import least_miss, start_followers
from pliant.solvers.model.records import Coupling, Joint, Link

MAX_DOFS = 512
_REACH_TOLERANCE = 1e-3  # m
_SLACK = 0.1  # rad or m; a joint may start this far past a limit, as a Panda with every joint at 0 does


def add_mechanisms(assembly: Assembly) -> None:
    scene, model, dofs = assembly.scene, assembly.model, 0
    for name, entity in scene.entities.items():
        if isinstance(entity, entities.Rigid | entities.Robot):
            make = _rigid_body if isinstance(entity, entities.Rigid) else _robot
            assembly.mechanisms[name] = mechanism = make(assembly, name, entity)  # type: ignore[arg-type]
            assembly.add_owner(name, entity.friction)
            for part in mechanism.parts:
                part.entity = name
            dofs += sum(Joint(part.link.joint).dofs for root in mechanism.roots for part in root.walk())
            if dofs > MAX_DOFS:
                message = f"brings the degrees of freedom to {dofs}, past the limit of {MAX_DOFS}. Fix some bodies."
                raise assembly.error(("entities", name), message)
    world = Part(model.links[0])
    for name, mechanism in assembly.mechanisms.items():
        attach = getattr(scene.entities[name], "attach", None)
        (assembly.part(attach, "entities", name, "attach") if attach else world).children += mechanism.roots
    for part in world.walk():
        if part is not world:
            _add_part(assembly, part)
        for child in part.children:
            child.link.parent = part.index
    for name, mechanism in assembly.mechanisms.items():
        if not mechanism.roots[0].index:
            raise assembly.error(("entities", name, "attach"), "leads round in a circle. Attach it to something else.")
        model.couplings += [Coupling(a.link.dof, b.link.dof, terms) for a, b, terms in mechanism.couplings]


def _add_part(assembly: Assembly, part: Part) -> None:
    model = assembly.model
    part.index = model.add_link(part.link, part.driven)
    dofs = range(part.link.dof, len(model.dofs))
    for dof in dofs:
        model.dofs[dof] = replace(model.dofs[dof], **part.dof, **vars(part.motor))  # type: ignore[arg-type]
    assembly.q += list(part.start)
    assembly.qd += [0.0] * len(dofs) if part.start_speed is None else list(part.start_speed)


def _rigid_body(assembly: Assembly, name: str, body: entities.Rigid) -> Mechanism:
    collider = assembly.collider(body.shape, "entities", name, "shape")
    link = Link(0, Joint.WELD if body.attach else Joint.MOUNT if body.fixed else Joint.FREE)
    part = Part(link, name, driven=body.kinematic, colliders=[collider])
    if body.attach:
        link.position, link.orientation = np.array(body.position), np.array(body.orientation)
    else:
        part.start = np.array([*body.position, *body.orientation])
    if link.joint == Joint.FREE:
        part.start_speed = np.array([*body.velocity, *rotation(body.orientation).inv().apply(body.angular_velocity)])
    if not isinstance(solid := collider.geometry, Plane):
        link.mass = body.mass or (body.density or 1000.0) * solid.volume()
        link.center, link.inertia = collider.position + solid.center_of_mass(), link.mass * solid.unit_inertia()
    return Mechanism([part], parts=[part])


def _robot(assembly: Assembly, name: str, robot: entities.Robot) -> Mechanism:
    from pliant.engine.robot_files import robot_file  # MuJoCo is slow to import

    with assembly.at("entities", name, "model"):
        mechanism = robot_file.read(robot_file.locate(robot.model, assembly.scene.folder))
    for root in mechanism.roots:
        turn = rotation(robot.orientation) * rotation(root.start[3:])
        root.start = np.array([*placed(robot, root.start[:3]), *quaternion(turn)])
    for part in mechanism.parts:
        part.link.gravity_scale *= not robot.gravity_compensation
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
    placed_joints = [joints[joint] for joint in positions]
    start_followers(mechanism, moved=placed_joints, kept=placed_joints)
    for key, values in robot.gains:
        for joint, value in for_each_joint(values, "gains", key).items() if values is not None else ():
            setattr(joints[joint].motor, *(("force_range", (-value, value)) if key == "force_limit" else (key, value)))
    if start := robot.start:
        links = {part.name: part for part in mechanism.parts if part.name}
        if start.link not in links:
            raise assembly.error(("entities", name, "start", "link"), f"no such link. {suggest(start.link, links)}")
        if (miss := least_miss(mechanism, links[start.link], np.array(start.position))) > _REACH_TOLERANCE:
            raise assembly.error(
                ("entities", name, "start"), f"is out of reach, by at least {miss:.3g} m. Move it closer."
            )
    return mechanism


def _start_joint(joints: dict[str, Part], joint: str, value: float) -> None:
    if joint not in joints:
        raise InputError(f"no such joint. {suggest(joint, joints)}")
    lower, upper = joints[joint].dof.get("lower", -np.inf), joints[joint].dof.get("upper", np.inf)
    if not lower - _SLACK <= value <= upper + _SLACK:
        raise InputError(f"is {value:g}, past the limits of {lower:g} to {upper:g}. Give radians, or metres.")
    joints[joint].start = np.array([value])
