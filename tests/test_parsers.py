"""Seeded random files, in the styles that their formats allow, read back as what was written. Nothing compiles.

Each format's own tests also mangle a sample of its text. Here binary and packed files are damaged as well.
"""

import gzip
import struct
from contextlib import suppress
from pathlib import Path

import gemmi
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pliant import InputError
from pliant.engine.geometry.mesh_files import read_mesh
from pliant.solvers.molecular import three_body
from pliant.solvers.molecular.structure import read_structure

pytestmark = pytest.mark.parametrize("seed", range(10))
PLY_TYPES = {"uchar": "B", "short": "h", "int": "i", "uint32": "I", "float": "f", "float64": "d"}


def pick(draw, *choices):
    return choices[draw.integers(len(choices))]


def as_saved(draw, lines):
    ending = pick(draw, "\n", "\r\n", "\r")
    return "".join(line + ending for line in lines).encode(pick(draw, "utf-8", "utf-8-sig", "utf-16"))


def row(draw, *words):
    """Floats are spelled in several ways, all exact."""
    spelled = (pick(draw, "{!r}", "{:+.17e}", "{:.17G}").format(float(w)) if isinstance(w, float) else w for w in words)
    return pick(draw, "", " ", "\t") + pick(draw, " ", "   ", "\t").join(map(str, spelled)) + pick(draw, "", " ")


def stars(draw):
    """Flat polygons of 3 to 9 corners, most of them concave, each of shape (corners, 3)."""
    polygons = []
    for count in draw.integers(3, 10, draw.integers(1, 6)):
        angles = (np.arange(count) + draw.uniform(0, 0.4, count)) * 2 * np.pi / count
        flat = draw.uniform(0.2, 1, (count, 1)) * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
        polygons.append(Rotation.from_quat(draw.normal(size=4)).apply(flat) + draw.uniform(-3, 3, 3))
    return polygons


def indexed(polygons):
    ends = np.cumsum([len(polygon) for polygon in polygons])
    return np.concatenate(polygons), [range(end - len(p), end) for p, end in zip(polygons, ends, strict=True)]


def obj(draw, polygons):
    lines, known = ["# drawn at random", "vt 0 0", "vn 0 0 1"], 0
    for polygon in polygons:
        lines += [pick(draw, "", "o part", "g side", "usemtl paint", "s off")]
        lines += [row(draw, "v", *point, *pick(draw, (), (1.0,), (0.5, 0.5, 0.5))) for point in polygon]
        first, more = pick(draw, known + 1, -len(polygon)), pick(draw, "", "/1", "//1", "/1/1")
        lines.append(row(draw, "f", *(f"{first + k}{more}" for k in range(len(polygon)))) + pick(draw, "", " # a face"))
        known += len(polygon)
    return as_saved(draw, lines)


def off(draw, polygons):
    (points, faces), colour = indexed(polygons), pick(draw, (), (255, 0, 0))
    counts = f"{len(points)} {len(faces)} 0"
    lines = pick(draw, [f"OFF {counts}"], ["OFF", "# drawn at random", "", counts])
    lines += [row(draw, *point) for point in points] + [row(draw, len(face), *face, *colour) for face in faces]
    return as_saved(draw, lines)


def ply(draw, polygons, orders=("", "<", ">")):
    (points, faces), order = indexed(polygons), pick(draw, *orders)
    columns = [(name, "float64") for name in "xyz"] + [(name, pick(draw, *PLY_TYPES)) for name in ("red", "quality")]
    columns = [columns[k] for k in draw.permutation(5)]
    size, index = (pick(draw, "uchar", "short", "int", "uint32") for _ in range(2))
    form = {"": "ascii", "<": "binary_little_endian", ">": "binary_big_endian"}[order]
    head = ["ply", f"format {form} 1.0", "comment drawn at random", f"element vertex {len(points)}"]
    head += [f"property {kind} {name}" for name, kind in columns] + [f"element face {len(faces)}"]
    head += ["property uchar flags", f"property list {size} {index} vertex_indices", "end_header"]
    codes = "".join(PLY_TYPES[kind] for _, kind in columns)
    rows = [(codes, [dict(zip("xyz", p, strict=True)).get(name, 7) for name, _ in columns]) for p in points]
    rows += [("B" + PLY_TYPES[size] + PLY_TYPES[index] * len(face), [1, len(face), *face]) for face in faces]
    if not order:
        return as_saved(draw, head + [row(draw, *values) for _, values in rows])
    return "\n".join([*head, ""]).encode() + b"".join(struct.pack(order + code, *values) for code, values in rows)


@pytest.mark.parametrize("write", [obj, off, ply])
def test_polygons_become_triangles_that_cover_them_once(tmp_path, seed, write):
    draw = np.random.default_rng(seed)
    for number in range(5):
        polygons = stars(draw)
        (path := tmp_path / f"{number}.{write.__name__}").write_bytes(write(draw, polygons))
        mesh = read_mesh(path)
        np.testing.assert_array_equal(mesh.vertices, np.concatenate(polygons))
        a, b, c = np.moveaxis(mesh.vertices[mesh.faces], 1, 0)
        found, expected = np.cross(b - a, c - a), [np.cross(p, np.roll(p, -1, 0)).sum(0) for p in polygons]
        np.testing.assert_allclose(found.sum(0), np.sum(expected, 0), atol=1e-9)
        assert np.linalg.norm(found, axis=1).sum() == pytest.approx(np.linalg.norm(expected, axis=1).sum())


def test_a_binary_ply_is_refused_if_cut_and_read_or_refused_if_damaged(tmp_path, seed):
    draw = np.random.default_rng(seed)
    whole = ply(draw, stars(draw), "<>")
    for number, place in enumerate(draw.integers(len(whole), size=20)):
        (path := tmp_path / f"cut{number}.ply").write_bytes(whole[:place])
        with pytest.raises(InputError, match=path.name):
            read_mesh(path)
        (path := tmp_path / f"hit{number}.ply").write_bytes(whole[:place] + draw.bytes(4) + whole[place + 4 :])
        with suppress(InputError):
            mesh = read_mesh(path)
            assert np.isfinite(mesh.vertices[mesh.faces]).all()


def xyz_frame(draw):
    """The lines of one frame, and what they hold."""
    count, label = draw.integers(1, 5), pick(draw, "bulk", "007", "a b", "T", "x=1")
    held = {"numbers": draw.choice([1, 6, 14, 74], count), "pbc": draw.random(3) < 0.5, "groups": label}
    held |= {key: draw.normal(size=(count, 3)) for key in ("positions", "forces")}
    held |= {"cells": 5 * np.eye(3) + draw.random((3, 3)), "energies": draw.normal() * 10.0 ** draw.integers(-9, 9)}
    columns = [("species:S:1", [[gemmi.Element(int(z)).name] for z in held["numbers"]]), ("tag:I:2", [[1, 2]] * count)]
    columns += [("pos:R:3", held["positions"]), ("forces:R:3", held["forces"])]
    columns = [columns[k] for k in draw.permutation(4)]
    entries = {
        "Lattice": pick(draw, f'"{row(draw, *held["cells"].ravel())}"', str(held["cells"].tolist())),
        "Properties": ":".join(name for name, _ in columns),
        "pbc": '"{} {} {}"'.format(*(pick(draw, "FT", "01", ("False", "True"))[int(flag)] for flag in held["pbc"])),
        "energy": row(draw, float(held["energies"])).strip(),
        "config_type": pick(draw, f'"{label}"', f"'{label}'"),
        "free_energy": "99",
        "note": pick(draw, '"was energy=5"', "Bob's", "C:\\runs\\new", '""'),
    }
    keys = [str(key) for key in draw.permutation(list(entries))]
    header = " ".join(pick(draw, key, key.lower(), key.upper()) + pick(draw, "=", " = ") + entries[key] for key in keys)
    rows = [row(draw, *(word for _, column in columns for word in column[atom])) for atom in range(count)]
    return [str(count), header, *rows], held


def test_xyz_frames_are_read_exactly_and_a_cut_gzip_is_refused(tmp_path, seed):
    draw = np.random.default_rng(seed)
    texts, held = zip(*(xyz_frame(draw) for _ in range(10)), strict=True)
    packed = gzip.compress(as_saved(draw, [line for lines in texts for line in lines]))
    (path := tmp_path / "frames.xyz.gz").write_bytes(packed)
    frames = three_body.read_xyz(path)
    for key in held[0]:
        join = np.concatenate if key in ("numbers", "positions", "forces") else np.array
        np.testing.assert_array_equal(getattr(frames, key), join([frame[key] for frame in held]), key)
    path.write_bytes(packed[: draw.integers(len(packed))])
    with pytest.raises(InputError, match=path.name):
        three_body.read_xyz(path)


@pytest.mark.filterwarnings("ignore:.*one-body offsets")
def test_a_lammps_potential_may_break_its_lines_anywhere(tmp_path, seed):
    draw, source, lines = np.random.default_rng(seed), Path(__file__).parent / "releases" / "0.1.0" / "model.uf3", []
    for line in source.read_text().splitlines():
        words, cut = line.split(), draw.integers(1, 9)
        lines += [line] if line.startswith("#") else [row(draw, *words[:cut]), row(draw, *words[cut:])]
    (path := tmp_path / "model.uf3").write_bytes(as_saved(draw, lines))
    np.testing.assert_array_equal(*(three_body.Potential.load(file).coefficients for file in (path, source)))


def test_a_crystal_keeps_its_atoms_and_its_own_operators_through_either_format(tmp_path, seed):
    draw = np.random.default_rng(seed)
    group = gemmi.find_spacegroup_by_number(int(pick(draw, draw.integers(1, 143), draw.integers(195, 221))))
    triplets = [str(triplet) for triplet in draw.permutation([op.triplet() for op in group.operations()])]
    points, elements = draw.uniform(-999, 9999, (8, 3)).round(3), draw.choice(["C", "N", "Se", "Fe", "Ca"], 8)
    lines = [f"REMARK 290 {k:7}555   {triplet.upper()}" for k, triplet in enumerate(triplets, 1)]
    lines.append("CRYST1   50.000   50.000   50.000  90.00  90.00  90.00")
    for k, (point, element) in enumerate(zip(points, elements, strict=True)):
        place, tail = "".join(f"{x:8.3f}" for x in point), pick(draw, "  1.00 20.00", " " * 12)
        lines.append(f"HETATM{draw.integers(99999):5} X{k}   LIG A{k - 3:4}    {place}{tail}{element.upper():>12}")
    (path := tmp_path / "drawn.pdb").write_bytes(as_saved(draw, lines))
    for name in ("a.cif.gz", "b.pdb", "c.cif"):
        read_structure(path).write(path := tmp_path / name)
        atoms = read_structure(path)
        np.testing.assert_allclose(atoms.xyz, points, atol=1e-9)
        assert list(atoms.element) == list(elements) and list(atoms.number) == list(range(-3, 5))
        assert atoms.symmetry()[3][0] == "x,y,z" and sorted(atoms.symmetry()[3]) == sorted(triplets)
