"""Checks a scene's script against its entities."""

from typing import Any

from pliant._errors import InputError, suggest
from pliant.engine.assembly.assembly import Assembly
from pliant.engine.description import entities
from pliant.engine.mechanisms.indices import indices_of
from pliant.solvers.model.records import Joint


def check_script(assembly: Assembly) -> None:
    """Refuses names and counts that the entities lack."""
    for index, command in enumerate(assembly.scene.script):
        with assembly.at("script", index, command.action):
            parts = getattr(assembly.mechanisms.get(command.entity), "parts", [])
            if command.reach and command.reach.link not in (frames := assembly.frames(command.entity)):
                raise InputError(f"no link {command.reach.link!r}. {suggest(command.reach.link, frames)}")
            if control := command.control:
                joints = [name for part in parts for name in part.joint_names]
                values = next(x for x in (control.position, control.velocity, control.force) if x is not None)
                _check_length(
                    values, len(indices_of(control.joints or None, joints, "joint", command.entity)), "joints"
                )
            if command.actuate:
                mechanism = assembly.mechanisms[command.entity]
                mechanism.check_actuated(command.entity)
                names = [actuator.name for actuator in mechanism.actuators]
                chosen = indices_of(command.actuate.actuators or None, names, "actuator", command.entity)
                _check_length(command.actuate.ctrl, len(chosen), "actuators")
            if command.external_force:
                _check_pushed(assembly, command.entity, command.external_force.link)
            if command.action in ("velocity", "angular_velocity") and parts[0].link.joint != Joint.FREE:
                raise InputError(f"{command.entity!r} is fixed or attached. Use `kinematic: true`.")
            if command.action in ("activation", "wave"):
                groups = getattr(assembly.scene.entities[command.entity].material, "groups", None)  # type: ignore[attr-defined]
                if groups is None:
                    raise InputError(f"{command.entity!r} has no muscles. Give it a material of type `muscle`.")
                _check_length(
                    command.wave.phase if command.wave else command.activation, len(groups) or 1, "muscle groups"
                )


def _check_pushed(assembly: Assembly, name: str, link: str | None) -> None:
    if name not in assembly.mechanisms:
        raise InputError(f"is for a rigid body or a robot, which {name!r} is not.")
    if isinstance(assembly.scene.entities[name], entities.Rigid) and link is not None:
        raise InputError("a rigid body takes no `link`. Remove it.")
    assembly.mechanisms[name].pushed_part(name, link)


def _check_length(values: Any, count: int, what: str) -> None:
    if isinstance(values, list) and len(values) != count:
        raise InputError(f"has {len(values)} values for {count} {what}. Give one number, or one for each.")
