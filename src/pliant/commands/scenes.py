"""`pliant check`, `scenes`, `schema` and `info`."""

import json
import os
import platform
from importlib import metadata
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pliant
from pliant import scenes as built_in
from pliant._errors import InputError, suggest

if TYPE_CHECKING:
    from pliant.engine.scene import Scene

SceneArgument = Annotated[str, typer.Argument(metavar="SCENE", help="A YAML file, or a built-in scene's name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]


def open_scene(name: str) -> "Scene":
    if os.path.isfile(name):
        return pliant.Scene.load(name)
    if name not in built_in.names():
        raise InputError(f"{name}: is neither a file nor a built-in scene. {suggest(name, built_in.names())}")
    return built_in.load(name)


def report(result: dict[str, Any], as_json: bool) -> None:
    print(json.dumps(result) if as_json else "\n".join(f"{key}: {value}" for key, value in result.items()))


def check(scene: SceneArgument, as_json: AsJson = False) -> None:
    """Validate a scene, with its meshes and robots, without compiling anything.

    Only a run checks the memory, and whether the joints reach a robot's start.
    """
    loaded = open_scene(scene)
    entities = {name: entity.type for name, entity in loaded.entities.items()}
    if as_json:
        report({"scene": scene, "valid": True, "steps": loaded.steps, "entities": entities}, as_json)
    else:
        print(f"{scene} is valid: {loaded.steps} steps of {', '.join(f'{n} ({kind})' for n, kind in entities.items())}")


def scenes(as_json: AsJson = False) -> None:
    """List the built-in scenes."""
    report({name: built_in.describe(name) for name in built_in.names()}, as_json)


def schema(as_json: AsJson = True) -> None:
    """Print the JSON Schema of scene files."""
    from pliant.engine.description.json_schema import scene_schema

    print(json.dumps(scene_schema(), indent=2))


def info(device: Device = "auto", as_json: AsJson = False) -> None:
    """Show the device and the versions in use."""
    from pliant.solvers.runtime.device import runtime

    pliant.init(device)
    versions = {"pliant": pliant.__version__, "python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in ("taichi", "torch", "numpy")}
    report({"device": runtime().device.type, "device_name": runtime().name, **versions}, as_json)
