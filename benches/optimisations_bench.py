"""What each optimisation of the forward path buys: it is turned off, and the final state must stay the same."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

import block_bench
import mpm_rigid_bench
import torch
from common import require_within, time_steps

import pliant
from pliant.engine.simulation import Options, Simulation
from pliant.solvers.model.features import Optimisations
from pliant.solvers.runtime.device import runtime


def run(scene: pliant.Scene, wait: bool = False, **options: Any) -> tuple[float, torch.Tensor]:
    """Milliseconds a step, and the final positions. With `wait`, the host reads the flags after every step."""
    sim = Simulation(scene, Options(**options))
    grasp = mpm_rigid_bench.Grasp(sim) if "arm" in sim else None

    def step(index: int) -> None:
        grasp.step(index) if grasp else sim.step()
        if wait:
            sim.check()

    seconds = time_steps(grasp.restart if grasp else sim.reset, step, 20, 20)
    sim.check()
    return seconds * 1e3 / 20, sim["cube" if grasp else "block"].positions


def measure(cells: int) -> Iterator[dict[str, Any]]:
    grasp = mpm_rigid_bench.scene()
    cases = {
        "fuse_svd": ("block, sand", block_bench.scene("sand", cells), 1),
        "skip_svd": ("block, corotated", block_bench.scene("corotated", cells), 1),
        "dirty_list": ("grasp, 4 environments", grasp, 4),
        "rare_checks": ("grasp, 4 environments", grasp, 4),
    }
    for name, (workload, scene, n_envs) in cases.items():
        switches = Optimisations(**{} if name == "rare_checks" else {name: False})
        on, expected = run(scene, n_envs=n_envs)
        off, found = run(scene, wait=name == "rare_checks", n_envs=n_envs, optimisations=switches)
        assert scene.domain is not None
        moved = float((found - expected).norm(dim=-1).mean()) / scene.domain.cell_size
        require_within(f"the mean change of position without {name}, in cells", [moved], [0], [1e-3])
        yield {
            "optimisation": name,
            "workload": workload,
            "on_ms": round(on, 3),
            "off_ms": round(off, 3),
            "moved_cells": moved,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    pliant.init(parser.parse_args().device)
    for row in measure(cells=128 if runtime().on_gpu else 24):
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
