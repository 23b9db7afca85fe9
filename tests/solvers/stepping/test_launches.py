"""The host's rounds of a loop that all teams share."""

import torch
from scenery import WATER, box, scene, soft

from pliant.solvers.model.phases import Loop
from pliant.solvers.stepping.launches import _Rounds


def go_round(needs, limit=100):
    """For each count of rounds that a loop needs: how many are launched, and how often the host waits."""
    launched, waits = [], []

    def body(*_):
        launched[-1] += 1

    def is_set(_):
        waits[-1] += 1
        return launched[-1] < needs[len(launched) - 1]

    rounds = _Rounds(Loop([], limit, flag="goes_on"), body)
    for _ in needs:
        launched.append(0)
        waits.append(0)
        rounds.run(is_set, 0, {})
    return launched, waits


def test_a_steady_loop_is_seldom_asked_and_takes_no_spare_round():
    launched, waits = go_round([40] * 11)
    assert launched == [40] * 11 and waits[0] == 40 and sum(waits[1:]) < 40


def test_a_loop_always_reaches_its_end_or_its_limit_and_spare_rounds_fade():
    needs = [3, 500, 7, 90] + [1] * 30
    launched, _ = go_round(needs)
    assert all(min(need, 100) <= count <= 100 for need, count in zip(needs, launched, strict=True))
    assert launched[-1] == 1


def test_spare_rounds_change_no_bit(monkeypatch):
    sim, run = scene({"water": soft(box(0.05), [0, 0, 0.025], WATER, velocity=[1, 0, -1])}), _Rounds.run
    sim = sim.build(schedule="chunked")

    def end():
        sim.reset()
        sim.step(3)
        return sim._batch.state.clone()

    def run_all(rounds, is_set, outer_round, arguments):
        rounds._expected[outer_round] = 60
        run(rounds, is_set, outer_round, arguments)
        rounds._expected.clear()
        calls.append(1)

    expected, calls = end(), []
    monkeypatch.setattr(_Rounds, "run", run_all)
    assert torch.equal(end(), expected) and (calls or sim.device.type == "cuda")  # where so little stays in a team
