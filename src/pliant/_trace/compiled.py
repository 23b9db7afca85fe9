"""A kernel's code, with all that is needed to launch it without its trace."""

import json
from dataclasses import dataclass

from pliant._trace.arguments import Field


@dataclass(frozen=True)
class Compiled:
    """Attributes:
    code: PTX, or a CPU's object file.
    fields: The arguments that it uses, and then `ptx.GOES` or `cpu_memory.TEAM_MEMORY`.
    loops: For each top-level loop: its threads, those of a block, and the bytes of shared memory to give a block.
    team_bytes: On a CPU, what the shared arrays of all teams take.
    """

    code: bytes
    fields: list[Field]
    loops: list[tuple[int, int, int]]
    team_bytes: int = 0

    @property
    def arguments(self) -> list[str]:
        """The names of those that the caller gives."""
        return [name for name, *_ in self.fields[:-1]]

    def to_bytes(self) -> bytes:
        return json.dumps([self.fields, self.loops, self.team_bytes]).encode() + b"\n" + self.code

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Compiled":
        head, code = stored.split(b"\n", 1)
        return cls(code, *json.loads(head))
