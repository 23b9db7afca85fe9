"""Turns a batch's rows into a `State`, and back."""

import torch

from pliant._errors import InputError
from pliant.engine.description.scene import SceneDescription
from pliant.engine.entities.batch import Batch
from pliant.engine.entities.rigid_bodies import RigidBody
from pliant.engine.entities.robots import Robot
from pliant.engine.entities.soft_bodies import SoftBody
from pliant.engine.states.format import OPTIONAL_FIELDS, arrays_of
from pliant.engine.states.same_scene import check_same_scene, checked_state, without_other_sensors
from pliant.engine.states.state import State
from pliant.engine.tensors.columns import Columns
from pliant.engine.tensors.inputs import Envs, selection
from pliant.solvers.model.records import Mode


class Saver:
    def __init__(
        self, scene: SceneDescription, batch: Batch, entities: dict[str, object], sensed: dict[str, Columns]
    ) -> None:
        self._batch, self._scene, self._plain_scene = batch, scene, scene.to_dict()
        self._rigid_bodies = [entity for entity in entities.values() if isinstance(entity, RigidBody)]
        self._robots = [entity for entity in entities.values() if isinstance(entity, Robot)]
        bodies = {name: entity for name, entity in entities.items() if isinstance(entity, SoftBody)}
        self._state, self._settings = arrays_of(batch, bodies)
        self._state |= sensed

    def save(self, envs: Envs) -> State:
        chosen, arrays = selection(envs, self._batch.n_envs, repeats=True), dict[str, torch.Tensor]()
        for rows, named in ((self._batch.state, self._state), (self._batch.settings, self._settings)):
            rows = rows.detach() if chosen is None else rows.detach()[chosen]
            arrays |= {name: array.read(rows) for name, array in named.items() if 0 not in array.shape}
        return State(self._plain_scene, arrays)

    def restore(self, state: State, envs: Envs) -> None:
        batch, foreign = self._batch, checked_state(state).scene is not self._plain_scene
        if foreign:
            other_laws = check_same_scene(state, self._scene)
            state = without_other_sensors(state, self._scene, self._state.keys())
            self._check_arrays(state, other_laws)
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
        if "settings/actuated" not in state.arrays:  # older files have a force of 0 for a joint without a command
            mode, command = (batch.packing.settings.view(rows[1], f"dofs.{name}") for name in ("mode", "command"))
            mode.masked_fill_((mode == Mode.FORCE) & (command == 0) & bool(batch.model.actuators), Mode.NONE)
        batch.restore(rows[0], rows[1], chosen)
        if foreign:
            actuated, pushed = (
                batch.packing.settings.view(rows[1], n).any() for n in ("actuators.on", "links.external")
            )
            batch.enable(bool(actuated), bool(pushed))
            for body in self._rigid_bodies:
                body._allow_for(body._scale.read(rows[1]))
            for robot in self._robots:
                robot._note_gains(rows[1])

    def _check_arrays(self, state: State, other_laws: list[str]) -> None:
        """`other_laws` names the bodies whose preset has changed its law, and so may have lost parameters or fields."""
        named, outdated = self._state | self._settings, tuple(f"material/{name}/" for name in other_laws)
        optional = tuple(f"/{field}" for field in OPTIONAL_FIELDS if other_laws or field == "_rest")
        for name, array in state.arrays.items():
            if name not in named and not name.startswith(outdated) and not name.endswith(optional):
                raise InputError(
                    f"{state.source}: holds {name!r}, which this pliant does not know. Upgrade pliant; or, if a law "
                    "of your own has lost that field, give it back."
                )
            if name in named and array.shape[1:] != named[name].shape:
                raise InputError(
                    f"{state.source}: is from another scene: {name} has shape {tuple(array.shape[1:])} there and "
                    f"{named[name].shape} here. Has a mesh or robot file changed?"
                )
