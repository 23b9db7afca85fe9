"""How many substeps cloth needs. Its stiffness asks for none, as it is implicit; but nothing may travel far in one."""

from pliant._trace import Scalar, Variable, loop, when
from pliant._trace.maths import maximum, minimum, norm, sqrt
from pliant.solvers.cloth.contact_law import GRAVITY
from pliant.solvers.cloth.memory import Piece, neighbours
from pliant.solvers.model.environment import Env
from pliant.solvers.model.records import Form
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.kinematics import link_twist

LONGEST = 2.5e-3  # [s]
_TRAVEL = 0.5  # of a piece's spacing
_SHAPE_TRAVEL = 0.25
_TURNING = 0.15  # [rad] of an edge; contacts keep their normals for a substep
_MOST = 200  # substeps in a step that speed may ask for
_SAG = 0.0025  # of its radius, by which a particle may fall in a substep, or its spring would be too soft
_SAMPLES = 64  # vertices that a shape looks at, to learn whether it is near


def longest(env: Env) -> Scalar:
    """The substep [s] for a scene at rest."""
    limit = Variable(LONGEST)
    for body in loop(env.count("bodies")) if env.features.soft else ():
        limit.set(minimum(limit.get(), sqrt(_SAG * env.body(body).radius / GRAVITY)))
    return limit.get()


def for_vertex(env: Env, vertex: Scalar) -> Scalar:
    motion, fastest = env.cloth.before.motion, Variable(0.0)
    for other in neighbours(env, vertex):
        fastest.set(maximum(fastest.get(), norm(motion[other][:3] - motion[vertex][:3])))
    speed = maximum(norm(motion[vertex][:3]) / _TRAVEL, fastest.get() / _TURNING)
    return _needed(env, speed, Piece(env, vertex).record.spacing)


def for_shape(env: Env, index: Scalar) -> Scalar:
    shape, needed = env.shape(index), Variable(0.0)
    pose, twist = env.scratch.pose[shape.link], link_twist(env, shape.link, env.before.qd)
    center, count = pose[:3] + spatial.rotate(pose[3:], shape.position), env.count("vertices")
    with when(twist @ twist > 0):
        for vertex in loop(0, count, count // _SAMPLES + 1):
            x, spacing = env.cloth.before.x[vertex], Piece(env, vertex).record.spacing
            speed = norm(spatial.point_velocity(twist, x - pose[:3]))
            reach = norm(shape.size) + speed * env.world.dt + spacing * (count // _SAMPLES + 1)
            with when((shape.form == Form.PLANE) | (norm(x - center) < reach)):
                needed.set(maximum(needed.get(), _needed(env, speed / _SHAPE_TRAVEL, spacing)))
    return needed.get()


def _needed(env: Env, speed: Scalar, spacing: Scalar) -> Scalar:
    return minimum(speed * env.world.dt / spacing, _MOST)
