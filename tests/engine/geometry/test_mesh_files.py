"""Mesh files as people save them. Nothing here compiles."""

import itertools
import json
import struct

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from pliant import InputError
from pliant.engine.geometry import mesh_files, meshes, voxels

BOX = trimesh.creation.box([0.5, 1.5, 2.5])
TEXTS = {
    "obj": BOX.export(file_type="obj"),
    "off": BOX.export(file_type="off"),
    "ply": BOX.export(file_type="ply", encoding="ascii").decode(),
    "stl": BOX.export(file_type="stl_ascii"),
}
FORMS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16 with crlf": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "tabs": lambda text: text.replace(" 0.", "\t0.").replace(" -", "\t-").encode(),
    "some lines indented": lambda text: text.replace("\nv -0.25", "\n  v -0.25", 1).replace("\nf 2", "\n f 2").encode(),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("pièces jointes"), itertools.count()

    def triangles(suffix, content):
        (path := folder / f"{next(numbers)}.{suffix}").write_bytes(content)
        vertices, faces = mesh_files.read_mesh(path)[:2]
        return vertices[faces]

    return triangles


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("suffix", TEXTS)
def test_a_text_mesh_reads_the_same_however_it_was_saved(read, suffix, form):
    np.testing.assert_array_equal(read(suffix.upper(), FORMS[form](TEXTS[suffix])), BOX.triangles)


@pytest.mark.parametrize("header", ["COFF", "NOFF", "CNOFF", "STOFF", "A title\nOFF"])
def test_an_off_file_may_give_more_than_positions(read, header):
    points = "".join(f"{x} {y} {z} 0 0 1\n" for x, y, z in BOX.vertices)
    faces = "".join(f"3 {a} {b} {c} 255 0 0\n" for a, b, c in BOX.faces)
    np.testing.assert_array_equal(read("off", f"{header}\n8 12 0\n{points}{faces}".encode()), BOX.triangles)


def test_a_backslash_continues_a_line_of_an_obj_file_but_not_a_comment(read):
    text = TEXTS["obj"].replace("\nv ", "\n# from C:\\parts\\\nv ", 1).replace("\nf ", "\nf \\\n")
    np.testing.assert_array_equal(read("obj", text.encode()), BOX.triangles)


@pytest.mark.parametrize("suffix", ["stl", "ply", "glb"])
def test_a_binary_mesh_is_read_and_a_cut_one_refused(read, suffix):
    content = BOX.export(file_type=suffix)
    if suffix == "stl":
        content = b"solid " + content[6:]  # as some CAD programs begin a binary file
    np.testing.assert_array_equal(read(suffix, content), BOX.triangles)
    with pytest.raises(InputError, match="Export it again"):
        read(suffix, content[:-60])


def _normalised(primitive, positions):
    positions.update(componentType=5122, normalized=True)  # as KHR_mesh_quantization allows


def _sparse(primitive, positions):
    view = {"bufferView": positions["bufferView"]}
    positions["sparse"] = {"count": 1, "indices": {"bufferView": 0, "componentType": 5125}, "values": view}


def _compressed(primitive, positions):
    primitive["extensions"] = {"KHR_draco_mesh_compression": {"bufferView": positions.pop("bufferView")}}


@pytest.mark.parametrize("suffix", ["glb", "gltf"])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (_normalised, "quantised"),
        (_sparse, "sparse"),
        (_compressed, "compressed"),
        (lambda primitive, _: primitive.update(mode=6), "triangle fans"),
    ],
)
def test_a_gltf_file_with_a_part_that_trimesh_would_misread_is_refused(read, suffix, change, words):
    def spoil(tree):
        primitive = tree["meshes"][1]["primitives"][0]
        change(primitive, tree["accessors"][primitive["attributes"]["POSITION"]])

    parts = trimesh.Scene([BOX, trimesh.creation.icosphere(1)])
    if suffix == "glb":
        content = parts.export(file_type="glb", tree_postprocessor=spoil)
    else:
        spoil(tree := json.loads(parts.export(file_type="gltf", embed_buffers=True)["model.gltf"]))
        content = json.dumps(tree).encode()
    with pytest.raises(InputError, match=f"{words}.*Export it again"):
        read(suffix, content)


@pytest.mark.parametrize("suffix", TEXTS)
def test_a_fault_is_named(read, monkeypatch, suffix):
    line = next(n for n, text in enumerate(TEXTS[suffix].splitlines(), 1) if "0.25" in text)
    with pytest.raises(InputError, match=f"decimal comma on line {line}\\."):
        read(suffix, TEXTS[suffix].replace("0.25", "0,25").encode())
    with pytest.raises(InputError, match="git lfs pull"):
        read(suffix, b"version https://git-lfs.github.com/spec/v1\nsize 684\n")
    monkeypatch.setattr(mesh_files, "MAX_FACES", 10)
    with pytest.raises(InputError, match="12 faces, past the limit of 10"):
        read(suffix, TEXTS[suffix].encode())


@pytest.mark.filterwarnings("ignore:.*ends after")
@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.sampled_from(list(TEXTS)), st.floats(0, 1), st.integers(0, 9), st.text("vf/-e.,#\n 019", max_size=4))
def test_a_mangled_mesh_is_refused_or_is_a_solid(read, suffix, share, removed, inserted):
    text, start = TEXTS[suffix], round(share * len(TEXTS[suffix]))
    try:
        solid = solid_of(read(suffix, (text[:start] + inserted + text[start + removed :]).encode()))
    except InputError:
        return
    assert solid.volume() > 0 and np.isfinite(solid.unit_inertia()).all()


def solid_of(corners):
    return meshes.MeshSolid(corners.reshape(-1, 3), np.arange(3 * len(corners)).reshape(-1, 3))


def test_an_obj_counts_a_negative_index_from_its_own_line_and_skips_comments(read):
    faces = "".join(f"f {a} {b} {c} # a side\n" for a, b, c in BOX.faces - len(BOX.vertices))
    text = "".join("".join(f"v {x + shift} {y} {z}\n" for x, y, z in BOX.vertices) + faces for shift in (0, 2))
    np.testing.assert_array_equal(read("obj", text.encode()), [*BOX.triangles, *BOX.triangles + [2, 0, 0]])


def polygon_file(form, points, polygons):
    if form == "obj":
        rows = [["v", *point] for point in points] + [["f", *np.add(polygon, 1)] for polygon in polygons]
        return "\n".join(" ".join(map(str, row)) for row in rows).encode()
    rows = "".join(" ".join(map(str, row)) + "\n" for row in [*points, *([len(p), *p] for p in polygons)]).encode()
    if form == "off":
        return f"OFF\n{len(points)} {len(polygons)} 0\n".encode() + rows
    if form != "ascii":
        rows = np.array(points, "<f4").tobytes() + b"".join(np.array([len(p), *p], "u1").tobytes() for p in polygons)
    head = f"ply\nformat {form} 1.0\nelement vertex {len(points)}\n" + "".join(f"property float {x}\n" for x in "xyz")
    return f"{head}element face {len(polygons)}\nproperty list uchar uchar vertex_indices\nend_header\n".encode() + rows


@pytest.mark.parametrize("form", ["obj", "off", "ascii", "binary_little_endian"])
def test_a_concave_face_is_not_bridged(read, form):
    letter_u = [(0, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (0, 2)]
    points = [point for x, y in letter_u for point in [(x, y, 0), (y, 5, x)]]
    polygons = [np.roll(range(plane, 16, 2), first)[::way] for plane in (0, 1) for first in range(8) for way in (1, -1)]
    corners = read(form if len(form) == 3 else "ply", polygon_file(form, points, polygons))
    assert trimesh.triangles.area(corners).sum() == pytest.approx(5 * len(polygons))


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("sizes", [(4, 4), (4, 3), (3, 4, 5)])
def test_a_ply_file_may_mix_polygons_and_hold_more_than_a_surface(read, form, sizes):
    points = [(0, 0, 0), (2, 1, 0), (4, 0, 0), (2, 4, 0), (0, 3, 0)]  # the second is a notch
    polygons, areas = {3: [0, 2, 3], 4: [0, 1, 2, 3], 5: [0, 1, 2, 3, 4]}, {3: 8, 4: 6, 5: 9}
    head = f"""ply\nformat {form} 1.0\ncomment an element of art\nelement note 1\nproperty list int short text
element vertex 5\nproperty uchar red\nproperty double x\nproperty float32 y\nproperty short z
element face {len(sizes)}\nproperty int8 flag\nproperty list ushort uint vertex_index
property list uchar float texcoord\nend_header\n"""
    rows = [("ihh", 2, 7, 7), *(("Bdfh", 255, *point) for point in points)]
    rows += [(f"bH{n}IB{2 * n}f", -1, n, *polygons[n], 2 * n, *[0.5] * (2 * n)) for n in sizes]
    if form == "ascii":
        body = "".join(" ".join(map(str, row[1:])) + "\n" for row in rows).encode()
    else:
        body = b"".join(struct.pack("<>"["big" in form] + row[0], *row[1:]) for row in rows)
    corners = read("ply", head.encode() + body)
    assert len(corners) == sum(sizes) - 2 * len(sizes)
    assert trimesh.triangles.area(corners).sum() == pytest.approx(sum(map(areas.get, sizes)))
    with pytest.raises(InputError, match="fewer texcoord than it says|shorter than its header says"):
        read("ply", head.encode() + body[:-5])


def test_a_text_ply_file_that_ends_early_gives_a_warning(read):
    with pytest.warns(UserWarning, match="ends after 12 of 13 faces"):
        corners = read("ply", TEXTS["ply"].rstrip().replace("face 12", "face 13").encode())
    np.testing.assert_array_equal(corners, BOX.triangles)


@pytest.mark.parametrize(("shift", "volumes"), [(3, 1 + 1 / 8), (0, 1 - 1 / 8)])
def test_a_part_that_faces_inward_is_turned_unless_it_is_a_cavity(shift, volumes):
    solid = solid_of(np.concatenate([BOX.triangles, BOX.triangles[:, ::-1] / 2 + shift]))
    assert solid.volume() == pytest.approx(volumes * BOX.volume)


def test_a_vast_flat_mesh_is_sampled_within_the_budget_and_with_a_warning(monkeypatch):
    monkeypatch.setattr(voxels, "_MAX_VOXELS", 10_000)
    floor = meshes.MeshSolid(BOX.vertices * [200, 100, 0.001], BOX.faces)
    with pytest.warns(UserWarning, match="150 m across is sampled every"):
        distances, _ = voxels.signed_distances(floor, 0.01, 0.0025)
    assert distances.size <= 20_000


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("thickness", [2e-4, 1e-3, 4e-3])
def test_a_wall_thinner_than_its_voxels_has_no_holes(thickness, closed):
    from scipy.ndimage import map_coordinates

    ball = trimesh.creation.icosphere(3, 0.07)
    if closed:
        sides = [ball.triangles * (1 + thickness / 0.14), ball.triangles[:, ::-1] * (1 - thickness / 0.14)]
        shell, middle = solid_of(np.concatenate(sides)), ball.triangles_center
    else:
        lower = ball.triangles_center[:, 2] < 0
        shell, middle = meshes.MeshSolid(ball.vertices, ball.faces[lower], thickness), ball.triangles_center[lower]
    distances, size = voxels.signed_distances(shell, 0.02, 0.005)
    found = map_coordinates(
        distances, ((middle - shell.offset) / size + (np.array(distances.shape) - 1) / 2).T, order=1
    )
    assert shell.closed == closed and found.max() < 0 and found.min() > -0.51 * max(thickness, 1.2 * size)
