"""Times elastic networks in float64: the dense kernels, 20 modes beside ProDy, and DFI of a large protein."""

import argparse
import importlib
import json
import resource
import sys
import time
from typing import Any

import numpy as np
import torch
from linalg_bench import median_ms
from numpy.typing import NDArray
from scipy.spatial import KDTree

import pliant
from pliant.solvers.molecular import elastic_network as en
from pliant.solvers.runtime.device import runtime


def ellipsoid(n: int) -> NDArray[np.float64]:
    """`n` nodes on a shaken lattice, at a protein's density, in a body twice as long as it is wide."""
    side = int(n ** (1 / 3)) + 2
    lattice = np.indices((2 * side + 1,) * 3).reshape(3, -1).T - side
    inside = np.sort(np.argsort(((lattice / [2, 1, 1]) ** 2).sum(axis=1), kind="stable")[:n])
    xyz: NDArray[np.float64] = 5.2 * lattice[inside] + np.random.default_rng(0).uniform(-1.2, 1.2, (n, 3))
    return xyz


def require(name: str, actual: Any, expected: Any, tolerance: float) -> None:
    error = float(abs(actual - expected).max() / abs(expected).max())
    if not error < tolerance:
        raise SystemExit(f"{name} is off by {error:.3g}")


def spring_forces(xyz: NDArray[np.float64], moves: NDArray[np.float64]) -> NDArray[np.float64]:
    """The default Hessian times `moves`, on the host and with none of pliant's code."""
    i, j = KDTree(xyz).query_pairs(12.0, output_type="ndarray").T
    d, forces = xyz[i] - xyz[j], np.zeros_like(moves)
    pull = d * ((d * (moves[i] - moves[j])).sum(axis=1) / (d * d).sum(axis=1))[:, None]
    np.add.at(forces, i, pull)
    np.subtract.at(forces, j, pull)
    return forces


def dense(n: int) -> dict[str, Any]:
    xyz = torch.tensor(ellipsoid(n), device=runtime().device)
    row = {"work": "dense", "nodes": n, "hessian_ms": median_ms(lambda: en.hessian(xyz), 15)}
    matrix, probe = en.hessian(xyz), torch.arange(3 * n).double().sin()
    product = (matrix @ probe.to(matrix.device)).cpu().numpy()
    require("The Hessian", product, spring_forces(ellipsoid(n), probe.numpy().reshape(n, 3)).ravel(), 1e-12)
    blocks = matrix.normal_()[-30:].reshape(10, 3, n, 3)  # zeros could be quicker than real data
    pushes = torch.tensor(np.indices((2, 2, 2)).reshape(3, -1)[:, 1:]).to(xyz)
    expected = {
        "directional": (blocks @ (pushes / pushes.norm(dim=0))).norm(dim=1).sum(dim=2),
        "block_norm": blocks.square().sum(dim=(1, 3)).sqrt(),
    }
    for kind, last_rows in expected.items():
        require(f"The {kind} response", en.perturbation(matrix, kind)[-10:], last_rows, 1e-12)
        row[f"{kind}_ms"] = median_ms(lambda: en.perturbation(matrix, kind), 15)  # noqa: B023
    return row


def lowest_modes(xyz: NDArray[np.float64]) -> tuple[Any, en.Modes]:
    """ProDy's defaults: a cutoff of 15 Å and 20 modes."""
    hessian = en.hessian(xyz, 15.0, sparse=True)
    return hessian, en.modes(hessian, 20)


def modes(xyz: NDArray[np.float64], with_prody: bool) -> dict[str, Any]:
    hessian, found = lowest_modes(xyz)
    require("The residual", hessian @ found.vectors, found.vectors * found.eigenvalues, 1e-8)
    row: dict[str, Any] = {"work": "modes", "nodes": len(xyz), "s": median_ms(lambda: lowest_modes(xyz), 3) / 1e3}
    if with_prody:
        prody = importlib.import_module("prody")
        prody.LOGGER.verbosity = "none"
        model, start = prody.ANM(), time.perf_counter()
        model.buildHessian(xyz)
        model.calcModes()
        row["prody_s"] = time.perf_counter() - start
        row["speedup"] = row["prody_s"] / row["s"]
        require("The spectrum", found.eigenvalues, model.getEigvals(), 1e-9)
    return row


def large(n: int) -> dict[str, Any]:
    xyz, start = ellipsoid(n), time.perf_counter()
    hessian, found = lowest_modes(xyz)
    dfi = en.dfi(found)
    seconds = time.perf_counter() - start
    require("The residual", hessian @ found.vectors, found.vectors * found.eigenvalues, 1e-8)
    rows = en.perturbation(found.vectors[:30] / found.eigenvalues @ found.vectors.T).sum(axis=1)
    require("The DFI", dfi[:10] / dfi[0], rows / rows[0], 1e-9)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return {"work": "large", "nodes": n, "s": seconds, "peak_host_MiB": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["large", "modes", "dense"])
    parser.add_argument("--structure", help="a PDB or mmCIF file for the modes, in place of 2,978 made-up nodes")
    parser.add_argument("--prody", action="store_true", help="time ProDy too, which takes minutes")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    pliant.init(args.device)
    rows = []
    if args.only in (None, "large"):  # first, because the peak is that of the whole process
        rows.append(large(15_000))
    if args.only in (None, "modes"):
        rows.append(modes(en.read_nodes(args.structure).xyz if args.structure else ellipsoid(2978), args.prody))
    if args.only in (None, "dense"):
        rows += [dense(n) for n in ((3000, 10_000) if runtime().on_gpu else (3000,))]
    if args.json:
        print(json.dumps({"device": runtime().name, "results": rows}))
        return
    print(runtime().name)
    for row in rows:
        print(row.pop("work"), *(f"{key}={value:.5g}" for key, value in row.items()))


if __name__ == "__main__":
    main()
