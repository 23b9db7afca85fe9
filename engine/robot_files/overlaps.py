"""Finds the pairs of a robot's bodies that need no contact, though MuJoCo would collide them."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import mujoco
import numpy as np

from pliant.engine.robot_files.urdf import Mimic

Pair = tuple[int, int]  # of MuJoCo's bodies, the lower first
_POSES = 32


def seated_on_base(m: Any, is_urdf: bool) -> Iterator[Pair]:
    """Pairs of a fixed base and a link that is jointed to it.

    A URDF never means them to collide, and nor does an MJCF in which they overlap from the start. Those that stay
    apart through the joint's range would only cost time, as they are always near.
    """
    data, fixed = mujoco.MjData(m), m.body_dofnum[m.body_weldid] == 0  # a mocap body may be its own weld
    at_start = set() if is_urdf else _overlapping(m, data)
    for top in np.flatnonzero(fixed[m.body_parentid] & ~fixed & (m.body_parentid != 0)):
        bases = np.flatnonzero(fixed & (m.body_rootid == m.body_rootid[top])).tolist()
        pairs = set(product(bases, np.flatnonzero(m.body_weldid == top).tolist()))
        never = is_urdf or m.body_weldid[m.body_parentid[top]] != 0  # MuJoCo parts a mocap body from its child
        joint, meeting = m.body_jntadr[top], set() if never else pairs
        if not never and m.body_jntnum[top] == 1 and m.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE:
            meeting = set()
            lower, upper = m.jnt_range[joint] if m.jnt_limited[joint] else (-np.pi, np.pi)
            for angle in np.linspace(lower, upper, 180):
                data.qpos[m.jnt_qposadr[joint]] = angle
                meeting |= _overlapping(m, data)
        yield from pairs - (meeting - at_start)


def interlocked(m: Any, mimics: list[Mimic]) -> set[Pair]:
    """Pairs that overlap in every pose tried, such as the bars of a gripper's linkage.

    A URDF has no way to exclude them, and contact between them would jam the joints.
    """
    data, random = mujoco.MjData(m), np.random.default_rng(0)
    lower, upper = np.where(m.jnt_limited[:, None], m.jnt_range, [-np.pi, np.pi])[m.dof_jntid].T
    always = None
    for _ in range(_POSES):
        data.qpos[:] = m.qpos0
        mujoco.mj_integratePos(m, data.qpos, lower + (upper - lower) * random.random(m.nv), 1)
        for follower, leader, multiplier, offset in mimics:
            data.joint(follower).qpos = multiplier * data.joint(leader).qpos + offset
        always = _overlapping(m, data) if always is None else always & _overlapping(m, data)
        if not always:
            break
    return always or set()


def _overlapping(m: Any, data: Any) -> set[Pair]:
    mujoco.mj_kinematics(m, data)
    mujoco.mj_collision(m, data)
    return set(map(tuple, np.sort(m.geom_bodyid[data.contact.geom[data.contact.dist < -1e-6]]).tolist()))
