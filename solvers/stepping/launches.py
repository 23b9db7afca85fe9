"""Lets the host go round a `Loop`, so that all teams share each round. It waits for the device once a round."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby
from typing import Any, cast

from pliant._trace import Kernel, Scalar
from pliant.solvers.model.environment import HEADERS, Env
from pliant.solvers.model.phases import Loop
from pliant.solvers.stepping.binding import Program
from pliant.solvers.stepping.passes import Pass, without_gradient
from pliant.solvers.stepping.threads import Threads

Gate = Callable[[dict[str, Any], Env], Scalar]  # from the kernel's arguments, whether an environment takes part


class Launches:
    """Passes, as one kernel; or, where the schedule has `wide_loops`, as one for each stretch between such loops."""

    def __init__(self, name: str, program: Program, gate: Gate, *parts: Iterable[Pass]) -> None:
        self._pieces: list[Kernel | tuple[Loop, Launches]] = []
        stretch: list[list[Pass]] = []

        def end_stretch() -> None:
            if stretch:
                body = partial(_trace, program, gate, stretch.copy())
                self._pieces.append(Kernel(name, body, residents=program.schedule.residents, by_value=HEADERS))
                stretch.clear()

        for part in parts:
            for is_wide, steps in groupby(part, lambda step: program.schedule.wide_loops and step.is_wide_loop):
                if not is_wide:
                    stretch.append(list(steps))
                    continue
                end_stretch()
                for loop in (step.phase for step in steps if isinstance(step.phase, Loop)):
                    body = Launches(name, program, partial(_goes_on, gate, loop), without_gradient(loop.phases))
                    self._pieces.append((loop, body))
        end_stretch()

    @property
    def is_compiled(self) -> bool:
        return any((piece if isinstance(piece, Kernel) else piece[1]).is_compiled for piece in self._pieces)

    def __call__(self, is_set: Callable[[str], bool], **arguments: Any) -> None:
        """`is_set` says whether a flag of the plan is set in any environment."""
        for piece in self._pieces:
            if isinstance(piece, Kernel):
                piece(**arguments)
                continue
            loop, body = piece
            for _ in range(cast(int, loop.limit)):
                body(is_set, **arguments)
                if not is_set(loop.flag):
                    break


def _goes_on(gate: Gate, loop: Loop, arguments: dict[str, Any], env: Env) -> Scalar:
    return gate(arguments, env) & ~loop.is_over(env)


def _trace(program: Program, gate: Gate, parts: list[list[Pass]], /, **arguments: Any) -> None:
    Threads(program, arguments).run(partial(gate, arguments), *parts)
