"""A state with cloth and a cable that a release wrote still opens, reads as it did, and goes on."""

import runpy
from pathlib import Path

import numpy as np

import pliant

FILES = Path(__file__).parent / "cloth"


def test_it_reads_as_it_did_and_goes_on():
    make, sim = runpy.run_path(str(FILES / "make.py")), pliant.Scene.load(FILES / "laundry.yaml").build()
    sim.restore(pliant.State.read(FILES / "laundry.state"))
    with np.load(FILES / "laundry.npz") as stored:
        for key, value in make["readings"](sim).items():
            np.testing.assert_allclose(value, stored[key], atol=1e-4 * np.abs(stored[key]).max(), err_msg=key)
        sim.step(make["STEPS"])
        for name in "towel", "cord":  # they fall by 5 mm meanwhile
            np.testing.assert_allclose(sim[name].positions.cpu(), stored[f"later/{name}/positions"], atol=2e-5)
