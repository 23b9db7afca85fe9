"""Rigid contact, against known answers, MuJoCo and finite differences."""

import math

import mujoco
import numpy as np
import pytest
import torch
import trimesh
from scenery import G, about_y, box, check, needs_mujoco, rigid, robot, scene, series, soft
from scipy.spatial.transform import Rotation

import pliant

pytestmark = pytest.mark.filterwarnings("ignore:.* starts .* inside")  # bodies are placed after the build

PLANE = {"type": "plane"}
UPRIGHT = [1.0, 0, 0, 0]
ALONG_Y = [math.sqrt(0.5), math.sqrt(0.5), 0, 0]  # lays a cylinder or a capsule down
SIN, COS = 0.5, math.sqrt(0.75)  # of the incline
DOWN = [0, 1, 0, 0]


def sphere(radius):
    return {"type": "sphere", "radius": radius}


def cylinder(radius, height):
    return {"type": "cylinder", "radius": radius, "height": height}


def capsule(radius, height):
    return {"type": "capsule", "radius": radius, "height": height}


def build(entities, n_envs=1, requires_grad=False, **more):
    return pliant.Scene.from_dict({"entities": entities, **more}).build(n_envs, requires_grad)


def one_body(shape, base=PLANE, base_pose=((0, 0, 0), UPRIGHT), **options):
    """A free body and a fixed base. The far plane and post give all such scenes one structure, so they compile once."""
    spare = box(1) if base is PLANE else PLANE
    entities = {
        "base": rigid(base, base_pose[0], orientation=base_pose[1], fixed=True, friction=0),
        "spare": rigid(spare, (0, 0, -1e3), fixed=True),
        "post": rigid(cylinder(1, 1), (0, 1e3, 0), fixed=True),
        "body": rigid(shape),
    }
    sim = build(entities, **options)
    return sim, sim["body"]


def quaternion(turn):
    return np.roll(turn.as_quat(), 1, -1)


def numbers(tensor):
    return tensor.detach().double().cpu().numpy()


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """By name: the scene's shape, and the same as the attributes of a MuJoCo geom. "assets" goes with them."""
    folder = tmp_path_factory.mktemp("hulls")
    rock = trimesh.convex.convex_hull(np.random.default_rng(0).normal(size=(30, 3)) * 0.018)
    meshes = {
        "rock": rock.apply_translation(-rock.bounds.mean(0)),
        "prism": trimesh.creation.cylinder(0.05, 0.04, sections=6),
        "ring": trimesh.creation.annulus(0.08, 0.1, 0.2),
        "ball": trimesh.creation.icosphere(4, 0.03),
    }
    for name, mesh in meshes.items():
        mesh.export(folder / f"{name}.obj")
    return {
        "box": (box(0.06, 0.04, 0.08), 'type="box" size="0.03 0.02 0.04"'),
        "sphere": (sphere(0.03), 'size="0.03"'),
        "cylinder": (cylinder(0.025, 0.07), 'type="cylinder" size="0.025 0.035"'),
        "capsule": (capsule(0.02, 0.05), 'type="capsule" size="0.02 0.025"'),
        **{
            name: ({"type": "mesh", "path": str(folder / f"{name}.obj")}, f'type="mesh" mesh="{name}"')
            for name in meshes
        },
        "assets": f'<asset><mesh name="rock" file="{folder / "rock.obj"}"/></asset>',
    }


@pytest.mark.parametrize(("size", "dt"), [(0.06, 5e-3), (0.01, 1e-3), (1.0, 2e-2)])
def test_b10_five_stacked_boxes_stand(size, dt):
    """Exactly in line; then offset and twisted, dropped from a hair above; then far from the origin."""
    names = [f"box{k}" for k in range(5)]
    sim = build({"ground": rigid(PLANE, fixed=True)} | {name: rigid(box(size)) for name in names}, 3, dt=dt)
    starts = np.array([[[0, 0, k + 0.5], [0.08 * k, -0.05 * k, k + 0.5], [50, -30, k + 0.5]] for k in range(5)]) * size
    for k, name in enumerate(names):
        twisted = quaternion(Rotation.from_euler("z", 0.4 * k))
        sim[name].set_pose(starts[k] + np.outer([0, 0.01 * size * (k + 1), 0], [0, 0, 1]), [UPRIGHT, twisted, twisted])
    sim.step(round(5 / dt))
    drift = np.linalg.norm([numbers(sim[name].position) for name in names] - starts, axis=-1).max()
    check(f"B10 stack of {size} m boxes, largest drift in 5 s [m]", drift, 0, abs=3e-5 + 1e-3 * size)
    weight = 1000 * size**3 * G
    for force in sim["ground"].contact_force()[:, 2]:
        check("B10 stack, load on the ground [N]", -force, 5 * weight, rel=5e-3)


@pytest.mark.parametrize(
    ("shape", "height", "on_slab", "dt"),
    [
        (box(0.06), 0.03, False, 5e-3),
        (box(0.5, 0.3, 0.1), 0.05, True, 1e-2),
        (box(0.01), 0.005, True, 1e-3),
        (cylinder(0.05, 0.04), 0.02, True, 5e-3),
        ("prism", 0.02, True, 5e-3),
    ],
)
def test_b10_a_body_on_an_incline_slides_or_stays(shapes, shape, height, on_slab, dt):
    """The slope faces a different way in each environment, because friction must be the same in every direction."""
    shape = shapes[shape][0] if isinstance(shape, str) else shape
    base = (box(4, 4, 0.1), ((0, 0, -0.05), UPRIGHT)) if on_slab else ()
    sim, body = one_body(shape, *base, n_envs=8, dt=dt)
    headings = np.radians([0, 90, 45, 200] * 2)
    downhill = np.stack([np.cos(headings), np.sin(headings), np.zeros(8)], 1)
    sim.set_gravity(G * (SIN * downhill - [0, 0, COS]))
    body.set_friction([0.3] * 4 + [0.7] * 4)
    body.set_pose([0, 0, height])
    path = numbers(series(sim, round(1 / dt), lambda: body.position))
    for velocity, direction in zip(numbers(body.velocity)[:4], downhill, strict=False):
        check("B10 incline, μ = 0.3 [m/s²]", velocity @ direction, G * (SIN - 0.3 * COS), rel=2e-3)
        assert np.linalg.norm(np.cross(velocity, direction)) < 2e-3
    check("B10 incline, μ = 0.7, creep in 1 s [m]", np.abs(path[-1, 4:, :2]).max(), 0, abs=2e-5)
    assert np.abs(path[..., 2] - height).max() < 3e-5  # it neither glides nor hops


@pytest.mark.parametrize(
    ("shape", "inertia"), [(sphere(0.03), 2 / 5), (cylinder(0.03, 0.1), 1 / 2), (capsule(0.03, 0.04), 0.45)]
)
@pytest.mark.parametrize("base", [PLANE, box(6, 1, 0.1)])
def test_b10_a_round_body_rolls_down_an_incline_or_skids(shape, inertia, base):
    slope = Rotation.from_euler("y", 30, degrees=True)
    sim, body = one_body(shape, base, (slope.apply([0, 0, 0 if base is PLANE else -0.05]), about_y(30)), n_envs=2)
    body.set_pose(slope.apply([0, 0, 0.03]), ALONG_Y)
    body.set_friction([0.5, 0.05])
    sim.step(200)
    rolling, skidding = numbers(body.velocity) @ slope.apply([1, 0, 0])
    check(f"B10 rolling {shape['type']} [m/s²]", rolling, G * SIN / (1 + inertia), rel=2e-3)
    assert float(body.angular_velocity[0, 1]) * 0.03 == pytest.approx(rolling, rel=2e-3)
    assert skidding == pytest.approx(G * (SIN - 0.05 * COS), rel=2e-3)


def test_a_box_tips_over_an_edge_only_when_its_centre_is_past_it():
    sim, body = one_body(box(0.1), box(1, 1, 0.1), ((-0.5, 0, -0.05), UPRIGHT), n_envs=2)
    body.set_pose([[-0.003, 0, 0.05], [0.003, 0, 0.05]])
    sim.step(200)
    assert float(body.position[0, 2]) == pytest.approx(0.05, abs=2e-5)
    assert float(body.position[1, 2]) < -0.1
    assert float(sim["base"].contact_torque()[0, 1]) == pytest.approx(G * 0.497, rel=1e-3)


@pytest.mark.parametrize("shape", [box(0.02), sphere(0.01), cylinder(0.01, 0.02)])
def test_a_fast_body_does_not_pass_through_a_thin_plate(shape):
    sim, body = one_body(shape, box(1, 1, 0.001), ((0, 0, -0.0005), UPRIGHT), n_envs=3)
    body.set_pose([0, 0, 0.33])
    body.set_velocity([[0, 0, -speed] for speed in (1, 10, 50)])
    heights = series(sim, 100, lambda: body.position[:, 2])
    assert heights.min() > 0.009
    np.testing.assert_allclose(heights[-1], 0.01, atol=1e-5)


@needs_mujoco((3, 17), "gives wrong distances and directions between convex shapes")
@pytest.mark.parametrize("other", ["box", "sphere", "cylinder", "capsule", "rock"])
@pytest.mark.parametrize("own", ["box", "sphere", "cylinder", "capsule", "rock"])
def test_any_two_shapes_stop_where_mujoco_says_that_they_touch(shapes, own, other):
    """Without gravity or friction a slow body, turned at random, drifts into a fixed one."""
    count, rng = 24, np.random.default_rng(1)
    sim, body = one_body(shapes[own][0], shapes[other][0], n_envs=count, gravity=[0, 0, 0])
    heading = Rotation.random(count, rng).apply([1, 0, 0])
    body.set_pose(0.13 * heading, quaternion(Rotation.random(count, rng)))
    body.set_velocity(-0.2 * heading)
    body.set_friction(0)
    log = numbers(series(sim, 110, lambda: torch.cat([body.position, body.orientation, body.contact_force()], 1)))
    geoms = f"<geom {shapes[other][1]}/><body><freejoint/><geom {shapes[own][1]}/></body>"
    model = mujoco.MjModel.from_xml_string(f"<mujoco>{shapes['assets']}<worldbody>{geoms}</worldbody></mujoco>")
    data, line = mujoco.MjData(model), np.zeros(6)

    def distance(pose):
        data.qpos = pose[:7]
        mujoco.mj_kinematics(model, data)
        return mujoco.mj_geomDistance(model, data, 0, 1, 1.0, line)

    stops = []
    for steps in log.swapaxes(0, 1):
        first = np.flatnonzero(np.abs(steps[:, 7:]).sum(1))[0]
        stops.append(distance(steps[first]))
        assert min(distance(pose) for pose in steps[first::4]) > -1e-3  # as it turns, another part may dig in
        assert 0 < distance(steps[first - 1]) < 1.1e-3  # a step's travel
        assert np.dot(*(v / np.linalg.norm(v) for v in (steps[first, 7:], line[3:] - line[:3]))) > 0.99
    assert max(stops) < 1e-4
    assert np.median(np.abs(stops)) < 1e-5


def test_crossed_edges_and_crossed_cylinders_bear_the_weight():
    edge_up = Rotation.from_euler("x", 45, degrees=True)
    lying = Rotation.from_euler("y", 90, degrees=True)
    for shape, turn, height in (
        (box(0.4, 0.02, 0.02), edge_up, 0.02 * math.sqrt(2)),
        (cylinder(0.01, 0.4), lying, 0.02),
        (capsule(0.01, 0.4), lying, 0.02),
    ):
        sim, body = one_body(shape, shape, ((0.1, 0, 0), quaternion(turn)))
        body.set_pose([0, 0, height], quaternion(Rotation.from_euler("z", 70, degrees=True) * turn))
        sim.step(10)  # the balance is unstable
        assert float(body.position[0, 2]) == pytest.approx(height, abs=2e-5)
        np.testing.assert_allclose(numbers(body.contact_force())[0] / (body.mass * G), [0, 0, 1], atol=5e-3)


def test_a_mesh_with_many_vertices_rests_on_its_simplified_hull(shapes):
    sim, body = one_body(shapes["ball"][0], n_envs=8)
    body.set_pose([0, 0, 0.031], quaternion(Rotation.random(8, 0)))
    sim.step(100)
    np.testing.assert_allclose(numbers(body.position[:, 2]), 0.03, rtol=0.025)


def test_a_body_that_starts_inside_a_hull_leaves_it_gently(shapes):
    sim, body = one_body(box(0.02), shapes["ring"][0] | {"convex": True}, gravity=[0, 0, 0])
    body.set_pose([0, 0.01, 0.06])
    assert series(sim, 100, lambda: body.velocity.norm()).max() < 0.21
    assert float(body.position[0, 2]) > 0.11


def test_a_tumbling_body_keeps_its_energy():
    sim, body = one_body(box(0.02, 0.05, 0.2), gravity=[0, 0, 0])
    body.set_pose([0, 0, 1])
    body.set_velocity(angular=[20, 60, 30])
    inertia = np.array([0.05**2 + 0.2**2, 0.02**2 + 0.2**2, 0.02**2 + 0.05**2])
    sim.step(1000)
    spin = Rotation.from_quat(np.roll(numbers(body.orientation)[0], -1)).inv().apply(numbers(body.angular_velocity)[0])
    assert inertia @ spin**2 == pytest.approx(inertia @ np.square([20, 60, 30]), rel=1e-3)


def test_a_thrown_box_and_a_skidding_ball_end_where_they_do_in_mujoco(shapes):
    for name, turn, velocity in (("box", ALONG_Y, [1.2, 0.7, 0]), ("sphere", UPRIGHT, [1.0, -0.5, -0.3])):
        height = 0.02 if name == "box" else 0.05
        sim, body = one_body(shapes[name][0])
        body.set_pose([0, 0, height], turn)
        body.set_velocity(velocity)
        body.set_friction(0.3)
        sim.step(120)
        model = mujoco.MjModel.from_xml_string(
            '<mujoco><option timestep="2e-4" cone="elliptic"/><default><geom friction="0.3" solref="1e-3 1"/></default>'
            f'<worldbody><geom type="plane" size="1 1 1"/><body><freejoint/><geom {shapes[name][1]}/></body>'
            "</worldbody></mujoco>"
        )
        data = mujoco.MjData(model)
        data.qpos, data.qvel[:3] = [0, 0, height, *turn], velocity
        mujoco.mj_step(model, data, 3000)
        np.testing.assert_allclose(numbers(body.position)[0], data.qpos[:3], atol=5e-3)
        np.testing.assert_allclose(numbers(body.velocity)[0], data.qvel[:3], atol=5e-3)


def heap(shapes, n_envs, **options):
    names = ["box", "sphere", "cylinder", "capsule", "rock"]
    bodies = {name: rigid(shapes[name][0], (0.004 * k, 0.003 * k, 0.06 + 0.1 * k)) for k, name in enumerate(names)}
    description = pliant.Scene.from_dict({"entities": {"ground": rigid(PLANE, fixed=True), **bodies}})
    sim = description.build(n_envs, **options)
    return sim, lambda: torch.cat([torch.cat([sim[name].position, sim[name].contact_force()], 1) for name in names], 1)


def test_a_heap_repeats_exactly_in_any_slot_and_after_a_restore(shapes):
    (alone, read_alone), (batch, read_batch) = heap(shapes, 1), heap(shapes, 3)
    batch["box"].set_velocity([0.1, 0, 0], envs=[0, 1])
    alone.step(70)
    batch.step(70)
    assert torch.equal(read_alone()[0], read_batch()[2])
    batch.restore(alone.save(), envs=[0])
    alone.step(50)
    batch.step(50)
    assert torch.equal(read_alone()[0], read_batch()[0])
    batch.reset(envs=[1])
    batch.step(120)
    assert torch.equal(read_alone()[0], read_batch()[1])


def test_too_many_contacts_fail_by_name():
    balls = {f"ball{k}": rigid(sphere(0.01), (0.1 * k, 0, 0.01)) for k in range(2)}
    sim = build({"ground": rigid(PLANE, fixed=True), **balls}, max_contacts=1)
    with pytest.raises(pliant.SimulationError, match="max_contacts"):
        sim.step(10)


@pytest.mark.slow
def test_a_kinematic_belt_drags_a_box_up_to_its_speed_over_several_substeps():
    belt = rigid(box(4, 1, 0.1), (0, 0, -0.05), kinematic=True, velocity=[1, 0, 0], friction=0.4)
    sim = build({"belt": belt, "body": rigid(box(0.1), (0, 0, 0.05), friction=0.1)}, substeps=4)
    speeds = series(sim, 100, lambda: sim["body"].velocity[0, 0])
    np.testing.assert_allclose(speeds, np.minimum(0.4 * G * 5e-3 * np.arange(1, 101), 1), atol=2e-3)
    assert float(sim["belt"].contact_force()[0, 2]) == pytest.approx(-G, rel=2e-3)


def pairs_of(tmp_path, bodies, more=""):
    """How many pairs of shapes may touch. Building compiles nothing."""
    return build({"robot": robot(tmp_path, bodies, more)}).info()["contact_pairs"]


def test_pairs_are_filtered_as_in_mujoco(tmp_path):
    def link(name, inside="", joints="<joint/>", geom=""):
        return f'<body name="{name}" pos="1 0 0">{joints}<geom size="0.1" {geom}/>{inside}</body>'

    floor, two = '<geom type="plane" size="1 1 1"/>', '<joint axis="1 0 0"/><joint axis="0 1 0"/>'
    assert pairs_of(tmp_path, link("a", link("b"))) == 0
    assert pairs_of(tmp_path, link("a", link("b", joints=two))) == 0
    assert pairs_of(tmp_path, link("a", link("welded", link("b"), joints=""))) == 0
    assert pairs_of(tmp_path, link("a", link("b", link("c")))) == 1
    assert pairs_of(tmp_path, link("a", link("b", link("c"))), '<contact><exclude body1="c" body2="a"/></contact>') == 0
    assert pairs_of(tmp_path, floor + link("a")) == 1
    assert pairs_of(tmp_path, floor + link("a", joints="")) == 0
    assert pairs_of(tmp_path, floor + link("a", geom='contype="2" conaffinity="2"')) == 0
    assert pairs_of(tmp_path, floor + link("a", geom='contype="2" conaffinity="1"')) == 1
    assert pairs_of(tmp_path, link("base", link("swings_into_it", joints='<joint pos="-0.5 0 0"/>'), joints="")) == 1
    assert pairs_of(tmp_path, link("base", link("starts_inside", geom='pos="-1 0 0"'), joints="")) == 0


@pytest.fixture(params=["panda", *(pytest.param(name, marks=pytest.mark.slow) for name in ("mjcf", "urdf"))])
def workbench(request):
    """A Panda, with its hand pointing down over a 40 mm box on a table 0.1 m high."""
    files = {"mjcf": "franka_emika_panda/panda.xml", "urdf": "panda_description/urdf/panda.urdf"}
    model = request.getfixturevalue("data") / "robots" / files[request.param] if request.param in files else "panda"
    kp = [4500, 4500, 3500, 3500, 2000, 2000, 2000, 100, 100]
    gains = {"kp": kp, "kv": [k / 10 for k in kp], "force_limit": [87] * 4 + [12] * 3 + [100] * 2}
    start = [0, 0.3, 0, -2.0, 0, 2.3, 0.8, 0.04, 0.04]
    entities = {
        "ground": rigid(PLANE, fixed=True),
        "table": rigid(box(0.4, 0.6, 0.02), (0.55, 0, 0.09), fixed=True),
        "box": rigid(box(0.04), (0.55, 0.004, 0.12), orientation=[1, 0, 0, 0.05]),
        "arm": {"type": "robot", "model": str(model), "gains": gains, "joint_positions": start},
    }
    sim = build(entities, 2)
    arm = sim["arm"]
    hand, *fingers = (
        (next(n for n in arm.link_names if n.endswith(end)) for end in ("hand", "left_finger", "right_finger"))
        if request.param != "urdf"
        else ("panda_hand", "panda_leftfinger", "panda_rightfinger")
    )

    def move(y, heights):
        for height in heights:
            arm.control(position=arm.inverse_kinematics(hand, [0.55, y, height], DOWN)[:, :7], joints=range(7))
            sim.step()

    return sim, hand, fingers, move


@pytest.mark.slow
def test_the_panda_lifts_a_rigid_box_only_if_it_grips_hard_enough(workbench):
    sim, hand, fingers, move = workbench
    arm, weight = sim["arm"], 0.064 * G
    arm.set_joint_positions(arm.inverse_kinematics(hand, [0.55, 0, 0.23], DOWN))
    arm.control(force=-10.0, joints=[7, 8])
    move(0, [0.23] * 100)
    low = float(arm.link_pose(hand)[0][0, 2])
    arm.control(force=-0.4 * weight, joints=[7, 8], envs=[1])
    move(0, np.linspace(0.23, 0.38, 200))
    sim.step(100)
    held = (sim["box"].position - arm.link_pose(hand)[0])[0]
    sim.step(400)
    rise = float(arm.link_pose(hand)[0][0, 2]) - low
    assert rise > 0.14
    np.testing.assert_allclose(numbers(sim["box"].position[:, 2]), [0.12 + rise, 0.12], atol=5e-4)
    assert (sim["box"].position[0] - arm.link_pose(hand)[0][0] - held).norm() < 5e-5
    left, right = (numbers(arm.contact_force(finger))[0] for finger in fingers)
    assert left[2] + right[2] == pytest.approx(-weight, rel=0.01)
    assert abs(left[1] - right[1]) == pytest.approx(20, rel=0.01)


@pytest.mark.slow
def test_the_arm_does_not_pass_through_the_table(workbench):
    sim, hand, fingers, move = workbench
    arm = sim["arm"]
    arm.set_joint_positions(arm.inverse_kinematics(hand, [0.55, 0.15, 0.3], DOWN))
    arm.control(position=0.02, joints=[7, 8])
    move(0.15, np.linspace(0.3, 0.19, 30))
    sim.step(100)
    for finger in fingers:  # its tip is 54 mm from its origin
        assert float(arm.link_pose(finger)[0][0, 2]) == pytest.approx(0.154, abs=2e-3)
    pressing = sum(arm.contact_force(finger)[0, 2] for finger in fingers)
    assert pressing > 50
    assert float(sim["table"].contact_force()[0, 2]) == pytest.approx(-float(pressing) - 0.064 * G, rel=1e-3)


CART = """<body name="cart" pos="0 0 0.05"><freejoint/><geom type="box" size="0.15 0.1 0.05"/>
  <body name="boom" pos="0.1 0 0.1"><joint type="ball" damping="0.05"/>
    <geom type="capsule" size="0.02" fromto="0 0 0 0.4 0 0"/></body></body>"""
LEVER = """<body name="lever" pos="-0.4 0 0.2"><joint axis="0 1 0" damping="0.05"/>
  <geom type="capsule" size="0.01" fromto="0 0 0 0.35 0 0"/></body>"""


@pytest.mark.slow
def test_two_robots_come_to_rest_on_each_other_with_mujocos_forces(tmp_path):
    """A floating cart's boom falls on the ground from a ball joint, and another robot's lever falls on the cart."""
    sim = build({"ground": rigid(PLANE, fixed=True), "a": robot(tmp_path, CART), "b": robot(tmp_path, LEVER)})
    for name in sim:  # with more, the forces at rest would depend on the way there
        sim[name].set_friction(0.005)
    sim.step(400)
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><option timestep="5e-4" cone="elliptic"/><default><geom friction="0.005" solref="2e-3 1"/></default>'
        f'<worldbody><geom type="plane" size="1 1 1"/>{CART}{LEVER}</worldbody></mujoco>'
    )
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 4000)
    mujoco.mj_rnePostConstraint(model, data)
    for name, link in (("a", "cart"), ("a", "boom"), ("b", "lever")):
        expected = data.body(link).cfrc_ext[3:]
        np.testing.assert_allclose(numbers(sim[name].contact_force(link))[0], expected, atol=0.02 * expected[2])
        np.testing.assert_allclose(numbers(sim[name].link_pose(link)[0])[0], data.body(link).xpos, atol=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["per_environment", "chunked"])
def test_the_ground_bears_a_tray_and_the_soft_cube_on_it(schedule):
    entities = {
        "ground": rigid(PLANE, (0, 0, 0.02), fixed=True),
        "tray": rigid(box(0.1, 0.1, 0.03), (0, 0, 0.035)),
        "cube": soft(box(0.04), (0, 0, 0.07)),
    }
    sim = scene(entities).build(schedule=schedule)
    sim.step(100)
    load = series(sim, 200, lambda: sim["ground"].contact_force()[0, 2]).mean()
    assert float(load) == pytest.approx(-0.364 * G, rel=0.01)
    assert float(sim["tray"].position[0, 2]) == pytest.approx(0.035, abs=2e-5)


def compare_with_differences(make, rollout, start, rel, floor=5e-4, step=1e-6):
    """`rollout(sim, inputs)` takes a row of inputs for each environment, and gives a row of results for each.

    Each result's error is relative to `floor` plus the norm of its gradient. `rel` is about 10 times the measured one.
    """
    start = torch.tensor(start, dtype=torch.float64)
    nudges = step * torch.eye(len(start), dtype=torch.float64)
    results = rollout(make(n_envs=2 * len(start)), torch.cat([start + nudges, start - nudges]))
    expected = numbers(results[: len(start)] - results[len(start) :]).T / (2 * step)
    inputs = start.repeat(len(expected), 1).requires_grad_()
    rollout(make(n_envs=len(expected), requires_grad=True), inputs).diagonal().sum().backward()
    assert np.abs(expected).max() > 1e-3
    errors = np.linalg.norm(numbers(inputs.grad) - expected, axis=1) / (floor + np.linalg.norm(expected, axis=1))
    print(f"error {errors.max():.1e}")
    assert errors.max() <= rel, errors


def throw(position, turn, velocity, steps):
    """Inputs: friction, and changes of the position, the orientation and both velocities."""

    def rollout(sim, inputs):
        body = sim["body"]
        body.set_friction(inputs[:, 0])
        body.set_pose(inputs[:, 1:4] + torch.tensor(position), inputs[:, 4:8] + torch.tensor(turn))
        body.set_velocity(inputs[:, 8:11] + torch.tensor(velocity), inputs[:, 11:])
        impulse = 0
        for _ in range(steps):
            sim.step()
            impulse = impulse + torch.cat([body.contact_force(), sim["base"].contact_torque()], 1) * sim.scene.dt
        return torch.cat([body.position, body.angular_velocity, impulse], 1)

    return rollout


@pytest.mark.f64
@pytest.mark.parametrize("other", ["plane", "box", "sphere", "cylinder", "capsule", "rock"])
@pytest.mark.parametrize("own", ["box", "sphere", "cylinder", "capsule", "rock"])
def test_gradients_through_a_glancing_blow(shapes, own, other):
    base = (
        (PLANE, ((0, 0, 0.02), UPRIGHT)) if other == "plane" else (shapes[other][0], ((0, 0, 0), [0.8, 0.5, 0.3, 0.1]))
    )
    rollout = throw([0.004, -0.007, 0.105], [0.7, -0.2, 0.5, 0.4], [0.05, 0.02, -0.4], 22)
    # In these two the rollout itself is noisy, so the difference's error grows as its step shrinks.
    noisy = {("cylinder", "box"): {"rel": 5e-3}, ("cylinder", "capsule"): {"rel": 2e-2, "step": 1e-5}}
    tolerance = noisy.get((own, other), {"rel": 5e-5 if other in ("plane", "box", "cylinder") else 6e-6})
    compare_with_differences(
        lambda **options: one_body(shapes[own][0], *base, **options)[0], rollout, [0.2] + [0.0] * 13, **tolerance
    )


@pytest.mark.slow
@pytest.mark.f64
@pytest.mark.parametrize("substeps", [1, 3])
def test_gradients_of_a_box_that_slides_and_spins_across_an_edge(substeps):
    def make(**options):
        return one_body(box(0.1, 0.08, 0.04), box(0.3), ((-0.15, 0, -0.15), UPRIGHT), substeps=substeps, **options)[0]

    rollout = throw([-0.06, 0, 0.021], [1, 0, 0, 0.2], [0.6, 0.2, 0], 30)
    compare_with_differences(make, rollout, [0.3] + [0.0] * 12 + [3.0], rel=3e-5)


@pytest.mark.parametrize(
    "precision", [pytest.param("f64", marks=pytest.mark.f64), pytest.param("f32", marks=pytest.mark.slow)]
)
def test_the_gradient_of_a_sliding_distance_is_the_known_one(precision):
    sim, body = one_body(box(0.1), requires_grad=True)
    friction, velocity = torch.tensor(0.4, requires_grad=True), torch.tensor([2.0, 0, 0], requires_grad=True)
    body.set_pose([0, 0, 0.05 - 1e-6])
    body.set_friction(friction)
    body.set_velocity(velocity)
    sim.step(150)
    body.position[0, 0].backward()  # v² / 2μg
    assert float(friction.grad) == pytest.approx(-(2.0**2) / (2 * 0.4**2 * G), rel=0.02)
    assert float(velocity.grad[0]) == pytest.approx(2.0 / (0.4 * G), rel=0.02)


@pytest.mark.slow
@pytest.mark.f64
def test_gradients_of_an_arm_that_pushes_a_box(tmp_path):
    arm = robot(
        tmp_path,
        """<body pos="0 0 0.03"><joint name="turn" axis="0 0 1"/><geom size="0.01"/>
          <body name="tip"><joint name="reach" type="slide" axis="1 0 0"/>
            <geom size="0.02" pos="0.2 0 0"/></body></body>""",
        gains={"kp": [2, 200], "kv": [0.1, 5]},
    )
    entities = {
        "ground": rigid(PLANE, fixed=True, friction=0),
        "box": rigid(box(0.08), (0.265, 0.01, 0.0401)),
        "arm": arm,
    }

    def rollout(sim, inputs):
        sim["arm"].control(position=inputs[:, :1], joints=["turn"])
        sim["arm"].control(force=inputs[:, 1:2], joints=["reach"])
        sim["box"].set_friction(inputs[:, 2])
        sim["arm"].set_friction(inputs[:, 3])
        sim.step(40)
        return torch.cat(
            [sim["box"].position[:, :2], sim["box"].orientation[:, 3:], sim["arm"].contact_force("tip")], 1
        )

    start = [0.1, 2.0, 0.2, 0.3]  # The vertical force hardly depends on these, so its difference needs a high floor.
    compare_with_differences(lambda **options: build(entities, **options), rollout, start, 1e-6, floor=6, step=1e-5)
