"""Reads and writes of tensors, as LLVM functions that kernels inline. `cpu.ll` and `cuda.ll` are their source.

Taichi's own accesses reload the tensor's address every time, and do not tell a GPU that it is global memory, so that
a float or 64-bit atomic waits for its round trip. Taichi links only bitcode, with the target's data layout. A test
holds the bitcode to the text. After a change, write it again:

    python -c "from pliant._trace import access; access.assemble('llvm-as-14')"
"""

import subprocess
from pathlib import Path

_X86 = "p270:32:32-p271:32:32-p272:64:64-i64:64-f80:128-n8:16:32:64-S128"
TARGETS = {  # with their data layouts; a CPU's goes by `sys.platform`
    "cuda": "",
    "linux": f"e-m:e-{_X86}",
    "win32": f"e-m:w-{_X86}",
    "darwin": "e-m:o-i64:64-i128:128-n32:64-S128",
}


def bitcode(target: str) -> Path:
    return Path(__file__).with_name(f"{target}.bc")


def text(target: str) -> str:
    source = Path(__file__).with_name("cuda.ll" if target == "cuda" else "cpu.ll")
    return f'target datalayout = "{TARGETS[target]}"\n{source.read_text(encoding="utf-8")}'


def assemble(llvm_as: str) -> None:
    """`llvm_as` must be no newer than Taichi's LLVM, which is 15."""
    for target in TARGETS:
        subprocess.run([llvm_as, "-o", str(bitcode(target))], input=text(target).encode(), check=True)
