"""Touch maps: case H1, and H4's gradient through a reading."""

import math

import pytest
import torch
from cloth_cases import cable, sheet
from gradient_cases import compare, weighted
from scenery import G, box, check, rigid, robot, scene, slow, soft

import pliant

TOP, SIDE, PLACE = 0.02, 0.03, (0.013, -0.007)  # the pad's height, and the cube's side and place [m]
WEIGHT = 1000 * SIDE**3 * G
PAD = {"type": "touch", "attach": "table", "position": [0, 0, 0.01], "size": [0.1, 0.1], "resolution": [10, 10]}


def on_pad(thing, friction=0.5, table=None, sensors=None, **more):
    table = rigid(box(0.1, 0.1, 0.02), [0, 0, 0.01], friction=friction, **({"fixed": True} if table is None else table))
    given = {"entities": {"table": table, "cube": thing}, "sensors": {"pad": PAD} | (sensors or {}), **more}
    return pliant.Scene.from_dict({"dt": 2e-3, **given}) if thing["type"] != "soft" else scene(cell=0.008, **given)


def cube(kind, place=PLACE, **more):
    position = [*place, TOP + SIDE / 2]
    return soft(box(SIDE), position, "silicone", **more) if kind == "soft" else rigid(box(SIDE), position, **more)


def mean_reading(sim, settle, steps, name="pad"):
    sim.step(settle)
    return sum((sim.step(), sim.sense(name)[0].double().cpu())[1] for _ in range(steps)) / steps


def center_of_pressure(reading, size=0.1):
    axes = [((torch.arange(n) + 0.5) / n - 0.5) * size for n in reading.shape[:2]]
    load = reading[..., 2] / reading[..., 2].sum()
    return [float(load.sum(1) @ axes[0].double()), float(load.sum(0) @ axes[1].double())]


@pytest.mark.parametrize(
    "kind, schedule", [("rigid", "auto"), slow("soft", "per_environment"), slow("soft", "chunked")]
)
def test_h1_a_pad_reads_a_cubes_weight_where_it_lies(kind, schedule):
    sim = on_pad(cube(kind)).build(schedule=schedule)
    reading = mean_reading(sim, 100, 50)
    weight = float(sim["cube"].masses.sum()) * G
    check(f"H1 {kind}: cells over weight", -reading[..., 2].sum() / weight, 1, rel=0.03)
    check(f"H1 {kind}: centre of pressure, mm off", 1e3 * math.dist(center_of_pressure(reading), PLACE), 0, abs=2)
    assert -reading[6, 4, 2] / 0.01**2 == pytest.approx(weight / SIDE**2, rel=0.3), "the middle bears its share"
    assert not reading[:4].any() and not reading[:, 7:].any()
    torch.testing.assert_close(sim.sense("pad").sum((1, 2)), sim["table"].contact_force(), rtol=0, atol=1e-4 * weight)


@pytest.mark.parametrize("kind", ["rigid", slow("soft")])
def test_h1_shear_reads_coulombs_friction_while_a_cube_slides(kind):
    sliding = cube(kind, (-0.03, 0), velocity=[0.4, 0.3, 0], friction=0.3)
    force = mean_reading(on_pad(sliding, friction=0.3).build(), 15, 25).sum((0, 1))
    check(f"H1 {kind}: shear over load", force[:2].norm() / -force[2], 0.3, rel=0.03)
    assert force[0] / force[1] == pytest.approx(4 / 3, rel=0.03) and force[0] > 0


def test_a_pad_reads_in_its_own_frame_and_only_what_is_on_it():
    quarter = [math.sqrt(0.5), 0, 0, math.sqrt(0.5)]
    sensors = {
        "turned": PAD | {"orientation": quarter, "resolution": [5, 20]},
        "under": PAD | {"orientation": [0, 1, 0, 0]},
        "shallow": PAD | {"position": [0, 0, 0], "depth": 0.005},
        "small": PAD | {"position": [*PLACE, 0.01], "size": [0.01, 0.015], "resolution": [4, 4]},
    }
    sim = on_pad(cube("rigid"), sensors=sensors).build()
    assert center_of_pressure(mean_reading(sim, 5, 1, "turned")) == pytest.approx([PLACE[1], -PLACE[0]], abs=1e-5)
    assert not sim.sense("under").any() and not sim.sense("shallow").any()
    assert -float(sim.sense("small")[..., 2].sum()) == pytest.approx(WEIGHT * 0.01 * 0.015 / SIDE**2, rel=0.01)


@pytest.mark.parametrize(
    "thing",
    [
        cube("rigid", (0.04, 0.042), orientation=[0.98, 0, 0, 0.2]),
        rigid(box(0.2, 0.2, 0.02), [0.03, -0.01, 0.03]),
        rigid({"type": "sphere", "radius": 0.01}, [0.021, 0.034, 0.03]),
        rigid({"type": "capsule", "radius": 0.01, "height": 0.04}, [0.01, 0.02, 0.03], orientation=[1, 1, 0, 0]),
    ],
    ids=["over a corner", "larger than the pad", "on a point", "on a line"],
)
def test_a_pad_that_covers_a_face_loses_no_force(thing):
    sim = on_pad(thing).build()
    reading = mean_reading(sim, 10, 1)
    assert reading.sum((0, 1)).tolist() == pytest.approx([0, 0, -sim["cube"].mass * G], abs=2e-3 * sim["cube"].mass * G)
    assert center_of_pressure(reading) == pytest.approx(thing["position"][:2], abs=1e-3)
    assert (reading[..., 2] <= 0).all()


def test_shear_swirls_under_a_spinning_cube_and_a_pad_feels_its_own_body_rest():
    sole = PAD | {"attach": "cube", "orientation": [0, 1, 0, 0], "size": [SIDE, SIDE]}
    sim = on_pad(cube("rigid", (0, 0), angular_velocity=[0, 0, 30]), sensors={"sole": sole}).build()
    reading, arms = mean_reading(sim, 3, 1), (torch.arange(10.0).double() - 4.5) * 0.01
    torque = reading[..., 1].sum(1) @ arms - reading[..., 0].sum(0) @ arms
    assert float(torque) == pytest.approx(float(sim["table"].contact_torque()[0, 2]), rel=0.02) and torque > 1e-3
    assert float(sim.sense("sole")[..., 2].sum()) == pytest.approx(-WEIGHT, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["per_environment", "chunked"])
def test_h1_a_pad_reads_a_cloths_weight_and_its_friction(schedule):
    sim = on_pad(sheet([0.05, 0.04], 0.005, position=[*PLACE, TOP + 3e-4]), friction=0.3).build(schedule=schedule)
    reading, weight = mean_reading(sim, 30, 10), 0.15 * 0.05 * 0.04 * G
    check("H1 cloth: cells over weight", -reading[..., 2].sum() / weight, 1, rel=0.03)
    check("H1 cloth: centre of pressure, mm off", 1e3 * math.dist(center_of_pressure(reading), PLACE), 0, abs=2)
    assert -reading[6, 4, 2] / 0.01**2 == pytest.approx(0.15 * G, rel=0.05)
    sim["cube"].set_velocities([-0.2, 0, 0])
    force = mean_reading(sim, 5, 10).sum((0, 1))
    check("H1 cloth: shear over load", force[0] / force[2], 0.3, rel=0.03)


@pytest.mark.slow
def test_a_moving_pad_feels_a_cable_that_hangs_over_its_edges(tmp_path):
    sim = on_a_spring(tmp_path, cable([[-0.083, 0.01, TOP + 0.002], [0.083, 0.01, TOP + 0.002]])).build()
    sim.step(40)
    force = sim["scales"].contact_force("tray")
    torch.testing.assert_close(sim.sense("pad").sum((1, 2)), force, rtol=0, atol=2e-3 * float(force.norm()))
    assert force[0, 2] < -0.01 and (sim.sense("pad")[0, [0, 9], :, 2].sum() < 0.5 * force[0, 2])


def on_a_spring(folder, thing, **more):
    """The pad is on a link that moves, and is named through a site."""
    body = """<body name="tray" pos="0 0 0.01"><joint type="slide" axis="0 0 1" stiffness="400" damping="3"/>
        <geom type="box" size="0.05 0.05 0.01" mass="0.02"/><site name="top" pos="0 0 0.01"/></body>"""
    entities = {"scales": robot(folder, body, friction=0.4, gravity_compensation=True), "cube": thing}
    sensors = {"pad": PAD | {"attach": "scales.top", "position": [0, 0, 0], "delay": more.pop("delay", 0)}}
    if thing["type"] != "soft":
        return pliant.Scene.from_dict({"dt": 2e-3, "entities": entities, "sensors": sensors})
    return scene(entities, lower=(-0.1, -0.1, -0.02), sensors=sensors, **more)


@pytest.mark.slow
@pytest.mark.parametrize("material, speed", [("silicone", 0), ("dough", 3), ("dry_sand", 1), ("water", 0)])
def test_a_moving_pad_feels_all_that_its_link_does(tmp_path, material, speed):
    thing = soft(box(SIDE), [0.004, 0.002, TOP + SIDE / 2], material, velocity=[0, 0, -speed])
    sim = on_a_spring(tmp_path, thing).build()
    for _ in range(6):
        sim.step()
        force = sim["scales"].contact_force("tray")
        torch.testing.assert_close(sim.sense("pad").sum((1, 2)), force, rtol=0, atol=2e-3 * float(force.norm()))
    assert force[0, 2] < -0.01


@pytest.mark.f64
@pytest.mark.parametrize("kind", [slow("rigid"), slow("soft"), slow("water"), slow("cloth")])
def test_h4_the_gradient_through_a_touch_reading(tmp_path, kind):
    thing = cube("rigid", orientation=[0.98, 0, 0, 0.2], friction=0.4) if kind == "rigid" else cube("soft")
    thing |= {"material": "water"} if kind == "water" else {}
    thing = sheet([0.03, 0.02], 0.005, position=[*PLACE, TOP + 3e-4]) if kind == "cloth" else thing
    sim = on_a_spring(tmp_path, thing, substeps=40, delay=3e-3).build(2, requires_grad=True)

    def loss(velocity, mass):
        sim["scales"].set_mass(mass, "tray")
        if kind == "rigid":
            sim["cube"].set_velocity(velocity, velocity.flip(1) * 20)
        else:
            sim["cube"].set_velocities(velocity[:, None])
        sim.step(4)
        return weighted(sim.sense("pad"))

    inputs = {"velocity": [[0.3, 0.1, -0.1], [-0.2, 0.25, -0.05]], "mass": [0.02, 0.03]}
    step = 2e-4 if kind == "cloth" else 1e-6  # a shorter one would measure where cloth's solve stops
    assert all(gradient.all() for gradient in compare(sim, loss, inputs, rel=1e-4, gpu_rel=1e-2, step=step).values())
