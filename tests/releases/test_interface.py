"""What could be written for pliant 0.1.0 can still be written: names, arguments, keys and flags are only added."""

import json
from pathlib import Path

import interface
import pytest
from scenery import NEEDS_RSL

RELEASED = json.loads((interface.FILES / "interface.json").read_text(encoding="utf-8"))


def split(parameters):
    """Positional names in order, and every parameter's default: "" if it has none."""
    pairs = [item.partition("=")[::2] for item in parameters]
    end = next((k for k, (name, _) in enumerate(pairs) if name.startswith("*")), len(pairs))
    return [name for name, _ in pairs[:end]], {name: default for name, default in pairs if name != "*"}


def takes_every_call(new, old):
    (new_order, new), (old_order, old) = split(new), split(old)
    order_kept = new_order == old_order if "*args" in old else new_order[: len(old_order)] == old_order
    defaults_kept = all(name in new and default in ("", new[name]) for name, default in old.items())
    return order_kept and defaults_kept and all(new[name] or name[0] == "*" for name in new.keys() - old.keys())


def broken(today, released):
    """Each promise that is not kept, with what was and what is."""

    def kept(name, old, new):
        if name.endswith("()"):
            return takes_every_call(new, old)
        return set(old) <= set(new) if name.endswith("[]") else old is None or old == new

    return [
        f"{name}: was {old}, is {today.get(name, 'gone')}"
        for name, old in released.items()
        if name not in today or not kept(name, old, today[name])
    ]


@pytest.mark.parametrize(
    "section", [pytest.param(name, marks=NEEDS_RSL if name in ("modules", "scripts") else ()) for name in RELEASED]
)
def test_the_released_interface_is_kept(section):
    today = json.loads(json.dumps(interface.sections(Path(__file__).parents[2])[section]()))
    faults = broken(today, RELEASED[section])
    assert RELEASED[section] and not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("parameters", "allowed"),
    [
        ("a b=1 * c=2", True),
        ("a=0 b=1 d=3 * e=4 c=2 **keywords", True),
        ("a b=1 c=2", True),
        ("a d=3 b=1 * c=2", False),
        ("a * b=1 c=2", False),
        ("z b=1 * c=2", False),
        ("a b=5 * c=2", False),
        ("a b * c=2", False),
        ("a b=1", False),
        ("a b=1 * c=2 d", False),
    ],
)
def test_only_additions_pass_for_compatible(parameters, allowed):
    assert (not broken({"f()": parameters.split()}, {"f()": ["a", "b=1", "*", "c=2"]})) == allowed
