"""A CPU's loops in vector registers, against the interpreter, which takes their items one by one."""

import random

import pytest
import torch

from pliant._trace import Kernel, Variable, frozen, independent, loop, repeat, stop_if, teams, when
from pliant._trace import maths as m
from pliant._trace.cpu_memory import widen_addresses
from pliant._trace.interpreter import interpret
from pliant._trace.trace import trace
from pliant._trace.vectorise import vectorise

SLOTS, FIELDS = 128, 4  # in tiles of 32, for each of two teams


def halved(a, i):
    """Each item takes its own number of rounds."""
    value, rounds = Variable(abs(a) * 9 + i, False), Variable(0)
    for _ in repeat(5):
        stop_if(value.get() < 1)
        value.set(value.get() / 2)
        rounds.add(1)
    return value.get() + rounds.get()


OPERATIONS = [
    lambda a, b, i: a * b - a / (2 + b * b) + -b,
    lambda a, b, i: m.sqrt(1 + a * a) + m.log(1 + abs(b)) * m.exp(-a * a),
    lambda a, b, i: m.minimum(a, b) - m.maximum(a, 0.3) + m.constant(b) + m.tangent(a),
    lambda a, b, i: m.where((a > 0.31) & ~(b <= -0.2) | (i == 3), a, b) + (a != b) + (i >= 2) * (i < 9),
    lambda a, b, i: m.where(i != 4, -i, m.minimum(i * i - 3, m.maximum(i, 2))) * 0.1 + (((i << 2 | 1) >> 1) & 5),
    lambda a, b, i: m.to_int(m.floor(i * 0.37 - 1.11)) * 0.2 + a,
    lambda a, b, i: halved(a, i),
]


def program(seed, is_sorted):
    def body(state, order, table, sums, count):
        pick = random.Random(seed).choice
        for team, _ in teams(2):
            carried = Variable(0.0)
            for item in independent(count):
                slot = team * SLOTS + (order[item] if is_sorted else item)
                own = state.at(slot // 32 * (32 * FIELDS) + slot % 32)
                reals, i = [own[32 * field] for field in range(FIELDS)], order[item] & 15
                reals.append(table.but(constant=True)[i] + sum(reals))
                place = order.at(SLOTS + team).update("add", 0, 1)  # each item must see the one before it
                with frozen():
                    for operation in OPERATIONS * 3:
                        reals.append(m.clamp(operation(pick(reals), reals[-1], i), -3.0, 3.0) + reals[-1] / 3)
                own[0] = reals[-1] + place * 0.01
                own[32] = own[0] * 2  # must not be read ahead
                carried.set(carried.get() * 0.5 + reals[-2])
                for k in loop(i % 3):
                    with when(reals[-3] > 0):
                        sums.add(4 * team + k, reals[5] * reals[6] + carried.get())

    return body


def arguments(seed, dtype, count, device):
    generator = torch.Generator().manual_seed(seed)
    order = torch.cat([torch.randperm(SLOTS, generator=generator), torch.zeros(2)]).int()
    state, table = (torch.randn(size, dtype=dtype, generator=generator) for size in (2 * SLOTS * FIELDS, 16))
    tensors = {"state": state, "order": order, "table": table, "sums": torch.zeros(8, dtype=dtype)}
    return {name: tensor.to(device) for name, tensor in tensors.items()} | {"count": count}


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.float64, 1e-12)])
def test_groups_give_what_single_items_do(device, dtype, tolerance, is_sorted):
    seed = dtype.itemsize + is_sorted
    kernel = Kernel("groups", body := program(seed, is_sorted))
    for count in (0, 1, 16, 37, SLOTS):
        kernel(**(found := arguments(seed, dtype, count, device)))
        interpret(body, **(expected := arguments(seed, dtype, count, "cpu")))
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, check_device=False)


@pytest.mark.parametrize(("is_sorted", "runs", "gathers"), [(False, FIELDS, 1), (True, 0, FIELDS + 1)])
def test_the_arithmetic_leaves_the_loop_over_items(is_sorted, runs, gathers):
    traced = trace(program(0, is_sorted), arguments(0, torch.float32, 1, "cpu"))
    widen_addresses(traced.live)
    live = vectorise(traced.root)
    calls = [statement.detail for statement in live if statement.op == "vector"]
    assert (calls.count("real_load"), calls.count("real_gather")) == (runs, gathers)
    assert not [statement for statement in live if statement.op in ("sqrt", "exp", "log")]
    assert calls.count("any") == 3
