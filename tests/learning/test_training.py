"""The trainers, their checkpoints and their commands, on a task that is learnt in seconds."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from scenery import NEEDS_RSL
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

import pliant
from pliant import cli
from pliant.learning import Policy, Training, evaluate
from pliant.learning.checkpoint import Checkpoint, tensors_of
from pliant.learning.finding import find_task
from pliant.learning.short_horizon import objective, td_lambda, without_outliers
from pliant.scenes import tasks
from pliant.scenes.tasks.distributed import Shard

TOYS = str(Path(__file__).parents[1] / "scenes" / "tasks" / "toy_tasks.py")
ALGORITHMS = [pytest.param("ppo", marks=NEEDS_RSL), "shac", "sapo"]
SMALL = {"horizon": 6, "hidden": [32], "epochs": 2, "minibatches": 2, "learning_rate": 0.02}
Chase = find_task(TOYS)


def training(algorithm="shac", out=None, task=Chase, **more):
    return Training(task, algorithm, out, **{"iterations": 2, "n_envs": 16, "settings": SMALL} | more)


def command(*words):
    result = CliRunner().invoke(cli.app, [*map(str, words), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def start(*words, launcher=()):
    words = [sys.executable, *launcher, "-m", "pliant", "train", TOYS, "--device=cpu", "--json", *map(str, words)]
    return subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})


def logged(folder, key):
    return [(event.step, event.value) for event in EventAccumulator(str(folder)).Reload().Scalars(key)]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_algorithm_learns_and_its_checkpoint_holds_all_that_it_learnt(algorithm, tmp_path):
    run, task = training(algorithm, tmp_path, iterations=25, n_envs=32).run(), Chase(64)
    scores = evaluate(task, run.policy)
    assert scores["success"] > 0.9 and evaluate(task, None)["success"] < 0.1
    assert evaluate(task, Policy.read(tmp_path)) == scores
    resumed = Training(Chase, algorithm, tmp_path, iterations=26, resume=True)
    before, after = (tensors_of(own._learner.parts) for own in (run, resumed))
    assert before.keys() == after.keys() and all(torch.equal(before[key].cpu(), after[key].cpu()) for key in before)
    curve = resumed.run().curve
    assert len(curve) == 26 and curve[-1]["reward"] > curve[0]["reward"] + 0.1
    assert logged(tmp_path, "reward") == [(row["actions"], pytest.approx(row["reward"])) for row in curve]


def test_a_reset_ends_a_stretch_of_the_objective_and_of_the_returns():
    rewards, values = torch.tensor([[1.0], [2], [3]]), torch.tensor([[10.0], [20], [30]])
    ended = torch.tensor([[False], [True], [False]])
    assert 3 * objective(rewards, values, ended, 0.5) == pytest.approx((1 + 2 / 2 + 20 / 4) + (3 + 30 / 2))
    assert td_lambda(rewards, values, ended, 0.5, 0.25)[:, 0].tolist() == [1 + (0.75 * 10 + 0.25 * 12) / 2, 12, 18]


def test_one_environment_cannot_outweigh_the_others():
    gradient = torch.tensor([[0.0, 0]] * 4 + [[1, 0], [0, 2], [300, 400], [torch.nan, 1]])
    expected = [[0, 0], [1, 0], [0, 2], [3.6, 4.8], [0, 0]]
    assert without_outliers(gradient, 3)[3:].numpy() == pytest.approx(np.array(expected))


def test_a_run_repeats_with_its_seed():
    first, again, other = (training(seed=seed).run().curve[-1]["gradient"] for seed in (1, 1, 2))
    assert first == pytest.approx(again, rel=1e-4) and first != pytest.approx(other, rel=1e-2)


def test_rewards_that_cannot_be_climbed_are_reported():
    class Stepped(Chase):
        def reward(self):
            return self.succeeded().float()

    class Kinked(Chase):
        def reward(self):
            return (0 * self.observe().sum(1)).sqrt() if self.steps.max() > 2 else super().reward()

    with pytest.raises(pliant.InputError, match="Stepped.reward has no gradient"):
        training(task=Stepped)
    with pytest.warns(match="A rollout is left out"), pytest.raises(pliant.SimulationError, match="10 rollouts in a"):
        training(task=Kinked, iterations=10, settings=SMALL | {"horizon": 2}).run()


def test_the_commands_train_and_play_a_task_from_a_file(tmp_path, device):
    settings = ["--setting=horizon=4", "--setting=hidden=[8, 8]", f"--device={device}"]
    result = command("train", f"{TOYS}:Chase", "--algorithm=sapo", "--iterations=2", "--out", tmp_path, *settings)
    assert result["iterations"] == 2 and Checkpoint.read(result["checkpoint"]).settings["hidden"] == [8, 8]
    with pytest.raises(pliant.InputError, match=r"runs no code. Add --task FILE.py:Chase"):
        command("play", tmp_path)
    played = command("play", tmp_path, "--task", TOYS, f"--device={device}", "--out", tmp_path / "run.h5")
    assert played["return"] == pytest.approx(evaluate(Chase(16), Policy.read(tmp_path))["return"], abs=1e-4)
    with pliant.Recording(tmp_path / "run.h5") as recording:
        assert len(recording) == Chase.episode_steps + 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"task": "RolDough"}, "Did you mean 'RollDough'"),
        ({"task": f"{TOYS}:Chas"}, "Did you mean 'Chase'"),
        ({"task": "missing.py"}, "does not exist"),
        ({"algorithm": "sac"}, "There is no algorithm"),
        ({"settings": {"horizn": 3}}, "Did you mean 'horizon'"),
        ({"settings": {"gamma": 1}}, "settings.gamma: should be less than 1"),
        ({"settings": {"hidden": [10**6]}}, r"settings.hidden\[0\]: should be .* 4096"),
        ({"settings": {"learning_rate": 1e30}}, "settings.learning_rate: should be less than or equal to 1"),
        ({"task": ".x:Y"}, r"There is no task .* WalkOnSand\. Give"),
        ({"options": {"sensors": 3}}, "sensors should be a list"),
        ({"options": {"sensor": []}}, "Did you mean 'sensors'"),
        ({"seconds": -1}, "seconds: should be greater than 0"),
        ({"resume": True}, "no checkpoint to resume"),
    ],
)
def test_bad_arguments_are_refused_and_write_nothing(arguments, words, tmp_path):
    with pytest.raises(pliant.InputError, match=words):
        training(out=tmp_path / "run", **arguments)
    assert not list(tmp_path.iterdir())


def test_a_run_that_memory_cannot_hold_is_refused(tmp_path):
    class Wide(Chase):
        def observe(self):
            return super().observe().repeat(1, 10**6)

    with pytest.raises(pliant.InputError, match=r"on 2,000,000 observed numbers needs over [\d.]+ GiB"):
        training(task=Wide, out=tmp_path / "run", settings={"horizon": 4096})
    assert not list(tmp_path.iterdir())


def test_a_task_is_found_by_its_name_its_id_or_its_module():
    names = ("LiftCube", "lift_cube", "pliant/LiftCube-v0", "pliant.scenes.tasks:LiftCube")
    assert {find_task(name) for name in names} == {tasks.LiftCube}


def test_a_checkpoint_is_guarded_and_holds_no_pickle(tmp_path):
    training(out=tmp_path).run()
    path = tmp_path / "checkpoint.npz"
    whole = path.read_bytes()
    with np.load(path, allow_pickle=False) as arrays, zipfile.ZipFile(path) as archive:
        assert [f"{name}.npy" for name in arrays if arrays[name].dtype != object] == archive.namelist()
    for arguments, words in [
        ({}, "holds a run already"),
        ({"resume": True, "algorithm": "ppo"}, "its algorithm is shac, not ppo"),
        ({"resume": True, "settings": {"horizon": 9}}, "its horizon is 6, not 9"),
    ]:
        with pytest.raises(pliant.InputError, match=words):
            training(out=tmp_path, **arguments)
    assert path.read_bytes() == whole
    with pytest.raises(pliant.InputError, match="takes 2 numbers, but the task observes 3"):
        Policy.read(path)({"state": torch.zeros(1, 3)})
    path.write_bytes(whole[:-100])
    with pytest.raises(pliant.InputError, match="is damaged"):
        Policy.read(path)


@pytest.mark.parametrize(
    "change",
    [{"curve": [{}]}, {"policy": {}}, {"tensors": {"policy/normaliser.mean": torch.tensor([torch.nan, 0])}}],
)
def test_a_checkpoint_with_wrong_contents_is_refused(tmp_path, change):
    training(out=tmp_path).run()
    Checkpoint.read(tmp_path).model_copy(update=change).write(tmp_path / "checkpoint.npz")
    with pytest.raises(pliant.InputError, match="is damaged"):
        training(out=tmp_path, resume=True)


def test_the_first_checkpoint_waits_until_every_process_has_found_the_folder_free(tmp_path):
    was_there = []

    class Watched(Shard):
        def mean(self, values):
            was_there.append((tmp_path / "checkpoint.npz").exists())
            return super().mean(values)

    training(out=tmp_path, shard=Watched(0, 1)).run()
    assert not was_there[0] and was_there[-1]


def test_a_run_that_diverges_stops_and_keeps_its_checkpoint(tmp_path):
    run = training(out=tmp_path, save_every=0)
    iterations = iter(run)
    next(iterations)
    run.policy.network[0].weight.data[0] = torch.inf
    with pytest.warns(match="left out"), pytest.raises(pliant.SimulationError, match="weights are no longer finite"):
        next(iterations)
    assert len(Checkpoint.read(tmp_path).curve) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
def test_a_run_resumes_after_a_kill(tmp_path, sent, status):
    with start("--algorithm=shac", "--out", tmp_path, "--save-every=0.5") as process:
        while not (tmp_path / "checkpoint.npz").exists() or len(Checkpoint.read(tmp_path).curve) < 2:
            assert process.poll() is None
            time.sleep(0.1)
        time.sleep(0.3)
        process.send_signal(sent)
    kept = Checkpoint.read(tmp_path).curve
    with start("--algorithm=shac", "--out", tmp_path, "--resume", "--iterations", len(kept) + 2) as again:
        assert json.loads(again.stdout.read())["iterations"] == len(kept) + 2
    curve = Checkpoint.read(tmp_path).curve
    assert process.returncode == status and curve[: len(kept)] == kept
    assert [step for step, _ in logged(tmp_path, "reward")] == [row["actions"] for row in curve]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "sapo"])
def test_two_processes_learn_one_policy(tmp_path, algorithm):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    settings = [f"--setting={key}={value}" for key, value in SMALL.items()]
    words = ["--algorithm", algorithm, "--out", tmp_path, "--n-envs=32", "--iterations=25", *settings]
    with start(*words, launcher=launcher) as process:
        assert json.loads(process.stdout.read())["actions"] == 25 * 32 * 6
    policy = Policy.read(tmp_path)
    assert policy.normaliser.count == 25 * 32 * 6 and evaluate(Chase(64), policy)["success"] > 0.9
