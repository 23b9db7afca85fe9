"""Times the nonbonded NLL and its gradient, in float32, beside the same formula in plain torch."""

import argparse
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from linalg_bench import median_ms
from torch import Tensor

import pliant
from pliant.solvers.molecular import nonbonded
from pliant.solvers.molecular.neighbors import find_neighbors
from pliant.solvers.runtime.device import runtime

BY_PAIR = ("pairs", "min_distance", "weights", "symop", "offsets")
CRYSTAL = ("rotations", "translations", "ortho")


def made_up_crystal() -> dict[str, Any]:
    """2,080 atoms on a shaken lattice in a cell with a two-fold screw axis, and 37,501 of their contacts."""
    rng = np.random.default_rng(0)
    xyz = (np.indices((13, 16, 10)).reshape(3, -1).T + 0.5) * 3.6 + rng.uniform(-0.45, 0.45, (2080, 3))
    ortho = np.diag([13, 16, 20]) * 3.6
    symmetry: dict[str, Any] = {
        "rotations": np.array([np.eye(3), np.diag([-1, 1, -1])]),
        "translations": np.array([[0, 0, 0], [0, 0.5, 0]]),
    }
    found = find_neighbors(xyz, 6.0, cell=ortho.T, **symmetry)
    assert found.symop is not None
    rows = torch.column_stack([found.i, found.j, found.symop, found.shift]).cpu().numpy()
    rows = rows[np.sort(rng.choice(len(rows), 37_501, replace=False))]
    lists = (rows[:, :2], np.full(len(rows), 3.3), np.full(len(rows), 0.5), rows[:, 2], rows[:, 3:])
    return {"xyz": xyz, "ortho": ortho, **symmetry, **dict(zip(BY_PAIR, lists, strict=True))}


def plain_nll(xyz: Tensor, lists: dict[str, Tensor]) -> Tensor:
    (i, j), symop = lists["pairs"].T, lists["symop"]
    ortho, rotations, translations = (lists[key].to(xyz.dtype) for key in ("ortho", "rotations", "translations"))
    fractional = (rotations[symop] * (xyz @ ortho.inverse().T)[j, None]).sum(dim=2)
    delta = (fractional + translations[symop] + lists["offsets"]) @ ortho.T - xyz[i]
    overlap = (lists["min_distance"].to(xyz.dtype) - (delta.square().sum(dim=1) + 1e-8).sqrt()).clamp(min=0)
    nll: Tensor = lists["weights"].to(xyz.dtype) @ (overlap**4 / (4 * 0.3**4) + np.log(0.3 * np.sqrt(2 * np.pi)))
    return nll


def measure(crystal: dict[str, Any], copies: int, repeats: int) -> dict[str, Any]:
    """Each copy has atoms of its own."""
    arrays = {key: np.concatenate([crystal[key]] * (1 if key in CRYSTAL else copies)) for key in crystal}
    arrays["pairs"] = arrays["pairs"] + np.repeat(np.arange(copies), len(crystal["pairs"]))[:, None] * len(
        crystal["xyz"]
    )
    lists = {key: torch.tensor(array, device=runtime().device) for key, array in arrays.items()}
    exact = lists.pop("xyz").requires_grad_()
    xyz, contacts = exact.detach().float().requires_grad_(), nonbonded.Contacts(**lists)

    def value_and_gradient(nll: Callable[[Tensor], Tensor], points: Tensor) -> tuple[Tensor, Tensor]:
        points.grad = None
        value = nll(points)
        value.backward()
        assert points.grad is not None
        return value.detach(), points.grad

    def autograd() -> tuple[Tensor, Tensor]:
        return value_and_gradient(contacts.nll, xyz)

    expected, errors = value_and_gradient(lambda x: plain_nll(x, lists), exact), []
    for result in (contacts.nll_and_gradient(xyz), autograd()):
        errors = [float((a - b).abs().max() / b.abs().max()) for a, b in zip(result, expected, strict=True)]
        if not (errors[0] < 1e-5 and errors[1] < 1e-4):
            raise SystemExit(f"{len(contacts)} pairs: the value and the gradient are off by {errors}")
    with torch.autograd.set_multithreading_enabled(False):  # on a GPU, backward() otherwise wakes another thread
        one_thread_ms = median_ms(autograd, repeats)
    return {
        "pairs": len(contacts),
        "overlapping": int(contacts.terms(xyz).count_nonzero()),
        "autograd_ms": median_ms(autograd, repeats),
        "one_thread_ms": one_thread_ms,
        "direct_ms": median_ms(lambda: contacts.nll_and_gradient(xyz), repeats),
        "autograd_of_a_sum_ms": median_ms(lambda: value_and_gradient(torch.sum, xyz), repeats),
        "plain_torch_ms": median_ms(lambda: value_and_gradient(lambda x: plain_nll(x, lists), xyz), 3),
        "value_error": errors[0],
        "gradient_error": errors[1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--structure", help="a PDB or mmCIF crystal to use in place of the made-up one")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--repeats", type=int, default=101)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    pliant.init(args.device)
    if args.structure:
        restraints = nonbonded.read(args.structure)
        if restraints.ortho is None:
            parser.error(f"{args.structure} has no cell. Give a crystal structure.")
        crystal = {key: getattr(restraints, key) for key in ("xyz", *BY_PAIR, *CRYSTAL)}
    else:
        crystal = made_up_crystal()
    rows = [measure(crystal, copies, args.repeats) for copies in (1, 128)]
    if args.json:
        print(json.dumps({"device": runtime().name, "results": rows}))
        return
    print(runtime().name)
    for row in rows:
        print(f"{row.pop('pairs'):,} pairs:", *(f"{key}={value:.4g}" for key, value in row.items()))


if __name__ == "__main__":
    main()
