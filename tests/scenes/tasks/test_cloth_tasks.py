"""The tasks with cloth and a cable: each can be solved, and is not solved by chance."""

import gymnasium
import pytest
import scripted_policies
import torch

import pliant.scenes.tasks  # noqa: F401

POLICIES = {"FoldCloth": scripted_policies.fold_cloth, "RouteCable": scripted_policies.route_cable}


@pytest.mark.slow
@pytest.mark.parametrize("name", POLICIES)
def test_a_scripted_policy_succeeds_where_random_actions_and_doing_nothing_do_not(name):
    task = gymnasium.make_vec(f"pliant/{name}-v0", 6, seed=0).unwrapped.task
    returns, generator = 0, torch.Generator().manual_seed(0)
    for step in range(task.episode_steps):
        action = POLICIES[name](task, step)
        action[4], action[5] = 2 * torch.rand(task.n_actions, generator=generator) - 1, 0
        _, reward, _, truncated, info = task.step(action)
        assert not info["failed"].any() and 0 <= reward.min() <= reward.max() <= 1
        returns = returns + reward
    assert info["success"].tolist() == 4 * [True] + 2 * [False] and truncated.all()
    assert returns[:4].min() > 1.5 * returns[4:].max()


@pytest.mark.slow
@pytest.mark.parametrize("name", POLICIES)
def test_the_camera_sees_it_as_a_cloud(name):
    task = gymnasium.make_vec(f"pliant/{name}-v0", 2, sensors=["points", "forces"]).unwrapped.task
    seen, body = task.reset(), task.sim["towel" if name == "FoldCloth" else "rope"]
    assert seen["forces"].shape == (2, 6) and torch.cdist(seen["points"], body.positions).amin(2).max() < 0.01
