"""A point cloud becomes a soft body whose mass follows its volume."""

import math

import numpy as np
import pytest
import trimesh
from scenery import ELASTIC, scene, slow, soft

import pliant

SOLIDS = {
    "ball": trimesh.creation.icosphere(4, 0.03),
    "brick": trimesh.creation.box([0.08, 0.05, 0.03]),
    "ring": trimesh.creation.torus(0.035, 0.014, major_sections=64),
}


def body(path, **keys):
    return scene({"scan": soft({"type": "points", "path": str(path)}, [0, 0, 0.1], **keys)}).build()["scan"]


def saved(points, path):
    if path.suffix == ".ply":
        trimesh.PointCloud(points).export(path)
    elif path.suffix == ".npy":
        np.save(path, points)
    else:
        np.savetxt(path, points, delimiter="," if path.suffix == ".csv" else " ")
    return path


def lattice(count=8, step=0.005):
    side = (np.arange(count) - (count - 1) / 2) * step
    return np.stack(np.meshgrid(side, side, side), -1).reshape(-1, 3)


@pytest.mark.parametrize("suffix", [".ply", ".npy", ".xyz", ".csv"])
def test_points_that_fill_an_object_become_its_particles_in_their_order(suffix, tmp_path):
    scan = body(saved(np.concatenate([lattice(), lattice()[:50], [[5, 5, 5]]]), tmp_path / f"scan{suffix}"))
    assert scan.positions[0].cpu().numpy() == pytest.approx(lattice() + [0, 0, 0.1], abs=1e-6)
    assert float(scan.masses.sum()) == pytest.approx(1000 * 0.04**3, rel=0.02)


@pytest.mark.parametrize("name", ["brick", slow("ball"), slow("ring")])
@pytest.mark.parametrize(("count", "noise"), [(4000, 0.0), (30_000, 2e-4)])
def test_points_that_cover_an_object_are_closed_and_filled(name, count, noise, tmp_path):
    points = trimesh.sample.sample_surface(SOLIDS[name], count, seed=0)[0]
    scan = body(saved(points + noise * np.random.default_rng(0).normal(size=points.shape), tmp_path / "scan.ply"))
    assert float(scan.masses.sum()) == pytest.approx(1000 * SOLIDS[name].volume, rel=0.06)
    assert scan.n_particles == pytest.approx(SOLIDS[name].volume / 0.005**3, rel=0.2)  # in whole layers


@pytest.mark.parametrize("count", [1500, slow(100_000)])
def test_the_mass_of_a_random_cloud_does_not_follow_its_count(count, tmp_path):
    points = np.random.default_rng(0).uniform(-0.03, 0.03, (2 * count, 3))
    scan = body(saved(points[np.linalg.norm(points, axis=1) < 0.03], tmp_path / "scan.npy"))
    assert float(scan.masses.sum()) == pytest.approx(1000 * 4 / 3 * math.pi * 0.03**3, rel=0.06)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (lattice(2), "8 distinct points"),
        (lattice(20)[::20], "neither fills a volume nor encloses one"),
        (lattice()[:, :2], "a row of x, y and z"),
        (lattice(step=5), "scale: 0.001"),
    ],
    ids=["few", "flat", "two columns", "millimetres"],
)
def test_a_cloud_that_is_no_object_is_refused(points, message, tmp_path):
    with pytest.raises(pliant.InputError, match=message):
        body(saved(points, tmp_path / "scan.npy"))


def test_a_scan_moves_as_the_shape_that_it_shows():
    shapes = {"type": "points", "positions": lattice().tolist()}, {"type": "box", "size": [0.04] * 3}
    heights = []
    for shape in shapes:
        sim = scene({"cube": soft(shape, [0, 0, 0.03], ELASTIC)}).build()
        sim.step(40)
        heights.append(float(sim["cube"].center_of_mass[0, 2]))
    assert heights[0] == pytest.approx(heights[1], abs=2e-4) and heights[0] < 0.029
