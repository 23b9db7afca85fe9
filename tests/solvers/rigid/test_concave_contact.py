"""Concave meshes and height fields hold rigid things (cases F4 to F6)."""

import math

import numpy as np
import pytest
import torch
import trimesh
from gradient_cases import compare, weighted
from PIL import Image
from scenery import G, box, check, lathed, rigid, robot, scene, series, soft
from test_composition import load_on_feet, standing_dog

import pliant

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
BALL = {"type": "sphere", "radius": 0.01}
ALONG_Y = [1, 1, 0, 0]


def build(base, body, n_envs=1, requires_grad=False, **more):
    """The far post and hill give all these scenes one structure, so they compile once."""
    post = rigid({"type": "cylinder", "radius": 1, "height": 1}, [0, 100, 0], fixed=True)
    entities = {"base": base | {"fixed": True}, "body": body, "post": post}
    entities["hill"] = rigid(field([[0, 1], [1, 0]]), [100, 0, 0], fixed=True)
    return pliant.Scene.from_dict({"entities": entities, **more}).build(n_envs, requires_grad)


def field(heights, size=(2, 2)):
    return {"type": "heightfield", "size": list(size), "heights": np.asarray(heights, float).tolist()}


def mesh(folder, surface, **options):
    surface.export(path := folder / f"{len(list(folder.iterdir()))}.stl")
    return {"type": "mesh", "path": str(path), "centered": False, **options}


def bowl(folder, closed=True, radius=0.06):
    """Its inside is half a sphere, whose lowest point is the origin. An open one is 1 mm thick about that."""
    angles = np.linspace(0, np.pi / 2, 17)
    arc = np.stack([np.sin(angles), -np.cos(angles)], 1)
    if not closed:
        return mesh(folder, lathed(arc * radius + [0, radius], 48))
    profile = np.vstack([arc * (radius + 0.004), arc[::-1] * radius])
    return mesh(folder, trimesh.creation.revolve(profile + [0, radius], sections=48))


def mug(folder):
    """80 mm wide and 90 mm tall, on the origin. Its handle is a ring about (0.06, 0, 0.045)."""
    wall = trimesh.creation.revolve([[0, 0], [0.04, 0], [0.04, 0.09], [0.036, 0.09], [0.036, 0.005], [0, 0.005]])
    handle = trimesh.creation.torus(0.022, 0.004, 32, 12)
    handle.apply_transform(trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0]))
    return mesh(folder, wall + handle.apply_translation([0.06, 0, 0.045]))


@pytest.mark.parametrize("closed", [True, False])
def test_f5_a_ball_rests_on_the_bottom_of_a_bowl(tmp_path, closed):
    sim = build(rigid(bowl(tmp_path, closed)), rigid(BALL, [0, 0, 0.1]), 2)
    sim["body"].set_pose([[0, 0, 0.1], [0.03, 0.01, 0.05]])
    path = series(sim, 400, lambda: sim["body"].position)
    inside = 0.06 - 0.01 - 0.0005 * (not closed)
    check("F5 the ball's height [m]", path[-1, 0, 2], 0.06 - inside, abs=2e-4)
    check("F5 the bowl's load [N]", -sim["base"].contact_force()[0, 2], sim["body"].mass * G, rel=0.01)
    reach = (path[100:, 1] - path.new_tensor([0, 0, 0.06])).norm(dim=1)  # the other one rolls to and fro
    assert (reach - inside).abs().max() < 4e-4 and path[200:, 1, 0].abs().max() > 0.002


def test_a_convex_mesh_has_a_lid(tmp_path):
    sim = build(rigid(bowl(tmp_path) | {"convex": True}), rigid(BALL, [0, 0, 0.1]))
    sim.step(100)
    assert float(sim["body"].position[0, 2]) == pytest.approx(0.07, abs=2e-4)


@pytest.mark.parametrize("peg", ["cylinder", "tube"])
def test_f5_a_peg_goes_into_a_hole_and_stays_upright(tmp_path, peg):
    block = trimesh.creation.revolve([[0, 0], [0.04, 0], [0.04, 0.05], [0.0105, 0.05], [0.0105, 0.01], [0, 0.01]])
    shape = {"type": "cylinder", "radius": 0.01, "height": 0.06}
    shape = shape if peg == "cylinder" else mesh(tmp_path, trimesh.creation.annulus(0.006, 0.01, 0.06))
    sim = build(rigid(mesh(tmp_path, block)), rigid(shape, [0.0002, 0, 0.085]))
    sim.step(60)
    check("F5 the peg's height [m]", sim["body"].position[0, 2], 0.04, abs=2e-4)
    sim.set_gravity([G, 0, -G])
    sim.step(100)
    assert sim["body"].position[0, :2].norm() < 0.001 and sim["body"].velocity.norm() < 0.01


def test_f5_a_mug_hangs_on_a_hook(tmp_path):
    hook = rigid({"type": "capsule", "radius": 0.003, "height": 0.1}, [0.06, 0, 0.055], orientation=ALONG_Y)
    sim = build(hook, rigid(mug(tmp_path), density=2400))
    sim.step(600)
    load = series(sim, 400, lambda: sim["body"].contact_force()[0, 2]).mean()
    check("F5 the hook's load [N]", load, sim["body"].mass * G, rel=0.03)


@pytest.mark.parametrize("table", [box(0.5, 0.5, 0.1), field(np.full((40, 40), 0.05), (0.5, 0.5)), "bumpy"])
def test_a_mug_stands_still(tmp_path, table):
    bumps = 0.05 + 0.001 * np.random.default_rng(0).uniform(-1, 1, (30, 30))
    sim = build(rigid(field(bumps, (0.5, 0.5)) if table == "bumpy" else table), rigid(mug(tmp_path), [0, 0, 0.053]))
    sim.step(150)
    path = series(sim, 200, lambda: sim["body"].position[0])
    assert (path - path[0]).abs().max() < 1e-4 and float(path[0, 2]) == pytest.approx(0.05, abs=1.1e-3)


def slope(degrees, points, length=2.0):
    """It falls along x."""
    heights = -math.tan(math.radians(degrees)) * np.linspace(-length / 2, length / 2, points)[:, None].repeat(points, 1)
    return field(heights, (length, length))


@pytest.mark.parametrize("points", [5, 64])
def test_f6_a_sphere_rolls_down_a_height_field(points):
    angle = math.radians(15)
    start = [0.05 * math.sin(angle), 0.013, 0.05 * math.cos(angle)]
    sim = build(rigid(slope(15, points)), rigid({"type": "sphere", "radius": 0.05}, start))
    sim.step(160)
    check("F6 acceleration [m/s²]", sim["body"].velocity.norm() / sim.time[0], 5 / 7 * G * math.sin(angle), rel=0.03)


@pytest.mark.parametrize("points", [5, 64])
@pytest.mark.parametrize("shape", [box(0.1), {"type": "cylinder", "radius": 0.08, "height": 0.1}], ids=["box", "puck"])
def test_seams_do_not_catch_what_slides_over_them(shape, points):
    body = rigid(shape, [-0.3, -0.1, 0.05], friction=0.2, velocity=[1.6, 1.2, 0], orientation=[1, 0, 0, 0.2])
    sim = build(rigid(slope(0, points), friction=0.2), body)
    sim.step(100)
    check("deceleration [m/s²]", (2 - sim["body"].velocity.norm()) / sim.time[0], 0.2 * G, rel=0.01)
    assert sim["body"].angular_velocity[0, :2].norm() < 0.01


@pytest.mark.parametrize("shape", [BALL, box(0.02), box(0.2, 0.2, 0.02)], ids=["ball", "die", "board"])
def test_nothing_falls_through_hills(shape):
    x, y = np.meshgrid(*[np.linspace(-1, 1, 50)] * 2, indexing="ij")
    heights = 0.4 * (x * x + y * y) + 0.03 * np.sin(11 * x) * np.cos(9 * y)
    sim, random = build(rigid(field(heights)), rigid(shape, [0, 0, 1]), 8), np.random.default_rng(0)
    sim["body"].set_pose(random.uniform([-0.4, -0.4, 0.4], [0.4, 0.4, 0.8], (8, 3)), random.normal(size=(8, 4)))
    x, y, z = series(sim, 400, lambda: sim["body"].position).unbind(2)
    above = z - 0.4 * (x * x + y * y) - 0.03 * torch.sin(11 * x) * torch.cos(9 * y)
    assert above.min() > 0.005 and above[-1].max() < 0.1


def test_a_body_that_starts_in_the_ground_comes_out():
    sim = build(rigid(slope(0, 64)), rigid(box(0.1), [0, 0, 0.2]))
    sim["body"].set_pose([0.01, 0.02, 0.045])
    sim.step(60)
    assert sim["body"].position[0].tolist() == pytest.approx([0.01, 0.02, 0.05], abs=2e-4)


@pytest.mark.slow
def test_f4_a_quadruped_stands_on_a_height_field(data):
    dog, feet = standing_dog(data, 0.02)
    ground = rigid(field(np.random.default_rng(0).uniform(0, 0.02, (21, 21))), fixed=True)
    sim = pliant.Scene.from_dict({"entities": {"dog": dog, "ground": ground}, "dt": 0.01, "substeps": 4}).build()
    check("F4 load on a height field / weight", load_on_feet(sim, feet), 1, rel=0.03)


STEPS = np.array([[0, 0, 0], [0, 0, 0], [1, 1, 1], [1, 1, 1]])  # up along x


def test_every_source_of_heights_puts_the_step_along_x(tmp_path):
    np.save(tmp_path / "a.npy", STEPS * 0.2)
    Image.fromarray((STEPS * 255).astype("u1")).convert("RGB").save(tmp_path / "a.png")
    Image.fromarray((STEPS * 65535).astype("u2")).save(tmp_path / "b.png")
    sources = [{"heights": (STEPS * 0.2).tolist()}, {"path": str(tmp_path / "a.npy")}]
    sources += [{"path": str(tmp_path / name), "scale": 0.2} for name in ("a.png", "b.png")]
    sims = [build(rigid({"type": "heightfield", "size": [3, 1], **s}), rigid(BALL, [0, 0, 1]), 2) for s in sources]
    asset = '<asset><hfield name="h" nrow="2" ncol="4" size="1.5 0.5 0.2 0.1" elevation="0 0 1 1 0 0 1 1"/></asset>'
    ground = robot(tmp_path, '<geom type="hfield" hfield="h"/>', asset)
    sims.append(pliant.Scene.from_dict({"entities": {"base": ground, "body": rigid(BALL, [0, 0, 1])}}).build(2))
    for sim in sims:
        sim["body"].set_pose([[-1, 0.2, 0.25], [1, -0.2, 0.25]])
        sim.step(80)
        assert sim["body"].position[:, 2].tolist() == pytest.approx([0.01, 0.21], abs=2e-4)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({}, "either `heights` or `path`"),
        ({"heights": [[0, 1], [0]]}, "heights: should be two or more rows"),
        ({"path": "absent.png"}, "path.*absent.png cannot be read"),
        ({"path": "line.npy"}, r"line.npy has the shape \(3,\)"),
    ],
)
def test_bad_heights_are_refused_with_their_place(tmp_path, source, words):
    np.save(tmp_path / "line.npy", np.ones(3))
    with pytest.raises(pliant.InputError, match=words):
        ground = rigid({"type": "heightfield", "size": [1, 1], **source}, fixed=True)
        pliant.Scene.from_dict({"entities": {"ground": ground}}, tmp_path)


@pytest.mark.slow
def test_soft_material_rests_on_a_height_field():
    ground = rigid(field(STEPS * 0.03 + 0.02, (0.2, 0.2)), fixed=True)
    sim = scene({"ground": ground, "cube": soft(box(0.03), [0.065, 0, 0.066])}).build()
    sim.step(100)
    assert float(sim["cube"].center_of_mass[0, 2]) == pytest.approx(0.065, abs=0.001)


@pytest.mark.slow
@pytest.mark.f64
@pytest.mark.parametrize("shape", [BALL, box(0.02)], ids=["ball", "die"])
def test_gradients_pass_through_a_bounce_in_a_bowl(tmp_path, shape):
    body = rigid(shape, [0.02, 0.003, 0.033], orientation=[1, 0.1, 0.2, 0.3])
    sim = build(rigid(bowl(tmp_path)), body, requires_grad=True)

    def loss(velocity, friction):
        sim["body"].set_velocity(velocity)
        sim["base"].set_friction(friction)
        sim["body"].set_friction(0)
        sim.step(16)
        return weighted(100 * sim["body"].position, sim["body"].orientation)

    compare(sim, loss, {"velocity": [0.1, 0.2, -0.3], "friction": 0.1}, rel=1e-4)


def test_mugs_that_tumble_into_a_bowl_come_to_rest_in_it_alike_in_any_batch(tmp_path):
    scene_parts = rigid(bowl(tmp_path, closed=False, radius=0.15)), rigid(mug(tmp_path), [0, 0, 0.1])
    turns, ends = np.random.default_rng(0).normal(size=(4, 4)), []
    for n_envs in (4, 1):
        sim = build(*scene_parts, n_envs)
        sim["body"].set_pose([0.01, 0, 0.15], turns[:n_envs])
        sim.step(300)
        ends.append(sim["body"].position)
        assert (ends[-1] - torch.tensor([0, 0, 0.15]).to(ends[-1])).norm(dim=1).max() < 0.151
        assert sim["body"].velocity.norm(dim=1).max() < 0.3
    assert torch.equal(ends[0][:1], ends[1])


def test_a_small_pit_in_a_wide_field_has_no_lid():
    heights = np.zeros((101, 101))
    heights[37, 58] = -0.02
    sim = build(rigid(field(heights, (20, 20))), rigid(BALL, [-2.6, 1.6, 0.02]))
    sim.step(60)
    assert float(sim["body"].position[0, 2]) == pytest.approx(-0.01, abs=3e-4)


@pytest.mark.slow
def test_sticks_that_tumble_into_an_open_cone_stay_in_it(tmp_path):
    cone = mesh(tmp_path, trimesh.creation.revolve([[0, 0], [0.1, 0.1]], sections=32))
    sim = build(rigid(cone), rigid(box(0.08, 0.01, 0.004), [0, 0, 0.2]), 32, substeps=8)
    sim["body"].set_pose([0.01, 0, 0.13], np.random.default_rng(0).normal(size=(32, 4)))
    sim.step(200)
    assert sim["body"].position[:, 2].min() > 0.01


def test_a_peg_that_drops_down_a_snug_hole_meets_its_floor(tmp_path):
    well = trimesh.creation.revolve([[0, -0.002], [0.02, -0.002], [0.02, 0.1], [0.0103, 0.1], [0.0103, 0], [0, 0]])
    peg = {"type": "cylinder", "radius": 0.01, "height": 0.04}
    sim = build(rigid(mesh(tmp_path, well)), rigid(peg, [0, 0, 0.07]), 8)
    sim["body"].set_velocity(np.outer(np.linspace(0, 2, 8), [0, 0, -1]))
    assert series(sim, 40, lambda: sim["body"].position[:, 2]).min() > 0.02 - 2e-4
