"""What `sim[name]` gives for a cloth or a cable. They read and write as a soft body does; N is their vertices."""

from functools import cached_property

import numpy as np
import torch

from pliant.engine.assembly.assembly import PlannedPiece
from pliant.engine.autodiff.recompute import recomputed
from pliant.engine.entities.batch import Batch
from pliant.engine.entities.soft_bodies import SoftBody
from pliant.engine.geometry.frames import directors
from pliant.engine.surfaces.looks import Look, look_of_piece
from pliant.engine.tensors.columns import Columns
from pliant.engine.tensors.inputs import Envs, Values, as_mask
from pliant.materials.cloth import Fabric, Thin
from pliant.solvers.runtime.autograd import outlasting_inference, recording


class ThinBody(SoftBody):
    def __init__(self, name: str, batch: Batch, plan: PlannedPiece, material: Thin) -> None:
        self.name, self._batch, self._thin, self._plan = name, batch, material, plan
        self._piece, self._arrays = batch.model.pieces[plan.index], batch.model.cloth.arrays
        self._vertices = slice(self._piece.first, self._piece.last + 1)
        self._elements = (numbers := self._arrays["renumbered"])[self._arrays["element_piece"][numbers] == plan.index]
        self._parameters = {
            key: Columns.of(batch.packing.settings, "pieces.parameters", (plan.index, k))
            for k, key in enumerate(material.parameters())
        }
        self._material, self._activation = material, Columns.at([])  # type: ignore[assignment]
        rows = batch.packing.cloth_indices
        places = {"x": rows("x")[self._vertices], "v": rows("motion")[self._vertices, :3]}
        places |= {"_slack": rows("slack")[self._vertices, :3], "_tension": rows("tension")[self._elements]}
        places["_anchor"] = rows("anchor")[self._vertices]
        if self._piece.radius:
            places |= {
                "_spin": rows("motion")[self._vertices, 3],
                "_twist_slack": rows("slack")[self._vertices, 3],
            }
            places["_director"] = rows("director")[self._vertices][:-1]
        self._fields = {key: Columns.at(indices) for key, indices in places.items()}

    @property
    def n_particles(self) -> int:
        return len(self._plan.local)

    @property
    def spacing(self) -> float:
        """The typical length of an edge at rest [m]."""
        return self._piece.spacing

    @property
    def active(self) -> torch.Tensor:
        return self._batch.state.new_ones(self._batch.n_envs, self.n_particles, dtype=torch.bool)

    @property
    def masses(self) -> torch.Tensor:
        density = self._parameters["density" if self._piece.radius else "area_density"].read(self._batch.settings)
        return recomputed(lambda rho: rho[:, None] * self._measure, density)

    @property
    def center_of_mass(self) -> torch.Tensor:
        return recomputed(lambda x: (x * self._measure[:, None]).sum(1) / self._measure.sum(), self.positions)

    @property
    def stress(self) -> torch.Tensor:
        """From the last substep's tensions, over the whole section [Pa]: shape (E, N, 3, 3)."""
        corners = self._constant(self._arrays["corner"][self._elements] - self._piece.first)
        starts, ends, x = corners.flatten(), corners.roll(-1, 1).flatten(), self.positions
        edges, tensions = x[:, ends] - x[:, starts], self._fields["_tension"].read(self._batch.state).flatten(1)
        directions = torch.nn.functional.normalize(edges, dim=-1)
        halves = (edges * tensions[..., None] / 2)[..., None] * directions[..., None, :]
        virial = x.new_zeros(*x.shape, 3).index_add(1, starts, halves).index_add(1, ends, halves)
        depth = 1.0 if self._piece.radius else self.material["thickness"][:, None]
        return virial / (self._measure * depth)[..., None, None]

    @property
    def carried(self) -> dict[str, torch.Tensor]:
        return {}

    def set_positions(self, x: Values, envs: Envs = None) -> None:
        """Pins hold their vertices where they are put."""
        super().set_positions(x, envs)
        self._batch.write_state(self._fields["_anchor"], 0.0, envs, "x", particles=True)

    def set_velocities(self, v: Values, envs: Envs = None) -> None:
        self._batch.write_state(self._fields["v"], v, envs, "v", particles=True)

    def _anchor(self, poses: list[np.ndarray]) -> None:
        """Ties each pinned vertex to where it starts on its link, for the links' `poses`, each of shape (4, 4)."""
        pins, x = self._arrays["pin"][self._vertices], self._arrays["x"][self._vertices]
        anchors = np.pad(x, ((0, 0), (0, 1)), constant_values=1.0) * (pins >= 0)[:, None]
        for pin in np.unique(pins[pins >= 0]):
            anchors[pins == pin] = anchors[pins == pin] @ np.linalg.inv(poses[self._batch.model.shapes[pin].link]).T
        self._batch.write_state(self._fields["_anchor"], anchors, None, "x", particles=True)

    def _check_stable(self, settings: torch.Tensor) -> None:
        """Any material is: it steps implicitly."""

    @cached_property
    def _look(self) -> Look:
        return look_of_piece(self._assembly, self.name, self._plan, self._piece.radius)

    @cached_property
    def _measure(self) -> torch.Tensor:
        return self._constant(self._arrays["measure"][self._vertices])

    @outlasting_inference
    def _constant(self, array: np.ndarray) -> torch.Tensor:
        state = self._batch.state
        return torch.tensor(array, dtype=state.dtype if array.dtype.kind == "f" else torch.long, device=state.device)


class Cloth(ThinBody):
    @property
    def faces(self) -> torch.Tensor:
        """The three vertices of each triangle: shape (F, 3)."""
        return self._constant(self._plan.faces)

    @property
    def thickness(self) -> float:
        """As the scene gives it [m]. `material` has each environment's."""
        assert isinstance(self._thin, Fabric)
        return self._thin.thickness


class Cable(ThinBody):
    @property
    def segments(self) -> torch.Tensor:
        """The two vertices of each: shape (N − 1, 2)."""
        return self._constant(self._plan.faces)

    @property
    def radius(self) -> float:
        return self._piece.radius

    @property
    def directors(self) -> torch.Tensor:
        """For each segment, a unit vector that is square to it and turns with its material: shape (E, N − 1, 3)."""
        return self._fields["_director"].read(self._batch.state)

    def set_positions(self, x: Values, envs: Envs = None) -> None:
        """The cable is laid there without twist."""
        super().set_positions(x, envs)
        batch, rest_bend = self._batch, self._arrays["rest_bend"][self._elements][1:]
        bend, mask = self._constant(rest_bend) if rest_bend.any() else None, as_mask(envs, batch.n_envs)
        with recording():  # a write under no_grad must not cut the other environments off from their gradients
            laid = recomputed(lambda points: directors(points, bend), self.positions)
            batch.write_state(self._fields["_director"], laid, mask, "x", particles=True)
