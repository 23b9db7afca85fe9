"""The residual r = impulse − system·Δ + h·forces(qd + Δ) of one island, and its Hessian H = −∂r/∂Δ.

`Whole` gathers all of both. `Line` gathers only dᵀ r and dᵀ H d for one direction d, which is far less work.
"""

from collections.abc import Callable, Iterator

from pliant._trace import Scalar, Table, Variable, loop
from pliant._trace.maths import array, constant, maximum, minimum, where
from pliant.solvers.model.environment import Env
from pliant.solvers.rigid import joint_forces
from pliant.solvers.rigid.contact import solving as contact
from pliant.solvers.rigid.islands import Island, group_span
from pliant.solvers.rigid.rows import actuators, restraints
from pliant.solvers.runtime.warp import Warp

Load = Callable[[Env, joint_forces.System], None]  # adds what is solved together with the joints


class _Gatherer:
    def __init__(self, env: Env, island: Island, warp: Warp) -> None:
        self._env, self._island, self._warp, self._h = env, island, warp, env.substep()

    def dofs(self) -> Iterator[Scalar]:
        for place in self._warp.each(0, self._island.size):
            yield self._island.dof(place)

    def has(self, dof: Scalar) -> Scalar:
        return self._island.has(dof)


class Whole(_Gatherer):
    """Leaves r at Δ = `scratch.change` in `scratch.residual`, and on request H's lower triangle in the island."""

    def __init__(self, env: Env, island: Island, warp: Warp, with_hessian: bool, load: Load | None) -> None:
        super().__init__(env, island, warp)
        self._with_hessian = with_hessian
        for place in warp.each(0, island.size):
            self._begin_row(place, load)
        warp.sync()
        if env.features.couplings or env.features.restraints or env.features.actuated:
            with warp.alone():
                _apply_rows(env, self, with_hessian)
            warp.sync()
        if env.features.rigid_contact:
            contact.apply(env, self, island, warp, with_hessian)
        if load:
            load(env, self)
            warp.sync()

    def terms(self, count: Scalar) -> Iterator[Scalar]:
        return loop(count)

    def change(self, dof: Scalar) -> Scalar:
        return constant(self._env.scratch.change[dof])

    def push(self, dof: Scalar, force: Scalar) -> None:
        self._env.scratch.residual.add(dof, self._h * force)

    def stiffen(self, i: Scalar, j: Scalar, damping: Scalar) -> None:
        if self._with_hessian:
            self._island.hessian.add((self._island.place(i), self._island.place(j)), self._h * damping)

    def _begin_row(self, place: Scalar, load: Load | None) -> None:
        env, island, scratch = self._env, self._island, self._env.scratch
        i = island.dof(place)
        first, last = group_span(env, i)
        left = [] if load else ["liquid_impulse"] * env.features.liquids + ["cloth_impulse"] * env.features.cloth
        row = Variable(scratch.impulse[i] + sum(getattr(scratch, name)[i] for name in left))
        for j in loop(first, last):
            entry = _symmetric(scratch.system, i, j)
            row.add(-entry * self.change(j))
            if self._with_hessian:
                island.hessian[place, place - i + j] = entry
        force, damping = joint_forces.on_joint(env, i, self.change(i))
        scratch.residual[i] = row.get() + self._h * force
        if self._with_hessian:
            scratch.unforced[i] = row.get()
            island.hessian[place, place] = scratch.system[i, i] + self._h * damping
            for column in loop(island.reach(place), place - i + first):
                island.hessian[place, column] = 0.0


class Line(_Gatherer):
    """The line from Δ = `scratch.change` along d = `scratch.direction`. It follows a `Whole` with a Hessian.

    Attributes:
        first_descent: dᵀ r at its start.
    """

    def __init__(self, env: Env, island: Island, warp: Warp, load: Load | None) -> None:
        super().__init__(env, island, warp)
        scratch, sums = env.scratch, Variable([0.0] * 3)
        for i in self.dofs():
            product = Variable(0.0)
            for j in loop(*group_span(env, i)):
                product.add(_symmetric(scratch.system, i, j) * scratch.direction[j])
            sums.add([scratch.direction[i] * x for x in (scratch.residual[i], scratch.unforced[i], product.get())])
        descent, self._unforced, self._inertia = sums.get()  # the last two stay this lane's part
        self.first_descent, self._load = warp.total(descent), load
        if env.features.rigid_contact:
            contact.aim(env, island, warp)

    def at(self, step: Scalar) -> tuple[Scalar, Scalar]:
        """dᵀ r and dᵀ H d at Δ + `step` d."""
        env, warp = self._env, self._warp
        self._step, self._force, self._damping = step, Variable(0.0), Variable(0.0)
        for i in self.dofs():
            force, damping = joint_forces.on_joint(env, i, self.change(i))
            self.push(i, force)
            self.stiffen(i, i, damping)
        _apply_rows(env, self, with_hessian=True)
        if self._load:
            self._load(env, self)
        force, damping = contact.along(env, self._island, warp, step) if env.features.rigid_contact else (0.0, 0.0)
        descent = self._unforced - step * self._inertia + self._h * (self._force.get() + force)
        return tuple(warp.total(array([descent, self._inertia + self._h * (self._damping.get() + damping)])))

    def terms(self, count: Scalar) -> Iterator[Scalar]:
        return self._warp.each(0, count)

    def change(self, dof: Scalar) -> Scalar:
        return self._env.scratch.change[dof] + self._step * self._env.scratch.direction[dof]

    def push(self, dof: Scalar, force: Scalar) -> None:
        self._force.add(self._env.scratch.direction[dof] * force)

    def stiffen(self, i: Scalar, j: Scalar, damping: Scalar) -> None:
        direction = self._env.scratch.direction
        self._damping.add(direction[i] * direction[j] * damping * (1.0 if i is j else where(i == j, 1.0, 2.0)))


def _symmetric(lower: Table, i: Scalar, j: Scalar) -> Scalar:
    return lower[maximum(i, j), minimum(i, j)]


def _apply_rows(env: Env, system: Whole | Line, with_hessian: bool) -> None:
    if env.features.couplings:
        joint_forces.apply_couplings(env, system)
    if env.features.restraints:
        restraints.apply(env, system, with_hessian)
    if env.features.actuated:
        actuators.apply(env, system, with_hessian)
