"""Seeded random programs, which run either as plain Python or traced.

A program reads `x`, writes `y` and may use `work`. Many do what an adjoint cannot follow, on purpose.
"""

import random
from types import SimpleNamespace

from pliant._trace import Variable, loop, repeat, stop_if, when
from pliant._trace import maths as m

SIZE = 8  # of each memory

REAL_OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: m.sin(a * b),
    lambda a, b: a * m.cos(b),
    lambda a, b: a / (1.5 + m.sin(b)),
    lambda a, b: m.sqrt(0.5 + a * a) - b,
    lambda a, b: m.exp(m.cos(a)) * m.log(2 + m.sin(b)),
    lambda a, b: m.atan2(a, 1.5 + m.cos(b)),
    lambda a, b: m.minimum(a, b + 0.0137) - 0.5 * m.maximum(-a, b + 0.0291),
    lambda a, b: abs(a - 0.0173) + m.floor(b + 0.0419),
    lambda a, b: (2 + m.sin(a)) ** -2 + (2 + m.cos(b)) ** 0.7 + 1.3 ** m.sin(a),
    lambda a, b: 0 * a + 1 * b - (0 - a) / 1 + b * -1 + 0 / (2 + m.sin(a)),
]
INTEGER_OPERATIONS = [  # on numbers that are not negative, and stay so
    lambda i, j: (i + 3) * 2 + (j + 1),
    lambda i, j: (i + j + 5) // 4,
    lambda i, j: (i * j + 7) // 3 % 5,
    lambda i, j: i % (j + 1),
    lambda i, j: (i << 2 | j) >> 1 & 13,
    lambda i, j: abs(i - j) + m.minimum(i, j),
    lambda i, j: m.to_int((m.to_long(i) << 33 | j) >> 32),
    lambda i, j: (i > j) + (i == 2) + m.maximum(i < 3, j != 1),
]


class PlainVariable:
    def __init__(self, value):
        self.value = value

    def get(self):
        return self.value

    def set(self, value):
        self.value = value

    def add(self, value):
        self.value += value


class PlainMemory(list):
    def add(self, index, value):
        self[index] += value


def _plain_repeat(limit, body, stop):
    for index in range(limit):
        if stop(index):
            break
        body(index)


def _traced_repeat(limit, body, stop):
    for index in repeat(limit):
        stop_if(stop(index))
        body(index)


def _traced_when(condition, body):
    with when(condition):
        body()


PLAIN = SimpleNamespace(variable=PlainVariable, loop=range, repeat=_plain_repeat, when=lambda c, body: c and body())
TRACED = SimpleNamespace(variable=Variable, loop=loop, repeat=_traced_repeat, when=_traced_when)


class Program:
    """Each part is a function of a scope, which holds the `reals`, `integers` and variables that it may use."""

    def __init__(self, seed, hazards):
        self._random, self._hazards = random.Random(seed), hazards
        self._body = self._block(depth=0)

    def __call__(self, backend, x, y, work):
        scope = SimpleNamespace(do=backend, x=x, y=y, work=work, reals=[x[0], x[1], 0.3], sums=[], counters=[])
        scope.integers, scope.round = [m.to_int(x[2] * 5), 2], 2
        scope.sums.append(backend.variable(x[3]))
        self._body(scope)
        y.add(0, m.sin(scope.sums[0].get()))

    def _pick(self, name):
        share = self._random.random()
        return lambda s: getattr(s, name)[-1 - int(share**2 * len(getattr(s, name)))]

    def _index(self):
        i, offset = self._pick("integers"), self._random.choice([None, None, -2, -1, 0, 1])
        if offset is None:
            return lambda s: i(s) % SIZE
        return lambda s: s.round + offset  # a stencil about the innermost loop's index

    def _condition(self):
        a, i, kind = self._pick("reals"), self._pick("integers"), self._random.randrange(4)
        return lambda s: [a(s) > 0.4131, i(s) % 2 == 0, (a(s) < 0.7717) & (i(s) != 1), (i(s) > 2) | (a(s) < 0.1)][kind]

    def _block(self, depth):
        parts = [self._statement(depth) for _ in range(self._random.randint(4, 12 - 3 * depth))]
        real, total, place = self._pick("reals"), self._pick("sums"), self._index()

        def run(outer, *integers, round=None):
            lists = {name: list(getattr(outer, name)) for name in ("reals", "integers", "sums", "counters")}
            s = SimpleNamespace(**vars(outer) | lists)
            s.integers += integers
            s.round = outer.round if round is None else round
            for part in parts:
                part(s)
            total(s).add(m.sin(real(s)))
            s.y.add(place(s), real(s))

        return run

    def _statement(self, depth):
        a, b, i, j = (self._pick(name) for name in ("reals", "reals", "integers", "integers"))
        total, counter, place, condition = self._pick("sums"), self._pick("counters"), self._index(), self._condition()
        real, integer = self._random.choice(REAL_OPERATIONS), self._random.choice(INTEGER_OPERATIONS)
        safe = [
            *[lambda s: s.reals.append(real(a(s), b(s)))] * 5,
            lambda s: s.integers.append(integer(i(s), j(s)) % 64),
            lambda s: s.reals.append(s.x[place(s)] * (1 + i(s) % 3)),
            lambda s: s.reals.append(m.where(condition(s), a(s), b(s))),
            lambda s: s.sums.append(s.do.variable(a(s) + 0.0)),
            lambda s: total(s).set(a(s)),
            lambda s: total(s).add(a(s)),
            lambda s: s.y.__setitem__(place(s), a(s)),
            lambda s: s.reals.append(total(s).get() if depth == 0 else a(s)),
        ]
        hazards = [
            lambda s: s.reals.append(total(s).get()),
            lambda s: total(s).set(total(s).get() * 0.7 + a(s)),
            lambda s: s.counters.append(s.do.variable(i(s))),
            lambda s: s.counters and counter(s).add(1),
            lambda s: s.counters and s.integers.append(counter(s).get()),
            lambda s: s.work.__setitem__(place(s), a(s)),
            lambda s: s.reals.append(s.work[place(s)]),
        ]
        if depth < 2 and self._random.random() < 0.3:
            body, kind = self._block(depth + 1), self._random.random()
            if kind < 0.1 and self._hazards:
                return lambda s: s.do.repeat(3, lambda k: body(s, k), lambda k: k > i(s))
            if kind < 0.55:
                return lambda s: [body(s, k, round=k) for k in s.do.loop(2 + i(s) % 2, 4 + j(s) % 4, 1 + (kind < 0.3))]
            return lambda s: s.do.when(condition(s), lambda: body(s))
        return self._random.choice(hazards if self._random.random() < self._hazards else safe)
