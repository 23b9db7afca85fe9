"""Reads MJCF and URDF files. MuJoCo compiles them, and what it finds is copied or refused by name."""

import importlib.resources
import warnings
from itertools import combinations
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from pliant._errors import InputError, suggest
from pliant.engine.geometry.heightfields import terrain
from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.shapes import Box, Capsule, Cylinder, Plane, Solid, Sphere
from pliant.engine.mechanisms.parts import Collider, Mechanism, Part, rotation
from pliant.engine.mechanisms.start_pose import start_followers
from pliant.engine.robot_files import actuators, mjcf, mjcf_meshes, overlaps, robot_features, transmissions, urdf
from pliant.engine.robot_files.keyframes import keyframes
from pliant.engine.robot_files.lengths import Lengths, add_restraints
from pliant.engine.robot_files.robot_features import element_name
from pliant.engine.robot_files.sensors import sensors
from pliant.solvers.model.records import UNLIMITED, Joint, Link

_JOINTS = {0: Joint.FREE, 1: Joint.BALL, 2: Joint.SLIDE, 3: Joint.HINGE}  # by mjtJoint
_NO_COLOR = (0.5, 0.5, 0.5, 1)  # MuJoCo's default
_FIXES = {  # by a part of MuJoCo's message
    "mjMINVAL": "Give that link a positive mass and inertia.",
    "positive eigenvalues": "Give that link a positive mass and inertia.",
    "Error opening file": "Correct that path, or `meshdir` in <compiler>.",
    "only be used on top level": "Make its parent the world, or a URDF's root link.",
    "in assets dict": "Save the included files as UTF-8.",
    "in ball joint": "A ball joint's limit is one angle: give it a lower limit of 0.",
}


def locate(model: str, folder: Path) -> Path:
    """The file that a scene's `model` names."""
    built_in = {p.stem: p for p in Path(str(importlib.resources.files("pliant.scenes")), "robots").glob("*.xml")}
    path = built_in.get(model.lower(), folder / model)
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give an MJCF or URDF file, or a built-in. {suggest(model, built_in)}")
    return path


def read(path: Path) -> Mechanism:
    """The first root is a mount that holds all but the floating bodies, which follow it."""
    file, remarks = mjcf.XmlFile.read(path), list[str]()
    try:
        with mjcf.warnings_to(remarks.append):
            m, mimics = urdf.compile_model(file, remarks) if file.is_urdf else (mjcf.compile_model(file, remarks), [])
            robot_features.apply_flags(m)
            remarks += robot_features.check_features(m, file.is_urdf)
            mechanism = _mechanism(m, mimics, file.is_urdf)
    except ValueError as error:  # ours, and MuJoCo's
        message = mjcf.message_of(error)
        advice = next((f". {fix}" for sign, fix in _FIXES.items() if sign in message), "")
        raise InputError(f"{path}: {message}{advice}") from None
    for remark in dict.fromkeys(remarks):
        warnings.warn(f"{path}: {remark}", stacklevel=2)
    return mechanism


def _mechanism(m: Any, mimics: list[urdf.Mimic], is_urdf: bool) -> Mechanism:
    mount = Part(Link(0, Joint.MOUNT), start=np.array([0.0, 0, 0, 1, 0, 0, 0]))
    mechanism = Mechanism([mount], parts=[mount])
    bodies, joints = [mount], list[Part]()
    for body in range(1, m.nbody):
        chain = [_jointed(m, m.body_jntadr[body] + k) for k in range(m.body_jntnum[body])]
        joints += chain
        chain = chain or [Part(Link(0))]
        if chain[0].link.joint == Joint.FREE:
            mechanism.roots.append(chain[0])
        else:
            chain[0].link.position, chain[0].link.orientation = m.body_pos[body].copy(), m.body_quat[body].copy()
            bodies[m.body_parentid[body]].children.append(chain[0])
        for upper, lower in zip(chain, chain[1:], strict=False):
            upper.children.append(lower)
        part, axes = chain[-1], rotation(m.body_iquat[body]).as_matrix()
        part.name = element_name(m, "body", body)
        part.link.mass, part.link.center = float(m.body_mass[body]), m.body_ipos[body].copy()
        part.link.inertia, part.link.gravity_scale = axes * m.body_inertia[body] @ axes.T, 1 - m.body_gravcomp[body]
        bodies.append(part)
        mechanism.parts += chain
    meshes: dict[int, MeshSolid] = {}
    colliders = {geom: geom_collider(m, geom, meshes) for geom in np.flatnonzero(robot_features.colliding(m)).tolist()}
    for geom, collider in colliders.items():
        bodies[m.geom_bodyid[geom]].colliders.append(collider)
    for a, b, friction, condim in zip(m.pair_geom1, m.pair_geom2, m.pair_friction[:, 0], m.pair_dim, strict=True):
        mechanism.pairs[frozenset((colliders[a], colliders[b]))] = float(friction) * (condim > 1)
    actuators.add_motors(m, joints)
    lengths = Lengths(m, mechanism, bodies, joints)
    add_restraints(lengths)
    transmissions.add_actuators(lengths)
    mechanism.sites = {element_name(m, "site", index): lengths.site(index) for index in range(m.nsite)}
    mechanism.sensors = sensors(m, list(mechanism.sites.values()))
    mechanism.keyframes = keyframes(m, bodies, joints)
    mechanism.couplings += [_mimic(mimic, joints) for mimic in mimics]
    if is_urdf:
        start_followers(mechanism)
    mechanism.excluded = [(bodies[pair >> 16], bodies[pair & 0xFFFF]) for pair in m.exclude_signature]
    needless = [*overlaps.seated_on_base(m, is_urdf), *(overlaps.interlocked(m, mimics) if is_urdf else ())]
    mechanism.excluded += [(bodies[first], bodies[second]) for first, second in needless]
    if robot_features.disabled(m, "CONSTRAINT", "CONTACT"):
        mechanism.excluded, mechanism.pairs = list(combinations(bodies, 2)), {}
    return mechanism


def _mimic(mimic: urdf.Mimic, joints: list[Part]) -> tuple[Part, Part, np.ndarray]:
    follower, leader, multiplier, offset = mimic
    named = {part.joint_name: part for part in joints if Joint(part.link.joint).dofs == 1}
    if leader not in named or follower not in named or leader == follower:
        raise InputError(
            f"joint {follower!r} mimics {leader!r}. Both must exist, differ, and be revolute, continuous or prismatic."
        )
    return named[follower], named[leader], np.array([offset, multiplier, 0, 0, 0])


def _jointed(m: Any, index: int) -> Part:
    joint, coordinate, dof = _JOINTS[m.jnt_type[index]], m.jnt_qposadr[index], m.jnt_dofadr[index]
    link = Link(0, joint, axis=m.jnt_axis[index].copy(), anchor=m.jnt_pos[index].copy())
    fields = {"armature": m.dof_armature[dof], "damping": m.dof_damping[dof], "friction": m.dof_frictionloss[dof]}
    if joint.dofs == 1:
        link.reference = float(m.qpos0[coordinate])
        fields |= {"stiffness": m.jnt_stiffness[index], "rest": m.qpos_spring[coordinate]}
        if m.jnt_limited[index]:
            fields["lower"], fields["upper"] = m.jnt_range[index].clip(-UNLIMITED, UNLIMITED)
    start = m.qpos0[coordinate : coordinate + joint.coordinates].copy()
    return Part(link, joint_name=element_name(m, "joint", index), start=start, dof=fields)


def geom_color(m: Any, geom: int) -> tuple[float, ...] | None:
    rgba = m.geom_rgba[geom]
    if tuple(rgba) == _NO_COLOR and m.geom_matid[geom] >= 0:
        rgba = m.mat_rgba[m.geom_matid[geom]]
    return None if tuple(rgba) == _NO_COLOR else tuple(rgba[:3].tolist())


def geom_collider(m: Any, geom: int, meshes: dict[int, MeshSolid]) -> Collider:
    kind, size = mujoco.mjtGeom(m.geom_type[geom]).name.removeprefix("mjGEOM_"), m.geom_size[geom]
    position, orientation = m.geom_pos[geom].copy(), m.geom_quat[geom].copy()
    geometry: Solid | Plane
    if kind == "MESH":
        mesh = m.geom_dataid[geom]
        if mesh not in meshes:
            meshes[mesh] = MeshSolid(*mjcf_meshes.triangles_of(m, mesh))
        geometry = meshes[mesh]
        position += rotation(orientation).apply(meshes[mesh].offset)
    elif kind == "HFIELD":
        field = m.hfield(m.geom_dataid[geom])
        geometry = terrain(field.data.T.astype(float) * field.size[2], 2 * field.size[:2], -field.size[3])
        position += rotation(orientation).apply(geometry.offset)
    elif kind == "ELLIPSOID":
        ball = Sphere(radius=1).surface()
        geometry = MeshSolid(ball.vertices * size, ball.faces)
    elif kind in ("CYLINDER", "CAPSULE"):
        geometry = (Cylinder if kind == "CYLINDER" else Capsule)(radius=size[0], height=2 * size[1])
    else:
        geometry = Plane() if kind == "PLANE" else Box(size=2 * size) if kind == "BOX" else Sphere(radius=size[0])
    color = geom_color(m, geom)
    masks, priority = (int(m.geom_contype[geom]), int(m.geom_conaffinity[geom])), int(m.geom_priority[geom])
    is_smooth = bool(m.geom_condim[geom] == 1)
    friction = 0.0 if is_smooth and priority > 0 else float(m.geom_friction[geom, 0])
    return Collider(geometry, position, orientation, *masks, color, friction, kind == "HFIELD", priority, is_smooth)
