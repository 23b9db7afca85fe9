"""Finds joints or actuators by name or index, for scripts and setters alike. `kind` is "joint" or "actuator"."""

from collections.abc import Sequence

from pliant._errors import InputError, suggest


def indices_of(chosen: Sequence[str | int] | None, names: list[str], kind: str, robot: str) -> list[int]:
    """None stands for all."""

    def index(item: str | int) -> int:
        if item in names:
            return names.index(str(item))
        if not isinstance(item, str) and -len(names) <= item < len(names):
            return int(item) % len(names)
        raise InputError(f"{robot!r} has no {kind} {item!r}. {suggest(item, names)}")

    indices = list(range(len(names))) if chosen is None else [index(item) for item in chosen]
    if len(set(indices)) < len(indices):
        raise InputError(f"{kind}s names the {kind} {names[max(indices, key=indices.count)]!r} twice. Keep one.")
    return indices
