"""The base of every validated description, and the field types that they share."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    WrapValidator,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from pliant._errors import InputError, suggest

Place = tuple[str | int, ...]
# Within these, no product of a few numbers overflows or vanishes while a scene is checked.
SMALLEST, LARGEST = 1e-50, 1e30
_PLAIN_NUMBERS = "Write a number with a decimal point, and with no comma, space or unit in it."
_EXPECTED = {
    "float": "a number",
    "int": "a whole number",
    "bool": "true or false",
    "string": "text",
    "path": "a file's path",
    "tuple": "a list in square brackets",
    "list": "a list",
    "dict": "a mapping of `key: value`",
    "model": "a mapping of `key: value`",
}


def problem(message: str, *place: str | int) -> PydanticCustomError:
    """An error for a validator to raise. `place` leads from the value being validated to the key at fault."""
    return PydanticCustomError("problem", "{message}", {"message": message, "place": place})


class Spec(BaseModel):
    """Immutable and strict: unknown keys, infinities and truth values given as numbers are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            place, message = explain(error)
            name = self.model_config.get("title") or type(self).__name__
            raise InputError(f"{dotted((name, *place))}: {message}") from None

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]  # nested models keep their whole error path

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in values:
                if key not in keys:
                    raise problem(_key_fault(key) or f"unknown key. {suggest(key, keys)}", key)
        return values

    @field_validator("*", mode="before")
    @classmethod
    def _plain_values(cls, value: Any, info: Any) -> Any:
        field = cls.model_fields[info.field_name]
        if hasattr(value, "tolist"):
            value = value.tolist()
        if value is None or (isinstance(value, str) and not value):
            if field.default in ([], {}):  # as when every entry has been commented out
                return field.get_default()
            if value is not None:
                raise problem("has no value. Give one, or remove the key.")
        items = value if isinstance(value, list | tuple) else [value]
        if field.annotation not in (bool, bool | None, Any) and any(isinstance(item, bool) for item in items):
            raise problem("should not be true or false.")
        if (
            field.annotation in (int, int | None)
            and isinstance(value, str)
            and re.fullmatch(r"[\d.]+[eE]\+?\d+", value)
        ):
            return float(value)
        return value

    @field_validator("*", mode="after")
    @classmethod
    def _within_range(cls, value: Any) -> Any:
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
        for item in items:
            if isinstance(item, float) and item and not SMALLEST <= abs(item) <= LARGEST:
                raise problem(f"has {item:g}, past the limits of {SMALLEST:g} and {LARGEST:g}. Check its units.")
        return value


class Aside:
    """Something noted beside a `Spec` that is no part of it: comparisons, deep copies and pickles leave it out."""

    value: Any = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Aside)

    def __reduce__(self) -> tuple[Any, ...]:
        return Aside, ()


def _key_fault(key: object) -> str | None:
    """Why a key is there, if it is the remains of a slip inside curly brackets."""
    if isinstance(key, str) and ":" in key:
        return "needs a space after the colon."
    if isinstance(key, str) and re.fullmatch(r"\d+([eE][-+]?\d+)?", key):
        return f"follows a decimal comma, or one between thousands. {_PLAIN_NUMBERS}"
    return None


def spelled(word: object, names: Iterable[str]) -> str | None:
    """The name that a word is, but for letter case, spaces, hyphens and underscores."""
    bare = re.sub("[-_ ]", "", str(word).lower())
    return next((name for name in names if re.sub("[-_ ]", "", name.lower()) == bare), None)


def by_type(choices: Mapping[str, type[BaseModel]], what: str, others: Iterable[str] = ()) -> Callable[[Any], Any]:
    """A validator that builds the model which a mapping's `type` key names. `others` are offered in errors too."""

    def build(value: Any) -> Any:
        if isinstance(value, tuple(choices.values())):
            return value
        if not isinstance(value, Mapping):
            raise problem(f"should be a mapping, as in {{type: ...}}, but is {value!r:.40}. {suggest('', choices)}")
        if "type" not in value:
            for key in filter(_key_fault, value):
                raise problem(str(_key_fault(key)), key)
            raise problem(f"has no `type` key. Add one. {suggest('', choices)}")
        if (name := spelled(value["type"], choices)) is None:
            offer = suggest(value["type"], [*choices, *others])
            raise problem(f"unknown {what} type {value['type']!r:.40}. {offer}", "type")
        return choices[name].model_validate({**value, "type": name})

    return build


def explain(error: ValidationError) -> tuple[Place, str]:
    """The place and wording of the first fault."""
    faults = error.errors(include_url=False)
    return _explained(faults[0], faults)


def _explained(fault: ErrorDetails, faults: list[ErrorDetails]) -> tuple[Place, str]:
    place = fault["loc"]
    if fault["type"] == "missing" and place and isinstance(place[-1], int):
        lacking = sum(other["type"] == "missing" and other["loc"][:-1] == place[:-1] for other in faults)
        return place[:-1], f"should have {place[-1] + lacking} numbers, but is {fault['input']!r:.60}."
    return (*place, *fault.get("ctx", {}).get("place", ())), _wording(fault)


def dotted(place: Place) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place).lstrip(".")


def _wording(details: ErrorDetails) -> str:
    kind, given, context = details["type"], details["input"], details.get("ctx", {})
    if kind == "problem":
        return details["msg"]
    if kind == "missing":
        return "is missing. Add it."
    if kind == "value_error":
        return str(context["error"])
    if kind == "too_short" and not given:
        return "is empty. Add at least one entry."
    if kind == "too_long" and context["field_type"] == "Tuple":
        comma = "If one has a decimal comma, write a point."
        return f"should have {context['max_length']} numbers, but is {given!r:.60}. {comma}"
    if kind == "too_long":
        return f"has {len(given):,} entries, past the limit of {context['max_length']:,}. Use fewer."
    expected = _EXPECTED.get(re.sub("_(type|parsing|from_float)$", "", kind))
    rule = f"should be {expected}" if expected else details["msg"].removeprefix("Input ")
    message = f"{rule}, but is {given!r:.60}."
    if kind in ("float_parsing", "int_parsing") and re.search(r"\d", str(given)):
        message += f" Is that a decimal comma? {_PLAIN_NUMBERS}" if "," in given else f" {_PLAIN_NUMBERS}"
    return message


def _closest_fault(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError as error:
        faults = error.errors(include_url=False)
        closest = max(faults, key=lambda fault: (len(fault["loc"]), not fault["type"].endswith("_type")))
        place, message = _explained(closest, faults)
        raise problem(message, *place[1:]) from None  # the first key is the name of the union's member


# Annotates a union, so that its error is that of the member which came closest.
Either = WrapValidator(_closest_fault)


def _not_angles(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) == 3:
        raise problem(
            "should be a quaternion w, x, y, z, but has 3 numbers. A turn by θ about z is [cos θ/2, 0, 0, sin θ/2]."
        )
    return value


def _normalised(values: tuple[float, ...]) -> tuple[float, ...]:
    length = math.hypot(*values)
    if length == 0:
        raise problem("should not be all zeros.")
    return values if abs(length - 1) < 1e-12 else tuple(x / length for x in values)


Vector = tuple[float, float, float]
Direction = Annotated[Vector, AfterValidator(_normalised)]
Quaternion = Annotated[tuple[float, float, float, float], BeforeValidator(_not_angles), AfterValidator(_normalised)]
Numbers = Annotated[float | list[float], Either]
# Annotates a path, so that a scene written on Windows finds its files elsewhere.
AnySlashes = BeforeValidator(lambda path: str(path).replace("\\", "/") if isinstance(path, str | PurePath) else path)
