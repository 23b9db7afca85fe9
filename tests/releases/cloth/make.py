"""Writes the files of this folder. It was run once, at the release 3213ddb, and they must never be made again."""

from pathlib import Path

import numpy as np

import pliant

HERE = Path(__file__).parent
STEPS = 3
KEYS = "positions", "velocities", "stress"


def readings(sim):
    return {f"{name}/{key}": getattr(sim[name], key).cpu().numpy() for name in ("towel", "cord") for key in KEYS}


if __name__ == "__main__":
    pliant.init("cpu")
    sim = pliant.Scene.load(HERE / "laundry.yaml").build()
    sim.step(8)
    sim.save().write(HERE / "laundry.state")
    saved = readings(sim)
    sim.step(STEPS)
    np.savez_compressed(HERE / "laundry.npz", **saved, **{f"later/{k}": v for k, v in readings(sim).items()})
