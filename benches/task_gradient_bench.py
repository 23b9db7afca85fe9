"""Times an episode of ShapeDough, forward and backward: a gradient through an arm, contact and plasticity."""

import argparse
import json
import time
from typing import Any

import torch
from common import peak_memory_mib, require_within, time_steps

import pliant
from pliant.scenes.tasks import ShapeDough

_ACTIONS = 24
_PRESS, _STEP = (0.0, 0.0, -0.3), 0.003


def mean_return(task: ShapeDough, action: torch.Tensor) -> torch.Tensor:
    """With one action all through the episode."""
    task.reset(seed=0)
    return torch.stack([task.step(action.expand(task.n_envs, 3))[1].mean() for _ in range(_ACTIONS)]).sum()


def gradient(task: ShapeDough) -> list[float]:
    action = torch.tensor(_PRESS, device=task.device, requires_grad=True)
    return list(torch.autograd.grad(mean_return(task, action), action)[0].tolist())


def measure(task: ShapeDough, runs: int = 3) -> dict[str, Any]:
    began = time.perf_counter()
    found = [gradient(task)]
    first = time.perf_counter() - began
    seconds = time_steps(lambda: None, lambda _: found.append(gradient(task)), 0, 1, runs)
    memory = peak_memory_mib()
    with torch.no_grad():
        press, step = (torch.tensor(x, device=task.device) for x in (_PRESS, (0.0, 0.0, _STEP)))
        along_z = float(mean_return(task, press + step) - mean_return(task, press - step)) / (2 * _STEP)
    # The return of dough pressed this hard is rough: the difference itself changes severalfold with its step.
    # In float64, one environment's gradient is −5.4905, as is a difference over 1e-7. Over this step it is −6.9.
    require_within("the gradient over the finite difference", [found[-1][2] / along_z], [0.5], [2.0])
    times = {"action_ms": round(seconds * 1e3 / _ACTIONS, 2), "first_gradient_s": round(first, 1)}
    checks = {"gradient": [round(x, 5) for x in found[-1]], "finite_difference_z": round(along_z, 5)}
    return {"n_envs": task.n_envs, **times, "peak_mem_MiB": round(memory), **checks}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n-envs", type=int, default=64)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    pliant.init(options.device)
    print(json.dumps(measure(ShapeDough(options.n_envs, requires_grad=True, autoreset=False))))


if __name__ == "__main__":
    main()
