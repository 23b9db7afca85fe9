"""The command line and the plot that the gradient examples share. The plot needs `pip install "pliant[plots]"`."""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

import pliant


def start(description: str | None, iterations: int, plot: str) -> argparse.Namespace:
    """Reads the arguments, and chooses the device."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--iterations", type=int, default=iterations)
    parser.add_argument("--plot", type=Path, default=plot, help="the picture to write")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    if args.iterations < 1:
        parser.error("--iterations should be at least 1.")
    if not args.plot.parent.is_dir():
        parser.error(f"the folder {args.plot.parent} does not exist.")
    pliant.init(args.device)
    return args


def write(path: Path, history: Sequence[Mapping[str, float]], goals: Mapping[str, float]) -> None:
    """A panel for each key of `history`, with its goal as a dashed line. A wide range is logarithmic."""
    figure = Figure(figsize=(3.8 * len(history[0]), 3.2), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(history[0]), squeeze=False)[0], history[0], strict=True):
        values = [row[key] for row in history]
        axes.plot(values, marker=".")
        axes.set(xlabel="iteration", title=key, yscale="log" if max(values) > 10 * min(values) > 0 else "linear")
        if key in goals:
            axes.axhline(goals[key], color="grey", linestyle="--")
    figure.savefig(path, dpi=110)
    print(f"Wrote {path}")


def follow(rows: Iterable[dict[str, float]]) -> list[dict[str, float]]:
    """Prints each iteration as it comes, and returns them all."""
    history = []
    for iteration, row in enumerate(rows):
        print(f"{iteration:3}  " + "  ".join(f"{key} {value:<10.5g}" for key, value in row.items()), flush=True)
        history.append(row)
    return history
