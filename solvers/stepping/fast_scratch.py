"""Chooses the scratch that a GPU team keeps in shared memory, where one thread's chain of accesses is far quicker."""

from dataclasses import replace

from pliant.solvers.model.packing import Packing
from pliant.solvers.stepping.chunks import team_memory
from pliant.solvers.stepping.schedule import Schedule

_SHARED_BYTES = 47 * 1024


def with_fast_scratch(schedule: Schedule, packing: Packing) -> Schedule:
    """The smallest groups of arrays, as many as fit.

    The choice is compiled in, so the memory comes in three sizes only, and most scenes that differ a little agree.
    """
    features = packing.features
    room = _SHARED_BYTES // (8 if features.double else 4) - team_memory(features, schedule)[0]
    groups, used = set[str](), 0
    for group, length in sorted(packing.scratch.lengths.items(), key=lambda item: item[1]):
        if used + length <= room:
            groups.add(group)
            used += length
    sizes = [room] if features.soft else [room // 4, room // 2, room]  # small teams are many, and share a processor's
    return replace(schedule, fast_groups=frozenset(groups), fast_size=next(size for size in sizes if size >= used))
