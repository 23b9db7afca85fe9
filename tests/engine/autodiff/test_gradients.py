"""Gradients against central differences in float64 (cases C1 to C8)."""

import numpy as np
import pytest
import torch
from gradient_cases import compare, material, slider, weighted
from scenery import ELASTIC, G, box, check, rigid, robot, scene, slow, soft

import pliant
from pliant.materials import registry

pytestmark = pytest.mark.f64


@pytest.mark.parametrize(
    "name", [slow(name) if name in ("neo_hookean", "snow", "muscle") else name for name in registry]
)
def test_c3_every_material_from_rest_and_with_equal_stretches(name):
    sim = scene({"cube": soft(box(0.02), [0.002, 0.001, 0.1007], material(name))}, substeps=8).build(2, True)
    cube = sim["cube"]
    offsets = cube.positions - cube.center_of_mass[:, None]
    # Environment 0 is squeezed along z alone, so two stretches stay equal. Environment 1 is sheared too.
    rates = torch.tensor([[[0, 0, 0], [0, 0, 0], [0, 0, -25]], [[-4, 9, 0], [0, -7, 5], [3, 0, -12]]]).to(offsets)

    def loss(v, x, activation=None, **parameters):
        cube.set_material(**parameters)
        cube.set_positions(x)
        cube.set_velocities(v)
        if activation is not None:
            cube.set_activation(activation)
        sim.step(2)
        return weighted(cube.positions * 100, cube.velocities, cube.stress / 1e3)

    inputs = {"v": offsets @ rates.mT, "x": cube.positions, **cube.material}
    inputs |= {"activation": [[0.5], [-0.3]]} if name == "muscle" else {}
    gradients = compare(sim, loss, inputs, *((1e-5, 5e-4) if registry[name].needs_svd else (5e-6, 1e-4)))
    assert [key for key, gradient in gradients.items() if not gradient.any()] == []
    if name != "sand":  # which has a kink at F = I
        compare(sim, loss, {"v": 0 * offsets, "x": cube.positions.detach()}, rel=2e-8, gpu_rel=2e-6)
    still = torch.zeros_like(offsets, requires_grad=True)
    sim.reset()
    loss(still, cube.positions.detach()).backward()
    assert still.grad.isfinite().all()


@pytest.mark.slow
def test_c1_a_force_moves_the_joint_centre_of_mass(tmp_path):
    entities = {"slider": slider(tmp_path, 0.002), "cube": soft(box(0.03), [-0.012, 0, 0.05])}
    sim = scene(entities, gravity=[0, 0, 0]).build(requires_grad=True)
    force = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    sim["slider"].control(force=force)
    sim.step(50)
    assert sim["cube"].center_of_mass[0, 0] > -0.005
    ((0.05 * sim["slider"].joint_positions[0, 0] + 0.027 * sim["cube"].center_of_mass[0, 0]) / 0.077).backward()
    check("C1 d(centre)/dF [m/N]", force.grad, 0.1**2 / (2 * 0.077), rel=0.02)


@pytest.mark.slow
def test_c2_the_sink_of_a_column_by_its_modulus():
    column = soft(box(0.02, 0.02, 0.1), [0, 0, 0.05], ELASTIC | {"poisson_ratio": 0})
    sim = scene({"column": column}, walls={"z-": "sticky"}, substeps=4).build(requires_grad=True)

    def sink(modulus):
        sim["column"].set_material(youngs_modulus=modulus)
        total = 0
        for taper in np.hanning(200) / np.hanning(200).sum():  # so that the swing's phase at the ends has no say
            sim.step()
            total = total + taper * (0.05 - sim["column"].center_of_mass[0, 2])
        return total

    gradient = compare(sim, sink, {"modulus": 1e5}, rel=2e-7, gpu_rel=5e-7)["modulus"]
    check("C2 d(sink)/dE [m/Pa]", gradient, -1000 * G * 0.1**2 / (3 * 1e5**2), rel=0.1)


@pytest.mark.parametrize("thickness", [0.002, pytest.param(0.03, marks=pytest.mark.slow)])
def test_c4_every_input_through_contact(tmp_path, thickness):
    cube = soft(box(0.03), [-0.0141 + thickness / 2, 0.001, 0.052], orientation=[1, 0.02, 0.01, 0.03])
    sim = scene({"slider": slider(tmp_path, thickness), "cube": cube}, substeps=6).build(requires_grad=True)
    arm, cube = sim["slider"], sim["cube"]

    def loss(target, force, kp, kv, limit, friction, gravity, q, qd, x, v, **parameters):
        cube.set_material(**parameters)
        cube.set_positions(x)
        cube.set_velocities(v)
        arm.set_joint_positions(q)
        arm.set_joint_velocities(qd)
        arm.set_gains(kp, kv, limit)
        arm.set_friction(friction)
        sim.set_gravity(gravity)
        total = 0
        for step in range(12):
            arm.control(**{"position": target[step]} if step < 8 else {"force": force})
            sim.step()
            total = total + weighted(arm.contact_force("paddle"), arm.contact_torque("paddle")) / 10
        return total + weighted(cube.positions * 100, cube.velocities, arm.joint_positions * 100, arm.joint_velocities)

    inputs = {"target": torch.linspace(0.012, 0.02, 8), "force": 1.5, "kp": 200.0, "kv": 4.0, "limit": 2.0}
    inputs |= {"friction": 0.2, "gravity": [0.5, 1, -9.81], "q": -2e-4, "qd": 0.05, "x": cube.positions}
    inputs |= {"v": [-0.1, 0.05, -0.2], "youngs_modulus": 1e5, "poisson_ratio": 0.2, "density": 1000.0}
    gradients = compare(sim, loss, inputs, rel=5e-5, gpu_rel=2e-2, step=1e-7)
    assert all(gradient.any() for gradient in gradients.values())


def test_articulated_dynamics_limits_couplings_and_readouts(tmp_path):
    bodies = """<body name="base" pos="0 0 1"><freejoint/><geom size="0.1" pos="0.02 0 0" contype="0" conaffinity="0"/>
        <body name="a" pos="0.1 0 0"><joint name="hip" type="ball" pos="0 0.02 0" damping="0.01"/>
          <inertial mass="1" pos="0.1 0 0" diaginertia="0.01 0.02 0.025"/>
          <body name="b" pos="0.2 0 0"><joint name="knee" axis="0 1 0" range="-0.05 0.05" stiffness="2"/>
            <joint name="shin" type="slide" axis="1 0 0"/>
            <inertial mass="0.5" pos="0.1 0 0.02" diaginertia="0.01 0.02 0.025"/></body></body></body>"""
    coupled = '<equality><joint joint1="shin" joint2="knee" polycoef="0 0.3 0.5 0 0"/></equality>'
    sim = pliant.Scene.from_dict({"substeps": 2, "entities": {"leg": robot(tmp_path, bodies, coupled)}}).build(1, True)
    leg = sim["leg"]

    def loss(q, qd, force, orientation, spin):
        leg.set_pose([0, 0, 1], orientation)
        leg.set_velocity([0.1, 0, 0.3], spin)
        leg.set_joint_positions(q)
        leg.set_joint_velocities(qd)
        leg.control(force=force)
        sim.step(10)
        assert leg.joint_positions[0, 3].item() == pytest.approx(0.05, abs=1e-3)
        readouts = (leg.jacobian("b"), leg.mass_matrix(), leg.bias_force(), *leg.link_velocity("b"))
        return weighted(*leg.link_pose("b"), leg.joint_positions, leg.joint_velocities, *readouts)

    inputs = {"q": [0.1, 0.2, -0.3, 0.01, 0.003], "qd": [1, -2, 0.5, 1.5, 0.45], "force": [0.1, 0.2, 0.3, 2, 1]}
    compare(sim, loss, inputs | {"orientation": [1, 0.2, 0.1, 0.3], "spin": [1, 2, -1]}, rel=1e-8)


@pytest.mark.slow
def test_pins_emitters_separate_bodies_and_free_rigid_bodies():
    pin = {"shape": box(0.03, 0.03, 0.01), "position": [0, 0, 0.0775], "to": "lid"}
    tap = {"type": "emitter", "material": material("liquid"), "diameter": 0.012, "speed": 0.8, "capacity": 60}
    entities = {
        "lid": rigid({"type": "sphere", "radius": 0.01}, [0, 0, 0.092], mass=0.02),
        "upper": soft(box(0.02), [0, 0.001, 0.07], pins=[pin]),
        "lower": soft(box(0.02), [0.003, 0, 0.049]),
        "tap": tap | {"position": [-0.018, 0, 0.05], "direction": [1, 0.1, 0]},
    }
    sim = scene(entities, substeps=6).build(requires_grad=True)

    def loss(push, rise, aim, speed, modulus):
        sim["lid"].set_velocity(push)
        sim["lower"].set_velocities(rise)
        sim["tap"].set_nozzle(direction=aim, speed=speed)
        sim["tap"].set_material(bulk_modulus=modulus)
        sim.step(10)
        return weighted(*(sim[name].positions * 100 for name in ("upper", "lower", "tap")), sim["lid"].velocity)

    inputs = {"push": [0.1, 0.05, -0.3], "rise": [0.1, 0, 0.4], "aim": [1, 0.1, 0.05], "speed": 0.8137, "modulus": 3e4}
    gradients = compare(sim, loss, inputs, rel=2e-5, gpu_rel=2e-2, step=1e-7)
    assert all(gradient.any() for gradient in gradients.values())


@pytest.fixture
def bouncing():
    return scene({"cube": soft(box(0.02), [0, 0, 0.012], velocity=[0.1, 0, -0.3])}, substeps=4)


def rollout(sim, steps, envs=slice(None), every_step=False):
    modulus = torch.full((sim.n_envs,), 1e5, dtype=torch.float64, device=sim.device, requires_grad=True)
    sim.reset()
    sim["cube"].set_material(youngs_modulus=modulus)
    for _ in range(steps):
        if every_step:  # writing particles makes the tape keep that state
            sim["cube"].set_positions(sim["cube"].positions)
        sim.step()
    return modulus, sim["cube"].positions[envs].square().sum()


def test_c5_checkpoints_bound_the_memory_and_change_nothing(bouncing):
    sim, peaks, gradients = bouncing.build(requires_grad=True), [], []
    for steps, every_step in ((100, False), (1000, False), (1000, True)):
        modulus, loss = rollout(sim, steps, every_step=every_step)
        loss.backward()
        peaks.append(sim.info()["tape_bytes"])
        gradients.append(float(modulus.grad))
    print(f"C5 memory grows {peaks[1] / peaks[0]:.2f} times")
    assert peaks[1] < 4 * peaks[0] and peaks[2] > 5 * peaks[1]
    assert gradients[1] == pytest.approx(gradients[2], rel=1e-6) and gradients[1] != 0


def test_a_rollout_past_its_budget_is_refused_with_the_size(bouncing):
    with pytest.raises(pliant.InputError, match=r"needs [\d.]+ MiB.*budget"):
        rollout(bouncing.build(requires_grad=True, tape_budget=3e5), 100)


def test_c6_other_environments_get_exactly_zero_even_one_that_failed(bouncing):
    sim = bouncing.build(4, requires_grad=True, on_failure="flag")
    modulus, _ = rollout(sim, 5)
    sim["cube"].set_velocities(torch.nan, envs=[3])
    sim.step(5)
    sim["cube"].positions[1].sum().backward()
    assert (modulus.grad != 0).tolist() == [False, True, False, False]


def test_a_non_finite_gradient_names_its_environment_and_step(bouncing):
    sim = bouncing.build(3, requires_grad=True)
    modulus, loss = rollout(sim, 7)
    with pytest.raises(pliant.SimulationError, match="environment 2 at step 7"):
        (sim["cube"].positions[2] * torch.inf).sum().backward(retain_graph=True)
    assert modulus.grad is None
    loss.backward()
    assert modulus.grad.isfinite().all()


def test_a_non_finite_gradient_raises_in_a_backward_that_stops_short_of_the_first_step(bouncing):
    sim = bouncing.build(2, requires_grad=True)
    rollout(sim, 3)
    push = torch.zeros(3, device=sim.device, requires_grad=True)
    sim["cube"].set_velocities(push)
    sim.step()
    with pytest.raises(pliant.SimulationError, match="environment 1 at step 4"):
        torch.autograd.grad((sim["cube"].positions[1] * torch.inf).sum(), push)


def test_a_failure_spoils_no_gradient_of_the_steps_before_it(bouncing):
    def gradient(fails):
        sim = bouncing.build(2, requires_grad=True, on_failure="flag")
        modulus, early = rollout(sim, 5)
        sim["cube"].set_velocities(torch.nan if fails else 0.0, envs=[1])
        sim.step(2)
        return torch.autograd.grad(early + sim["cube"].positions[0].sum(), modulus)[0]

    expected = gradient(fails=False)
    torch.testing.assert_close(gradient(fails=True), expected, rtol=1e-3, atol=0)
    assert expected.all()


def test_c8_a_second_or_late_backward_is_still_right(bouncing):
    sim = bouncing.build(requires_grad=True)
    modulus, loss = rollout(sim, 20)
    first = torch.autograd.grad(loss, modulus, retain_graph=True)[0]
    sim.reset()
    sim["cube"].set_material(youngs_modulus=5e4)
    sim.step(3)
    torch.testing.assert_close(torch.autograd.grad(loss, modulus)[0], first, rtol=1e-9, atol=0)


def test_parameters_set_before_a_reset_keep_their_gradient(bouncing):
    sim = bouncing.build(requires_grad=True)
    modulus, loss = rollout(sim, 10)
    loss.backward()
    for _ in range(2):
        logarithm = torch.tensor(np.log(1e5), requires_grad=True)
        sim["cube"].set_material(youngs_modulus=logarithm.exp())
        sim.reset()
        sim.step(10)
        sim["cube"].positions.square().sum().backward()
        assert float(logarithm.grad) == pytest.approx(1e5 * float(modulus.grad), rel=1e-6)


@pytest.mark.filterwarnings("error:.*gets no gradient")
@pytest.mark.parametrize("envs", [None, [0]])
@pytest.mark.parametrize("resets", ["before setting", "before a read", "before backward"])
def test_a_computed_parameter_can_be_set_anew_on_each_tape(bouncing, resets, envs):
    sim = bouncing.build(requires_grad=True)
    modulus, loss = rollout(sim, 10)
    loss.backward()
    sim.reset()
    logarithm = torch.tensor(np.log(1e5), requires_grad=True)
    for count in (1, 2, 3):
        if resets != "before backward":
            sim.reset()
        if resets == "before a read":
            assert sim["cube"].masses.all()
        sim["cube"].set_material(youngs_modulus=logarithm.exp(), envs=envs)
        sim.step(10)
        loss = sim["cube"].positions.square().sum()
        if resets == "before backward":
            sim.reset()
        loss.backward()
        assert float(logarithm.grad) == pytest.approx(count * 1e5 * float(modulus.grad), rel=1e-6)


def test_restoring_every_environment_starts_a_new_tape(bouncing):
    sim = bouncing.build(requires_grad=True)
    start, speed = sim.save(), torch.zeros(3, dtype=torch.float64, requires_grad=True)
    for count in (1, 2):
        sim.restore(start)
        sim["cube"].set_velocities(speed)
        sim.step(2)
        sim["cube"].center_of_mass[0, 0].backward()
        assert float(speed.grad[0]) == pytest.approx(count * 2 * bouncing.dt)


def test_a_parameter_whose_graph_was_freed_warns_and_spoils_no_other_gradient(bouncing):
    sim = bouncing.build(2, requires_grad=True)
    logarithm, modulus = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (np.log(1e5), 1e5))
    sim["cube"].set_material(youngs_modulus=modulus)

    def backward():
        sim.step(10)
        sim["cube"].positions.square().sum().backward()
        sim.reset()

    sim.reset()
    sim["cube"].set_material(youngs_modulus=logarithm.exp(), envs=[0])
    backward()
    with pytest.warns(UserWarning, match="youngs_modulus gets no gradient"):
        backward()
    assert float(logarithm.grad) == pytest.approx(1e5 * float(modulus.grad) / 2, rel=1e-6) and logarithm.grad != 0


@pytest.mark.slow
def test_a_policy_trains_through_a_closed_loop_and_detach_cuts_the_tape(tmp_path):
    entities = {"slider": slider(tmp_path, 0.002), "cube": soft(box(0.03), [-0.012, 0, 0.05])}
    sim = scene(entities, gravity=[0, 0, 0]).build(requires_grad=True)

    def loss(gains, steps=15):
        for _ in range(steps):
            observed = torch.stack([sim["cube"].center_of_mass[:, 0], sim["slider"].joint_velocities[:, 0]], 1)
            sim["slider"].control(force=torch.tanh(observed @ gains)[:, None])
            sim.step()
        return sim["cube"].center_of_mass[0, 0]

    compare(sim, loss, {"gains": [-60.0, -1.0]}, rel=3e-6)
    early, late = (
        torch.tensor([-60.0, -1.0], dtype=torch.float64, device=sim.device, requires_grad=True) for _ in "ab"
    )
    sim.reset()
    loss(early, 3)
    sim.detach()
    loss(late).backward()
    assert early.grad is None and late.grad.all()
