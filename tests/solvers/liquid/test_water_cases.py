"""Cases E1 to E6, E14 and E15, each at two cell sizes; and the earlier ones with liquid, B2 to B4 and B8."""

import math

import pytest
import trimesh
import water_cases as cases
from scenery import G, box, check, miss, rigid, scene, series, slow, soft


@pytest.mark.parametrize(
    ("cell", "along", "schedule"), [(0.008, 0, "per_environment"), (0.008, 1, "chunked"), (0.005, 0, "per_environment")]
)
def test_e1_a_tank_sloshes_at_its_period_about_a_level_surface(cell, along, schedule):
    times, shift = cases.slosh(cell, along, schedule)
    check("E1 period [s]", cases.period_of(times, shift - 1), cases.slosh_period(), abs=0.02)
    check("E1 shift", shift[-75:].mean(), 1, abs=0.1)


@pytest.mark.parametrize(("cell", "offset"), [(0.008, 0), slow(0.008, 0.003), slow(0.005, 0)])
def test_e2_a_block_floats_at_its_draught_and_so_does_a_cork(cell, offset):
    for density, draught in zip((500, 100), cases.draughts(cell, (500, 100), offset), strict=True):
        check("E2 draught [mm]", draught, 24 * density / 998, abs=1.2)


@pytest.mark.slow
@pytest.mark.parametrize("cell", [0.008, 0.005])
def test_e3_a_ball_sinks(cell):
    check("E3 time [s]", cases.sinking_time(cell), 0.136, rel=0.5)  # with an added mass and a drag coefficient of 0.5


@pytest.mark.slow
@pytest.mark.parametrize("cell", [0.008, 0.006, miss(0.005), 0.004])
def test_e4_a_slot_drains_by_torricellis_law(cell):
    check("E4 coefficient", cases.discharge_coefficient(cell, *cases.draining(cell)), 0.63, abs=0.1)


@pytest.mark.parametrize("cell", [0.008, slow(0.005)])
def test_e5_a_tap_fills_a_cup_to_the_poured_volume(cell):
    check("E5 volume", cases.filled_by_tap(cell), 1, abs=0.05)


@pytest.mark.parametrize(("cell", "seconds"), [(0.008, 1), slow(0.008, 12), slow(0.005, 12)])
def test_e6_shaken_water_keeps_its_level(tmp_path, cell, seconds):
    share, volume = cases.shaken(tmp_path, cell, seconds)
    check("E6 volume", volume, 1, abs=0.05)
    assert share == 1


@pytest.mark.slow
@pytest.mark.parametrize("cell", [0.005, 0.008])
def test_e14_a_steel_ball_sinks_in_honey_at_stokess_speed(cell):
    check("E14 speed [m/s]", *cases.speed_in_honey(cell), rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("cell", [0.008, 0.005])
def test_e15_water_keeps_its_volume_from_cup_to_cup(tmp_path, cell):
    share, volume = cases.decanted(tmp_path, cell)
    check("E15 volume", volume, 1, abs=0.05)
    check("E15 share", share, 1, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["solid", "shell"])
def test_b2_an_accelerating_cup_keeps_its_water(tmp_path, kind):
    cup = cases.cup(tmp_path, 0.03, 0.09, [0, 0, 0.012], kinematic=True) | {"friction": 0.5}
    if kind == "shell":
        outline = [(0, -0.0005), (0.0305, -0.0005), (0.0305, 0.09)]
        trimesh.creation.revolve(outline, sections=48).export(cup["shape"]["path"])
    water = soft({"type": "cylinder", "radius": 0.03, "height": 0.05}, [0, 0, 0.037], "water")
    script = [{"entity": "cup", "until": 1.2, "velocity": [2.4, 0, 0]}]
    sim = scene({"cup": cup, "water": water}, (-0.05, -0.05, 0), (1.6, 0.05, 0.12), 0.008, script=script).build()
    sim.step(50)
    inside = series(sim, 550, lambda: sim["water"].positions[0] - sim["cup"].position)
    kept = (inside[-1, :, :2].norm(dim=1) < 0.03) & (inside[-1, :, 2] > 0)
    check("B2 kept [mL]", kept.float().mean() * 141.37, 141.37, rel=1e-3)
    # A surface tilted by θ puts the centre of mass r² tan θ / 4h behind the axis.
    check("B2 tilt [°]", math.degrees(math.atan(-inside[..., 0].mean() * 4 * 0.05 / 0.03**2)), 11.5, abs=2)
    check("B2 depth [mm]", inside[-200:, :, 2].mean() * 2e3, 50, rel=0.04)


@pytest.mark.parametrize("tank", ["domain", slow("boxes")])
def test_b3_sloshing_water_keeps_its_volume(tank):
    entities = {"water": soft(box(0.06, 0.03, 0.1), [-0.03, 0, 0.05], "water")}
    lower, upper = (-0.06, -0.015, 0), (0.06, 0.015, 0.2)
    if tank == "boxes":
        lower, upper = (-0.083, -0.015, -0.016), (0.09, 0.015, 0.2)
        entities["floor"] = rigid(box(0.124, 0.1, 0.002), [0, 0, -0.001], fixed=True)
        entities |= {f"side{x}": rigid(box(0.002, 0.1, 0.2), [x, 0, 0.1], fixed=True) for x in (-0.061, 0.061)}
    sim = scene(entities, lower, upper, dt=5e-3).build()
    sim.step(900)
    # It still sloshes. Its centre of mass is at half its depth only as the surface passes through level.
    check("B3 depth [mm]", series(sim, 100, lambda: sim["water"].center_of_mass[0, 2]).min() * 2e3, 50, rel=0.03)


@pytest.mark.parametrize(("viscosity", "cell"), [(10, 0.0025), (1000, 0.0025), (10, 0.005)])
def test_b4_a_viscous_film_runs_down_a_slope_in_long_substeps(viscosity, cell):
    film = soft(box(0.3, 2 * cell, 0.02), [0, 0, 0.01], {"preset": "water", "density": 1000, "viscosity": viscosity})
    slope = [G * math.sin(math.radians(10)), 0, -G * math.cos(math.radians(10))]
    sim = scene({"film": film}, (-0.17, -cell, 0), (0.18, cell, 0.03), cell, {"z-": "sticky"}, gravity=slope).build()
    sim.step(50)
    x, v = sim["film"].positions[0], sim["film"].velocities[0]
    speed = v[(x[:, 0].abs() < 0.02) & (x[:, 2] > 0.02 - cell / 2), 0].mean()
    check("B4 surface speed [mm/s]", speed * 1e3, 341 / viscosity, rel=0.1)
    assert sim.info()["substeps"] == 1


@pytest.mark.parametrize("density", [500, 100])
def test_b8_a_slab_floats_at_its_depth(density):
    slab = rigid(box(0.08, 0.08, 0.02), [0.002, 0, 0.04], density=density)
    entities = {"water": soft(box(0.14, 0.14, 0.03), [0, 0, 0.015], "water"), "slab": slab}
    sim = scene(entities, (-0.07, -0.07, 0), (0.07, 0.07, 0.1), dt=5e-3).build()
    sim.step(140)
    height = series(sim, 100, lambda: sim["slab"].position[0, 2])
    draught = (0.03 - (height.mean() - 0.01)) / (1 - (0.08 / 0.14) ** 2)  # the level rises as it sinks
    check("B8 submerged", draught / 0.02, density / 1000, abs=0.05)
    assert height.std() < 1e-3 and sim["slab"].velocity.norm() < 0.02


@pytest.mark.slow
def test_water_rests_in_a_shell_of_the_default_thickness_which_bears_its_weight(tmp_path):
    ball = trimesh.creation.icosphere(3, 0.07)
    trimesh.Trimesh(ball.vertices, ball.faces[ball.triangles_center[:, 2] < 0]).export(path := tmp_path / "bowl.stl")
    bowl = rigid({"type": "mesh", "path": str(path), "centered": False}, [0.002, 0.003, 0.1], fixed=True)
    water = soft({"type": "sphere", "radius": 0.04}, [0.002, 0.003, 0.074], "water")
    sim = cases.tank([0.18, 0.18, 0.15], 0.01, {"bowl": bowl, "water": water}).build()
    for _ in range(40):  # which calms it
        sim.step(4)
        sim["water"].set_velocities(0.7 * sim["water"].velocities)
    sim.step(60)
    force = series(sim, 20, sim["bowl"].contact_force)[:, 0, 2].mean()
    check("the bowl's load", -force / (sim["water"].masses.sum().item() * G), 1, abs=0.05)
    assert sim["water"].velocities.square().sum(2).mean().sqrt() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("shape", [{"type": "sphere"}, {"type": "cylinder", "height": 0.06}], ids=["ball", "log"])
def test_a_round_float_does_not_spin_itself(shape):
    lying = rigid(shape | {"radius": 0.02}, [0.003, 0.002, 0.071], orientation=[1, 1, 0, 0], density=500)
    sim = cases.tank([0.1, 0.1, 0.12], 0.01, {"water": cases.pool(0.1, 0.05), "float": lying}).build()
    sim.step(800)
    check("spin [rad/s]", sim["float"].angular_velocity[0, 1], 0, abs=0.2)
