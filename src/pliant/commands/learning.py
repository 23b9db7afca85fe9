"""`pliant train` and `pliant play`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pliant
from pliant._errors import InputError
from pliant.commands.interrupts import EXIT_STATUS, Interrupts, interrupts
from pliant.commands.scenes import AsJson, Device, report

if TYPE_CHECKING:
    from pliant.learning import Training

Options = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="A keyword for the task, such as control=joint. May repeat."),
]
_TASK = "A built-in task's name, a Gymnasium id, or FILE.py:CLASS for one of your own."
_SHOWN = ("return", "success")


def train(
    task: Annotated[str, typer.Argument(metavar="TASK", help=_TASK)],
    algorithm: Annotated[str, typer.Option(help="ppo, shac or sapo.")] = "ppo",
    out: Annotated[Path | None, typer.Option(help="The run's folder. By default, runs/TASK-ALGORITHM.")] = None,
    seconds: Annotated[float | None, typer.Option(help="Without compiling: 300, unless --iterations is given.")] = None,
    iterations: Annotated[int | None, typer.Option(min=1, help="Rollouts, each with its update.")] = None,
    n_envs: Annotated[int | None, typer.Option(min=1, help="Over all processes. By default, by the device.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="For the networks, the noise and the draws: 0.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the checkpoint in --out.")] = False,
    save_every: Annotated[float, typer.Option(help="Seconds between checkpoints.")] = 10.0,
    option: Options = None,
    setting: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="For the algorithm, such as horizon=32. May repeat.")
    ] = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Train a policy on a task, and write its checkpoint and TensorBoard curves. Runs under torchrun too."""
    with interrupts() as ctrl_c:
        from pliant.learning import Training, finding
        from pliant.learning.checkpoint import FILE_NAME
        from pliant.scenes.tasks import distributed

        pairs = {"options": _pairs(option, "--option"), "settings": _pairs(setting, "--setting")}
        with distributed.join(device) as shard:
            kind = finding.find_task(task)
            out = out or Path("runs", f"{kind.__name__}-{algorithm.lower()}")
            budget: dict[str, Any] = {"seconds": seconds, "iterations": iterations, "save_every": save_every, **pairs}
            if shard.rank == 0:
                print(f"Building {kind.__name__}. The first time, it compiles for up to a minute.", file=sys.stderr)
            run = Training(kind, algorithm.lower(), out, n_envs=n_envs, seed=seed, resume=resume, shard=shard, **budget)
            ctrl_c.defer()
            _follow(run, ctrl_c, quiet=shard.rank > 0)
    if ctrl_c.requested:
        print(f"Stopped after iteration {len(run.curve)}. Go on with --resume.", file=sys.stderr)
        raise typer.Exit(EXIT_STATUS)
    if shard.rank == 0:
        result = {"task": kind.__name__, "algorithm": algorithm.lower(), "checkpoint": str(out / FILE_NAME)}
        spent = {"iterations": len(run.curve), **{key: round(run.curve[-1][key], 1) for key in ("seconds", "actions")}}
        report(result | spent | _latest(run), as_json)


def play(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run, or its checkpoint.")],
    task: Annotated[str | None, typer.Option(help=f"{_TASK} Needed if the run's is not built in.")] = None,
    n_envs: Annotated[int, typer.Option(min=1, help="Episodes to play.")] = 16,
    seed: Annotated[int, typer.Option(min=0, max=2**62, help="For the task's draws.")] = 0,
    random: Annotated[bool, typer.Option("--random", help="Act at random instead, for comparison.")] = False,
    out: Annotated[list[Path] | None, typer.Option(help="A file to write, as for `pliant run`. May repeat.")] = None,
    show: Annotated[list[int] | None, typer.Option(help="The environment in pictures: 0. May repeat.")] = None,
    option: Options = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Play a trained policy without noise, print its return and success rate, and film it."""
    from pliant.commands.outputs import refuse_overwriting
    from pliant.engine.output.outputs import MAX_GIF_FPS, Recorder, check_outputs
    from pliant.learning import Policy, evaluate, finding
    from pliant.learning.checkpoint import Checkpoint

    checkpoint, paths, shown = Checkpoint.read(run), out or [], show or [0]
    refuse_overwriting([Path(checkpoint.source)], paths)
    check_outputs(paths, n_envs, shown, MAX_GIF_FPS)
    known = finding.built_in_tasks().get(checkpoint.task) if checkpoint.built_in else None
    if not (name := task or known):
        raise InputError(
            f"{checkpoint.source}: is for a task of your own, and a checkpoint runs no code. "
            f"Add --task FILE.py:{checkpoint.task}."
        )
    pliant.init(device)
    policy, kind = Policy.read(run), finding.find_task(name)
    built = finding.build(kind, checkpoint.options | _pairs(option, "--option"), n_envs=n_envs)
    with Recorder(built.sim, *paths, fps=min(1 / built.dt, MAX_GIF_FPS), envs=shown) as recorder:
        scores = evaluate(built, None if random else policy, seed, recorder)
    report({"task": kind.__name__, "episodes": n_envs} | {key: round(x, 4) for key, x in scores.items()}, as_json)


def _pairs(items: list[str] | None, flag: str) -> dict[str, Any]:
    """Values are YAML."""
    from pliant.engine.description import yaml_file

    pairs: dict[str, Any] = {}
    for item in items or []:
        if not (parts := re.fullmatch(r"([-\w]+)=(.+)", item)):
            raise InputError(f"{flag} takes KEY=VALUE, but got {item!r:.60}.")
        pairs |= yaml_file.parse(f"{parts[1]}: {parts[2]}", flag)[0]
    return pairs


def _follow(run: "Training", ctrl_c: Interrupts, quiet: bool) -> None:
    from tqdm import tqdm

    layout = "training: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(total=1.0, initial=run.progress, bar_format=layout, disable=quiet, miniters=0) as bar:
        for row in run:
            bar.set_postfix({"iteration": row["iteration"], "reward": row["reward"]} | _latest(run), refresh=False)
            bar.update(run.progress - bar.n)
            if ctrl_c.requested:
                run.stop()


def _latest(run: "Training") -> dict[str, float | None]:
    """Over the last 10 iterations in which episodes ended, with the noise of exploring."""
    rows = [row for row in run.curve if row["episodes"]][-10:]
    count = sum(row["episodes"] for row in rows)
    return {key: round(sum(row[key] * row["episodes"] for row in rows) / count, 4) if rows else None for key in _SHOWN}
