"""Checks a scene's script against its entities."""

from typing import Any

from pliant._errors import InputError, suggest
from pliant.engine.assembly.assembly import Assembly
from pliant.solvers.model.records import Joint


def check_script(assembly: Assembly) -> None:
    """Refuses names and counts that the entities lack."""
    for index, command in enumerate(assembly.scene.script):
        with assembly.at("script", index, command.action):
            parts = getattr(assembly.mechanisms.get(command.entity), "parts", [])
            links = [part.name for part in parts if part.name]
            joints = [name for part in parts for name in part.joint_names]
            if command.reach and command.reach.link not in links:
                raise InputError(f"no link {command.reach.link!r}. {suggest(command.reach.link, links)}")
            if control := command.control:
                for joint in control.joints or ():
                    if joint not in joints and joint not in range(-len(joints), len(joints)):
                        raise InputError(f"no joint {joint!r}. {suggest(joint, joints)}")
                named = [joints[joint] if isinstance(joint, int) else joint for joint in control.joints or ()]
                if len(set(named)) < len(named):
                    raise InputError(f"names the joint {max(named, key=named.count)!r} twice. Keep one.")
                values = [x for x in (control.position, control.velocity, control.force) if isinstance(x, list)]
                _check_length(values[0] if values else 0.0, len(control.joints or joints), "joints")
            if command.action in ("velocity", "angular_velocity") and parts[0].link.joint != Joint.FREE:
                raise InputError(f"{command.entity!r} is fixed or attached. Use `kinematic: true`.")
            if command.action in ("activation", "wave"):
                groups = getattr(assembly.scene.entities[command.entity].material, "groups", None)  # type: ignore[attr-defined]
                if groups is None:
                    raise InputError(f"{command.entity!r} has no muscles. Give it a material of type `muscle`.")
                _check_length(
                    command.wave.phase if command.wave else command.activation, len(groups) or 1, "muscle groups"
                )


def _check_length(values: Any, count: int, what: str) -> None:
    if isinstance(values, list) and len(values) != count:
        raise InputError(f"has {len(values)} values for {count} {what}. Give one number, or one for each.")
