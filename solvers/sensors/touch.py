"""Touch pads. Each contact adds its force, averaged over the step, to the taxels under it.

A force acts evenly on a footprint, such as a particle's width, of which a pad takes the part that lies on it. That part
is blurred by one taxel. So a map keeps the centre of pressure exactly, and is smooth as a contact moves.
"""

from collections.abc import Iterator

import numpy as np

from pliant._trace import Array, Scalar, loop, when
from pliant._trace.maths import array, clamp, constant, floor, maximum, to_int, to_long, to_real, where
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Phase, Stage, only_if
from pliant.solvers.model.records import UNLIMITED
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.kinematics import pose_within_step

_UNIT = 2.0**-40  # N. Sums that threads share are integers, so that they repeat to the bit; they hold 8 MN
_FACING = 0.1  # the least cosine between a pad's z and the normal of a surface that it feels
_NARROWEST = 0.01  # taxels, of a footprint
_LEAST_BLUR = 0.25  # taxels, besides the one


def opening(features: Features) -> Stage:
    return only_if(features.touch, Phase(_clear, _number_count, waits=False))


def placing(features: Features) -> Stage:
    """Opens a substep with soft material."""
    return only_if(features.touch, Phase(_place, "pads", waits=False))


def closing(features: Features) -> Stage:
    return only_if(features.touch, Phase(_decode, _number_count, differentiable=False))


def pads_of(env: Env, link: Scalar) -> Iterator[Scalar]:
    """A run-time loop over the pads of a link, and of those that are welded to it."""
    record = env.link(link)
    yield from loop(record.first_pad, record.first_pad + record.pads)


def frame_of(env: Env, index: Scalar, link_pose: Array) -> Array:
    """A pad's rotation, then its centre: shape (4, 3)."""
    pad = env.record("pads", index)
    pose = spatial.compose(link_pose, spatial.join(pad.position, pad.orientation))
    return array([*spatial.matrix(pose[3:]), pose[:3]])


class PlacedPad:
    """A pad over one shape, beyond whose bounding box no footprint reaches.

    Args:
        frame, shape_frame: Each a rotation and a centre, shape (4, 3).
        size: Half the shape's extents [m].
    """

    def __init__(
        self, env: Env, index: Scalar, frame: Array, shape_frame: Array, size: Array, is_plane: Scalar
    ) -> None:
        self._env, self._pad, self.axes, self._center = env, env.record("pads", index), frame[:3], frame[3]
        self.density = to_real(self._pad.resolution) / self._pad.size  # taxels a metre
        own, shape = constant(frame), constant(shape_frame)
        middle = self._in_taxels((shape[3] - own[3]) @ own[:3])
        reach = where(is_plane, UNLIMITED**0.5, np.abs(own[:3].T @ shape[:3])[:2] @ constant(size) * self.density)
        self._lower, self._upper = middle - reach + _NARROWEST, middle + reach - _NARROWEST

    def press(self, point: Array, normal: Array, force: Array, width: Array) -> None:
        """Adds a force [N] at a point of the surface, whose outward normal is given.

        `width` [m] is that of the footprint, along the pad's x and y.
        """
        pad, local = self._pad, (point - self._center) @ self.axes
        place, width, counts = self._in_taxels(local), width * self.density, pad.resolution
        start = clamp(place - width / 2, self._lower, self._upper - _NARROWEST)
        end = maximum(clamp(place + width / 2, self._lower, self._upper), start + _NARROWEST)
        is_facing = (pad.is_zone != 0) | (normal @ self.axes[:, 2] > _FACING)
        is_over = (end[0] > 0) & (end[1] > 0) & (start[0] < counts[0]) & (start[1] < counts[1])
        with when(is_facing & is_over & (abs(local[2]) <= pad.depth)):
            along_x, along_y = (_Spread(place[a], width[a], start[a], end[a], counts[a]) for a in range(2))
            turned = force @ self.axes
            for i, row_share in along_x.shares():
                for j, share in along_y.shares():
                    self._add(pad.first + i * counts[1] + j, turned * (row_share * share))

    def _in_taxels(self, local: Array) -> Array:
        return local[:2] * self.density + to_real(self._pad.resolution) / 2

    def _add(self, taxel: Scalar, force: Array) -> None:
        if (sums := self._env.touch_sums) is None:
            self._env.after.touch.add(taxel, force)
        else:
            for axis, term in enumerate(to_long(force * (1 / _UNIT))):
                sums.add(3 * taxel + axis, term)


class _Spread:
    """How a footprint from `start` to `end` falls on a row of `count` taxels. Lengths are in taxels."""

    def __init__(self, place: Scalar, width: Scalar, start: Scalar, end: Scalar, count: Scalar) -> None:
        self._place, self._width = place, maximum(width, _LEAST_BLUR)
        self._ends = [clamp((edge - start) / (end - start), 0.0, 1.0) for edge in (0.0, to_real(count))]
        self._first, self._last = (
            to_int(clamp(floor(place + side * (self._width + 1) / 2), 0.0, to_real(count - 1))) for side in (-1, 1)
        )

    def shares(self) -> Iterator[tuple[Scalar, Scalar]]:
        """A run-time loop over the taxels that take some of the force."""
        for taxel in loop(self._first, self._last + 1):
            below = where(taxel == self._first, self._ends[0], self._below(taxel))
            yield taxel, where(taxel == self._last, self._ends[1], self._below(taxel + 1)) - below

    def _below(self, edge: Scalar) -> Scalar:
        height = to_real(edge) - self._place
        share = (_ramp_area(height + self._width / 2) - _ramp_area(height - self._width / 2)) / self._width
        return clamp(share, *self._ends)


def _ramp_area(t: Scalar) -> Scalar:
    """∫ clamp(t + ½, 0, 1) dt."""
    ramp = clamp(t + 0.5, 0.0, 1.0)
    return ramp * (t + 0.5 - ramp / 2)


def _number_count(env: Env) -> Scalar:
    return 3 * env.count("taxels")


def _place(env: Env, index: Scalar) -> None:
    link_pose = pose_within_step(env, env.record("pads", index).link, env.before.offset)
    env.scratch.pad_frame[index] = frame_of(env, index, link_pose)


def _clear(env: Env, item: Scalar) -> None:
    env.after.touch[item // 3, item % 3] = 0.0
    if env.touch_sums is not None:
        env.touch_sums[item] = 0


def _decode(env: Env, item: Scalar) -> None:
    if env.touch_sums is not None:
        env.after.touch[item // 3, item % 3] = to_real(env.touch_sums[item]) * _UNIT
