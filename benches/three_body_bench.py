"""Times three-body energies and forces, features, and dynamics, and checks what each gives.

    taskset -c 0 python benches/three_body_bench.py --device cpu --model w_model.json --frames w_train.xyz.gz \
        --lammps lmp --uf3-python PYTHON_WITH_UF3

Without --model and --frames it uses the tungsten basis with seeded coefficients, and shaken bcc cells.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import pliant
from pliant.solvers.molecular import three_body
from pliant.solvers.runtime.device import runtime, synchronize

Floats = NDArray[np.float64]
SPACING, SHAKE, MASS = 3.18, 0.08, 183.84  # Å, Å, amu: tungsten at about 1,500 K
TILE = 5  # large cells repeat one of 250 atoms, whose forces the reference backend can check

LAMMPS_SCRIPT = """units metal
read_data atoms.data
pair_style uf3 3
pair_coeff * * model.uf3 W
neighbor {skin} bin
neigh_modify every 1 delay 0 check {check}
run 4
run 4
run 4
write_dump all custom forces id fx fy fz modify sort id format float %.17g
"""
UF3_SCRIPT = """
import json, time
import ase.io, numpy
from uf3.data.composition import ChemicalSystem
from uf3.representation.bspline import BSplineBasis
from uf3.representation.process import BasisFeaturizer
knots = {tuple(k.split("-")): v for k, v in json.load(open("model.json"))["knots_map"].items()}
knots = {k: numpy.array(v) if len(k) == 2 else list(map(numpy.array, v)) for k, v in knots.items()}
basis = BSplineBasis(ChemicalSystem(["W"], degree=3), knots_map=knots, leading_trim=3, trailing_trim=3)
featurizer, frames = BasisFeaturizer(basis), ase.io.read("frames.xyz", ":")
run = lambda a: featurizer.evaluate_configuration(a, energy=0.0, forces=numpy.zeros((3, len(a))))
run(frames[-1])
start = time.perf_counter()
rows = sum(len(run(atoms)) for atoms in frames)
print(json.dumps([time.perf_counter() - start, rows]))
"""


def seconds(work: Callable[[], object], repeats: int = 7) -> float:
    work()
    times = []
    for _ in range(repeats):
        synchronize()
        start = time.perf_counter()
        work()
        synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def check(actual: Any, expected: Any, tolerance: float, what: str) -> None:
    error = float(np.abs(np.asarray(actual) - np.asarray(expected)).max())
    if not error <= tolerance:
        raise SystemExit(f"{what} is off by {error:.3g}, past {tolerance:g}.")


def crystal(repeats: int, seed: int = 0, shake: float = SHAKE) -> tuple[Floats, Floats]:
    corners = np.indices((repeats,) * 3).reshape(3, -1).T
    sites = SPACING * np.concatenate([corners, corners + 0.5]).astype(np.float64)
    return sites + np.random.default_rng(seed).normal(0, shake, sites.shape), SPACING * repeats * np.eye(3)


def seeded_potential() -> three_body.Potential:
    pairs = {"r_min": 0.001, "r_max": 5.5, "intervals": 15}
    triplets = {"r_min": 1.5, "r_max": [3.5, 3.5, 7.0], "intervals": [6, 6, 12]}
    basis = three_body.make_basis(["W"], pairs=pairs, triplets=triplets)
    coefficients = np.random.default_rng(0).normal(0, 0.01, basis.size)
    coefficients[basis.pairs[0].span] = np.maximum(0, 10 - np.arange(18)) ** 2 / 10  # repulsive, so the lattice holds
    return three_body.Potential(basis, coefficients)


def shaken_frames(count: int = 52) -> three_body.Frames:
    positions, cells = map(np.array, zip(*(crystal(3, seed) for seed in range(count)), strict=True))
    points, each = positions.reshape(-1, 3), np.ones(count)
    numbers, sizes, pbc = np.full(len(points), 74), np.full(count, 54), np.ones((count, 3), dtype=bool)
    return three_body.Frames(numbers, points, sizes, cells, pbc, each, 0 * points, each, np.full(count, ""))


def time_forces(potential: three_body.Potential, tiles: int, lammps: str | None) -> dict[str, Any]:
    tile, cell = crystal(TILE)
    expected = np.tile(potential.evaluate(tile, [74] * len(tile), cell, backend="reference").forces, (tiles**3, 1))
    positions = ((np.indices((tiles,) * 3).reshape(3, -1).T @ cell)[:, None] + tile).reshape(-1, 3)
    n, cell, device = len(positions), tiles * cell, runtime().device
    row: dict[str, Any] = {"atoms": n}
    for name, skin, dtype in (
        ("kept_list", 0.5, torch.float64),
        ("new_list", 0, torch.float64),
        ("kept_list_f32", 0.5, torch.float32),
    ):
        evaluator = three_body.Evaluator(potential, np.full(n, 74), skin=skin)
        x, box = (torch.tensor(a, dtype=dtype, device=device) for a in (positions, cell))

        def work(evaluator: Any = evaluator, x: Any = x, box: Any = box) -> Any:
            result = evaluator(x, box)
            return result.energy, result.forces

        check(work()[1].cpu(), expected, 1e-9 if dtype == torch.float64 else 1e-2, f"A force among {n} atoms")
        if lammps and dtype == torch.float64:  # in turns, so that a busy machine slows both alike
            peer = lammps, potential, positions, cell, skin, expected
            ours, theirs = np.transpose([(seconds(work), time_lammps(*peer)) for _ in range(7)])
            row[f"{name}_us_an_atom"] = 1e6 * np.median(ours) / n
            row[f"{name}_lammps_us_an_atom"] = 1e6 * np.median(theirs) / n
            row[f"{name}_speedup"] = np.median(theirs / ours)
        else:
            row[f"{name}_us_an_atom"] = 1e6 * seconds(work) / n
    return row


def time_lammps(
    program: str, potential: three_body.Potential, positions: Floats, cell: Floats, skin: float, forces: Floats
) -> float:
    """Seconds a step with the atoms at rest. Without a skin it rebuilds its list in every step."""
    box = [f"0 {length} {axis}lo {axis}hi" for length, axis in zip(cell.diagonal(), "xyz", strict=True)]
    atoms = [f"{k + 1} 1 {x} {y} {z}" for k, (x, y, z) in enumerate(positions)]
    lines = ["", f"{len(atoms)} atoms", "1 atom types", *box, "", "Masses", "", f"1 {MASS}", "", "Atoms", "", *atoms]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # offsets change no force
        potential.save(Path(folder, "model.uf3"))
        Path(folder, "atoms.data").write_text("\n".join(lines) + "\n")
        script = LAMMPS_SCRIPT.format(skin=skin, check="yes" if skin else "no")
        log = subprocess.check_output([program, "-log", "none"], input=script, text=True, cwd=folder)
        check(np.loadtxt(Path(folder, "forces"), skiprows=9)[:, 1:], forces, 1e-9, "A force of LAMMPS")
    return statistics.median(map(float, re.findall(r"Loop time of (\S+)", log))) / 4


def time_features(potential: three_body.Potential, frames: three_body.Frames, uf3: str | None) -> dict[str, Any]:
    """The neighbour search is timed too. Nothing is cached, except in the refit."""
    basis, cached = potential.basis, three_body.configure_fit()
    ridge = {"ridge_2b": 1e-8, "ridge_3b": 1e-8}
    row = {
        "atoms": len(frames.numbers),
        "features_s": seconds(lambda: three_body.features(basis, frames)),
        "fit_s": seconds(lambda: three_body.fit(basis, frames, regularisation=ridge)),
        "refit_s": seconds(lambda: three_body.fit(basis, frames, regularisation=ridge, runtime=cached)),
    }
    expected, (x, X) = three_body.predict(potential, frames), three_body.features(basis, frames)
    check(x.cpu().numpy() @ potential.coefficients, expected.energies, 1e-9, "An energy from the features")
    check(X.cpu().numpy() @ potential.coefficients, expected.forces, 1e-9, "A force from the features")
    if uf3:
        with tempfile.TemporaryDirectory() as folder:
            potential.save(Path(folder, "model.json"))
            three_body.write_xyz(Path(folder, "frames.xyz"), frames)
            output = subprocess.check_output([uf3, "-c", UF3_SCRIPT], text=True, cwd=folder)
        row["uf3_s"], rows = json.loads(output.splitlines()[-1])
        check(rows, len(frames) + frames.forces.size, 0, "The row count of uf3")
        row["speedup"] = row["uf3_s"] / row["features_s"]
    return row


def time_dynamics(potential: three_body.Potential, steps: int) -> dict[str, Any]:
    positions, cell = crystal(4, shake=0)
    md = three_body.Dynamics(potential, [74] * 128, cell, dt=1.0, temperature=2000, masses=[MASS] * 128)
    state, energies, start = md.step(md.start(positions)), [], time.perf_counter()
    for n in [0] + [100] * (steps // 100):
        state = md.step(state, n)
        energies.append(1000 * float(md.potential_energy(state) + md.kinetic_energy(state)) / 128)
    step_ms = 1000 * (time.perf_counter() - start) / (steps // 100 * 100)
    check(energies, energies[0], 0.1, "The energy in meV an atom")
    drift = np.abs(np.subtract(energies, energies[0])).max()
    return {"steps": steps, "step_ms": step_ms, "drift_meV_an_atom": drift, "final_K": float(md.temperature(state))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--model", help="a tungsten potential")
    parser.add_argument("--frames", help="tungsten frames, as extended xyz")
    parser.add_argument("--tiles", type=int, nargs="+", help="time 250 n³ atoms; default 2 4, or 2 4 8 16 on a GPU")
    parser.add_argument("--steps", type=int, default=1000, help="of dynamics, at least 100")
    parser.add_argument("--lammps", help="a LAMMPS program with pair_style uf3, to time beside pliant")
    parser.add_argument("--uf3-python", help="a Python with uf3 0.4, to time beside pliant")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    pliant.init(args.device)
    potential = three_body.Potential.load(args.model) if args.model else seeded_potential()
    frames = three_body.read_xyz(args.frames) if args.frames else shaken_frames()
    tiles = args.tiles or ([2, 4, 8, 16] if runtime().on_gpu else [2, 4])
    results = {
        "forces": [time_forces(potential, n, args.lammps) for n in tiles],
        "features": [time_features(potential, frames, args.uf3_python)],
        "dynamics": [time_dynamics(potential, max(100, args.steps))],
    }
    if args.json:
        print(json.dumps({"device": runtime().name, **results}))
        return
    print(runtime().name)
    for name, rows in results.items():
        for row in rows:
            print(f"{name}:", ", ".join(f"{key} {round(value, 5)}" for key, value in row.items()))


if __name__ == "__main__":
    main()
