"""Times the scene `fold`: a Panda folds a 0.3 m towel of 2,500 vertices. Prints one JSON line.

One environment plays the whole fold. At even moments its state is given to the batch, which is timed from there.
"""

import argparse
import json
import statistics
from functools import partial
from typing import Any

import torch
from common import peak_memory_mib, require_within, time_steps

import pliant

_MOMENTS, _STEPS = 6, 2


def play() -> list[tuple[pliant.State, torch.Tensor]]:
    """Each moment's state, and where the towel is `_STEPS` later."""
    scene = pliant.scenes.load("fold")
    sim, half, moments = scene.build(), scene.steps // _MOMENTS // 2, []
    for _ in range(_MOMENTS):
        sim.step(half)
        state = sim.save()
        sim.step(_STEPS)
        moments.append((state, sim["towel"].positions))
        sim.step(half - _STEPS)
    sim.check()
    towel = sim["towel"].positions[0]
    require_within(
        "the folded towel's size", (towel.amax(0) - towel.amin(0)).tolist(), (0.12, 0.25, 0), (0.19, 0.33, 0.07)
    )
    return moments


def measure(moments: list[tuple[pliant.State, torch.Tensor]], n_envs: int, runs: int = 3) -> dict[str, Any]:
    sim, times = pliant.scenes.load("fold").build(n_envs), []
    for state, later in moments:
        seconds = time_steps(partial(sim.restore, state), lambda _: sim.step(), 0, _STEPS, runs)
        times.append(round(seconds * 1e3 / _STEPS, 1))
        sim.check()
        apart = float((sim["towel"].positions - later).abs().max())
        require_within("the batch's distance from the single run", [apart], [0], [1e-6])
    facts = {"n_envs": n_envs, "vertices": sim["towel"].n_particles, "step_ms": round(statistics.mean(times), 1)}
    return facts | {"moments_ms": times, "peak_mem_MiB": round(peak_memory_mib())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n-envs", type=int, default=1024)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    pliant.init(options.device)
    print(json.dumps(measure(play(), options.n_envs)))


if __name__ == "__main__":
    main()
