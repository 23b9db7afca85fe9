"""A pair list packed on the device, and its repulsion as a torch function."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pliant._errors import InputError
from pliant.solvers.molecular.nonbonded.kernels import Variant, parts_size, repulsion
from pliant.solvers.runtime.arrays import (
    MAX_ELEMENTS,
    Array,
    Output,
    as_integers,
    as_points,
    as_real,
    check_finite,
    kind_of,
    steady,
)
from pliant.solvers.runtime.autograd import first_order, refuse_tangent, without_derivative
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.launch import kernel

Setting = float | Tensor

MAX_PAIRS = MAX_ELEMENTS // 6
_WHAT = "The repulsion"
_RANGES: dict[str, tuple[str, Callable[[float], bool]]] = {
    "sigma": ("a finite length above 0", lambda x: x > 0),
    "r_exp": ("a finite number of at least 1", lambda x: x >= 1),
    "c_rep": ("a finite number of at least 0", lambda x: x >= 0),
    "buffer": ("a finite length", lambda x: True),
}


class Contacts:
    """Pairs of atoms that repel each other. The list is checked and copied to the device once, here.

    Args:
        pairs: Atoms i and j, (P, 2). Symmetry moves j only.
        min_distance: The distance below which a pair repels [Å], (P,).
        weights: (P,); default 1.
        symop: Each pair's operator, (P,); default 0.
        offsets: Each pair's shift in whole cells, (P, 3); default 0.
        rotations, translations: Operators on fractional coordinates, (S, 3, 3) and (S, 3); default: the identity.
        ortho: The matrix from fractional to Cartesian coordinates [Å], (3, 3). Needed with `symop` or `offsets`.

    The methods take coordinates (N, 3) [Å] and these settings, each a number or a 0-d tensor:
        sigma: The likelihood's width [Å].
        r_exp: The power of the overlap.
        c_rep: The scale; default 1 / (r_exp · sigma ^ r_exp).
        buffer: Added to every contact distance [Å].

    Torch callers get first derivatives in all of them; the list is a constant. No method waits for the device.
    """

    def __init__(
        self,
        pairs: Array,
        min_distance: Array,
        weights: Array | None = None,
        symop: Array | None = None,
        offsets: Array | None = None,
        rotations: Array | None = None,
        translations: Array | None = None,
        ortho: Array | None = None,
    ) -> None:
        rows = as_integers(pairs, "pairs")
        count = len(rows) if rows.ndim else 0
        if count > MAX_PAIRS:
            raise InputError(f"pairs has {count:,} rows, and the limit is {MAX_PAIRS:,}. Split the list.")
        rows = _within(_shaped(rows, "pairs", (count, 2)), "pairs", 0, MAX_ELEMENTS // 3 - 1)
        distances = _constant(min_distance, "min_distance", (count,))
        weighting = torch.ones_like(distances) if weights is None else _constant(weights, "weights", (count,))
        self._n_atoms = int(rows.max()) + 1 if count else 0
        self._weight = float(weighting.sum())
        self._symmetric = symop is not None or offsets is not None
        operators = distances.new_zeros(1)
        if self._symmetric:
            operators = _cartesian_operators(rotations, translations, ortho)
            which = rows.new_zeros(count) if symop is None else as_integers(symop, "symop")
            cells = rows.new_zeros(count, 3) if offsets is None else as_integers(offsets, "offsets")
            which = _within(_shaped(which, "symop", (count,)), "symop", 0, (len(operators) - 9) // 12 - 1)
            cells = _within(_shaped(cells, "offsets", (count, 3)), "offsets", -MAX_ELEMENTS, MAX_ELEMENTS)
            rows = torch.column_stack([rows, which, cells])
        self._rows = rows.int().contiguous()
        self._reals = {torch.float64: (torch.column_stack([distances, weighting]), operators)}
        self._last_settings: tuple[Any, Tensor] | None = None

    def __len__(self) -> int:
        return len(self._rows)

    def nll(
        self, xyz: Array, sigma: Setting = 0.3, r_exp: Setting = 4, c_rep: Setting | None = None, buffer: Setting = 0
    ) -> Array:
        """The negative log likelihood: the repulsion, plus ln(sigma √2π) for each unit of weight."""
        return self._evaluate(xyz, (sigma, r_exp, c_rep, buffer), self._weight, per_pair=False)

    def repulsion(
        self, xyz: Array, sigma: Setting = 0.3, r_exp: Setting = 4, c_rep: Setting | None = None, buffer: Setting = 0
    ) -> Array:
        """The sum of weight · c_rep · overlap ^ r_exp. Unlike the NLL, it does not jump when the list changes."""
        return self._evaluate(xyz, (sigma, r_exp, c_rep, buffer), 0.0, per_pair=False)

    def terms(
        self, xyz: Array, sigma: Setting = 0.3, r_exp: Setting = 4, c_rep: Setting | None = None, buffer: Setting = 0
    ) -> Array:
        """Each pair's share of the repulsion, (P,)."""
        return self._evaluate(xyz, (sigma, r_exp, c_rep, buffer), 0.0, per_pair=True)

    def nll_and_gradient(
        self,
        xyz: Array,
        sigma: Setting = 0.3,
        r_exp: Setting = 4,
        c_rep: Setting | None = None,
        buffer: Setting = 0,
        *,
        out: Array = None,
    ) -> tuple[Array, Array]:
        """The NLL and its gradient to `xyz` [1/Å], (N, 3), which goes to any `out`. It spares autograd's overhead."""
        kind, points = kind_of(xyz), self._points(xyz).detach()
        settings = self._pack((sigma, r_exp, c_rep, buffer), points.dtype)
        output = Output(kind, tuple(points.shape), points.dtype, out, points)
        variant = Variant(self._symmetric, c_rep is None, per_pair=False, gradient=True)
        value, gradient = points.new_empty(()), output.memory()
        gradients = {"xyz_grad": gradient, "settings_grad": torch.empty_like(settings)}
        self._launch(points, settings, variant, self._weight, out=value, **gradients)
        return kind.wrap(value), output.finish(gradient)

    def _evaluate(self, xyz: Array, settings: tuple[Any, ...], constant_weight: float, per_pair: bool) -> Array:
        points = self._points(steady(xyz, "xyz", *settings))
        packed = self._pack(settings, points.dtype)
        differentiable = torch.is_grad_enabled() and (points.requires_grad or packed.requires_grad)
        variant = Variant(self._symmetric, settings[2] is None, per_pair, differentiable and not per_pair)
        if differentiable and per_pair:
            value = _Terms.apply(points, packed, self, variant)  # type: ignore[no-untyped-call]
        elif differentiable:
            value = _Sum.apply(points, packed, self, variant, constant_weight)  # type: ignore[no-untyped-call]
        else:
            value = points.new_empty((len(self),) if per_pair else ())
            self._launch(points, packed, variant, constant_weight, out=value)
        return kind_of(xyz, *settings).wrap(value)

    def _points(self, xyz: Array) -> Tensor:
        points = as_points(xyz, "xyz")
        refuse_tangent(points, "xyz")
        if points.shape[0] < self._n_atoms:
            raise InputError(f"xyz has {len(points)} atoms, but pairs names atom {self._n_atoms - 1}, counting from 0.")
        return points.contiguous()

    def _pack(self, settings: tuple[Any, ...], dtype: torch.dtype) -> Tensor:
        """The four settings as one tensor, made on the device: a copy from the host would wait for it."""
        key = None
        if all(value is None or type(value) in (int, float) for value in settings):
            key = (settings, dtype, torch.is_inference_mode_enabled())
            if (last := self._last_settings) is not None and last[0] == key:
                return last[1]
        packed = torch.stack([_setting(value, name, dtype) for name, value in zip(_RANGES, settings, strict=True)])
        refuse_tangent(packed, "A setting")
        if key is not None:
            self._last_settings = (key, packed)
        return packed

    def _launch(
        self, xyz: Tensor, settings: Tensor, variant: Variant, constant_weight: float, **arrays: Tensor
    ) -> None:
        """`arrays` are those of `out`, `xyz_grad`, `settings_grad` and `upstream` that the variant uses."""
        if xyz.dtype not in self._reals:
            sizes, operators = self._reals[torch.float64]
            self._reals[xyz.dtype] = (sizes.to(xyz.dtype), operators.to(xyz.dtype))
        sizes, operators = self._reals[xyz.dtype]
        kernel(repulsion, xyz.dtype, variant)(
            xyz=xyz,
            n_coordinates=xyz.numel(),
            rows=self._rows,
            n_pairs=self._rows.shape[0],
            sizes=sizes,
            operators=operators,
            settings=settings,
            constant_weight=constant_weight,
            parts=xyz.new_empty(parts_size()),
            **arrays,
        )


class _Sum(torch.autograd.Function):
    """Its gradient comes in the same pass as its value. That is linear in the upstream one, so `jvp` works too."""

    @staticmethod
    def forward(ctx: Any, xyz: Tensor, settings: Tensor, contacts: Contacts, variant: Variant, weight: float) -> Tensor:
        value, slopes = xyz.new_empty(()), (torch.empty_like(xyz), torch.empty_like(settings))
        contacts._launch(xyz, settings, variant, weight, out=value, xyz_grad=slopes[0], settings_grad=slopes[1])
        ctx.save_for_backward(*slopes)
        ctx.inputs = xyz, settings
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        slopes = ctx.saved_tensors
        if torch.is_grad_enabled():  # or a second derivative would be zero
            slopes = without_derivative(_WHAT, slopes, *ctx.inputs)
        wanted = ctx.needs_input_grad
        return (
            upstream * slopes[0] if wanted[0] else None,
            upstream * slopes[1] if wanted[1] else None,
            None,
            None,
            None,
        )


@first_order(_WHAT)
class _Terms(torch.autograd.Function):
    """The terms need a second pass for their gradient, with their factors."""

    @staticmethod
    def forward(ctx: Any, xyz: Tensor, settings: Tensor, contacts: Contacts, variant: Variant) -> Tensor:
        ctx.save_for_backward(xyz, settings)
        ctx.contacts, ctx.variant = contacts, variant._replace(gradient=True)
        terms = xyz.new_empty(len(contacts))
        contacts._launch(xyz, settings, variant, 0.0, out=terms)
        return terms

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        xyz, settings = ctx.saved_tensors
        gradients = {"xyz_grad": torch.empty_like(xyz), "settings_grad": torch.empty_like(settings)}
        ctx.contacts._launch(xyz, settings, ctx.variant, 0.0, upstream=upstream.contiguous(), **gradients)
        return *gradients.values(), None, None


def _setting(value: Any, name: str, dtype: torch.dtype) -> Tensor:
    device = runtime().device
    if value is None and name == "c_rep":
        value = 0.0
    if isinstance(value, Tensor) and value.device == device and value.numel() == 1:
        return as_real(value, name, dtype).reshape(())  # unchecked: reading it would wait for the device
    wanted, allowed = _RANGES[name]
    try:
        number = float(value.detach() if isinstance(value, Tensor) else value)
    except (TypeError, ValueError, RuntimeError):
        number = math.nan
    if not (math.isfinite(number) and allowed(number)):
        raise InputError(f"{name} is {value!r}. Give {wanted}.")
    if isinstance(value, Tensor):
        return as_real(value, name, dtype).reshape(())
    return torch.full((), number, dtype=dtype, device=device)


def _shaped(tensor: Tensor, name: str, shape: tuple[int, ...]) -> Tensor:
    if tensor.numel() == 0 and shape[0] == 0:
        return tensor.reshape(shape)
    if tensor.shape != shape:
        raise InputError(f"{name} has shape {tuple(tensor.shape)}, and must have {shape}.")
    return tensor


def _within(indices: Tensor, name: str, lowest: int, highest: int) -> Tensor:
    if bool((outside := (indices < lowest) | (indices > highest)).any()):
        row = int(outside.nonzero()[0, 0])
        raise InputError(f"Row {row} of {name} is {indices[row].tolist()}, outside the range {lowest} to {highest}.")
    return indices


def _constant(value: Array, name: str, shape: tuple[int, ...]) -> Tensor:
    tensor = _shaped(as_real(value, name, torch.float64).detach(), name, shape)
    check_finite(tensor, name)
    return tensor


def _cartesian_operators(rotations: Array | None, translations: Array | None, ortho: Array | None) -> Tensor:
    if ortho is None:
        raise InputError("symop and offsets need ortho, the matrix from fractional to Cartesian coordinates.")
    if (rotations is None) != (translations is None):
        raise InputError("Give both rotations and translations, or neither.")
    cell = _constant(ortho, "ortho", (3, 3))
    if not cell.det().abs() > 1e-9 * cell.norm(dim=0).prod():
        raise InputError("ortho describes a cell without volume. Its columns must be the three lattice vectors.")
    turns = as_real(cell.new_ones(1, 3).diag_embed() if rotations is None else rotations, "rotations")
    count = len(turns) if turns.ndim == 3 and len(turns) else 1
    turns = _constant(turns, "rotations", (count, 3, 3))
    moves = _constant(cell.new_zeros(1, 3) if translations is None else translations, "translations", (count, 3))
    cartesian = torch.column_stack([(cell @ turns @ cell.inverse()).flatten(1), moves @ cell.T])
    return torch.cat([cell.flatten(), cartesian.flatten()])
