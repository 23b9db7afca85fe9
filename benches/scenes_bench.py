"""Times built-in scenes from their tenth step to their end, in a batch. Prints one JSON line for each."""

import argparse
import json
from typing import Any

from common import peak_memory_mib, release_memory, require_within, time_steps

import pliant

# Each scene's soft body, and the range in which its centre of mass must end [m].
ENDS = {
    "pour": ("water", (-0.01, -0.003, 0.008), (0.01, 0.003, 0.013)),  # spread over the bottom of the bowl
    "scoop": ("sand", (-0.005, -0.002, 0.021), (0.01, 0.002, 0.03)),  # raised from 0.0175 by the load
    "dough": ("dough", (-0.02, -0.003, 0.004), (0.02, 0.003, 0.009)),  # rolled flat
}
_WARMUP = 10


def measure(name: str, n_envs: int, runs: int = 3) -> dict[str, Any]:
    release_memory()
    scene = pliant.scenes.load(name)
    sim, steps = scene.build(n_envs), scene.steps - _WARMUP
    seconds = time_steps(sim.reset, lambda _: sim.step(), _WARMUP, steps, runs)
    memory = peak_memory_mib()
    sim.check()
    body, lower, upper = ENDS[name]
    centres = sim[body].center_of_mass
    for extreme in centres.amin(0), centres.amax(0):
        require_within(f"the centre of mass of {name}'s {body}", extreme.tolist(), lower, upper)
    facts = {"scene": name, "n_envs": n_envs} | {key: sim.info()[key] for key in ("n_particles", "substeps")}
    return facts | {"step_ms": round(seconds * 1e3 / steps, 3), "peak_mem_MiB": round(memory)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scene", choices=ENDS, action="append", help="may repeat; all by default")
    parser.add_argument("--n-envs", type=int, default=256)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    pliant.init(options.device)
    for name in options.scene or ENDS:
        print(json.dumps(measure(name, options.n_envs)), flush=True)


if __name__ == "__main__":
    main()
