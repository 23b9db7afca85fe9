"""Extended xyz files. ASE reads the headers. The frames are cut here, because its reader stops silently at a blank
line and passes over a cut number or a spare column, and they are written here, because its writer keeps 8 decimals.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from pliant._errors import InputError
from pliant._files import PathLike, atomic_write
from pliant.solvers.molecular._packed_text import read_packed, write_packed
from pliant.solvers.molecular.three_body.elements import atomic_number, symbol
from pliant.solvers.molecular.three_body.formats.xyz_header import read_columns, read_entries
from pliant.solvers.molecular.three_body.frames import Frames, frame_name
from pliant.solvers.molecular.three_body.splines import Floats

MAX_FILE_BYTES = 2**31  # after unpacking
_TRUTH = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}
_SYNONYMS = {"species": ("species", "z"), "pos": ("pos", "positions"), "forces": ("forces", "force")}


def read_xyz(path: PathLike, *, energy_key: str = "energy", forces_key: str = "forces") -> Frames:
    """Reads every frame of an extended xyz file, which may be gzipped. Keys ignore letter case.

    A frame's header may give `Lattice`, `pbc`, `Properties`, the energy [eV] and `config_type`. The rest is ignored.
    """
    frames = []
    for place, header, rows in _split(path):
        try:
            frames.append(_parse_frame(header, rows, energy_key.lower(), forces_key.lower()))
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
    if not frames:
        raise InputError(f"{path}: has no frames. Is it the right file?")
    numbers, positions, forces, sizes, cells, pbc, energies, groups = map(np.concatenate, zip(*frames, strict=True))
    if forces_key != "forces" and np.isnan(forces).all():
        raise InputError(f"{path}: no frame has {forces_key!r} in its Properties. Check forces_key.")
    return Frames(numbers, positions, sizes, cells, pbc, energies, forces, np.ones(len(frames)), groups, str(path))


def write_xyz(path: PathLike, frames: Frames, stresses: Floats | None = None) -> None:
    """Writes frames with what is known of their energies, forces and `stresses` [eV/Å³], (F, 6). A .gz is gzipped."""
    stresses = np.full((len(frames), 6), np.nan) if stresses is None else stresses
    with atomic_write(path) as draft:
        write_packed(draft, (_format_frame(frames, f, stresses[f]) for f in range(len(frames))))


def _format_frame(frames: Frames, f: int, stress: Floats) -> str:
    atoms = slice(*frames.starts[f : f + 2])
    table, properties = frames.positions[atoms], "species:S:1:pos:R:3"
    if not np.isnan(frames.forces[atoms]).any():
        table, properties = np.hstack([table, frames.forces[atoms]]), properties + ":forces:R:3"
    header = [f'Lattice="{_text(frames.cells[f].ravel())}"'] * bool(frames.cells[f].any())
    header += [f"Properties={properties}", f'pbc="{" ".join("FT"[int(flag)] for flag in frames.pbc[f])}"']
    if not np.isnan(frames.energies[f]):
        header.append(f"energy={float(frames.energies[f])!r}")
    if not np.isnan(stress).any():
        header.append(f'stress="{_text(stress[[0, 5, 4, 5, 1, 3, 4, 3, 2]])}"')
    if frames.groups[f]:
        header.append('config_type="{}"'.format(re.sub(r'["\\]', r"\\\g<0>", frames.groups[f].replace("\n", "_"))))
    rows = (f"{symbol(z)} {_text(row)}" for z, row in zip(frames.numbers[atoms], table, strict=True))
    return "\n".join([str(len(table)), " ".join(header), *rows, ""])


def _text(numbers: Floats) -> str:
    return " ".join(map(repr, numbers.tolist()))


def _split(path: PathLike) -> Iterator[tuple[str, str, list[list[str]]]]:
    """Each frame's place for messages, its header, and the words of its rows."""
    text, cut = read_packed(path, MAX_FILE_BYTES, "Split it.")
    lines, at, index = text.rstrip().split("\n"), 0, 0
    place = str(path)
    while at < len(lines):
        count = lines[at].strip()
        if not count:
            at += 1
            continue
        if count.startswith("VEC"):
            raise InputError(f'{place}: gives its cell in VEC lines. Put it in the header, as Lattice="...".')
        place = f"{frame_name(str(path), index)} (line {at + 1})"
        if not (count.isascii() and count.isdigit() and len(count) < 12 and int(count)):
            raise InputError(f"{place}: starts with {count[:40]!r}, not its number of atoms. Check the counts so far.")
        end = at + 2 + int(count)
        rows = [line.split() for line in lines[at + 2 : end]]
        if len(rows) < int(count):
            raise InputError(f"{place}: is cut short, with {len(rows)} of {count} atoms. Remove it, or copy it again.")
        if end == len(lines) and not text[-1].isspace() and _ends_mid_number(rows):
            raise InputError(f"{place}: is cut short inside its last number. If that is whole, end the line.")
        yield place, lines[at + 1], rows
        at, index = end, index + 1
    if cut:
        raise InputError(f"{place}: the gzip data is damaged or cut short here. Copy the file again.")


def _ends_mid_number(rows: list[list[str]]) -> bool:
    """Whether the last number has fewer decimals than the fixed format of all the others."""
    *others, last = (len(word.partition(".")[2]) for row in rows[-2:] for word in row[1:]) if rows[-1][1:] else (0,)
    return len(set(others)) == 1 and last < others[0] and others[0] >= 4


def _parse_frame(header: str, rows: list[list[str]], energy_key: str, forces_key: str) -> tuple[Any, ...]:
    """The fields of `Frames`, for one frame."""
    entries = read_entries(header, {"lattice", "pbc", "properties", "config_type", energy_key})
    columns, width = read_columns(entries.get("properties", "species:S:1:pos:R:3"))
    for atom, row in enumerate(rows, start=1):
        if len(row) != width and ("properties" in entries or len(row) < width):
            raise InputError(f"Atom {atom} has {len(row)} columns, not {width}. Is the frame cut short?")

    def read(key: str, count: int) -> list[str] | None:
        span = next((columns[name] for name in _SYNONYMS.get(key, (key,)) if name in columns), None)
        if span is not None and span.stop - span.start != count:
            raise InputError(f"Properties gives {key} {span.stop - span.start} columns. Give {count}.")
        return span and [word for row in rows for word in row[span]]

    has_numbers = ":Z:I:1:" in f":{entries.get('properties')}:"  # they win, as in ASE: species may be mere labels
    species, positions, forces = read("z" if has_numbers else "species", 1), read("pos", 3), read(forces_key, 3)
    if species is None or positions is None:
        raise InputError("Properties lacks species or pos. Start it with species:S:1:pos:R:3.")
    numbers = {word: atomic_number(word) for word in set(species)}
    lattice = _numbers(_words(entries["lattice"]), "Lattice", 9) if "lattice" in entries else np.zeros(9)
    flags = _words(entries.get("pbc", str("lattice" in entries)).lower().replace(",", " "))
    if len(flags) not in (1, 3) or not set(flags) <= _TRUTH.keys():
        raise InputError(f'pbc is {entries["pbc"]!r}. Give three flags, such as "T T F".')
    return (
        [numbers[word] for word in species],
        _numbers(positions, "A position").reshape(-1, 3),
        np.full((len(rows), 3), np.nan) if forces is None else _numbers(forces, "A force").reshape(-1, 3),
        [len(rows)],
        lattice.reshape(1, 3, 3),
        [[_TRUTH[flag] for flag in flags] * (3 // len(flags))],
        _numbers(entries[energy_key].split(), energy_key, 1) if energy_key in entries else [np.nan],
        [entries.get("config_type", "")],
    )


def _words(value: str) -> list[str]:
    """The items of "1 2 3", of 1,2,3 or of [[1, 2], [3, 4]]. Between spaced items, a bare comma is a decimal one."""
    listed = value.startswith("[") or len(value.split()) == 1
    return re.sub(r"[][,]", " ", value).split() if listed else value.replace(", ", " ").split()


def _numbers(words: list[str], what: str, count: int | None = None) -> Floats:
    if count is not None and len(words) != count:
        raise InputError(f"{what} has {len(words)} numbers. Give {count}, in quotes if there are several.")
    try:
        numbers = np.array(words, dtype=np.float64)
    except ValueError:
        numbers = np.array([_number(word, what) for word in words])
    if not np.isfinite(numbers).all():
        raise InputError(f"{what} is NaN or infinite. Leave the frame out.")
    return numbers


def _number(word: str, what: str) -> float:
    try:
        return float(word.lower().replace("d", "e").replace("−", "-"))  # Fortran's exponent; a typeset minus
    except ValueError:
        cause = "has a comma. Use a decimal point" if "," in word else "is not a number. Mend it"
        raise InputError(f"{what} holds {word[:40]!r}, which {cause}.") from None
