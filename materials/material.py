"""What every constitutive law has, and the registry of laws.

A law's methods run while a kernel is traced, with symbolic values in place of its parameters. So they use the
functions of `pliant.materials.maths`, not `if` or `math`, and get their gradients for nothing.
"""

import inspect
import warnings
from dataclasses import dataclass, field
from typing import Any, ClassVar, NoReturn, TypeVar

import numpy as np
from pydantic import Field, PrivateAttr

from pliant._errors import InputError
from pliant._schema import Aside, Spec
from pliant._trace import Array, Scalar
from pliant._trace.maths import IDENTITY, array, largest, log, maximum, sqrt, symmetric, zeros
from pliant._trace.source import Line, TraceError
from pliant.materials.deformation import Deformation


@dataclass(frozen=True)
class Response:
    """What a law makes of a trial deformation.

    Attributes:
        stress: Kirchhoff stress [Pa], shape (3, 3).
        F: The elastic deformation gradient to keep, shape (3, 3).
        history: The one number that a particle remembers besides F. It starts at 0.
        carried: The fields that the law `carries`, brought up to date.
    """

    stress: Array
    F: Array
    history: Scalar
    carried: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Law:
    """What a kernel compiles of a material: its class, and its `options`, the fields that are no parameter."""

    key: tuple[str, str]
    kind: "type[Material]"
    options: dict[str, Any] = field(compare=False)

    def with_parameters(self, values: Any) -> "Material":
        """They are not checked, so that they may be symbolic."""
        given: dict[str, Any] = self.options | dict(zip(self.kind.parameters(), values, strict=False))
        return self.kind.model_construct(**given)


class Material(Spec):
    """A law. Each `float` field is a parameter that environments may set, and differentiate, separately.

    Define `stress`; or set `needs_svd` and define `principal`. Define `stiffness` too. A class may set:

        flows: It mixes with sand, snow and others that say so, and the built-in liquid seeps through it. Solid bodies
            touch and part.
        flip: It keeps motion that is finer than the grid, and so more energy, at a cost in speed.
        granular: Grains share their changes of volume while `principal` changes their stretches. Its history must be
            the ln of the volume by which they have parted. A `Sand` with its own `principal` must say so again.
        carries: More fields for each particle, with their starting values, as in {"damage": 0.0}. See `evolve`.
    """

    type: str
    density: float = Field(1000.0, gt=0, description="kg/m³")

    needs_svd: ClassVar[bool] = False
    flows: ClassVar[bool] = False
    volume_only: ClassVar[bool] = False  # Keeps its volume ratio in place of F, as a liquid does.
    flip: ClassVar[bool] = False
    granular: ClassVar[bool] = False
    carries: ClassVar[dict[str, Any]] = {}
    _placement: ClassVar[
        tuple[str, ...]
    ] = ()  # Options that the scene's assembly uses up, and no kernel reads. Not inherited.
    _changes: Aside = PrivateAttr(default_factory=Aside)  # If it comes from a preset: the keys that the scene gave.

    @classmethod
    def parameters(cls) -> list[str]:
        """The names of the run-time parameters."""
        return [name for name, declared in cls.model_fields.items() if declared.annotation is float]

    @classmethod
    def particle_fields(cls) -> dict[str, Any]:
        """What a particle stores for this law, and the value that each field starts from."""
        fields: dict[str, Any] = {"J": 1.0} if cls.volume_only else {"F": np.eye(3)}
        fields |= {"history": 0.0} if cls.needs_svd else {}
        return fields | {name: np.array(start, dtype=float) for name, start in cls.carries.items()}

    @classmethod
    def is_projected(cls) -> bool:
        """Whether its pressure and viscous stress are solved for on the grid, as those of a `Liquid` are."""
        return False

    def stiffness(self) -> Scalar:
        """The largest modulus that a lone particle can show [Pa]: 3λ + 2μ. It limits the substep."""
        raise _lacks(self, "stiffness")

    def indentation_modulus(self) -> Scalar:
        """How hard its surface is to press in [Pa]: E / (1 − ν²). It sets the stiffness of contact with shapes."""
        return self.stiffness()

    def stiffening(self, deformation: Deformation) -> Scalar:
        """A bound on how many times stiffer than at rest a deformed particle is. Automatic substeps follow it."""
        return 1.0

    def shear_viscosity(self) -> Scalar:
        """[Pa·s]"""
        return 0.0

    def wall_friction(self, coefficient: Scalar, pressure: Scalar) -> Scalar:
        """The shear stress [Pa] at which it slides along a shape with this coefficient of friction."""
        return coefficient * pressure

    def stress(self, deformation: Deformation) -> Array:
        """Kirchhoff stress [Pa], shape (3, 3)."""
        raise _lacks(self, "stress")

    def evolve(self, deformation: Deformation) -> dict[str, Any]:
        """The new value of each field in `carries`, from `deformation.carried`. `stress` then sees the new ones.

        `deformation.elapsed` is 0 at first.
        """
        return deformation.carried

    def principal(self, stretches: Array, history: Scalar) -> tuple[Array, Array, Scalar]:
        """The return map, on 3 trial stretches: (elastic stretches, principal Kirchhoff stresses [Pa], history).

        History is one number for the particle to remember, which starts at 0.
        Give it a further argument, of the same name, for each carried field that it needs.
        Return elastic stretches exactly as they came: a GPU's exp(log(x)) is not x, and the material would creep.
        """
        raise _lacks(self, "principal")

    def stable_substep(self, cell_size: Scalar) -> Scalar:
        """The longest stable substep h [s] of a lone particle: the root of stiffness·h² + 4·viscosity·h = ρ·dx²."""
        inertia, viscous = self.density * cell_size * cell_size, 2 * self.shear_viscosity()
        return inertia / (viscous + sqrt(viscous * viscous + self.stiffness() * inertia))

    def respond(self, trial: Deformation, velocity_gradient: Array, history: Scalar) -> Response:
        """Applies the law and its viscosity. `velocity_gradient` is in 1/s, shape (3, 3)."""
        F, trial.carried = trial.F, _evolved(self, trial)
        if self.needs_svd:
            spectrum, wanted = trial.spectrum, inspect.signature(self.principal).parameters
            carried = {name: value for name, value in trial.carried.items() if name in list(wanted)[2:]}
            stretches, stresses, history = self.principal(spectrum.stretches, history, **carried)
            stretches = [stretches] * 3 if stretches is not None and not np.ndim(stretches) else stretches
            stress = spectrum.compose(_shaped(self, "principal", stresses, (3,)))
            change = _shaped(self, "principal", stretches, (3,)) - spectrum.stretches
            F = F + spectrum.compose(change / spectrum.stretches) @ F
            history = _shaped(self, "principal", history, ())
        else:
            stress = _shaped(self, "stress", self.stress(trial), (3, 3))
        viscous = self.viscous_stress(velocity_gradient, self.shear_viscosity())
        return Response(symmetric(stress + viscous), F, history, trial.carried)

    def viscous_stress(self, velocity_gradient: Array, viscosity: Scalar) -> Array:
        rate = velocity_gradient + velocity_gradient.T
        return viscosity * (rate - IDENTITY * (np.trace(rate) / 3 if self.volume_only else 0))


def law_of(material: Material) -> Law:
    kind = type(material)
    left_out = (*kind.parameters(), *vars(kind).get("_placement", ()))
    options = {key: getattr(material, key) for key in kind.model_fields if key not in left_out}
    return Law((kind.__qualname__, repr(options)), kind, options)


def _evolved(material: Material, deformation: Deformation) -> dict[str, Any]:
    """`Material.evolve`, with its result checked."""
    fields = material.evolve(deformation)
    if not isinstance(fields, dict) or fields.keys() != material.carries.keys():
        _refuse(material, "evolve", f"should return a dict with the keys of `carries`: {', '.join(material.carries)}.")
    return {
        name: _shaped(material, "evolve", fields[name], np.shape(start)) for name, start in material.carries.items()
    }


def _shaped(material: Material, method: str, value: Any, shape: tuple[int, ...]) -> Any:
    """NumPy would broadcast a wrong shape into a wrong law. A plain 0 has any shape."""
    if isinstance(value, int | float) and value == 0:
        return zeros(*shape)[()]
    if value is None or np.shape(value) != shape:
        found = "None" if value is None else f"the shape {np.shape(value)}"
        _refuse(material, method, f"returns {found} where the shape {shape} is needed. A pressure p is -p * IDENTITY.")
    return array(value)[()]


def _refuse(material: Material, method: str, message: str) -> NoReturn:
    code = getattr(material, method).__code__
    raise TraceError(f"{type(material).__name__}.{method} {message}", Line(code.co_filename, code.co_firstlineno))


def _lacks(material: Material, method: str) -> Exception:
    return NotImplementedError(f"{type(material).__name__} has no `{method}`. Define it.")


class Elastic(Material):
    """A law with isotropic elasticity."""

    youngs_modulus: float = Field(gt=0, description="Pa")
    poisson_ratio: float = Field(0.3, gt=-1, lt=0.5)
    damping: float = Field(0.0, ge=0, description="Kelvin–Voigt viscosity, Pa·s")

    def lame(self) -> tuple[Scalar, Scalar]:
        """μ and λ [Pa]."""
        mu = self.youngs_modulus / (2 + 2 * self.poisson_ratio)
        return mu, mu * 2 * self.poisson_ratio / (1 - 2 * self.poisson_ratio)

    def stiffness(self) -> Scalar:
        mu, lam = self.lame()
        return 2 * mu + 3 * maximum(lam, 0.0)

    def indentation_modulus(self) -> Scalar:
        return self.youngs_modulus / (1 - self.poisson_ratio * self.poisson_ratio)

    def stiffening(self, deformation: Deformation) -> Scalar:
        if self.needs_svd:  # a return map keeps the elastic strain small
            return 1.0
        squared_stretch = largest(np.abs(deformation.b).sum(1))
        return largest([squared_stretch, deformation.J**2, 1 - 0.7 * log_volume(deformation)])

    def shear_viscosity(self) -> Scalar:
        return self.damping

    def hencky_stress(self, strains: Array) -> Array:
        """Principal Kirchhoff stresses [Pa] from 3 logarithmic strains."""
        mu, lam = self.lame()
        return 2 * mu * strains + lam * strains.sum()


def log_volume(deformation: Deformation) -> Scalar:
    """ln J, kept finite for a crushed particle."""
    return log(maximum(deformation.J, 1e-6))


registry: dict[str, type[Material]] = {}
_ENGINE_FIELDS = {"x", "v", "C", "F", "J", "history", "active"}
_Law = TypeVar("_Law", bound=Material)


def register(law: type[_Law]) -> type[_Law]:
    """A class decorator that lets scenes use a law, under the default of its `type` field."""
    name: Any = law.model_fields["type"].default
    if not isinstance(name, str):
        raise InputError(f'{law.__name__} needs a name. Give it a field such as: type: str = "rubber"')
    known = registry.get(name, law)
    if (known.__module__, known.__qualname__) != (law.__module__, law.__qualname__):
        raise InputError(f"The material type {name!r} is taken by {known.__name__}. Choose another name.")
    _check_carries(law)
    if law.needs_svd and "stress" in vars(law) and "principal" not in vars(law):
        warnings.warn(
            f"{law.__name__}.stress is never called, as `needs_svd` is set. Define `principal`.", stacklevel=2
        )
    registry[name] = law
    return law


def _check_carries(law: type[Material]) -> None:
    try:
        starts = {name: np.array(start, dtype=float) for name, start in law.carries.items()}
        is_valid = all(
            name.isidentifier() and start.size and np.isfinite(start).all() for name, start in starts.items()
        )
    except (AttributeError, TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise InputError(f'{law.__name__}.carries should give names their starting values, as {{"damage": 0.0}} does.')
    for name in law.carries:
        if name in _ENGINE_FIELDS or name.startswith("_"):
            raise InputError(f"{law.__name__} carries {name!r}, a name that pliant keeps for itself. Choose another.")
