"""The JSON model files of uf3."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pliant._errors import InputError
from pliant.solvers.molecular.three_body.basis import Basis, Block
from pliant.solvers.molecular.three_body.splines import Axis, Floats

_VERSION = 1  # of the "pliant" entry, which uf3 ignores


@dataclass(frozen=True)
class Model:
    """The contents of a model file."""

    basis: Basis
    coefficients: Floats
    covered: NDArray[np.bool_] | None = None
    status: dict[str, Any] = field(default_factory=dict)


def parse_json(text: str) -> Model:
    try:
        data = json.loads(text, object_pairs_hook=_without_duplicates)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}: is not valid JSON ({error.msg}). Is the file cut short?") from error
    except InputError:
        raise
    except (RecursionError, ValueError) as error:
        raise InputError("holds nesting or numbers that no model has. Is it the right file?") from error
    if not isinstance(data, dict):
        raise InputError("is not a uf3 model: it holds no JSON object. Is it the right file?")
    own = _entry(data, "pliant", dict, {"version": _VERSION})
    if str(own.get("version")) != str(_VERSION):
        raise InputError(f"has format version {own.get('version')}, and this pliant reads {_VERSION}. Upgrade pliant.")
    basis = _basis(data)
    stored = _entry(data, "coefficients", dict)
    names = [*basis.elements, *(block.name for block in basis.blocks)]
    for name in sorted(set(stored) ^ set(names)):
        problem = "is missing" if name in names else "is unknown"
        raise InputError(f"coefficients: {name!r} {problem}. The entries must be: {', '.join(names)}.")
    offsets = [_numbers(stored[name], f"coefficients: {name!r}", (), (1,)).ravel() for name in basis.elements]
    coefficients = np.concatenate(offsets + [_block(block, stored[block.name]) for block in basis.blocks])
    coverage = data.get("data_coverage")
    covered = None if coverage is None else _numbers(coverage, "data_coverage", (basis.size,)) != 0
    return Model(basis, coefficients, covered, _entry(own, "status", dict, {}))


def format_json(model: Model) -> str:
    basis = model.basis
    knots = {
        b.name: b.axes[0].knots.tolist() if b.is_pair else [a.knots.tolist() for a in b.axes] for b in basis.blocks
    }
    covered = np.isin(np.arange(basis.size), basis.free) if model.covered is None else model.covered
    data = {
        "element_list": basis.elements,
        "degree": basis.degree,
        "knot_strategy": basis.knot_strategy,
        "offset_1b": basis.offset_1b,
        "leading_trim": dict(zip("23", basis.leading_trim, strict=True)),
        "trailing_trim": dict(zip("23", basis.trailing_trim, strict=True)),
        "pliant": {"version": _VERSION, "status": model.status},
        "knots_map": knots,
        "knots": knots,
        "coefficients": dict(zip(basis.elements, model.coefficients.tolist(), strict=False))
        | {block.name: block.expand(model.coefficients).tolist() for block in basis.blocks},
        "data_coverage": covered.tolist(),
    }
    return "{\n" + ",\n".join(f' "{key}": {json.dumps(value)}' for key, value in data.items()) + "\n}\n"


def _without_duplicates(items: list[tuple[str, Any]]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for key, value in items:
        if key in seen:
            raise InputError(f"has the key {key!r} twice. Keep one.")
        seen[key] = value
    return seen


def _entry(data: dict[str, Any], key: str, kind: type, default: Any = None) -> Any:
    value = data.get(key, default)
    if not isinstance(value, kind):
        raise InputError(f"{key!r} is missing or not a {kind.__name__}. Is it a uf3 model?")
    return value


def _numbers(value: Any, place: str, *shapes: tuple[int, ...]) -> Floats:
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{place} is not a regular array of numbers. Mend it.") from error
    if shapes and array.shape not in shapes:
        raise InputError(f"{place} has shape {array.shape}, but its knots need {' or '.join(map(str, shapes))}.")
    if not np.isfinite(array).all():
        raise InputError(f"{place} holds null, NaN or infinity. Give finite numbers.")
    return array


def _block(block: Block, value: Any) -> Floats:
    flat = (block.span.stop - block.span.start,)
    array = _numbers(value, f"coefficients: {block.name!r}", *dict.fromkeys([block.columns.shape, flat]))
    return array if array.ndim == 1 else block.compress(array)


def _trims(data: dict[str, Any], key: str, default: int) -> tuple[int, int]:
    value = data.get(key, default)
    given = [value.get("2"), value.get("3", 3)] if isinstance(value, dict) else [value, value]
    trims = _numbers(given, key, (2,))
    if ((trims < 0) | (trims > 1000) | (trims % 1 != 0)).any():
        raise InputError(f'{key} is {value}. Give a whole number from 0 up, or one for each of "2" and "3".')
    return int(trims[0]), int(trims[1])


def _basis(data: dict[str, Any]) -> Basis:
    axes = {}
    for name, knots in _entry(data, "knots_map", dict, data.get("knots")).items():
        vectors = knots if name.count("-") == 2 and isinstance(knots, list) else [knots]
        try:
            axes[name] = [Axis.from_knots(_numbers(vector, "A knot vector")) for vector in vectors]
        except InputError as error:
            raise InputError(f"knots_map: {name!r}: {error}") from error
    basis = Basis(
        _entry(data, "element_list", list),
        axes,
        leading_trim=_trims(data, "leading_trim", 0),
        trailing_trim=_trims(data, "trailing_trim", 3),
        offset_1b=bool(_entry(data, "offset_1b", int, True)),
        knot_strategy=str(data.get("knot_strategy", "linear")),
    )
    if _numbers(data.get("degree", basis.degree), "degree", ()) != basis.degree:
        raise InputError(f"degree is {data['degree']}, but the knots are those of degree {basis.degree}. Mend either.")
    return basis
