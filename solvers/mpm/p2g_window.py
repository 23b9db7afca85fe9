"""The window in which P2G sums a span's particles, and which is then added to the grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pliant._trace import Array, Scalar, Variable, of_lane, rank_in_warp, reconverge, repeat, stop_if, when
from pliant._trace.maths import array, clamp, maximum, minimum, to_int, where
from pliant.solvers.grid.encoding import MASS
from pliant.solvers.grid.stencil import Steps
from pliant.solvers.model.environment import Env
from pliant.solvers.mpm.window import Window
from pliant.solvers.particles.chunk import Chunk
from pliant.solvers.runtime.warp import WARP

Box = tuple[Array, Array, Scalar]  # its first and last node, and its sides
_LONGEST = 900  # nodes; more than any window, and few enough that no size overflows


@dataclass(frozen=True)
class Turn:
    """The order in which a lane adds each four channels of a node. `add` takes terms in this order.

    Four sums lie in four banks of a GPU's shared memory, and lanes whose nodes share those take them in other orders.
    So about two lanes meet in a bank, wherever their particles are.
    """

    rank: Scalar
    add: Callable[[Steps, Sequence[Scalar]], None]

    def of(self, values: Array) -> Array:
        if isinstance(self.rank, int):
            return values
        values = array([*values, *[0.0] * (-len(values) % 4)])
        for bit in 1, 2:
            values = where(self.rank & bit, values[np.arange(len(values)) ^ bit], values)
        return values


class P2GWindow(Window):
    """The team must sync between `cover`, its turns and `flush`."""

    _PADDING = (2, 4), (3, 8)

    def cover(self, env: Env, first: Chunk, boxes: Callable[[Scalar], Box], most: Scalar) -> Scalar:
        """Lays it, empty, on as many chunks as it can hold, or on as much as it can of the `first`. Returns how many.

        Args:
            boxes: Those of `most` chunks, by their rank after the first.
        """
        count, (lower, upper, sides) = self._joined(boxes, most)
        extent = Variable(wanted := _extent(lower, upper))
        with when(wanted.prod() > self._places):
            longest = int(self._places ** (1 / 3) + 1e-6)
            for limit in [longest + more for more in (1, 2, 4, 8, 16)]:
                longest = where(minimum(wanted, limit).prod() <= self._places, limit, longest)
            extent.set(minimum(wanted, longest))
        sides = where(wanted.prod() * sides <= self._places, sides, 1)
        self._lay(lower, extent.get(), sides)
        with when(self._team.lane == 0):
            env.grid.notes.window[first.index] = array([*lower, *self._extent, sides, count])
            self._values[self._places * self._channels] = 0
        used = sides * self._extent[0] * self._strides[0]
        for place in self._team.each(used):
            for channel in range(self._channels):  # on a GPU, neighbouring lanes clear neighbouring numbers
                own = self._index(0, channel // 4 * 4) + place + channel % 4 * used
                self._values[own if self._team.lanes > 1 else self._index(place, channel)] = 0
        return count

    def _joined(self, boxes: Callable[[Scalar], Box], most: Scalar) -> tuple[Scalar, Box]:
        """Takes in one chunk after another, while there is room and it adds few nodes that neither reaches."""
        if isinstance(most, int) and most == 1:
            return 1, boxes(0)
        count, union = Variable(1), [Variable(part) for part in boxes(0)]
        for _ in repeat(most - 1):
            (lower, upper, sides), box = (part.get() for part in union), boxes(count.get())
            grown = minimum(lower, box[0]), maximum(upper, box[1]), maximum(sides, box[2])
            allowed = _size(lower, upper, grown[2]) + 2 * minimum(_size(*box), self._places)
            stop_if(_size(*grown) > minimum(allowed, self._places))
            count.add(1)
            for part, value in zip(union, grown, strict=True):
                part.set(value)
        lower, upper, sides = (part.get() for part in union)
        return count.get(), (lower, upper, sides if self._encoding.sides > 1 else 1)

    def _index(self, place: Scalar, channel: Scalar) -> Scalar:
        """A GPU keeps sums in fours, for `Turn`; and a CPU keeps a node's together, to share vector registers."""
        if self._team.lanes == 1:
            return place * self._channels + channel
        return place * 4 + channel % 4 + channel // 4 * (4 * self._places)

    def turn(self, base: Array, across: Scalar) -> Turn:
        """For a stencil that it `holds`."""
        place = self.place(base)
        rank = rank_in_warp(place) % 4 if self._team.lanes > 1 else 0
        firsts = [self._index(self._masked(place), 0) + (rank ^ k) for k in range(4)]
        sums = self._values.but(hint="masked") if self._team.lanes > 1 else self._values

        def add(steps: Steps, terms: Sequence[Scalar]) -> None:
            offset = self._offset(steps, across)
            for channel, term in enumerate(terms):
                sums.add(firsts[channel % 4] + self._index(offset, channel // 4 * 4), term)

        return Turn(rank, add)

    def flush(self, env: Env, chunk: Chunk, is_alone: bool) -> None:
        """Adds its sums to the grid, and lists the new nodes. `is_alone` says that no other team does so."""
        grid, values, count = env.grid, self._values, self._places * self._channels
        counts_first = self._encoding.fixed_point and not is_alone  # or all teams would queue at the list's counter
        for batch in self._batches(env, chunk):
            masses = [where(exists, values[self._index(place, MASS)], 0) for exists, place, _ in batch]
            if counts_first:
                self._team.sync()
            answers = [grid.add_mass(node, mass) for (*_, node), mass in zip(batch, masses, strict=True)]
            for (exists, place, node), mass in zip(batch, masses, strict=True):
                self._add_the_rest(env, exists, place, where(mass != 0, node, -1))
            new = [(node, is_new()) for (*_, node), is_new in zip(batch, answers, strict=True)]
            if not counts_first:
                grid.dirty.append_those(new)
            for node, is_new in new if counts_first else ():
                with when(is_new):
                    values[self._index(to_int(values.update("add", count, 1)), MASS)] = node
        if counts_first:
            self._list_counted(env)

    def _add_the_rest(self, env: Env, exists: Scalar, place: Scalar, node: Scalar) -> None:
        """All but the mass, unless `node` is -1. A warp's lanes take neighbouring channels, which travel together."""
        sums, lane = self._encoding.sums, self._team.lane % WARP

        if self._team.lanes == 1:
            with when(node >= 0):
                for channel in sorted(set(range(sums)) - {MASS}):
                    env.grid.sums.add((node, channel), self._values[self._index(place, channel)])
            return
        reconverge()
        width = 1 << (sums - 1).bit_length()
        channel = minimum(lane % width, sums - 1) if sums < width else lane % width
        with when(of_lane(where(exists, 1, 0), 0)):
            owners = [first + lane // width for first in range(0, WARP, WARP // width)]
            amounts = [self._values[self._index(of_lane(place, owner), channel)] for owner in owners]
            for its_node, amount in zip([of_lane(node, owner) for owner in owners], amounts, strict=True):
                with when((its_node >= 0) & (channel != MASS) & (channel == lane % width)):
                    env.grid.sums.add((its_node, channel), amount)

    def _list_counted(self, env: Env) -> None:
        """The new nodes lie in the places of the first masses, which had been read by then."""
        values, count, start = self._values, self._places * self._channels, self._places * self._channels + 1
        self._team.sync()
        listed = to_int(values[count])
        with when(self._team.lane == 0):
            values[start] = env.grid.dirty.reserve(listed)
        self._team.sync()
        for rank in self._team.each(listed):
            env.grid.dirty.put(to_int(values[start]) + rank, to_int(values[self._index(rank, MASS)]))


def _extent(lower: Array, upper: Array) -> Array:
    return clamp(upper + 1 - lower, 0, _LONGEST)


def _size(lower: Array, upper: Array, sides: Scalar) -> Scalar:
    return _extent(lower, upper).prod() * sides
