"""Searches in two phases: each query lists its candidates, and then the lanes share the pairs out evenly.

A vertex in a pinch has fifty times the candidates of one on a table, and its lane would keep all the others waiting.
"""

from collections.abc import Callable, Iterator

from pliant._trace import Scalar, Variable, when
from pliant._trace.maths import array, minimum, where
from pliant.solvers.model.environment import Env
from pliant.solvers.model.phases import Items, Loop, Phase
from pliant.solvers.model.records import Failure

_ROUNDS = 64  # enough for a sheet that is 20 spacings thick; a cloth in a knot fails rather than take for ever
_ALL_LISTED = -1


def search(
    queries: Items, candidates: Callable[[Env, Scalar], Iterator[Scalar]], test: Callable[[Env, Scalar, Scalar], None]
) -> Loop:
    """`candidates` is a run-time loop, whose order never changes. Pairs that find no room wait for another round."""

    def list_pairs(env: Env, query: Scalar) -> None:
        work = env.cloth.work
        listed, seen = Variable(where(env.round == 0, 0, work.listed[query])), Variable(0)
        with when(listed.get() != _ALL_LISTED):
            for candidate in candidates(env, query):
                with when(seen.get() == listed.get()):
                    place = env.plan.cloth_paired.update("add", (), 1)
                    with when(place < env.count("cloth_pairs")):
                        work.pair[place] = array([query, candidate])
                        listed.add(1)
                seen.add(1)
            work.listed[query] = where(listed.get() == seen.get(), _ALL_LISTED, listed.get())

    phases = [Phase(list_pairs, queries), Phase(lambda env, item: test(env, *env.cloth.work.pair[item]), _count)]
    return Loop([*phases, Phase(_close)], _ROUNDS, flag="cloth_goes_on")


def _count(env: Env) -> Scalar:
    return minimum(env.plan.cloth_paired[()], env.count("cloth_pairs"))


def _close(env: Env, _: Scalar) -> None:
    overflows = env.plan.cloth_paired[()] > env.count("cloth_pairs")
    env.fail_if(overflows & (env.round == _ROUNDS - 1), Failure.TANGLED)
    env.plan.cloth_goes_on[()], env.plan.cloth_paired[()] = where(overflows, 1, 0), 0
