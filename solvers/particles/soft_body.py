"""A body's constants in one environment, and its material's response at a particle."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pliant._trace import Array, Scalar, when
from pliant._trace.maths import IDENTITY, array, clamp, determinant, maximum, some, to_int, where, zeros
from pliant.materials import Deformation, Liquid, Material
from pliant.materials.material import Law
from pliant.solvers.model.environment import Env, switch
from pliant.solvers.model.layout import Tables
from pliant.solvers.model.tables import particle_fields
from pliant.solvers.particles import grains

_MOST_SQUEEZE = 0.9
_MOST_SHRINKING = 0.8  # of a liquid's volume in one substep, so that it stays above 0


class SoftBody:
    """Made once for many particles, so that its loads stay out of their loop.

    `before(slot)` and `after(slot)` give a particle's fields in the two states of `Env`.
    """

    def __init__(self, env: Env, index: Scalar) -> None:
        self._env, self.index, record = env, index, env.body(index)
        self.before, self.after = env.before.tiles(record), env.after.tiles(record)
        self.first, self.radius = record.first, record.radius
        self.standoff = record.radius * (record.standoff if env.features.emitters else 1.0)
        self.field = record.field if env.features.several_fields else 0
        self._parameters = record.parameters
        self.volume = record.volume
        self.density = self._parameters[0]
        self.mass = self.density * self.volume
        self.h, self.elapsed = env.substep(), env.before.last_substep[()]

    def used(self) -> Scalar:
        """The slots that may hold a particle."""
        env = self._env
        return to_int(env.before.used[self.index]) if env.features.emitters else env.body(self.index).capacity

    def is_active(self, slot: Scalar) -> Scalar:
        return self.before(slot).active[()] > 0 if self._env.features.particles_come_and_go else True

    def moves(self, slot: Scalar) -> Scalar:
        """Whether a particle takes this substep. One that is asleep takes only a step's first."""
        return self.substeps_taken(slot) > 0 if self._env.features.sleep else True

    def substeps_taken(self, slot: Scalar) -> Scalar:
        """How many this substep stands for, in the impulse that a particle gives to a link over the step."""
        env = self._env
        if not env.features.sleep:
            return 1
        asleep = where(env.before.skipping[()] == 0, env.plan.substeps[()], 0)
        return where(self.before(slot)._asleep[()] == 0, 1, asleep)

    def has(self, trait: Callable[[type[Material]], bool]) -> Scalar:
        """Whether this body's law has a trait. Where the scene's laws agree, that is known as the kernel is traced."""
        having = [trait(law.kind) for law in self._env.features.laws]
        if len(set(having)) == 1:
            return having[0]
        return some(self._env.body(self.index).law == index for index, has in enumerate(having) if has)

    def by_material(self, function: Callable[[Material], Any], like: Any) -> Any:
        """`function` of this body's material, which has the shape of `like`."""
        return self._by_law(lambda _, material: function(material), like)

    def start(self, slot: Scalar, x: Array, v: Array) -> None:
        """Puts a new particle in a slot."""

        def write(law: Law, _: Material) -> float:
            particle = self.after(slot, law)
            for name, value in (particle_fields(self._env.features, law) | {"x": x, "v": v}).items():
                getattr(particle, name)[()] = value
            return 0.0

        self._by_law(write, 0.0)

    def stiffening(self, slot: Scalar, function: Callable[[Material, Scalar], Scalar]) -> Scalar:
        """`function` of the material, and of how many times stiffer than at rest the particle is."""

        def find(law: Law, material: Material) -> Scalar:
            particle = self.before(slot, law)
            return function(material, material.stiffening(self._deformation(material, particle, _stored(particle))))

        return self._by_law(find, 0.0)

    def respond(self, slot: Scalar, keep: bool) -> tuple[Array, Scalar, Scalar]:
        """The F-update and the law, in one pass: Kirchhoff stress [Pa], the volume ratio, and any `grains.looseness`.

        With `keep`, the law's fields are written if the particle `moves`, and the volume ratio is the trial one.
        """

        def find(law: Law, material: Material) -> Array:
            before, after = self.before(slot, law), self.after(slot, law)
            if isinstance(material, Liquid) and material.is_projected():  # the grid finds nearly all of its stress
                J, viscosity = before.J[()], material.shear_viscosity()
                viscosity = material.explicit_viscosity(self._env.world.cell_size) if keep else viscosity
                pressure = 0.0 if keep else material.stress(Deformation(_of_volume(J), 0.0))
                return array([*(pressure + material.viscous_stress(before.C[()], viscosity)).flat, J, 0.0])
            trial = self._deformation(material, before, self.trial(before), *self._muscle(slot))
            history = before.history[()] if "history" in before else 0.0
            history = history + grains.evening(before, self.elapsed) if material.granular else history
            response = material.respond(trial, before.C[()], history)
            fields = {"F": response.F, "J": response.F[0, 0], "history": response.history} | response.carried
            looseness = grains.looseness(response.F, response.history) if material.granular else 0.0
            kept = {name: fields[name] for name in material.particle_fields()}
            if material.granular:
                kept["_flowing"] = grains.flowing(before, self.elapsed, response.F - trial.F)
            with when(self.moves(slot)):
                for name, value in kept.items() if keep else ():
                    getattr(after, name)[()] = value
            return array([*response.stress.flat, trial.J if keep else determinant(response.F), looseness])

        result = self._by_law(find, zeros(11))
        return result[:9].reshape(3, 3), result[9], result[10]

    def squeeze(self, slot: Scalar) -> Scalar:
        """A liquid's 1 − J, which is its pressure over its bulk modulus; and 0 for other material."""

        def find(law: Law, material: Material) -> Scalar:
            return (
                clamp(1 - self.before(slot, law).J[()], -_MOST_SQUEEZE, _MOST_SQUEEZE)
                if material.is_projected()
                else 0.0
            )

        return self._by_law(find, 0.0)

    def set_squeeze(self, slot: Scalar, kept: Scalar, added: Scalar) -> None:
        def write(law: Law, material: Material) -> float:
            if material.is_projected():
                squeeze = kept * (1 - self.before(slot, law).J[()]) + added
                self.after(slot, law).J[()] = 1 - clamp(squeeze, -_MOST_SQUEEZE, _MOST_SQUEEZE)
            return 0.0

        self._by_law(write, 0.0)

    def trial(self, particle: Tables) -> Array:
        """F ← (I + h C) F, with the C that the last G2P left. For a liquid, J ← (1 + h tr C) J."""
        step = self.elapsed * particle.C[()]
        if "J" in particle:
            return _of_volume(particle.J[()] * (1 + maximum(np.trace(step), -_MOST_SHRINKING)))
        return (IDENTITY + step) @ particle.F[()]

    def _by_law(self, function: Callable[[Law, Material], Any], like: Any) -> Any:
        """Each law in the scene is compiled once."""

        def case(law: Law) -> Any:
            return function(law, law.with_parameters(self._parameters))

        cases = {k: partial(case, law) for k, law in enumerate(self._env.features.laws)}
        return switch(self._env.body(self.index).law, cases, cases, like)

    def _deformation(self, material: Material, particle: Tables, F: Array, *muscle: Any) -> Deformation:
        carried = {name: getattr(particle, name)[()] for name in material.carries}
        return Deformation(F, self._env.features.epsilon, *muscle, carried=carried, elapsed=self.elapsed)

    def _muscle(self, slot: Scalar) -> tuple[Array, Scalar]:
        env = self._env
        if not env.features.muscles:
            return zeros(3), 0.0
        index = env.of_particle("muscle_of", self.index, slot)
        muscle = env.record("muscles", maximum(index, 0))
        return muscle.fibre, where(index >= 0, muscle.activation, 0.0)


def _stored(particle: Tables) -> Array:
    return _of_volume(particle.J[()]) if "J" in particle else particle.F[()]


def _of_volume(J: Scalar) -> Array:
    """An F with this determinant, which is all that a liquid's law reads."""
    return np.diag(array([J, 1.0, 1.0]))
