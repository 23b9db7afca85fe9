"""How the joints give way to a further impulse: by the inverse of the Hessian H that their solve left."""

from pliant._trace import Scalar, Table, Variable, loop
from pliant._trace.maths import where
from pliant.solvers.linalg import cholesky
from pliant.solvers.model.environment import Env


def factor(env: Env, _: Scalar) -> None:
    cholesky.factor(env.scratch.hessian, env.count("dofs"))


def invert(env: Env, dof: Scalar) -> None:
    """One row of H⁻¹."""
    n, table = env.count("dofs"), env.scratch.mobility
    row = table.row(dof)
    for other in loop(n):
        row[other] = where(other == dof, 1.0, 0.0)
    cholesky.solve(env.scratch.hessian, row, n)


def move(env: Env, dof: Scalar, impulse: Table) -> None:
    """One entry of H⁻¹ × impulse, into `scratch.trial_change`."""
    total = Variable(0.0)
    for other in loop(env.count("dofs")):
        total.add(env.scratch.mobility[other, dof] * impulse[other])
    env.scratch.trial_change[dof] = total.get()
