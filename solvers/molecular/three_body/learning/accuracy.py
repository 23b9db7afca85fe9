"""A potential's predictions for frames, and how far they are from the frames' own values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pliant.solvers.molecular.three_body.frames import Frames
from pliant.solvers.molecular.three_body.learning.loss import Progress
from pliant.solvers.molecular.three_body.potential import Potential
from pliant.solvers.molecular.three_body.splines import Floats

_ATOMS_A_BATCH = 2**15


@dataclass(frozen=True, eq=False)
class Prediction:
    frames: Frames
    energies: Floats  # (F,) [eV]
    forces: Floats  # (N, 3) [eV/Å]
    stresses: Floats  # (F, 6) [eV/Å³]; NaN unless periodic in all three directions

    @property
    def energy_rmse(self) -> float | None:
        """[eV an atom], unweighted, over the frames that have an energy; None if none has."""
        return _rms((self.energies - self.frames.energies) / self.frames.sizes)

    @property
    def force_rmse(self) -> float | None:
        """[eV/Å], unweighted, over all known components; None if there are none."""
        return _rms(self.forces - self.frames.forces)


def predict(potential: Potential, frames: Frames, *, progress: Progress | None = None, **options: Any) -> Prediction:
    """Evaluates the frames batch by batch, in float64. The options are `backend`, `bucketing` and `device`."""
    frames.layout(potential.basis)  # an unknown species is refused by its place in the file
    parts = [(np.zeros(0), np.zeros((0, 3)), np.zeros((0, 6)))]
    for batch in frames.batches(_ATOMS_A_BATCH):
        arguments = {"pbc": batch.pbc, "frame_sizes": batch.sizes, **options}
        result = potential.evaluate(batch.positions, batch.numbers, batch.cells, **arguments)
        parts.append((result.energy, result.forces, result.stress))
        if progress:
            progress(len(batch))
    return Prediction(frames, *map(np.concatenate, zip(*parts, strict=True)))


def _rms(errors: Floats) -> float | None:
    known = errors[~np.isnan(errors)]
    return float(np.sqrt(np.mean(known**2))) if known.size else None
