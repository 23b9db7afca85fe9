"""How the joints give way to a further impulse: by the inverse of the Hessian H that their solve left, by island."""

from pliant._trace import Scalar, Table, Variable, loop
from pliant._trace.maths import where
from pliant.solvers.model.environment import Env
from pliant.solvers.rigid import islands


def factor(env: Env, _: Scalar) -> None:
    for island in islands.each(env):
        island.envelope().factor()


def invert(env: Env, dof: Scalar) -> None:
    """One row of H⁻¹. Its columns are the places of the dof's island."""
    island, row = islands.of_dof(env, dof), env.scratch.mobility.row(dof)
    for place in loop(island.size):
        row[place] = where(place == island.place(dof), 1.0, 0.0)
    island.envelope().substitute(row)
    island.envelope().substitute_back(row)


def move(env: Env, dof: Scalar, impulse: Table) -> None:
    """One entry of H⁻¹ × impulse, into `scratch.trial_change`."""
    island, total = islands.of_dof(env, dof), Variable(0.0)
    own = island.place(dof)
    for place in loop(island.size):
        other = island.dof(place)
        total.add(env.scratch.mobility[other, own] * impulse[other])
    env.scratch.trial_change[dof] = total.get()
