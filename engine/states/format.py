"""The arrays of a state, version 1. Their names and meanings stay, whatever becomes of the solver's layouts.

An array may be added, if a file without it is right to keep its starting value. Any other change needs a new version.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch

from pliant.engine.entities.batch import Batch
from pliant.engine.entities.cloth import ThinBody
from pliant.engine.entities.soft_bodies import SoftBody
from pliant.engine.tensors.columns import Columns

# By the name in the format: the solver's array.
_EVOLVING = {
    "state/steps": "steps",
    "state/failure": "failure",
    "state/starved": "starved",
    "state/last_substep": "last_substep",
    "state/q": "q",
    "state/qd": "qd",
    "state/offset": "offset",
    "state/reaction": "reaction",
    "state/used": "used",
    "state/freed": "freed",
    "state/owed": "owed",
    "state/emitted": "emitted",
    "state/cursor": "cursor",
    "state/act": "act",
    "state/actuator_force": "actuator_force",
}
_SETTINGS = {
    "settings/mode": "dofs.mode",
    "settings/command": "dofs.command",
    "settings/activation": "muscles.activation",
    "settings/emitting": "emitters.emitting",
    "settings/nozzle_position": "emitters.position",
    "settings/nozzle_direction": "emitters.direction",
    "settings/nozzle_speed": "emitters.speed",
    "settings/gravity": "world.gravity",
    "settings/kp": "dofs.kp",
    "settings/kv": "dofs.kv",
    "settings/force_range": "dofs.force_range",
    "settings/friction": "owners.friction",
    "settings/mass": "links.mass",
    "settings/scale": "links.scale",
    "settings/mass_by_density": "links.by_density",
    "settings/variant": "bodies.variant",
    "settings/camera_shift": "world.camera_shift",
    "settings/external_force": "links.external",
    "settings/ctrl": "actuators.ctrl",
    "settings/actuated": "actuators.on",
}
# Every body has these in the format: the solver's field, and the value of one that a body does not store.
_PARTICLES = {
    "x": ("x", 0),
    "v": ("v", 0),
    "C": ("C", 0),
    "F": ("F", 0),
    "history": ("history", 0),
    "active": ("active", 1),
}
# Only in scenes whose materials need them.
OPTIONAL_FIELDS = ("_spring", "_residual", "_looseness", "_flowing", "_rest", "_pushed", "_drawn")


class Array(Protocol):
    """How one array of the format is taken from a batch's rows, and put back. `Columns` is the plain way."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self, rows: torch.Tensor) -> torch.Tensor: ...

    def write(self, rows: torch.Tensor, value: torch.Tensor, envs: None, what: str) -> None: ...


@dataclass(frozen=True)
class _Unstored:
    """A field that is the same for all of a body's particles, always."""

    shape: tuple[int, ...]
    value: float

    def read(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.new_full((len(rows), *self.shape), self.value)

    def write(self, rows: torch.Tensor, value: torch.Tensor, envs: None, what: str) -> None:
        pass


@dataclass(frozen=True)
class _VolumeAsF:
    """A liquid stores its volume ratio J alone. The format has F = diag(J, 1, 1)."""

    volume: Columns

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.volume.shape, 3, 3

    def read(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.diag_embed(torch.nn.functional.pad(self.volume.read(rows)[..., None], (0, 2), value=1.0))

    def write(self, rows: torch.Tensor, value: torch.Tensor, envs: None, what: str) -> None:
        first, second, third = value.unbind(-2)
        self.volume.write(rows, (first * torch.cross(second, third, dim=-1)).sum(-1), envs, what)


def arrays_of(batch: Batch, bodies: dict[str, SoftBody]) -> tuple[dict[str, Array], dict[str, Array]]:
    """Those in the rows of the state, and those in the rows of the settings."""
    evolving: dict[str, Array] = {key: Columns.of(batch.packing.state, name) for key, name in _EVOLVING.items()}
    settings: dict[str, Array] = {key: Columns.of(batch.packing.settings, name) for key, name in _SETTINGS.items()}
    for name, body in bodies.items():
        own = body._fields.items() if isinstance(body, ThinBody) else _of_particles(batch, body)
        evolving |= {f"particles/{name}/{key}": array for key, array in own}
        settings |= {f"material/{name}/{key}": columns for key, columns in body._parameters.items()}
    return evolving, settings


def _of_particles(batch: Batch, body: SoftBody) -> Iterator[tuple[str, Array]]:
    stored = batch.packing.particles[body._index].shapes
    for key, (field, value) in (_PARTICLES | {name: (name, 0) for name in body._material.carries}).items():
        if field in stored:
            yield key, body._field(field)
        else:
            yield key, _VolumeAsF(body._field("J")) if key == "F" else _Unstored((body.n_particles,), value)
    yield from ((name, body._field(name)) for name in OPTIONAL_FIELDS if name in stored)
