"""Cases B1, B6, B7, B9, B11 and B12, and the laws' own properties."""

import math

import numpy as np
import pytest
import torch
import trimesh
from scenery import ELASTIC, WATER, G, about_y, box, check, lathed, rigid, robot, scene, series, soft

import pliant
from pliant.materials import PRESETS, Deformation, Elastic, Sand, registry
from pliant.materials.maths import IDENTITY, log


def mesh(folder, shape, name="shape.obj", **more):
    shape.export(folder / name)
    return {"type": "mesh", "path": str(folder / name), **more}


@pytest.mark.parametrize("offset", [0.0, 0.0013, 0.003])
def test_b1_a_blade_cuts_dough(offset):
    blade = rigid(box(0.001, 0.08, 0.06), [offset, 0, 0.056], kinematic=True, friction=0.1)
    floor = rigid({"type": "plane"}, [0, 0, 0.005], fixed=True, friction=0.5)
    script = [
        {"entity": "blade", "until": 0.4, "move": {"position": [offset, 0, 0.034]}},
        {"entity": "blade", "at": 0.5, "until": 0.9, "move": {"position": [offset + 0.02, 0, 0.034]}},
    ]
    entities = {"floor": floor, "dough": soft(box(0.06, 0.03, 0.02), [0, 0, 0.015], "dough"), "blade": blade}
    sim = scene(entities, (-0.05, -0.05, 0), (0.08, 0.05, 0.06), cell=0.005, script=script).build()
    sim.step(250)
    start = sim["dough"].positions[0, :, 0]
    sim.step(250)
    moved, in_front = sim["dough"].positions[0, :, 0] - start, start > offset
    assert float(in_front.float().mean()) == pytest.approx(0.5 - offset / 0.06, abs=0.05)
    check("B1 front half [mm]", moved[in_front].mean() * 1e3, 20, abs=2)
    check("B1 back half [mm]", moved[~in_front].mean() * 1e3, 0, abs=0.5)
    assert (sim["dough"].positions[0, in_front, 0] > offset + 0.02).all() and moved[~in_front].max() < 0.004


@pytest.mark.parametrize("cohesion", [0, 200])
def test_sand_in_simple_shear_yields_at_tan_phi(cohesion):
    sand = Sand(youngs_modulus=1e6, friction_angle_deg=35, cohesion=cohesion)
    stretches, stresses, opened = sand.principal(np.exp(np.array([0.05, 0, -0.05]) - 1e-3), 0.0)
    shear, pressure = (stresses[0] - stresses[2]) / 2, -stresses.mean()
    assert shear == pytest.approx(cohesion + pressure * math.tan(math.radians(35)))
    assert np.log(stretches.astype(float)).sum() == pytest.approx(-3e-3) and opened == 0


@pytest.mark.slow
@pytest.mark.parametrize("cell", [0.01, 0.008, 0.005])
def test_b6_a_bar_yields_and_stays_stretched(tmp_path, cell):
    metal = {"type": "von_mises", "youngs_modulus": 1e6, "poisson_ratio": 0.3, "yield_stress": 1e4}
    ends = ((-0.035, None), (0.035, "rig.grip"))
    pins = [{"shape": box(0.01, 0.05, 0.05), "position": [x, 0, 0.05], "to": to} for x, to in ends]
    grip = (
        '<body name="grip" pos="0.07 0 0.05"><joint type="slide" axis="1 0 0"/><geom size="0.005" mass="0.05"/></body>'
    )
    bar = soft(box(0.08, 0.02, 0.02), [0, 0, 0.05], metal, pins=pins)
    sim = scene({"bar": bar, "rig": robot(tmp_path, grip, gains={"kv": 1e5})}, gravity=[0, 0, 0], cell=cell).build()
    sim["rig"].control(velocity=0.02)
    sim.step(100)
    middle = sim["bar"].positions[0, :, 0].abs() < 0.01
    check("B6 axial stress [Pa]", sim["bar"].stress[0, middle, 0, 0].mean(), 1e4, rel=0.05)
    pulled = float(sim["rig"].joint_positions)
    sim["rig"].control(force=0.0)
    rest = series(sim, 100, lambda: sim["rig"].joint_positions[0, 0]).mean()
    check("B6 lasting stretch [mm]", rest * 1e3, (pulled - 0.055 * 0.01) * 1e3, rel=0.1)


def tap_scene(capacity, **more):
    tap = {"type": "emitter", "material": WATER, "diameter": 0.03, "speed": 0.5, "capacity": capacity}
    return scene({"tap": tap | {"position": [0, 0, 0.15], "direction": [0, 0, -3]}, **more})


def test_b7_a_nozzle_gives_its_flow_only_where_it_is_on():
    sim = tap_scene(2000).build(2)
    sim["tap"].set_emitting([True, False])
    for step in (25, 100):
        sim.step(step)
        check("B7 flow [mL/s]", sim["tap"].masses[0].sum() * 1e3 / sim.time[0], 353.4, rel=0.02)
    assert not sim["tap"].active[1].any() and not sim["tap"].full.any()


def test_a_full_emitter_says_so_and_a_sink_frees_its_particles():
    with pytest.warns(UserWarning, match="'tap' is full"):
        (sim := tap_scene(500).build()).step(150)
    assert sim["tap"].full.all() and sim["tap"].active.all()
    sim = tap_scene(500, drain={"type": "sink", "shape": box(0.2, 0.2, 0.04), "position": [0, 0, 0.05]}).build()
    sim.step(500)
    falling = sim["tap"].positions[sim["tap"].active]
    assert not sim["tap"].full.any() and falling[:, 2].min() > 0.065
    assert float(sim["tap"].masses.sum()) == pytest.approx(
        0.3534 * (math.sqrt(0.25 + 2 * G * 0.08) - 0.5) / G, rel=0.05
    )


@pytest.mark.slow
def test_an_emitter_rides_on_a_link():
    tap = {"type": "emitter", "material": WATER, "diameter": 0.01, "speed": 0.5, "capacity": 100, "attach": "cart"}
    cart = rigid(box(0.01), [0, 0, 0.1], orientation=about_y(90), kinematic=True, velocity=[0, 0.2, 0])
    sim = scene({"cart": cart, "tap": tap | {"position": [0, 0, -0.02]}}, gravity=[0, 0, 0]).build()
    sim.step(25)
    assert sim["tap"].velocities[sim["tap"].active].mean(0).tolist() == pytest.approx([-0.5, 0.2, 0], abs=1e-3)
    assert sim["tap"].center_of_mass[0].tolist() == pytest.approx([-0.0325, 0.01, 0.1], abs=1e-3)


def test_b9_a_link_reads_the_weight_that_hangs_from_it():
    pin = {"shape": box(0.05, 0.05, 0.01), "position": [0, 0, 0.125], "to": "hook"}
    rope = soft(box(0.02, 0.02, 0.06), [0, 0, 0.1], {"type": "neo_hookean", "youngs_modulus": 2e4}, pins=[pin])
    sim = scene({"hook": rigid(box(0.01), [0, 0, 0.16], kinematic=True), "rope": rope}).build()
    check("B9 weight [N]", -series(sim, 400, sim["hook"].contact_force)[:, 0, 2].mean(), 0.024 * G, rel=0.03)
    sim["hook"].set_velocity([0.05, 0, 0])
    sim.step(200)
    x = sim["rope"].positions[0]
    assert float(x[x[:, 2] > 0.12, 0].mean()) == pytest.approx(0.02, abs=5e-4)


@pytest.mark.parametrize("suffix", ["obj", "stl", "ply", "glb"])
@pytest.mark.parametrize("variant", ["whole", "holed", "millimetres", "inside out"])
def test_b11_a_torus_has_its_mass(tmp_path, variant, suffix):
    torus, options = trimesh.creation.torus(0.04, 0.015, major_sections=64, minor_sections=32), {}
    if variant == "holed":
        torus.update_faces(np.arange(len(torus.faces)) % 401 != 7)
    elif variant == "millimetres":
        torus.apply_scale(1000)
        options = {"scale": 1e-3}
    elif variant == "inside out":
        torus.faces = np.where(np.arange(len(torus.faces))[:, None] % 5 > 0, torus.faces[:, ::-1], torus.faces)
    shape = mesh(tmp_path, torus, f"torus.{suffix}", **options)
    sim = scene({"ring": soft(shape, [0, 0, 0.1]), "hard": rigid(shape, [0, 0, 0.15])}).build()
    for mass in (sim["ring"].masses.sum(), sim["hard"].mass):
        check("B11 mass [g]", mass * 1e3, 2e6 * math.pi**2 * 0.04 * 0.015**2, rel=0.02)
    x = sim["ring"].positions[0]
    assert torch.hypot(x[:, :2].norm(dim=1) - 0.04, x[:, 2] - 0.1).max() < 0.0151
    assert len(x) * 0.005**3 == pytest.approx(2 * math.pi**2 * 0.04 * 0.015**2, rel=0.08)
    axial = sim["hard"]._base.link.inertia[2, 2] / sim["hard"].mass
    assert axial == pytest.approx(0.04**2 + 0.75 * 0.015**2, rel=0.01)


def test_meshes_that_cannot_be_filled_are_refused(tmp_path):
    bowl = lathed([(0, 0), (0.03, 0), (0.03, 0.02)], 32)
    with pytest.raises(pliant.InputError, match="no inside"):
        scene({"a": soft(mesh(tmp_path, bowl), [0, 0, 0.1])})
    for size in (4, 40):
        with pytest.raises(pliant.InputError, match="millimetres"):
            scene({"a": soft(mesh(tmp_path, trimesh.creation.box([size + 1] * 3), f"{size}.stl"), [0, 0, 0.1])})


def test_b12_bodies_pressed_together_part_freely():
    entities = {
        name: soft(box(0.03), [x, 0, 0.1], ELASTIC | {"damping": 20}) for name, x in (("a", -0.015), ("b", 0.015))
    }
    sim = scene(entities, gravity=[0, 0, 0]).build()
    for _ in range(30):
        for name, sign in (("a", 1), ("b", -1)):
            sim[name].set_velocities(sim[name].velocities + torch.tensor([0.1 * sign, 0, 0], device=sim.device))
        sim.step()
    gap = sim["b"].positions[..., 0].min() - sim["a"].positions[..., 0].max()
    check("B12 distance between the faces' particles [mm]", gap * 1e3, 5, abs=2.5)
    sim["a"].set_velocities([-0.2, 0, 0])
    sim["b"].set_velocities([0.2, 0, 0])
    sim.step(50)
    assert sim["b"].velocities[..., 0].mean() >= 0.199


def test_a_muscle_group_shortens_along_its_fibre():
    groups = [
        {"lower": [-1, -1, -1], "upper": [0, 1, 1]},
        {"lower": [0, -1, -1], "upper": [1, 1, 1], "fibre": [0, 1, 0]},
    ]
    muscle = {"type": "muscle", "youngs_modulus": 1e5, "poisson_ratio": 0, "active_stress": 5e3, "damping": 100}
    bar = soft(box(0.08, 0.02, 0.02), [0, 0, 0.1], muscle | {"fibre": [1, 0, 0], "groups": groups})
    sim = scene({"bar": bar}, gravity=[0, 0, 0]).build(2)
    sim["bar"].set_activation([[1, 0], [0, 1]])
    sim.step(100)
    lengths = sim["bar"].positions[..., 0].amax(1) - sim["bar"].positions[..., 0].amin(1)
    assert (0.075 - lengths).tolist() == pytest.approx([0.0375 * (1 - 1.1**-0.5), 0], abs=2e-4)


def test_a_muscle_without_groups_takes_one_activation_for_each_environment():
    sim = scene({"bar": soft(box(0.02), [0, 0, 0.1], ELASTIC | {"type": "muscle", "active_stress": 1e3})}).build(3)
    sim["bar"].set_activation([0, 0.5, 1])
    assert sim["bar"].stress[:, 0].sum((1, 2)).tolist() == pytest.approx([0, 500, 1000], abs=0.1)


def test_snow_packs_and_hardens():
    snow = registry["snow"](youngs_modulus=1.4e5)
    squeezed = np.array([0.9, 1.0, 1.0], dtype=object)
    stretches, first, packed = snow.principal(squeezed, 0.0)
    assert stretches[0] == 0.975 and packed == pytest.approx(math.log(0.9 / 0.975))
    assert snow.principal(squeezed, packed)[1][0] < 1.5 * first[0] < 0


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_a_valid_material_that_can_be_changed(name):
    material = scene({"a": soft(box(0.02), [0, 0, 0.1], {"preset": name, "density": 77})}).entities["a"].material
    assert material.density == 77 and material.type == PRESETS[name]["type"]


@pytest.mark.slow
def test_a_users_own_law_runs_from_a_scene(monkeypatch):
    class Hooke(Elastic):
        type: str = "hooke"

        def stress(self, deformation: Deformation):
            mu, lam = self.lame()
            return 2 * mu * (deformation.V - IDENTITY) + IDENTITY * (lam * log(deformation.J))

    monkeypatch.setitem(registry, "hooke", Hooke)
    assert pliant.materials.register(Hooke) is Hooke
    ends = []
    for kind in ("hooke", "corotated"):
        sim = scene({"a": soft(box(0.04), [0, 0, 0.02], ELASTIC | {"type": kind})}).build()
        sim.step(4)
        ends.append(float(sim["a"].stress[..., 2, 2].mean()))
    assert ends[0] < -100 and ends[0] == pytest.approx(ends[1], rel=0.02)
