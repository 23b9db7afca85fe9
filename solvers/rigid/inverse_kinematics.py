"""Inverse kinematics by damped least squares, one thread an environment."""

import numpy as np

from pliant._trace import Array, Memory, Scalar, Variable, loop, repeat, stop_if, when
from pliant._trace.maths import clamp, floor, maximum, minimum, norm, unit, where, zeros
from pliant.solvers.linalg import cholesky
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import UNLIMITED, Joint
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.kinematics import chain, dof_motion, local_pose

_STARTS = 24
_ITERATIONS = 60
_MAX_STEP = 0.4  # rad or m


def solve(env: Env, link: Scalar, path: Memory, target: Array, turning: Scalar, q: Memory) -> None:
    """Writes coordinates that bring `link` as close as possible to the pose `target`, within the joint limits.

    It starts from the current ones, and tries others spread over the limits if that fails. Only hinges and slides move.

    Args:
        path: The number of links from the world down to `link`, then those links.
        turning: The weight of orientation: 1, or 0 to ignore it.
        q: Room for the result, then for as many coordinates again.
    """
    count = env.count("coordinates")
    trial, best = q.at(count), Variable(UNLIMITED)
    tolerance = 100 * env.features.epsilon
    weights = spatial.join([1.0] * 3, [0.3 * turning] * 3)  # a radian counts as 0.3 m
    for k in loop(count):
        q[k] = trial[k] = env.before.q[k]
    for start in repeat(_STARTS):
        miss = Variable(UNLIMITED)
        for iteration in repeat(_ITERATIONS + 1):
            pose = _forward(env, path, trial)
            turn = spatial.to_rotation_vector(spatial.multiply(unit(target[3:]), spatial.conjugate(pose[3:])))
            error = spatial.join(target[:3] - pose[:3], turn) * weights
            miss.set(norm(error))
            stop_if((miss.get() < tolerance) | (iteration == _ITERATIONS))
            _descend(env, link, pose[:3], error, weights, trial)
        with when(miss.get() < 0.99 * best.get()):
            best.set(miss.get())
            for k in loop(count):
                q[k] = trial[k]
        stop_if(miss.get() < maximum(tolerance, 1e-4))
        _spread(env, link, start, trial)


def _forward(env: Env, path: Memory, q: Memory) -> Array:
    pose = Variable(spatial.NO_POSE)
    for step in loop(path[0]):
        index = path[step + 1]
        pose.set(spatial.compose(pose.get(), local_pose(env, env.link(index), q)))
        env.scratch.pose[index] = pose.get()
    return pose.get()


def _is_scalar(env: Env, dof: Scalar) -> Scalar:
    joint = env.link(env.dof(dof).link).joint
    return (joint == Joint.HINGE) | (joint == Joint.SLIDE)


def _descend(env: Env, link: Scalar, point: Array, error: Array, weights: Array, q: Memory) -> None:
    columns = env.scratch.jacobian
    gram = Variable(spatial.pack(np.eye(6) * (0.02 * (error @ error) + 10 * env.features.epsilon)))
    for index in chain(env, link):
        dof = env.dof(index)
        column = dof_motion(env, index, env.scratch.pose[dof.link], point) * weights
        pull, position = column @ error, q[dof.coordinate]
        blocked = ((position <= dof.lower) & (pull < 0)) | ((position >= dof.upper) & (pull > 0))
        columns[link, index] = column = where(_is_scalar(env, index) & ~blocked, column, zeros(6))
        gram.add(spatial.pack(np.outer(column, column)))
    factor, force = spatial.unpack(gram.get()), error.copy()
    cholesky.factor(factor, 6)
    cholesky.solve(factor, force, 6)
    longest = Variable(_MAX_STEP)
    for index in chain(env, link):
        longest.set(maximum(longest.get(), abs(columns[link, index] @ force)))
    for index in chain(env, link):
        dof = env.dof(index)
        step = columns[link, index] @ force * (_MAX_STEP / longest.get())
        q[dof.coordinate] = clamp(q[dof.coordinate] + step, dof.lower, dof.upper)


def _spread(env: Env, link: Scalar, start: Scalar, q: Memory) -> None:
    """The middle of the limits first, and then a low-discrepancy sequence."""
    for index in chain(env, link):
        with when(_is_scalar(env, index)):
            dof = env.dof(index)
            lower = where(dof.lower > -UNLIMITED / 2, dof.lower, minimum(dof.upper, np.pi) - 2 * np.pi)
            upper = where(dof.upper < UNLIMITED / 2, dof.upper, lower + 2 * np.pi)
            turn = 0.5 + start * norm(spatial.join([index * 2.0, 1.7]))
            q[dof.coordinate] = lower + (turn - floor(turn)) * (upper - lower)
