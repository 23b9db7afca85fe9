"""What `sim[name]` gives for a robot. E is the environments, and J the joints; vectors are in the world's axes."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch

from pliant._errors import InputError, suggest
from pliant.engine.assembly.robots import LIMIT_SLACK
from pliant.engine.autodiff.recompute import recomputed
from pliant.engine.entities import sites
from pliant.engine.entities.actuators import Actuators
from pliant.engine.entities.batch import Batch
from pliant.engine.entities.choices import Chosen, as_key
from pliant.engine.entities.followers import Followers
from pliant.engine.entities.reaching import Reacher, as_targets
from pliant.engine.entities.rigid_bodies import Placed
from pliant.engine.mechanisms.gearing import first_leader, geared
from pliant.engine.mechanisms.indices import indices_of
from pliant.engine.mechanisms.parts import Mechanism, Part, Site, link_named
from pliant.engine.tensors import quaternions
from pliant.engine.tensors.columns import Columns
from pliant.engine.tensors.inputs import Envs, Values, as_mask, as_tensor, check_at_least_zero, on_host, selection
from pliant.solvers.model.records import UNLIMITED, Joint, Mode


@dataclass(frozen=True)
class _Group:
    """The columns of some joints, and the others that couplings tie to them."""

    indices: list[int]
    columns: dict[str, Columns]
    followers: Followers | None


class Robot(Placed):
    """A hinge or a slide is one joint. A ball is three, `name_x` to `name_z`, whose position is a rotation vector.

    A floating base is no joint: use `position`, `orientation`, `velocity`, `set_pose` and `set_velocity`.
    Poses, velocities, Jacobians and inverse kinematics take a site in place of a link, or a body, link or site that is
    attached to the robot, by its name in the scene.
    """

    def __init__(self, name: str, batch: Batch, mechanism: Mechanism, owner: int, frames: dict[str, Site]) -> None:
        super().__init__(name, batch, mechanism, owner)
        self._frames, self._actuators = frames, Actuators(name, batch, mechanism)
        self._joints = [part for part in mechanism.parts for _ in part.joint_names]
        self._leaders = [first_leader(mechanism, part) for part in self._joints]
        self._links = {part.name: part for part in mechanism.parts if part.name}
        self._joint_names: list[str] = []
        self._balls: list[tuple[int, Columns]] = []
        dofs, coordinates = list[int](), list[int]()
        for part in mechanism.parts:
            link, names = part.link, part.joint_names
            if link.joint == Joint.BALL:
                self._balls.append((len(dofs), Columns.of(batch.packing.state, "q", link.coordinate + np.arange(4))))
            self._joint_names += names
            dofs += [link.dof + k for k in range(len(names))]
            coordinates += [link.coordinate + k for k in range(len(names))]
        self._dofs, self._coordinates = np.array(dofs, dtype=int), np.array(coordinates, dtype=int)
        self._dof_index, self._coordinate_index = Columns.at(self._dofs), Columns.at(self._coordinates)
        limits = np.array([(batch.model.dofs[d].lower, batch.model.dofs[d].upper) for d in dofs]).reshape(-1, 2)
        self._limits = np.where(np.abs(limits) < UNLIMITED, limits, np.copysign(np.inf, limits))
        self._groups: dict[object, _Group] = {}
        self._reachers: dict[str, Reacher] = {}
        self._has_gain = {key: np.zeros(len(dofs), bool) for key in ("kp", "kv")}
        self._note_gains(batch.initial_settings)
        self._needs_gain: list[tuple[str, list[int]]] = []

    @property
    def joint_names(self) -> list[str]:
        return list(self._joint_names)

    @property
    def link_names(self) -> list[str]:
        return list(self._links)

    @property
    def site_names(self) -> list[str]:
        return list(self._mechanism.sites)

    @property
    def actuator_names(self) -> list[str]:
        return list(self._actuators.names)

    @property
    def actuator_forces(self) -> torch.Tensor:
        """Before the gear and the joint's own limit, in the last substep: shape (E, actuators)."""
        return self._actuators.read("actuator_force")

    @property
    def actuator_activations(self) -> torch.Tensor:
        """Shape (E, actuators); 0 for one without dynamics."""
        return self._actuators.read("act")

    @property
    def joint_limits(self) -> torch.Tensor:
        """Lower and upper, shape (J, 2); infinite where there is none."""
        return as_tensor(self._limits, "limits")

    @property
    def joint_positions(self) -> torch.Tensor:
        """[rad or m], shape (E, J)."""
        positions = self._group(None).columns["q"].read(self._batch.state)
        for first, columns in self._balls:
            turn = recomputed(quaternions.to_rotation_vector, columns.read(self._batch.state))
            positions = torch.cat([positions[:, :first], turn, positions[:, first + 3 :]], 1)
        return positions

    @property
    def joint_velocities(self) -> torch.Tensor:
        """[rad/s or m/s], shape (E, J)."""
        return self._group(None).columns["qd"].read(self._batch.state)

    def link_pose(self, link: str) -> tuple[torch.Tensor, torch.Tensor]:
        """Position (E, 3) and quaternion (E, 4)."""
        site = self._frame(link)
        return sites.pose(site, *self._pose(site.part))

    def link_velocity(self, link: str) -> tuple[torch.Tensor, torch.Tensor]:
        """Linear, of the link's origin (E, 3), and angular (E, 3)."""
        twist = self._times_speeds(self._frame_jacobian(link))
        return twist[:, :3], twist[:, 3:]

    def jacobian(self, link: str) -> torch.Tensor:
        """Shape (E, 6, J): the velocity of the link's origin, then its angular velocity."""
        own = self._dof_index.index
        return recomputed(lambda whole: whole[..., own].clone(), self._frame_jacobian(link))

    def mass_matrix(self) -> torch.Tensor:
        """With armature: shape (E, J, J)."""
        lower, own = self._batch.scratch("dynamics", "mass_matrix"), self._dof_index.index
        return recomputed(lambda whole: whole[:, own][..., own], lower + lower.tril(-1).mT)

    def bias_force(self) -> torch.Tensor:
        """The joint forces that balance gravity, Coriolis and centrifugal forces: shape (E, J)."""
        return self._dof_index.read(self._batch.scratch("dynamics", "bias"))

    def contact_force(self, link: str) -> torch.Tensor:
        """On the link, averaged over the last step [N]: shape (E, 3)."""
        return self._reaction(self._link(link))[:, :3]

    def contact_torque(self, link: str) -> torch.Tensor:
        """On the link, about its origin, averaged over the last step [N·m]: shape (E, 3)."""
        return self._reaction(self._link(link))[:, 3:]

    def inverse_kinematics(self, link: str, position: Values, orientation: Values = None) -> torch.Tensor:
        """Joint positions (E, J), within their limits, that bring a link to a pose, or as close as they can.

        The search starts from the current positions. Joints that do not move the link keep theirs, unless they are
        coupled to one that does. The gradient is that of the smallest change of joints that follows the target.
        """
        batch, site = self._batch, self._frame(link)
        if link not in self._reachers:
            self._reachers[link] = Reacher(batch, self._mechanism, self._dofs.tolist(), link, site)
        targets = as_targets(position, [1.0, 0, 0, 0] if orientation is None else orientation, batch.n_envs)
        found = self._reachers[link].solve(targets, orientation is not None)
        solution = self._coordinate_index.read(found)
        for first, _ in self._balls:
            solution[:, first : first + 3] = self.joint_positions[:, first : first + 3].detach()
        if batch.tape and torch.is_grad_enabled() and (targets.requires_grad or batch.state.requires_grad):
            rows = 3 if orientation is None else 6
            return solution + self._reachers[link].least_change(found, self.joint_positions, targets, rows)
        return solution

    def set_joint_positions(self, q: Values, joints: Chosen = None, envs: Envs = None) -> None:
        """Coupled joints that `joints` leaves out go along."""
        group = self._group(joints)
        if self._balls:
            self._set_with_balls(group, q, envs)
        else:
            self._batch.write_state(group.columns["q"], q, envs, "q")
        if group.followers:
            group.followers.follow_positions(envs)
        self._warn_of_limits(group, q)

    def _warn_of_limits(self, group: _Group, q: Values) -> None:
        """A scene file refuses such a start. Here it may be meant, to read a pose or to test a stop."""
        if (numbers := on_host(q, "q")) is None:
            return
        lower, upper = self._limits[group.indices].T
        past = np.atleast_2d(np.maximum(lower - numbers, numbers - upper) > LIMIT_SLACK).any(0)
        for joint in np.array(group.indices)[past][:1]:
            warnings.warn(
                f"q puts the joint {self._joint_names[joint]!r} of {self.name!r} past its limits of "
                f"{self._limits[joint, 0]:g} to {self._limits[joint, 1]:g}. Give radians, or metres.",
                stacklevel=3,
            )

    def _set_with_balls(self, group: _Group, q: Values, envs: Envs) -> None:
        chosen = as_mask(envs, self._batch.n_envs)
        positions = Columns.at(group.indices).written(
            self.joint_positions, as_tensor(q, "q"), selection(envs, len(chosen)), "q"
        )
        self._batch.write_state(self._group(None).columns["q"], positions, chosen, "q")
        for first, columns in self._balls:
            turn = recomputed(quaternions.from_rotation_vector, positions[:, first : first + 3])
            self._batch.write_state(columns, turn, chosen, "q")

    def set_joint_velocities(self, qd: Values, joints: Chosen = None, envs: Envs = None) -> None:
        """Coupled joints that `joints` leaves out go along."""
        group = self._group(joints)
        self._batch.write_state(group.columns["qd"], qd, envs, "qd")
        if group.followers:
            group.followers.follow_velocities(envs)

    def control(
        self,
        position: Values = None,
        velocity: Values = None,
        force: Values = None,
        joints: Chosen = None,
        envs: Envs = None,
    ) -> None:
        """Gives joints a target position, a target velocity or a force. It holds until it is changed.

        The file's actuators on one joint add up, and those on fixed tendons give each joint a servo of its own. Targets
        are not clamped to a `ctrlrange`. kv is implicit, and is raised where kp is too stiff for the substep. A ball
        joint takes no position.
        """
        given = [
            (m, x)
            for m, x in ((Mode.POSITION, position), (Mode.VELOCITY, velocity), (Mode.FORCE, force))
            if x is not None
        ]
        if len(given) != 1:
            raise InputError("control takes exactly one of position=, velocity= and force=.")
        (mode, value), group = given[0], self._group(joints)
        if mode == Mode.POSITION and any(0 <= index - first < 3 for first, _ in self._balls for index in group.indices):
            raise InputError("A ball joint takes velocity and force commands only. Leave it out with joints=.")
        self._batch.write_settings(group.columns["command"], value, envs, mode.name.lower())
        self._batch.write_settings(group.columns["mode"], int(mode), envs, "mode")
        if mode != Mode.FORCE:
            self._needs_gain.append(("kp" if mode == Mode.POSITION else "kv", group.indices))

    def actuate(self, u: Values, actuators: Chosen = None, envs: Envs = None) -> None:
        """MuJoCo's `ctrl`, shape (E, actuators). It holds until it is changed, and is 0 for an actuator not yet named.

        An actuator on a joint or a fixed tendon ends the `control` of those joints, and a later `control` of one stops
        it. Others, such as muscles, add to `control`.
        """
        self._actuators.actuate(u, actuators, envs)

    def set_external_force(
        self, force: Values = None, torque: Values = None, link: str | None = None, envs: Envs = None
    ) -> None:
        """On a link, or else the floating base, at its centre of mass [N], and [N·m]: each of shape (E, 3).

        Each holds until it is changed.
        """
        self._push(link, envs, force, torque)

    def set_gains(
        self, kp: Values = None, kv: Values = None, force_limit: Values = None, joints: Chosen = None, envs: Envs = None
    ) -> None:
        """Force = kp (target − position) + kv (target velocity − velocity), clamped to ± force_limit."""
        group, given = self._group(joints), {"kp": kp, "kv": kv, "force_limit": force_limit}
        given = {key: value for key, value in given.items() if value is not None}
        for key, value in given.items():
            check_at_least_zero(value, key, may_be_infinite=key == "force_limit")
        self._batch.check_shapes(envs, **{key: (group.columns["kp"], value) for key, value in given.items()})
        for key, value in given.items():
            if key == "force_limit":
                limit = as_tensor(value, key).clone()
                limit.detach().clamp_(max=UNLIMITED)  # off the graph, which must outlive a backward
                self._batch.write_settings(group.columns["lowest"], -limit, envs, key, lasting=True)
                self._batch.write_settings(group.columns["highest"], limit, envs, key, lasting=True)
            else:
                self._batch.write_settings(group.columns[key], value, envs, key, lasting=True)
                self._has_gain[key][group.indices] = True

    def link_mass(self, link: str) -> torch.Tensor:
        """[kg], shape (E,)."""
        return self._mass_of(self._link(link)).read(self._batch.settings)

    def set_mass(self, m: Values, link: str, envs: Envs = None) -> None:
        """[kg], shape (E,). The link's inertia scales with it."""
        self._set_mass(self._link(link), m, envs)

    def _note_gains(self, settings: torch.Tensor) -> None:
        for key, known in self._has_gain.items():
            known |= (self._batch.packing.settings.view(settings, f"dofs.{key}") > 0).any(0).cpu().numpy()[self._dofs]

    def _check_gains(self) -> None:
        """A target for a joint that never had a gain would do nothing, unless it is coupled to one that has both."""
        needs, self._needs_gain = self._needs_gain, []
        for key, indices in needs:
            if self._has_gain[key][indices].all():
                continue
            driven = {self._leaders[index] for index in indices if self._has_gain[key][index]}
            for index in indices:
                if self._has_gain[key][index] or (
                    self._leaders[index] in driven and len(self._joints[index].joint_names) == 1
                ):
                    continue
                joint = self._joint_names[index]
                raise InputError(
                    f"Joint {joint!r} of {self.name!r} has a target but no {key}: its file gives it no such actuator. "
                    "Call set_gains, give `gains` in the scene, or command a force."
                )

    def _joints_moving(self, link: str) -> list[int]:
        """With those that are coupled to them."""
        chain = self._batch.model.chain(self._frame(link).part.index)
        leaders = {leader for leader, dof in zip(self._leaders, self._dofs, strict=True) if dof in chain}
        return [index for index, leader in enumerate(self._leaders) if leader in leaders]

    def _link(self, name: str) -> Part:
        return link_named(name, self._links, self.name)

    def _frame(self, name: str) -> Site:
        if not isinstance(name, str) or name not in self._frames:
            raise InputError(f"{self.name!r} has no link {name!r}, nor such a site. {suggest(name, self._frames)}")
        return self._frames[name]

    def _frame_jacobian(self, name: str) -> torch.Tensor:
        site = self._frame(name)
        return sites.jacobian(site, self._jacobian(site.part), self._pose(site.part)[1])

    def _group(self, joints: Chosen) -> _Group:
        if (key := as_key(joints, "joint")) not in self._groups:
            indices = indices_of(key, self._joint_names, "joint", self.name)
            dofs, state, settings = self._dofs[indices], self._batch.packing.state, self._batch.packing.settings
            columns = {name: Columns.of(settings, f"dofs.{name}", dofs) for name in ("mode", "command", "kp", "kv")}
            columns |= {
                name: Columns.of(settings, "dofs.force_range", (dofs, k))
                for k, name in enumerate(("lowest", "highest"))
            }
            columns |= {"q": Columns.of(state, "q", self._coordinates[indices]), "qd": Columns.of(state, "qd", dofs)}
            tied = geared(self._mechanism, (self._joints[index] for index in indices))
            self._groups[key] = _Group(indices, columns, Followers(self._batch, tied) if tied else None)
        return self._groups[key]
