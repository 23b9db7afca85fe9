"""Times robots in a batch, commands included. Prints one JSON line for each workload.

walk: a Go2 trots in place on the ground. trot: the same on a bed of sand. hand: an Allegro hand closes on dough.
"""

import argparse
import json
import math
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from common import peak_memory_mib, release_memory, require_within, time_steps

import pliant

GO2, ALLEGRO = "go2/go2.urdf", "allegro/allegro_hand_right.urdf"
_GROUND = {"type": "rigid", "shape": {"type": "plane"}, "fixed": True, "friction": 1.0}
_FREE_BASE = (
    '<link name="world"/><joint name="float" type="floating"><parent link="world"/><child link="base"/></joint>'
)
_STANCE = {"hip": 0.0, "thigh": 0.8, "calf": -1.5}  # rad
_LIFT = {"hip": 0.0, "thigh": 0.3, "calf": -0.6}  # rad, at the top of a swing
_SWING = {"FL": 1, "FR": -1, "RL": -1, "RR": 1}  # diagonal legs swing together
_STRIDE = 40  # steps; it stands for the first
_FIST = [0, 1.35, 1.2, 0.9] * 3 + [1.1, 0.5, 0.7, 0.9]  # rad, by the number in a joint's name
_CLOSING = 56  # steps


@dataclass(frozen=True)
class Work:
    """`ends` gives a point for each environment, which must end between `lower` and `upper` [m]."""

    sim: pliant.Simulation
    command: Callable[[int], None]
    warmup: int
    steps: int
    ends: Callable[[], torch.Tensor]
    lower: tuple[float, float, float]
    upper: tuple[float, float, float]

    def step(self, index: int) -> None:
        self.command(index)
        self.sim.step()


def go2(model: Path, n_envs: int, sand: bool) -> Work:
    depth = 0.12 if sand else 0.0
    stance = {f"{leg}_{joint}_joint": angle for leg in _SWING for joint, angle in _STANCE.items()}
    gains = {"kp": 80, "kv": 2, "force_limit": 35}
    robot = {"type": "robot", "model": "go2.urdf", "position": [0, 0, depth + 0.338], "joint_positions": stance}
    entities: dict[str, Any] = {"ground": _GROUND, "dog": robot | {"gains": gains}}
    scene = {"dt": 0.01, "substeps": 10 if sand else 2, "entities": entities}
    if sand:
        extent = {"lower": [-0.36, -0.27, 0], "upper": [0.33, 0.27, 0.24]}
        scene["domain"] = extent | {"cell_size": 0.03, "walls": {"z-": "sticky"}}
        bed = {"type": "box", "size": [0.69, 0.54, depth]}
        entities["sand"] = {"type": "soft", "shape": bed, "position": [-0.015, 0, depth / 2], "material": "dry_sand"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "go2.urdf").write_text(model.read_text().replace("</robot>", f"{_FREE_BASE}</robot>"))
        sim = pliant.Scene.from_dict(scene, Path(folder)).build(n_envs, on_failure="flag")
    dog, targets = sim["dog"], []
    for index in range(_STRIDE):
        wave, names = math.sin(2 * math.pi * index / _STRIDE), (name.split("_") for name in dog.joint_names)
        lifts = [_LIFT[joint] * max(0.0, wave * _SWING[leg]) for leg, joint, _ in names]
        targets.append(dog.joint_positions + torch.tensor(lifts, device=sim.device))

    def command(index: int) -> None:
        dog.control(position=targets[max(0, index - _STRIDE) % _STRIDE])

    bounds = ((-0.15, -0.05, 0.3), (0.05, 0.05, 0.43)) if sand else ((-0.123, -0.015, 0.305), (-0.113, -0.005, 0.307))
    return Work(sim, command, _STRIDE, 2 * _STRIDE, lambda: dog.position, *bounds)


def allegro(model: Path, n_envs: int) -> Work:
    placing = {"position": [0, 0, 0.06], "orientation": [1, 0, -1, 0], "joint_positions": {"joint_12.0": 0.3}}
    entities = {
        "ground": _GROUND,
        "hand": {"type": "robot", "model": str(model), "gains": {"kp": 3, "kv": 0.1, "force_limit": 0.7}} | placing,
        "dough": {"type": "soft", "shape": {"type": "sphere", "radius": 0.03}, "position": [0, 0, 0.105]}
        | {"material": "dough"},
    }
    domain = {"lower": [-0.12, -0.1, 0], "upper": [0.12, 0.12, 0.2], "cell_size": 0.008}
    sim = pliant.Scene.from_dict({"dt": 0.01, "domain": domain, "entities": entities}).build(n_envs, on_failure="flag")
    hand = sim["hand"]
    start = hand.joint_positions
    fist = start.new_tensor([_FIST[int(float(name.removeprefix("joint_")))] for name in hand.joint_names])

    def command(index: int) -> None:
        hand.control(position=start + (fist - start) * min(1.0, index / _CLOSING))

    return Work(sim, command, 10, 70, lambda: sim["dough"].center_of_mass, (-0.03, -0.03, 0.08), (0.03, 0.03, 0.11))


# The robot's file, what builds the work, and the size of the batch.
WORKLOADS: dict[str, tuple[str, Callable[[Path, int], Work], int]] = {
    "walk": (GO2, partial(go2, sand=False), 4096),
    "trot": (GO2, partial(go2, sand=True), 1024),
    "hand": (ALLEGRO, allegro, 1024),
}


def measure(name: str, work: Work, runs: int = 3) -> dict[str, Any]:
    sim = work.sim
    seconds = time_steps(sim.reset, work.step, work.warmup, work.steps, runs)
    memory = peak_memory_mib()
    sim.check()
    ends = work.ends()
    for extreme in ends.amin(0), ends.amax(0):
        require_within(f"the final position in {name}", extreme.tolist(), work.lower, work.upper)
    facts = {"workload": name, "n_envs": sim.n_envs} | {key: sim.info()[key] for key in ("n_particles", "substeps")}
    times = {"step_ms": round(seconds * 1e3 / work.steps, 3), "peak_mem_MiB": round(memory)}
    return facts | times | {"end": [round(x, 4) for x in ends.mean(0).tolist()]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="may repeat; all by default")
    parser.add_argument("--n-envs", type=int, help="4,096 for walk and 1,024 for the others by default")
    where = f"the folder that holds {GO2} and {ALLEGRO}; by default robots/ in $PLIANT_TEST_DATA"
    parser.add_argument("--robots", type=Path, help=where)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    robots = options.robots or Path(os.environ.get("PLIANT_TEST_DATA", "."), "robots")
    names = options.workload or WORKLOADS
    for model in (robots / WORKLOADS[name][0] for name in names):
        if not model.is_file():
            sys.exit(f"error: there is no {model}. Give --robots {where}.")
    pliant.init(options.device)
    for name in names:
        release_memory()
        model_file, build, n_envs = WORKLOADS[name]
        print(json.dumps(measure(name, build((robots / model_file).resolve(), options.n_envs or n_envs))), flush=True)


if __name__ == "__main__":
    main()
