"""Reads the points of a scan: from PLY, from a NumPy array, or from rows of text with perhaps a line of titles."""

import io
import os
import warnings
from pathlib import Path

import numpy as np

from pliant._errors import InputError
from pliant._files import decode
from pliant._schema import LARGEST
from pliant.engine.geometry.mesh_files import MAX_BYTES, tidy_text
from pliant.engine.geometry.ply import read_ply_points

SUFFIXES = (".ply", ".npy", ".xyz", ".txt", ".csv")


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
    text = decode(path.read_bytes()).strip()
    has_titles, delimiter = text[:1].isalpha() or text[:1] in '"/', "," if path.suffix.lower() == ".csv" else None
    return np.loadtxt(io.StringIO(text), delimiter=delimiter, skiprows=int(has_titles), ndmin=2, quotechar='"')
