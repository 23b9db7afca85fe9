"""A body's constants in one environment, and its material's response at a particle."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from pliant._trace import Array, Scalar, Variable, loop
from pliant._trace.maths import IDENTITY, array, determinant, maximum, minimum, to_int, where, zeros
from pliant.materials import Deformation, Material
from pliant.solvers.model.environment import Env, switch
from pliant.solvers.model.records import CHUNK
from pliant.solvers.runtime.team import Team

_VOLUME = (0, 0)  # a liquid keeps its volume ratio in this entry of F, and never touches the others


class SoftBody:
    """Made once for many particles, so that its loads stay out of their loop."""

    def __init__(self, env: Env, index: Scalar) -> None:
        self._env, self.index, record = env, index, env.body(index)
        self.first, self.radius = record.first, record.radius
        self.field = record.field if env.features.fields > 1 else 0
        self._parameters = env.settings.material[index]
        self.volume = record.volume
        self.density = self._parameters[0]
        self.mass = self.density * self.volume
        self.h, self.elapsed = env.substep(), env.before.last_substep[()]

    def used(self) -> Scalar:
        """The slots that may hold a particle."""
        env = self._env
        return to_int(env.before.used[self.index]) if env.features.emitters else env.body(self.index).capacity

    def is_active(self, particle: Any) -> Scalar:
        return particle.active[()] > 0 if self._env.features.particles_come_and_go else True

    def by_law(self, function: Callable[[Material], Any], like: Any) -> Any:
        """`function` of this body's material. Each law in the scene is compiled once."""
        laws = self._env.features.laws

        def case(law: type[Material]) -> Any:
            values: dict[str, Any] = dict(zip(law.parameters(), self._parameters, strict=False))
            return function(law.model_construct(**values))

        cases = {k: partial(case, law) for k, law in enumerate(laws)}
        return switch(self._env.body(self.index).law, cases, cases, like)

    def trial(self, material: Material, particle: Any) -> Array:
        """F, advanced by the velocity gradient that the last gather left."""
        step = self.elapsed * particle.C[()]
        if material.volume_only:
            return np.diag(array([particle.F[_VOLUME] * (1 + maximum(np.trace(step), -0.8)), 1.0, 1.0]))
        return (IDENTITY + step) @ particle.F[()]

    def respond(self, slot: Scalar, keep: bool, trial_is_stored: bool = False) -> tuple[Array, Scalar]:
        """Kirchhoff stress [Pa], and the volume ratio.

        With `keep`, the particle's new F and history are written, and the volume ratio is the trial one.
        """
        env = self._env
        before, after = env.before.particle(slot), env.after.particle(slot)

        def evaluate(material: Material) -> Array:
            F = before.F[()] if trial_is_stored else self.trial(material, before)
            trial = Deformation(F, env.features.epsilon, *self._muscle(slot), not env.features.optimisations.skip_svd)
            response = material.respond(trial, before.C[()], before.history[()] if material.needs_svd else 0.0)
            if keep:
                kept = _VOLUME if material.volume_only else ()
                after.F[kept] = response.F[kept]
            if keep and material.needs_svd:
                after.history[()] = response.history
            return array([*response.stress.flat, trial.J if keep else determinant(response.F)])

        result = self.by_law(evaluate, zeros(10))
        return result[:9].reshape(3, 3), result[9]

    def _muscle(self, slot: Scalar) -> tuple[Array, Scalar]:
        env = self._env
        if not env.features.muscles:
            return zeros(3), 0.0
        muscle = env.constants.array("muscle_of")[slot]
        index = maximum(muscle, 0)
        return env.constants.record("muscles", index).fibre, where(muscle >= 0, env.settings.activation[index], 0.0)


class Chunk:
    """Up to `CHUNK` neighbouring particles of one body."""

    def __init__(self, env: Env, index: Scalar) -> None:
        place = Variable(index)
        for first_idle, idle in _idle_chunks(env):
            place.add(where(place.get() >= first_idle, idle, 0))
        body, self._start = env.constants.array("chunks", 2)[place.get()]
        self.index, self.body, self._order = index, SoftBody(env, body if env.features.bodies > 1 else 0), env.order
        self.size = minimum(self.body.used() - self._start, CHUNK)

    @staticmethod
    def count(env: Env) -> Scalar:
        """Those that an emitter has not yet begun to fill are not counted, and have no index."""
        total = Variable(env.world.chunks)
        for _, idle in _idle_chunks(env):
            total.add(-idle)
        return total.get()

    def slot(self, item: Scalar) -> Scalar:
        place = self.body.first + self._start + item
        return place if self._order is None else self._order[place]

    def prefetch(self, env: Env, team: Team, positions_only: bool) -> None:
        """Asks for all its particles at once, so that a GPU team waits for memory once rather than in each round."""
        slots = [self.slot(minimum(first + team.lane, self.size - 1)) for first in range(0, CHUNK, team.lanes)]
        for particle in map(env.before.particle, slots):
            particle.x.prefetch()
            if not positions_only:
                particle.v.prefetch()
                particle.C.prefetch()
                particle.F.prefetch(_VOLUME if all(law.volume_only for law in env.features.laws) else ())


def _idle_chunks(env: Env) -> Iterator[tuple[Scalar, Scalar]]:
    """A run-time loop over the emitters: the first chunk that each has never used, and how many there are."""
    for index in loop(env.features.emitters) if env.features.emitters else ():
        body, first_chunk = env.constants.record("emitters", index).body, env.constants.array("first_chunk")
        first_idle = first_chunk[body] + (to_int(env.before.used[body]) + (CHUNK - 1)) // CHUNK
        yield first_idle, first_chunk[body + 1] - first_idle
