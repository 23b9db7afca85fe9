"""Case H2: IMUs, force-torque sensors and rays, from a scene and from a robot's file."""

import math

import mujoco
import numpy as np
import pytest
import torch
from cloth_cases import cable, sheet
from gradient_cases import compare, weighted
from scenery import G, box, check, rigid, robot, scene, soft

import pliant

ARM = """
<geom type="plane" size="0 0 1" pos="0 0 -1.2"/>
<geom type="box" size="0.3 0.2 0.1" pos="0.9 0 -0.9" euler="0.2 0.3 0.4"/>
<body name="upper" gravcomp="0.3"><joint axis="0 1 0" damping="0.05"/><site name="shoulder" pos="0.02 0 0"/>
  <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
  <body name="fore" pos="0.3 0 0"><joint axis="0 0.6 0.8" armature="0.01"/>
    <geom type="box" size="0.1 0.02 0.03" pos="0.14 0.01 0"/><site name="tip" pos="0.2 0.02 0.01" euler="0.3 2.2 0.5"/>
    <body name="hand" pos="0.25 0 0"><joint type="ball"/><geom size="0.03" pos="0.04 0 0.01"/></body>
  </body>
</body>"""
KINDS = ("accelerometer", "gyro", "force", "torque", "rangefinder")
PRESENT = ("gyro", "rangefinder")
SENSORS = "".join(f'<{kind} name="{kind}" site="tip"/>' for kind in KINDS)
SENSORS = f"""<sensor>{SENSORS}<force name="base" site="shoulder" cutoff="8"/>
    <framepos name="place" objtype="site" objname="tip"/></sensor>"""


def swinging(folder, dt=5e-3):
    kinds = {"imu": "imu", "wrist": "force_torque", "range": "rays"}
    sensors = {name: {"type": kind, "attach": "arm.tip"} for name, kind in kinds.items()}
    return pliant.Scene.from_dict({"dt": dt, "entities": {"arm": robot(folder, ARM, SENSORS)}, "sensors": sensors})


def twin(described, name="arm"):
    model = mujoco.MjModel.from_xml_path(described.entities[name].model)
    model.opt.timestep = described.dt
    return model, mujoco.MjData(model)


def worst_errors(sim, model, data, names, steps):
    """Each relative to the largest reading. A step leaves MuJoCo's gyro and rangefinder as they were at its start."""
    ours, theirs = {name: [] for name in names}, {name: [] for name in names}
    for _ in range(steps):
        sim.step()
        mujoco.mj_step(model, data)
        for name in sorted(names, key=lambda name: name in PRESENT):
            if name in PRESENT:
                mujoco.mj_forward(model, data)
            ours[name].append(sim.sense(f"arm.{name}")[0].tolist())
            theirs[name].append(data.sensor(name).data.copy())
    return {name: np.abs(np.subtract(ours[name], theirs[name])).max() / np.abs(theirs[name]).max() for name in names}


@pytest.mark.slow
def test_h2_sensors_on_a_swinging_arm_equal_mujocos(tmp_path):
    described = swinging(tmp_path)
    sim, (model, data) = described.build(), twin(described)
    sim["arm"].set_external_force([0.3, 0, 0.5], [0, 0.01, 0], "hand")
    data.xfrc_applied[model.body("hand").id] = [0.3, 0, 0.5, 0, 0.01, 0]
    for name, error in worst_errors(sim, model, data, [*KINDS, "base"], 100).items():
        check(f"H2 {name}: error over the largest reading", error, 0, abs=0.01)
    assert torch.equal(sim.sense("imu"), torch.cat([sim.sense("accelerometer"), sim.sense("gyro")], 1))
    assert torch.equal(sim.sense("wrist"), torch.cat([sim.sense("force"), sim.sense("torque")], 1))
    assert sim.sense("range").item() == (sim.sense("rangefinder").item() if sim.sense("rangefinder") > 0 else 100)
    with pytest.raises(pliant.InputError, match="'arm.place' is a framepos that pliant does not read"):
        sim.sense("arm.place")


@pytest.mark.slow
@pytest.mark.parametrize("tie", ['<connect body1="bar" anchor="0.4 0 0"/>', '<weld body1="bar"/>'])
def test_a_force_sensor_feels_the_pull_of_a_closed_loop(tmp_path, tie):
    bar = """<body name="bar"><joint axis="0 1 0"/><geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
        <site name="hinge"/></body>""".replace("<joint", '<joint type="slide" axis="0 0 1" stiffness="1"/><joint')
    stiff = tie.replace("/>", ' solref="0.002 1" solimp="0.999 0.999 0.001"/>')
    more = f'<equality>{stiff}</equality><sensor><force name="force" site="hinge"/></sensor>'
    bar = bar if "weld" in tie else bar.replace('<joint type="slide" axis="0 0 1" stiffness="1"/>', "")
    described = pliant.Scene.from_dict({"dt": 5e-4, "entities": {"arm": robot(tmp_path, bar, more)}})
    sim, (model, data) = described.build(), twin(described)
    sim.step(100)
    mujoco.mj_step(model, data, 100)
    weight = model.body("bar").mass[0] * G
    assert sim.sense("force")[0].tolist() == pytest.approx(data.sensor("force").data, abs=0.01 * weight)
    assert sim.sense("force")[0, 2] < 0.7 * weight


@pytest.mark.slow
def test_a_files_touch_sensor_reads_the_force_within_its_site(tmp_path):
    foot = """<geom type="plane" size="0 0 1"/><body name="leg" pos="0 0 0.02"><freejoint/>
        <geom size="0.02" pos="0.1 0 0" mass="1"/><geom size="0.02" pos="-0.1 0 0" mass="3"/>
        <site name="toe" size="0.02" pos="0.1 0 0"/></body>"""
    described = pliant.Scene.from_dict(
        {"entities": {"arm": robot(tmp_path, foot, '<sensor><touch site="toe"/></sensor>')}}
    )
    sim = described.build()
    sim.step(20)
    assert sim.sensor_names == ["arm.sensor0"] and sim.sense("arm.sensor0").shape == (1, 1, 1, 3)
    assert sim.sense("arm.sensor0").flatten().tolist() == pytest.approx([0, 0, G], abs=0.01)


def test_rays_meet_every_kind_of_shape_where_mujocos_do(tmp_path):
    random = np.random.default_rng(0)
    geoms = '<geom type="plane" size="0 0 1" pos="0 0 -0.8" euler="0.1 0.1 0"/>'
    for kind in ["box", "sphere", "cylinder", "capsule", "mesh"] * 4:
        place, turn = (" ".join(map(str, random.uniform(-0.7, 0.7, n))) for n in (3, 4))
        shape = 'mesh="wedge"' if kind == "mesh" else 'size="0.1 0.15 0.07"'
        geoms += f'<geom type="{kind}" {shape} pos="{place}" quat="{turn}"/>'
    mesh = '<asset><mesh name="wedge" vertex="0 0 0  0.3 0 0  0 0.2 0  0 0 0.3  0.2 0.2 0.2"/></asset>'
    origins, directions = random.uniform(-0.7, 0.7, (2, 500, 3))
    directions[:30] = np.eye(3)[np.arange(30) % 3]
    rays = {"type": "rays", "origins": origins, "directions": directions, "max_distance": 3}
    described = pliant.Scene.from_dict({"entities": {"arm": robot(tmp_path, geoms, mesh)}, "sensors": {"lidar": rays}})
    model, data = twin(described)
    mujoco.mj_forward(model, data)
    pairs = zip(origins, directions / np.linalg.norm(directions, axis=1)[:, None], strict=True)
    expected = np.array([mujoco.mj_ray(model, data, *ray, None, 1, -1, np.zeros(1, np.int32)) for ray in pairs])
    expected[(expected < 0) | (expected > 3)] = 3
    assert described.build().sense("lidar")[0].tolist() == pytest.approx(expected, abs=2e-5)
    assert (expected < 0.5).sum() > 50


def test_a_height_scan_stays_level_and_sees_past_its_own_body():
    hill = {"type": "heightfield", "size": [2, 2], "heights": [[0, 0.1], [0.4, 0.5]]}
    drone = rigid(box(0.5), [0.1, 0, 1], fixed=True)
    scan = {"type": "height_scan", "attach": "drone", "size": [0.4, 0.6], "resolution": [2, 3]}
    entities = {"hill": rigid(hill, fixed=True), "drone": drone, "load": rigid(box(0.5), [0, 0, -0.3], attach="drone")}
    sim = pliant.Scene.from_dict({"entities": entities, "sensors": {"scan": scan}}).build(2)
    sim["drone"].set_pose(orientation=[1, 0.3, 0.3, 1], envs=1)  # a roll, and then a quarter turn
    along, across = torch.meshgrid(torch.tensor([-0.1, 0.1]), torch.tensor([-0.2, 0, 0.2]), indexing="ij")
    expected = [1 - (0.25 + 0.2 * (0.1 + x) + 0.05 * y) for x, y in ((along, across), (-across, along))]
    torch.testing.assert_close(sim.sense("scan").cpu().float(), torch.stack(expected), rtol=0, atol=1e-5)


def test_h2_rays_meet_soft_surfaces():
    entities = {
        "slab": soft(box(0.08, 0.08, 0.03), [0, 0, 0.015]),
        "ball": soft({"type": "sphere", "radius": 0.02}, [0, 0, 0.1]),
    }
    scan = {"type": "height_scan", "position": [0, 0, 0.2], "size": [0.078, 0.078], "resolution": [37, 37]}
    sensors = {
        "scan": scan | {"ignore": ["ball"]},
        "side": {"type": "rays", "origins": [[-0.1, 0, 0.1], [-0.1, 0, 0.06]], "directions": [[1, 0, 0]]},
    }
    sim = scene(entities, cell=0.008, sensors=sensors).build()
    check("H2 rays at a soft slab: worst error, mm", 1e3 * (sim.sense("scan") - 0.17).abs().max(), 0, abs=0.5)
    assert sim.sense("side")[0].tolist() == pytest.approx([0.08, 100], abs=1e-3)


def test_rays_meet_cloth_and_cables():
    entities = {
        "towel": sheet([0.2, 0.2], 0.008, position=[0, 0, 0.1]),
        "rope": cable([[-0.2, 0.05, 0.2], [0.2, 0.05, 0.2]], radius=0.005),
    }
    origins = [[0.0123, -0.07, 0.5], [0.096, 0.096, 0.5], [0.11, 0, 0.5], [0.15, 0.05, 0.5], [0.031, 0.053, 0.5]]
    sensors = {"rays": {"type": "rays", "origins": origins, "directions": [[0, 0, -1]], "max_distance": 1}}
    sim = pliant.Scene.from_dict({"entities": entities, "sensors": sensors}).build()
    assert sim.sense("rays")[0].tolist() == pytest.approx([0.39975, 0.39975, 1, 0.295, 0.296], abs=1e-5)


@pytest.mark.slow
def test_a_plate_weighs_its_load_and_a_kinematic_imu_feels_its_turning():
    entities = {
        "plate": rigid(box(0.2, 0.2, 0.02), fixed=True, mass=1),
        "load": rigid(box(0.04), [0.05, 0, 0.03], mass=2),
        "wand": rigid(box(0.01), [0, 0, 1], kinematic=True, velocity=[1, 0, 0]),
    }
    sensors = {"plate": {"type": "force_torque", "attach": "plate"}}
    sensors |= {name: {"type": "imu", "attach": name} for name in ("load", "wand")}
    sim = pliant.Scene.from_dict({"entities": entities, "sensors": sensors}).build()
    for step in range(10):
        sim["wand"].set_velocity([math.cos(step * 0.01), math.sin(step * 0.01), 0])
        sim.step()
    assert sim.sense("plate")[0].tolist() == pytest.approx([0, 0, 3 * G, 0, -0.1 * G, 0], abs=0.01)
    assert sim.sense("load")[0].tolist() == pytest.approx([0, 0, G, 0, 0, 0], abs=0.01)
    assert sim.sense("wand")[0, :3].tolist() == pytest.approx([-2 * math.sin(0.085), 2 * math.cos(0.085), G], abs=0.01)


@pytest.mark.f64
@pytest.mark.slow
def test_the_gradient_through_an_imu_and_a_force_sensor(tmp_path):
    sim = swinging(tmp_path).build(2, requires_grad=True)

    def loss(speeds, mass):
        sim["arm"].set_mass(mass, "hand")
        sim["arm"].set_joint_velocities(speeds)
        sim.step(5)
        return weighted(sim.sense("imu"), sim.sense("wrist"), sim.sense("arm.base"))

    compare(sim, loss, {"speeds": [[1, -2, 0.5, 1, 2], [0, 1, 3, 0, -1]], "mass": [0.1, 0.3]}, rel=1e-6)
