"""Lays a model out in memory: its counts, its constants, and where the rows of a batch keep each array."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pliant.solvers.model.cloth_tables import CLOTH_COUNTS, cloth_layouts
from pliant.solvers.model.features import Features
from pliant.solvers.model.groups import group_arrays
from pliant.solvers.model.layout import Placement, padded
from pliant.solvers.model.model import Model
from pliant.solvers.model.records import BLOCK, CHUNK, RECORDS, TILE
from pliant.solvers.model.tables import ARRAYS, MODEL_COLUMNS, layouts, particle_layout


class Packing:
    """`state`, `settings`, `scratch`, `plan` and `notes` place the layouts of `tables`."""

    def __init__(self, model: Model, double: bool, grid: str = "auto") -> None:
        self.pages = _likely_pages(model)  # in the pool of a sparse grid
        features = Features.of(model, double)
        self.lay_out(
            model, features if grid == "auto" else replace(features, sparse=features.soft and grid == "sparse")
        )

    def lay_out(self, model: Model, features: Features) -> None:
        """The features that a simulation may gain as it runs move nothing in the state, the settings or scratch."""
        self.features = features
        self._layouts, self._arrays = layouts(features), _arrays(model, features)
        self.counts = counts = _counts(model, self._arrays)
        extent = model.world.nodes.astype(object)  # Python's integers, which cannot overflow
        owners = counts["fields"] if features.sparse and features.pages_by_field else 1
        blocks = -(-extent // BLOCK)
        counts["blocks"], counts["pages"] = blocks.prod() * owners * features.sparse, self.pages
        counts["columns"] = blocks[:2].prod() * features.sleep
        room = self.pages * BLOCK**3 if features.sparse else extent.prod()
        self.nodes = room * (counts["fields"] // owners) * features.sides  # that a grid has memory for
        counts["dirty_capacity"] = min(self.nodes, 27 * model.particle_slots)
        counts["cell_capacity"] = padded(min(counts["dirty_capacity"], _liquid_cells(model)) + 1)
        self.state, self.settings, self.scratch, self.plan, self.notes = (
            Placement(getattr(self._layouts, name), counts)
            for name in ("state", "settings", "scratch", "plan", "notes")
        )
        self.particles_start = end = padded(self.state.size)
        self.particles = [Placement(particle_layout(features, model.laws[body.law]), {}) for body in model.bodies]
        self.model = replace(model, bodies=[])
        for body, particle in zip(model.bodies, self.particles, strict=True):
            origin = end - body.first * particle.size
            self.model.bodies.append(replace(body, tile_size=TILE * particle.size, tile_origin=origin))
            end += padded(body.capacity) * particle.size
        cloth, self.cloth_start = cloth_layouts(features), end
        self.state_size = end + cloth.state.start(None, counts)
        counts |= {"particles_start": self.particles_start, "state_size": self.state_size}
        counts |= {"cloth_values": cloth.values.start(None, counts), "cloth_notes": cloth.notes.start(None, counts)}

    def cloth_indices(self, array: str) -> np.ndarray:
        """Where each entry of one of `cloth_tables`' arrays lies in a row of the state."""
        return self.cloth_start + cloth_layouts(self.features).state.indices(array, self.counts)

    def tiles(self, state: torch.Tensor, body: int, field: str) -> torch.Tensor:
        """A view of one field of a body's particles: shape (E, tiles, TILE, its numbers). The last tile has spares."""
        record, particle = self.model.bodies[body], self.particles[body]
        own = state[:, record.tile_origin + record.first * particle.size :][
            :, : padded(record.capacity) * particle.size
        ]
        channels = particle.indices(field).ravel()
        return own.view(len(state), -1, particle.size, TILE)[:, :, channels[0] : channels[-1] + 1].transpose(2, 3)

    def initial_settings(self) -> np.ndarray:
        return self._filled(self.settings, {}, float)

    def constants(self, more_sizes: Mapping[str, int]) -> tuple[np.ndarray, np.ndarray]:
        """The integers and the reals. Each is a header, the records, and then the long arrays."""
        records = {"records": max(self.counts[kind] for kind in RECORDS)}
        placements = [Placement(layout, records) for layout in (self._layouts.integers, self._layouts.reals)]
        sizes, ends = self.counts | dict(more_sizes), [placement.size for placement in placements]
        for placement in (self.state, self.settings, self.scratch, self.plan, self.notes):
            sizes |= placement.sizes
        long: tuple[list[np.ndarray], ...] = [], []
        for name, is_real in ARRAYS.items():
            sizes[f"start of {name}"] = start = padded(ends[is_real])
            array = np.asarray(self._arrays[name], float if is_real else int).ravel()
            long[is_real].append(np.pad(array, (start - ends[is_real], 0)))
            ends[is_real] = start + array.size
        cloth = cloth_layouts(self.features)
        sizes |= cloth.state.starts(sizes, self.cloth_start) | cloth.values.starts(sizes) | cloth.notes.starts(sizes)
        sizes |= cloth.integers.starts(sizes, sizes["start of cloth_integers"])
        sizes |= cloth.reals.starts(sizes, sizes["start of cloth_reals"])
        integers, reals = self._filled(placements[0], sizes, int), self._filled(placements[1], {}, float)
        return np.concatenate([integers, *long[0]]), np.concatenate([reals, *long[1]])

    def _filled(self, placement: Placement, given: Mapping[str, int], dtype: type) -> np.ndarray:
        row: np.ndarray = np.zeros(placement.size, dtype)
        for name in placement.shapes:
            if name not in MODEL_COLUMNS:
                row[placement.indices(name)] = given.get(name, 0)
                continue
            kind, column = MODEL_COLUMNS[name]
            if kind == "world":
                row[placement.indices(name)] = getattr(self.model.world, column.name)
            elif records := getattr(self.model, kind):
                row[placement.indices(name)[: len(records)]] = [getattr(record, column.name) for record in records]
        return row


def _counts(model: Model, arrays: dict[str, Any]) -> dict[str, int]:
    return {
        **{kind: len(getattr(model, kind)) for kind in RECORDS},
        **{name: len(arrays[name]) for name in ("dof_pairs", "hull_pairs", "chunks")},
        **_cloth_counts(model),
        "groups": len(arrays["group_starts"]) - 1,
        "coordinates": model.coordinates,
        "chain_entries": len(arrays["chains"]),
        "contacts": model.contact.capacity,
        "candidates": model.contact.capacity,
        "loads": len(model.links),
        "taxels": model.taxels,
        "sensor_memory": model.sensor_memory,
        "fields": len(arrays["field_friction"]),
        "particle_slots": model.particle_slots,
        "touch_slots": model.particle_slots,
        "body_bits": max(len(model.bodies) - 1, 0).bit_length(),
        "shape_bits": max(len(model.shapes) - 1, 0).bit_length(),
    }


def _cloth_counts(model: Model) -> dict[str, int]:
    counts = dict.fromkeys(CLOTH_COUNTS, 0) | model.cloth.counts
    contacts = 1024 + 20 * counts["vertices"] + 2 * model.particle_slots if model.pieces else 0
    pairs = 4096 + 64 * counts["vertices"] if model.pieces else 0
    return counts | {"cloth_contacts": contacts, "cloth_touches": 4 * contacts, "cloth_pairs": pairs}


def _likely_pages(model: Model) -> int:
    """Enough for compact bodies."""
    return 2 + 32 * len(model.bodies) + int(model.likely_particles) // 64


def _liquid_cells(model: Model) -> int:
    """Room for all the liquid as a sheet a quarter of a cell thick; and for a little of it, however it is scattered."""
    liquids = [body for body in model.bodies if model.laws[body.law].kind.is_projected()]
    volume = sum(body.capacity * body.volume for body in liquids) / model.world.cell_size**3
    return int(min(50 * volume, 2048 + 10 * volume))


def _arrays(model: Model, features: Features) -> dict[str, Any]:
    chains = [model.chain(link) for link in range(len(model.links))]
    fields = range(len({body.field for body in model.bodies}))
    leaders = [[body.field for body in model.bodies].index(field) for field in fields]
    cloth = {name: getattr(cloth_layouts(features), name) for name in ("integers", "reals")}
    return {
        **{f"cloth_{name}": planes.filled(model.cloth.arrays, _cloth_counts(model)) for name, planes in cloth.items()},
        "chains": [(link, dof) for link, chain in enumerate(chains) for dof in chain],
        "dof_pairs": [(i, j) for i, dof in enumerate(model.dofs) for j in chains[dof.link] if j <= i],
        **group_arrays(model, chains),
        "row_dofs": [dof for dof, _ in model.row_entries],
        "row_coefficients": [coefficient for _, coefficient in model.row_entries],
        "chunks": [(b, start) for b, body in enumerate(model.bodies) for start in range(0, body.capacity, CHUNK)],
        "first_chunk": np.cumsum([0, *(-(-body.capacity // CHUNK) for body in model.bodies)]),
        "muscle_of": _by_particle(model, model.muscle_of),
        "pin_of": _by_particle(model, model.pin_of),
        "field_body": leaders,
        "field_is_liquid": [model.laws[model.bodies[body].law].kind.is_projected() for body in leaders],
        "field_flows": [model.laws[model.bodies[body].law].kind.flows for body in leaders],
        "field_friction": [min(body.friction for body in model.bodies if body.field == field) for field in fields],
        "voxels": np.concatenate([np.zeros(0), *(voxels.ravel() for voxels in model.voxels)]),
        **{f"hull_{name}": getattr(model.contact, name) for name in ("points", "planes", "faces", "pairs")},
        "hull_shortlists": model.contact.shortlists,
        **{f"facet_{name}": getattr(model.contact, name) for name in ("rings", "boxes")},
        "hull_pair_friction": model.contact.pair_friction,
    }


def _by_particle(model: Model, by_body: dict[int, np.ndarray]) -> np.ndarray:
    """A row for each variant."""
    values = np.full((max([1, *(body.variants for body in model.bodies)]), model.particle_slots if by_body else 0), -1)
    for body, own in by_body.items():
        rows, count = np.atleast_2d(own).shape
        values[:rows, model.bodies[body].first :][:, :count] = own
    return values
