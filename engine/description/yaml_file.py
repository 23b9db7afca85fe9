"""Reads YAML strictly, and points errors at a file, a line and a key."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from pliant._errors import InputError
from pliant._files import PathLike, read_text
from pliant._schema import Place, dotted, explain

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 500_000  # after aliases are expanded

# YAML 1.2's scalars. PyYAML's own rules read 1e-4 as text, 010 as 8, 1:30 as 90 and the key `on` as true.
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_REAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_WORDS = {"true": True, "false": False, "null": None, "~": None}
_DECIMAL_COMMA = re.compile(r"(?<![\w.])\d+,\d")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # only its parser is used
_Model = TypeVar("_Model", bound=BaseModel)


@dataclass(frozen=True)
class Source:
    """Where a description came from. `lines` gives the line of each key and list item."""

    name: str
    lines: dict[Place, int] = field(default_factory=dict)
    note: str = ""  # ends every error

    def error(self, place: Place, message: str) -> InputError:
        known = next((place[:n] for n in range(len(place), 0, -1) if place[:n] in self.lines), None)
        line = f", line {self.lines[known]}" if known else ", line 1" if self.lines else ""
        return InputError(f"{self.name}{line}: {dotted(place) + ': ' if place else ''}{message}{self.note}")

    def validate(self, model: type[_Model], data: Any) -> _Model:
        try:
            return model.model_validate(data)
        except ValidationError as error:
            raise self.error(*explain(error)) from None


def load(path: PathLike, model: type[_Model]) -> _Model:
    """Reads a file into a pydantic model."""
    data, source = read(path)
    return source.validate(model, data)


def read(path: PathLike) -> tuple[dict[str, Any], Source]:
    """A file's top-level mapping as plain dicts, lists and scalars, and where each came from."""
    return parse(read_text(path, MAX_BYTES), str(path))


def parse(text: str, name: str) -> tuple[dict[str, Any], Source]:
    source = Source(name, note=_note_on_tabs(text))
    text = text.expandtabs(4).replace("\N{NO-BREAK SPACE}", " ")
    if fence := re.search("^```", text, re.MULTILINE):
        raise InputError(f"{name}, line {_line_at(text, fence)}: is a Markdown code fence. Remove the ``` lines.")
    if control := re.search("[\x00-\x08\x0b-\x1f\x7f]", text):
        where = f"{name}, line {_line_at(text, control)}"
        raise InputError(f"{where}: has the control character {control[0]!r}. Is it a text file? If so, remove that.")
    try:
        data = _Builder(text, source).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        context = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        advice = f"Check the brackets, the indents and the space after each colon.{source.note}"
        raise InputError(f"{name}, line {line}: {error.problem}{context}. {advice}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{name}: is not a text file ({str(error).splitlines()[0]}). Is it the right file?") from None
    if not isinstance(data, dict):
        fault = "is empty" if data is None else "should hold `key: value` lines"
        raise InputError(f"{name}, line 1: {fault}. Is it the right file?")
    return {key: value for key, value in data.items() if not key.startswith("x-")}, source  # they only hold anchors


def _line_at(text: str, match: re.Match[str]) -> int:
    return text.count("\n", 0, match.start()) + 1


def _note_on_tabs(text: str) -> str:
    tab = re.search("^ *\t", text, re.MULTILINE)
    if tab and re.search("^ ", text, re.MULTILINE):
        return f" Line {_line_at(text, tab)} is indented by a tab, read as 4 spaces, and others by spaces."
    return ""


class _Builder:
    """Builds values from parser events, so that no tag constructs an object and no limit is met too late."""

    def __init__(self, text: str, source: Source) -> None:
        self._text, self._source = text, source
        self._events: Iterator[Any] = yaml.parse(text, Loader=_LOADER)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def document(self) -> Any:
        next(self._events)
        if isinstance(next(self._events), yaml.StreamEndEvent):
            return None
        value = self._value(next(self._events), ())
        next(self._events)
        if not isinstance(extra := next(self._events), yaml.StreamEndEvent):
            raise self._error(extra, "a second document starts here. Keep one.")
        return value

    def _error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self._source.name}, line {_line(event)}: {message}")

    def _between(self, first: Any, last: Any) -> str:
        return self._text[first.start_mark.index : last.end_mark.index]

    def _value(self, event: Any, place: Place) -> Any:
        before = self._count
        self._source.lines.setdefault(place, _line(event))
        if len(place) > MAX_DEPTH:
            raise self._error(event, f"is nested deeper than the limit of {MAX_DEPTH}. Flatten it.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"the anchor &{event.anchor} is not defined above. Define it first.")
            value, size = self._anchors[event.anchor]
            self._count += size
        elif event.tag is not None:
            raise self._error(event, f"tags such as {event.tag} are not allowed. Write a plain value.")
        else:
            self._count += 1
            if isinstance(event, yaml.ScalarEvent):
                value = event.value if event.style else _scalar(event.value)
            elif isinstance(event, yaml.SequenceStartEvent):
                value = self._sequence(event, place)
            else:
                value = self._mapping(place)
            if event.anchor:
                self._anchors[event.anchor] = value, self._count - before
        if self._count > MAX_VALUES:
            raise self._error(event, f"expands to more than the limit of {MAX_VALUES:,} values. Use fewer aliases.")
        return value

    def _sequence(self, start: Any, place: Place) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, (*place, len(items))))
        written = self._between(start, event)
        flat = start.flow_style and not any(isinstance(item, dict | list) for item in items)
        if flat and ", " in written and "." not in written and _DECIMAL_COMMA.search(written):
            raise self._error(start, f"{written:.40} may have a decimal comma. Write a point, or a space after it.")
        return items

    def _mapping(self, place: Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key should be plain text.")
            key = event.value
            if key in own:
                first = self._source.lines[(*place, key)]
                raise self._error(event, f"duplicate key {key!r}: it is on line {first} too. Keep one.")
            self._source.lines[(*place, key)] = _line(event)
            value = self._value(next(self._events), (*place, key))
            if key != "<<":
                own[key] = value
                continue
            for parent in value if isinstance(value, list) else [value]:
                if not isinstance(parent, dict):
                    raise self._error(event, "`<<` should merge a mapping, as in `<<: *name`.")
                merged |= {name: item for name, item in parent.items() if name not in merged}
        return merged | own


def _line(event: Any) -> int:
    return event.start_mark.line + 1


def _scalar(text: str) -> Any:
    number = text.replace("\N{MINUS SIGN}", "-")
    if _INTEGER.fullmatch(number):
        return int(number)
    return float(number) if _REAL.fullmatch(number) else _WORDS.get(text.lower(), text)
