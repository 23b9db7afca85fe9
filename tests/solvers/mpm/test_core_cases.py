"""Cases A1 to A12, except A9, which is in test_robots.py."""

import math

import pytest
import torch
from scenery import ELASTIC, WATER, G, about_y, box, check, momentum, rigid, robot, scene, series, slow, soft

import pliant

WEIGHTLESS = [0, 0, 0]


@pytest.mark.parametrize("spacing", [0.004, 0.007])
@pytest.mark.parametrize(
    ("shape", "grams"),
    [
        (box(0.045), 91.125),
        ({"type": "sphere", "radius": 0.03}, 113.097),
        ({"type": "cylinder", "radius": 0.02, "height": 0.05}, 62.832),
        ({"type": "capsule", "radius": 0.02, "height": 0.05}, 96.342),
    ],
)
def test_a1_mass_is_exact(shape, grams, spacing):
    body = scene({"body": soft(shape, [0, 0, 0.1], spacing=spacing)}).build()["body"]
    check(f"A1 {shape['type']} [g]", body.masses.sum() * 1e3, grams, rel=1e-3)
    assert body.center_of_mass[0].tolist() == pytest.approx([0, 0, 0.1], abs=1e-6)


def test_a2_free_fall():
    sim = scene({"cube": soft(box(0.02), [0, 0, 0.18])}).build()
    sim.step(80)
    check("A2 fall [m]", 0.18 - sim["cube"].center_of_mass[0, 2], G * 0.16**2 / 2, rel=5e-3)


def test_a2_a_collision_conserves_momentum():
    heavy = soft(box(0.03), [-0.025, 0, 0.1], ELASTIC | {"density": 3000}, velocity=[0.5, 0, 0])
    sim = scene({"a": heavy, "b": soft(box(0.03), [0.02, 0.008, 0.1], velocity=[-0.3, 0.05, 0])}, gravity=WEIGHTLESS)
    sim = sim.build()
    before = momentum(sim["a"]) + momentum(sim["b"])
    sim.step(35)
    assert sim["b"].velocities[0, :, 0].mean() > 0.2
    check("A2 momentum error", (momentum(sim["a"]) + momentum(sim["b"]) - before).norm() / before.norm(), 0, abs=1e-4)


def test_a2_a_spinning_block_keeps_its_angular_momentum():
    sim = scene({"cube": soft(box(0.04), [0, 0, 0.1], angular_velocity=[0, 0, 10])}, gravity=WEIGHTLESS).build()

    def spin():
        return torch.cross(sim["cube"].positions, sim["cube"].velocities, dim=-1)[0, :, 2].sum()

    before = spin()
    sim.step(314)
    check("A2 angular momentum after a turn", spin() / before, 1, rel=0.01)


def test_writing_velocities_back_changes_nothing_and_one_velocity_stops_a_spin():
    sim = scene({"cube": soft(box(0.04), [0, 0, 0.1], angular_velocity=[0, 0, 10])}, gravity=WEIGHTLESS).build(3)
    cube = sim["cube"]
    cube.set_velocities(0, envs=[-1])
    for _ in range(20):
        cube.set_velocities(cube.velocities[1], envs=[1])
        sim.step()
    assert torch.equal(cube.positions[0], cube.positions[1])
    assert cube.velocities[0].abs().max() > 0.1 and cube.velocities[2].abs().max() < 1e-4


@pytest.mark.parametrize("size", [(0.04, 0.03, 0.02), (0.04, 0.005, 0.005), (0.005,)])
def test_a_spin_that_is_set_lasts_as_one_from_the_scene_does(size):
    def build(**more):
        return scene({"a": soft(box(*size), [0, 0, 0.1], **more)}, gravity=WEIGHTLESS).build(2)

    spin = [0, -4, 10] if len(size) > 1 else [0, 0, 0]  # one particle has no spin to set
    given, set_ = build(angular_velocity=spin), build()
    set_["a"].set_velocities(given["a"].velocities[0], envs=[1])
    given.step(20)
    set_.step(20)
    torch.testing.assert_close(set_["a"].velocities[1], given["a"].velocities[1], rtol=0, atol=1e-4)
    assert set_["a"].velocities[0].abs().max() < 1e-5


@pytest.mark.parametrize(("face", "cell"), [("z-", 0.01), ("x+", 0.007), ("x+", 0.0096), ("z-", 0.02)])
def test_a3_a_column_swings_about_its_sink(face, cell):
    axis, inward = (2, 1) if face == "z-" else (0, -1)
    size, position, gravity = [0.02] * 3, [0, 0, 0.05], [0, 0, 0]
    size[axis], position[axis], gravity[axis] = 0.1, 0.05, -G * inward
    column = soft(box(*size), position, ELASTIC | {"poisson_ratio": 0})
    sim = scene({"column": column}, cell=cell, walls={face: "sticky"}, gravity=gravity, dt=1e-3).build()
    sink = inward * (0.05 - series(sim, 230, lambda: sim["column"].center_of_mass[0, axis]))
    rising = ((sink[:-1] < sink[:200].mean()) & (sink[1:] >= sink[:200].mean())).nonzero()[:, 0]
    check("A3 sink [mm]", sink[rising[0] : rising[5]].mean() * 1e3, 0.327, rel=0.1)
    check("A3 period [ms]", (rising[5] - rising[0]) / 5, 40, rel=0.1)


def test_a4_a_stiff_cube_stays_whole_and_gains_no_energy():
    entities = {"cube": soft(box(0.03), [0, 0, 0.05], ELASTIC | {"youngs_modulus": 1e7})}
    sim = scene(entities).build()
    cube = sim["cube"]
    spread = cube.positions.std(1).norm()
    energy = series(sim, 200, lambda: (cube.velocities.square().sum(2) / 2 + G * cube.positions[..., 2]).mean())
    check("A4 greatest energy over the first", (energy.max() / (G * 0.05)).clamp(min=1), 1, abs=1e-3)
    assert float(cube.positions.std(1).norm()) == pytest.approx(float(spread), rel=0.01)
    with pytest.raises(pliant.InputError, match="at least 26 substeps"):
        scene(entities, substeps=1)
    scene(entities, substeps=26).build().step(60)


@pytest.mark.parametrize("material", [ELASTIC, slow(ELASTIC | {"type": "neo_hookean"}), WATER], ids=lambda m: m["type"])
def test_a5_no_wall_lets_a_fast_block_out(material):
    directions = torch.cat([torch.eye(3), -torch.eye(3), torch.tensor([[1.0, -1, 1]]) / 3**0.5])
    lower, upper = (-0.06, -0.06, 0), (0.063, 0.057, 0.125)
    sim = scene({"cube": soft(box(0.04), [0, 0, 0.06], material)}, lower, upper).build(7)
    sim["cube"].set_velocities(20 * directions[:, None])
    positions = series(sim, 25, lambda: sim["cube"].positions)
    assert (positions >= torch.tensor(lower)).all() and (positions <= torch.tensor(upper)).all()
    assert not sim.failed.any() and sim["cube"].velocities.square().sum(2).mean(1).max() < 20**2


@pytest.mark.parametrize("tilted", ["plane", "gravity"])
def test_a6_an_incline(tilted):
    degrees = 30 * (tilted == "plane")
    down, up = (
        torch.tensor([math.cos(a), 0, -math.sin(a)]) for a in (math.radians(degrees), math.radians(degrees - 90))
    )
    entities = {
        "slope": rigid({"type": "plane"}, [-0.05, 0, 0.123], orientation=about_y(degrees), fixed=True),
        "block": soft(
            box(0.04, 0.04, 0.02), (torch.tensor([-0.05, 0, 0.123]) + up * 0.01).tolist(), orientation=about_y(degrees)
        ),
    }
    sim = scene(entities, upper=(0.2, 0.1, 0.2), gravity=(G * (0.5 * down - 0.75**0.5 * up)).tolist()).build(2)
    sim["slope"].set_friction([0.3, 0.7])
    start = sim["block"].center_of_mass
    speed = series(sim, 175, lambda: sim["block"].velocities.mean(1)) @ down
    check("A6 sliding [m/s²]", (speed[150:, 0].mean() - speed[25:50, 0].mean()) / 0.25, 2.356, rel=0.05)
    check("A6 creep [mm]", (sim["block"].center_of_mass - start)[1].norm() * 1e3, 0, abs=1)


def test_a7_a_grip_holds_or_slides_by_coulomb(tmp_path):
    plates = "".join(
        f"""<body name="{name}" pos="{side * 0.025} 0 0.15"><joint name="{name}" type="slide" axis="{-side} 0 0"/>
            <geom type="box" size="0.005 0.04 0.15" mass="0.05"/></body>"""
        for name, side in (("left", -1), ("right", 1))
    )
    entities = {"plates": robot(tmp_path, plates, friction=0.5), "cube": soft(box(0.04), [0, 0, 0.27])}
    sim = scene(entities, upper=(0.1, 0.1, 0.3)).build(2)
    sim["plates"].control(force=[[1.3], [0.3]])
    speed = -series(sim, 125, lambda: sim["cube"].velocities[1, :, 2].mean())
    check("A7 sliding [m/s²]", (speed[100:].mean() - speed[:25].mean()) / 0.2, 5.12, rel=0.15)
    sim.step(375)
    check("A7 slip [mm]", (0.27 - sim["cube"].center_of_mass[0, 2]) * 1e3, 0, abs=2)


@pytest.mark.parametrize("held", ["fixed", slow("by a servo")])
def test_a8_a_link_reads_force_and_torque(tmp_path, held):
    joint = '<joint type="slide" axis="0 0 1"/>' * (held != "fixed")
    table = f'<body name="table" pos="0 0 0.043">{joint}<geom type="box" size="0.09 0.06 0.01" mass="0.1"/></body>'
    table = robot(tmp_path, table, gains={"kp": 1e4, "kv": 100})
    sim = scene({"arm": table, "cube": soft(box(0.06), [0.03, 0, 0.083])}).build()
    sim["arm"].control(position=0.0)
    sim.step(100)
    wrench = series(
        sim, 150, lambda: torch.cat([sim["arm"].contact_force("table"), sim["arm"].contact_torque("table")], 1)
    )
    check("A8 force [N]", -wrench[:, 0, 2].mean(), 2.119, rel=0.03)
    check("A8 torque [N·m]", wrench[:, 0, 4].mean(), 0.0636, rel=0.03)


@pytest.mark.parametrize("grams", [0.1, 15, 500])
def test_contact_conserves_momentum_however_light_the_link(grams):
    ball = rigid({"type": "sphere", "radius": 0.015}, [0.04, 0.005, 0.1], mass=grams / 1e3, velocity=[-0.3, 0, 0])
    sim = scene({"cube": soft(box(0.04), [0, 0, 0.1], velocity=[0.3, 0, 0]), "ball": ball}, gravity=WEIGHTLESS).build()
    before, speed = momentum(sim["cube"]), sim["ball"].velocity
    impulse = series(sim, 40, sim["ball"].contact_force).sum(0) * 2e-3
    gained = (sim["ball"].velocity - speed) * grams / 1e3
    assert 0.05 < sim["ball"].velocity[0, 0] + 0.3 < 1.3
    torch.testing.assert_close(gained.cpu(), impulse, rtol=0, atol=2e-6)
    torch.testing.assert_close((before - momentum(sim["cube"])).float(), gained, rtol=0, atol=2e-6)


@pytest.mark.parametrize("fault", ["NaN or infinite", "outside the domain"])
def test_a10_one_bad_environment_leaves_the_others_alone(fault):
    description = scene({"cube": soft(box(0.03), [0, 0, 0.02])})
    clean, flagged, raising = description.build(4), description.build(4, on_failure="flag"), description.build(4)
    for sim in (clean, flagged, raising):
        sim.step(5)
    for sim in (flagged, raising):
        positions = sim["cube"].positions
        positions[2, 17, 1] = torch.nan if "NaN" in fault else 1e9
        sim["cube"].set_positions(positions)
    clean.step(20)
    flagged.step(20)
    assert flagged.failed.tolist() == [False, False, True, False] and flagged.time[2] < flagged.time[0]
    assert torch.equal(flagged["cube"].positions[[0, 1, 3]], clean["cube"].positions[[0, 1, 3]])
    with pytest.raises(pliant.SimulationError, match=f"environment 2 .*{fault}"):
        raising.step(10)
    flagged.reset([2])
    flagged.step(25)
    assert torch.equal(flagged["cube"].positions[2], clean["cube"].positions[2])


def test_a11_runs_repeat_to_the_bit_in_any_batch():
    ends = []
    for n_envs in (3, 3, 1):
        sim = pliant.scenes.load("grasp").build(n_envs)
        sim.step(50)
        ends.append(torch.cat([sim["cube"].positions[-1].flatten(), sim["arm"].contact_force("left_finger")[-1]]))
    assert ends[0][-3:].any() and torch.equal(ends[0], ends[1]) and torch.equal(ends[0], ends[2])


def test_a12_a_thin_plate_holds_a_dropped_cube():
    plate = rigid(box(0.18, 0.18, 0.002), [0, 0, 0.05], fixed=True)
    sim = scene({"plate": plate, "cube": soft(box(0.04), [0, 0, 0.1])}, cell=0.008).build(4)
    heights = torch.tensor([0.048, 0.05, 0.053, 0.05], device=sim.device)
    sim["plate"].set_pose(heights[:, None] * torch.tensor([0, 0, 1], device=sim.device))
    sim["cube"].set_velocities([0, 0, -5], envs=[3])
    lowest = series(sim, 500, lambda: sim["cube"].positions[..., 2].amin(1) - heights)
    assert lowest.min() > 0.001
    for force in series(sim, 250, sim["plate"].contact_force)[:, :3, 2].mean(0):
        check("A12 force [N]", -force, 0.628, rel=0.03)
