"""Turns a MuJoCo model's tendons, equalities and ball joints' limits and springs into lengths and their restraints."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from pliant.engine.mechanisms.parts import Length, Mechanism, Part, Site, Stretch
from pliant.engine.robot_files.robot_features import is_fixed_tendon, tendon_joints
from pliant.solvers.model.records import UNLIMITED
from pliant.solvers.model.row_records import ANY_RANGE, Measure, Restraint, Span, Wrap

_EQUALITIES, _WRAPS = mujoco.mjtEq, mujoco.mjtWrap


def limits(is_limited: Any, values: np.ndarray) -> np.ndarray:
    return values.clip(-UNLIMITED, UNLIMITED) if is_limited else np.array(ANY_RANGE)


class Lengths:
    """Adds lengths to a mechanism, each joint's and tendon's once. `bodies` and `joints` are by MuJoCo's numbers."""

    def __init__(self, m: Any, mechanism: Mechanism, bodies: list[Part], joints: list[Part]) -> None:
        self.m, self.mechanism, self.bodies, self.joints = m, mechanism, bodies, joints
        self._made: dict[tuple[str, int], Length] = {}

    def add(self, length: Length) -> Length:
        self.mechanism.lengths.append(length)
        return length

    def site(self, index: int) -> Site:
        m = self.m
        return Site(self.bodies[m.site_bodyid[index]], m.site_pos[index].copy(), m.site_quat[index].copy())

    def of_joint(self, index: int) -> Length:
        """A hinge's or slide's position."""
        m = self.m
        if ("joint", index) not in self._made:
            length = Length(Measure.LINEAR, m.dof_invweight0[m.jnt_dofadr[index]], {self.joints[index]: 1.0})
            length.force_range = limits(m.jnt_actfrclimited[index], m.jnt_actfrcrange[index])
            self._made["joint", index] = self.add(length)
        return self._made["joint", index]

    def of_turn(self, joint: int, gear: np.ndarray, in_parent: bool = False) -> Length:
        """Of a ball or free joint. `gear` is linear, then angular."""
        m = self.m
        weights = m.dof_invweight0[m.dof_jntid == joint]
        length = Length(Measure.TURN, weights @ gear[-len(weights) :] ** 2, {self.joints[joint]: 0.0})
        length.row = {"gear": gear, "in_parent": in_parent}
        return self.add(length)

    def of_tendon(self, index: int) -> Length:
        m = self.m
        if ("tendon", index) not in self._made:
            if is_fixed_tendon(m)[index]:
                shares = {self.joints[joint]: share for joint, share in tendon_joints(m, index).items()}
                length = Length(Measure.LINEAR, m.tendon_invweight0[index], shares)
            else:
                length = Length(Measure.PATH, m.tendon_invweight0[index], path=list(self._path(index)))
            self._made["tendon", index] = self.add(length)
        return self._made["tendon", index]

    def _path(self, tendon: int) -> Iterator[Stretch]:
        m, start, obstacle, share = self.m, None, None, 1.0
        for wrap in range(m.tendon_adr[tendon], m.tendon_adr[tendon] + m.tendon_num[tendon]):
            if m.wrap_type[wrap] == _WRAPS.mjWRAP_PULLEY:
                start, share = None, 1 / m.wrap_prm[wrap]
            elif m.wrap_type[wrap] != _WRAPS.mjWRAP_SITE:
                obstacle = wrap
            else:
                end = self.site(m.wrap_objid[wrap])
                if start is not None:
                    stretch = Stretch(Span(0, 0, share), {"start": start, "end": end})
                    yield stretch if obstacle is None else self._wrapped(stretch, obstacle)
                start, obstacle = end, None

    @cached_property
    def _at_rest(self) -> Any:
        data = mujoco.MjData(self.m)
        mujoco.mj_kinematics(self.m, data)
        return data

    def _wrapped(self, stretch: Stretch, wrap: int) -> Stretch:
        m, span = self.m, stretch.span
        geom, side = m.wrap_objid[wrap], round(m.wrap_prm[wrap])
        span.wrap, span.radius = Wrap.AROUND, m.geom_size[geom, 0]
        span.is_cylinder = m.wrap_type[wrap] == _WRAPS.mjWRAP_CYLINDER
        body = self.bodies[m.geom_bodyid[geom]]
        stretch.sites["obstacle"] = Site(body, m.geom_pos[geom].copy(), m.geom_quat[geom].copy())
        if side >= 0:
            stretch.sites["side"], data = self.site(side), self._at_rest
            if np.linalg.norm(data.site_xpos[side] - data.geom_xpos[geom]) < span.radius:
                span.wrap = Wrap.THROUGH
        return stretch


def add_restraints(lengths: Lengths) -> None:
    """An equality that ties one hinge or slide to another becomes a coupling, which is cheaper."""
    m, restraints = lengths.m, lengths.mechanism.restraints
    restraints += _of_balls(lengths)
    restraints += _of_tendons(lengths)
    for index in np.flatnonzero(m.eq_active0).tolist():
        if coupling := _coupling(m, index, lengths.joints):
            lengths.mechanism.couplings.append(coupling)
        else:
            held = _held(lengths, index)
            restraints += [(length, Restraint(0, limits=np.array([at, at]))) for length, at in held]


def _of_balls(lengths: Lengths) -> Iterator[tuple[Length, Restraint]]:
    m = lengths.m
    for joint in np.flatnonzero(m.jnt_type == mujoco.mjtJoint.mjJNT_BALL).tolist():
        if m.jnt_limited[joint]:
            angle = lengths.add(Length(Measure.ANGLE, 0.0, {lengths.joints[joint]: 0.0}))
            yield angle, Restraint(0, limits=np.array([-UNLIMITED, min(m.jnt_range[joint].max(), UNLIMITED)]))
        for gear in np.eye(6)[3:] if m.jnt_stiffness[joint] else ():
            yield lengths.of_turn(joint, gear), Restraint(0, stiffness=m.jnt_stiffness[joint])


def _of_tendons(lengths: Lengths) -> Iterator[tuple[Length, Restraint]]:
    m, damping = lengths.m, lengths.m.tendon_damping.copy()
    if hasattr(m, "actuator_damping"):
        for index in np.flatnonzero(m.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON):
            damping[m.actuator_trnid[index, 0]] += m.actuator_damping[index] * m.actuator(index).gear.flat[0] ** 2
    acts = np.column_stack([m.tendon_limited, m.tendon_stiffness, damping, m.tendon_frictionloss]).any(1)
    for k in np.flatnonzero(acts).tolist():
        spring = m.tendon_stiffness[k], m.tendon_lengthspring[k].copy()
        bounds = limits(m.tendon_limited[k], m.tendon_range[k])
        yield lengths.of_tendon(k), Restraint(0, bounds, *spring, damping[k], m.tendon_frictionloss[k])


def _coupling(m: Any, index: int, joints: list[Part]) -> tuple[Part, Part, np.ndarray] | None:
    kind, first, second, terms = m.eq_type[index], m.eq_obj1id[index], m.eq_obj2id[index], m.eq_data[index, :5]
    if kind == _EQUALITIES.mjEQ_JOINT and second >= 0:
        return joints[first], joints[second], terms.copy()
    on_one_tendon = kind == _EQUALITIES.mjEQ_TENDON and second < 0 and is_fixed_tendon(m)[first]
    if on_one_tendon and len(shares := tendon_joints(m, first)) == 2:
        (follower, a), (leader, b) = shares.items()
        return joints[follower], joints[leader], np.array([terms[0], -b, 0, 0, 0]) / a
    return None


def _held(lengths: Lengths, index: int) -> list[tuple[Length, float]]:
    """The lengths that an equality holds, each with its value."""
    m = lengths.m
    kind, first, second, data = m.eq_type[index], m.eq_obj1id[index], m.eq_obj2id[index], m.eq_data[index]
    if kind == _EQUALITIES.mjEQ_JOINT:
        return [(lengths.of_joint(first), m.qpos0[m.jnt_qposadr[first]] + data[0])]
    if kind == _EQUALITIES.mjEQ_TENDON and second < 0:
        return [(lengths.of_tendon(first), m.tendon_length0[first] + data[0])]
    if kind == _EQUALITIES.mjEQ_TENDON:
        tie = Length(Measure.TIE, m.tendon_invweight0[first], tied=[lengths.of_tendon(k) for k in (first, second)])
        tie.row = {"terms": np.array([*data[:5], *m.tendon_length0[[first, second]]])}
        return [(lengths.add(tie), 0.0)]
    is_weld = kind == _EQUALITIES.mjEQ_WELD
    if m.eq_objtype[index] == mujoco.mjtObj.mjOBJ_SITE:
        sites, bodies = [lengths.site(first), lengths.site(second)], m.site_bodyid[[first, second]]
    else:
        points, bodies = (data[3:6], data[:3]) if is_weld else (data[:3], data[3:6]), [first, second]
        sites = [Site(lengths.bodies[body], point.copy()) for body, point in zip(bodies, points, strict=True)]
        if is_weld:
            sites[0] = replace(sites[0], orientation=data[6:10] / np.linalg.norm(data[6:10]))
    floors, held = 1e-3 * m.body_invweight0[bodies].sum(0), []  # for a point that hardly moves
    for axis, gear in enumerate(np.eye(6)[: 6 if is_weld and data[10] else 3]):  # `torquescale` may be 0
        length = Length(Measure.OFFSET, floors[axis // 3], sites=sites, row={"gear": gear}, among=(axis % 3, 3))
        held.append((lengths.add(length), 0.0))
    return held
