"""Chooses the scratch that a GPU team keeps in shared memory, where one thread's chain of accesses is far quicker."""

from dataclasses import replace

from pliant._trace import Memory, shared_memory
from pliant._trace.memory import LARGE_SHARED_BYTES
from pliant.solvers.model.cloth_tables import FAST_ARRAYS
from pliant.solvers.model.features import Features
from pliant.solvers.model.packing import Packing
from pliant.solvers.model.tables import CLOTH_LANES
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.driver import most_shared_bytes
from pliant.solvers.stepping.chunks import team_memory
from pliant.solvers.stepping.schedule import Schedule

# Groups of `tables._SCRATCH`, the most useful first. A set goes in whole, and only after those before it in its row.
_WANTED = (
    [{"fixed", "fields", "dofs", "couplings"}],
    [{"shapes"}],
    [{"links"}],
    [{"mass_matrix", "system", "hessian"}, {"hulls"}, {"jacobian"}, {"contacts"}],
)
_WANTED_BY_RIGID = ([{"fixed", "fields", "dofs", "couplings"}, {"system", "hessian"}],)  # a warp has little room
_BESIDE_LARGE = 12_000  # bytes, where the window has room of its own


def with_fast_scratch(schedule: Schedule, packing: Packing) -> Schedule:
    """The choice is compiled in, so it is a coarse one, on which scenes of about the same size agree."""
    features, lengths = packing.features, packing.scratch.lengths
    width = 8 if features.double else 4
    taken = team_memory(features, schedule)[0] * width
    room = (schedule.shared_bytes - taken if taken <= LARGE_SHARED_BYTES else _BESIDE_LARGE) // width
    room //= schedule.together
    groups, used = set[str](), 0
    for row in _WANTED if features.deformable else _WANTED_BY_RIGID:
        for wanted in row:
            if used + (needed := sum(lengths.get(group, 0) for group in wanted)) > room:
                break
            groups, used = groups | wanted, used + needed
    is_crowded = not features.deformable and schedule.residents == 4  # and then the rest had better serve as a cache
    size = room // 2 if is_crowded and used <= room // 2 else room
    return replace(schedule, fast_groups=frozenset(groups), fast_size=size if groups else 0)


def with_fast_cloth(schedule: Schedule, packing: Packing) -> Schedule:
    """Where a team has a multiprocessor to itself, the vectors of cloth's solve take the rest of its shared memory."""
    if schedule.lanes != CLOTH_LANES or not packing.features.cloth:
        return schedule
    room = -(-packing.counts["vertices"] // CLOTH_LANES) * CLOTH_LANES
    free = most_shared_bytes() - schedule.shared_bytes - 1024  # which leaves room to align it
    each = room * (3 + packing.features.cables) * runtime().dtype.itemsize
    count = min(free // each, len(FAST_ARRAYS)) if free > LARGE_SHARED_BYTES else 0
    return replace(schedule, cloth_arrays=count, cloth_room=room if count else 0)


def cloth_in_shared_memory(features: Features, schedule: Schedule) -> dict[str, Memory]:
    if not schedule.cloth_arrays:
        return {}
    length, least = schedule.cloth_room * (3 + features.cables), LARGE_SHARED_BYTES // (8 if features.double else 4) + 1
    memory = shared_memory(max(length * schedule.cloth_arrays, least), "real").but(atomic=False)
    return {name: memory.at(k * length, name) for k, name in enumerate(FAST_ARRAYS[: schedule.cloth_arrays])}
