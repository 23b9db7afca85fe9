"""What a task's step costs beside the bare simulation: `python benches/task_bench.py --n-envs 1024`.

The task takes random actions, with its observations, reward and autoreset. The bare simulation is timed from the
very states and controls that the task passed through, one action's worth of steps at a time.
"""

import argparse
import json
import sys
import time

import torch
from common import git_sha, time_steps

import pliant
from pliant.scenes import tasks
from pliant.solvers.runtime.device import synchronize


def bare_seconds(task: tasks.Task, actions: torch.Tensor) -> float:
    """On a GPU this is the device's own time, with no launch or wait in it that a long run would hide."""
    simulate, total = task.sim.step, 0.0

    def timed(n: int) -> None:
        nonlocal total
        if task.device.type == "cuda":
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            simulate(n)
            end.record()
            synchronize()
            total += start.elapsed_time(end) / 1e3
        else:
            began = time.perf_counter()
            simulate(n)
            total += time.perf_counter() - began

    task.reset(seed=0)
    task.sim.step = timed  # type: ignore[method-assign, assignment]
    failures = sum(task.step(action)[4]["failed"].sum() for action in actions)
    del task.sim.step
    if failures > 0.05 * task.n_envs:
        sys.exit(f"error: {int(failures)} episodes blew up. No speed is reported.")
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--task", default="LiftCube", choices=["LiftCube", "ShapeDough", "PourWater", "ScoopSand"])
    parser.add_argument("--n-envs", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--sensors", nargs="*", default=[])
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()

    pliant.init(args.device)
    task = getattr(tasks, args.task)(args.n_envs, sensors=args.sensors)
    generator = torch.Generator().manual_seed(0)
    actions = (2 * torch.rand(args.steps, args.n_envs, task.n_actions, generator=generator) - 1).to(task.device)
    task.step(actions[0])
    whole = time_steps(lambda: task.reset(seed=0), lambda k: task.step(actions[k]), 0, args.steps)
    bare = min(bare_seconds(task, actions) for _ in range(2))
    info = task.sim.info()
    result = {"task": args.task, "sensors": args.sensors, "git": git_sha()}
    result |= {key: info[key] for key in ("device_name", "n_envs", "n_particles", "substeps")}
    result |= {"task_ms": whole / args.steps * 1e3, "bare_ms": bare / args.steps * 1e3, "ratio": whole / bare}
    print(json.dumps(result | {"actions_per_second": round(args.steps * args.n_envs / whole)}))


if __name__ == "__main__":
    main()
