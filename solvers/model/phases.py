"""The kinds of work that a stage is made of. All of one phase ends before the next begins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Literal

from pliant._trace import Scalar
from pliant.solvers.model.environment import Env
from pliant.solvers.runtime.warp import Warp

Items = int | str | Callable[[Env], Scalar]  # how many: a number, the name of a count, or a function that finds it


def count_of(items: Items, env: Env) -> Scalar:
    return env.count(items) if isinstance(items, str) else items(env) if callable(items) else items


@dataclass(frozen=True)
class Phase:
    """Work on items that do not depend on each other.

    Attributes:
        run: Takes the `Env` and an item's index.
        many: Whether one environment's items can keep the whole device busy.
        differentiable: False for bookkeeping, which the adjoint repeats but does not reverse.
        waits: False if it needs nothing from the phase before, so that both may run at once.
        prefetch: Starts what an item will read first on its way to a GPU's cache.
        alike: Its items do much the same arithmetic, and none reads what another writes. A CPU then `vectorise`s them.
    """

    run: Callable[..., None]
    items: Items = 1
    many: bool = False
    differentiable: bool = True
    waits: bool = True
    prefetch: Callable[[Env, Scalar], None] | None = None
    alike: bool = False


@dataclass(frozen=True)
class WarpPhase:
    """One small problem, which the lanes of a warp share. It passes no gradient: put it in a `Solve`.

    Attributes:
        run: Takes the `Env` and the `Warp`.
    """

    run: Callable[[Env, Warp], None]


class Access(Enum):
    """How particles reach the grid."""

    NONE = 0
    P2G = 1
    G2P = 2
    CHUNK = 3  # they do not, but are told their chunk


class Alertness(IntEnum):
    """Of a column of cells, or of a chunk's most alert particle: see `mpm.sleep`."""

    ASLEEP = 0
    BORDER = 1
    AWAKE = 2


@dataclass(frozen=True)
class ParticlePhase:
    """Work on each active particle.

    Attributes:
        run: Takes the `Env`, the `SoftBody` and a slot; and with an `access`, the `Window` or None, or the `Chunk`.
        search: Comes first, and passes no gradient. In place of the window it takes a loop over the shapes nearby.
        needs: After a step's first substep, chunks that are less alert may be left out.
    """

    run: Callable[..., None]
    access: Access = Access.NONE
    search: Callable[..., None] | None = None
    differentiable: bool = True
    needs: Alertness = Alertness.ASLEEP


@dataclass(frozen=True)
class Reduction:
    """The sum, or the maximum, of a real over an environment's items. It passes no gradient.

    Terms meet in an order that their indices fix, so a sum repeats to the bit. With no items, both give 0.

    Attributes:
        term: Takes the `Env` and an item's index. For a maximum it is never negative.
        into: The number of scratch that takes the result.
        wide: All of a team's lanes take terms, and not one warp. For terms that do much work, and may store it.
    """

    term: Callable[[Env, Scalar], Scalar]
    items: Items
    into: str
    combine: Literal["sum", "max"] = "sum"
    wide: bool = False


@dataclass(frozen=True)
class Loop:
    """Repeats phases until `done`, or `limit` times, within one team. It passes no gradient: put it in a `Solve`.

    Attributes:
        limit: Only a loop without a `flag` may find it as it runs. With 0 or 1, the loop is a condition.
        done: Takes the `Env` after each round, and must give every lane the same answer.
        flag: In place of `done`, an integer of the plan that is set before the loop, and is 0 once it is over.
    """

    phases: "Stage"
    limit: Items
    done: Callable[[Env], Scalar] | None = None
    flag: str = ""

    def is_over(self, env: Env) -> Scalar:
        return self.done(env) if self.done else getattr(env.plan, self.flag)[()] == 0


@dataclass(frozen=True)
class Solve:
    """Finds x, by any means, such that r(x, p) = 0; and gives its own adjoint, by the implicit function theorem.

    From the gradient x̄ it solves (−∂r/∂x)ᵀ r̄ = x̄, and then p̄ = (∂r/∂p)ᵀ r̄.

    Attributes:
        search: Finds x. It is never reversed.
        relation: Stores r, holding x `constant`. It is only ever reversed.
        adjoint: Moves x̄ to r̄, by that solve. Without it, `relation` stores x itself, as a first-order change.
    """

    search: "Stage"
    relation: "Stage"
    adjoint: "Stage" = ()


AnyPhase = Phase | WarpPhase | ParticlePhase | Reduction | Loop | Solve
Stage = Sequence[AnyPhase]


def only_if(condition: bool, *phases: AnyPhase) -> Stage:
    return phases if condition else ()


def dirty_count(env: Env) -> Scalar:
    return env.grid.dirty.count()
