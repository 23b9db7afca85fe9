"""The contracts of Gymnasium, Stable-Baselines3 and rsl-rl. Their own vector environments are the oracles."""

import copy
import json
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from scenery import NEEDS_RSL

import pliant
from pliant.scenes.tasks import LiftCube, Task, register

ID = "pliant/LiftCube-v0"
EXAMPLES = Path(__file__).parents[3] / "examples"
STILL = np.zeros((2, 4), np.float32)
OTHERS = [pytest.param(name, marks=pytest.mark.slow) for name in ("ShapeDough", "PourWater", "ScoopSand")]
SPAWNING = f"""
import gymnasium, pliant.scenes.tasks
if __name__ == "__main__":
    envs = gymnasium.make_vec({ID!r}, 2, "async", dict(context="spawn"))
    envs.reset(seed=1)
    print(envs.step(0 * envs.action_space.sample())[1].tolist())
    envs.close()
"""


@pytest.mark.parametrize("name", ["LiftCube", *OTHERS])
def test_gymnasium_accepts_the_environment(name):
    env = gymnasium.make(f"pliant/{name}-v0", render_mode="rgb_array")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        check_env(env.unwrapped)
    env.reset()
    assert env.render().shape == (240, 320, 3) and env.render().std() > 10


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_the_batch_behaves_as_gymnasiums_own_vector_of_single_environments(mode):
    options = {"id": ID, "num_envs": 2, "max_episode_steps": 3}
    ours = gymnasium.make_vec(**options, autoreset_mode=mode, render_mode="rgb_array")
    theirs = gymnasium.make_vec(**options, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode})
    assert ours.task.sim.n_envs == 2 and ours.observation_space == theirs.observation_space
    assert data_equivalence(ours.reset(seed=5), theirs.reset(seed=5))
    ours.action_space.seed(0)
    ends = np.zeros(2, int)
    for step in range(9):
        actions = ours.action_space.sample()
        if step == 1:
            actions[1, 0] = np.nan
        result, expected = ours.step(actions), theirs.step(actions)
        assert data_equivalence(result, expected), (step, result, expected)
        ends += np.sum(result[2:4], axis=1)
        if mode == AutoresetMode.DISABLED and (mask := result[2] | result[3]).any():
            assert data_equivalence(*(env.reset(options={"reset_mask": mask}) for env in (ours, theirs)))
    assert ends[0] == 1 and ends[1] >= 3
    assert [picture.shape for picture in ours.render()] == [(240, 320, 3)] * 2


def test_seeds_and_masks_reach_the_environments_that_they_do_in_gymnasiums_own_vector():
    ours, theirs = (gymnasium.make_vec(ID, 2, mode) for mode in (None, "sync"))
    first = {"reset_mask": np.array([True, False])}
    for seed, options in [(3, {}), ([1, None], {}), (None, {}), (9, first), (None, {}), ([5, 6], first), (None, {})]:
        results = [env.reset(seed=seed, options=dict(options)) for env in (ours, theirs)]
        assert data_equivalence(*results), (seed, options)
    assert ours.np_random_seed == -1  # no one seed gives these draws
    for seed in ([4, 5, 6], -1, 1.5, [1, "2"]):
        with pytest.raises(pliant.InputError, match="seed should be a whole number"):
            ours.reset(seed=seed)
    assert data_equivalence(ours.reset(seed=[4]), theirs.reset(seed=[4, 4]))
    assert data_equivalence(ours.reset(options={"reset_mask": [0]}), theirs.reset(options=dict(first)))


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_np_random_decides_the_draws(make):
    env = make(ID).unwrapped
    unseeded, seed = env.reset(), env.np_random_seed
    assert data_equivalence(unseeded, env.reset(seed=seed)) and not data_equivalence(unseeded, env.reset())
    starts = []
    for seed in (1, 1, 2):
        env.np_random = np.random.default_rng(seed)
        starts.append(env.reset())
    assert data_equivalence(*starts[:2]) and not data_equivalence(*starts[1:])


def test_an_environment_that_is_built_with_a_seed_goes_on_with_its_tasks_draws():
    task = LiftCube(2, seed=3, n_points=None)
    expected = task.reset()["state"].cpu().numpy()
    assert data_equivalence(gymnasium.make_vec(ID, 2, seed=3).reset()[0], expected)
    assert data_equivalence(gymnasium.make(ID, seed=3).reset()[0], expected[0])
    assert copy.copy(task).sim is task.sim


def test_a_batch_without_a_time_limit_is_never_truncated():
    envs = gymnasium.make_vec(ID, 2, max_episode_steps=-1)
    envs.reset(seed=0)
    envs.task.steps += 10**6
    assert not envs.step(STILL)[3].any()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_episode_steps": -2}, "or -1 for no limit"),
        ({"n_envs": 2}, "Give make_vec `num_envs`"),
        ({"autoreset": True}, "Give make_vec `autoreset_mode`"),
        ({"camera": {"width": 32}}, "should be a pliant.Camera"),
        ({"scene": "missing.yaml"}, "missing.yaml: cannot be read"),
        ({"render_mode": "ansi"}, "'rgb_array' or None"),
    ],
)
def test_a_bad_keyword_is_explained(options, words):
    with pytest.raises(pliant.InputError, match=words):
        gymnasium.make_vec(ID, **options)


def test_only_a_class_of_task_is_registered():
    with pytest.raises(pliant.InputError, match="takes a subclass of Task"):
        register("my/Nothing-v0", "LiftCube")


def test_wrappers_count_each_episode_after_a_partial_reset():
    envs = gymnasium.make_vec(ID, 2, max_episode_steps=2, autoreset_mode="Disabled")
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)
    envs.reset(seed=0)
    first = envs.step(STILL)[1]
    envs.reset(options={"reset_mask": np.array([True, False])})
    _, second, _, truncated, info = envs.step(STILL)
    assert truncated.tolist() == info["_episode"].tolist() == [False, True]
    assert info["episode"]["l"][1] == 2 and info["episode"]["r"][1] == first[1] + second[1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_as_the_original_does(duplicate):
    envs = gymnasium.make_vec(ID, 2, max_episode_steps=2, sensors=["points"])
    envs.reset()
    envs.step(STILL + 0.5)
    twin = duplicate(envs)
    assert twin.task.arm is twin.task.sim["arm"] and twin.task.sim is not envs.task.sim
    for _ in range(3):
        assert data_equivalence(twin.step(STILL), envs.step(STILL), exact=True)
    assert data_equivalence(twin.reset(), envs.reset(), exact=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*ERROR")
def test_forked_workers_are_refused_and_do_not_hang():
    envs = gymnasium.make_vec(ID, 2, "async", {"context": "fork"})
    try:
        envs.reset_async()
        with pytest.raises(pliant.InputError, match="was forked.*'context': 'spawn'"):
            envs.reset_wait(timeout=60)
    finally:
        envs.close(terminate=True)


@pytest.mark.slow
def test_spawned_workers_give_what_the_batch_does(tmp_path):
    (tmp_path / "main.py").write_text(SPAWNING)
    printed = subprocess.check_output([sys.executable, tmp_path / "main.py"], timeout=600)
    envs = gymnasium.make_vec(ID, 2)
    envs.reset(seed=1)
    assert json.loads(printed) == pytest.approx(envs.step(STILL)[1], rel=1e-4)


@pytest.mark.slow
def test_a_task_of_atoms_resets_without_a_seed_and_is_copied():
    class Crystal(Task):
        scene_file, n_actions = pliant.scenes.path("silicon"), 1

        def observe(self):
            return self.sim["crystal"].velocities[:, 0]

    register("my/Crystal-v0", Crystal)
    envs = gymnasium.make_vec("my/Crystal-v0", 2)
    first = envs.reset(seed=1)
    assert first[0].any() and data_equivalence(first, copy.deepcopy(envs).reset(), exact=True)


def test_a_spec_survives_json():
    spec = gymnasium.spec(ID)
    assert type(gymnasium.make(spec.from_json(spec.to_json())).unwrapped.task).__name__ == "LiftCube"


def test_the_batch_behaves_as_stable_baselines3s_own_vector():
    from stable_baselines3.common.vec_env import DummyVecEnv

    from pliant.scenes.tasks.sb3 import Sb3Env

    ours = Sb3Env(LiftCube(2), "rgb_array")
    theirs = DummyVecEnv([lambda: gymnasium.make(ID, 2, render_mode="rgb_array")] * 2)
    ours.set_attr("episode_steps", 2)
    assert ours.seed(3) == theirs.seed(3) and data_equivalence(ours.reset(), theirs.reset())
    for actions in (STILL, STILL + [[0], [np.nan]], STILL + 1, STILL):
        result, expected = ours.step(actions), theirs.step(actions)
        assert data_equivalence(result, expected), (result, expected)
    assert [info["is_success"] for info in expected[3]] == [False, False]
    assert data_equivalence(ours.reset(), theirs.reset())
    assert data_equivalence(ours.env_method("render", indices=1), theirs.env_method("render", indices=1))
    for name in ("render_mode", "observation_space", "action_space"):
        assert ours.get_attr(name, [1]) == theirs.get_attr(name, [1])
    assert ours.get_attr("steps") == [0, 0] and not ours.has_attr("action_masks")
    assert ours.env_method("reward") == ours.task.reward().tolist()
    with pytest.raises(pliant.InputError, match="a task that has been built"):
        Sb3Env(LiftCube)


def test_stable_baselines3_trains():
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecMonitor

    from pliant.scenes.tasks.sb3 import Sb3Env

    task = LiftCube(2, sensors=["forces"])
    task.episode_steps = 3
    env = VecMonitor(Sb3Env(task))
    model = PPO("MultiInputPolicy", env, n_steps=8, batch_size=8, seed=0, device="cpu")
    before = model.policy.action_net.weight.clone()
    model.learn(16)
    assert not torch.equal(before, model.policy.action_net.weight)
    assert [episode["l"] for episode in model.ep_info_buffer] == [3] * 4
    observation, _, done, infos = env.step(np.ones((2, 4), np.float32))
    assert done.all() and infos[0]["TimeLimit.truncated"]
    assert infos[0]["terminal_observation"]["state"][2] < observation["state"][0, 2] - 0.1


@NEEDS_RSL
def test_rsl_rl_trains(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from train_lift_cube import RslEnv, Runner, configuration

    task = LiftCube(2)
    task.episode_steps = 5
    env = RslEnv(task)
    runner = Runner(env, configuration(), device=str(task.device))
    observations = env.get_observations()
    runner.learn(1)
    before = runner.get_inference_policy()(observations)
    runner.learn(1)
    assert env.outcomes.tolist() == [0, 12] and not torch.equal(before, runner.get_inference_policy()(observations))


@NEEDS_RSL
def test_rsl_rl_logs_the_success_of_whole_episodes():
    from pliant.scenes.tasks.rsl import RslEnv

    env = RslEnv(LiftCube(2))
    env.task.episode_steps = 2
    env.task.succeeded = lambda: env.task.steps == torch.tensor([2, 1], device=env.device)
    extras = [env.step(torch.zeros(2, 4))[3] for _ in range(3)]
    assert [each["log"]["/success"].tolist() for each in extras] == [[0, 0], [1, 0], [1, 0]]
    assert [bool(each["time_outs"].all()) for each in extras] == [False, True, False] and env.max_episode_length == 2
