"""The tasks in torch, and the examples that train on them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scripted_policies
import torch
from tap_scene import TAP

import pliant
from pliant.scenes.tasks import ArmTask, LiftCube, PourWater, ScoopSand, ShapeDough, Task

EXAMPLES = Path(__file__).parents[3] / "examples"
TASKS = [LiftCube, *(pytest.param(task, marks=pytest.mark.slow) for task in (ShapeDough, PourWater, ScoopSand))]
POLICIES = {
    LiftCube: scripted_policies.lift_cube,
    ShapeDough: scripted_policies.shape_dough,
    PourWater: scripted_policies.pour_water,
    ScoopSand: scripted_policies.scoop_sand,
}


def example(name, processes, *arguments):
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--master-addr=127.0.0.1"]
    command = [sys.executable, *launcher * (processes > 1), EXAMPLES / name, "--device=cpu", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("kind", TASKS)
def test_a_scripted_policy_succeeds_where_doing_nothing_does_not(kind):
    task, returns = kind(3, autoreset=False), 0
    for step in range(task.episode_steps):
        action = POLICIES[kind](task, step)
        action[2] = 0
        _, reward, terminated, truncated, info = task.step(action)
        returns = returns + reward
        assert not terminated.any() and bool(truncated.all()) == (step == task.episode_steps - 1)
    assert info["success"].tolist() == [True, True, False] and returns[:2].min() > 2 * returns[2]


def test_an_environment_that_blows_up_is_reset_and_the_rest_go_on():
    task, clean = LiftCube(3), LiftCube(3)
    task.sim["cube"].set_velocities(torch.nan, envs=1)
    action = torch.zeros(3, 4)
    observation, reward, terminated, truncated, info = task.step(action)
    assert terminated.tolist() == info["failed"].tolist() == [False, True, False] and not truncated.any()
    assert reward[1] == 0 and task.steps.tolist() == [1, 0, 1] and info["final_obs"]["state"].isfinite().all()
    assert torch.equal(observation["state"][::2], clean.step(action)[0]["state"][::2])
    assert not task.step(action)[2].any()


def test_sensors_and_joint_actions():
    task = LiftCube(2, control="joint", sensors=["points", "forces", "depth", "rgb"], n_points=50)
    before = task.arm.joint_positions
    observation = task.step([[1, 0, 0, 0, 0, 0, 0, 1], [0, 0, 0, 0, 0, 0, -1, -1]])[0]
    moved = task.arm.joint_positions - before
    assert moved[0, 0] > 0.01 and moved[1, 6] < -0.01 and moved[1, 7] < -0.005 and abs(moved[0, 7]) < 1e-4
    shapes = {"state": (27,), "points": (50, 3), "forces": (6,), "depth": (64, 64), "rgb": (64, 64, 3)}
    assert {key: x.shape[1:] for key, x in observation.items()} == shapes
    assert all(x.device == task.device for x in observation.values())
    assert (observation["points"].mean(1) - task.sim["cube"].center_of_mass).abs().max() < 0.005
    assert 0.4 < observation["depth"][0, 32, 32] < 0.9
    with pytest.raises(pliant.InputError, match=r"shape \(2, 8\), not \(2, 4\)"):
        task.step(torch.zeros(2, 4))
    with pytest.raises(pliant.InputError, match="Did you mean 'depth'"):
        LiftCube(sensors=["dept"])


def test_a_subclass_is_told_what_it_lacks_and_a_column_of_rewards_stays_one_each():
    class Bare(ArmTask):
        pass

    def refused(words):
        with pytest.raises(pliant.InputError, match=words):
            Bare(2).step(torch.zeros(2, 3))

    for name in ("scene_file", "workspace", "observe", "reward", "succeeded"):
        refused(f"Bare has no `{name}`")
        setattr(Bare, name, getattr(ShapeDough if name == "workspace" else LiftCube, name))
        Bare.height, Bare.squeeze = 0.1, lambda self: self.steps * 0.0
    Bare.reward = lambda self: self.constant([[0.25], [0.5]])
    assert Bare(2).step(torch.zeros(2, 3))[1].tolist() == [0.25, 0.5]
    Bare.lost = lambda self: self.tool_position() < 0
    refused(r"Bare.lost should return .* shape \(2,\), but returns shape \(2, 3\)")
    Bare.observe = lambda self: self.tool_position().T
    refused(r"Bare.observe should return .* but returns shape \(3, 2\)")


@pytest.mark.parametrize("scripted", [True, False])
def test_a_script_overrides_actions_unless_the_task_leaves_it_out(scripted):
    class Raise(Task):
        scene_file, n_actions, plays_script = str(TAP), 3, scripted

        def act(self, action):
            self.sim["paddle"].set_velocity(action)

        def observe(self):
            return self.sim["paddle"].position

        def reward(self):
            return self.observe()[:, 2]

        def succeeded(self):
            return self.reward() > 0.05

    _, reward, _, _, info = Raise().step([[0, 0, 1]])
    assert reward < 0.035 if scripted else float(reward) == pytest.approx(0.06, abs=1e-5)
    assert bool(info["success"]) != scripted


@pytest.mark.slow
@pytest.mark.f64
@pytest.mark.parametrize(("kind", "steps"), [(LiftCube, 3), (ShapeDough, 3), (PourWater, 3), (ScoopSand, 5)])
def test_the_rewards_gradient_matches_a_finite_difference(kind, steps):
    task = kind(1, requires_grad=True, autoreset=False)

    def total(descent):
        task.reset(seed=0)
        action = -descent * task.constant(np.eye(task.n_actions))[2:3]
        return sum(task.step(action)[1] for _ in range(steps)).sum()

    descent = task.constant(0.25).requires_grad_()
    total(descent).backward()
    with torch.no_grad():  # a short step, so that no contact opens or closes within it
        expected = float(total(descent + 1e-7) - total(descent - 1e-7)) / 2e-7
    assert expected != 0 and float(descent.grad) == pytest.approx(expected, rel=5e-5 if kind is PourWater else 1e-6)


@pytest.mark.slow
def test_two_processes_find_the_gradient_and_take_the_step_that_one_does():
    arguments = ("--n-envs=2", "--iterations=1", "--test-batches=1")
    one, two = (example("train_shape_dough.py", processes, *arguments) for processes in (1, 2))
    assert [row["reward"] for row in two] == pytest.approx([row["reward"] for row in one], rel=1e-3)
    assert two[1]["gradient_norm"] == pytest.approx(one[1]["gradient_norm"], rel=1e-3)
    assert one[-1]["reward"] > 1.1 * one[0]["reward"]


@pytest.mark.slow
def test_two_processes_train_with_ppo():
    rows = example("train_lift_cube.py", 2, "--n-envs=4", "--seconds=0", "--report-every=2")
    assert len(rows) == 3 and rows[1]["steps"] == 128 and rows[2]["episodes"] == 4


@pytest.mark.slow
@pytest.mark.parametrize("control", ["end_effector", "joint"])
@pytest.mark.parametrize("kind", POLICIES)
def test_violent_actions_give_finite_results(kind, control):
    task, generator = kind(2, control=control), torch.Generator().manual_seed(0)
    for step in range(120):
        if step % 8 == 0:
            action = 1e3 * torch.randn(2, task.n_actions, generator=generator)
        observation, reward, *_ = task.step(action)
        assert observation["state"].isfinite().all() and reward.isfinite().all()


@pytest.mark.gpu
def test_a_step_never_waits_for_the_device():
    task = LiftCube(8, sensors=["points", "forces", "depth"])
    action = torch.zeros(8, 4, device="cuda")
    task.step(action)
    torch.cuda.set_sync_debug_mode("error")
    try:
        truncations = sum(task.step(action)[3] for _ in range(task.episode_steps))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert truncations.tolist() == [1] * 8
