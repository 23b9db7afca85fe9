"""A robot's ranges of masses and gains, link by link and joint by joint."""

import torch

from pliant.engine.description.ranges import EVERY_JOINT, GainRanges, Range, Ranges
from pliant.engine.entities.robots import Robot
from pliant.engine.tensors.columns import Columns


class RobotRanges:
    """`ranges` has them by what they set. A range that names a link or a joint takes the place of a wider one."""

    def __init__(self, robot: Robot, given: Ranges) -> None:
        self._robot, links = robot, robot._links
        masses = _times({name: part.link.mass for name, part in links.items()}, given.mass_factor) | given.link_mass
        self._masses = Columns.of(robot._batch.packing.settings, "links.mass", [links[name].index for name in masses])
        motors = {name: part.motor for name, part in zip(robot.joint_names, robot._joints, strict=True)}
        named = {"link_mass": masses}
        for key, spans in given.gains or GainRanges():
            own = {name: getattr(motor, key, 0.0) for name, motor in motors.items()}
            wide = dict.fromkeys(motors, spans[EVERY_JOINT]) if EVERY_JOINT in spans else _times(own, given.gain_factor)
            named[key] = wide | {name: span for name, span in spans.items() if name != EVERY_JOINT}
        self._names = {key: list(spans) for key, spans in named.items() if spans}
        self.ranges = {f"{key}.{name}": [span] for key, spans in named.items() for name, span in spans.items()}

    def write(self, drawn: dict[str, torch.Tensor], mask: torch.Tensor | None) -> None:
        for key, names in self._names.items():
            values = torch.cat([drawn[f"{key}.{name}"] for name in names], 1)
            if key == "link_mass":
                self._robot._batch.write_settings(self._masses, values, mask, key, lasting=True)
            else:
                self._robot.set_gains(**{key: values}, joints=names, envs=mask)


def _times(values: dict[str, float], factor: Range | None) -> dict[str, Range]:
    """Of those that are not 0."""
    if factor is None:
        return {}
    return {name: Range(low=x * factor.low, high=x * factor.high, log=factor.log) for name, x in values.items() if x}
