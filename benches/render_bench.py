"""What a frame of colour and depth costs for a batch: `python benches/render_bench.py --n-envs 1024`.

Each scene is run to its middle, where the grasp has closed, the water is falling and the scoop is in the sand.
"""

import argparse
import json
from typing import Any

from common import git_sha, peak_memory_mib, require_within, time_steps

import pliant


def measure(sim: Any, camera: pliant.Camera, frames: int) -> float:
    """Milliseconds a frame. Every environment must show its soft body, and look as the first does."""
    body = next(index for index, name in enumerate(sim) if hasattr(type(sim[name]), "surface"))
    shares = (sim.segment(camera) == body).float().mean((1, 2))
    require_within(
        "the soft body's share of a picture", [float(shares.min()), float(shares.max())], [2e-3] * 2, [0.6] * 2
    )
    colors = sim.render(camera)[0].short()
    unlike = ((colors - colors[0]).abs() > 2).float().mean((1, 2, 3)).max()
    require_within("the share of a picture that is unlike the first", [float(unlike)], [0], [2e-3])

    def draw(_: int) -> None:
        sim.render(camera)

    return round(time_steps(lambda: None, draw, 2, frames) / frames * 1e3, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scenes", nargs="+", default=["grasp", "pour", "scoop"])
    parser.add_argument("--n-envs", type=int, default=1024)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--frames", type=int, default=20)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()

    pliant.init(args.device)
    for name in args.scenes:
        scene = pliant.scenes.load(name)
        one, sim = scene.build(), scene.build(args.n_envs)
        one.step(scene.steps // 2)
        sim.restore(one.save())
        keys: dict[str, Any] = dict(scene.camera) | {"width": args.size, "height": args.size, "shadows": False}
        ways: dict[str, dict[str, Any]] = {
            "surfaces_ms": {},
            "particles_ms": {"draw": "particles"},
            "shadows_ms": {"shadows": True, "samples": 2},
        }
        result = {"scene": name, "size": args.size, "git": git_sha()}
        result |= {key: sim.info()[key] for key in ("device_name", "n_envs", "n_particles")}
        result |= {way: measure(sim, pliant.Camera(**keys | more), args.frames) for way, more in ways.items()}
        print(json.dumps(result | {"peak_memory_mib": round(peak_memory_mib())}), flush=True)


if __name__ == "__main__":
    main()
