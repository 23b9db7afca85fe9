"""Times an episode of ShapeDough, forward and backward: a gradient through an arm, contact and plasticity."""

import argparse
import json
import time

import torch
from common import peak_memory_mib, require_within, time_steps

import pliant
from pliant.scenes.tasks import ShapeDough

_ACTIONS = 24


def gradient(task: ShapeDough) -> list[float]:
    """Of the mean return, by one action that presses down all through the episode."""
    task.reset(seed=0)
    action = torch.tensor([0.0, 0.0, -0.3], device=task.device, requires_grad=True)
    rewards = [task.step(action.expand(task.n_envs, 3))[1].mean() for _ in range(_ACTIONS)]
    return list(torch.autograd.grad(torch.stack(rewards).sum(), action)[0].tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n-envs", type=int, default=64)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    pliant.init(options.device)
    task, began = ShapeDough(options.n_envs, requires_grad=True, autoreset=False), time.perf_counter()
    found = [gradient(task)]
    first = time.perf_counter() - began
    seconds = time_steps(lambda: None, lambda _: found.append(gradient(task)), 0, 1)
    require_within("the gradient", found[-1], (-1e9, -1e9, -1e9), (1e9, 1e9, 1e9))
    times = {"action_ms": round(seconds * 1e3 / _ACTIONS, 2), "first_gradient_s": round(first, 1)}
    print(json.dumps({"n_envs": options.n_envs, **times, "peak_mem_MiB": round(peak_memory_mib()), "gradient": found[-1]}))


if __name__ == "__main__":
    main()
