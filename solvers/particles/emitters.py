"""Nozzles that add particles at an exact flow rate, reusing the slots that sinks have emptied."""

import math

from pliant._trace import Scalar, Variable, loop, repeat, stop_if, when
from pliant._trace.maths import array, clamp, cos, floor, minimum, norm, sin, sqrt, to_int, unit, where
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import MAX_BIRTHS, Failure
from pliant.solvers.particles.soft_body import SoftBody
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.kinematics import link_twist, pose_within_step

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_TURNS = 89  # layers after which the pattern repeats


def _due(env: Env, index: Scalar) -> tuple[Scalar, Scalar]:
    """The particles owed by the end of this substep, and the rate at which they fall due [1/s]."""
    emitter = env.record("emitters", index)
    rate = math.pi * emitter.radius**2 * emitter.speed / env.body(emitter.body).volume
    return env.before.owed[index] + where(emitter.emitting > 0, rate * env.substep(), 0.0), rate


def choose_slots(env: Env, index: Scalar) -> None:
    """Takes fresh slots while there are any, and then emptied ones."""
    before, plan, body = env.before, env.plan, env.record("emitters", index).body
    record, used, freed = env.body(body), to_int(before.used[body]), to_int(before.freed[body])
    plan.sunk[body] = 0
    wanted = clamp(to_int(_due(env, index)[0]), 0, MAX_BIRTHS)
    fresh = minimum(wanted, record.capacity - used)
    for k in loop(fresh):
        plan.born[index, k] = record.first + used + k
    count, cursor = Variable(fresh), Variable(to_int(before.cursor[index]))
    for _ in repeat(used):
        stop_if(count.get() >= minimum(wanted, fresh + freed))
        cursor.set((cursor.get() + 1) % used)
        slot = env.slot_of(record.first + cursor.get())
        with when(before.tiles(record)(slot).active[()] == 0):
            plan.born[index, count.get()] = slot
            count.add(1)
    plan.born_count[index], plan.next_cursor[index] = count.get(), cursor.get()


def place_particles(env: Env, index: Scalar) -> None:
    """Sets new particles on a sunflower pattern, each as far along as it has flown since it fell due."""
    emitter, world = env.record("emitters", index), env.world
    due, rate = _due(env, index)
    aim = emitter.direction @ emitter.direction
    is_finite = env.finite([emitter.speed, aim, emitter.emitting])
    env.fail_if(~is_finite | (emitter.speed < 0) | (aim == 0), Failure.BAD_SETTING)
    with when(env.plan.born_count[index] > 0):
        frame, twist = (
            pose_within_step(env, emitter.link, env.after.offset),
            link_twist(env, emitter.link, env.after.qd),
        )
        axes = spatial.matrix(frame[3:]) @ spatial.frame_along(unit(emitter.direction))
        nozzle, speed = spatial.rotate(frame[3:], emitter.position), emitter.speed
        centre = frame[:3] + nozzle
        beyond = norm(centre - clamp(centre, world.lower, world.upper))
        env.fail_if(~env.finite([centre.sum()]) | (beyond > world.cell_size), Failure.NOZZLE_OUTSIDE)
        for k in loop(env.plan.born_count[index]):
            count = to_int(env.before.emitted[index]) + k
            number, layer = count % emitter.layer, count // emitter.layer % _turns(env, index)
            turn, outward = layer * layer * layer * 7 % _TURNS, (layer * 34 + 44) % _TURNS + 0.5  # in 89ths
            radius = emitter.radius * sqrt((number + outward / _TURNS) / emitter.layer)
            angle = _GOLDEN_ANGLE * number + turn * (2 * math.pi / _TURNS)
            arm = nozzle + axes @ array([radius * cos(angle), radius * sin(angle), speed * (due - k - 1) / rate])
            x = clamp(frame[:3] + arm, world.lower, world.upper)
            v = axes[:, 2] * speed + spatial.point_velocity(twist, arm)
            SoftBody(env, emitter.body).start(env.plan.born[index, k], x, v)
    env.after.owed[index] = due - floor(due)
    env.after.starved[index] = where(to_int(due) > env.plan.born_count[index], 1.0, env.before.starved[index])


def count_particles(env: Env, index: Scalar) -> None:
    emitter, before, after = env.record("emitters", index), env.before, env.after
    body, born = emitter.body, env.plan.born_count[index]
    fresh = minimum(born, env.body(body).capacity - to_int(before.used[body]))
    after.used[body] = before.used[body] + fresh
    after.freed[body] = before.freed[body] + (env.plan.sunk[body] - (born - fresh))
    after.emitted[index] = (to_int(before.emitted[index]) + born) % (emitter.layer * _turns(env, index))
    after.cursor[index] = env.plan.next_cursor[index]


def _turns(env: Env, index: Scalar) -> Scalar:
    """Each layer of a solid is turned and spread anew, or a steady stream would lay threads with voids between."""
    return where(SoftBody(env, env.record("emitters", index).body).has(lambda law: law.volume_only), 1, _TURNS)
