"""Learning curves against wall time: `python benches/learning_bench.py --out learning --plot curves.png`.

By default that is the four harder tasks, with three algorithms and three seeds, for 5 minutes each and one at a time:
three hours. Each trained policy, and a random one, then plays episodes that training did not see. The folder gets the
runs, and a JSON file for each task and algorithm. The same command goes on from where it was stopped.
"""

import argparse
import json
import math
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np
from common import git_sha

import pliant
from pliant._files import atomic_write
from pliant.learning import Training, evaluate
from pliant.learning.checkpoint import FILE_NAME

TASKS, ALGORITHMS = ["RollDough", "FlipInHand", "CarryCup", "WalkOnSand"], ["ppo", "shac", "sapo"]
WINDOW = 32  # episodes, at least, behind each point of a curve
Rows = list[dict[str, Any]]


def smoothed(curve: Rows) -> Rows:
    """Each iteration's return and success, as means over the last `WINDOW` episodes."""
    rows, points = [row for row in curve if row["episodes"]], []
    for end, row in enumerate(rows, 1):
        counts = np.array([own["episodes"] for own in rows[:end]])
        weights = counts * (counts[::-1].cumsum()[::-1] - counts < WINDOW)
        if weights.sum() >= WINDOW:
            means = {
                key: np.average([own[key] for own in rows[:end]], weights=weights) for key in ("return", "success")
            }
            points.append(row | means)
    return points


def measure(task: str, algorithm: str, args: argparse.Namespace, deadline: float, turn: Any) -> None:
    """The seeds in order. `turn` is a lock on the device, so that no iteration is timed beside another."""
    pliant.init(args.device)
    result: dict[str, Any] = {"task": task, "algorithm": algorithm, "git": git_sha(), "jobs": args.jobs, "runs": []}
    for seed in range(args.seeds):
        began, out = time.time(), args.out / f"{task}-{algorithm}-{seed}"
        run = Training(
            task, algorithm, out, seconds=args.seconds, n_envs=args.n_envs, seed=seed, resume=(out / FILE_NAME).exists()
        )
        facts, iterations = {"seed": seed, "build": time.time() - began, "cut_short": False}, iter(run)
        while not facts["cut_short"]:
            with turn:
                if next(iterations, None) is None:
                    break
            if (recent := smoothed(run.curve[-20:])) and recent[-1]["success"] >= args.enough:
                run.stop()
            else:
                facts["cut_short"] = time.time() > deadline
            time.sleep(0.002 * (args.jobs > 1))  # or it may take the lock again before those that wait
        with turn:
            result["runs"].append(facts | {"test": evaluate(run.task, run.policy), "curve": run.curve})
            if not seed:
                result |= {key: run.task.sim.info()[key] for key in ("device_name", "n_envs", "n_particles")}
                result["random"] = evaluate(run.task, None)
        with atomic_write(args.out / f"{task}-{algorithm}.json") as draft:
            draft.write_text(json.dumps(result))
        if time.time() > deadline:
            break


def table(results: Rows) -> str:
    """The last column is the time to reach the mean of PPO's final returns, both while exploring. * is --limit."""
    lines = ["| Task | Random | Algorithm | Seconds | Actions, thousands | Return | Success | To PPO's return, s |"]
    lines.append("| --- " * 8 + "|")
    for result in results:
        runs, random = result["runs"], result["random"]
        ppo = [
            run for own in results if (own["task"], own["algorithm"]) == (result["task"], "ppo") for run in own["runs"]
        ]
        finals = [points[-1]["return"] for run in ppo if not run["cut_short"] and (points := smoothed(run["curve"]))]
        level = np.mean(finals) if finals else math.inf
        columns = [
            [f"{run['curve'][-1]['seconds']:.0f}{'*' * run['cut_short']}" for run in runs],
            [f"{run['curve'][-1]['actions'] / 1e3:.0f}" for run in runs],
            [f"{run['test']['return']:.1f}" for run in runs],
            [f"{run['test']['success']:.0%}" for run in runs],
            [
                next((f"{p['seconds']:.0f}" for p in smoothed(run["curve"]) if p["return"] >= level), "–")
                for run in runs
            ],
        ]
        first = (
            f"| `{result['task']}` | {random['return']:.1f}, {random['success']:.0%} | {result['algorithm'].upper()} | "
        )
        lines.append(first + " | ".join(map(", ".join, columns)) + " |")
    return "\n".join(lines)


def plot(results: Rows, path: Path) -> None:
    from matplotlib.figure import Figure

    tasks = list(dict.fromkeys(result["task"] for result in results))
    figure = Figure(figsize=(3.2 * len(tasks), 5), layout="constrained")
    panels = figure.subplots(2, len(tasks), squeeze=False, sharex="col")
    for result in results:
        column, name = panels[:, tasks.index(result["task"])], result["algorithm"]
        for axes, key in zip(column, ("return", "success"), strict=True):
            if not axes.lines:
                axes.axhline(result["random"][key], color="grey", linestyle="--", label="random")
            for run in result["runs"]:
                points, label = smoothed(run["curve"]), None if run["seed"] else name.upper()
                axes.plot(
                    *([p[k] for p in points] for k in ("seconds", key)), f"C{ALGORITHMS.index(name)}", label=label
                )
        column[0].set(title=result["task"], ylabel="return while exploring")
        column[1].set(xlabel="training time, s", ylabel="success while exploring", ylim=(-0.03, 1.03))
        column[0].legend(fontsize="small")
    figure.savefig(path, dpi=100)


def _read(file: Path) -> dict[str, Any]:
    return json.loads(file.read_text()) if file.exists() else {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="a folder")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--tasks", nargs="+", default=TASKS, help="TASK:ALGORITHM names a single pair")
    parser.add_argument("--algorithms", nargs="+", default=ALGORITHMS, choices=ALGORITHMS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=300, help="for each run")
    parser.add_argument("--n-envs", type=int)
    parser.add_argument("--jobs", type=int, default=1, help="pairs that compile at once, and take turns on the device")
    parser.add_argument("--enough", type=float, default=math.inf, help="a success rate that ends a run early")
    parser.add_argument("--limit", type=float, default=math.inf, help="seconds until all stop; with 0 it only reports")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()

    args.out.mkdir(exist_ok=True)
    named = [name.partition(":") for name in args.tasks]
    files = {(t, a): args.out / f"{t}-{a}.json" for t, _, only in named for a in ([only] if only else args.algorithms)}
    missing = [pair for pair, file in files.items() if len(_read(file).get("runs", [])) < args.seeds]
    context, deadline = multiprocessing.get_context("spawn"), time.time() + args.limit
    with context.Manager() as manager, ProcessPoolExecutor(args.jobs, context) as pool:
        turn = manager.Lock()
        jobs = [pool.submit(measure, *pair, args, deadline, turn) for pair in missing if args.limit > 0]
        wait(jobs)
    results = [result for result in map(_read, files.values()) if result]
    print(table(results))
    if args.plot:
        plot(results, args.plot)
    for job in jobs:
        job.result()


if __name__ == "__main__":
    main()
