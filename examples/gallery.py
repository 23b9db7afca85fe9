"""Films the README's gallery: `python examples/gallery.py --out docs/images`. Name scenes to film only those.

The built-in Panda is made of primitives. The README's has the meshes of MuJoCo Menagerie's, given by `--panda`.
"""

import argparse
from pathlib import Path

import pliant

FPS = 12.5
VIEWS = {  # by built-in scene
    "grasp": {"position": [1.08, -0.3, 0.26], "look_at": [0.63, 0, 0.14]},
    "pour": {"position": [0.09, -0.24, 0.24], "look_at": [-0.02, 0, 0.065]},
    "scoop": {"position": [0.13, -0.27, 0.22], "look_at": [0, 0, 0.05]},
    "fold": {"position": [0.85, -0.5, 0.42], "look_at": [0.5, 0, 0.08]},
    "trot": {"position": [0.36, -0.5, 0.3], "look_at": [0.055, 0, 0.07]},
}


def film(name: str, folder: Path, size: int, panda: Path | None) -> None:
    """Plays the scene's script, in real time."""
    scene = pliant.scenes.load(name)
    if panda and name in ("grasp", "fold"):
        keys = scene.to_dict()
        keys["entities"]["arm"]["model"] = str(panda)
        scene = pliant.Scene.from_dict(keys)
    sim, every = scene.build(), round(1 / FPS / scene.dt)
    camera = pliant.Camera(**dict(scene.camera) | VIEWS[name] | {"width": size, "height": size, "samples": 3})
    with pliant.Recorder(sim, folder / f"{name}.gif", fps=FPS, camera=camera) as recorder:
        recorder.capture()
        for _ in range(scene.steps // every):
            sim.step(every)
            recorder.capture()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=list(VIEWS))
    parser.add_argument("--out", type=Path, default=Path())
    parser.add_argument("--size", type=int, default=240, help="pixels")
    parser.add_argument("--panda", type=Path, help="franka_emika_panda/panda.xml")
    args = parser.parse_args()
    for name in args.scenes:
        film(name, args.out, args.size, args.panda)
