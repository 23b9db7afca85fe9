"""The cases G1 to G7, and others with a known answer. `cloth_cases` has the scenes."""

import math

import cloth_cases as cases
import numpy as np
import pytest
from cloth_cases import TABLE, TOWEL, ball, box, build, cable, crossings, points, run, sheet
from scenery import check, robot, series

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("material", [cases.RUBBER, "rope"], ids=["rubber", "rope"])
def test_g1_a_slack_cable_hangs_as_a_catenary(material):
    check("G1 sag", cases.catenary(material=material), 1, rel=0.03)


@pytest.mark.parametrize("keys", [{}, {"along": 1}, {"offset": 0.002}, {"spacing": 0.0025}], ids=str)
def test_g2_a_clamped_strip_bends_under_its_weight(keys):
    check("G2 strip", cases.cantilever_strip(**keys), 1, rel=0.1)


@pytest.mark.parametrize("direction", [(1, 0, 0), (1, -2, 0)])
def test_g2_a_clamped_rod_bends_under_its_weight(direction):
    check("G2 rod", cases.cantilever_rod(direction=direction), 1, rel=0.1)


@pytest.mark.parametrize("wire", [(0.5, 0.001, 2e11, 7800), (0.2, 0.0005, 3e9, 1150)], ids=["steel", "nylon"])
@pytest.mark.parametrize("beside", [{}, {"towel": sheet([0.03, 0.03], 0.01, position=[0, 0.1, 0])}], ids=len)
def test_a_stiff_wire_of_hundreds_of_vertices_rings_at_its_period(wire, beside):
    period, lowest = cases.ringing_wire(*wire, beside)
    check("period", period, 1, rel=0.03)
    assert 1.5 < lowest < 2.05


@pytest.mark.parametrize("material", ["rope", cases.RUBBER], ids=["rope", "rubber"])
def test_a_heavy_cable_elsewhere_changes_nothing_in_a_strip_of_paper(material):
    strip = sheet([0.08, 0.02], 0.005, "paper", pins=[{"shape": box(0.04, 0.1, 0.1), "position": [-0.04, 0, 0]}])
    hanging = cable(
        [[0, 0.5, 0], [0, 0.5, -1]], 0.005, material, pins=[{"shape": ball(0.001), "position": [0, 0.5, 0]}]
    )
    alone, beside = (build({"strip": strip} | more) for more in ({}, {"cable": hanging}))
    alone.step(8), beside.step(8)
    check("drop [m]", points(beside["strip"])[:, 2].min(), points(alone["strip"])[:, 2].min(), rel=0.02)
    assert points(alone["strip"])[:, 2].min() < -0.003


@pytest.mark.parametrize(
    ("mass", "material"), [(0.1, TOWEL), (0.3, "cotton"), (2.0, "paper")], ids=lambda x: f"{x!s:.6}"
)
def test_g3_a_weight_stretches_a_sheet(mass, material):
    check("G3 strain", cases.hanging_weight(mass, material), 1, rel=0.05)


def test_g4_a_panda_pinches_a_towel_lifts_it_shakes_it_and_lets_it_fall():
    sim, crossed = cases.pinch_scene(), []
    found = cases.pinch(sim, watch=lambda: crossed.append(crossings(sim["towel"])))
    print("G4", found, "crossings", max(crossed))
    assert found["bottom"] > 0.03 and found["slip"] < 1e-3 and found["released"] < 0.06 and not any(crossed)


def test_g4_a_strip_slips_between_the_fingers_at_coulombs_limit():
    held, slid = cases.gripped_weight(0.9), cases.gripped_weight(1.1)
    print(f"G4 slip {held:.5f} m and {slid:.5f} m")
    assert abs(held) < 5e-4 and slid > 5e-3


def test_g5_a_folded_towels_layers_never_cross_and_they_part():
    found = cases.fold_and_part()
    print("G5", found)
    assert found["crossings"] == 0 and found["apart"] < 0.02 and found["gap"] > 0 and found["hanging"] > 0.95


@pytest.mark.parametrize("material", ["dry_sand", "dough"])
def test_g6_a_cloth_carries_soft_material(material):
    load = {"type": "soft", "shape": box(0.04, 0.04, 0.024), "position": [0, 0, 0.02], "material": material}
    reading, sim = cases.trampoline(load)
    check("G6 weight", reading, 1, rel=0.05)
    assert cases.fallen_through(sim) == 0


def test_g6_a_cloth_carries_a_ball():
    load = {"type": "rigid", "shape": ball(0.015), "position": [0, 0, 0.03], "mass": 0.1}
    reading, sim = cases.trampoline(load, seconds=1.5)
    check("G6 weight", reading, 1, rel=0.05)
    assert np.linalg.norm(points(sim["cloth"]) - sim["load"].position[0].tolist(), axis=1).min() > 0.0145


def test_a_bag_holds_water():
    water = {"type": "soft", "shape": box(0.036, 0.036, 0.02), "position": [0, 0, -0.009], "material": "water"}
    pins = [{"shape": box(0.1, 0.1, 0.004), "position": [0, 0, 0.02], "to": "hook"}]
    bag = {"type": "cloth", "shape": box(0.04, 0.04, 0.04), "spacing": 0.006, "material": "cotton", "pins": pins}
    hook = {"type": "rigid", "shape": ball(0.002), "position": [0, 0, 0.04], "fixed": True}
    domain = {"lower": [-0.05, -0.05, -0.08], "upper": [0.05, 0.05, 0.05], "cell_size": 0.008}
    sim = build({"bag": bag, "hook": hook, "water": water}, domain)
    run(sim, 0.6)
    force = -cases.mean_over(sim, 0.2, lambda: sim["hook"].contact_force()[0, 2])
    check("water's weight", force / (cases.G * (sim["water"].masses.sum() + sim["bag"].masses.sum())), 1, rel=0.05)
    assert points(sim["water"])[:, 2].min() > points(sim["bag"])[:, 2].min()


def test_g7_a_rope_slips_over_a_post_at_the_capstan_ratio():
    held, slid = cases.capstan(0.9), cases.capstan(1.1)
    print(f"G7 slip {held:.5f} m and {slid:.5f} m")
    assert abs(held) < 5e-4 and slid > 5e-3


@pytest.mark.parametrize("mass", [0.3, 5.0])
def test_a_knot_that_is_pulled_tight_stays_a_knot(mass):
    """The tightest overhand knot takes up 10.1 diameters. Undone, it would have no writhe."""
    taken, writhe = cases.knot(mass)
    print(f"The knot takes {taken:.1f} diameters, with a writhe of {writhe:.2f}")
    assert 7 < taken < 25 and writhe > 2.5


def test_a_ball_turns_on_a_clamped_rod_at_the_period_of_its_twist():
    check("torsion period", cases.torsion_pendulum(), 1, rel=0.05)


@pytest.mark.parametrize("shape", [ball(0.03), box(0.04, 0.05, 0.03)], ids=["sphere", "box"])
def test_a_closed_cloth_rests_in_its_shape_and_returns_to_it(shape):
    shell = {"type": "cloth", "shape": shape, "spacing": 0.01, "material": TOWEL | {"bending_stiffness": 1e-4}}
    sim = build({"shell": shell}, scene={"gravity": [0, 0, 0]})
    start = sim["shell"].positions
    run(sim, 0.1)
    assert (sim["shell"].positions - start).abs().max() < 2e-4  # a crease strains it by about D / (k spacing²)
    sim["shell"].set_positions(start * start.new_tensor([1, 1, 0.9]))
    run(sim, 1.0)
    sizes = [np.linalg.norm(x[:, None] - x, axis=2) for x in (start[0].cpu().numpy(), points(sim["shell"]))]
    assert np.abs(sizes[1] - sizes[0]).max() < 5e-4


def test_a_cloth_and_a_cable_pile_on_another_cloth_and_slide_by_the_smaller_friction():
    pins = [{"shape": box(1, 1, 0.01)}]
    entities = {
        "under": sheet([0.3, 0.08], 0.01, pins=pins, friction=0.8),
        "over": sheet([0.04, 0.03], 0.007, position=[-0.1, 0.02, 0.0005], friction=0.3),
        "cord": cable([[-0.12, -0.02, 0.0022], [-0.08, -0.021, 0.0022]], friction=0.2),
    }
    sim, slope = build(entities), math.radians(25)
    run(sim, 0.1)
    sim.set_gravity([cases.G * math.sin(slope), 0, -cases.G * math.cos(slope)])
    run(sim, 0.3)
    for name, friction in ("over", 0.3), ("cord", 0.2):
        speed = 0.3 * cases.G * (math.sin(slope) - friction * math.cos(slope))
        check(f"{name}'s speed", sim[name].velocities[0, :, 0].mean(), speed, rel=0.05)
        assert points(sim[name])[:, 2].min() > 4e-4


@pytest.mark.parametrize("material", [TOWEL, "cotton", "paper", "rope", "electric_cable"], ids=lambda x: f"{x!s:.6}")
def test_a_stiff_piece_falls_and_slides_along_its_threads_as_a_block_does(material):
    is_cable, slope = material in ("rope", "electric_cable"), math.radians(35)
    piece = cable([[0, 0, 0], [0.2, 0, 0]], material=material) if is_cable else sheet([0.1, 0.05], 0.005, material)
    gravity = [cases.G * math.sin(slope), 0, -cases.G * math.cos(slope)]
    sim = build({"table": TABLE, "piece": piece | {"position": [0, 0, 0.06]}}, scene={"gravity": gravity})
    run(sim, 0.1)
    check("falling", sim["piece"].velocities[0, :, 0].mean(), 0.1 * gravity[0], rel=0.002)
    run(sim, 0.4)
    check("sliding", sim["piece"].velocities[0, :, 0].mean(), 0.5 * (gravity[0] + 0.5 * gravity[2]), rel=0.01)


def test_a_steel_rod_topples_as_a_rigid_one_does():
    from scipy.integrate import solve_ivp

    steel, tilt = {"type": "rod", "youngs_modulus": 2e11, "density": 7800}, math.radians(30)
    line = [[0, 0, 0.002], [0.2 * math.sin(tilt), 0, 0.002 + 0.2 * math.cos(tilt)]]
    sim = build({"table": TABLE, "rod": cable(line, material=steel)})
    run(sim, 0.12)
    exact = solve_ivp(lambda _, y: [y[1], 1.5 * cases.G / 0.2 * math.sin(y[0])], (0, 0.12), [tilt, 0], rtol=1e-8)
    x, _, z = np.diff(points(sim["rod"])[[0, -1]], axis=0)[0]
    check("toppling [rad]", math.atan2(x, z) - tilt, exact.y[0, -1] - tilt, rel=0.05)


@pytest.mark.parametrize("modulus", [1.5e8, 5e9])
def test_a_limp_thread_runs_off_a_smooth_post(modulus):
    thread = {"type": "rod", "youngs_modulus": modulus, "bending_factor": 1e4 / modulus}
    check("running off", cases.running_off(thread), 1, rel=0.05)


@pytest.mark.parametrize("material", ["rope", "electric_cable"])
@pytest.mark.parametrize("mass", [0.01, 0.1])
def test_a_light_plug_swings_on_a_stiff_cord_and_gains_no_speed(material, mass):
    pins = [{"shape": ball(1e-3), "position": [0, 0, 0.3]}, {"shape": ball(1e-3), "to": "plug"}]
    plug = {"type": "rigid", "shape": box(0.01, 0.01, 0.04), "position": [0, 0, -0.02], "mass": mass}
    entities = {"cord": cable([[0, 0, 0.3], [0, 0, 0]], 0.003, material, pins=pins), "plug": plug}
    sim = build(entities, scene={"dt": 0.01})
    sim["plug"].set_velocity(linear=[0.3, 0, 0])
    assert 0.1 < series(sim, 60, lambda: sim["plug"].velocity.norm()).max() < 0.31


def test_a_cord_that_is_clamped_to_a_waving_hand_neither_shakes_it_nor_drifts():
    arm = {"type": "robot", "model": "panda", "gravity_compensation": True}
    arm |= {"joint_positions": [0, 0.5, 0, -1.9, 0, 2.4, 0.8, 0.02, 0.02]}
    arm |= {"start": {"link": "hand", "position": [0.55, 0, 0.5], "orientation": cases.DOWN}}
    pins = [{"shape": ball(0.015), "position": [0.61, 0, 0.5], "to": "arm.hand"}]
    cord = cable([[0.61, 0, 0.5], [0.91, 0, 0.5]], 0.006, "electric_cable", pins=pins)
    sim, fastest = build({"arm": arm, "cord": cord}, scene={"dt": 0.01}), 0.0
    start = sim["arm"].joint_positions
    for step in range(200):
        sim["arm"].control(position=start + 0.3 * math.sin(step * 0.03) * start.new_tensor([1, 0, 0, 1, 0, 0, 1, 0, 0]))
        sim.step()
        fastest = max(fastest, float(sim["arm"].joint_velocities.abs().max()))
    assert 0.3 < fastest < 1.0
    check("pin [m]", (sim["cord"].positions[0, 0] - sim["arm"].link_pose("hand")[0][0]).norm(), 0.06, abs=1e-4)


def test_a_cord_hangs_from_a_site_within_a_link(tmp_path):
    body = """<body name="b"><joint axis="0 0 1"/><geom type="capsule" fromto="0 0 0 .2 0 0" size=".01"/>
        <site name="tip" pos=".2 0 0"/></body>"""
    pins = [{"shape": ball(1e-3), "position": [0.2, 0, 0], "to": "arm.tip"}]
    sim = build({"arm": robot(tmp_path, body), "cord": cable([[0.2, 0, 0], [0.2, 0, -0.2]], 0.003, "rope", pins=pins)})
    sim["arm"].set_gains(kp=0, kv=0.1)
    sim["arm"].control(velocity=2.0)
    run(sim, 1.0)
    assert 1 < sim["arm"].joint_velocities.item() < 2.1
    assert (sim["cord"].positions[0, 0] - sim["arm"].link_pose("tip")[0][0]).norm() < 2e-4


def test_paper_takes_no_more_substeps_than_a_towel():
    counts = []
    for material in TOWEL, "paper":
        sim = build({"table": TABLE, "sheet": sheet([0.1, 0.1], 0.005, material, position=[0, 0, 0.005])})
        run(sim, 0.3)
        counts.append(sim.substeps)
        assert points(sim["sheet"])[:, 2].max() < 1e-3
    assert counts[0] == counts[1] <= 4
