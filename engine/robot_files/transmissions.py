"""Copies a MuJoCo model's actuators, each with the length that it pulls on, for `Robot.actuate`."""

from typing import Any

import mujoco
import numpy as np

from pliant.engine.mechanisms.parts import FileActuator, Length
from pliant.engine.robot_files.actuators import first_row
from pliant.engine.robot_files.lengths import Lengths, limits
from pliant.engine.robot_files.robot_features import element_name, live_actuators, on_one_dof
from pliant.solvers.model.row_records import Actuator, Dynamics, Measure

_KINDS, _GAINS, _BIASES = mujoco.mjtTrn, mujoco.mjtGain, mujoco.mjtBias
_DYNAMICS = {
    int(mujoco.mjtDyn.mjDYN_INTEGRATOR): Dynamics.INTEGRATOR,
    int(mujoco.mjtDyn.mjDYN_FILTER): Dynamics.FILTER,
    int(mujoco.mjtDyn.mjDYN_FILTEREXACT): Dynamics.EXACT_FILTER,
    int(mujoco.mjtDyn.mjDYN_MUSCLE): Dynamics.MUSCLE,
}
_SMALL = 1e-15  # MuJoCo's floor for a divisor


def add_actuators(lengths: Lengths) -> None:
    """One that the file turns off keeps its place among the others, and does nothing."""
    m, mechanism = lengths.m, lengths.mechanism
    for index, live in enumerate(live_actuators(m)):
        name = element_name(m, "actuator", index)
        is_pid = m.actuator_gaintype[index] == getattr(_GAINS, "mjGAIN_PID", -1)
        if live and is_pid:
            mechanism.no_actuation = f"actuator {name!r} is a `pid`, which has several controls"
        if live and not is_pid:
            length, gear = _transmission(lengths, index)
            record = _actuator(m, index, gear)
            record.yields = length.kind in (Measure.LINEAR, Measure.TURN)
        else:
            length, record = lengths.add(Length(Measure.LINEAR, 0.0)), Actuator()
        mechanism.actuators.append(FileActuator(name, length, record))
    if (live_actuators(m) & ~on_one_dof(m)).any():  # a joint's range of force covers what tendons and sites give it
        for joint in np.flatnonzero((m.jnt_actfrclimited != 0) & (m.jnt_type > 1)).tolist():
            lengths.of_joint(joint)


def _transmission(lengths: Lengths, index: int) -> tuple[Length, float]:
    """The length, and the gear that it does not include."""
    m = lengths.m
    kind, (target, other) = m.actuator_trntype[index], m.actuator_trnid[index]
    gear = m.actuator_gear[first_row(m, "outadr", index)].copy()
    if kind == _KINDS.mjTRN_TENDON:
        return lengths.of_tendon(target), gear[0]
    if on_one_dof(m)[index]:
        return lengths.of_joint(target), gear[0]
    if np.isin(kind, [_KINDS.mjTRN_JOINT, _KINDS.mjTRN_JOINTINPARENT]):
        is_ball = m.jnt_type[target] == mujoco.mjtJoint.mjJNT_BALL
        wrench = np.array([0, 0, 0, *gear[:3]]) if is_ball else gear
        return lengths.of_turn(target, wrench, kind == _KINDS.mjTRN_JOINTINPARENT), 1.0
    measure = Measure.CRANK if kind == _KINDS.mjTRN_SLIDERCRANK else Measure.THRUST if other < 0 else Measure.OFFSET
    gear[1:] *= measure != Measure.CRANK
    mobility = np.repeat(m.body_invweight0[m.site_bodyid[target]], 3) @ gear**2
    length = Length(measure, mobility, sites=[lengths.site(k) for k in (other, target) if k >= 0])
    length.row = {"gear": gear, "terms": np.array([m.actuator_cranklength[index], *[0.0] * 6])}
    return lengths.add(length), 1.0


def _actuator(m: Any, index: int, gear: float) -> Actuator:
    record, control = Actuator(gear=gear), first_row(m, "ctrladr", index)
    record.ctrl_range = limits(m.actuator_ctrllimited[control], m.actuator_ctrlrange[control])
    record.act_range = limits(m.actuator_actlimited[index], m.actuator_actrange[index])
    record.force_range = limits(m.actuator_forcelimited[index], m.actuator_forcerange[index])
    if m.actuator_trntype[index] == _KINDS.mjTRN_TENDON:
        tendon = m.actuator_trnid[index, 0]
        record.force_range = limits(m.tendon_actfrclimited[tendon], m.tendon_actfrcrange[tendon]).clip(
            *record.force_range
        )
    if dynamics := _DYNAMICS.get(m.actuator_dyntype[index]):
        record.dynamics, record.early = dynamics, bool(m.actuator_actearly[index])
        record.times = m.actuator_dynprm[index, :3].clip([1e-9, 1e-9, 0], None)

    gain, bias = m.actuator_gainprm[index], m.actuator_biasprm[index]
    record.muscle_gain = m.actuator_gaintype[index] == _GAINS.mjGAIN_MUSCLE
    record.muscle_bias = m.actuator_biastype[index] == _BIASES.mjBIAS_MUSCLE
    if record.muscle_gain:
        peak, origin, scale = _muscle_scales(m, index, gain)
        record.gain = np.array([peak, origin, scale, gain[4], gain[5], scale / max(gain[6], _SMALL), gain[8]])
    else:
        terms = 3 if m.actuator_gaintype[index] == _GAINS.mjGAIN_AFFINE else 1
        record.gain[:terms] = gain[:terms]
    if record.muscle_bias:
        peak, origin, scale = _muscle_scales(m, index, bias)
        record.bias = np.array([peak * bias[7], origin, scale, bias[5]])
    elif m.actuator_biastype[index] == _BIASES.mjBIAS_AFFINE:
        record.bias[:3] = bias[:3]
    return record


def _muscle_scales(m: Any, index: int, parameters: np.ndarray) -> tuple[float, float, float]:
    """The peak force F₀; and the normalised length L, as its value at zero length and its slope."""
    (low, high, force, acceleration), output = parameters[:4], first_row(m, "outadr", index)
    shortest, longest = m.actuator_lengthrange[output]
    scale = (high - low) / max(longest - shortest, _SMALL)
    return force if force >= 0 else acceleration / max(m.actuator_acc0[output], _SMALL), low - shortest * scale, scale
