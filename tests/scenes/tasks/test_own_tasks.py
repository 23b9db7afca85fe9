"""What a task of one's own is built from: the hook on resets, the kinds of action, and distances between clouds."""

import copy

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from toy_tasks import Chase

import pliant
from pliant.engine.tensors import quaternions
from pliant.scenes import tasks
from pliant.scenes.tasks import losses

ASSETS = pliant.scenes.path("grasp").parent / "assets"


def robot_task(model, *kinds, **robot):
    class Move(tasks.Task):
        actions, steps_per_action = kinds, 60
        observe = reward = succeeded = lambda self: self.steps * 0.0

    entity = {"type": "robot", "model": str(ASSETS / model), "gravity_compensation": True} | robot
    return Move(2, scene=pliant.Scene.from_dict({"entities": {"robot": entity}}))


def test_the_hook_and_an_overridden_reset_run_only_when_an_episode_ends():
    hooked, resets = [], []

    class Watched(Chase):
        def on_reset(self, envs):
            hooked.append(envs.tolist())
            super().on_reset(envs)

        def reset(self, envs=None, seed=None):
            resets.append(envs)
            return super().reset(envs, seed)

    task = Watched(3)
    task.steps[1], before = task.episode_steps - 2, task.goal.clone()
    observations = [task.step(torch.zeros(3, 2))[0]["state"] for _ in range(4)]
    assert hooked == [[0, 1, 2], [1]] and len(resets) == 2
    assert (task.goal != before).any(1).tolist() == [False, True, False]
    assert torch.allclose(observations[1], 10 * task.goal)  # the new episode's first observation sees the hook's work
    task.reset([])
    task.reset([2])
    assert hooked[2:] == [[2]]


def test_the_hooks_draws_follow_the_seed_and_a_copy_goes_on_with_them():
    task = Chase(4, seed=3)
    assert torch.equal(task.goal, Chase(4, seed=3).goal) and task.goal.abs().max() < 0.1
    assert not any(torch.equal(task.goal, other.goal) for other in (Chase(4, seed=4), Chase(4, seed=3, first_env=4)))
    twin, action = copy.deepcopy(task), torch.ones(4, 2)
    assert torch.equal(task.reset()["state"], twin.reset()["state"])
    assert torch.equal(task.step(action)[1], twin.step(action)[1])


def test_gradients_pass_a_partial_reset_and_a_failure_in_other_environments():
    class Along(Chase):
        def reward(self):
            return (self.goal * self.sim["puck"].position[:, :2].square()).sum(1)  # its gradient needs the old goals

    task = Along(3, requires_grad=True)
    task.steps[1], goals = task.episode_steps - 2, task.goal.clone()
    actions = torch.full((4, 3, 2), 0.5, device=task.device, requires_grad=True)
    total = task.step(actions[0])[1]
    task.sim["puck"].set_pose(position=task.constant([torch.nan] * 3), envs=[2])
    sum([total, *(task.step(action)[1] for action in actions[1:])]).sum().backward()
    slopes = [2 * 0.02 * 0.01 * sum(range(1, steps + 1)) for steps in (4, 2, 1)]  # of Σ x², where x grows by 0.01
    assert torch.allclose(actions.grad[0], task.constant(slopes)[:, None] * goals, rtol=1e-4)
    task.detach()
    task.step(actions[0])[1].sum().backward()


def test_a_body_moves_at_its_speeds_and_stays_in_its_workspace():
    class Fenced(Chase):
        actions = tasks.BodyVelocity("puck", (0.4, 0, 0.2), (0, 0, 3), workspace=((-1, -1, -1), (0.03, 1, 1)))

    task = Fenced()
    for _ in range(2):
        task.step([[1, -0.5, 1]])
    assert task.sim["puck"].position[0].tolist() == pytest.approx([0.03, 0, -0.01], abs=1e-6)
    assert task.sim["puck"].angular_velocity[0].tolist() == pytest.approx([0, 0, 3])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (tasks.JointTargets("robot", ["shoulder"]), [0.52, 0.52]),
        (tasks.JointTargets("robot", ["shoulder"], span=0.5), [0.6, 0.6]),
        (tasks.JointTargets("robot", ["shoulder"], stride=0.5), [0.6, 0.7]),
        (tasks.Actuation("robot", ["shoulder"], range=(0, 1)), [0.6, 0.6]),
    ],
)
def test_an_action_sets_a_joint(kind, expected):
    task, reached = robot_task("arm.xml", kind, keyframe="down"), []
    for _ in expected:
        task.step([[0.2], [0]])
        reached.append(float(task.sim["robot"].joint_positions[0, 1]))
    assert reached == pytest.approx(expected, abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("orientation", ["held", "turned", "free"])
def test_an_action_moves_and_turns_a_site(orientation):
    task = robot_task("arm.xml", tasks.ToolPose("robot", "mount", orientation=orientation), keyframe="down")
    position, turn = task.sim["robot"].link_pose("mount")
    task.step([[1, -0.5, 0, 0, 0, 1][: task.n_actions]] * 2)
    after = task.sim["robot"].link_pose("mount")
    assert (after[0] - position)[0].tolist() == pytest.approx([0.03, -0.015, 0], abs=5e-4)
    turned = quaternions.to_rotation_vector(quaternions.multiply(after[1], quaternions.conjugate(turn)))[0].tolist()
    assert (turned == pytest.approx([0, 0, 0.2 * (orientation == "turned")], abs=3e-3)) != (orientation == "free")


@pytest.mark.slow
def test_actions_share_the_numbers_in_order_and_span_the_files_ranges():
    task = robot_task("hand.xml", tasks.Actuation("robot", ["thumb"]), tasks.Actuation("robot", ["index", "ring"]))
    task.step([[-1, 0, 1]] * 2)
    assert task.sim["robot"].actuator_forces[0].tolist() == pytest.approx([5, 0, 10, 0])


@pytest.mark.parametrize(
    ("model", "kind", "words"),
    [
        ("hand.xml", tasks.JointTargets("robot"), "No joint of 'robot' has a kp"),
        ("arm.xml", tasks.JointTargets("robot", stride=[1, 2]), r"stride should be .* shape \(6,\)"),
        ("arm.xml", tasks.JointTargets("robot", stride=1, span=1), "not both"),
        ("arm.xml", tasks.Actuation("robot"), "'pan' has no ctrlrange"),
        ("arm.xml", tasks.Actuation("robot", range=(1, 0)), r"should be \(lower, upper\)"),
        ("arm.xml", tasks.ToolPose("robot", "mont"), "Did you mean 'mount'"),
        ("arm.xml", tasks.ToolPose("robot", "base"), "No joint of 'robot' moves 'base'"),
        ("arm.xml", tasks.BodyVelocity("robot", 1), "moves a rigid body"),
        ("arm.xml", "joints", "actions should be a list of JointTargets"),
    ],
)
@pytest.mark.slow
def test_an_action_that_cannot_work_is_refused(model, kind, words):
    with pytest.raises(pliant.InputError, match=words):
        robot_task(model, kind)


@pytest.mark.slow
def test_a_cloud_is_what_the_camera_sees_and_follows_the_material():
    overhead = pliant.Camera(position=(0, 0, 0.6), look_at=(0, 0, 0), width=96, height=64, fov_deg=15)
    task = tasks.RollDough(3, sensors="points", camera=overhead, requires_grad=True)
    dough, shift = task.sim["dough"], torch.zeros(3, device=task.device, requires_grad=True)
    dough.set_positions(dough.positions - dough.center_of_mass[:, None] + task.constant([0.01, 0, 0.04]) + shift)
    task.sim["pin"].set_pose(position=[[0.2, 0, 0.11], [-0.02, 0, 0.11], [0, 0, 0.5]])  # aside, over half, over all
    points = task.observation()["points"]
    whole, half, none = points.detach() - task.constant([0.01, 0, 0.04]).float()
    assert (torch.cat([whole, half]).norm(dim=1) - 0.04).abs().max() < 0.003 and whole[:, 2].min() > -0.002
    assert whole[:, :2].mean(0).abs().max() < 0.002 and half[:, 0].min() > -0.003 and not points[2].any()
    assert torch.autograd.grad(points[0, :, 1].mean(), shift)[0].tolist() == pytest.approx([0, 1, 0], abs=1e-5)
    inside = tasks.RollDough(sensors="points", observes="particles").observation()["points"][0]
    assert (inside - inside.mean(0)).norm(dim=1).min() < 0.02


@pytest.mark.slow
def test_a_task_observes_the_scenes_sensors():
    scene = pliant.Scene.load(Chase.scene_file).to_dict() | {"sensors": {"gyro": {"type": "imu", "attach": "puck"}}}
    task = Chase(2, scene=pliant.Scene.from_dict(scene), sensors=["gyro"], autoreset=False)
    observation = task.step(torch.ones(2, 2))[0]
    assert observation["gyro"].any() and torch.equal(observation["gyro"], task.sim.sense("gyro").float())
    with pytest.raises(pliant.InputError, match="Did you mean 'gyro'"):
        Chase(scene=task.sim.scene, sensors=["giro"])


def test_distances_between_clouds_equal_scipys():
    a, b = np.random.default_rng(0).random((2, 2, 60, 3)) * 0.05 + 3
    b[1] = a[1] + [0.02, 0, 0]
    gaps = [cdist(x, y) for x, y in zip(a, b, strict=True)]
    nearest = [(gap[:, :40].min(0).mean() + gap[:, :40].min(1).mean()) / 2 for gap in gaps]
    assert losses.chamfer(a, b[:, :40]).tolist() == pytest.approx(nearest, rel=1e-3)
    carried = [np.mean(gap[linear_sum_assignment(gap**2)] ** 2) ** 0.5 for gap in gaps]
    assert losses.earth_mover(a, b).tolist() == pytest.approx(carried, rel=0.03)
    with pytest.raises(pliant.InputError, match="Clouds should have shape"):
        losses.chamfer(a, b[..., :2])


@pytest.mark.parametrize("loss", [losses.chamfer, losses.earth_mover])
def test_a_distance_pulls_a_cloud_back_whatever_the_other_environments_hold(loss):
    goal = torch.cartesian_prod(*[torch.arange(3) * 0.02] * 3)
    shifts = torch.tensor([[0.003, 0.004, 0], [0, 0, 0], [torch.nan] * 3], requires_grad=True)
    distances = loss(goal + shifts[:, None], goal)
    distances[:2].sum().backward()
    assert distances[:2].tolist() == pytest.approx([0.005, 0], abs=1e-4) and distances[2].isnan()
    assert shifts.grad[0].tolist() == pytest.approx([0.6, 0.8, 0], abs=0.01) and shifts.grad[1].isfinite().all()
