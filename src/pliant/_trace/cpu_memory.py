"""Fits a verified trace's memory accesses to a CPU."""

from collections.abc import Iterable

from pliant._trace.memory import MAX_ELEMENTS, shared_bytes
from pliant._trace.statements import MEMORY_WRITES, Block
from pliant._trace.values import Value, split_constant

TEAM_MEMORY = Value("tensor", (), "long", "team_memory")  # an argument that holds all teams' shared arrays
_LINE = 64  # bytes


def widen_addresses(statements: Iterable[Value]) -> None:
    """Rewrites each access from (buffer, address, adjoint's address, ...) to (buffer, base, constant offset, ...).

    An address is min(base, MAX_ELEMENTS) + offset, which tells a GPU's compiler that 32 bits hold the sum. A CPU adds
    the two in 64 bits for nothing, so it drops the bound. Adjoints have been derived by now, so their place is free.
    """
    for access in statements:
        if access.op in ("load", *MEMORY_WRITES):
            buffer, address, _, *written = access.args
            base, constant = split_constant(address)
            bound = base.args[1] if base is not None and base.op == "min" else None
            if base is not None and isinstance(bound, int) and bound == MAX_ELEMENTS:
                access.args = (buffer, base.args[0], constant, *written)
            else:
                access.args = (buffer, address, 0, *written)


def place_shared_arrays(root: Block, live: set[Value], double: bool) -> int:
    """Gives each the arguments `TEAM_MEMORY`, its team, the bytes of a team and its first byte. Returns all the bytes.

    Arrays whose blocks do not nest take the same place, which is then still in the processor's cache.
    """
    total = 0

    def place(block: Block, end: int, found: dict[Value, int]) -> int:
        most = end
        for statement in block.statements:
            if statement in live and statement.op == "shared":
                found[statement] = end
                end += -(-shared_bytes(statement, double) // _LINE) * _LINE
            elif statement in live and statement.body is not None:
                most = max(most, inner := place(statement.body, end, found))
                end = inner if statement.op == "frozen" else end
        return max(most, end)

    for teams in root.statements:
        if teams in live and teams.body is not None:
            firsts: dict[Value, int] = {}
            size = place(teams.body, 0, firsts)
            for array, first in firsts.items():
                array.args = (TEAM_MEMORY, teams, size, first)
            total = max(total, size * teams.args[1])
    return total
