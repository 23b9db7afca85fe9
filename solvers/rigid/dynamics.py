"""The joint-space mass matrix and bias force, as sums over links so that every entry is found in parallel.

With each link's Jacobian J, spatial inertia I and twist V = J q̇:  M = Σ Jᵀ I J,  b = Σ Jᵀ (I (J̇ q̇ − g) + V ×* I V).
"""

from collections.abc import Iterator

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import IDENTITY, TINY, maximum, where, zeros
from pliant.solvers.model.environment import Env
from pliant.solvers.model.phases import Phase
from pliant.solvers.model.records import Joint
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.kinematics import chain_dof


def phases() -> list[Phase]:
    """These follow the kinematics, and use `before.qd`."""
    return [
        Phase(link_inertia_and_bias, "links"),
        Phase(_mass_matrix_entry, "dof_pairs"),
        Phase(_bias_entry, "dofs", waits=False),
    ]


def moved_links(env: Env, dof: Scalar) -> Iterator[Scalar]:
    """A run-time loop over the links that a dof moves."""
    first = env.dof(dof).link
    yield from loop(first, env.link(first).subtree_end)


def coasting(env: Env, index: Scalar) -> tuple[Array, Array]:
    """A link's twist J q̇, and its spatial acceleration J̇ q̇ if the joints keep their velocities."""
    link, scratch = env.link(index), env.scratch
    velocity, acceleration = Variable(zeros(6)), Variable(zeros(6))
    for slot in loop(link.depth):
        dof = chain_dof(env, index, slot)
        motion = scratch.jacobian[index, dof] * env.before.qd[dof]
        # A dof's axis is carried by the dofs above it, but not by the other two of its own ball.
        owner = env.link(env.dof(dof).link)
        carrier = Variable(zeros(6))
        for above in loop(slot - where(owner.joint >= Joint.BALL, (dof - owner.dof) % 3, 0)):
            other = chain_dof(env, index, above)
            carrier.add(scratch.jacobian[index, other] * env.before.qd[other])
        acceleration.add(spatial.cross_motion(carrier.get(), motion))
        velocity.add(motion)
    return velocity.get(), acceleration.get()


def link_inertia_and_bias(env: Env, index: Scalar) -> None:
    """Newton–Euler for one link at zero joint acceleration."""
    link, scratch = env.link(index), env.scratch
    rotation = spatial.matrix(scratch.pose[index][3:])
    center = rotation @ link.center
    scale = link.scale
    mass = link.mass * where(link.by_density > 0, scale * scale * scale, 1.0)
    inertia = spatial.point_inertia(IDENTITY * mass, center)
    heavier = where(link.given_mass > 0, mass / maximum(link.given_mass, TINY), 1.0)
    inertia[3:, 3:] += rotation @ (link.inertia * (heavier * scale * scale)) @ rotation.T
    scratch.inertia[index] = spatial.pack(inertia)

    twist, acceleration = coasting(env, index)
    lift = spatial.join(env.world.gravity * -link.gravity_scale, zeros(3))
    scratch.link_bias[index] = inertia @ (acceleration + lift) + spatial.cross_force(twist, inertia @ twist)


def _mass_matrix_entry(env: Env, pair: Scalar) -> None:
    i, j = env.constants.array("dof_pairs", 2)[pair]
    scratch = env.scratch
    entry = Variable(where(i == j, env.dof(i).armature, 0.0))
    for link in moved_links(env, i):
        with when(env.link(link).mass + env.link(link).inertia[0, 0] > 0):  # files give massless links inertia
            entry.add(scratch.jacobian[link, i] @ spatial.unpack(scratch.inertia[link]) @ scratch.jacobian[link, j])
    scratch.mass_matrix[i, j] = entry.get()


def _bias_entry(env: Env, dof: Scalar) -> None:
    entry = Variable(0.0)
    for link in moved_links(env, dof):
        entry.add(env.scratch.jacobian[link, dof] @ env.scratch.link_bias[link])
    env.scratch.bias[dof] = entry.get()
