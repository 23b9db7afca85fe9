"""What contacts bring to the joints' solve: their forces and damping, in full or along a line; and their grips."""

from collections.abc import Iterator

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import clamp, maximum, minimum, where, zeros
from pliant.solvers.model.environment import Env
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.contact.forces import Pair, Point
from pliant.solvers.rigid.islands import Island
from pliant.solvers.rigid.joint_forces import System
from pliant.solvers.runtime.warp import ALONE, Warp

MAX_GRIP_ROUNDS = 40


def _pairs(env: Env, island: Island, warp: Warp = ALONE) -> Iterator[Pair]:
    for index in warp.each(0, island.pairs):
        yield Pair(env, island.slot(index), only_movable=True)


def _load(pair: Pair, with_hessian: bool) -> Array:
    """Its wrench at Δ = `scratch.change`, and then its packed damping."""
    wrench, packed = Variable(zeros(6)), Variable(zeros(21))
    for point in pair.points(pair.twist(pair.env.scratch.change, held=True)):
        wrench.add(point.wrench())
        if with_hessian:
            packed.add(spatial.pack(spatial.point_inertia(point.damping(), point.arm)))
    return spatial.join(wrench.get(), packed.get())


def apply(env: Env, system: System, island: Island, warp: Warp, with_hessian: bool) -> None:
    """Adds the forces at Δ = `scratch.change`."""
    if warp.lanes > 1:
        return _apply_together(env, system, island, warp)
    for pair in _pairs(env, island):
        load = _load(pair, with_hessian)
        for i, column in pair.columns():
            system.push(i, column @ load[:6])
            if with_hessian:
                for j, damping in pair.on_dofs(spatial.unpack(load[6:]) @ column, last=i):
                    system.stiffen(i, j, damping)


def _apply_together(env: Env, system: System, island: Island, warp: Warp) -> None:
    """Lanes first share the pairs, and then the Hessian's entries for each pair in turn."""
    for pair in _pairs(env, island, warp):
        env.scratch.contact_load[pair.slot] = _load(pair, with_hessian=True)
    warp.sync()
    for pair in _pairs(env, island):
        load = env.scratch.contact_load[pair.slot]
        for i, column, j, other in pair.two_columns(warp):
            system.stiffen(maximum(i, j), minimum(i, j), other @ (spatial.unpack(load[6:]) @ column))
            with when(i == j):
                system.push(i, column @ load[:6])
        warp.sync()


def aim(env: Env, island: Island, warp: Warp) -> None:
    """Notes each pair's twist at Δ and along the direction, so that a point of that line needs no Jacobian."""
    scratch = env.scratch
    for pair in _pairs(env, island, warp):
        scratch.contact_line[pair.slot] = pair.twists(scratch.change, scratch.direction)


def along(env: Env, island: Island, warp: Warp, step: Scalar) -> Array:
    """This lane's part of the force and the damping along the direction, `step` from where `aim` was."""
    sums = Variable(zeros(2))
    for pair in _pairs(env, island, warp):
        start, direction = env.scratch.contact_line[pair.slot]
        for point in pair.points(start + direction * step):
            velocity = spatial.point_velocity(direction, point.arm)
            sums.add([point.force() @ velocity, velocity @ point.damping() @ velocity])
    return sums.get()


def adjust_grips(env: Env, island: Island, warp: Warp, round_: Scalar) -> Scalar:
    """Moves the grips towards friction × normal force. Returns whether they had agreed already."""
    unsettled = Variable(0.0)
    for pair in _pairs(env, island, warp):
        error, total = Variable(0.0), Variable(0.0)
        for point in pair.points(pair.twist(env.scratch.change)):
            grip = pair.friction * point.load
            error.add(abs(minimum(grip, point.needed_grip) - minimum(point.grip, point.needed_grip)))
            total.add(grip)
            _adjust_grip(env, point, grip, round_)
        unsettled.add(where(error.get() > 3 * env.features.epsilon**0.5 * total.get(), 1.0, 0.0))
    warp.sync()
    return warp.agreed(warp.total(unsettled.get()) == 0)


def _adjust_grip(env: Env, point: Point, wanted: Scalar, round_: Scalar) -> None:
    """Friction that unloads its own point makes the grip swing. Aitken's rule shortens the steps until it settles."""
    error, (last_error, last_part) = wanted - point.grip, env.scratch.contact_relaxation[point.place]
    shrinking = (round_ > 1) & (last_error * (last_error - error) > 0)
    part = where(shrinking, clamp(last_part * last_error / where(shrinking, last_error - error, 1.0), 0.1, 1.0), 1.0)
    env.scratch.contact_relaxation[point.place] = [error, part]
    env.scratch.contact_grip[point.place] = wanted - (1 - part) * error


def complete_derivative(env: Env, island: Island) -> None:
    """Turns the lower triangle of the Hessian into the transposed derivative of the residual, in which grips vary."""
    matrix = island.hessian
    for i in loop(island.size):
        for j in loop(i):
            matrix[i, j] = matrix[j, i] = where(j >= island.reach(i), matrix[i, j], 0.0)
    for pair in _pairs(env, island):
        total = Variable(zeros(6, 6))
        for point in pair.points(pair.twist(env.scratch.change)):
            total.add(point.grip_damping())
        damping = total.get() * env.substep()
        for i, column in pair.columns():
            for j, entry in pair.on_dofs(column @ damping):
                matrix.add((island.place(j), island.place(i)), entry)
