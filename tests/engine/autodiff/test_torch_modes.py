"""However torch is asked for a simulation's derivative, the answer is right or an error."""

import pytest
import torch
from derivative_checks import FIRST_ORDER, check_derivatives, check_first_call_leaves_no_trace
from scenery import box, rigid, robot, scene, soft

pytestmark = pytest.mark.f64

MASS = '<inertial mass="0.03" pos="0.05 0 0" diaginertia="5e-6 5e-6 5e-6"/>'
ARM = f"""<body name="upper" pos="0 0 0.3"><joint name="hip" type="ball"/>{MASS}
    <body name="lower" pos="0.1 0 0"><joint name="knee" axis="0 1 0"/>{MASS}
    <body name="tip" pos="0.1 0 0"/></body></body>"""


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    """Its script and its setters do torch arithmetic on the state."""
    tap = {"type": "emitter", "material": "silicone", "diameter": 0.01, "speed": 1, "capacity": 9}
    entities = {
        "cube": soft(box(0.02), [0, 0, 0.05], "silicone"),
        "tap": tap | {"position": [0.05, 0, 0.1]},
        "paddle": rigid(box(0.01), [0.5, 0, 0], kinematic=True),
        "arm": robot(tmp_path_factory.mktemp("arm"), ARM, gains={"kp": 1, "kv": 0.1}),
    }
    script = [{"until": 0.1, "entity": "paddle", "move": {"position": [0.6, 0, 0], "orientation": [1, 1, 0, 0]}}]
    return scene(entities, script=script, substeps=8)


def readings(sim):
    cube, arm, paddle = sim["cube"], sim["arm"], sim["paddle"]
    return {
        **{name: getattr(cube, name) for name in ("positions", "velocities", "center_of_mass", "stress", "masses")},
        **{name: getattr(arm, name) for name in ("joint_positions", "joint_velocities")},
        "spin": paddle.angular_velocity,
        "pose": arm.link_pose("tip")[0],
        "twist": arm.link_velocity("tip")[0],
        "jacobian": arm.jacobian("tip"),
        "mass_matrix": arm.mass_matrix(),
        "bias": arm.bias_force(),
        "reach": arm.inverse_kinematics("tip", [0.15, 0, 0.25]),
    }


def rollout(sim, p, steps=2):
    """Every kind of setter takes a part of `p`, shape (E, 3), by operations that save nothing for a backward."""
    sim.reset()
    cube, arm = sim["cube"], sim["arm"]
    cube.set_material(density=1000 + p[:, 0], envs=torch.ones(len(p), dtype=torch.bool))
    sim.reset()
    swirl = torch.cos(torch.arange(cube.n_particles * 3).to(p)).view(-1, 3) / 10
    cube.set_velocities(swirl + p[:, None], envs=list(range(len(p))))
    cube.set_positions(cube.positions)
    sim["paddle"].set_pose(orientation=torch.cat([p[:, :1] + 2, p], 1))
    sim["paddle"].set_velocity(angular=p)
    arm.set_joint_positions(torch.cat([p, p[:, :1]], 1))
    arm.set_joint_velocities(p[:, :2], joints=[3, 0])
    sim.step(steps)


def leaf(sim):
    return torch.tensor([[0.1, 0.2, -0.3]] * sim.n_envs, dtype=torch.float64, device=sim.device, requires_grad=True)


def test_higher_and_forward_derivatives_of_a_rollout_or_a_reading_raise(everything):
    sim = everything.build(requires_grad=True)

    def reading(name, steps):
        def function(p):
            rollout(sim, p, steps)
            return readings(sim)[name]

        return function

    for name, steps in (("center_of_mass", 1), ("pose", 0)):
        check_derivatives(reading(name, steps), [leaf(sim).detach()], FIRST_ORDER)


def test_any_number_of_backwards_pass_through_one_rollout(everything):
    sim = everything.build(2, requires_grad=True)
    rollout(sim, p := leaf(sim))
    found = readings(sim)
    expected = {name: torch.autograd.grad(x.sum(), p, retain_graph=True)[0] for name, x in found.items()}
    for name, x in [*found.items(), *found.items(), *readings(sim).items()]:
        torch.testing.assert_close(torch.autograd.grad(x.sum(), p)[0], expected[name])
        assert expected[name].any(), name


def test_a_failed_environment_that_the_loss_leaves_out_gets_zero_from_every_reading(everything):
    sim = everything.build(2, requires_grad=True, on_failure="flag")
    gradients = []
    for fails in (False, True):
        rollout(sim, p := leaf(sim))
        if fails:
            sim["cube"].set_velocities(torch.nan, envs=1)
            sim["arm"].set_joint_velocities(torch.nan, envs=1)
            sim["paddle"].set_pose(orientation=[torch.nan] * 4, envs=1)
        sim.step(2)
        assert sim.failed.tolist() == [False, fails]
        gradients.append({name: torch.autograd.grad(x[0].sum(), p)[0] for name, x in readings(sim).items()})
    torch.testing.assert_close(*gradients)


def test_a_first_use_under_inference_mode_spoils_no_later_gradient(everything):
    def make():
        sim = everything.build(requires_grad=True)

        def function(p):
            rollout(sim, p)
            sim.restore(sim.save(), envs=[])
            return torch.cat([x.flatten() for x in readings(sim).values()])

        return function

    check_first_call_leaves_no_trace(make, leaf(everything.build()).detach())


def test_a_look_under_inference_mode_in_the_middle_of_a_rollout_cuts_nothing(everything):
    sim, gradients = everything.build(2, requires_grad=True), []
    for looks in (False, True):
        rollout(sim, p := leaf(sim))
        with torch.inference_mode():
            if looks:
                readings(sim)
                sim["cube"].set_velocities(sim["cube"].velocities * 2, envs=torch.tensor([False, True]))
                sim.reset([1])
        sim.step()
        gradients.append(torch.autograd.grad(sum(x[0].sum() for x in readings(sim).values()), p)[0])
    torch.testing.assert_close(*gradients)


def test_a_simulation_built_and_run_under_inference_mode_goes_on_outside_it(everything):
    with torch.inference_mode():
        sim = everything.build()
        rollout(sim, leaf(sim))
    rollout(sim, leaf(sim))
    assert sim.time.item() == pytest.approx(0.004)
