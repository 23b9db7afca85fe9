"""The tasks of over 2,000 particles: each can be solved, is not solved by chance, and has the right gradient."""

import gymnasium
import pytest
import scripted_policies
import torch

from pliant.scenes.tasks import CarryCup, FlipInHand, RollDough, WalkOnSand

pytestmark = pytest.mark.slow
POLICIES = {
    RollDough: scripted_policies.roll_dough,
    FlipInHand: scripted_policies.flip_in_hand,
    CarryCup: scripted_policies.carry_cup,
    WalkOnSand: scripted_policies.walk_on_sand,
}


@pytest.mark.parametrize("kind", POLICIES)
def test_a_scripted_policy_succeeds_where_random_actions_and_doing_nothing_do_not(kind):
    task = gymnasium.make_vec(f"pliant/{kind.__name__}-v0", 3, seed=0).unwrapped.task
    running, rewards, generator = True, [], torch.Generator().manual_seed(0)
    for step in range(task.episode_steps):
        action = POLICIES[kind](task, step)
        action[1], action[2] = 2 * torch.rand(task.n_actions, generator=generator) - 1, 0
        _, reward, terminated, _, info = task.step(action)
        rewards.append(reward * running)
        running &= ~terminated
    rewards = torch.stack(rewards)
    assert (info["success"] & running).tolist() == [True, False, False] and not info["failed"][::2].any()
    assert rewards[:, 0].sum() > 1.3 * rewards[:, 1:].sum(0).max() and 0 <= rewards.min() <= rewards.max() <= 1
    assert 2000 <= task.sim.info()["n_particles"] <= 20_000 and task.forces().isfinite().all()


@pytest.mark.f64
@pytest.mark.parametrize("kind", POLICIES)
def test_the_rewards_gradient_matches_a_finite_difference(kind):
    task = kind(1, requires_grad=True, autoreset=False)

    def total(strength):
        task.reset(seed=0)
        with torch.no_grad():
            action = POLICIES[kind](task, 0)
        return sum(task.step(strength * action)[1] for _ in range(2)).sum()

    strength = task.constant(0.7).requires_grad_()
    total(strength).backward()
    with torch.no_grad():  # a short step, so that no contact opens or closes within it
        expected = float(total(strength + 1e-8) - total(strength - 1e-8)) / 2e-8
    assert expected != 0 and float(strength.grad) == pytest.approx(expected, rel=1e-3)
