"""The source lines that statements come from, and the error that names them."""

import linecache
import sys
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import numpy as np

from pliant._errors import InputError

_PLUMBING = (str(Path(__file__).parent), str(Path(np.__file__).parent))
_ENGINE = str(Path(__file__).parents[1])
_MATERIALS = str(Path(_ENGINE, "materials"))


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.number}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()


class TraceError(InputError):
    """Traced code asks for what a kernel would get wrong. `line` is None until it has been looked for."""

    def __init__(self, message: str, line: Line | None = None) -> None:
        text = f"\n    {line.text}" if line and line.text else ""
        super().__init__(f"{line}: {message}{text}" if line else message)
        self.line = line


def calling_line(root: FrameType | None) -> Line | None:
    """The innermost line being traced, below the frame `root`. A user's law goes before the helpers that it calls."""
    frame: FrameType | None = sys._getframe(1)
    found = None
    while frame is not None and frame is not root:
        file = frame.f_code.co_filename
        if not file.startswith(_PLUMBING) and frame.f_globals.get("__name__") not in ("contextlib", "functools"):
            if not file.startswith(_MATERIALS):
                return found if found and file.startswith(_ENGINE) else Line(file, frame.f_lineno)
            found = found or Line(file, frame.f_lineno)
        frame = frame.f_back
    return found
