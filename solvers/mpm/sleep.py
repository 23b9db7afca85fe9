"""Lets material sleep where it is at rest and far from anything that moves. It then takes only a step's first substep.

So its time passes slowly, but nothing is dropped: it keeps its stress and its velocity, a wave enters it without an
echo, and a force that is out of balance gathers speed until it wakes. Times are in t₀ = √(Δx / g).

- A particle's *drift* ū is its velocity, smoothed over t₀. It is *quiet* once that has been small for a while.
- Then its vibration is damped, or a bed would ring for many seconds. Only a velocity that opposes the drift is, so
  whatever goes on in one direction feels nothing.
- It is *still* once it has been slow, and has not drifted, for a while longer. Any other *stirs* its column of cells,
  as does a shape that has a joint.
- Columns are awake as far from a stirred one as a wave can go in a step. Those on the *border* of that still give their
  mass and stress to the grid. Other particles of their chunks do so too, but reach no node that anything awake reads.

A particle's `_rest` holds ū, and how long it has been quiet. All is decided from the state, as a step opens.
"""

from collections.abc import Iterator

from pliant._trace import Array, Scalar, loop, when
from pliant._trace.maths import (
    array,
    clamp,
    constant,
    every,
    floor,
    less,
    maximum,
    minimum,
    norm,
    sqrt,
    to_int,
    to_real,
    where,
)
from pliant.solvers.grid.pages import blocks
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Access, Alertness, ParticlePhase, Phase, Stage, only_if
from pliant.solvers.model.records import BLOCK, UNLIMITED, Form
from pliant.solvers.particles.chunk import Chunk
from pliant.solvers.particles.soft_body import SoftBody
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.kinematics import link_twist

_QUIET_DRIFT, _STILL_DRIFT, _STILL_SPEED = 0.1, 2e-4, 5e-3  # in Δx / t₀
_QUIET_AFTER, _STILL_AFTER = 3.0, 5.0  # in t₀
_DAMPING, _MOST_DAMPING = 4.0, 0.05  # in 1 / t₀, and g
_BY_PARTICLE, _BY_SHAPE = 1, 2  # what stirs a column; by a shape, nothing is quiet


def phases(features: Features) -> Stage:
    """For the end of a step's opening, when its substeps are counted."""
    return only_if(
        features.sleep,
        Phase(_begin, differentiable=False),
        Phase(_clear_chunk, "chunks", many=True, differentiable=False),
        Phase(_clear_column, "columns", many=True, differentiable=False),
        *only_if(features.dofs, Phase(_watch_shape, "shapes", differentiable=False)),
        *only_if(features.emitters, Phase(_watch_emitter, "emitters", differentiable=False)),
        *only_if(features.cloth, Phase(_watch_vertex, "vertices", differentiable=False)),
        ParticlePhase(_watch_particle, differentiable=False),
        Phase(_alert_neighbours, "columns", many=True, differentiable=False),
        ParticlePhase(_decide, Access.CHUNK, differentiable=False),
    )


def damped(env: Env, body: SoftBody, slot: Scalar, v: Array) -> Array:
    """For G2P: a particle's velocity after any damping. Its drift is brought up to date."""
    if not env.features.sleep:
        return v
    rest, tempo = body.before(slot)._rest[()], _tempo(env)
    for axis, drift in enumerate(rest[:3]):
        body.after(slot)._rest[axis] = constant(drift + (v[axis] - drift) * minimum(body.h * tempo, 1.0))
    opposing = where(less(v * rest[:3], 0.0) & (rest[3] >= _QUIET_AFTER), v, 0.0)
    rate = minimum(_DAMPING * tempo, _MOST_DAMPING * norm(env.world.gravity) / norm(opposing))
    return v - opposing * minimum(body.h * rate, 1.0)


def _tempo(env: Env) -> Scalar:
    """1 / t₀ [1/s]. Without gravity nothing sleeps."""
    return sqrt(norm(env.world.gravity) / env.world.cell_size)


def _begin(env: Env, _: Scalar) -> None:
    env.after.skipping[()] = 0.0


def _clear_chunk(env: Env, place: Scalar) -> None:
    env.plan.alertness[place] = int(Alertness.ASLEEP)


def _clear_column(env: Env, column: Scalar) -> None:
    env.grid.notes.stirred[column], env.grid.notes.alertness[column] = 0, int(Alertness.ASLEEP)


def _watch_shape(env: Env, index: Scalar) -> None:
    shape = env.shape(index)
    with when(env.link(shape.link).depth > 0):
        _stir_around(env, shape.link, shape.position, where(shape.form == Form.PLANE, UNLIMITED, norm(shape.size)))


def _watch_emitter(env: Env, index: Scalar) -> None:
    """Any of its chunks may gain a particle within the step."""
    emitter, first_chunk = env.record("emitters", index), env.constants.array("first_chunk")
    with when(emitter.emitting > 0):
        _stir_around(env, emitter.link, emitter.position, emitter.radius)
        for place in loop(first_chunk[emitter.body], first_chunk[emitter.body + 1]):
            env.plan.alertness[place] = int(Alertness.AWAKE)


def _watch_vertex(env: Env, vertex: Scalar) -> None:
    env.grid.notes.stirred.update("max", _column(env, env.cloth.before.x[vertex]), _BY_SHAPE)


def _stir_around(env: Env, link: Scalar, point: Array, radius: Scalar) -> None:
    """The columns that a ball on a link may pass in this step."""
    pose, twist = env.scratch.pose[link], link_twist(env, link, env.before.qd)
    arm = spatial.rotate(pose[3:], point)
    reach = radius + spatial.greatest_speed(twist, arm, radius) * env.world.dt
    lower, upper = pose[:3] + arm - reach, pose[:3] + arm + reach
    with when(every([*less(lower, env.world.upper), *less(env.world.lower, upper)])):
        for _, column in _columns(env, _place(env, lower), _place(env, upper)):
            env.grid.notes.stirred.update("max", column, _BY_SHAPE)


def _watch_particle(env: Env, body: SoftBody, slot: Scalar) -> None:
    particle, stirred, tempo = body.before(slot), env.grid.notes.stirred, _tempo(env)
    column, rest, unit = _column(env, particle.x[()]), particle._rest[()], env.world.cell_size * tempo
    already, drift = stirred.but(contended=True)[column], norm(rest[:3])
    is_quiet = (drift < _QUIET_DRIFT * unit) & (already != _BY_SHAPE) & (env.body(body.index).sleeps != 0)
    is_slow = (drift < _STILL_DRIFT * unit) & (norm(particle.v[()]) < _STILL_SPEED * unit)
    time = where(is_quiet, minimum(rest[3] + env.world.dt * tempo, where(is_slow, _STILL_AFTER, _QUIET_AFTER)), 0.0)
    body.after(slot)._rest[3] = time
    with when((time < _STILL_AFTER) & (already == 0)):
        stirred.update("max", column, _BY_PARTICLE)


def _alert_neighbours(env: Env, column: Scalar) -> None:
    """A wave crosses under a cell in a substep. A border one column wide holds all that shares a node with the rest."""
    with when(env.grid.notes.stirred[column] != 0):
        extent, reach = _extent(env), (env.plan.substeps[()] + BLOCK + 1) // BLOCK
        own = array([column // extent[1], column % extent[1]])
        for place, other in _columns(env, maximum(own - reach - 1, 0), minimum(own + reach + 1, extent - 1)):
            is_within = maximum(abs(place[0] - own[0]), abs(place[1] - own[1])) <= reach
            env.grid.notes.alertness.update("max", other, where(is_within, int(Alertness.AWAKE), int(Alertness.BORDER)))


def _decide(env: Env, body: SoftBody, slot: Scalar, chunk: Chunk) -> None:
    alertness = env.grid.notes.alertness[_column(env, body.before(slot).x[()])]
    body.after(slot)._asleep[()] = where(alertness < int(Alertness.AWAKE), 1.0, 0.0)
    with when(alertness > env.plan.alertness.but(contended=True)[chunk.place]):
        env.plan.alertness.update("max", chunk.place, alertness)


def _extent(env: Env) -> Array:
    """The columns along x and y. Each is `BLOCK` cells wide, and as high as the domain."""
    return blocks(env)[:2]


def _place(env: Env, x: Array) -> Array:
    last, world = _extent(env) - 1, env.world
    unbounded = floor((x[:2] - world.origin[:2]) * (1 / (BLOCK * world.cell_size)))
    return clamp(to_int(minimum(unbounded, to_real(last))), 0, last)  # so that NaN cannot index astray


def _column(env: Env, x: Array) -> Scalar:
    i, j = _place(env, x)
    return i * _extent(env)[1] + j


def _columns(env: Env, first: Array, last: Array) -> Iterator[tuple[Array, Scalar]]:
    """A run-time loop over a rectangle of them: each one's place, and its number."""
    for i in loop(first[0], last[0] + 1):
        for j in loop(first[1], last[1] + 1):
            yield array([i, j]), i * _extent(env)[1] + j
