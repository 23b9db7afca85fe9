"""Times `linalg.solve` beside torch.linalg, in float32, with the cheapest rcond and no check."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import pliant
from pliant.solvers import linalg
from pliant.solvers.runtime.device import runtime, synchronize

METHODS: dict[str, tuple[dict[str, Any], Callable[[Tensor, Tensor], Tensor]]] = {
    "cholesky": ({"posdef": True}, lambda a, b: torch.cholesky_solve(b, torch.linalg.cholesky_ex(a).L)),
    "lu": ({}, lambda a, b: torch.linalg.solve_ex(a, b).result),
    "triangular": ({"lower": True}, lambda a, b: torch.linalg.solve_triangular(a, b, upper=False)),
    "least_squares": ({}, lambda a, b: torch.linalg.lstsq(a, b, driver="gels").solution),
}


def median_ms(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats + 3):
        synchronize()
        start = time.perf_counter()
        work()
        synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[3:])


def measure(method: str, count: int, n: int, repeats: int) -> dict[str, Any]:
    options, peer = METHODS[method]
    batch = (count,) if count > 1 else ()
    a = torch.randn(*batch, 2 * n if method == "least_squares" else n, n, device=runtime().device) / n**0.5
    identity = torch.eye(n, device=a.device)
    if method == "cholesky":
        a = a @ a.mT + identity
    elif method != "least_squares":
        a = (a.tril() if method == "triangular" else a) + 4 * identity
    x = torch.randn(*batch, n, 1, device=a.device)
    b = a @ x

    def solve(mode: str) -> linalg.Result:
        return linalg.solve(a, b, rcond_mode=mode, check=False, **options)

    for result in (solve("diagonal"), solve("estimate")):
        error = float((result.x - x).abs().max())
        if result.status.any() or not error < 1e-3:
            raise SystemExit(f"{method}, {count} systems of n = {n}: the solution is off by {error}")
    return {
        "method": method,
        "systems": count,
        "n": n,
        "ms": median_ms(lambda: solve("diagonal"), repeats),
        "torch_ms": median_ms(lambda: peer(a, b), repeats),
        "with_estimate_ms": median_ms(lambda: solve("estimate"), repeats),
        "max_error": error,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--repeats", type=int, default=31)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    pliant.init(args.device)
    torch.manual_seed(0)
    rows = [measure(method, count, n, args.repeats) for count, n in ((65_536, 9), (1, 2048)) for method in METHODS]
    if args.json:
        print(json.dumps({"device": runtime().name, "results": rows}))
        return
    print(runtime().name)
    line = "{method:14} {systems:6} of {n:<5} {ms:8.3f} ms, torch {torch_ms:8.3f}, estimating {with_estimate_ms:8.3f}"
    print("\n".join(line.format(**row) for row in rows))


if __name__ == "__main__":
    main()
