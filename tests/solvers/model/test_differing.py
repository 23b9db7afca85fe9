"""Environments that differ in shape, size and mass: cases H3 and H4."""

import numpy as np
import pytest
import torch
import trimesh
from gradient_cases import compare, weighted
from scenery import G, box, check, miss, rigid, scene, slow, soft

import pliant
from pliant.solvers.stepping.kernels import compiled_count

SHAPES = [box(0.02), {"type": "sphere", "radius": 0.014}, {"type": "cylinder", "radius": 0.009, "height": 0.03}]
SCALES, MASSES = [0.8, 1.0, 1.3], [0.01, 0.05, 0.2]


def knocked(shape, scale=1.0, mass=None, **more):
    """A soft body strikes a block off centre, as that lands on the ground."""
    entities = {
        "ground": rigid({"type": "plane"}, fixed=True, friction=0.2),
        "block": rigid(box(0.02 * scale, 0.05 * scale, 0.03 * scale), [0, 0, 0.02], mass=mass, friction=0.2),
        "thing": soft(None, [-0.03, 0.011, 0.017], velocity=[0.8, 0, 0], angular_velocity=[0, 0, 5]) | shape,
    }
    return scene(entities, lower=(-0.1, -0.1, -0.02), substeps=6, **more)


def motion(sim):
    return torch.cat([sim["block"].position, sim["block"].orientation, sim["thing"].center_of_mass], 1)


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["per_environment", miss("chunked")])
def test_h3_each_shape_size_and_mass_equals_its_own_run_and_nothing_compiles(schedule):
    sim = knocked({"variants": SHAPES}).build(3, schedule=schedule)
    sim.step(3)
    motion(sim)
    compiled, thing = compiled_count(), sim["thing"]
    sim["block"].set_mass(MASSES)
    sim["block"].set_scale(SCALES)
    thing.set_variant([0, 1, 2])
    sim.reset()
    sim.step(30)
    assert compiled_count() == compiled and (motion(sim)[:, 0] > 1e-4).all()
    for env, (shape, scale, mass) in enumerate(zip(SHAPES, SCALES, MASSES, strict=True)):
        alone = knocked({"shape": shape}, scale, mass).build(schedule=schedule)
        alone.step(30)
        apart = thing.positions[env, thing.active[env]] - alone["thing"].positions[0]
        check(f"H3 {shape['type']}: particles apart, µm", 1e6 * apart.abs().max(), 0, abs=1)
        torch.testing.assert_close(motion(sim)[env], motion(alone)[0], rtol=0, atol=1e-5)
        torch.testing.assert_close(thing.masses[env].sum(), alone["thing"].masses.sum())


def bowl(folder, scale):
    """Concave, and off its own origin."""
    outline = np.array([[0, 0], [0.04, 0], [0.05, 0.04], [0.04, 0.04], [0.03, 0.012], [0, 0.01]])
    trimesh.creation.revolve(outline, sections=12).export(folder / "bowl.stl")
    return {"type": "mesh", "path": str(folder / "bowl.stl"), "scale": scale, "centered": False}


def sized(kind, scale, folder):
    if kind in ("bowl", "hull"):
        return bowl(folder, scale) | {"convex": kind == "hull"}
    if kind == "box":
        return box(0.05 * scale, 0.04 * scale, 0.03 * scale)
    return {"type": kind, "radius": 0.02 * scale} | ({} if kind == "sphere" else {"height": 0.03 * scale})


def tumbling(shape):
    """It lands on a slab, and a ball lands on it."""
    entities = {
        "slab": rigid(box(0.4, 0.4, 0.02), [0, 0, -0.01], fixed=True),
        "thing": rigid(shape, [0, 0, 0.05], orientation=[1, 0.1, 0.05, 0], velocity=[0.1, 0, -1.2]),
        "ball": rigid({"type": "sphere", "radius": 0.006}, [0.011, 0.004, 0.11], velocity=[0, 0, -2], density=8000),
    }
    sensors = {"ray": {"type": "rays", "position": [0, 0, 0.3], "directions": [[0, 0, -1]], "ignore": ["ball"]}}
    return pliant.Scene.from_dict({"dt": 2e-3, "entities": entities, "sensors": sensors})


def poses(sim):
    return torch.cat([sim["thing"].position, sim["thing"].orientation, sim["ball"].position], 1)


@pytest.mark.parametrize("kind", [slow(kind) for kind in ("box", "sphere", "capsule", "cylinder", "hull", "bowl")])
def test_a_scaled_body_moves_and_is_seen_as_one_of_that_size(tmp_path, kind):
    sim = tumbling(sized(kind, 1.0, tmp_path)).build(2)
    sim["thing"].set_scale([0.7, 1.2])
    sim.step(35)
    for env, scale in enumerate([0.7, 1.2]):
        alone = tumbling(sized(kind, scale, tmp_path)).build()
        alone.step(35)
        assert sim["thing"].masses[env].item() == pytest.approx(alone["thing"].mass, rel=1e-5)
        torch.testing.assert_close(poses(sim)[env], poses(alone)[0], rtol=0, atol=2e-4)
        torch.testing.assert_close(sim.sense("ray")[env], alone.sense("ray")[0], rtol=0, atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind, scale", [("plate", 0.4), ("bowl", 0.8)])
def test_soft_material_feels_a_scaled_mesh_and_a_plate_that_has_become_thin(tmp_path, kind, scale):
    def poured(size):
        shape = bowl(tmp_path, size) if kind == "bowl" else box(0.15 * size, 0.15 * size, 0.022 * size)
        heap = soft(box(0.02), [0.005, 0, 0.075], "dough", velocity=[0, 0, -1])
        sim = scene({"dish": rigid(shape, [0, 0, 0.04], fixed=True), "heap": heap}).build(4)
        sim["heap"].set_positions(sim["heap"].positions + 1e-5 * torch.arange(4, device=sim.device)[:, None, None])
        return sim

    sim, alone = poured(1.0), poured(scale)
    assert sim.info()["thin_walls"] == (kind == "bowl")
    sim["dish"].set_scale(scale)
    for each in (sim, alone):
        each.step(40)
    assert sim.info()["thin_walls"] and sim["heap"].positions[..., 2].min() > 0.043
    read, tolerance = ("center_of_mass", 5e-4) if kind == "bowl" else ("positions", 1e-6)  # a mesh has other voxels
    means = (getattr(each["heap"], read).mean(0) for each in (sim, alone))  # in the bowl, 10 µm grow to 0.3 mm
    torch.testing.assert_close(*means, rtol=0, atol=tolerance)


def test_a_scaled_body_keeps_its_density_unless_it_was_given_a_mass():
    block, weighed = (knocked({"shape": box(0.02)}, mass=mass).build(2)["block"] for mass in (None, 0.5))
    block.set_mass(0.1, envs=1)
    for body in (block, weighed):
        body.set_scale(2)
    assert block.masses.tolist() == pytest.approx([8 * 0.03, 0.1]) and weighed.mass == 0.5
    for scale in (0, -1, float("nan"), [1, 2, 3]):
        with pytest.raises(pliant.InputError, match="^s "):
            block.set_scale(scale)
    assert block.scales.tolist() == [2, 2]


def test_a_variant_restarts_its_body_and_outlasts_resets_and_saving(tmp_path):
    sim, other = (knocked({"variants": SHAPES}).build(3) for _ in range(2))
    thing, ball = sim["thing"], knocked({"shape": SHAPES[1]}).build()["thing"]
    thing.set_positions(thing.positions + 0.001)
    thing.set_velocities(0)
    moved = thing.positions
    thing.set_variant([1, 2], envs=[1, 2])
    assert torch.equal(thing.positions[0], moved[0]) and not thing.velocities[0].any()
    volumes = [0.02**3, 4 / 3 * np.pi * 0.014**3, np.pi * 0.009**2 * 0.03]
    sim["block"].set_scale(SCALES)
    sim.save().write(tmp_path / "mixed.state")
    other.restore(pliant.State.read(tmp_path / "mixed.state"))
    other.reset(envs=[1])
    for body in (thing, other["thing"]):
        assert body.variant.tolist() == [0, 1, 2]
        assert torch.equal(body.positions[1, body.active[1]], ball.positions[0])
        assert torch.equal(body.velocities[1, body.active[1]], ball.velocities[0])
        assert body.masses.sum(1).tolist() == pytest.approx([1000 * volume for volume in volumes], rel=1e-5)
    assert other["block"].scales.tolist() == pytest.approx(SCALES)
    for k in (3, -1, 0.5):
        with pytest.raises(pliant.InputError, match="whole numbers from 0 to 2"):
            thing.set_variant(k)
    with pytest.raises(pliant.InputError, match="'thing' has one shape"):
        ball.set_variant(0)


@pytest.mark.slow
def test_each_variant_has_its_own_pins_and_muscles():
    def hung(shape):
        groups = [{"lower": [0, -1, -1], "upper": [1, 1, 1]}]
        material = {"type": "muscle", "youngs_modulus": 3e4, "active_stress": 5e3, "fibre": [0, 0, 1], "groups": groups}
        pins = [{"shape": box(0.1, 0.1, 0.02), "position": [0, 0, 0.115]}]
        return scene({"thing": soft(None, [0, 0, 0.1], material, pins=pins) | shape}, substeps=6)

    sim, alone = hung({"variants": SHAPES}).build(), hung({"shape": SHAPES[2]}).build()
    sim["thing"].set_variant(2)
    for each in (sim, alone):
        each["thing"].set_activation(1.0)
        each.step(20)
    torch.testing.assert_close(
        sim["thing"].positions[sim["thing"].active], alone["thing"].positions[0], rtol=0, atol=1e-6
    )


@pytest.mark.parametrize(
    "shape, message",
    [
        ({}, "thing.shape: is missing"),
        ({"shape": box(0.02), "variants": SHAPES}, "thing.variants: give `shape` or `variants`"),
        ({"variants": [box(0.02), {"type": "plane"}]}, r"thing.variants\[1\]: a plane"),
        ({"variants": [box(0.02), box(0.3)]}, "outside the domain"),
        ({"variants": [box(0.02)] * 1000, "spacing": 2e-4}, "thing.variants: asks for about 1,000,000,000 particles"),
    ],
)
def test_bad_variants_are_refused(shape, message):
    with pytest.raises(pliant.InputError, match=message):
        knocked(shape)


@pytest.mark.f64
@pytest.mark.slow
def test_h4_the_gradients_to_mass_and_size_through_soft_and_rigid_contact():
    sim = knocked({"variants": SHAPES}).build(3, requires_grad=True)
    sim["thing"].set_variant([0, 1, 2])

    def loss(mass, scale):
        sim["block"].set_mass(mass, envs=[0, 1])
        sim["block"].set_scale(scale)
        sim.step(10)
        return weighted(motion(sim) * 100, sim["block"].angular_velocity, sim["block"].masses * G)

    gradients = compare(
        sim, loss, {"mass": [0.03, 0.08], "scale": [1.31, 1.22, 1.3]}, rel=1e-5, gpu_rel=2e-2, step=1e-7
    )
    assert all(gradient.all() for gradient in gradients.values())


@pytest.mark.f64
@pytest.mark.parametrize("kind", [slow(kind) for kind in ("box", "sphere", "capsule", "cylinder", "hull", "bowl")])
def test_h4_the_gradient_to_the_size_of_each_kind_of_shape(tmp_path, kind):
    sim = tumbling(sized(kind, 1.0, tmp_path)).build(2, requires_grad=True)

    def loss(scale, slab):
        sim["thing"].set_scale(scale)
        sim["slab"].set_scale(slab)
        sim.step(35)
        return weighted(poses(sim))

    compare(sim, loss, {"scale": [0.7, 1.2], "slab": [1.1, 0.9]}, rel=3e-4)
