"""Closed loops, tendons, ball joints' limits and actuators, against MuJoCo (cases F1 and F2)."""

import mujoco
import numpy as np
import pytest
import torch
from gradient_cases import compare, weighted
from mechanism_cases import CONTROLS, MECHANISMS, joint_positions, mechanisms, random_actuators, stiff_mujoco
from scenery import check, needs_mujoco, series

import pliant


def alone(entity, **more):
    return pliant.Scene.from_dict({"entities": {"arm": entity}, **more})


@pytest.fixture(scope="module", params=[1, 4], ids=["one substep", "four substeps"])
def swings(request, tmp_path_factory):
    """The joints' names, and their positions at each millisecond: ours, and MuJoCo's."""
    entity = mechanisms(tmp_path_factory.mktemp("mechanisms"))
    sim = alone(entity, dt=1e-3, substeps=request.param).build(2)
    model = stiff_mujoco(entity["model"], 1e-3 / request.param)
    data, expected = mujoco.MjData(model), []
    data.ctrl[:] = CONTROLS
    for _ in range(500):
        mujoco.mj_step(model, data, request.param)
        expected.append(joint_positions(model, data))
    sim["arm"].actuate([[0.5, 0], CONTROLS])
    return sim["arm"].joint_names, series(sim, 500, lambda: sim["arm"].joint_positions[1]).numpy(), np.array(expected)


OLDER = {"underside": needs_mujoco((4, 2), "keeps a tendon wrapped where it should lift off")}


@pytest.mark.parametrize("name", [pytest.param(name, marks=OLDER.get(name, ())) for name in MECHANISMS])
def test_f1_a_mechanism_follows_mujoco(swings, name):
    names, found, expected = swings
    own = [joint.startswith(name) for joint in names]
    assert np.abs(expected[:, own]).max() > 0.1
    check(f"F1 {name}, error [rad]", np.abs(found - expected)[:, own].max(), 0, abs=0.02)


@needs_mujoco((3, 17), "measures the turn between a site and its `refsite` otherwise")
@pytest.mark.parametrize("muscle", [pytest.param(False, marks=pytest.mark.slow), True])
@pytest.mark.parametrize("seed", range(8))
def test_f2_random_actuators_give_mujocos_forces(tmp_path, seed, muscle):
    """Damping acts at the velocity that ends the step, so MuJoCo is asked at that one.

    A muscle's force is taken as linear in that change of velocity, so it agrees less closely.
    """
    entity, random = random_actuators(tmp_path, seed, muscle), np.random.default_rng(seed)
    sim, model = alone(entity, dt=2e-3).build(2), stiff_mujoco(entity["model"], 2e-3)
    arm, data, worst = sim["arm"], mujoco.MjData(model), np.zeros(3)
    arm.set_joint_positions(random.uniform(-0.3, 0.3, (2, 7)))
    arm.set_pose(orientation=random.normal(size=4))
    for step in range(30):
        if step % 10 == 0:
            arm.actuate(controls := random.uniform(-1, 1, (2, model.nu)))
        before = {key: x[1].cpu().numpy() for key, x in sim.save().arrays.items()}
        sim.step()
        data.qpos[:], data.ctrl[:] = before["state/q"][7:], controls[1]
        data.qvel[:] = before["state/qd"]
        mujoco.mj_forward(model, data)
        bias, data.qvel[:] = data.qfrc_bias.copy(), sim.save().arrays["state/qd"][1].cpu()
        mujoco.mj_mulM(model, data, inertial := np.zeros(model.nv), (data.qvel - before["state/qd"]) / 2e-3)
        mujoco.mj_step(model, data)
        errors = (
            arm.actuator_forces[1].cpu().numpy() - data.actuator_force,
            inertial + bias - data.qfrc_actuator,
            arm.actuator_activations[1].cpu().numpy()[model.actuator_actadr >= 0] - data.act,
        )
        worst = np.maximum(worst, [np.abs(error).max() for error in errors])
    for what, error in zip(("actuator forces", "joint forces", "activations"), worst, strict=True):
        check(f"F2 {what}, error", error, 0, abs=1e-3 if muscle else 1e-4)


@pytest.mark.slow
@pytest.mark.f64
def test_gradients_pass_through_every_mechanism(tmp_path):
    sim = alone(mechanisms(tmp_path), dt=4e-3, substeps=2).build(requires_grad=True)
    arm = sim["arm"]

    def loss(u, gravity, mass, push):
        sim.set_gravity(gravity)
        arm.set_mass(mass, "fourbar1")
        arm.set_external_force(push, push / 10, "load")
        arm.actuate(u)
        sim.step(50)
        return weighted(arm.joint_positions, arm.actuator_forces, arm.link_pose("ring0_tip")[0])

    inputs = {"u": CONTROLS, "gravity": [0.3, 0.5, -9.81], "mass": 0.2, "push": [0.2, 0.1, 0.5]}
    assert all(gradient.any() for gradient in compare(sim, loss, inputs, rel=1e-4, step=1e-5).values())


@pytest.mark.slow
@pytest.mark.f64
def test_gradients_pass_through_every_actuator(tmp_path):
    sim = alone(random_actuators(tmp_path, 3, muscle=True), dt=2e-3).build(requires_grad=True)
    arm, random = sim["arm"], np.random.default_rng(0)

    def loss(u, q):
        arm.set_joint_positions(q)
        arm.actuate(u)
        sim.step(20)
        return weighted(arm.joint_velocities, arm.velocity, arm.actuator_activations)

    inputs = {"u": random.uniform(-0.3, 0.6, len(arm.actuator_names)), "q": random.uniform(-0.3, 0.3, 7)}
    compare(sim, loss, inputs, rel=1e-6)


def test_controls_activations_and_pushes_go_through_a_state_and_a_reset(tmp_path):
    scene = alone(mechanisms(tmp_path), dt=1e-3, substeps=1)
    sim, other = scene.build(2), scene.build(2)
    sim["arm"].actuate(CONTROLS)
    sim["arm"].set_external_force([0, 1, 0], link="load")
    sim.step(20)
    sim.save().write(tmp_path / "a.state")
    other.restore(pliant.State.read(tmp_path / "a.state"))
    sim.reset(envs=[1])
    assert not sim["arm"].actuator_activations[1].any()
    for each in sim, other:
        each.step(20)
    assert torch.equal(sim["arm"].joint_positions[0], other["arm"].joint_positions[0])
    assert sim["arm"].actuator_forces[0].all() and not sim["arm"].actuator_forces[1].any()
