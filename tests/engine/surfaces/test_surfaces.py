"""`body.surface()`. No scene here takes a step: particles are put where a run would leave them."""

import math

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from scenery import ELASTIC, WATER, box, scene, soft
from scipy.spatial import cKDTree
from tap_scene import tap

import pliant
from pliant.engine.drawing.renderer import Renderer
from pliant.engine.surfaces.isosurface import isosurface
from pliant.engine.surfaces.meshes import Rings

FROM_THE_SIDE = pliant.Camera(position=[0, -0.4, 0.05], look_at=[0, 0, 0.05], width=96, height=64, shadows=False)


def body_of(shape, material=ELASTIC, n_envs=1, **more):
    sim = scene({"it": soft(shape, [0, 0, 0.05], material, **more)}).build(n_envs)
    return sim, sim["it"]


def closed(body, env=0):
    """The surface, which must be watertight both as it is given and once vertices that meet are merged."""
    vertices, faces = (x.cpu().numpy() for x in body.surface(env))
    for merged in (True, False):
        mesh = trimesh.Trimesh(vertices, faces, process=merged)
        assert mesh.is_watertight and mesh.is_winding_consistent
    return mesh


def volume_of(body, env=0):
    return float(body.masses[env].sum() / body.material["density"][env])


@pytest.mark.parametrize("material", [ELASTIC, WATER, "dry_sand"])
@pytest.mark.parametrize(
    "shape",
    [
        box(0.04, 0.03, 0.02),
        box(0.06, 0.06, 0.005),  # one particle thick
        box(0.01),
        {"type": "sphere", "radius": 0.02},
        {"type": "cylinder", "radius": 0.015, "height": 0.05},
        {"type": "capsule", "radius": 0.01, "height": 0.04},
    ],
)
def test_a_surface_is_watertight_and_holds_the_bodys_volume(shape, material):
    _, body = body_of(shape, material, orientation=[0.9, 0.1, 0.3, 0.2])
    mesh = closed(body)
    assert mesh.volume == pytest.approx(volume_of(body), rel=0.03) and mesh.body_count == 1
    assert mesh.center_mass == pytest.approx([0, 0, 0.05], abs=1e-3)


@pytest.mark.parametrize("looseness", [0.9, 1.3, 2, 3, 5, 10, 30])
def test_a_liquid_in_no_order_is_watertight_from_a_pool_to_a_spray(looseness):
    _, water = body_of(box(0.04), WATER)
    spots = torch.quasirandom.SobolEngine(3).draw(water.n_particles) - 0.5
    water.set_positions(spots * 0.04 * looseness ** (1 / 3) + torch.tensor([0, 0, 0.1]))
    assert closed(water).volume == pytest.approx(volume_of(water), rel=0.05)


def test_marching_cubes_closes_round_a_random_mist(device):
    random = torch.Generator().manual_seed(0)
    spots = (torch.rand(1, 6000, 3, generator=random) * 28).to(device)
    envs, grey = torch.zeros(1, dtype=torch.long, device=device), torch.ones(3, device=device)
    mesh = isosurface(spots, torch.ones(1, 6000, dtype=torch.bool, device=device), grey, envs, 1.0)
    found = trimesh.Trimesh(mesh.points.cpu().numpy(), mesh.faces.cpu().numpy(), process=False)
    assert found.is_watertight and found.is_winding_consistent and found.body_count > 100


def test_the_last_surface_of_a_large_batch_is_smoothed_as_the_first(device):
    """Its corners are numbered past what float32 counts exactly."""
    ball, smoothed = trimesh.creation.icosphere(2), []
    points = torch.tensor(np.vstack([[0, 0, 0], ball.vertices]), dtype=torch.float32, device=device)
    for before in (0, 2**24 // 3):
        faces = torch.tensor(ball.faces + 1, dtype=torch.int32, device=device)
        rings = Rings(torch.cat([faces.new_zeros(before, 3), faces]), len(points))
        smoothed.append(rings.smoothed(points, points)[0][1:])
    assert torch.equal(*smoothed) and not torch.equal(smoothed[0], points[1:])


def test_a_skin_keeps_its_corners_and_follows_a_great_stretch_and_a_bend():
    _, bar = body_of(box(0.06, 0.02, 0.02), n_envs=3)
    x, rest = bar.positions - torch.tensor([0, 0, 0.05], device=bar.positions.device), closed(bar)
    assert rest.extents == pytest.approx([0.06, 0.02, 0.02], abs=1e-6) and rest.volume == pytest.approx(
        2.4e-5, rel=1e-4
    )
    x[1] *= torch.tensor([3, 1, 1 / 3], device=x.device)
    angle, radius = x[2, :, 0] / 0.04, 0.04 + x[2, :, 2]
    x[2, :, 0], x[2, :, 2] = radius * angle.sin(), radius * angle.cos()
    bar.set_positions(x + torch.tensor([0, 0, 0.05], device=x.device))
    stretched, bent = closed(bar, 1), closed(bar, 2)
    assert stretched.extents == pytest.approx([0.18, 0.02, 0.02 / 3], abs=1e-6)
    assert np.array_equal(bent.faces, rest.faces) and bent.volume == pytest.approx(rest.volume, rel=0.02)
    radii = np.hypot(bent.vertices[:, 0], bent.vertices[:, 2] - 0.05)
    assert radii == pytest.approx(rest.vertices[:, 2] - 0.01, abs=7e-4)


def test_dough_that_is_rolled_flat_keeps_its_volume_though_its_layers_close_up():
    _, dough = body_of(box(0.04), "dough")
    dough.set_positions(dough.positions * torch.tensor([1.8, 1.8, 0.25], device=dough.positions.device))
    assert closed(dough).volume == pytest.approx(volume_of(dough), rel=0.01)


def test_a_skin_splits_where_the_body_is_cut_in_that_environment_alone():
    sim, bar = body_of(box(0.06, 0.02, 0.02), n_envs=2)
    x = bar.positions
    x[1, :, 0] += 0.005 * x[1, :, 0].sign()
    bar.set_positions(x)
    halves = closed(bar, 1).split()
    assert closed(bar, 0).body_count == 1 and len(halves) == 2
    assert [half.volume for half in halves] == pytest.approx([1.2e-5] * 2, rel=0.02)
    assert sim.segment(FROM_THE_SIDE)[:, 32, [42, 48, 54]].tolist() == [[0, 0, 0], [0, -1, 0]]


def two_coloured(folder, kind):
    """A lumpy ball, red where x < 0 and blue elsewhere."""
    ball = trimesh.creation.icosphere(4, 0.03)
    ball.vertices *= 1 + 0.04 * np.sin(ball.vertices * 600).prod(1, keepdims=True)
    left = ball.vertices[:, :1] < 0
    ball.visual.vertex_colors = np.where(left, [230, 20, 20, 255], [20, 20, 230, 255]).astype(np.uint8)
    if kind.startswith("textured"):
        image = Image.fromarray(np.array([[[230, 20, 20], [20, 20, 230]], [[0, 255, 0]] * 2], np.uint8))
        uv = np.column_stack([np.where(left, 0.25, 0.75), np.full(len(left), 0.75)])
        material = trimesh.visual.material.PBRMaterial(baseColorTexture=image) if "glb" in kind else None
        ball.visual = trimesh.visual.TextureVisuals(uv, material, image)
    ball.export(folder / kind)
    return ball, {"type": "mesh", "path": str(folder / kind), "centered": False, "up": "z"}


@pytest.mark.parametrize("kind", ["a.ply", "a.obj", "a.glb", "textured.obj", "textured.glb"])
def test_a_body_made_from_a_mesh_keeps_its_detail_and_its_colours(tmp_path, kind):
    ball, shape = two_coloured(tmp_path, kind)
    sim, body = body_of(shape, n_envs=2)
    found = cKDTree(closed(body).vertices - [0, 0, 0.05]).query(ball.vertices)[0]
    assert found.max() < 1e-6
    x = body.positions
    x[1, :, 0] += 0.006 * x[1, :, 0].sign()
    body.set_positions(x)
    assert sim.render(FROM_THE_SIDE)[0][:, 32, [42, 54]].argmax(2).tolist() == [[0, 2], [0, 2]]  # also once cut


def test_a_rigid_mesh_has_its_colours_unless_the_scene_gives_one(tmp_path):
    rigid = {"type": "rigid", "shape": two_coloured(tmp_path, "a.ply")[1], "position": [0, 0, 0.05]}
    for more, channels in (({}, [0, 2]), ({"color": [0, 1, 0]}, [1, 1])):
        sim = pliant.Scene.from_dict({"entities": {"it": rigid | more}}).build()
        assert sim.render(FROM_THE_SIDE)[0][0, 32, [42, 54]].argmax(1).tolist() == channels


@pytest.mark.parametrize("material", ["dough", WATER])
def test_each_variant_has_its_own_surface_in_pictures_and_in_a_recording(tmp_path, material):
    variants = [box(0.04, 0.02, 0.02), box(0.02, 0.02, 0.04), box(0.013), two_coloured(tmp_path, "a.ply")[1]]
    sim, body = body_of(None, material, n_envs=4, variants=variants)
    body.set_variant([0, 1, 2, 3])
    assert [closed(body, k).volume for k in range(4)] == pytest.approx([volume_of(body, k) for k in range(4)], rel=0.02)
    assert [closed(body, k).extents.argmax() for k in range(2)] == [0, 2]
    assert sim.render(FROM_THE_SIDE)[0][3, 32, [42, 54]].argmax(1).tolist() == [0, 2]
    with pliant.Recorder(sim, tmp_path / "a.h5", tmp_path / "a.vtk") as recorder:
        recorder.capture()
    with pliant.Recording(tmp_path / "a.h5") as recording:
        frame = recording[0]._on(sim.device)
        assert torch.equal(Renderer(recording.stage, FROM_THE_SIDE, frame).labels(frame), sim.segment(FROM_THE_SIDE))


def test_parts_that_overlap_still_give_the_bodys_volume(tmp_path):
    cube = trimesh.creation.box([0.04] * 3)
    (cube + cube.copy().apply_translation([0.02, 0.01, 0.005])).export(tmp_path / "a.stl")
    _, body = body_of({"type": "mesh", "path": str(tmp_path / "a.stl")})
    assert closed(body).volume == pytest.approx(volume_of(body), rel=0.02)


def test_an_empty_or_broken_body_has_no_triangles_and_a_wrong_environment_is_refused():
    sim = tap().build(2)
    sim["dough"].set_positions(math.nan, envs=1)
    for vertices, faces in (sim["tap"].surface(), sim["dough"].surface(1)):
        assert vertices.shape == faces.shape == (0, 3) and vertices.device == faces.device == sim.device
    for env in (2, 0.5, None):
        with pytest.raises(pliant.InputError, match="env should be a whole number from 0 to 1"):
            sim["dough"].surface(env)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "body", "pieces"), [("cut", "dough", 2), ("dough", "dough", 1), ("pour", "water", None)]
)
def test_a_built_in_scene_has_its_volume_throughout(name, body, pieces):
    sim = pliant.scenes.load(name).build()
    for _ in range(10):
        sim.step(sim.scene.steps // 10)
        mesh = closed(sim[body])
        assert mesh.volume == pytest.approx(volume_of(sim[body]), rel=0.05)
    assert pieces in (None, mesh.body_count)


def thin_things():
    """A towel in the xz-plane, and a helix of rope."""
    turns = np.linspace(0, 4 * np.pi, 60)
    helix = np.column_stack([0.02 * np.cos(turns) + 0.06, 0.02 * np.sin(turns), 0.02 + 0.005 * turns])
    sheet = {"shape": {"type": "sheet", "size": [0.06, 0.06]}, "position": [0, 0, 0.05], "orientation": [1, 1, 0, 0]}
    towel = {"type": "cloth", "material": "cotton", "color": [1, 0, 0]} | sheet
    rope = {"type": "cable", "points": helix, "radius": 0.004, "material": {"type": "rod", "youngs_modulus": 2e6}}
    return pliant.Scene.from_dict({"entities": {"towel": towel, "rope": rope}}).build(2)


def test_cloth_is_its_own_triangles_seen_from_both_sides_and_a_cable_is_a_closed_tube():
    sim = thin_things()
    vertices, faces = sim["towel"].surface(1)
    assert torch.equal(vertices, sim["towel"].positions[1]) and torch.equal(faces, sim["towel"].faces)
    assert closed(sim["rope"]).volume == pytest.approx(volume_of(sim["rope"]), rel=0.02)
    for side in (-0.4, 0.4):
        camera = FROM_THE_SIDE.model_copy(update={"position": (0, side, 0.05)})
        (rgb, depth), labels = sim.render(camera), sim.segment(camera)
        assert rgb[1, 32, 48, 0] > 150 and float(depth[1, 32, 48]) == pytest.approx(0.4, abs=1e-5)
        assert labels[1, 32, 48] == 0 and (labels[1] == 1).sum() > 40


def test_cloth_and_cables_are_drawn_from_a_recording(tmp_path):
    sim = thin_things()
    with pliant.Recorder(sim, tmp_path / "a.h5") as recorder:
        recorder.capture()
    with pliant.Recording(tmp_path / "a.h5") as recording:
        frame = recording[0]._on(sim.device)
        assert torch.equal(Renderer(recording.stage, FROM_THE_SIDE, frame).labels(frame), sim.segment(FROM_THE_SIDE))


def test_cloth_from_a_mesh_has_its_colours(tmp_path):
    balloon = {
        "type": "cloth",
        "shape": two_coloured(tmp_path, "a.ply")[1],
        "position": [0, 0, 0.05],
        "material": "cotton",
    }
    sim = pliant.Scene.from_dict({"entities": {"it": balloon}}).build()
    assert sim.render(FROM_THE_SIDE)[0][0, 32, [42, 54]].argmax(1).tolist() == [0, 2]


@pytest.mark.parametrize("filled", [True, False])
def test_a_body_from_a_scan_has_a_surface(filled):
    lattice = np.stack(np.meshgrid(*[np.arange(8) * 0.005] * 3), -1).reshape(-1, 3)
    _, body = body_of(
        {"type": "points", "positions": lattice if filled else trimesh.creation.icosphere(3, 0.02).vertices}
    )
    assert closed(body).volume == pytest.approx(volume_of(body), rel=0.03)
