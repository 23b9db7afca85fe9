"""How the cost of a step grows: with particles, environments, bodies, the domain, an emitter's capacity and sleep.

`sweep` times both schedules on scenes of the size that RL uses, to show that the automatic choice is the quicker.
"""

import argparse
import json
import math
from collections.abc import Iterator
from typing import Any

from common import require_within, time_steps

import pliant
from pliant.solvers.runtime.device import runtime

CELL = 0.01
WARMUP, STEPS, DT = 5, 10, 2e-3
DOUGH = {"type": "von_mises", "youngs_modulus": 1e5, "yield_stress": 2e3}
_BED_ENDS = (2.0, -0.05, 0.18, 0.95), (3.0, 0.05, 0.23, 1.05)


def scene(particles: int, domain_scale: int = 1, capacity: int = 0) -> pliant.Scene:
    """A cube of dough that lands on a table, and on request an emitter that is off."""
    side = round(particles ** (1 / 3)) * CELL / 2
    half = (side / 2 + 3 * CELL) * domain_scale
    cube = {"shape": {"type": "box", "size": [side] * 3}, "position": [0, 0, side / 2 + 0.001], "material": DOUGH}
    entities: dict[str, Any] = {
        "table": {"type": "rigid", "shape": {"type": "plane"}, "fixed": True},
        "cube": {"type": "soft", **cube},
    }
    if capacity:
        nozzle = {"diameter": CELL, "speed": 0.1, "position": [0, 0, side + CELL]}
        entities["tap"] = {"type": "emitter", "material": DOUGH, "capacity": capacity, "emitting": False, **nozzle}
    domain = {"lower": [-half, -half, -2 * CELL], "upper": [half, half, side + 3 * CELL], "cell_size": CELL}
    return pliant.Scene.from_dict({"dt": DT, "substeps": 10, "domain": domain, "entities": entities})


def timed(description: pliant.Scene, n_envs: int, schedule: str = "auto") -> dict[str, Any]:
    sim = description.build(n_envs, schedule=schedule)
    start = sim["cube"].center_of_mass
    seconds = time_steps(sim.reset, lambda _: sim.step(), WARMUP, STEPS)
    sim.check()
    fallen, free_fall = (start - sim["cube"].center_of_mass)[:, 2], 9.81 * ((WARMUP + STEPS) * DT) ** 2 / 2
    require_within("the cube's fall", [float(fallen.min()), float(fallen.max())], [0, 0], [0.98 * free_fall] * 2)
    info = sim.info()
    size = {"particles": sim["cube"].n_particles, "n_envs": n_envs, "schedule": info["schedule"]}
    return size | {"step_ms": round(seconds * 1e3 / STEPS, 3), "mem_MiB": round(info["memory_bytes"] / 2**20, 1)}


def boxes(kind: str, count: int) -> dict[str, Any]:
    """Times boxes that rest on the floor, apart from each other."""
    side = math.ceil(math.sqrt(count))
    box = {"type": kind, "shape": {"type": "box", "size": [0.03] * 3}} | (
        {"material": "silicone"} if kind == "soft" else {}
    )
    places = [[0.06 * (x - (side - 1) / 2) for x in divmod(k, side)] for k in range(count)]
    entities = {f"box{k}": box | {"position": [*place, 0.015]} for k, place in enumerate(places)}
    domain = {"lower": [-0.6, -0.6, 0], "upper": [0.6, 0.6, 0.2], "cell_size": CELL}
    ground = {"type": "rigid", "shape": {"type": "plane"}, "fixed": True}
    data = {"domain": domain, "entities": entities} if kind == "soft" else {"entities": entities | {"ground": ground}}
    sim = pliant.Scene.from_dict(data).build()
    seconds = time_steps(sim.reset, lambda _: sim.step(), WARMUP, STEPS)
    sim.check()
    heights = [float((sim[name].center_of_mass if kind == "soft" else sim[name].position)[0, 2]) for name in entities]
    require_within("the boxes' height", [min(heights), max(heights)], [0.014] * 2, [0.0155] * 2)
    memory = sim.info()["memory_bytes"] / 2**20
    return {"bodies": count, "step_ms": round(seconds * 1e3 / STEPS, 3), "mem_MiB": round(memory, 3)}


def bed(width: float, sleep: bool) -> dict[str, Any]:
    """Times a ball that rolls on a bed of sand 10 m long, once the bed has settled."""
    size, ball = [10, width, 0.12], {"type": "sphere", "radius": 0.1}
    entities = {
        "ground": {"type": "rigid", "shape": {"type": "plane"}, "fixed": True, "friction": 1.0},
        "sand": {
            "type": "soft",
            "shape": {"type": "box", "size": size},
            "position": [5, 0, 0.06],
            "material": "dry_sand",
        },
        "ball": {"type": "rigid", "shape": ball, "position": [1, 0, 0.22], "velocity": [3, 0, 0]},
    }
    domain = {"lower": [0, -width / 2, -0.03], "upper": [10, width / 2, 0.4], "cell_size": 0.03, "sleep": sleep}
    sim = pliant.Scene.from_dict({"dt": 0.01, "substeps": 10, "domain": domain, "entities": entities}).build()
    sim.step(70)
    settled = sim.save()
    seconds = time_steps(lambda: sim.restore(settled), lambda _: sim.step(), 2, STEPS)
    sim.check()
    borne = float(-sim["ground"].contact_force()[0, 2] / (9.81 * sim["sand"].masses.sum()))
    place = sim["ball"].position[0].tolist()
    require_within("the ball's place, and the share of the bed that the ground bears", [*place, borne], *_BED_ENDS)
    facts = {"particles": sim["sand"].n_particles, "sleep": sleep, "ball_x": round(place[0], 4)}
    return facts | {"step_ms": round(seconds * 1e3 / STEPS, 3), "mem_MiB": round(sim.info()["memory_bytes"] / 2**20)}


def compared(name: str, before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    ratios = {what: round(after[key] / before[key], 2) for what, key in (("time", "step_ms"), ("memory", "mem_MiB"))}
    return {"growth": name, **ratios, "before": before, "after": after}


def growth() -> Iterator[dict[str, Any]]:
    large, batch = (200_000, 400) if runtime().on_gpu else (3_000, 4)
    cases = {
        "10 times the particles": ((scene(large), 1), (scene(10 * large), 1)),
        "10 times the environments": ((scene(512), batch), (scene(512), 10 * batch)),
        "a domain 10 times as wide and deep": ((scene(4096), 8), (scene(4096, domain_scale=10), 8)),
        "200,000 unused particles in an emitter": ((scene(4096, capacity=8), 8), (scene(4096, capacity=200_000), 8)),
    }
    for name, pair in cases.items():
        yield compared(name, *(timed(*case) for case in pair))
    for kind, count in ("rigid", 8), ("soft", 3):
        yield compared(f"10 times the {kind} bodies", boxes(kind, count), boxes(kind, 10 * count))
    width = 10 if runtime().on_gpu else 0.3
    yield compared("a bed that may sleep", bed(width, sleep=False), bed(width, sleep=True))


def sweep() -> Iterator[dict[str, Any]]:
    for particles in (2_000, 5_000, 20_000):
        description = scene(particles)
        for n_envs in (1, 16, 128, 300, 1024) if runtime().on_gpu else (1, 4):
            times = {name: timed(description, n_envs, name) for name in ("per_environment", "chunked")}
            chosen = times[description.build(n_envs).info()["schedule"]]
            yield chosen | {f"{name}_ms": row["step_ms"] for name, row in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["growth", "sweep"])
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    pliant.init(options.device)
    for part in (growth, sweep):
        for row in part() if options.only in (None, part.__name__) else ():
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
