"""Decides whether a state belongs to a scene."""

import warnings
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from pliant._errors import InputError
from pliant._schema import Place, dotted
from pliant.engine.description.entities import left_to_preset
from pliant.engine.description.scene import SceneDescription
from pliant.engine.states.state import State

_MAY_DIFFER = ("duration", "script", "randomize", "camera", "sensors")  # and colours, and the domain's `sleep`


def checked_state(state: object) -> State:
    if not isinstance(state, State):
        raise InputError(f"restore takes a State, but got {state!r:.60}. For a file, use pliant.State.read(path).")
    return state


def check_same_scene(state: State, scene: SceneDescription) -> list[str]:
    """Refuses a state whose scene differs in anything that the state depends on, unless a preset has changed.

    Returns the names of the entities whose preset now has another law.
    """
    try:  # fills in keys that were added after the file was written
        theirs = SceneDescription.model_validate(state.scene).to_dict()
    except ValidationError:
        theirs = state.scene
    changed: dict[Place, str] = {}
    for place, there, here in _differences(_physics(theirs), _physics(scene.to_dict()), ()):
        if place[::2] == ("entities", "file_friction") and here:
            continue  # an older file always gives a friction, and the state holds it
        changed[place] = f"{dotted(place)} is {there!r:.80} there and {here!r:.80} here"
        in_material = len(place) == 4 and place[0] == "entities" and place[2] == "material"
        if not (in_material and left_to_preset(scene.entities[str(place[1])], str(place[3]))):
            raise InputError(
                f"{state.source}: is from another scene: {changed[place]}. "
                "Build the scene that made it, which `State.scene` holds."
            )
    for difference in list(changed.values())[:1]:
        message = f"{state.source}: was saved with another preset: {difference}. It keeps its own parameters."
        warnings.warn(message, stacklevel=4)
    return [str(place[1]) for place in changed if place[3] == "type"]


def without_other_sensors(state: State, scene: SceneDescription, kept: Collection[str]) -> State:
    """Drops the readings of sensors that have since been changed or removed. The scene's own arrays are `kept`."""
    theirs, ours = state.scene.get("sensors", {}), scene.to_dict()["sensors"]
    changed = tuple(f"sensors/{name}/" for name in theirs | ours if theirs.get(name) != ours.get(name))
    dropped = {name for name in state.arrays if name.startswith(changed if name in kept else "sensors/")}
    return replace(state, arrays={name: array for name, array in state.arrays.items() if name not in dropped})


def _physics(scene: dict[str, Any]) -> dict[str, Any]:
    entities = {name: {**entity, "color": None} for name, entity in scene["entities"].items()}
    rest = {key: value for key, value in scene.items() if key not in _MAY_DIFFER}
    if rest.get("domain"):
        rest["domain"] = {**rest["domain"], "sleep": None}
    return {"the list of entities": list(entities), **rest, "entities": entities}


def _differences(a: Any, b: Any, place: Place) -> Iterator[tuple[Place, Any, Any]]:
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            yield from _differences(a.get(key), b.get(key), (*place, key))
    elif a != b:
        yield place, a, b
