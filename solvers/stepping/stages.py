"""The order of work. A step is `opening`, then `substep` as often as the environment needs, then `closing`."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from itertools import takewhile

from pliant._trace import Scalar, backward, frozen, loop
from pliant._trace.maths import maximum
from pliant.solvers.coupling import particles, shapes
from pliant.solvers.model.environment import Env, Phase
from pliant.solvers.model.features import LINK_SUMS, Features
from pliant.solvers.mpm import emitters, nodes, substeps, transfer
from pliant.solvers.particles.soft_body import SoftBody
from pliant.solvers.rigid import dynamics, kinematics, spin
from pliant.solvers.rigid import substep as joints
from pliant.solvers.rigid.contact import detection


class Access(Enum):
    """How particles reach the grid."""

    NONE = 0
    SCATTER = 1
    GATHER = 2


@dataclass(frozen=True)
class ParticlePhase:
    """Work on each active particle.

    Attributes:
        run: Takes the `Env`, the `SoftBody` and a slot; and with an `access`, the `Window` or None.
        search: Comes first, and passes no gradient. In place of the window it takes a loop over the shapes nearby.
    """

    run: Callable[..., None]
    access: Access = Access.NONE
    search: Callable[..., None] | None = None
    differentiable: bool = True


Stage = list[Phase | ParticlePhase]
BEGIN = Phase(substeps.begin, differentiable=False)


def opening(features: Features) -> Stage:
    """Follows `BEGIN`."""
    stage: Stage = [
        Phase(_clear_reaction, features.links),
        Phase(kinematics.move_to_middle, features.links if features.dofs else 0, waits=False),
        *kinematics.phases(features),
        *(dynamics.phases(features) if features.dofs else []),
        *spin.phases(features),
        *detection.phases(features),
    ]
    if features.bodies and features.automatic_substeps:
        stage += [
            Phase(substeps.allow_for_shape, features.shapes if features.dofs else 0, differentiable=False, waits=False),
            Phase(substeps.allow_for_emitter, features.emitters, differentiable=False, waits=False),
            ParticlePhase(substeps.allow_for_particle, differentiable=False),
        ]
    return _present(stage)


def substep(features: Features, differentiating: bool = False) -> Stage:
    """Leaves the grid dirty; `clearing` follows it."""
    advance_joints = joints.phases(features, differentiating)
    if not features.bodies:
        return _present([*advance_joints])
    links, movable = features.links if features.links > 1 else 0, features.movable
    decoding = Phase(shapes.decode_link_sum, links * LINK_SUMS, differentiable=False)
    return _present(
        [
            Phase(_reset_counters, differentiable=False),
            Phase(emitters.choose_slots, features.emitters, differentiable=False, waits=False),
            Phase(shapes.clear_link_sum, links * LINK_SUMS, waits=False),
            Phase(shapes.place, features.shapes, waits=False),
            *([] if features.optimisations.fuse_svd else [ParticlePhase(transfer.store_trial)]),
            ParticlePhase(transfer.scatter, Access.SCATTER, search=particles.find_contacts),
            *([_on_nodes(nodes.measure_contact), decoding] if movable else []),
            *advance_joints,
            Phase(shapes.store_kick, features.shapes if movable else 0),
            _on_nodes(nodes.update),
            ParticlePhase(transfer.gather, Access.GATHER),
            Phase(_note_substep, differentiable=False),
            *([] if movable else [decoding]),
            Phase(shapes.record_reaction, links, waits=not movable),
            Phase(emitters.place_particles, features.emitters, waits=False),
            Phase(emitters.count_particles, features.emitters, differentiable=False),
        ]
    )


def until_gather(stage: Stage) -> Stage:
    """The part of a substep that its adjoint must repeat, because later phases read what it leaves."""
    return list(takewhile(lambda phase: phase.run is not transfer.gather, stage))


def clearing(features: Features) -> Stage:
    return [Phase(nodes.clear, _touched, many=True, differentiable=False, waits=False)] if features.bodies else []


def closing(features: Features) -> Stage:
    moving = features.links if features.dofs else 0
    return _present([Phase(_count_step, differentiable=False), Phase(kinematics.move_to_end, moving, waits=False)])


def readout(features: Features, name: str) -> Stage:
    """Stages that change no state. "stress" writes `Env.output`, and the others leave their results in scratch."""
    if name == "stress":
        return [ParticlePhase(_store_stress)]
    return _present([*kinematics.phases(features), *(dynamics.phases(features) if name == "dynamics" else [])])


def trace(phase: Phase | ParticlePhase, work: Callable[[], None], reverse: bool) -> None:
    """Records a phase's work on one item, or the adjoint of that."""
    if reverse:
        backward(work)
    elif phase.differentiable:
        work()
    else:
        with frozen():
            work()


def _present(stage: Stage) -> Stage:
    return [phase for phase in stage if not isinstance(phase, Phase) or phase.items != 0]


def _touched(env: Env) -> Scalar:
    return env.grid.touched_count()


def _on_nodes(run: Callable[[Env, Scalar], None]) -> Phase:
    return Phase(run, _touched, many=True)


def _clear_reaction(env: Env, link: Scalar) -> None:
    env.after.reaction[link] = 0.0


def _reset_counters(env: Env, _: Scalar) -> None:
    env.grid.forget_touched()
    if env.features.emitters:
        for body in loop(env.features.bodies):
            env.plan.sunk[body] = 0


def _note_substep(env: Env, _: Scalar) -> None:
    env.after.last_substep[()] = env.substep()


def _count_step(env: Env, _: Scalar) -> None:
    env.after.steps[()] = env.before.steps[()] + 1


def _store_stress(env: Env, body: SoftBody, slot: Scalar) -> None:
    stress, J = body.respond(slot, keep=False)
    for k, value in enumerate(stress.flat):
        env.output[slot * 9 + k] = value / maximum(J, 1e-6)
