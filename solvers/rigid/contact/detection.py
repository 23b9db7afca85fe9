"""Finds, once a step, the pairs of shapes that may touch before it ends."""

import numpy as np

from pliant._trace import Array, Scalar, Variable, loop, when
from pliant._trace.maths import array, norm, where
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Phase, Solve, Stage
from pliant.solvers.model.records import Failure
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.contact import facets, forces, manifold, sensitivity
from pliant.solvers.rigid.contact.convex import Convex, Separation, box_gap, hull
from pliant.solvers.rigid.islands import touching
from pliant.solvers.rigid.kinematics import link_twist

_SPARE_TRAVEL = 1.25  # times what the present velocities cover in a step
_SPARE_ACCELERATION = 30.0  # m/s², beside gravity
_SPARE_GAP = 2e-4  # m


def phases(features: Features) -> Stage:
    """These follow the dynamics."""
    search = [
        Phase(_place, "hulls", waits=False),
        Phase(_test_pair, "hull_pairs"),
        Phase(_build_manifold, touching),
    ]
    points = Solve(search, relation=[Phase(sensitivity.attach, touching)])
    return [points, Phase(forces.weigh, touching)] if features.rigid_contact else []


def _place(env: Env, index: Scalar) -> None:
    record, scratch = hull(env, index), env.scratch
    link, twist = scratch.pose[record.link], link_twist(env, record.link, env.before.qd)
    pose = spatial.compose(link, spatial.join(record.position, record.orientation))
    scratch.hull_frame[index] = array([*spatial.matrix(pose[3:]), pose[:3]])
    scratch.hull_twist[index] = spatial.join(spatial.point_velocity(twist, pose[:3] - link[:3]), twist[3:])
    with when(index == 0):
        env.plan.found[()] = 0


def _test_pair(env: Env, pair: Scalar) -> None:
    """Bounding spheres, then bounding boxes, then the shapes themselves."""
    first, second, _ = env.constants.array("hull_pairs", 3)[pair]
    scratch, dt = env.scratch, env.world.dt
    a, b = (Convex(env, index, scratch.hull_frame[second, 3]) for index in (first, second))
    offset, (twist_a, twist_b) = -a.center, (scratch.hull_twist[index] for index in (first, second))
    relative = twist_b - spatial.join(spatial.point_velocity(twist_a, offset), twist_a[3:])
    speed = norm(relative[:3]) + norm(relative[3:]) * b.record.bound
    margin = _SPARE_GAP + dt * (_SPARE_TRAVEL * speed + dt * (_SPARE_ACCELERATION + norm(env.world.gravity)))
    height = offset @ a.axes[:, 2]
    with when(where(a.is_plane, height, norm(offset) - a.record.bound) - b.record.bound < margin):
        turn, radii = a.axes.T @ b.axes, a.record.radius + b.record.radius
        apart = box_gap(turn, offset @ a.axes, a.record.size, b.record.size)
        with when(where(a.is_plane, height - np.abs(turn[2]) @ b.record.size, apart) < margin):
            for own in facets.touching(a, b, margin, relative * dt) if env.features.facets else [array([0, 0])]:
                separation, counts = facets.separate(a.facet(own[0]), b.facet(own[1]), margin + radii)
                with when(counts):
                    _note(env, pair, own, separation, margin)


def _note(env: Env, pair: Scalar, own_facets: Array, separation: Separation, margin: Scalar) -> None:
    entry = env.plan.found.update("add", (), 1)
    env.fail_if(entry >= env.count("contacts"), Failure.TOO_MANY_CONTACTS)
    with when(entry < env.count("contacts")):
        env.plan.found_pair[entry], env.scratch.found_margin[entry] = pair, margin
        env.scratch.found_nearest[entry] = array([separation.normal.get(), *separation.nearest.get()])
        if env.features.facets:
            env.plan.found_facets[entry] = own_facets


def _build_manifold(env: Env, entry: Scalar) -> None:
    """Threads find pairs in any order. Sorting them makes the sums that follow repeatable."""
    pair, earlier = env.plan.found_pair[entry], Variable(0)
    for other in loop(touching(env)):
        theirs = env.plan.found_pair[other]  # one thread finds all of a pair's, in the same order each time
        earlier.add(where((theirs < pair) | (env.features.facets & (theirs == pair) & (other < entry)), 1, 0))
    slot = earlier.get()
    env.plan.contact_pair[slot] = pair
    env.plan.contact_links[slot] = [hull(env, index).link for index in env.constants.array("hull_pairs", 3)[pair][:2]]
    own_facets = env.plan.found_facets[entry] if env.features.facets else array([0, 0])
    manifold.build(env, slot, own_facets, env.scratch.found_nearest[entry], env.scratch.found_margin[entry])
