"""The settings of a basis, a fit and a training run, declared once for Python callers and for settings files."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from pliant._errors import InputError, suggest
from pliant._schema import Spec
from pliant.solvers.molecular.three_body.basis import Basis, block_names, sorted_elements
from pliant.solvers.molecular.three_body.splines import MAX_INTERVALS, MAX_RANGE, Axis


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _three(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,) * 3


def _by_body_order(value: Any) -> Any:
    """uf3 writes trims as one number, or as {2: pairs, 3: triplets}."""
    if isinstance(value, Mapping) and sorted(map(str, value)) == ["2", "3"]:
        return [value[order] for order in sorted(value, key=str)]
    return value if isinstance(value, list | tuple | Mapping) else (value, value)


_Folded, _Three = BeforeValidator(_folded), BeforeValidator(_three)
_Length = Annotated[float, Field(ge=0, le=MAX_RANGE)]
_Count = Annotated[int, Field(ge=1, le=MAX_INTERVALS)]
_Trim = Annotated[int, Field(ge=0, le=MAX_INTERVALS)]
_Trims = Annotated[tuple[_Trim, _Trim], BeforeValidator(_by_body_order)]
Weight = Annotated[float, Field(ge=0, le=1e12)]


class PairRange(Spec):
    """The distances [Å] that a pair spline covers."""

    r_min: _Length
    r_max: _Length
    intervals: _Count

    def axes(self, strategy: str) -> list[Axis]:
        return [Axis.spaced(self.r_min, self.r_max, self.intervals, strategy)]


class TripletRange(Spec):
    """The same for r_ij, r_ik and r_jk, with i the centre. One number stands for all three."""

    r_min: Annotated[tuple[_Length, _Length, _Length], _Three]
    r_max: Annotated[tuple[_Length, _Length, _Length], _Three]
    intervals: Annotated[tuple[_Count, _Count, _Count], _Three]

    def axes(self, strategy: str) -> list[Axis]:
        return [Axis.spaced(*axis, strategy) for axis in zip(self.r_min, self.r_max, self.intervals, strict=True)]


class BasisSettings(Spec):
    """`pairs` and `triplets` hold for every block that `pair_blocks` or `triplet_blocks` does not name."""

    elements: list[str] | None = None
    pairs: PairRange | None = None
    triplets: TripletRange | None = None
    pair_blocks: dict[str, PairRange] = {}
    triplet_blocks: dict[str, TripletRange] = {}
    knot_strategy: Annotated[Literal["linear", "lammps", "geometric", "inverse"], _Folded] = "linear"
    leading_trim: _Trims = (0, 3)
    trailing_trim: _Trims = (3, 3)
    offset_1b: bool = True

    def build(self, found: Iterable[str] = ()) -> Basis:
        """The basis, for the species `found` in the data unless `elements` names them."""
        elements = sorted_elements(self.elements or found)
        names = block_names(elements, 3 if self.triplets or self.triplet_blocks else 2)
        for name in {*self.pair_blocks, *self.triplet_blocks} - set(names):
            raise InputError(f"There is no block {name!r}; names go by atomic number. {suggest(name, names)}")
        axes = {}
        for name in names:
            ranges = self.pair_blocks.get(name) or self.triplet_blocks.get(name)
            ranges = ranges or (self.pairs if name.count("-") == 1 else self.triplets)
            if ranges is None:
                raise InputError(
                    f"Block {name!r} has no range. Give {'pairs' if name.count('-') == 1 else 'triplets'}."
                )
            try:
                axes[name] = ranges.axes(self.knot_strategy)
            except InputError as error:
                raise InputError(f"Block {name!r}: {error}") from error
        options = self.model_dump(include={"leading_trim", "trailing_trim", "offset_1b", "knot_strategy"})
        return Basis(elements, axes, **options)


class Regularisation(Spec):
    """Penalties on the squares of the coefficients (ridge), and of their second differences (curvature)."""

    ridge_1b: Weight = 1e-16
    ridge_2b: Weight = 0.0
    ridge_3b: Weight = 1e-10
    curvature_2b: Weight = 1e-16
    curvature_3b: Weight = 1e-16


class LossSettings(Spec):
    kappa: Annotated[float, Field(ge=0, le=1)] = 0.5  # of the energies in the loss; the forces have the rest
    regularisation: Regularisation = Regularisation()


class OptimizerSettings(Spec):
    optimizer: Annotated[Literal["lbfgs", "adam", "sgd"], _Folded] = "lbfgs"
    steps: Annotated[int, Field(ge=0, le=10**9)] = 1000  # in all, those before a resume included
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    checkpoint_every: Annotated[int, Field(ge=1)] = 100


_Backend = Annotated[Literal["auto", "taichi", "reference"] | None, _Folded]
_Device = Annotated[Literal["auto", "cpu", "cuda", "gpu"] | None, _Folded]
_CacheMode = Annotated[Literal["auto", "none", "memory", "disk"] | None, _Folded]


class RuntimeSettings(Spec):
    """The arguments of `configure_fit` and `configure_training`; each takes those that it knows."""

    evaluator: _Backend = None
    assembly: _Backend = None
    bucketing: _Backend = None
    device: _Device = None
    build_device: _Device = None
    prediction_device: _Device = None
    batch_cache: _CacheMode = None
    feature_cache: _CacheMode = None
    normal_equation_cache: _CacheMode = None
    cache_folder: str | None = None  # relative to the settings file


class SettingsFile(LossSettings):
    """What `pliant potential fit` and `train` read."""

    version: Annotated[int, Field(ge=1, le=1)] = 1
    basis: BasisSettings | None = None
    frame_weights: dict[str, Weight] = {}  # by config_type
    energy_key: str = "energy"
    forces_key: str = "forces"
    training: OptimizerSettings = OptimizerSettings()
    runtime: RuntimeSettings = RuntimeSettings()


def make_basis(elements: Iterable[str], **settings: Any) -> Basis:
    """A basis from the keys of a settings file's `basis` section.

    Example: `make_basis(["W"], pairs={"r_min": 1.5, "r_max": 5.5, "intervals": 15})`.
    """
    return BasisSettings(elements=list(elements), **settings).build()
