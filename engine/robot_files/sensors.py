"""The `<sensor>` elements of an MJCF file."""

from typing import Any

import mujoco
import numpy as np

from pliant.engine.mechanisms.parts import FileSensor, Site
from pliant.engine.robot_files.robot_features import element_name

_READ = ("touch", "accelerometer", "gyro", "force", "torque", "rangefinder")


def sensors(m: Any, sites: list[Site]) -> dict[str, FileSensor]:
    """One that pliant cannot read has no site, so that only asking for it is an error."""
    found = {}
    for index in range(m.nsensor):
        kind, site = mujoco.mjtSensor(m.sensor_type[index]).name.removeprefix("mjSENS_").lower(), m.sensor_objid[index]
        sensor = found[element_name(m, "sensor", index)] = FileSensor(kind)
        is_plain = m.sensor_objtype[index] == mujoco.mjtObj.mjOBJ_SITE and not _setting(m, "interval", index)
        if kind in _READ and is_plain and (kind != "rangefinder" or _setting(m, "intprm", index) <= 1):
            sensor.site, sensor.size = sites[site], _half_extents(m, site)
            sensor.cutoff, sensor.delay = float(m.sensor_cutoff[index]), _setting(m, "delay", index)
    return found


def _setting(m: Any, name: str, index: int) -> float:
    """Its first number; or 0, if this version of MuJoCo has no such array."""
    return float(np.ravel(getattr(m, f"sensor_{name}", np.zeros(m.nsensor))[index])[0])


def _half_extents(m: Any, site: int) -> np.ndarray:
    radius, length, _ = size = m.site_size[site]
    round_shapes = {"SPHERE": radius, "CYLINDER": length, "CAPSULE": length + radius}
    kind = mujoco.mjtGeom(m.site_type[site]).name.removeprefix("mjGEOM_")
    return np.array([radius, radius, round_shapes[kind]] if kind in round_shapes else size)
