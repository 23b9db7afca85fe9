"""Reads the polygons of a PLY file. trimesh splits them into fans, and refuses a binary file that mixes their sizes."""

import io
import struct
import warnings
from itertools import islice
from typing import NamedTuple

import numpy as np

_CODES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d"}
_CODES |= {np.dtype(code).name: code for code in "bBhHiIqQefd"}  # int8 to float64


class _Property(NamedTuple):
    code: str  # of its type, as `struct` and NumPy spell it
    size_code: str | None  # of the length that comes before a list


_Properties = dict[str, _Property]
_Columns = dict[str, tuple[np.ndarray, np.ndarray]]  # by property: all rows' values end to end, and each row's count


def read_ply(content: bytes, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertices (V, 3), the corners of all faces end to end, and each face's count of them. `name` is for warnings."""
    found = _read_elements(content, name)
    vertex, face = found.get("vertex", {}), found.get("face", {})
    corners = [key for key in face if key in ("vertex_index", "vertex_indices") or len(face) == 1]
    if not corners or not {"x", "y", "z"} <= vertex.keys():
        raise ValueError("it lacks vertices with x, y and z, or faces with vertex_indices")
    indices, sizes = face[corners[0]]
    return _positions(vertex), indices.astype(int), sizes.astype(int)


def read_ply_points(content: bytes, name: str) -> np.ndarray:
    vertex = _read_elements(content, name).get("vertex", {})
    if not {"x", "y", "z"} <= vertex.keys():
        raise ValueError("it lacks vertices with x, y and z")
    return _positions(vertex)


def _positions(vertex: _Columns) -> np.ndarray:
    return np.column_stack([vertex[axis][0] for axis in "xyz"]).astype(float)


def _read_elements(content: bytes, name: str) -> dict[str, _Columns]:
    file, found = io.BytesIO(content), dict[str, _Columns]()
    order, elements = _header(file)
    for element, (count, properties) in elements.items():
        if not count or not properties:
            continue
        if order:
            found[element] = _binary(file, order, count, properties)
            continue
        rows = list(islice(file, count))
        if len(rows) < count and element == "face":
            warnings.warn(f"the mesh {name} ends after {len(rows)} of {count} faces. Export it again.", stacklevel=2)
        if len(rows) < count and element == "vertex":
            raise ValueError(f"it ends after {len(rows)} of {count} vertices")
        if element in ("vertex", "face"):
            found[element] = _text(rows, properties)
    if order and file.read(1):
        raise ValueError("it is longer than its header says")
    return found


def _header(file: io.BytesIO) -> tuple[str, dict[str, tuple[int, _Properties]]]:
    """The byte order, which is empty for text; and each element's count and properties."""
    if b"ply" not in file.readline().lower():
        raise ValueError("it does not begin with ply")
    order, elements, properties = "<", dict[str, tuple[int, _Properties]](), _Properties()
    for line in file:
        match line.decode(errors="replace").split():
            case ["end_header", *_]:
                return order, elements
            case [word, form, *_] if word.lower() == "format":
                order = "" if "ascii" in form.lower() else ">" if "big" in form.lower() else "<"
            case ["element", name, count]:
                elements[name] = int(count), (properties := {})
            case ["property", "list", size, kind, name] if {size, kind} <= _CODES.keys():
                properties[name] = _Property(_CODES[kind], _CODES[size])
            case ["property", kind, name] if kind in _CODES:
                properties[name] = _Property(_CODES[kind], None)
            case ["element" | "property", *_] as words:
                raise ValueError(f"its header has the unknown line {' '.join(words)[:60]!r}")
    raise ValueError("its header has no end_header")


def _text(rows: list[bytes], properties: _Properties) -> _Columns:
    """Takes one property at a time from all rows. A row may stop before properties that play no part."""
    widths = np.array([len(row.split()) for row in rows], int)
    numbers, ends, columns = np.array(b"".join(rows).split(), float), widths.cumsum(), {}
    at, ends = (ends - widths)[widths > 0], ends[widths > 0]
    for name, (code, size_code) in properties.items():
        if (at >= ends).any():
            break
        stated = numbers[at] if size_code else np.ones(len(at))
        at = at + bool(size_code)
        if not ((stated >= 0) & (at + stated <= ends)).all():
            raise ValueError(f"a row has fewer {name} than it says")
        sizes = stated.astype(int)
        places = np.repeat(at - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
        with np.errstate(all="ignore"):  # what its type cannot hold is refused later
            columns[name], at = (numbers[places].astype(code), sizes), at + sizes
    return columns


def _binary(file: io.BytesIO, order: str, count: int, properties: _Properties) -> _Columns:
    """All rows at once if their lists are as long as those of the first, and else one by one."""
    start, first = file.tell(), _row_by_row(file, order, 1, properties)
    layout = []
    for key, (code, size_code) in properties.items():
        if size_code:
            layout.append((f"{key} size", order + size_code, (1,)))
        layout.append((key, order + code, (len(first[key][0]),)))
    size = count * (file.tell() - start)
    file.seek(start)
    if len(data := file.read(size)) == size:
        table = np.frombuffer(data, layout)
        if all((table[key] == table[key][0]).all() for key, *_ in layout if key not in properties):
            return {key: (table[key].ravel(), np.full(count, table[key].shape[1])) for key in properties}
    file.seek(start)
    return _row_by_row(file, order, count, properties)


def _row_by_row(file: io.BytesIO, order: str, count: int, properties: _Properties) -> _Columns:
    def take(code: str, length: int) -> bytes:
        size = length * struct.calcsize(order + code)
        if len(data := file.read(size)) != size:
            raise ValueError("it is shorter than its header says")
        return data

    values, sizes = {key: bytearray() for key in properties}, {key: list[int]() for key in properties}
    for _ in range(count):
        for key, (code, size_code) in properties.items():
            sizes[key].append(struct.unpack(order + size_code, take(size_code, 1))[0] if size_code else 1)
            values[key] += take(code, sizes[key][-1])
    return {key: (np.frombuffer(values[key], order + p.code), np.array(sizes[key])) for key, p in properties.items()}
