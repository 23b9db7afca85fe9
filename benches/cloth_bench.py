"""Times the scene `fold` from start to end: a Panda folds a 0.3 m towel of 2,500 vertices. Prints one JSON line."""

import argparse
import json
from typing import Any

from common import peak_memory_mib, require_within, time_steps

import pliant


def measure(n_envs: int, runs: int) -> dict[str, Any]:
    scene = pliant.scenes.load("fold")
    sim = scene.build(n_envs)
    sim.step()  # which compiles
    seconds = time_steps(sim.reset, lambda _: sim.step(), 0, scene.steps, runs)
    sim.check()
    towel = sim["towel"].positions
    sizes = towel.amax(1) - towel.amin(1)
    for extreme in sizes.amin(0), sizes.amax(0):
        require_within("a folded towel's size", extreme.tolist(), (0.12, 0.25, 0), (0.19, 0.33, 0.07))
    facts = {"n_envs": n_envs, "vertices": sim["towel"].n_particles, "step_ms": round(seconds * 1e3 / scene.steps, 1)}
    return facts | {"peak_mem_MiB": round(peak_memory_mib()), "size": [round(side, 3) for side in sizes[0].tolist()]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n-envs", type=int, default=1024)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    pliant.init(options.device)
    print(json.dumps(measure(options.n_envs, options.runs)))


if __name__ == "__main__":
    main()
