"""Times the block: 2,097,152 particles fall onto the floor. Prints one JSON line for each material."""

import argparse
import json
from typing import Any

from common import peak_memory_mib, release_memory, require_within, time_steps

import pliant

_ELASTIC = {"youngs_modulus": 1e5, "poisson_ratio": 0.2, "density": 1000}
MATERIALS: dict[str, dict[str, Any]] = {
    "corotated": {"type": "corotated", **_ELASTIC},
    "neo_hookean": {"type": "neo_hookean", **_ELASTIC},
    "liquid": {"type": "liquid", "bulk_modulus": 27_778},
    "sand": {"type": "sand", **_ELASTIC, "friction_angle_deg": 45},
    "von_mises": {"type": "von_mises", **_ELASTIC, "yield_stress": 2e3},
}


def scene(material: str, cells: int = 128, substeps: int | None = None) -> pliant.Scene:
    block = {
        "type": "soft",
        "shape": {"type": "box", "size": [0.5] * 3},
        "position": [0.5, 0.5, 0.3],
        "material": MATERIALS[material],
    }
    domain = {"lower": [3 / 128] * 3, "upper": [125 / 128] * 3, "cell_size": 1 / cells}
    count = substeps or ("auto" if material == "liquid" else 10)  # its pressure is implicit
    return pliant.Scene.from_dict({"dt": 2e-3, "substeps": count, "domain": domain, "entities": {"block": block}})


def time_block(
    material: str, block: pliant.Scene, steps: int, off_centre: float, heights: tuple[float, float], runs: int
) -> dict[str, Any]:
    """Times `steps` steps after as many. Its mean must end within `off_centre` of the middle, at `heights` [m]."""
    release_memory()
    sim = block.build()
    seconds = time_steps(sim.reset, lambda _: sim.step(), steps, steps, runs)
    memory = peak_memory_mib()
    sim.check()
    mean = sim["block"].positions[0].double().mean(0).tolist()
    bounds = ((0.5 + side * off_centre,) * 2 + (height,) for side, height in zip((-1, 1), heights, strict=True))
    require_within("the block's mean position", mean, *bounds)
    facts = {"material": material, "n_particles": sim["block"].n_particles, "substeps": sim.substeps}
    times = {"step_ms": round(seconds * 1e3 / steps, 3), "peak_mem_MiB": round(memory)}
    return facts | {"schedule": sim.info()["schedule"]} | times | {"mean_z": round(mean[2], 5)}


def measure(material: str, cells: int = 128, runs: int = 3) -> dict[str, Any]:
    # It falls freely to 0.2686, or to 0.2678 in one substep a step, less what the floor takes in the last 6 ms.
    lowest = 0.2678 if material == "liquid" else 0.268
    return time_block(material, scene(material, cells), 20, 0.001, (lowest, 0.271), runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--material", choices=MATERIALS, action="append", help="may repeat; all by default")
    parser.add_argument("--cells", type=int, default=128, help="a metre; fewer gives a smaller run")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    pliant.init(options.device)
    for material in options.material or MATERIALS:
        print(json.dumps(measure(material, options.cells)), flush=True)


if __name__ == "__main__":
    main()
