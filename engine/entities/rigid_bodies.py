"""What `sim[name]` gives for a rigid body. E is the environments; vectors are in the world's axes."""

import warnings

import numpy as np
import torch

from pliant._errors import InputError
from pliant.engine.autodiff.recompute import recomputed
from pliant.engine.entities.batch import Batch
from pliant.engine.entities.member import Member
from pliant.engine.mechanisms.parts import Mechanism, Part
from pliant.engine.tensors import quaternions
from pliant.engine.tensors.columns import Columns
from pliant.engine.tensors.inputs import (
    Envs,
    Values,
    as_mask,
    as_tensor,
    check_above_zero,
    check_at_least_zero,
    check_finite,
    on_host,
    selection,
)
from pliant.solvers.model.records import Joint


class Placed(Member):
    """What rigid bodies and robots share: a base link, and friction."""

    def __init__(self, name: str, batch: Batch, mechanism: Mechanism, owner: int) -> None:
        self.name, self._batch, self._mechanism, self._base = name, batch, mechanism, mechanism.base
        link, state = self._base.link, batch.packing.state
        self._joint = Joint(link.joint)
        q, qd = link.coordinate + np.arange(self._joint.coordinates), link.dof + np.arange(self._joint.dofs)
        self._position, self._orientation = Columns.of(state, "q", q[:3]), Columns.of(state, "q", q[3:])
        self._linear, self._angular = Columns.of(state, "qd", qd[:3]), Columns.of(state, "qd", qd[3:])
        self._friction = Columns.of(batch.packing.settings, "owners.friction", owner)
        self._external: dict[Part, dict[str, Columns]] = {}

    @property
    def position(self) -> torch.Tensor:
        """[m], shape (E, 3)."""
        return self._pose(self._base)[0] if self._joint == Joint.WELD else self._position.read(self._batch.state)

    @property
    def orientation(self) -> torch.Tensor:
        """A quaternion w, x, y, z: shape (E, 4)."""
        return self._pose(self._base)[1] if self._joint == Joint.WELD else self._orientation.read(self._batch.state)

    @property
    def velocity(self) -> torch.Tensor:
        """Of `position` [m/s], shape (E, 3)."""
        return self._linear.read(self._batch.state) if self._joint == Joint.FREE else self._twist(self._base)[:, :3]

    @property
    def angular_velocity(self) -> torch.Tensor:
        """[rad/s], shape (E, 3)."""
        if self._joint != Joint.FREE:
            return self._twist(self._base)[:, 3:]
        return recomputed(quaternions.rotate, self.orientation, self._angular.read(self._batch.state))

    def set_pose(self, position: Values = None, orientation: Values = None, envs: Envs = None) -> None:
        """Moves it at once. Its velocities in the world stay as they were. A fixed robot moves with its mount."""
        if self._joint == Joint.WELD:
            raise InputError(f"{self.name!r} is attached to a link, so it has no pose of its own. Move that link.")
        for what, value in (("position", position), ("orientation", orientation)):
            # No step moves a fixed body, so none would flag it: it would just vanish.
            if value is not None and self._joint == Joint.MOUNT:
                check_finite(value, f"The {what} of {self.name!r}")
        unit = None if orientation is None else unit_quaternion(orientation)
        self._batch.check_shapes(envs, position=(self._position, position), orientation=(self._orientation, unit))
        if unit is not None:
            spin = self.angular_velocity if self._joint == Joint.FREE else None
            self._batch.write_state(self._orientation, unit, envs, "orientation")
            if spin is not None:
                self._set_spin(spin, envs)
        if position is not None:
            self._batch.write_state(self._position, position, envs, "position")
        if self._joint == Joint.MOUNT:  # other bodies keep their surroundings awake
            self._batch.wake(envs)

    def set_velocity(self, linear: Values = None, angular: Values = None, envs: Envs = None) -> None:
        if self._joint != Joint.FREE:
            raise InputError(f"{self.name!r} is fixed or attached, so it takes no velocity. Use `kinematic: true`.")
        self._batch.check_shapes(envs, linear=(self._linear, linear), angular=(self._angular, angular))
        if angular is not None:
            given, chosen = as_tensor(angular, "angular"), selection(envs, self._batch.n_envs)
            none = given.new_zeros(self._batch.n_envs, 3)
            self._set_spin(Columns(slice(3), (3,)).written(none, given, chosen, "angular"), envs)
        if linear is not None:
            self._batch.write_state(self._linear, linear, envs, "linear")

    def set_friction(self, mu: Values, envs: Envs = None) -> None:
        check_at_least_zero(mu, "mu")
        self._batch.write_settings(self._friction, mu, envs, "mu", lasting=True)
        self._batch.wake(envs)

    def _push(self, link: str | None, envs: Envs, force: Values = None, torque: Values = None) -> None:
        batch, part = self._batch, self._mechanism.pushed_part(self.name, link)
        if force is None and torque is None:
            raise InputError("set_external_force takes force=, torque= or both. To remove them, give 0 for each.")
        if part not in self._external:
            numbers = batch.packing.settings.indices("links.external")[part.index]
            self._external[part] = {"force": Columns.at(numbers[:3]), "torque": Columns.at(numbers[3:])}
        writes = {key: (self._external[part][key], x) for key, x in (("force", force), ("torque", torque))}
        batch.check_shapes(envs, **writes)
        for key, (columns, value) in writes.items():
            if value is not None:
                batch.write_settings(columns, value, envs, key)
        batch.enable(pushed=True)

    def _set_spin(self, in_world: torch.Tensor, envs: Envs) -> None:
        """`in_world` has a row for every environment."""
        own = recomputed(lambda q, spin: quaternions.rotate(quaternions.conjugate(q), spin), self.orientation, in_world)
        self._batch.write_state(self._angular, own, None if envs is None else as_mask(envs, len(own)), "angular")

    def _steer(self, position: torch.Tensor, orientation: torch.Tensor, rate: torch.Tensor, envs: Envs) -> None:
        """Gives a free body the velocities that bring it to a pose in 1 / `rate` seconds. `envs` is None or a mask."""

        def spin(now: torch.Tensor) -> torch.Tensor:
            """In its own frame."""
            return quaternions.to_rotation_vector(quaternions.multiply(quaternions.conjugate(now), orientation)) * rate

        linear = recomputed(lambda now: (position - now) * rate, self.position)
        self._batch.write_state(self._angular, recomputed(spin, self.orientation), envs, "angular")
        self._batch.write_state(self._linear, linear, envs, "linear")

    def _mass_of(self, part: Part) -> Columns:
        return Columns.of(self._batch.packing.settings, "links.mass", part.index)

    def _set_mass(self, part: Part, m: Values, envs: Envs) -> None:
        (check_above_zero if part.link.mass else check_at_least_zero)(m, "m")
        self._batch.write_settings(self._mass_of(part), m, envs, "m", lasting=True)

    def _pose(self, part: Part) -> tuple[torch.Tensor, torch.Tensor]:
        position, orientation = self._batch.scratch("kinematics", "pose")[:, part.index].split_with_sizes((3, 4), 1)
        return position.clone(), orientation.clone()

    def _jacobian(self, part: Part) -> torch.Tensor:
        """Over all the scene's dofs: shape (E, 6, dofs)."""
        return self._batch.scratch("kinematics", "jacobian")[:, part.index].mT

    def _twist(self, part: Part) -> torch.Tensor:
        return self._times_speeds(self._jacobian(part))

    def _times_speeds(self, jacobian: torch.Tensor) -> torch.Tensor:
        speeds = self._batch.packing.state.view(self._batch.state, "qd")
        return recomputed(lambda columns, qd: (columns * qd[:, None]).sum(2), jacobian, speeds)

    def _reaction(self, part: Part) -> torch.Tensor:
        return self._batch.packing.state.view(self._batch.state, "reaction")[:, part.index].clone()


class RigidBody(Placed):
    def __init__(self, name: str, batch: Batch, mechanism: Mechanism, owner: int) -> None:
        super().__init__(name, batch, mechanism, owner)
        settings, link = batch.packing.settings, self._base.index
        self._scale, self._by_density = (Columns.of(settings, f"links.{key}", link) for key in ("scale", "by_density"))
        self._thin_scales = [shape.thin_scales for shape in batch.model.shapes if shape.link == link and shape.wall]

    @property
    def mass(self) -> float:
        """[kg] If environments differ, it is the first one's: use `masses` then."""
        first, *others = self.masses.detach().unique_consecutive().tolist()
        if others:
            warnings.warn(f"The mass of {self.name!r} differs between environments. Read `masses`.", stacklevel=2)
        given = self._base.link.mass
        return given if first == torch.tensor(given, dtype=self._batch.state.dtype, device="cpu") else first

    @property
    def masses(self) -> torch.Tensor:
        """[kg], shape (E,)."""
        settings = self._batch.settings
        by_density = self._by_density.read(settings.detach()) > 0
        given = self._mass_of(self._base).read(settings), self.scales
        return recomputed(lambda mass, scale: torch.where(by_density, mass * scale**3, mass), *given)

    @property
    def scales(self) -> torch.Tensor:
        """Its size over that in the scene, shape (E,)."""
        return self._scale.read(self._batch.settings)

    def set_mass(self, m: Values, envs: Envs = None) -> None:
        """[kg], shape (E,), whatever its scale is or becomes. The inertia scales with it."""
        self._set_mass(self._base, m, envs)
        self._batch.write_settings(self._by_density, 0.0, envs, "m", lasting=True)

    def set_scale(self, s: Values, envs: Envs = None) -> None:
        """Makes it `s` times its size in the scene, about `position`: shape (E,). What is attached stays as it is.

        It keeps a mass that the scene or `set_mass` gave it, and otherwise its density.
        """
        check_above_zero(s, "s")
        self._batch.write_settings(self._scale, s, envs, "s", lasting=True)
        self._batch.wake(envs)
        self._allow_for(s)

    def _allow_for(self, scales: Values) -> None:
        """Has the steps include thin walls, if one of these scales makes it the scene's first."""
        if self._thin_scales and not self._batch.features.thin_walls:
            numbers = as_tensor(scales, "s").detach()
            self._batch.enable(thin=any(((numbers > low) & (numbers < high)).any() for low, high in self._thin_scales))

    def set_external_force(self, force: Values = None, torque: Values = None, envs: Envs = None) -> None:
        """At the centre of mass [N], and [N·m]: each of shape (E, 3). Each holds until it is changed."""
        self._push(None, envs, force, torque)

    def contact_force(self) -> torch.Tensor:
        """On the body, averaged over the last step [N]: shape (E, 3)."""
        return self._reaction(self._base)[:, :3]

    def contact_torque(self) -> torch.Tensor:
        """On the body, about `position`, averaged over the last step [N·m]: shape (E, 3)."""
        return self._reaction(self._base)[:, 3:]


def unit_quaternion(orientation: Values) -> torch.Tensor:
    tensor, numbers = as_tensor(orientation, "orientation"), on_host(orientation, "orientation")
    if tensor.shape[-1:] != (4,) or (numbers is not None and not numbers.any(-1).all()):
        raise InputError("orientation should be a quaternion w, x, y, z that is not all zeros.")
    return recomputed(lambda q: torch.nn.functional.normalize(q, dim=-1), tensor)
