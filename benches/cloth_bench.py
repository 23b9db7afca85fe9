"""Times the scene `fold`: a Panda folds a 0.3 m towel of 2,500 vertices. Prints one JSON line.

One environment plays the whole fold. At even moments its state is given to the batch, which is timed from there.
"""

import argparse
import json
import statistics
from functools import partial
from typing import Any

from common import peak_memory_mib, require_within, time_steps

import pliant

_MOMENTS, _STEPS = 6, 2


def measure(n_envs: int, runs: int = 3) -> dict[str, Any]:
    scene = pliant.scenes.load("fold")
    one, batch, times = scene.build(), scene.build(n_envs), []
    half = scene.steps // _MOMENTS // 2
    for _ in range(_MOMENTS):
        one.step(half)
        seconds = time_steps(partial(batch.restore, one.save()), lambda _: batch.step(), 0, _STEPS, runs)
        times.append(round(seconds * 1e3 / _STEPS, 2))
        one.step(_STEPS)
        batch.check()
        apart = (batch["towel"].positions - one["towel"].positions).abs().max()
        require_within("the batch's distance from the single run", [float(apart)], [0], [1e-6])
        one.step(half - _STEPS)
    one.check()
    towel = one["towel"].positions[0]
    require_within(
        "the folded towel's size", (towel.amax(0) - towel.amin(0)).tolist(), (0.12, 0.25, 0), (0.19, 0.33, 0.07)
    )
    facts = {"n_envs": n_envs, "vertices": len(towel), "step_ms": round(statistics.mean(times), 1)}
    return facts | {"moments_ms": times, "peak_mem_MiB": round(peak_memory_mib())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n-envs", type=int, default=1024)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    pliant.init(options.device)
    print(json.dumps(measure(options.n_envs)))


if __name__ == "__main__":
    main()
