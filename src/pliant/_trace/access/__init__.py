"""Reads and writes of tensors, as LLVM functions that kernels inline, from `cpu.ll`, `cuda.ll` and `vectors`.

Taichi's own accesses reload the tensor's address every time, and do not tell a GPU that it is global memory, so that
a float or 64-bit atomic waits for its round trip. Taichi links only bitcode, with the target's data layout. A test
holds the bitcode to the text. After a change, write it again:

    python -c "from pliant._trace import access; access.assemble('llvm-as-14')"
"""

import itertools
import subprocess
from pathlib import Path

from pliant._trace.access import vectors

_X86 = "p270:32:32-p271:32:32-p272:64:64-i64:64-f80:128-n8:16:32:64-S128"
TARGETS = {  # with their data layouts; a CPU's goes by `sys.platform`
    "cuda": "",
    "linux": f"e-m:e-{_X86}",
    "win32": f"e-m:w-{_X86}",
    "darwin": "e-m:o-i64:64-i128:128-n32:64-S128",
}
# Taichi's name for a kernel of which a multiprocessor holds so many blocks.
RESIDENT_NAMES = {1: "alone", 4: "in_fours", 5: "in_fives"}
_MOST_LOOPS = 32  # of such a kernel; any more are held in twos


def bitcode(target: str) -> Path:
    return Path(__file__).with_name(f"{target}.bc")


def text(target: str) -> str:
    source = Path(__file__).with_name("cuda.ll" if target == "cuda" else "cpu.ll")
    written = f'target datalayout = "{TARGETS[target]}"\n{source.read_text(encoding="utf-8")}'
    return written + (_bounds() if target == "cuda" else vectors.text())


def _bounds() -> str:
    """Taichi has each loop share a multiprocessor's registers between two blocks. A note by its name comes first."""
    context, loops = "%struct.RuntimeContext*", itertools.product(RESIDENT_NAMES.items(), range(_MOST_LOOPS))
    blocks = {f"@{name}_kernel_{loop}_range_for": count for (count, name), loop in loops}
    lines = [f"declare void {function}({context})" for function in blocks]
    for k, (function, count) in enumerate(blocks.items()):
        lines.append(f'!{k} = !{{void ({context})* {function}, !"minctasm", i32 {count}}}')
    return "\n".join([*lines, f"!nvvm.annotations = !{{{', '.join(f'!{k}' for k in range(len(blocks)))}}}\n"])


def assemble(llvm_as: str) -> None:
    """`llvm_as` must be no newer than Taichi's LLVM, which is 15."""
    for target in TARGETS:
        subprocess.run([llvm_as, "-o", str(bitcode(target))], input=text(target).encode(), check=True)
