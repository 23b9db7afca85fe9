"""Lists pliant's public interface, one entry a name. It reaches everything by public routes, so it runs on any release.

`python tests/releases/interface.py ROOT > interface.json` lists the release that is checked out in ROOT and installed.

| An entry | Holds |
| --- | --- |
| `name()` | Parameters as Python writes them, in order. A class that stands for part of a YAML file has its keys |
| `name[]` | Choices, to which more may be added |
| `name` | A value; or null, if only the name is promised |
"""

import argparse
import dataclasses
import dis
import enum
import gzip
import importlib
import inspect
import itertools
import json
import re
import runpy
import sys
import tempfile
import typing
from pathlib import Path
from unittest import mock

import gymnasium
import pydantic
import typer

import pliant

FILES = Path(__file__).parent / "0.1.0"
MODULES = """pliant pliant.specs pliant.materials pliant.materials.maths pliant.scenes pliant.scenes.tasks
    pliant.scenes.tasks.distributed pliant.scenes.tasks.rsl pliant.scenes.tasks.sb3 pliant.solvers.linalg
    pliant.solvers.molecular.elastic_network pliant.solvers.molecular.neighbors pliant.solvers.molecular.nonbonded
    pliant.solvers.molecular.structure pliant.solvers.molecular.three_body"""
# Their constructors take private things.
MADE_BY_PLIANT = ("pliant.Simulation", "materials.Deformation", "three_body.Result", "structure.Structure")
PROTOCOLS = ("__call__", "__enter__", "__getitem__", "__iter__", "__len__")
Parameter = inspect.Parameter


def plain(value):
    """A default, as JSON would hold it. Of a part of a file, only what differs from that part's own defaults."""
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(mode="json", exclude_defaults=True)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if isinstance(value, bool | int | float | str | dict | None) else str(value)


def written(name, default=Parameter.empty):
    return name if default is Parameter.empty else f"{name}={plain(default)!r}"


def parameters(function):
    found = []
    for p in inspect.signature(function).parameters.values():
        if p.kind is p.KEYWORD_ONLY and not any(item.startswith("*") for item in found):
            found.append("*")
        stars = {p.VAR_POSITIONAL: "*args", p.VAR_KEYWORD: "**keywords"}
        found.append(stars.get(p.kind) or written(p.name + "/" * (p.kind is p.POSITIONAL_ONLY), p.default))
    return [item for item in found if item not in ("self", "self/")]


def parts(annotation):
    yield annotation
    for argument in typing.get_args(annotation):
        yield from parts(argument)


def keys(name, model, exported=()):
    """Those of a part of a file, and of the parts within it that have no public name."""
    found = {f"{name}()": ["*"]}
    for key, field in model.model_fields.items():
        default = Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)
        found[f"{name}()"].append(written(field.alias or key, default))
        for part in parts(field.annotation):
            if typing.get_origin(part) is typing.Literal:
                found[f"{name}.{key}[]"] = list(typing.get_args(part))
            elif isinstance(part, type(pydantic.BaseModel)) and not any(issubclass(kind, part) for kind in exported):
                found |= keys(f"{name}.{key}", part, exported)
    return found


def members(name, kind, instance=None):
    """Those that pliant's own classes define, with the attributes that their methods set."""
    names = set(getattr(instance, "__dict__", ()))
    for base in kind.__mro__:
        if base.__module__.startswith("pliant"):
            names |= {*vars(base), *vars(base).get("__annotations__", ())}
            for method in filter(inspect.isfunction, vars(base).values()):
                steps = itertools.pairwise(dis.get_instructions(inspect.unwrap(method)))
                names |= {b.argval for a, b in steps if b.opname == "STORE_ATTR" and a.argrepr.endswith("self")}
    found = {}
    for member in sorted(names - set(getattr(kind, "model_fields", ()))):
        value = getattr(kind, member, None)
        if member in PROTOCOLS[1:]:
            found[f"{name}.{member}"] = None
        elif member in PROTOCOLS or not member.startswith(("_", "model_")):
            if inspect.isfunction(value) or inspect.ismethod(value):
                found[f"{name}.{member}()"] = parameters(value)
            else:
                found[f"{name}.{member}"] = plain(value) if type(value) in (bool, int, float, tuple) else None
    return found


def a_class(name, kind, exported):
    bases = [base.__name__ for base in kind.__mro__[1:-1] if base in exported or "pliant" not in base.__module__]
    found = {f"{name} is a[]": bases} if bases and not issubclass(kind, pydantic.BaseModel | enum.Enum) else {}
    if issubclass(kind, enum.Enum):
        return {f"{name}.{member.name}": member.value for member in kind}
    if issubclass(kind, pydantic.BaseModel):
        found |= keys(name, kind, exported)
    elif not name.endswith(MADE_BY_PLIANT) and not issubclass(kind, Exception):
        found[f"{name}()"] = parameters(kind)
    if dataclasses.is_dataclass(kind):
        found[f"{name} fields[]"] = [field.name for field in dataclasses.fields(kind) if field.name[0] != "_"]
    elif issubclass(kind, tuple):  # one more would break unpacking
        found[f"{name} fields"] = list(kind._fields)
    return found if name.startswith("pliant.specs.") else found | members(name, kind)  # of those, only the keys


def modules():
    named = {}
    for module in map(importlib.import_module, MODULES.split()):
        named |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    exported, found = list(filter(inspect.isclass, named.values())), {}
    for name, value in named.items():
        if inspect.isclass(value):
            found |= a_class(name, value, exported)
        else:
            found[name] = None
            if callable(value) and parameters(value) != ["*args"]:  # a wrapper's parameters say nothing
                found[f"{name}()"] = parameters(value)
    return found | {
        "built-in scenes[]": list(pliant.scenes.names()),
        "presets[]": list(pliant.materials.PRESETS),
        "laws[]": list(pliant.materials.registry),
    }


def built_things():
    """What has no public class, and is reached through a call."""
    from pliant.solvers.molecular import three_body

    sim, atoms = (pliant.Scene.load(FILES / name).build() for name in ("everything.yaml", "atoms.yaml"))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "old.h5").write_bytes(gzip.decompress((FILES / "everything.h5.gz").read_bytes()))
        with pliant.Recording(Path(folder, "old.h5")) as recording:
            things = {"recording[k]": recording[0]}
    things |= {"sim": sim, "sim of atoms": atoms, "sim[atoms]": atoms["alloy"]}
    things |= {f"sim[{sim.scene.entities[name].type}]": sim[name] for name in ("dough", "tap", "brick", "arm")}
    things |= {"fit runtime": three_body.configure_fit(), "training runtime": three_body.configure_training()}
    found = {}
    for name, thing in things.items():
        found |= members(name, type(thing), thing)
        if isinstance(thing, pliant.Simulation):
            found[f"{name}.info[]"] = list(thing.info())
    return found


def settings_file():
    """Its class has no public name, so it is known by its keys."""
    importlib.import_module("pliant.solvers.molecular.three_body")
    models = [pydantic.BaseModel]
    for model in models:
        models += model.__subclasses__()
    wanted = {"basis", "frame_weights", "training"}
    return keys("three-body settings", next(m for m in models[1:] if wanted <= m.model_fields.keys()))


def tasks():
    importlib.import_module("pliant.scenes.tasks")
    found = {}
    for name in [f"pliant/{task}-v0" for task in ("LiftCube", "ShapeDough", "PourWater", "ScoopSand")]:
        found[f"{name} steps"] = gymnasium.spec(name).max_episode_steps
        for control in ("end_effector", "joint"):
            with gymnasium.make(name, control=control, sensors=["points", "forces"]) as env:
                for key, space in {"action": env.action_space, **env.observation_space}.items():
                    found[f"{name} {control} {key}"] = str(space)
    return found


class Parsing(BaseException):
    """Stops a program as it turns to its arguments, and carries its parser."""


def parser_of(run, target, owner, method):
    def stop(parser, *_, **__):
        raise Parsing(parser)

    with mock.patch.object(owner, method, stop), mock.patch("warnings.formatwarning"):
        try:
            run(target, run_name="__main__")
        except Parsing as stopped:
            return stopped.args[0]


def command_line(name, arguments):
    """From (flags, default, what it takes, choices). An argument without flags goes by position, not by name."""
    found = {f"{name} ()": ["*"]}
    for flags, default, takes, choices in arguments:
        for flag in [f"{flag} {takes}".strip() for flag in flags if flag not in ("-h", "--help")]:
            found[f"{name} ()"].append(written(flag, default))
            found |= {f"{name} {flag}[]": list(choices)} if choices else {}
        if not flags:
            found[f"{name} ()"].insert(found[f"{name} ()"].index("*"), written(takes, default))
    return found


def commands(name="pliant", command=None):
    if command is None:
        app = parser_of(runpy.run_module, "pliant", typer.Typer, "__call__")
        command = typer.main.get_command(app)
    arguments = []
    for p in command.params:
        flags = [flag for flag in p.opts + p.secondary_opts if flag.startswith("-")]
        takes = p.name.upper() if not flags else "" if p.is_flag else "X..." if p.multiple else "X"
        arguments.append((flags, Parameter.empty if p.required else p.default, takes, ()))
    found = command_line(name, arguments)
    for word, inner in getattr(command, "commands", {}).items():
        found |= commands(f"{name} {word}", inner)
    return found


def scripts(root):
    found = {}
    for path in sorted([*root.glob("benches/*.py"), *root.glob("examples/*.py")]):
        name, text = path.relative_to(root).as_posix(), path.read_text(encoding="utf-8")
        if "__main__" not in text:
            continue
        found[name] = None
        if "argparse" in text or "loss_plot" in text:  # any other would run to its end
            with mock.patch.object(sys, "path", [str(path.parent), *sys.path]):
                parser = parser_of(runpy.run_path, str(path), argparse.ArgumentParser, "parse_args")
            arguments = []
            for a in parser._actions:
                many = a.nargs in ("*", "+") or isinstance(a, argparse._AppendAction)
                takes = a.dest.upper() if not a.option_strings else "" if a.nargs == 0 else "X..." if many else "X"
                default = "all" if a.choices and a.default == list(a.choices) else a.default
                arguments.append((a.option_strings, Parameter.empty if a.required else default, takes, a.choices))
            found |= command_line(name, arguments)
    return found


def sections(root):
    """Functions that list a part each."""
    listers = {lister.__name__: lister for lister in (modules, built_things, settings_file, tasks, commands)}
    return listers | {"scripts": lambda: scripts(root)}


def undocumented(name, words):
    """docs/python.md promises the names in `__all__`, and of their members those that the manual mentions."""
    owner, _, member = name.removesuffix("()").rpartition(".")
    is_member = owner and owner not in MODULES.split() and member.isidentifier()
    return is_member and member not in words and not member.isupper() and member not in PROTOCOLS


if __name__ == "__main__":
    pliant.init("cpu")
    root = Path(sys.argv[1])
    pages = [root / "README.md", *root.glob("docs/*.md")]
    code = [code for page in pages for code in re.findall(r"```.*?```|`.*?`", page.read_text("utf-8"), re.DOTALL)]
    words = set(re.findall(r"\w+", " ".join(code + [path.read_text("utf-8") for path in root.glob("examples/*.py")])))
    blocks = []
    for section, lister in sections(root).items():
        entries = lister()
        if section in ("modules", "built_things"):
            entries = {name: value for name, value in entries.items() if not undocumented(name, words)}
        entries = {name: value for name, value in entries.items() if not {f"{name}()", f"{name} ()"} & entries.keys()}
        lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
        blocks.append(f' "{section}": {{\n{lines}\n }}')
    print("{\n" + ",\n".join(blocks) + "\n}")
