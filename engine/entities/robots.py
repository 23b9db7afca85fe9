"""What `sim[name]` gives for a robot. E is the environments, and J the joints; vectors are in the world's axes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pliant._errors import InputError, suggest
from pliant.engine.autodiff.recompute import recomputed
from pliant.engine.entities.batch import Batch
from pliant.engine.entities.rigid_bodies import Placed, unit_quaternion
from pliant.engine.mechanisms.parts import Mechanism, Part
from pliant.engine.tensors import quaternions
from pliant.engine.tensors.columns import Columns
from pliant.engine.tensors.inputs import Envs, Values, as_mask, as_tensor, check_at_least_zero, on_host, selection
from pliant.solvers.model.records import UNLIMITED, Joint, Mode
from pliant.solvers.runtime.autograd import first_order

Joints = Iterable[str | int] | str | int | None  # names or indices; None for all


@dataclass(frozen=True)
class _Group:
    """The columns of some joints."""

    indices: list[int]
    columns: dict[str, Columns]


class Robot(Placed):
    """A hinge or a slide is one joint. A ball is three, `name_x` to `name_z`, whose position is a rotation vector.

    A floating base is no joint: use `position`, `orientation`, `velocity`, `set_pose` and `set_velocity`.
    """

    def __init__(self, name: str, batch: Batch, mechanism: Mechanism, owner: int) -> None:
        mount, *floating = mechanism.roots
        super().__init__(name, batch, floating[0] if floating else mount, owner)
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
        self._groups: dict[object, _Group] = {}
        self._paths: dict[str, torch.Tensor] = {}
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
    def joint_limits(self) -> torch.Tensor:
        """Lower and upper, shape (J, 2); infinite where there is none."""
        dofs = self._batch.model.dofs
        limits = np.array([(dofs[d].lower, dofs[d].upper) for d in self._dofs]).reshape(-1, 2)
        return as_tensor(np.where(np.abs(limits) < UNLIMITED, limits, np.copysign(np.inf, limits)), "limits")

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
        return self._pose(self._link(link))

    def link_velocity(self, link: str) -> tuple[torch.Tensor, torch.Tensor]:
        """Linear, of the link's origin (E, 3), and angular (E, 3)."""
        twist = self._twist(self._link(link))
        return twist[:, :3], twist[:, 3:]

    def jacobian(self, link: str) -> torch.Tensor:
        """Shape (E, 6, J): the velocity of the link's origin, then its angular velocity."""
        own = self._dof_index.index
        return recomputed(lambda whole: whole[..., own].clone(), self._jacobian(self._link(link)))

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

        The search starts from the current positions. Joints that do not move the link keep theirs.
        """
        batch, part = self._batch, self._link(link)
        if link not in self._paths:
            path = batch.model.ancestry(part.index)
            self._paths[link] = torch.tensor([len(path), *path], dtype=torch.int32, device=batch.state.device)
        targets = _targets(position, [1.0, 0, 0, 0] if orientation is None else orientation, batch.n_envs)
        found = batch.stepper.inverse_kinematics(
            batch.state, batch.settings, self._paths[link], targets, orientation is not None
        )
        solution = self._coordinate_index.read(found)
        for first, _ in self._balls:
            solution[:, first : first + 3] = self.joint_positions[:, first : first + 3].detach()
        if batch.tape and torch.is_grad_enabled() and (targets.requires_grad or batch.state.requires_grad):
            return solution + self._least_change(part, found, targets, 3 if orientation is None else 6)
        return solution

    def set_joint_positions(self, q: Values, joints: Joints = None, envs: Envs = None) -> None:
        group = self._group(joints)
        if not self._balls:
            return self._batch.write_state(group.columns["q"], q, envs, "q")
        chosen = as_mask(envs, self._batch.n_envs)
        positions = Columns.at(group.indices).written(
            self.joint_positions, as_tensor(q, "q"), selection(envs, len(chosen)), "q"
        )
        self._batch.write_state(self._group(None).columns["q"], positions, chosen, "q")
        for first, columns in self._balls:
            turn = recomputed(quaternions.from_rotation_vector, positions[:, first : first + 3])
            self._batch.write_state(columns, turn, chosen, "q")

    def set_joint_velocities(self, qd: Values, joints: Joints = None, envs: Envs = None) -> None:
        self._batch.write_state(self._group(joints).columns["qd"], qd, envs, "qd")

    def control(
        self,
        position: Values = None,
        velocity: Values = None,
        force: Values = None,
        joints: Joints = None,
        envs: Envs = None,
    ) -> None:
        """Gives joints a target position, a target velocity or a force. It holds until it is changed."""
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

    def set_gains(
        self, kp: Values = None, kv: Values = None, force_limit: Values = None, joints: Joints = None, envs: Envs = None
    ) -> None:
        """Force = kp (target − position) + kv (target velocity − velocity), clamped to ± force_limit."""
        group, given = self._group(joints), {"kp": kp, "kv": kv, "force_limit": force_limit}
        given = {key: value for key, value in given.items() if value is not None}
        for key, value in given.items():
            check_at_least_zero(value, key)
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
        """A target for a joint that never had a gain would do nothing."""
        needs, self._needs_gain = self._needs_gain, []
        for key, indices in needs:
            if not self._has_gain[key][indices].all():
                joint = next(self._joint_names[index] for index in indices if not self._has_gain[key][index])
                raise InputError(
                    f"Joint {joint!r} of {self.name!r} has a target but no {key}: its file gives it no such actuator. "
                    "Call set_gains, give `gains` in the scene, or command a force."
                )

    def _joints_moving(self, link: str) -> list[int]:
        chain = self._batch.model.chain(self._link(link).index)
        return [index for index, dof in enumerate(self._dofs) if dof in chain]

    def _link(self, name: str) -> Part:
        if not isinstance(name, str) or name not in self._links:
            raise InputError(f"{self.name!r} has no link {name!r}. {suggest(name, self._links)}")
        return self._links[name]

    def _group(self, joints: Joints) -> _Group:
        joints = joints.tolist() if isinstance(joints, torch.Tensor | np.ndarray | np.integer) else joints
        key: tuple[str | int, ...] | None = None
        if joints is not None:
            key = (joints,) if isinstance(joints, str) or not isinstance(joints, Iterable) else tuple(joints)
        if key and not all(isinstance(joint, str | int | np.integer) and not isinstance(joint, bool) for joint in key):
            raise InputError(f"joints should be names or indices, such as range(7), but is {joints!r:.60}.")
        if key not in self._groups:
            indices = list(range(len(self._dofs))) if key is None else [self._joint_index(joint) for joint in key]
            if len(set(indices)) < len(indices):
                raise InputError(f"joints names one joint twice: {key}.")
            dofs, state, settings = self._dofs[indices], self._batch.packing.state, self._batch.packing.settings
            columns = {name: Columns.of(settings, f"dofs.{name}", dofs) for name in ("mode", "command", "kp", "kv")}
            columns |= {
                name: Columns.of(settings, "dofs.force_range", (dofs, k))
                for k, name in enumerate(("lowest", "highest"))
            }
            columns |= {"q": Columns.of(state, "q", self._coordinates[indices]), "qd": Columns.of(state, "qd", dofs)}
            self._groups[key] = _Group(indices, columns)
        return self._groups[key]

    def _joint_index(self, joint: str | int) -> int:
        count = len(self._joint_names)
        if joint in self._joint_names:
            return self._joint_names.index(str(joint))
        if isinstance(joint, int | np.integer) and -count <= joint < count:
            return int(joint) % count
        raise InputError(f"{self.name!r} has no joint {joint!r}. {suggest(joint, self._joint_names)}")

    def _least_change(self, part: Part, found: torch.Tensor, targets: torch.Tensor, rows: int) -> torch.Tensor:
        """Zero, with the gradient of the smallest change of joints that follows a change of target or of start."""
        batch = self._batch
        state = batch.state.detach().clone()
        batch.packing.state.view(state, "q").copy_(found)
        columns = batch.packing.scratch.view(batch.stepper.read("kinematics", state, batch.settings), "jacobian")
        jacobian = columns[:, part.index, self._dof_index.index, :rows].mT.nan_to_num()
        inverse = torch.linalg.pinv(jacobian, rtol=1e-4)
        return _LeastChange.apply(targets, self.joint_positions, jacobian, inverse)  # type: ignore[no-untyped-call]


@first_order("Inverse kinematics")
class _LeastChange(torch.autograd.Function):
    """δq = δq₀ + J⁺ (δtarget − J δq₀), for the Jacobian J at the solution and the starting positions q₀."""

    @staticmethod
    def forward(ctx: Any, targets: torch.Tensor, start: torch.Tensor, *matrices: torch.Tensor) -> torch.Tensor:
        ctx.orientation, ctx.matrices = targets[:, 3:].detach().clone(), matrices
        return torch.zeros_like(start)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        jacobian, inverse = ctx.matrices
        pull = gradient[:, None] @ inverse
        force, torque = torch.nn.functional.pad(pull[:, 0], (0, 6 - pull.shape[2])).split(3, 1)
        turn = 2 * quaternions.multiply(torch.nn.functional.pad(torque, (1, 0)), ctx.orientation)
        of_targets = torch.cat([force, turn], 1).sum_to_size(len(ctx.orientation), 7)
        return of_targets, gradient - (pull @ jacobian)[:, 0], None, None


def _targets(position: Values, orientation: Values, n_envs: int) -> torch.Tensor:
    """Poses of shape (1 or E, 7)."""
    if all(isinstance(x, list | tuple) and all(type(n) in (int, float) for n in x) for x in (position, orientation)):
        length = math.hypot(*orientation)  # plain numbers take one copy to the device, and no kernel
        if (len(position), len(orientation)) == (3, 4) and length > 0 and math.isfinite(length + sum(position)):
            return as_tensor(np.array([[*position, *(n / length for n in orientation)]]), "position")
    point, turn = torch.atleast_2d(as_tensor(position, "position"), unit_quaternion(orientation))
    rows = max(len(point), len(turn))
    if point.shape[1:] != (3,) or turn.dim() != 2 or not {len(point), len(turn)} <= {1, n_envs}:
        raise InputError(f"position should have shape (3,) or ({n_envs}, 3), and orientation (4,) or ({n_envs}, 4).")
    if (numbers := on_host(position, "position")) is not None and not np.isfinite(numbers).all():
        raise InputError("position should be finite.")
    return torch.cat([point.expand(rows, 3), turn.expand(rows, 4)], 1)
