"""Reads the points of a scan: from PLY, from a NumPy array, or from rows of text with perhaps a line of titles."""

import csv
import os
import re
import warnings
from pathlib import Path

import numpy as np

from pliant._errors import InputError
from pliant._files import decode
from pliant._schema import LARGEST
from pliant.engine.geometry.mesh_files import MAX_BYTES, tidy_text
from pliant.engine.geometry.ply import read_ply_points

SUFFIXES = (".ply", ".npy", ".xyz", ".txt", ".csv")
MAX_POINTS = 2_000_000
_HEAD = 100  # lines, within which the points start
_NUMBER = re.compile(r"[-+]?(\.?\d[\d.,]*(e[-+]?\d+)?|nan|inf\w*)", re.IGNORECASE)


def read_points(path: Path) -> np.ndarray:
    """Shape (N, 3), in the file's units. Further columns, such as normals and colours, are left out."""
    if not os.path.isfile(path):
        raise InputError(f"the scan {path} does not exist. Paths are relative to the file that names them.")
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"the scan {path} has an unknown suffix. Export it as one of: {', '.join(SUFFIXES)}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"the scan {path} is larger than the limit of {MAX_BYTES >> 20} MiB. Thin it out.")
    try:
        points = _parse(path).astype(float)
    except InputError:
        raise
    except Exception as error:  # each reader fails in its own way
        raise InputError(f"the scan {path} cannot be read ({error}). Export it again.") from error
    if points.ndim != 2 or points.shape[1] < 3:
        raise InputError(f"the scan {path} has the shape {points.shape}. Give a row of x, y and z for each point.")
    _check_count(path, len(points))
    valid = (np.abs(points[:, :3]) < LARGEST).all(1)
    if not valid.all():  # as a depth camera writes where it saw nothing
        warnings.warn(f"{path}: {(~valid).sum():,} points are not finite, and are left out.", stacklevel=2)
    return points[valid, :3]


def _parse(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        return np.load(path, allow_pickle=False)
    if path.suffix.lower() == ".ply":
        text = tidy_text(path)
        return read_ply_points(path.read_bytes() if text is None else text.encode(), str(path))
    return _table(path)


def _table(path: Path) -> np.ndarray:
    """The points follow the line that titles x, y and z, or else start at the first line with three numbers."""
    lines = decode(path.read_bytes()).split("\n")
    rows = [(number, line) for number, line in enumerate(lines, 1) if line.strip(" \t,;")]
    titled = next((k for k, (_, line) in enumerate(rows[:_HEAD]) if _titled(line)), None)
    columns = (0, 1, 2) if titled is None else _titled(rows[titled][1])
    rows = [row for row in rows[0 if titled is None else titled + 1 :] if not row[1].startswith(("# ", "//"))]
    # Between the titles and the points may be units, or a count.
    first = next((k for k, (_, line) in enumerate(rows[:_HEAD]) if _count_numbers(line) >= 2), None)
    if first is None:
        raise InputError(f"the scan {path} has no line of three numbers. Give a row of x, y and z for each point.")
    _check_count(path, len(rows) - first)
    points, separator = np.empty((len(rows) - first, 3)), _separator(rows[first][1])
    others = _cells(rows[first - 1][1].lower(), separator) if first and titled is None else []
    if "x" in others or min(len(others), _count_numbers(rows[first][1])) > 3:
        raise InputError(f"the scan {path} has other columns than a point's. Title three of them x, y and z.")
    for k, (number, line) in enumerate(rows[first:]):
        cells = _cells(line, separator)
        try:
            points[k] = [float(cells[column]) for column in columns]
        except (ValueError, IndexError):
            raise InputError(
                f"the scan {path} has {line.strip()[:60]!r} on line {number}. Give x, y and z with decimal points."
            ) from None
    return points


def _separator(line: str) -> str | None:
    """None is any space. In `0,1 0,2 0,3` the commas are decimal, and part nothing."""
    if ";" in line:
        return ";"
    if "," in line and not re.search(r"\d\s+[-+.\d]", line):
        return ","
    return "\t" if "\t" in line and " " not in line else None


def _cells(line: str, separator: str | None) -> list[str]:
    if '"' in line:
        return next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True))
    return line.split(separator)


def _count_numbers(line: str) -> int:
    return sum(bool(_NUMBER.fullmatch(cell.strip())) for cell in _cells(line, _separator(line)))


def _titled(line: str) -> tuple[int, ...]:
    """The columns that it titles x, y and z, perhaps with units in brackets; or none."""
    line = re.sub(r" *[(\[].*?[)\]]", "", line.lstrip("#/ ").lower())
    names = [cell.strip() for cell in _cells(line, _separator(line))]
    return tuple(map(names.index, "xyz")) if set("xyz") <= set(names) else ()


def _check_count(path: Path, count: int) -> None:
    if count > MAX_POINTS:
        raise InputError(f"the scan {path} has {count:,} points, past the limit of {MAX_POINTS:,}. Thin it out.")
