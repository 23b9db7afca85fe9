"""A training run: its budget, its curves and its checkpoints."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt

from pliant._errors import InputError, SimulationError, optional_module, suggest
from pliant._files import PathLike
from pliant._schema import Spec
from pliant.learning import finding
from pliant.learning.checkpoint import FILE_NAME, Checkpoint, all_finite, tensors_of
from pliant.learning.episodes import Episodes
from pliant.learning.learner import Learner
from pliant.learning.policy import flat
from pliant.learning.ppo import Ppo
from pliant.learning.sapo import Sapo
from pliant.learning.settings import Settings
from pliant.learning.shac import Shac
from pliant.learning.short_horizon import check_differentiable
from pliant.scenes.tasks.distributed import Shard
from pliant.scenes.tasks.task import Task
from pliant.solvers.runtime.device import free_bytes, runtime

ALGORITHMS: dict[str, type[Learner]] = {"ppo": Ppo, "shac": Shac, "sapo": Sapo}
USUAL_SECONDS = 300.0


class _Arguments(Spec):
    model_config = ConfigDict(title="Training")

    seconds: PositiveFloat | None
    iterations: PositiveInt | None
    n_envs: PositiveInt | None
    seed: int | None = Field(ge=0, lt=2**62)
    save_every: float = Field(ge=0)
    options: dict[str, Any] = {}
    settings: dict[str, Any] = {}


class Training:
    """Making one builds the task and compiles it. `run()` then trains; or loop over it for each iteration's row.

    Args:
        task: A subclass of `Task`, or a name as `pliant train` takes.
        algorithm: "ppo", "shac" or "sapo".
        out: A folder for the checkpoint and TensorBoard's curves.
        seconds, iterations: It stops at the first of the two, and with neither after 300 s. Compiling does not count.
        n_envs: Over all processes.
        options: Keywords for the task.
        settings: For the algorithm. They come before the task's `training_settings`, and those before the defaults.
        resume: Goes on from the checkpoint in `out`, with new episodes. What is not given is as it was.
        save_every: Seconds between checkpoints.
        shard: From `distributed.join`, under `torchrun`. Only the first process writes.

    Attributes:
        policy: The `Policy`, as it is now.
        curve: A row of figures for each iteration so far.
    """

    def __init__(
        self,
        task: type[Task] | str,
        algorithm: str = "ppo",
        out: PathLike | None = None,
        *,
        seconds: float | None = None,
        iterations: int | None = None,
        n_envs: int | None = None,
        seed: int | None = None,
        options: dict[str, Any] | None = None,
        settings: dict[str, Any] | None = None,
        resume: bool = False,
        save_every: float = 10.0,
        shard: Shard | None = None,
    ) -> None:
        if algorithm not in ALGORITHMS:
            raise InputError(f"There is no algorithm {algorithm!r}. {suggest(algorithm, ALGORITHMS)}")
        keys: dict[str, Any] = {"options": options, "settings": settings, "save_every": save_every}
        given = _Arguments(seconds=seconds, iterations=iterations, n_envs=n_envs, seed=seed, **keys)
        kind, learner, self._shard = finding.find_task(task), ALGORITHMS[algorithm], shard or Shard(0, 1)
        self._out, self._save_every, self._stopping = None if out is None else Path(out), given.save_every, False
        self._record = record = _fresh(kind, algorithm, given, self._shard)
        if resume:
            self._record = record = _resumed(self._out, record, given)
        elif self._out and (self._out / FILE_NAME).exists():
            raise InputError(f"{self._out}: holds a run already. Go on with it by --resume, or choose another --out.")
        self._board = optional_module("torch.utils.tensorboard", "train") if self._out else None
        chosen, share = learner.settings_kind(**record.settings), self._shard.envs(record.n_envs)
        if share["n_envs"] * chosen.horizon < 2 * chosen.minibatches:
            raise InputError("A rollout is too small for its minibatches. Raise n_envs or horizon.")

        self.task = finding.build(kind, record.options, **share, requires_grad=learner.uses_gradients)
        n_inputs = flat(self.task.observation()).shape[1]
        _check_fits(self.task.n_envs, n_inputs, chosen)
        if self._out and self._shard.rank == 0:
            _make_folder(self._out)
        if learner.uses_gradients:
            check_differentiable(self.task)
        else:
            self.task.step(torch.zeros(self.task.n_envs, self.task.n_actions))
        torch.manual_seed(record.seed)
        self._learner = learner(self.task, n_inputs, chosen, self._shard)
        self.policy, self.curve = self._learner.policy, record.curve
        if resume:
            if record.policy != self.policy.form:
                raise InputError(f"{record.source}: the task's observations or actions have changed. Start a new run.")
            record.restore(self._learner.parts)
        record.policy = self.policy.form

    @property
    def progress(self) -> float:
        """The share of the budget that is spent."""
        record = self._record
        return min(
            max(
                self._last("seconds") / (record.seconds or math.inf), len(self.curve) / (record.iterations or math.inf)
            ),
            1,
        )

    def run(self) -> "Training":
        for _ in self:
            pass
        return self

    def stop(self) -> None:
        """Ends the loop after the next iteration, in every process, with a checkpoint."""
        self._stopping = True

    def __iter__(self) -> Iterator[dict[str, float]]:
        record, shard = self._record, self._shard
        # Training's draws are apart from those of any small seed, so a test sees new ones.
        draws, noise = np.random.SeedSequence([record.seed, len(self.curve)]).generate_state(2).tolist()
        torch.manual_seed(noise + shard.rank)
        episodes, saved, stopped = Episodes(self.task, 2**32 + draws), self._last("seconds"), False
        with ExitStack() as files:
            board = None
            if self._board and shard.rank == 0:  # it drops what a killed run wrote after its last checkpoint
                board = files.enter_context(self._board.SummaryWriter(self._out, purge_step=self._last("actions") + 1))
            shard.mean(torch.zeros(1, device=self.task.device))  # or a late process would find a run there already
            self._save()
            while self.progress < 1 and not stopped:
                row, stopped = self._iterate(episodes)
                self.curve.append(row)
                if board:
                    for key in row.keys() - {"actions"}:
                        board.add_scalar(key, row[key], row["actions"])
                    board.flush()
                if stopped or self.progress == 1 or row["seconds"] - saved >= self._save_every:
                    self._save()
                    saved = row["seconds"]
                yield row
        self._stopping = False

    def _iterate(self, episodes: Episodes) -> tuple[dict[str, float], bool]:
        began, shard = time.perf_counter(), self._shard
        with torch.enable_grad():
            figures = self._learner.improve(episodes, self.progress)
        scores = episodes.scores(shard)
        if not math.isfinite(scores["reward"]):
            raise SimulationError(f"{self._record.task}.reward gave a number that is not finite. Check its formula.")
        if not all_finite(self.policy.state_dict()):
            raise SimulationError("The policy's weights are no longer finite. Train with a lower learning_rate.")
        own = torch.tensor([time.perf_counter() - began, self._stopping], device=self.task.device)
        seconds, stopping = shard.mean(own).tolist()  # all processes must agree on when to stop
        actions = self._last("actions") + self._record.n_envs * self._learner.settings.horizon
        clock = {"iteration": len(self.curve) + 1, "seconds": self._last("seconds") + seconds, "actions": actions}
        return clock | scores | figures, stopping > 0

    def _last(self, key: str) -> Any:
        return self.curve[-1][key] if self.curve else 0

    def _save(self) -> None:
        if self._out and self._shard.rank == 0:
            self._record.tensors = tensors_of(self._learner.parts)
            if not all_finite(self._record.tensors):  # the last checkpoint is kept
                raise SimulationError("The critic's weights are no longer finite. Scale the rewards to about 1.")
            self._record.write(self._out / FILE_NAME)


def _fresh(kind: type[Task], algorithm: str, given: _Arguments, shard: Shard) -> Checkpoint:
    learner = ALGORITHMS[algorithm]
    for name in kind.training_settings.keys() - ALGORITHMS.keys():
        raise InputError(f"{kind.__name__}.training_settings has no algorithm {name!r}. {suggest(name, ALGORITHMS)}")
    return Checkpoint(
        task=kind.__name__,
        built_in=kind in finding.built_in_tasks().values(),
        options=finding.plain_options(given.options),
        algorithm=algorithm,
        settings=learner.settings_kind(**kind.training_settings.get(algorithm, {}) | given.settings).model_dump(),
        seed=given.seed or 0,
        n_envs=given.n_envs or learner.usual_envs[runtime().device.type] * shard.count,
        seconds=given.seconds or (None if given.iterations else USUAL_SECONDS),
        iterations=given.iterations,
        policy={},
        curve=[],
    )


def _resumed(out: Path | None, asked: Checkpoint, given: _Arguments) -> Checkpoint:
    """The stored run, with any new budget or batch size. Whatever else was given must be as it was."""
    if out is None or not (out / FILE_NAME).is_file():
        raise InputError(
            f"{out}: holds no checkpoint to resume. Give the run's folder as --out, or leave out --resume."
        )
    stored = Checkpoint.read(out)
    pairs: dict[str, tuple[Any, Any]] = {"task": (stored.task, asked.task)}
    pairs |= {"algorithm": (stored.algorithm, asked.algorithm)}
    pairs |= {} if given.seed is None else {"seed": (str(stored.seed), str(asked.seed))}
    pairs |= {key: (stored.options.get(key), value) for key, value in asked.options.items()}
    pairs |= {key: (stored.settings.get(key), asked.settings[key]) for key in given.settings}
    for key, (was, now) in pairs.items():
        if was != now:
            raise InputError(f"{stored.source}: its {key} is {was}, not {now}. Resume with that, or start a new run.")
    if given.seconds or given.iterations:
        stored.seconds, stored.iterations = given.seconds, given.iterations
    stored.n_envs = given.n_envs or stored.n_envs
    return stored


def _check_fits(n_envs: int, n_inputs: int, settings: Settings) -> None:
    """By the least that any algorithm keeps: a rollout thrice, and two networks with gradients and Adam's moments."""
    weights = sum(a * b for a, b in pairwise([n_inputs, *settings.hidden]))
    if (needed := 4 * (3 * n_envs * settings.horizon * n_inputs + 8 * weights)) > (free := free_bytes()):
        raise InputError(
            f"Training on {n_inputs:,} observed numbers needs over {needed / 2**30:.1f} GiB, but {free / 2**30:.1f} "
            "GiB is free. Use fewer environments, a shorter horizon, narrower layers or smaller pictures."
        )


def _make_folder(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out}: cannot be made a folder ({error.strerror}). Choose another --out.") from None
