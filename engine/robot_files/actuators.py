"""Turns a MuJoCo model's actuators into gains and force limits, as they are felt at the joints."""

from typing import Any

import mujoco
import numpy as np

from pliant.engine.mechanisms.parts import Motor, Part
from pliant.engine.robot_files.robot_features import live_actuators, tendon_joints
from pliant.solvers.model.records import UNLIMITED

_ANY_FORCE = np.array([-np.inf, np.inf])


def add_motors(m: Any, joints: list[Part]) -> None:
    """Actuators on the same joint add up. A tendon's joints are taken to move together."""
    ranges: dict[int, np.ndarray] = {}
    untuned: dict[int, np.ndarray] = {}  # these count only on a joint that nothing else drives
    for index, live in enumerate(live_actuators(m)):
        target, gear = m.actuator_trnid[index, 0], m.actuator_gear[_row(m, "outadr", index), 0]
        for key in ("damping", "armature"):
            if hasattr(m, f"actuator_{key}") and (amount := getattr(m, f"actuator_{key}")[index]):
                joints[target].dof[key] += gear**2 * amount
        if not live or not gear:
            continue
        shares = tendon_joints(m, target) if _on_tendon(m, index) else {target: 1.0}
        (kp, kv), sums = -_bias(m, index)[1:], untuned if _is_untuned(m, index) else ranges
        for joint, share in shares.items():
            motor, leverage = joints[joint].motor, gear**2 * abs(share) * sum(map(abs, shares.values()))
            joints[joint].motor = Motor(motor.kp + leverage * kp, motor.kv + leverage * kv)
            sums[joint] = sums.get(joint, 0) + np.sort(gear * share * _force_range(m, index))
    for joint, limits in (untuned | ranges).items():
        bounds = m.jnt_actfrcrange[joint] if m.jnt_actfrclimited[joint] else _ANY_FORCE
        joints[joint].motor.force_range = tuple(np.clip(limits, *bounds).clip(-UNLIMITED, UNLIMITED))


def _force_range(m: Any, index: int) -> np.ndarray:
    """Before the gear. Only a motor's `ctrlrange` bounds its force: a servo's bounds its target."""
    control, bias, limits = _row(m, "ctrladr", index), _bias(m, index), _ANY_FORCE
    if m.actuator_gaintype[index] == mujoco.mjtGain.mjGAIN_FIXED and not bias[1:].any() and not _is_untuned(m, index):
        gain = m.actuator_gainprm[index, 0]
        controls = m.actuator_ctrlrange[control] if m.actuator_ctrllimited[control] else _ANY_FORCE
        limits = (np.sort(gain * controls) if gain else np.zeros(2)) + bias[0]
    if _on_tendon(m, index) and m.tendon_actfrclimited[tendon := m.actuator_trnid[index, 0]]:
        limits = np.clip(limits, *m.tendon_actfrcrange[tendon])
    return np.clip(limits, *m.actuator_forcerange[index]) if m.actuator_forcelimited[index] else limits


def _bias(m: Any, index: int) -> np.ndarray:
    """A constant force, −kp and −kv."""
    return m.actuator_biasprm[index, :3] * (m.actuator_biastype[index] == mujoco.mjtBias.mjBIAS_AFFINE)


def _is_untuned(m: Any, index: int) -> bool:
    """A servo whose gains are 0, for the scene or `set_gains` to fill in."""
    servo = m.actuator_biastype[index] == mujoco.mjtBias.mjBIAS_AFFINE
    return servo and not m.actuator_gainprm[index, 0] and not _bias(m, index).any()


def _on_tendon(m: Any, index: int) -> bool:
    return m.actuator_trntype[index] == mujoco.mjtTrn.mjTRN_TENDON


def _row(m: Any, address: str, index: int) -> int:
    """In newer versions of MuJoCo an actuator may have several controls and outputs."""
    return getattr(m, f"actuator_{address}")[index] if hasattr(m, f"actuator_{address}") else index
