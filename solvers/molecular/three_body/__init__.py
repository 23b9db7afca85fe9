"""Two- and three-body spline potentials (UF3): evaluate, fit, train and run them. Units are Å and eV."""

from pliant.solvers.molecular.three_body.basis import Basis
from pliant.solvers.molecular.three_body.dynamics import Dynamics, DynamicsState
from pliant.solvers.molecular.three_body.evaluator import Evaluator, Result
from pliant.solvers.molecular.three_body.formats.xyz import read_xyz, write_xyz
from pliant.solvers.molecular.three_body.frames import Frames
from pliant.solvers.molecular.three_body.learning.accuracy import Prediction, predict
from pliant.solvers.molecular.three_body.learning.fitting import features, fit
from pliant.solvers.molecular.three_body.learning.runtime import configure_fit, configure_training
from pliant.solvers.molecular.three_body.learning.settings import make_basis
from pliant.solvers.molecular.three_body.learning.training import train
from pliant.solvers.molecular.three_body.potential import Potential

__all__ = [
    "Basis",
    "Dynamics",
    "DynamicsState",
    "Evaluator",
    "Frames",
    "Potential",
    "Prediction",
    "Result",
    "configure_fit",
    "configure_training",
    "features",
    "fit",
    "make_basis",
    "predict",
    "read_xyz",
    "train",
    "write_xyz",
]
