"""Meshes and polylines as people give them: mended where that is safe, and otherwise refused with their place."""

import math

import numpy as np
import pytest
import trimesh
from cloth_cases import TOWEL, box, build, cable, points, run, sheet

import pliant
from pliant.engine.geometry import cloth_meshes

VERTICES, FACES = cloth_meshes.sheet((0.04, 0.02), 0.01)


def from_file(path, vertices, faces, **keys):
    trimesh.Trimesh(vertices, faces, process=False).export(path)
    return {"type": "cloth", "shape": {"type": "mesh", "path": str(path)}, "material": TOWEL, **keys}


@pytest.mark.parametrize("suffix", [".obj", ".ply", ".stl"])
def test_repeated_points_and_triangles_without_area_are_dropped(suffix, tmp_path):
    soup = VERTICES[np.concatenate([FACES, FACES[:3, ::-1], [[0, 0, 1], [0, 1, 2]]])].reshape(-1, 3)
    cloth = build({"rag": from_file(tmp_path / f"rag{suffix}", soup, np.arange(len(soup)).reshape(-1, 3))})["rag"]
    assert (cloth.n_particles, len(cloth.faces)) == (15, 16)
    assert float(cloth.masses.sum()) == pytest.approx(0.15 * 0.04 * 0.02, rel=1e-5)


def test_a_mesh_keeps_its_vertices_order_and_is_divided_to_a_spacing(tmp_path):
    cloth = build({"rag": from_file(tmp_path / "rag.ply", VERTICES, FACES)})["rag"]
    assert points(cloth) == pytest.approx(VERTICES, abs=1e-7) and cloth.faces.tolist() == FACES.tolist()
    assert build({"rag": from_file(tmp_path / "rag.ply", VERTICES, FACES, spacing=0.0025)})["rag"].n_particles == 153


def test_a_cable_drops_repeated_points_and_keeps_its_corners():
    corners = [[0, 0, 0], [0, 0, 0], [0.1, 0, 0], [0.1, 1e-9, 0], [0.1, 0.05, 0], [0.1, 0.05, 0]]
    x = points(build({"cord": cable(corners, spacing=0.01)})["cord"])
    assert np.linalg.norm(np.diff(x, axis=0), axis=1) == pytest.approx(np.full(15, 0.01), rel=1e-4)


def fan(count):
    turns = np.linspace(0, 2 * math.pi, count, endpoint=False)
    rim = np.stack([np.cos(turns), np.sin(turns), 0 * turns], 1)
    return np.concatenate([[[0, 0, 0]], 0.1 * rim]), [[0, 1 + k, 1 + (k + 1) % count] for k in range(count)]


@pytest.mark.parametrize(
    ("mesh", "message"),
    [
        (([[0, 0, 0], [1, 0, 0], [2, 0, 0]], [[0, 1, 2]]), "no triangle"),
        (
            ([[0, 0, 0], [0.1, 0, 0], [0.05, 2e-5, 0], [0.05, -0.1, 0]], [[0, 1, 2], [1, 0, 3]]),
            "times as long as it is",
        ),
        (fan(100), "100 triangles at one vertex"),
    ],
    ids=["flat", "sliver", "fan"],
)
def test_a_mesh_that_cannot_be_cloth_is_refused(mesh, message, tmp_path):
    with pytest.raises(pliant.InputError, match=f"entities.rag.shape.*{message}"):
        build({"rag": from_file(tmp_path / "rag.ply", *mesh)})


@pytest.mark.parametrize(
    ("entity", "message"),
    [
        (sheet([1, 1], 1e-4), "past the limit of 250,000"),
        (sheet([0.1, 0.1], 0.01, "coton"), "cotton"),
        (sheet([0.1, 0.1], 0.01, "dough"), "material"),
        (sheet([0.1, 0.1], 0.01, pins=[{"shape": box(0.01, 0.01, 0.01), "position": [0, 0, 1]}]), "pins"),
        (cable([[0, 0, 0], [0, 0, 0]]), "less than the cable's radius"),
        (cable([[0, 0, 0], [0.1, 0, 0], [0.05, 0, 0]]), "turn straight back"),
    ],
    ids=["too fine", "misspelt", "soft preset", "empty pin", "no length", "doubled back"],
)
def test_a_bad_entity_is_refused_by_name(entity, message):
    with pytest.raises(pliant.InputError, match=f"(?s)entities.thing.*{message}"):
        build({"thing": entity})


@pytest.mark.slow
def test_an_irregular_mesh_far_finer_than_the_grid_drapes_as_a_sheet_does(tmp_path):
    from scipy.spatial import Delaunay

    vertices, _ = cloth_meshes.sheet((0.04, 0.02), 0.001)
    inner = (np.abs(vertices[:, :2]) < [0.0199, 0.0099]).all(1)
    vertices[inner, :2] += np.random.default_rng(0).uniform(-3e-4, 3e-4, (inner.sum(), 2))
    pins, drops = [{"shape": box(0.02, 0.1, 0.1), "position": [-0.02, 0, 0]}], []
    rag = from_file(tmp_path / "rag.ply", vertices, Delaunay(vertices[:, :2]).simplices, pins=pins)
    for entity in rag, sheet([0.04, 0.02], 0.002, pins=pins):
        sim = build({"rag": entity}, {"lower": [-0.1] * 3, "upper": [0.1] * 3, "cell_size": 0.02})
        run(sim, 1.5)
        drops.append(-float(sim["rag"].center_of_mass[0, 2]))
    assert drops[0] == pytest.approx(drops[1], rel=0.05) and drops[1] > 0.005
