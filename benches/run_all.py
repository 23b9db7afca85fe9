"""Runs the benchmarks, each in a process of its own, and writes their results as JSON. It can plot them too."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from common import git_sha

from pliant._files import atomic_write, check_writable

BENCHMARKS = {
    "grasp_4": "mpm_rigid_bench.py --n-envs 4",
    "grasp_1024": "mpm_rigid_bench.py --n-envs 1024",
    "collapse": "collapse_bench.py",
    "block": "block_bench.py",
    "robots": "robots_bench.py",
    "gradient": "gradient_bench.py",
    "task_gradient": "task_gradient_bench.py",
    "scenes": "scenes_bench.py",
    "cloth": "cloth_bench.py --runs 1",
    "optimisations": "optimisations_bench.py",
    "scaling": "scaling_bench.py",
    "startup": "startup_bench.py",
    "task": "task_bench.py --steps 40",
    "render": "render_bench.py",
    "linalg": "linalg_bench.py --json",
    "nonbonded": "nonbonded_bench.py --json",
    "elastic_network": "elastic_network_bench.py --json",
    "three_body": "three_body_bench.py --json",
}
# The title, our benchmark and its row, and the time of Genesis 1.7.0 on an H200 [ms].
PLOTTED = [
    ("Grasp, 4 environments", "grasp_4", 0, 10.4),
    ("Grasp, 1,024 environments", "grasp_1024", 0, 22.9),
    ("2 million elastic particles", "collapse", 0, 24.8),
    ("2 million particles of sand", "collapse", 1, 31.6),
    ("2 million particles of liquid", "collapse", 3, 33.8),
    ("4,096 quadrupeds on the ground", "robots", 0, 1.87),
    ("1,024 quadrupeds on sand", "robots", 1, 148.0),
    ("Forward and backward", "gradient", 0, 144.0),
    ("1,024 towels (Genesis drops them)", "cloth", 0, 157.0),
]


def run(names: list[str], device: str, out: Path) -> list[str]:
    """Rewrites `out` after each benchmark, keeping the others that it holds. Returns the names of those that failed."""
    results, failed = json.loads(out.read_text()) if out.exists() else {}, []
    for name in names:
        script, *flags = BENCHMARKS[name].split()
        command = [sys.executable, str(Path(__file__).with_name(script)), *flags, "--device", device]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        print(f"{name}:\n{done.stdout}", end="", flush=True)
        if done.returncode:
            failed.append(name)
            continue
        results[name] = {"git_sha": git_sha(), "rows": [json.loads(line) for line in done.stdout.splitlines()]}
        with atomic_write(out) as draft:
            draft.write_text(json.dumps(results, indent=1) + "\n")
    return failed


def plot(results: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.8), layout="constrained")
    axes, places = figure.subplots(), range(len(PLOTTED))
    ours = [results[name]["rows"][row]["step_ms"] for _, name, row, _ in PLOTTED]
    theirs = [peer for *_, peer in PLOTTED]
    axes.bar_label(axes.barh([p - 0.2 for p in places], theirs, 0.4, color="#b4b8bf", label="Genesis 1.7.0"), padding=3)
    bars = axes.barh([p + 0.2 for p in places], ours, 0.4, color="#2a6fdb", label="pliant")
    axes.bar_label(bars, [f"{a:.3g}  ({b / a:.1f}× as fast)" for a, b in zip(ours, theirs, strict=True)], padding=3)
    axes.set_yticks(places, [title for title, *_ in PLOTTED])
    axes.set(xlabel="Milliseconds a step on an NVIDIA H200, float32", xlim=(0, 1.35 * max(ours + theirs)))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("benchmarks.json"))
    parser.add_argument("--only", nargs="*", choices=BENCHMARKS, default=list(BENCHMARKS), help="none, to plot alone")
    parser.add_argument("--plot", type=Path, help="a picture that compares results from an H200 with those of Genesis")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    check_writable(options.out)
    if failed := run(options.only, options.device, options.out):
        sys.exit(f"error: these failed: {', '.join(failed)}")
    if options.plot:
        plot(json.loads(options.out.read_text()), options.plot)


if __name__ == "__main__":
    main()
