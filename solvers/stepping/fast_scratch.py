"""Chooses the scratch that a GPU team keeps in shared memory, where one thread's chain of accesses is far quicker."""

from dataclasses import replace

from pliant.solvers.model.packing import Packing
from pliant.solvers.stepping.chunks import team_memory
from pliant.solvers.stepping.schedule import Schedule

_SHARED_BYTES = 47 * 1024
# Groups of `tables._SCRATCH`, the most useful first. A set goes in whole, and only after those before it in its row.
_WANTED = (
    [{"fixed", "fields", "dofs", "couplings"}],
    [{"shapes"}],
    [{"links"}],
    [{"mass_matrix", "system", "hessian"}, {"hulls"}, {"jacobian"}, {"contacts"}],
)
_WANTED_BY_RIGID = ([{"fixed", "fields", "dofs", "couplings"}, {"system", "hessian"}],)  # a warp has little room


def with_fast_scratch(schedule: Schedule, packing: Packing) -> Schedule:
    """The choice is compiled in, so it is a coarse one, on which scenes of about the same size agree."""
    features, lengths = packing.features, packing.scratch.lengths
    room = _SHARED_BYTES // (8 if features.double else 4) - team_memory(features, schedule)[0]
    room //= schedule.together
    groups, used = set[str](), 0
    for row in _WANTED if features.deformable else _WANTED_BY_RIGID:
        for wanted in row:
            if used + (needed := sum(lengths.get(group, 0) for group in wanted)) > room:
                break
            groups, used = groups | wanted, used + needed
    size = room // 2 if not features.deformable and used <= room // 2 else room  # the rest then serves as a cache
    return replace(schedule, fast_groups=frozenset(groups), fast_size=size if groups else 0)
