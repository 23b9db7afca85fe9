"""Keeps a tumbling free body from gaining energy.

The bias force takes the gyroscopic torque at the start of the step. That adds energy in every step, and a body that
a collision has set spinning runs away. For a body with no joints below it, the torque is taken at mid-step instead.
"""

from pliant._trace import Array, Scalar, when
from pliant._trace.maths import array, cross, cross_matrix, determinant, minimum
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Phase
from pliant.solvers.model.records import Joint


def phases(features: Features) -> list[Phase]:
    """These follow the dynamics, and change `scratch.bias`."""
    return [Phase(_correct_bias, "links")] if features.movable and Joint.FREE in features.joints else []


def _correct_bias(env: Env, index: Scalar) -> None:
    link, mass, dt = env.link(index), env.scratch.mass_matrix, env.world.dt
    next_link = env.dof(minimum(link.dof + 6, env.count("dofs") - 1)).link
    alone = (next_link == index) | (next_link >= link.subtree_end)
    with when((link.joint == Joint.FREE) & (link.movable != 0) & alone):
        turning = [link.dof + 3 + k for k in range(3)]
        about_origin = array([[mass[turning[max(i, j)], turning[min(i, j)]] for j in range(3)] for i in range(3)])
        moment = array([[mass[i, link.dof + j] for j in range(3)] for i in turning])
        scale = 1 / mass[link.dof, link.dof]
        inertia = about_origin - moment @ moment.T * scale  # about the centre of mass, with all that is welded on
        size = inertia.trace()
        shape, spin = inertia * (1 / size), array([env.before.qd[i] for i in turning])
        middle = spin
        for _ in range(2):  # each round conserves energy exactly, and brings the momentum closer
            momentum = shape @ middle
            middle = _solve(shape - cross_matrix(momentum * (dt / 2)), shape @ spin)
        for i, torque in zip(turning, (cross(middle, momentum) - cross(spin, shape @ spin)) * size, strict=True):
            env.scratch.bias.add(i, torque)


def _solve(a: Array, b: Array) -> Array:
    return b @ array([cross(a[1], a[2]), cross(a[2], a[0]), cross(a[0], a[1])]) * (1 / determinant(a))
