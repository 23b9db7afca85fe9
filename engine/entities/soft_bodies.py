"""What `sim[name]` gives for a soft body or an emitter. E is the environments, and N the particles."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from pliant._errors import InputError, suggest
from pliant.engine.assembly.assembly import Assembly
from pliant.engine.autodiff.recompute import recomputed
from pliant.engine.entities.batch import Batch
from pliant.engine.entities.body_spin import affine_velocity
from pliant.engine.entities.member import Member
from pliant.engine.entities.variants import Variants
from pliant.engine.surfaces.looks import Look, look_of
from pliant.engine.surfaces.shaper import Shaper
from pliant.engine.tensors.columns import Columns
from pliant.engine.tensors.inputs import (
    Envs,
    Values,
    as_mask,
    as_tensor,
    check_at_least_zero,
    check_finite,
    on_host,
    selection,
)
from pliant.materials import Material
from pliant.solvers.runtime.autograd import outlasting_inference, recording


class SoftBody(Member):
    """A solid, sand or a liquid.

    Inactive particles, which a sink took, an emitter has yet to give or a variant lacks, have no mass.
    """

    _assembly: Assembly  # its simulation gives it
    _variants: Variants | None = None  # and these

    def __init__(self, name: str, batch: Batch, index: int, material: Material) -> None:
        self.name, self._batch, self._index, self._material = name, batch, index, material
        model = batch.model
        self._body = model.bodies[index]
        settings = batch.packing.settings
        self._parameters = {
            key: Columns.of(settings, "bodies.parameters", (index, k)) for k, key in enumerate(material.parameters())
        }
        end = model.bodies[index + 1].first_muscle if index + 1 < len(model.bodies) else len(model.muscles)
        self._activation = Columns.of(settings, "muscles.activation", slice(self._body.first_muscle, end))
        self._fields: dict[str, Columns] = {}

    @property
    def n_particles(self) -> int:
        return self._body.capacity

    @property
    def spacing(self) -> float:
        """Between particles at rest [m]."""
        return 2 * self._body.radius

    @property
    def positions(self) -> torch.Tensor:
        """[m], shape (E, N, 3)."""
        return self._field("x").read(self._batch.state)

    @property
    def velocities(self) -> torch.Tensor:
        """[m/s], shape (E, N, 3)."""
        return self._field("v").read(self._batch.state)

    @property
    def active(self) -> torch.Tensor:
        """Shape (E, N)."""
        if not self._batch.features.particles_come_and_go:
            return self._batch.state.new_ones(self._batch.n_envs, self.n_particles, dtype=torch.bool)
        return self._field("active").read(self._batch.state.detach()) > 0

    @property
    def masses(self) -> torch.Tensor:
        """[kg], shape (E, N)."""
        active, density = self.active, self._parameters["density"].read(self._batch.settings)
        volume = self._variants.volumes if self._variants else self._body.volume
        return recomputed(lambda rho: active * (rho * volume)[:, None], density)

    @property
    def variant(self) -> torch.Tensor:
        """Which of its `variants` each environment has, shape (E,); 0 for a body with one shape."""
        return self._variants.chosen if self._variants else self._batch.state.new_zeros(self._batch.n_envs).long()

    @property
    def stress(self) -> torch.Tensor:
        """Cauchy stress [Pa], shape (E, N, 3, 3)."""
        everything = self._batch.readout("stress").view(self._batch.n_envs, -1, 3, 3)
        return everything[:, self._body.first : self._body.first + self.n_particles].clone()

    @property
    def center_of_mass(self) -> torch.Tensor:
        """[m], shape (E, 3). With no particle active, the mean of where they wait."""
        if not self._batch.features.particles_come_and_go:
            return self.positions.mean(1)
        active = self.active
        weights = (active | ~active.any(1, keepdim=True))[..., None]
        return recomputed(lambda x: (x * weights).sum(1) / weights.sum(1), self.positions)

    @property
    def material(self) -> dict[str, torch.Tensor]:
        """Each of the material's parameters, shape (E,)."""
        return {key: columns.read(self._batch.settings) for key, columns in self._parameters.items()}

    @property
    def carried(self) -> dict[str, torch.Tensor]:
        """Each field that the law `carries`, shape (E, N, ...), as it was at the start of the last substep."""
        return {name: self._field(name).read(self._batch.state) for name in self._material.carries}

    @torch.no_grad()
    def surface(self, env: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
        """Vertices [m] (V, 3) and faces (F, 3), anticlockwise from outside. It is closed, and carries no gradient."""
        if not hasattr(env, "__index__") or not -self._batch.n_envs <= env < self._batch.n_envs:
            raise InputError(f"env should be a whole number from 0 to {self._batch.n_envs - 1}, but is {env!r:.40}.")
        particles = {"positions": self.positions, "active": self.active, "variant": self.variant}
        vertices, faces = self._shaper.closed({key: x[int(env)][None] for key, x in particles.items()})
        return vertices.to(self._batch.state.dtype), faces

    def set_variant(self, k: Values, envs: Envs = None) -> None:
        """Chooses among its `variants` by number, shape (E,), and starts the body again as the scene gives it.

        A variant that has fewer than N particles has the first of them.
        """
        if not self._variants:
            raise InputError(f"{self.name!r} has one shape. Give a soft body `variants` in place of `shape`.")
        self._variants.restart_as(k, envs)

    def set_positions(self, x: Values, envs: Envs = None) -> None:
        self._batch.write_state(self._field("x"), x, envs, "x", particles=True)
        self._batch.wake(envs)

    def set_velocities(self, v: Values, envs: Envs = None) -> None:
        """Each particle's own spin follows the body's. It keeps its rate of strain, unless all get one velocity."""
        batch, chosen, v = self._batch, selection(envs, self._batch.n_envs), as_tensor(v, "v")
        if v.shape[-2:-1] in ((), (1,)):
            if "_residual" in batch.packing.particles[self._index].shapes:
                batch.write_state(self._field("_residual"), 0.0, chosen, "v", particles=True)
            batch.write_state(self._field("v"), v, chosen, "v", particles=True)
            return batch.write_state(self._field("C"), 0.0, chosen, "v", particles=True)
        v = v if torch.is_grad_enabled() else v.detach()
        with recording():  # a write under no_grad must not cut the rate that is kept off from its gradient
            before, C, active = self.velocities, self._field("C"), self.active
            batch.write_state(self._field("v"), v, chosen, "v", particles=True)
            given = C.read(batch.state), self.positions, before, self.velocities
            affine = recomputed(partial(affine_velocity, active), *given)
            batch.write_state(C, affine, as_mask(chosen, batch.n_envs), "v", particles=True)

    def set_material(self, envs: Envs = None, **parameters: Values) -> None:
        """Sets parameters by name, each to one value or one for each environment. Nothing recompiles."""
        for key, value in parameters.items():
            if key not in self._parameters:
                raise InputError(f"{self.name!r} has no parameter {key!r}. {suggest(key, self._parameters)}")
            numbers = on_host(value, key)
            for extreme in (numbers.min(), numbers.max()) if numbers is not None and numbers.size else ():
                type(self._material)(**{**dict(self._material), key: float(extreme)})
        # Try it on a copy first, so that a refusal changes nothing.
        trial, chosen = self._batch.settings_copy(), selection(envs, self._batch.n_envs)
        for key, value in parameters.items():
            self._parameters[key].write(trial, self._batch.detached(value, key), chosen, key)
        if not trial.is_cuda:
            self._check_stable(trial)
        for key, value in parameters.items():
            self._batch.write_settings(self._parameters[key], value, chosen, key, lasting=True)
        self._batch.wake(chosen)

    def set_activation(self, a: Values, envs: Envs = None) -> None:
        """For muscle: shape (E, groups), or (E,) if there is one group. At 1 the fibres pull with `active_stress`."""
        if self._activation.shape == (0,):
            raise InputError(f"{self.name!r} has no muscles. Give it a material of type `muscle`.")
        if self._activation.shape == (1,) and (a := as_tensor(a, "a")).dim() == 1:
            a = a[:, None]
        self._batch.write_settings(self._activation, a, envs, "a", affects_stress=True)
        if self._body.sleeps:
            self._batch.wake(envs)

    @cached_property
    def _look(self) -> Look:
        if self._variants:
            starts = zip(self._variants.starts["x"], self._variants.starts["active"] > 0, strict=True)
            rests = [x[active].cpu().double().numpy() for x, active in starts]
            volumes = [record.volume for record in self._batch.model.variants[self._body.first_variant :]]
            looks = [look_of(self._assembly, self.name, rest, volumes[k], k) for k, rest in enumerate(rests)]
            return Look(looks[0].kind, looks[0].step, variants=looks)
        rest = self._field("x").read(self._batch.initial_state)[0].detach().cpu().double().numpy()
        return look_of(self._assembly, self.name, rest, self._body.volume)

    @cached_property
    @outlasting_inference
    def _shaper(self) -> Shaper:
        world = self._batch.model.world
        return Shaper(self._look, (0, 0, 0), np.array([world.lower, world.upper]), self._batch.state.device)

    def _check_stable(self, settings: torch.Tensor) -> None:
        world = self._batch.model.world
        if world.substeps:
            values: dict[str, Any] = {k: c.read(settings).double().numpy() for k, c in self._parameters.items()}
            limit = np.min(self._material.model_copy(update=values).stable_substep(world.cell_size))
            if world.dt / world.substeps > 1.0001 * limit:
                raise InputError(
                    f"That makes {self.name!r} unstable at {world.substeps} substeps. "
                    f"Use at least {math.ceil(world.dt / limit)} substeps, or `substeps: auto`."
                )

    def _field(self, name: str) -> Columns:
        if name not in self._fields:
            self._fields[name] = self._batch.particle_columns(self._index, name)
        return self._fields[name]


class Emitter(SoftBody):
    """A nozzle, and the particles that it has given."""

    def __init__(self, name: str, batch: Batch, index: int, material: Material) -> None:
        super().__init__(name, batch, index, material)
        number = [emitter.body for emitter in batch.model.emitters].index(index)
        keys = ("emitting", "position", "direction", "speed")
        self._nozzle = {key: Columns.of(batch.packing.settings, f"emitters.{key}", number) for key in keys}
        self._is_attached = batch.model.emitters[number].link != 0
        self._starved = Columns.of(batch.packing.state, "starved", number)

    @property
    def full(self) -> torch.Tensor:
        """Whether it has had to withhold a particle since the last reset, for want of capacity: shape (E,)."""
        return self._starved.read(self._batch.state) > 0

    def set_emitting(self, on: Values, envs: Envs = None) -> None:
        check_finite(on, "on")
        self._batch.write_settings(self._nozzle["emitting"], on, envs, "on")

    def set_nozzle(
        self, position: Values = None, direction: Values = None, speed: Values = None, envs: Envs = None
    ) -> None:
        """Position [m] and direction are in the world, or in the frame of the link that it is attached to."""
        given = {"position": position, "direction": direction, "speed": speed}
        for key, value in given.items():
            if value is not None:
                (check_at_least_zero if key == "speed" else check_finite)(value, key)
        if position is not None and not self._is_attached:
            self._check_inside(position, envs)
        numbers = None if direction is None else on_host(direction, "direction")
        if numbers is not None and not np.atleast_1d(numbers).any(-1).all():
            raise InputError("direction should not be all zeros.")
        self._batch.check_shapes(envs, **{key: (self._nozzle[key], value) for key, value in given.items()})
        for key, value in given.items():
            if value is not None:
                self._batch.write_settings(self._nozzle[key], value, envs, key)

    def _check_inside(self, position: Values, envs: Envs) -> None:
        batch, world = self._batch, self._batch.model.world
        if (numbers := on_host(position, "position")) is None:
            return
        self._nozzle["position"].given_rows(
            torch.from_numpy(numbers), selection(envs, batch.n_envs), batch.n_envs, "position"
        )
        excess = np.atleast_2d(np.maximum(world.lower - numbers, numbers - world.upper))
        if excess.size and excess.max() > 1e-4 * world.cell_size:
            axis = int(excess.max(0).argmax())
            raise InputError(
                f"position puts {self.name!r} {excess.max():.3g} m outside the domain, which spans "
                f"{world.lower[axis]:g} to {world.upper[axis]:g} m along {'xyz'[axis]}. Move it, or widen the domain."
            )
