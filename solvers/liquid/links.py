"""What the liquid's stresses do to the joints, and what the joints then do to the shapes."""

from collections.abc import Callable
from functools import partial

from pliant._trace import Scalar, Variable, loop
from pliant.solvers.liquid import rows
from pliant.solvers.liquid.cells import each_cell
from pliant.solvers.model.environment import Env
from pliant.solvers.model.phases import Phase, Stage
from pliant.solvers.rigid import mobility
from pliant.solvers.rigid import substep as joints
from pliant.solvers.rigid.dynamics import moved_links
from pliant.solvers.rigid.kinematics import link_twist

Unit = Callable[[Env], Scalar]


def _finest(env: Env) -> Scalar:
    """For the sums of a solution, in which a cell's part is about ρ v."""
    return 2.0**-33


def wrench(y: rows.Vector, into: str, unit: Unit = _finest) -> Stage:
    """Each link's impulse, into an array of scratch."""

    def take(env: Env, item: Scalar) -> None:
        getattr(env.scratch, into)[item // 6, item % 6] = (
            env.cells.sums.take_wrench(item, unit(env)) * env.world.cell_size**3
        )

    return [each_cell(partial(rows.push_links, y, unit)), Phase(take, lambda env: 6 * env.count("links"))]


def impulse(y: rows.Vector, through: str = "trial_wrench", unit: Unit = _finest) -> Stage:
    """Each joint's, into `scratch.liquid_impulse`."""

    def project(env: Env, dof: Scalar) -> None:
        total = Variable(0.0)
        for link in moved_links(env, dof):
            total.add(env.scratch.jacobian[link, dof] @ getattr(env.scratch, through)[link])
        env.scratch.liquid_impulse[dof] = total.get()

    return [*wrench(y, through, unit), Phase(project, "dofs")]


def kick(into: str, change: str, held: bool = False) -> Stage:
    """Each shape's change of twist, from a change of the joints' velocities."""

    def store(env: Env, shape: Scalar) -> None:
        speeds = getattr(env.scratch, change)
        getattr(env.scratch, into)[shape] = link_twist(
            env, env.shape(shape).link, joints.Held(speeds) if held else speeds
        )

    return [Phase(store, "shapes")]


def respond(y: rows.Vector, unit: Unit) -> Stage:
    """The kicks J H⁻¹ Jᵀ Dᵀ y, for the Hessian H of the joints' solve."""

    def move(env: Env, dof: Scalar) -> None:
        mobility.move(env, dof, env.scratch.liquid_impulse)

    return [*impulse(y, unit=unit), Phase(move, "dofs"), *kick(y.kick, "trial_change")]


def solve_transposed() -> Stage:
    """The joints' part of a round of the adjoint. It ends as `mobility.factor` does.

    With their multipliers scaled by −Δx³, the transposed system has the form of the forward one.
    """

    def solve(env: Env, _: Scalar) -> None:
        scratch, volume = env.scratch, env.world.cell_size**3
        joints.solve_transposed(env, lambda i: scratch.change.adjoint[i] - scratch.liquid_impulse[i] / volume)
        for i in loop(env.count("dofs")):
            scratch.trial_change[i] = -volume * scratch.residual.adjoint[i]
        joints.store_hessian(env)
        mobility.factor(env, 0)

    return [Phase(solve), *kick("trial_kick", "trial_change")]
