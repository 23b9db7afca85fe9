"""Inverse kinematics for one frame of a robot, and its gradient."""

import math
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Polynomial

from pliant._errors import InputError
from pliant.engine.autodiff.recompute import recomputed
from pliant.engine.entities import sites
from pliant.engine.entities.batch import Batch
from pliant.engine.entities.followers import Followers
from pliant.engine.entities.rigid_bodies import unit_quaternion
from pliant.engine.mechanisms.gearing import coefficients, common_range, first_leader, geared
from pliant.engine.mechanisms.parts import Mechanism, Part, Site
from pliant.engine.tensors import quaternions
from pliant.engine.tensors.columns import Columns
from pliant.engine.tensors.inputs import Values, as_tensor, on_host
from pliant.solvers.linalg.pseudoinverse import pseudoinverse
from pliant.solvers.model.records import Joint
from pliant.solvers.runtime.autograd import first_order, outlasting_inference


class Reacher:
    """Only the robot's own hinges and slides move. `dofs` are those of all its joints, in the order that users see."""

    @outlasting_inference
    def __init__(self, batch: Batch, mechanism: Mechanism, dofs: list[int], name: str, site: Site) -> None:
        self._batch, self._dofs, self._site, model = batch, Columns.at(dofs), site, batch.model
        path = model.ancestry(site.part.index)
        on_the_way = [link for link in path if Joint(model.links[link].joint).dofs == 1]
        moving = _unlocked(batch, [part for part in mechanism.parts if part.index in on_the_way], name)
        leaders = list(dict.fromkeys(first_leader(mechanism, part) for part in moving))
        self._geared = geared(mechanism, leaders)
        self._followers = Followers(batch, self._geared) if self._geared else None
        self._leaders, self._own, self._sources = (
            torch.tensor([dofs.index(part.link.dof) for part in parts], dtype=torch.long, device=batch.state.device)
            for parts in (leaders, self._geared, [source for source, _ in self._geared.values()])
        )
        self._unit = as_tensor(np.eye(len(dofs)), "gears")
        self._plan: dict[str, Any] = {"path": self._integers([len(path), *path])}
        if self._geared or site.is_offset or leaders != moving or len(moving) < len(on_the_way):
            self._plan |= self._geared_plan(leaders, moving)

    def solve(self, targets: torch.Tensor, turning: bool) -> torch.Tensor:
        """All the scene's coordinates: shape (E, coordinates)."""
        batch = self._batch
        return batch.stepper.inverse_kinematics(batch.state, batch.settings, self._plan, targets, turning)

    def least_change(self, found: torch.Tensor, start: torch.Tensor, targets: torch.Tensor, rows: int) -> torch.Tensor:
        """Zero, with the gradient of the smallest change of joints that follows a change of target or of start."""
        batch, link, scratch = self._batch, self._site.part.index, self._batch.packing.scratch
        state = batch.state.detach().clone()
        batch.packing.state.view(state, "q").copy_(found)
        reading = batch.stepper.read("kinematics", state, batch.settings.detach())
        of_link = scratch.view(reading, "jacobian")[:, link].mT
        jacobian = sites.jacobian(self._site, of_link, scratch.view(reading, "pose")[:, link, 3:])
        jacobian = jacobian[:, :rows, self._dofs.index].nan_to_num(0, 0, 0)
        gears = self._unit  # each joint's change, by its leader's
        if self._followers:
            gears = gears.index_fill(0, self._own, 0).repeat(len(state), 1, 1)
            gears[:, self._own, self._sources] = self._followers.ratios(state).nan_to_num()
            start = recomputed(lambda q: (gears @ q[..., None])[..., 0], start)
        moves = gears.index_select(-1, self._leaders)
        inverse = moves @ pseudoinverse(jacobian @ moves, rtol=1e-4)
        return _LeastChange.apply(targets, start, jacobian, inverse)  # type: ignore[no-untyped-call]

    def _geared_plan(self, leaders: list[Part], moving: list[Part]) -> dict[str, Any]:
        """The arguments of `GearedUnknowns`."""
        spans, ranges, members = [], [], dict[Part, Polynomial]()
        for leader in leaders:
            followers = {part: tie for part, (source, tie) in self._geared.items() if source is leader}
            spans.append((leader.link.coordinate, len(members), len(members) + 1 + len(followers)))
            ranges.append(common_range(leader, followers))
            members |= {leader: Polynomial([0, 1])} | followers
        terms = coefficients(list(members.values()))
        frame = [*self._site.position, *self._site.orientation]
        reals: dict[str, Any] = {"ranges": ranges, "polynomials": terms, "frame": frame}
        return {
            "unknowns": len(leaders),
            "terms": terms.shape[1],
            "leaders": self._integers(spans),
            "members": self._integers([(part.link.dof, part in moving) for part in members]),
            **{key: as_tensor(np.append(values, 0), key) for key, values in reals.items()},
        }

    def _integers(self, values: Any) -> torch.Tensor:
        """A kernel takes no empty array."""
        return torch.tensor(np.append(values, 0), dtype=torch.int32, device=self._batch.state.device)


def _unlocked(batch: Batch, joints: list[Part], name: str) -> list[Part]:
    """Leaves out those that an equality holds still, and refuses those that one ties into a loop."""
    model = batch.model
    held = [model.row_dofs(r.row) for r in model.restraints if r.limits[0] >= r.limits[1]]
    for joint in joints:
        if any(joint.link.dof in dofs and len(dofs) > 1 for dofs in held):
            raise InputError(
                f"Inverse kinematics to {name!r} would move joint {joint.joint_name!r}, which an equality ties into a "
                "closed loop, and pliant does not solve for those. Reach with a link or site above the loop."
            )
    return [joint for joint in joints if [joint.link.dof] not in held]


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


def as_targets(position: Values, orientation: Values, n_envs: int) -> torch.Tensor:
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
