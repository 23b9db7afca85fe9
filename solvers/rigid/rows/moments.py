"""Products with a row's moment J, which is zero but for a few dofs."""

from collections.abc import Callable, Iterator

from pliant._trace import Scalar, Variable, loop, when
from pliant.solvers.model.environment import Env
from pliant.solvers.rigid.joint_forces import System


def entries(env: Env, row: Scalar) -> Iterator[Scalar]:
    """A run-time loop over a row's places in the arrays "row_dofs" and "row_coefficients"."""
    record = env.record("rows", row)
    yield from loop(record.entry, record.entry + record.entries)


def dofs(env: Env, row: Scalar) -> Iterator[Scalar]:
    """A run-time loop over the dofs that change a row."""
    for entry in entries(env, row):
        yield env.constants.array("row_dofs")[entry]


def length_and_speed(env: Env, row: Scalar) -> tuple[Scalar, Scalar]:
    """At the start of the substep: ℓ + J offset, and J q̇."""
    length, speed = Variable(env.scratch.length[row]), Variable(0.0)
    for dof in dofs(env, row):
        length.add(env.scratch.moment[row, dof] * env.before.offset[dof])
        speed.add(env.scratch.moment[row, dof] * env.before.qd[dof])
    return length.get(), speed.get()


def speed_change(env: Env, of_dof: Callable[[Scalar], Scalar], row: Scalar) -> Scalar:
    """J Δ, for the change Δ of the joints' velocities."""
    change = Variable(0.0)
    for dof in dofs(env, row):
        change.add(env.scratch.moment[row, dof] * of_dof(dof))
    return change.get()


def acting(env: Env, system: System, kind: str) -> Iterator[Scalar]:
    """A run-time loop over this lane's share of the "restraints" or "drives" whose rows move the system's dofs."""
    for index in system.terms(env.count(kind)):
        row = env.record("rows", env.record(kind, index).row)
        with when(row.entries > 0), when(system.has(env.constants.array("row_dofs")[row.entry])):
            yield index


def pull(env: Env, system: System, row: Scalar, force: Scalar, damping: Scalar, with_hessian: bool) -> None:
    """Adds Jᵀ force, and damping × Jᵀ J."""
    listed, moment = env.constants.array("row_dofs"), env.scratch.moment
    for entry in entries(env, row):
        i = listed[entry]
        system.push(i, moment[row, i] * force)
        if with_hessian:
            response = moment[row, i] * damping
            for other in loop(env.record("rows", row).entry, entry + 1):
                system.stiffen(i, listed[other], response * moment[row, listed[other]])
