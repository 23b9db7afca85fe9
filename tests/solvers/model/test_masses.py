"""A link's mass is a setting: by environment, with a gradient, and kept by resets and states."""

import pytest
import torch
from gradient_cases import compare, slider, weighted
from scenery import G, box, rigid, robot, scene, soft

import pliant
from pliant.solvers.stepping.kernels import compiled_count


def knocked(mass=0.05, **more):
    """A soft cube strikes a block off centre, which slides and turns on the ground."""
    entities = {
        "ground": rigid({"type": "plane"}, fixed=True, friction=0.2),
        "block": rigid(box(0.02, 0.05, 0.03), [0, 0, 0.015], mass=mass, friction=0.2),
        "cube": soft(box(0.02), [-0.0215, 0.011, 0.017], velocity=[0.6, 0, 0]),
    }
    return scene(entities, lower=(-0.1, -0.1, -0.02), substeps=6, **more)


def motion(sim):
    return torch.cat([sim["block"].position, sim["block"].orientation, sim["cube"].center_of_mass], 1)


def test_each_mass_in_a_batch_equals_its_own_scene_and_nothing_compiles():
    masses, sim = [0.01, 0.05, 0.2], knocked().build(3)
    sim.step()
    compiled = compiled_count()
    sim["block"].set_mass(masses)
    sim.reset()
    sim.step(15)
    for env, mass in enumerate(masses):
        alone = knocked(mass).build()
        alone.step(15)
        torch.testing.assert_close(motion(sim)[env], motion(alone)[0], rtol=0, atol=2e-6)
    assert (motion(sim)[:, 6].abs().diff() < -1e-3).all() and compiled_count() == compiled


def test_masses_are_read_saved_and_drawn(tmp_path):
    sim = knocked().build(3)
    block = sim["block"]
    assert block.mass == 0.05
    block.set_mass(0.25)
    assert block.mass == 0.25
    block.set_mass(0.5, envs=[2])
    with pytest.warns(UserWarning, match="masses"):
        assert block.mass == 0.25
    sim.save().write(tmp_path / "heavy.state")
    other = knocked().build(3)
    other.restore(pliant.State.read(tmp_path / "heavy.state"))
    assert other["block"].masses.tolist() == [0.25, 0.25, 0.5]
    drawn = knocked(randomize={"block": {"mass": [0.1, 0.2]}}).build(50)["block"].masses
    assert 0.1 <= drawn.min() < 0.12 and 0.18 < drawn.max() <= 0.2


@pytest.mark.parametrize("mass", [0, -1, float("nan"), float("inf"), [1, 2]])
def test_a_bad_mass_is_refused_and_changes_nothing(mass):
    block = knocked().build(3)["block"]
    with pytest.raises(pliant.InputError, match="^m (should be finite and above 0|has shape)"):
        block.set_mass(mass)
    assert block.mass == 0.05


def test_a_range_of_masses_must_be_above_zero():
    with pytest.raises(pliant.InputError, match="randomize.block.mass: should be above 0"):
        knocked(randomize={"block": {"mass": [0, 1]}})


@pytest.mark.f64
def test_the_gradient_to_a_mass_through_soft_and_rigid_contact():
    sim = knocked().build(2, requires_grad=True)

    def loss(mass):
        sim["block"].set_mass(mass)
        sim.step(8)
        return weighted(motion(sim) * 100, sim["block"].angular_velocity, sim["block"].contact_force())

    assert compare(sim, loss, {"mass": [0.03, 0.08]}, rel=1e-8, gpu_rel=2e-5, step=1e-5)["mass"].all()


@pytest.mark.f64
def test_a_links_mass_enters_the_dynamics_and_keeps_its_gradient_over_resets(tmp_path):
    arm = (
        """<body name="bob"><joint axis="0 1 0"/><inertial mass="2" pos="0.5 0 0" diaginertia="0.1 0.1 0.1"/></body>"""
    )
    entities = {"arm": robot(tmp_path, arm), "slider": slider(tmp_path, 0.01)}
    sim = pliant.Scene.from_dict({"entities": entities}).build(requires_grad=True)
    mass = torch.tensor(3.0, dtype=torch.float64, requires_grad=True)
    sim["arm"].set_mass(mass, "bob")
    for count in (1, 2):
        sim.reset()
        inertia, torque = sim["arm"].mass_matrix().sum(), sim["arm"].bias_force().sum()
        assert [inertia.item(), torque.item()] == pytest.approx([3 * (0.25 + 0.05), -3 * G * 0.5])
        (inertia + torque).backward()
        assert mass.grad.item() == pytest.approx(count * (0.3 - G * 0.5))
    assert (sim["arm"].link_mass("bob").item(), sim["slider"].link_mass("paddle").item()) == (3, 0.05)
