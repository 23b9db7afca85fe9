"""Holds a compiled MuJoCo model to what pliant simulates: applies its flags, and names the rest."""

from typing import Any

import mujoco
import numpy as np

from pliant._errors import InputError

_NUMBERS = {  # arrays that must hold no NaN, by what their rows are
    "body": ("body_pos", "body_quat", "body_ipos", "body_iquat", "body_mass", "body_inertia", "body_gravcomp"),
    "joint": ("jnt_pos", "jnt_axis", "jnt_range", "jnt_stiffness"),
    "dof": ("dof_armature", "dof_damping", "dof_frictionloss"),
    "geom": ("geom_pos", "geom_quat", "geom_size", "geom_friction"),
    "site": ("site_pos", "site_quat"),
    "tendon": ("tendon_range", "tendon_stiffness", "tendon_damping", "tendon_frictionloss", "tendon_length0"),
    "eq": ("eq_data",),
    "actuator": ("actuator_gainprm", "actuator_biasprm", "actuator_dynprm", "actuator_forcerange", "actuator_actrange"),
}


def disabled(m: Any, *flags: str) -> bool:
    """Whether any of them is. Each version of MuJoCo knows only some."""
    return any(m.opt.disableflags & int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag}", 0)) for flag in flags)


def live_actuators(m: Any) -> np.ndarray:
    """A mask of those that neither the `actuation` flag nor `actuatorgroupdisable` turns off."""
    off = [group for group in range(31) if m.opt.disableactuator >> group & 1]
    return ~np.isin(m.actuator_group, off) & (not disabled(m, "ACTUATION"))


def apply_flags(m: Any) -> None:
    """Clears what the file's `<flag>` turns off."""
    no_springs, no_dampers = disabled(m, "PASSIVE", "SPRING"), disabled(m, "PASSIVE", "DAMPER")
    for off, names in (
        (disabled(m, "CONSTRAINT", "LIMIT"), "jnt_limited tendon_limited"),
        (disabled(m, "CONSTRAINT", "EQUALITY"), "eq_active0"),
        (disabled(m, "CONSTRAINT", "FRICTIONLOSS"), "dof_frictionloss tendon_frictionloss"),
        (disabled(m, "CLAMPCTRL"), "actuator_ctrllimited"),
        (no_springs, "jnt_stiffness jnt_stiffnesspoly tendon_stiffness tendon_stiffnesspoly"),
        (no_dampers, "dof_damping dof_dampingpoly tendon_damping tendon_dampingpoly"),
        (no_dampers, "actuator_damping actuator_dampingpoly"),
        (no_springs and no_dampers, "body_gravcomp"),
    ):
        for name in names.split():
            if off and hasattr(m, name):
                getattr(m, name)[:] = 0


def check_features(m: Any, is_urdf: bool) -> list[str]:
    """Refuses what cannot be simulated. Returns remarks on what is, but not as MuJoCo would."""
    for kind, names in _NUMBERS.items():
        for name in names:
            if place := _first(m, kind, np.isnan(getattr(m, name))):
                raise InputError(f"{place} has NaN for its {name.partition('_')[2]}. Give a number.")
    refused = _of_the_model(m) | _of_joints(m) | _of_geoms(m) | _of_tendons(m) | _of_actuators(m) | _of_equalities(m)
    ignored = _ignored(m)
    (ignored if is_urdf else refused).update(_of_options(m))  # a URDF's are meant for MuJoCo alone
    for feature, place in refused.items():
        if place:
            raise InputError(f"{place} uses {feature}, which pliant does not support. Remove it from the file.")
    remarks = [f"{place} uses {feature}, which pliant ignores." for feature, place in ignored.items() if place]
    return remarks + [f"{place} {remark}" for remark, place in _approximated(m).items() if place]


def _approximated(m: Any) -> dict[str, str]:
    limited, live = (m.jnt_actfrclimited != 0) | disabled(m, "ACTUATION"), live_actuators(m)
    compensated = limited & (m.jnt_actgravcomp != 0) & m.body_gravcomp.any()
    bias = m.actuator_biasprm[:, :3] * (m.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE)[:, None]
    gainless = (m.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED) & (m.actuator_gainprm[:, 0] == 0) & bias.any(1)
    ties = (m.eq_active0 != 0) & (m.eq_objtype == mujoco.mjtObj.mjOBJ_BODY)
    tied = np.isin(np.arange(m.nbody), [*m.eq_obj1id[ties], *m.eq_obj2id[ties]])
    return {
        'is a mocap body, so what is tied to it cannot move. Give that equality active="false".': _first(
            m, "body", tied & (m.body_mocapid >= 0)
        ),
        "has `actuatorgravcomp`, but pliant compensates gravity outside the joint's force limit.": _first(
            m, "joint", compensated
        ),
        "has a negative kp or kv, so it drives its joint away from a target.": _first(
            m, "actuator", live & (bias[:, 1:] > 0).any(1)
        ),
        "has a bias without a gain. `control` takes it as a servo, which acts only once it has a target.": _first(
            m, "actuator", live & gainless
        ),
    }


def _ignored(m: Any) -> dict[str, str]:
    """What a robot still works without."""
    asleep = np.zeros(m.nbody, bool)
    if m.opt.enableflags & int(getattr(mujoco.mjtEnableBit, "mjENBL_SLEEP", 0)):
        asleep = np.isin(np.arange(m.nbody), m.tree_bodyadr[m.tree_sleep_policy == mujoco.mjtSleepPolicy.mjSLEEP_INIT])
    touching, live = colliding(m), live_actuators(m)
    shared = (np.bincount(_pulled_tendons(m), minlength=m.ntendon) > 1) & (m.tendon_actfrclimited != 0)
    biases = mujoco.mjtBias
    plain_bias = np.isin(m.actuator_biastype, [biases.mjBIAS_NONE, biases.mjBIAS_AFFINE, biases.mjBIAS_MUSCLE])
    overridden = touching & bool(m.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_OVERRIDE))
    return {
        "the friction of the `override` flag (o_friction)": _first(
            m, "geom", overridden & (m.geom_friction[:, 0] != m.opt.o_friction[0])
        ),
        'sleep="init"': _first(m, "body", asleep),
        "a plastic spring's yield (springyield)": _first(
            m, "joint", (m.jnt_stiffness != 0) & _has(m, "jnt_springyield")
        )
        or _first(m, "tendon", (m.tendon_stiffness != 0) & _has(m, "tendon_springyield")),
        "a moving surface (surfacevel)": _first(m, "geom", touching & _has(m, "geom_surfacevel")),
        "adhesion": _first(m, "geom", touching & _has(m, "geom_adhesion")),
        "a limit on the sum of several actuators (actuatorfrcrange)": _first(m, "tendon", shared),
        "a bias that is not affine": _first(m, "actuator", live & ~plain_bias),
        "a delay": _first(m, "actuator", live & _has(m, "actuator_delay")),
        "nonlinear damping": _first(m, "actuator", _has(m, "actuator_dampingpoly")),
    }


def _of_options(m: Any) -> dict[str, str]:
    return {
        "fluid forces (density, viscosity or wind)": "<option>" if m.opt.density or m.opt.viscosity else "",
        "contact between parent and child (filterparent)": "<flag>" if disabled(m, "FILTERPARENT") else "",
    }


def _of_the_model(m: Any) -> dict[str, str]:
    return {
        "a flex (deformable) body": "the model" if m.nflex else "",
        "a plugin": _first(m, "body", m.body_plugin >= 0) or _first(m, "actuator", m.actuator_plugin >= 0),
    }


def _of_joints(m: Any) -> dict[str, str]:
    return {
        "a nonlinear spring": _first(m, "joint", _has(m, "jnt_stiffnesspoly")),
        "nonlinear damping": _first(m, "dof", _has(m, "dof_dampingpoly")),
        "a spring on a free joint": _first(
            m, "joint", (m.jnt_type == mujoco.mjtJoint.mjJNT_FREE) & (m.jnt_stiffness != 0)
        ),
    }


def _of_geoms(m: Any) -> dict[str, str]:
    touching = colliding(m)
    return {
        "an SDF geom": _first(m, "geom", touching & (m.geom_type == mujoco.mjtGeom.mjGEOM_SDF)),
    }


def _of_tendons(m: Any) -> dict[str, str]:
    """One that exerts no force only draws or measures."""
    tied = (m.eq_active0 != 0) & (m.eq_type == mujoco.mjtEq.mjEQ_TENDON)
    used = np.isin(np.arange(m.ntendon), [*_pulled_tendons(m), *m.eq_obj1id[tied], *m.eq_obj2id[tied]])
    used |= _has(m, *(f"tendon_{name}" for name in ("limited", "stiffness", "damping", "frictionloss")))
    owners = np.repeat(np.arange(m.ntendon), m.tendon_num)
    spooled = np.isin(np.arange(m.ntendon), owners[m.wrap_type == getattr(mujoco.mjtWrap, "mjWRAP_SPOOL", -1)])
    return {
        "a nonlinear spring or damper": _first(m, "tendon", _has(m, "tendon_stiffnesspoly", "tendon_dampingpoly")),
        "armature": _first(m, "tendon", _has(m, "tendon_armature")),
        "a spool": _first(m, "tendon", used & spooled),
        "friction at its bends (capstan)": _first(m, "tendon", used & _has(m, "tendon_capnum")),
    }


def _of_actuators(m: Any) -> dict[str, str]:
    def among(kinds: np.ndarray, enum: Any, names: str) -> np.ndarray:
        return np.isin(kinds, [int(v) for name, v in enum.__members__.items() if name.split("_")[1] in names.split()])

    transmitted = among(m.actuator_trntype, mujoco.mjtTrn, "JOINT JOINTINPARENT TENDON SITE SLIDERCRANK")
    faults = {
        "an adhesion or orientation transmission": ~transmitted,
        "the dynamics of a DC motor, of a PID's integral or slew, or of a user's callback": ~among(
            m.actuator_dyntype, mujoco.mjtDyn, "NONE INTEGRATOR FILTER FILTEREXACT MUSCLE"
        ),
        "the gain of a DC motor or of a user's callback": ~among(
            m.actuator_gaintype, mujoco.mjtGain, "FIXED AFFINE MUSCLE PID"
        ),
    }
    on_tendon, elsewhere = m.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON, ~on_one_dof(m)
    return {feature: _first(m, "actuator", live_actuators(m) & faulty) for feature, faulty in faults.items()} | {
        # These act even if it is off.
        "armature, but not on a hinge or slide": _first(m, "actuator", _has(m, "actuator_armature") & elsewhere),
        "damping, but not on a hinge, slide or tendon": _first(
            m, "actuator", _has(m, "actuator_damping") & elsewhere & ~on_tendon
        ),
    }


def _of_equalities(m: Any) -> dict[str, str]:
    kinds = {
        int(k): mujoco.mjtEq(m.eq_type[k]).name.removeprefix("mjEQ_").lower() for k in np.flatnonzero(m.eq_active0)
    }
    return {
        f"a {kind} equality constraint": f"equality {m.eq(index).name or index!r}"
        for index, kind in kinds.items()
        if kind not in ("connect", "weld", "joint", "tendon")
    }


def element_name(m: Any, kind: str, index: int) -> str:
    """The file's, or else one that the file does not use."""
    if name := getattr(m, kind)(index).name:
        return name
    name = f"{kind}{index}"
    while mujoco.mj_name2id(m, mujoco.mju_str2Type(kind), name) >= 0:
        name += "_"
    return name


def on_one_dof(m: Any) -> np.ndarray:
    """A mask of the actuators that act on a hinge or a slide."""
    on_joint = np.isin(m.actuator_trntype, [mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT])
    return on_joint & np.isin(m.actuator_trnid[:, 0], np.flatnonzero(m.jnt_type > 1))


def is_fixed_tendon(m: Any) -> np.ndarray:
    return m.wrap_type[m.tendon_adr] == mujoco.mjtWrap.mjWRAP_JOINT


def tendon_joints(m: Any, tendon: int) -> dict[int, float]:
    """The joints that a fixed tendon's length depends on, with their coefficients."""
    shares: dict[int, float] = {}
    for wrap in range(m.tendon_adr[tendon], m.tendon_adr[tendon] + m.tendon_num[tendon]):
        shares[m.wrap_objid[wrap]] = shares.get(m.wrap_objid[wrap], 0.0) + m.wrap_prm[wrap]
    return {joint: share for joint, share in shares.items() if share}


def _pulled_tendons(m: Any) -> np.ndarray:
    return m.actuator_trnid[live_actuators(m) & (m.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON), 0]


def colliding(m: Any) -> np.ndarray:
    """A mask of the geoms that may touch something."""
    return ((m.geom_contype | m.geom_conaffinity) != 0) | np.isin(np.arange(m.ngeom), [*m.pair_geom1, *m.pair_geom2])


def _has(m: Any, *names: str) -> Any:
    """Which rows are not zero in any of these arrays; False, if this version of MuJoCo has none of them."""
    arrays = [getattr(m, name) for name in names if hasattr(m, name)]
    return np.column_stack(arrays).any(1) if arrays else False


def _first(m: Any, kind: str, faulty: Any) -> str:
    """Names the first element whose row is true, if there is one."""
    rows = np.nonzero(np.atleast_1d(faulty))[0]
    if not len(rows):
        return ""
    kind, index = ("joint", int(m.dof_jntid[rows[0]])) if kind == "dof" else (kind, int(rows[0]))
    return f"{kind} {getattr(m, kind)(index).name or index!r}"
