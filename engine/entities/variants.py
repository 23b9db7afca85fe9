"""The shapes that a soft body may have, and which one each environment has."""

import numpy as np
import torch

from pliant._errors import InputError
from pliant.engine.entities.batch import Batch
from pliant.engine.tensors.columns import Columns
from pliant.engine.tensors.inputs import Envs, Values, as_mask, as_tensor, on_host


class Variants:
    """`starts` has the fields in which they differ at the start, each of shape (variants, N, …)."""

    def __init__(self, name: str, batch: Batch, index: int, starts: dict[str, np.ndarray]) -> None:
        self._name, self._batch, body = name, batch, batch.model.bodies[index]
        self.starts = {key: as_tensor(rows, key) for key, rows in starts.items()}
        self._fields = {key: batch.particle_columns(index, key) for key in batch.packing.particles[index].shapes}
        self._choice = Columns.of(batch.packing.settings, "bodies.variant", index)
        records = batch.model.variants[body.first_variant :][: body.variants]
        self._volumes = as_tensor([record.volume for record in records], "volume")

    @property
    def chosen(self) -> torch.Tensor:
        """Shape (E,). A number out of range, which a GPU was given unseen, fails its environment at the next step."""
        return self._choice.read(self._batch.settings.detach()).long().clamp(0, len(self._volumes) - 1)

    @property
    def volumes(self) -> torch.Tensor:
        """Of a particle [m³], shape (E,)."""
        return self._volumes[self.chosen]

    def restart_as(self, k: Values, envs: Envs) -> None:
        if (numbers := on_host(k, "k")) is not None and not np.isin(numbers, range(count := len(self._volumes))).all():
            raise InputError(f"k should be whole numbers from 0 to {count - 1}, for {self._name!r}, but is {k!r:.60}.")
        self.choose(k, envs)
        for key in [key for key in self._fields if key not in self.starts]:
            self._write(key, self._fields[key].read(self._batch.initial_state), envs)

    def choose(self, k: Values, envs: Envs) -> None:
        """For environments that have just been reset."""
        self._batch.write_settings(self._choice, self._batch.detached(k, "k"), envs, "k", lasting=True)
        self.place(envs)

    def place(self, envs: Envs) -> None:
        """A reset gives every environment the first variant's particles. This gives each its own."""
        chosen = self.chosen
        for key, rows in self.starts.items():
            self._write(key, rows[chosen], envs)

    def _write(self, key: str, rows: torch.Tensor, envs: Envs) -> None:
        mask = None if envs is None else as_mask(envs, self._batch.n_envs)
        self._batch.write_state(self._fields[key], rows, mask, key, particles=True)
