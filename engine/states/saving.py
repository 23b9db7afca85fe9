"""Turns a batch's rows into a `State`'s named arrays, and back. Names outlast changes to the solver's layouts."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from pydantic import ValidationError

from pliant._errors import InputError
from pliant._schema import Place, dotted
from pliant.engine.entities.robots import Robot
from pliant.engine.entities.soft_bodies import SoftBody
from pliant.engine.scene import Scene
from pliant.engine.states.state import State
from pliant.engine.tensors.values import Columns, Envs, selection
from pliant.solvers.model.features import PARTICLE

if TYPE_CHECKING:
    from pliant.engine.simulation import Simulation

_MAY_DIFFER = ("duration", "script", "randomize", "camera")  # and colours


class Saver:
    def __init__(self, simulation: "Simulation") -> None:
        self._batch, self._scene = simulation._batch, simulation.scene.to_dict()
        self._robots = {name: simulation[name] for name in simulation if isinstance(simulation[name], Robot)}
        features = self._batch.features
        self._state = {f"state/{key}": Columns.of(features.state, key) for key in features.state.shapes}
        self._settings = {
            f"settings/{key}": Columns.of(features.settings, key)
            for key in features.settings.shapes
            if key != "material"
        }
        for name in simulation:
            if isinstance(body := simulation[name], SoftBody):
                for key in PARTICLE.shapes:
                    self._state[f"particles/{name}/{key}"] = self._batch.particle_columns(body._index, key)
                self._settings |= {f"material/{name}/{key}": columns for key, columns in body._parameters.items()}

    def save(self, envs: Envs) -> State:
        chosen, arrays = selection(envs, self._batch.n_envs), dict[str, torch.Tensor]()
        for rows, named in ((self._batch.state, self._state), (self._batch.settings, self._settings)):
            rows = rows.detach() if chosen is None else rows.detach()[chosen]
            arrays |= {name: columns.read(rows) for name, columns in named.items() if 0 not in columns.shape}
        return State(self._scene, arrays)

    def restore(self, state: State, envs: Envs) -> None:
        batch, foreign = self._batch, checked_state(state).scene is not self._scene
        if foreign:
            check_same_scene(state, self._scene)
            self._check_arrays(state)
        chosen = selection(envs, batch.n_envs)
        if state.n_envs not in (1, batch.n_envs):
            count = batch.n_envs if chosen is None else int(chosen.sum()) if chosen.dtype == torch.bool else len(chosen)
            if state.n_envs != count:
                raise InputError(
                    f"{state.source}: holds {state.n_envs} environments, which do not fit {count}. "
                    f"Choose {state.n_envs} with envs=, or save just one to copy it into all."
                )
        # What an older file lacks keeps its starting value.
        rows = [initial.detach().repeat(state.n_envs, 1) for initial in (batch.initial_state, batch.initial_settings)]
        for part, named in zip(rows, (self._state, self._settings), strict=True):
            for name in named.keys() & state.arrays.keys():
                named[name].write(part, state.arrays[name].to(part), None, name)
        if chosen is None:
            batch.detach()
        batch.write_rows(rows[0], rows[1], chosen)
        for robot in self._robots.values() if foreign else ():
            for key, known in robot._has_gain.items():
                known |= (batch.features.settings.view(rows[1], key) > 0).any(0).cpu().numpy()[robot._dofs]

    def _check_arrays(self, state: State) -> None:
        named = self._state | self._settings
        for name, array in state.arrays.items():
            if name not in named:
                raise InputError(f"{state.source}: holds {name!r}, which this pliant does not know. Upgrade pliant.")
            if array.shape[1:] != named[name].shape:
                raise InputError(
                    f"{state.source}: is from another scene: {name} has shape {tuple(array.shape[1:])} there and "
                    f"{named[name].shape} here. Has a mesh or robot file changed?"
                )


def checked_state(state: object) -> State:
    if not isinstance(state, State):
        raise InputError(f"restore takes a State, but got {state!r:.60}. For a file, use pliant.State.read(path).")
    return state


def check_same_scene(state: State, scene: dict[str, Any]) -> None:
    """Refuses a state whose scene differs from `scene` in anything that the state depends on."""
    try:  # fills in keys that were added after the file was written
        theirs = Scene.model_validate(state.scene).to_dict()
    except ValidationError:
        theirs = state.scene
    for place, there, here in _differences(_physics(theirs), _physics(scene), ()):
        raise InputError(
            f"{state.source}: is from another scene: {dotted(place)} is {there!r:.80} there and {here!r:.80} here. "
            "Build the scene that made it, which `State.scene` holds."
        )


def _physics(scene: dict[str, Any]) -> dict[str, Any]:
    entities = {name: {**entity, "color": None} for name, entity in scene["entities"].items()}
    rest = {key: value for key, value in scene.items() if key not in _MAY_DIFFER}
    return {"the list of entities": list(entities), **rest, "entities": entities}


def _differences(a: Any, b: Any, place: Place) -> Iterator[tuple[Place, Any, Any]]:
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            yield from _differences(a.get(key), b.get(key), (*place, key))
    elif a != b:
        yield place, a, b
