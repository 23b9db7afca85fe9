"""Gives a shared library a second name within this process, on Linux x86-64.

The loader reads `LD_LIBRARY_PATH` only as a process starts, so a link on disk would come too late. But `dlopen` first
looks among what is loaded for that DT_SONAME, and `dlsym` goes on into what that needs. So an ELF file with nothing
but those two names is an alias.
"""

import ctypes
import struct
import tempfile

_HEADER, _SEGMENT, _ENTRY, _SYMBOL = "<16sHHIQQQIHHHHHH", "<IIQQQQQQ", "<qQ", 24  # of ELF64; a symbol's bytes
_SHARED_OBJECT, _X86_64, _READ_WRITE = 3, 62, 6
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_DT_NULL, _DT_NEEDED, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT, _DT_SONAME = 0, 1, 5, 6, 10, 11, 14


def load_alias(alias: str, library: str) -> None:
    with tempfile.NamedTemporaryFile(prefix="pliant-", suffix=".so") as file:
        file.write(_elf(alias, library))
        file.flush()
        ctypes.CDLL(file.name)  # which is never unloaded


def _elf(alias: str, library: str) -> bytes:
    """The header, three segments, an empty table of symbols, the names, and the dynamic section."""
    header_size, segment_size = struct.calcsize(_HEADER), struct.calcsize(_SEGMENT)
    names = f"\0{alias}\0{library}\0".encode()
    names += bytes(-len(names) % 8)
    symbols_at = header_size + 3 * segment_size
    names_at = symbols_at + _SYMBOL
    dynamic_at = names_at + len(names)
    entries = {_DT_SONAME: 1, _DT_NEEDED: len(alias) + 2, _DT_STRTAB: names_at, _DT_STRSZ: len(names)}
    entries |= {_DT_SYMTAB: symbols_at, _DT_SYMENT: _SYMBOL, _DT_NULL: 0}
    dynamic = b"".join(struct.pack(_ENTRY, *entry) for entry in entries.items())
    spans = [(_PT_LOAD, 0, dynamic_at + len(dynamic), 4096), (_PT_DYNAMIC, dynamic_at, len(dynamic), 8)]
    segments = b"".join(
        struct.pack(_SEGMENT, kind, _READ_WRITE, at, at, at, size, size, alignment)
        for kind, at, size, alignment in [*spans, (_PT_GNU_STACK, 0, 0, 16)]
    )
    sizes = header_size, segment_size, 3, 0, 0, 0
    header = struct.pack(_HEADER, b"\x7fELF\2\1\1", _SHARED_OBJECT, _X86_64, 1, 0, header_size, 0, 0, *sizes)
    return header + segments + bytes(_SYMBOL) + names + dynamic
