"""Places a scene's sensors, and those of its robots' files, on links."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pliant._errors import suggest
from pliant.engine.assembly.assembly import Assembly, PlacedSensor, placed
from pliant.engine.description.atoms import has_atoms
from pliant.engine.description.sensors import ForceTorque, Imu, Ranger, Rays, Sensor, Touch
from pliant.engine.mechanisms.parts import FileSensor, Part, Site, quaternion, rotation
from pliant.solvers.model.model import Model
from pliant.solvers.model.records import UNLIMITED, Joint, Pad
from pliant.solvers.model.row_records import Anchor

MAX_MEMORY = 2**24  # numbers that one environment's sensors keep
NOISE_KEYS = 2  # numbers that decide an environment's noise
_ZONE_SLACK = 5e-4  # m; a site is often just the size of the shape that it stands for
_VECTORS = {"accelerometer": (Imu, 0), "gyro": (Imu, 3), "force": (ForceTorque, 0), "torque": (ForceTorque, 3)}


def add_sensors(assembly: Assembly) -> None:
    scene, model = assembly.scene, assembly.model
    if scene.sensors and has_atoms(scene.entities):
        raise assembly.error(("sensors",), "cannot feel or see atoms. Remove them.")
    assembly.sensors = {name: _placed(assembly, name, spec) for name, spec in scene.sensors.items()}
    assembly.sensors |= {name: sensor for name, sensor in _of_files(assembly) if name not in scene.sensors}
    model.sensor_memory = NOISE_KEYS * any(np.any(spec.noise) for spec in scene.sensors.values())
    for name, sensor in assembly.sensors.items():
        spec, site = sensor.spec, sensor.site
        if isinstance(spec, Touch):
            sensor.index, depth = model.taxels, spec.depth or UNLIMITED
            pad = Pad(site.part.index, model.taxels, depth, sensor.is_from_file, site.position, site.orientation)
            model.pads.append(replace(pad, size=np.array(spec.size), resolution=np.array(spec.resolution)))
        elif isinstance(spec, Imu | ForceTorque):
            sensor.index = len(model.gauges)
            model.gauges.append(Anchor(site.part.index, site.position, site.orientation))
        sensor.steps_back, sensor.memory = round(spec.delay / scene.dt, 6), model.sensor_memory
        model.sensor_memory += math.ceil(sensor.steps_back) * math.prod(spec.shape)
        if (kept := model.sensor_memory + 3 * model.taxels) > MAX_MEMORY:
            message = f"brings the numbers that sensors keep to {kept:,}, past the limit of {MAX_MEMORY:,}."
            raise assembly.error(("sensors", name), f"{message} Use a shorter delay, or a lower resolution.")
    _list_pads(model)


def _placed(assembly: Assembly, name: str, spec: Sensor) -> PlacedSensor:
    frame = Site(Part(assembly.model.links[0]))
    if spec.attach:
        assembly.part(spec.attach, "sensors", name, "attach")
        frame = assembly.named_frames()[spec.attach]
    for index, entity in enumerate(spec.ignore if isinstance(spec, Ranger) else ()):
        if entity not in assembly.scene.entities:
            message = f"no such entity. {suggest(entity, assembly.scene.entities)}"
            raise assembly.error(("sensors", name, "ignore", index), message)
    turn = quaternion(rotation(frame.orientation) * rotation(spec.orientation))
    sensor = PlacedSensor(spec, Site(frame.part, placed(frame, np.array(spec.position)), turn))  # type: ignore[arg-type]
    if isinstance(spec, Touch) and not _has_shapes(assembly, frame.part):
        message = f"{spec.attach!r} has no collision shape, so nothing can touch it. Name a link that has one."
        raise assembly.error(("sensors", name, "attach"), message)
    return sensor


def _has_shapes(assembly: Assembly, part: Part) -> bool:
    """It, or any part that is welded to it."""
    model, parts = assembly.model, (other for mechanism in assembly.mechanisms.values() for other in mechanism.parts)
    return any(other.colliders and _weld(model, other.index) == _weld(model, part.index) for other in parts)


def _of_files(assembly: Assembly) -> Iterator[tuple[str, PlacedSensor]]:
    for robot, mechanism in assembly.mechanisms.items():
        for name, sensor in mechanism.sensors.items():
            if sensor.site:
                spec, channels = _described(sensor, robot)
                yield f"{robot}.{name}", PlacedSensor(spec, sensor.site, True, channels, sensor.cutoff)


def _described(sensor: FileSensor, robot: str) -> tuple[Sensor, slice]:
    """The scene's kind of sensor that reads it, and which components of that."""
    shared: dict[str, Any] = {"attach": robot, "delay": sensor.delay}
    if sensor.kind == "touch":
        half = sensor.size + _ZONE_SLACK
        return Touch(size=2 * half[:2], depth=half[2], **shared), slice(None)
    if sensor.kind == "rangefinder":
        return Rays(max_distance=1e6, **shared), slice(None)
    kind, first = _VECTORS[sensor.kind]
    return kind(**shared), slice(first, first + 3)


def _weld(model: Model, link: int) -> int:
    """The first of the links that move as one with it."""
    while link and model.links[link].joint == Joint.WELD:
        link = model.links[link].parent
    return link


def _list_pads(model: Model) -> None:
    model.pads.sort(key=lambda pad: _weld(model, pad.link))
    welds = [_weld(model, pad.link) for pad in model.pads]
    for index, link in enumerate(model.links):
        if (weld := _weld(model, index)) in welds:
            link.first_pad, link.pads = welds.index(weld), welds.count(weld)
