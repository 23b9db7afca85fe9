"""The parity plot: predicted against reference energies and forces."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pliant._errors import optional_module
from pliant._files import PathLike, atomic_write
from pliant.solvers.molecular.three_body.learning.accuracy import Prediction
from pliant.solvers.molecular.three_body.splines import Floats

_MAX_POINTS = 50_000  # of one set in one panel; more only hide each other


def plot_parity(path: PathLike, predictions: Mapping[str, Prediction]) -> None:
    figure = optional_module("matplotlib.figure", "molecules").Figure(figsize=(9, 4.5), layout="constrained")
    energy, force = figure.subplots(1, 2)
    for name, p in predictions.items():
        if p.energy_rmse is not None:
            label = f"{name}: RMSE {1000 * p.energy_rmse:.3g} meV/atom"
            _scatter(energy, p.frames.energies / p.frames.sizes, p.energies / p.frames.sizes, label)
        if p.force_rmse is not None:
            _scatter(force, p.frames.forces.ravel(), p.forces.ravel(), f"{name}: RMSE {p.force_rmse:.3g} eV/Å")
    for axes, quantity in (energy, "energy [eV/atom]"), (force, "force component [eV/Å]"):
        limits = min(axes.get_xlim() + axes.get_ylim()), max(axes.get_xlim() + axes.get_ylim())
        axes.set(xlabel=f"Reference {quantity}", ylabel=f"Predicted {quantity}", xlim=limits, ylim=limits, aspect=1)
        axes.plot(limits, limits, color="0.5", linewidth=0.8, zorder=0)
        if axes.collections:
            axes.legend(loc="upper left", markerscale=2)
    with atomic_write(path) as draft:
        figure.savefig(draft, dpi=150)


def _scatter(axes: Any, reference: Floats, predicted: Floats, label: str) -> None:
    known = np.flatnonzero(~np.isnan(reference))
    if len(known) > _MAX_POINTS:  # thinned evenly by size of error, from the worst, so that outliers show
        known = known[np.argsort(-np.abs(predicted - reference)[known])]
        known = np.concatenate([known[:1000], known[1000 :: len(known) // _MAX_POINTS + 1]])
    axes.scatter(reference[known], predicted[known], s=8, alpha=0.6, linewidths=0, label=label, rasterized=True)
