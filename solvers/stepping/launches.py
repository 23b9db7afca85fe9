"""Lets the host go round a `Loop`, so that all teams share each round. It waits for the device to learn of its end."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby
from typing import Any, cast

from pliant._trace import Kernel, Scalar
from pliant.solvers.model.environment import HEADERS, Env
from pliant.solvers.model.phases import Loop
from pliant.solvers.stepping.binding import Program
from pliant.solvers.stepping.passes import Pass, without_gradient
from pliant.solvers.stepping.recipe import recipe
from pliant.solvers.stepping.threads import Threads

Gate = Callable[[dict[str, Any], Env], Scalar]  # from the kernel's arguments, whether an environment takes part
Place = tuple[Any, ...]  # a kernel's name; and for a piece of one, its number at each depth
_FADING = 0.875  # of the rounds that are expected, each time that they were enough


def kernel_of(program: Program, place: Place, body: Callable[..., None]) -> Kernel:
    residents = program.schedule.residents
    return Kernel(place[0], body, residents=residents, by_value=HEADERS, recipe=partial(recipe, program, place))


class Launches:
    """Passes, as one kernel; or, where the schedule has `wide_loops`, as one for each stretch between such loops."""

    def __init__(self, program: Program, place: Place, gate: Gate, *parts: Iterable[Pass]) -> None:
        self._pieces: list[Kernel | _Rounds] = []
        stretch: list[list[Pass]] = []

        def end_stretch() -> None:
            if stretch:
                body = partial(_trace, program, gate, stretch.copy())
                self._pieces.append(kernel_of(program, (*place, len(self._pieces)), body))
                stretch.clear()

        for part in parts:
            for is_wide, steps in groupby(part, lambda step: program.schedule.wide_loops and step.is_wide_loop):
                if not is_wide:
                    stretch.append(list(steps))
                    continue
                end_stretch()
                for loop in (step.phase for step in steps if isinstance(step.phase, Loop)):
                    within, goes_on = (*place, len(self._pieces)), partial(_goes_on, gate, loop)
                    self._pieces.append(
                        _Rounds(loop, Launches(program, within, goes_on, without_gradient(loop.phases)))
                    )
        end_stretch()

    @property
    def is_compiled(self) -> bool:
        return any((piece if isinstance(piece, Kernel) else piece.body).is_compiled for piece in self._pieces)

    def __call__(self, is_set: Callable[[str], bool], outer_round: int = 0, /, **arguments: Any) -> None:
        """`is_set` says whether a flag of the plan is set in any environment."""
        for piece in self._pieces:
            if isinstance(piece, Kernel):
                piece(**arguments)
            else:
                piece.run(is_set, outer_round, arguments)


class _Rounds:
    """A round that is launched after the loop's end does nothing. So about as many as last time go without asking."""

    def __init__(self, loop: Loop, body: Launches) -> None:
        self._loop, self.body = loop, body
        self._expected: dict[int, int] = {}  # by the round of an outer loop

    def run(self, is_set: Callable[[str], bool], outer_round: int, arguments: dict[str, Any]) -> None:
        expected = self._expected.get(outer_round, 1)
        for done in range(1, cast(int, self._loop.limit) + 1):
            self.body(is_set, done, **arguments)
            if done >= expected and not is_set(self._loop.flag):
                break
        is_exact = done > expected  # otherwise the loop may have ended sooner
        self._expected[outer_round] = done if is_exact else int(done * _FADING)


def _goes_on(gate: Gate, loop: Loop, arguments: dict[str, Any], env: Env) -> Scalar:
    return gate(arguments, env) & ~loop.is_over(env)


def _trace(program: Program, gate: Gate, parts: list[list[Pass]], /, **arguments: Any) -> None:
    Threads(program, arguments).run(partial(gate, arguments), *parts)
