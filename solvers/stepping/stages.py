"""The order of work. A step is `opening`, then `substep` as often as the environment needs, then `closing`."""

from collections.abc import Callable
from itertools import takewhile

from pliant._trace import Scalar
from pliant._trace.maths import maximum
from pliant.solvers.cloth import stage as cloth
from pliant.solvers.coupling import particles, shapes
from pliant.solvers.grid import pages
from pliant.solvers.liquid import stage as liquid
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Access, Alertness, ParticlePhase, Phase, Stage, dirty_count, only_if
from pliant.solvers.model.tables import LINK_SUMS
from pliant.solvers.mpm import cfl, grid_update, sleep
from pliant.solvers.mpm.g2p import g2p
from pliant.solvers.mpm.p2g import p2g
from pliant.solvers.particles import emitters
from pliant.solvers.particles.soft_body import SoftBody
from pliant.solvers.rigid import dynamics, external, islands, kinematics, spin
from pliant.solvers.rigid import substep as joints
from pliant.solvers.rigid.contact import detection
from pliant.solvers.rigid.rows import lengths, loops
from pliant.solvers.sensors import inertial, patches, touch

BEGIN = Phase(cfl.begin, differentiable=False)
P2G = ParticlePhase(p2g, Access.P2G, search=particles.find_contacts, needs=Alertness.BORDER)
G2P = ParticlePhase(g2p, Access.G2P, needs=Alertness.AWAKE)


def opening(features: Features) -> Stage:
    """Follows `BEGIN`."""
    return [
        Phase(_clear_reaction, "links"),
        *touch.opening(features),
        *patches.opening(features),
        *only_if(features.dofs, Phase(kinematics.move_to_middle, "links", waits=False)),
        *kinematics.phases(),
        *only_if(features.dofs, *dynamics.phases()),
        *inertial.opening(features),
        *spin.phases(features),
        *detection.phases(features),
        *islands.phases(features),
        *lengths.phases(features),
        *loops.phases(features),
        *external.phases(features),
        *only_if(
            features.soft and features.automatic_substeps,
            *only_if(features.dofs, Phase(cfl.allow_for_shape, "shapes", differentiable=False, waits=False)),
            *only_if(features.emitters, Phase(cfl.allow_for_emitter, "emitters", differentiable=False, waits=False)),
            ParticlePhase(cfl.allow_for_particle, differentiable=False),
        ),
        *only_if(
            features.cloth and features.automatic_substeps,
            Phase(cfl.allow_for_vertex, "vertices", differentiable=False),
            *only_if(features.dofs, Phase(cfl.allow_for_shape_on_cloth, "shapes", differentiable=False, waits=False)),
        ),
        *sleep.phases(features),
    ]


def substep(features: Features) -> Stage:
    """Leaves the grid dirty; `grid_reset` follows it."""
    sensing = [*patches.after_solve(features), *inertial.after_solve(features)]
    if not features.deformable:
        return [*joints.phases(features), *sensing]
    placing = [Phase(shapes.place, "shapes", waits=not features.soft), *touch.placing(features)]
    solves = [*cloth.solving(features), *([liquid.solve(features)] if features.liquids else [])]
    if not features.soft:
        reaction = only_if(features.links, Phase(shapes.record_reaction, "links", waits=False))
        moving = [*joints.phases(features, solves), *sensing, *cloth.advance(features), *reaction]
        return [*placing, *cloth.search(features), *moving]
    links, movable, nozzles = features.links, features.movable, features.emitters
    decoding = Phase(lambda env, item: env.grid.link_sums.decode(item), _link_sum_count, differentiable=False)
    return [
        Phase(_forget_lists, differentiable=False),
        *only_if(nozzles, Phase(emitters.choose_slots, "emitters", differentiable=False, waits=False)),
        *only_if(links, Phase(lambda env, item: env.grid.link_sums.clear(item), _link_sum_count, waits=False)),
        *placing,
        *only_if(features.sparse, ParticlePhase(pages.reserve, differentiable=False, needs=P2G.needs)),
        P2G,
        *cloth.search(features),
        *only_if(features.liquids, *liquid.assemble()),
        *only_if(movable, _each_node(grid_update.measure_contact), decoding),
        *joints.phases(features, solves),
        *sensing,
        *only_if(features.liquids, *liquid.finish(features)),
        *only_if(movable, Phase(shapes.store_kick, "shapes", waits=False)),
        _each_node(grid_update.update),
        G2P,
        *cloth.advance(features),
        Phase(_note_substep, differentiable=False),
        *only_if(links and not movable, decoding),
        *only_if(links, Phase(shapes.record_reaction, "links", waits=not movable)),
        *only_if(
            nozzles,
            Phase(emitters.place_particles, "emitters", waits=False),
            Phase(emitters.count_particles, "emitters", differentiable=False),
        ),
    ]


def until_g2p(stage: Stage) -> Stage:
    """The part of a substep that its adjoint must repeat, because later phases read what it leaves."""
    return list(takewhile(lambda phase: phase is not G2P, stage))


def grid_reset(features: Features) -> Stage:
    nodes = _each_node(grid_update.reset, differentiable=False, waits=False)
    release = only_if(features.sparse, Phase(pages.release, pages.used, many=True, differentiable=False))
    return [*only_if(features.soft, nodes), *only_if(features.liquids, liquid.FORGET), *release]


def closing(features: Features) -> Stage:
    moving = only_if(features.dofs, Phase(kinematics.move_to_end, "links", waits=False))
    sensing = [*inertial.closing(features), *patches.closing(features), *touch.closing(features)]
    return [Phase(_count_step, differentiable=False), *moving, *sensing]


def readout(name: str) -> Stage:
    """Stages that change no state. "stress" writes `Env.output`, and the others leave their results in scratch."""
    if name == "stress":
        return [ParticlePhase(_store_stress)]
    if name == "gauges":
        return inertial.readout()
    return [*kinematics.phases(), *only_if(name == "dynamics", *dynamics.phases())]


def _each_node(run: Callable[[Env, Scalar], None], differentiable: bool = True, waits: bool = True) -> Phase:
    return Phase(run, dirty_count, True, differentiable, waits, lambda env, place: env.grid.dirty.prefetch(place))


def _link_sum_count(env: Env) -> Scalar:
    return env.count("links") * LINK_SUMS


def _forget_lists(env: Env, _: Scalar) -> None:
    env.grid.dirty.forget()
    if env.features.sparse:
        env.grid.storage.forget()
    if env.features.liquids:
        env.plan.cells[()] = 0


def _clear_reaction(env: Env, link: Scalar) -> None:
    env.after.reaction[link] = 0.0


def _note_substep(env: Env, _: Scalar) -> None:
    env.after.last_substep[()] = env.substep()
    if env.features.sleep:
        env.after.skipping[()] = 1.0


def _count_step(env: Env, _: Scalar) -> None:
    env.after.steps[()] = env.before.steps[()] + 1


def _store_stress(env: Env, body: SoftBody, slot: Scalar) -> None:
    stress, J, _ = body.respond(slot, keep=False)
    for k, value in enumerate(stress.flat):
        env.output[slot * 9 + k] = value / maximum(J, 1e-6)
