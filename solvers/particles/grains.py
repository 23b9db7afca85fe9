"""Lets grains share their change of volume with their neighbours, so that they flow without locking.

A cell has eight particles but one node. If each particle had to keep its own volume, the grid could hardly move. So, as
in F-bar (Zhao, Jiang and Choo 2023), a particle's looseness e is drawn to the mean ē that the grid gives back:

    e ← e + min(k f h |D|, 1) (ē − e),    for the rate of strain D.

The mean diffuses the pressure, which leaks out at the sand's surfaces, so what flows under load compacts. f stops it
once the strain is elastic: otherwise a bed's sinking would feed its own vibration, and never end. k is smaller where e
falls than where it rises, or a poured heap would swell. Both values are fitted, to the cases E7 to E10.
"""

from pliant._trace import Array, Scalar
from pliant._trace.maths import clamp, determinant, log, maximum, minimum, norm, where
from pliant.solvers.model.layout import Tables

_YIELDING, _CLOSING = 1000.0, 190.0  # k
_MEMORY = 0.01  # [s] of f, as grains that flow do not yield in every substep
_ROUNDING = 1e-6  # what a return map may do to an elastic F in float32
_MOST_SHARED = 1 / 16  # grains that are further apart are in flight, and keep the rest to themselves


def looseness(F: Array, history: Scalar) -> Scalar:
    """e: the ln of a particle's volume over that of its grains at rest. It is scaled to ±1, for fixed-point sums."""
    return clamp((log(maximum(determinant(F), 1e-6)) + history) * (1 / _MOST_SHARED), -1.0, 1.0)


def evening(particle: Tables, elapsed: Scalar) -> Scalar:
    """What a particle's history gains. Its fields `_looseness` and `_flowing` hold ē and f."""
    lack = particle._looseness[()] - looseness(particle.F[()], particle.history[()])
    strain = particle._flowing[()] * _strain(particle, elapsed)
    return minimum(strain * where(lack > 0, _YIELDING, _CLOSING), 1.0) * _MOST_SHARED * lack


def flowing(particle: Tables, elapsed: Scalar, returned: Array) -> Scalar:
    """The next f, as the return map changes F by `returned`: 1 if a third of the strain is plastic, or else it fades.

    A smooth switch would amplify rounding a thousandfold, as the sharing that it lets in causes more yielding.
    """
    yields = norm(returned.ravel()) > _strain(particle, elapsed) / 3 + _ROUNDING
    return where(yields, 1.0, particle._flowing[()] * maximum(1 - elapsed * (1 / _MEMORY), 0.0))


def _strain(particle: Tables, elapsed: Scalar) -> Scalar:
    C = particle.C[()]
    return norm((C + C.T).ravel()) * (elapsed / 2)
