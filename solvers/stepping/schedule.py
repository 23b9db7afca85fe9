"""Chooses how a scene's work is spread over threads."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch

from pliant._errors import InputError, suggest
from pliant._trace.memory import LARGE_SHARED_BYTES, MAX_ELEMENTS
from pliant.solvers.grid.encoding import Encoding
from pliant.solvers.model.features import Features
from pliant.solvers.model.packing import Packing
from pliant.solvers.model.records import CHUNK
from pliant.solvers.model.tables import CLOTH_LANES, GPU_LANES
from pliant.solvers.runtime.device import MOST_BLOCKS, runtime
from pliant.solvers.runtime.driver import most_shared_bytes
from pliant.solvers.runtime.warp import WARP

NAMES = ("auto", "per_environment", "chunked")
_CPU_SPLIT_FROM = 16_384  # particles; the batch's size must not matter, or results would depend on it
_GPU_WIDE_FROM = 40_000  # particles, at which one team's round of a solve takes as long as launching one
_RIGID_TOGETHER, _RIGID_TEAMS = 4, 16  # teams of one warp, which solve joints: in a block; on a multiprocessor
_ROOM_FOR_FOUR = 160_000  # bytes of shared memory
_WINDOW_BYTES, _SMALL_WINDOW_BYTES = 36_000, 18_000
_TWO_SIDED_BYTES = 120_000  # for all the windows on a multiprocessor; the rest must serve as its cache
_BESIDE_WINDOW, _BESIDE_WITH_SCRATCH = 5_400, 22_000  # bytes of shared memory that a block needs for other things
_FEW_CHUNKS = 4
_LONGEST_SPAN = 8  # chunks
_GRIDS_SHARE = 1 / 16  # of a card's memory, that a grid for each environment of a large batch may take
_SHARING_COST = 1.3  # of a chunk, when all teams share the work
_COST_ALONE = 0.7  # of a chunk, for a team that has a whole multiprocessor
# A substep's launches cost about as much as one team's work on this many chunks; more if the host must ask how many.
_LAUNCH_IN_CHUNKS, _WITH_WAITING = 5, 8


@dataclass(frozen=True)
class Schedule:
    """Attributes:
    chunked: Every team helps with each environment, and a substep is a launch. Otherwise one team takes an
        environment through a whole step, and there is a grid for each team rather than for each environment.
    sorted: Bodies have many chunks, so the host sorts their particles as they mix.
    wide_loops: All teams share a liquid's solve, and the host goes round it. Otherwise it stays within one team.
    fast_groups: The groups of scratch that live in `fast_size` numbers of shared memory during a launch.
    cloth_arrays, cloth_room: How many of cloth's `FAST_ARRAYS` are there too, and for how many vertices.
    together: Teams in one of a GPU's thread blocks.
    residents: Blocks that share a multiprocessor's registers.
    span, window_bytes: The most chunks that share a window, and the most room that it takes.
    warp_teams: If any, so many teams of one warp make the small passes, as a batch's joints are then solved at once.
    """

    on_gpu: bool
    chunked: bool
    teams: int
    lanes: int
    sorted: bool = False
    adjoint: bool = False
    wide_loops: bool = False
    fast_groups: frozenset[str] = frozenset()
    fast_size: int = 0
    cloth_arrays: int = 0
    cloth_room: int = 0
    together: int = 1
    residents: int = 2
    span: int = 1
    window_bytes: int = _WINDOW_BYTES
    warp_teams: int = 0

    @property
    def name(self) -> str:
        return "chunked" if self.chunked else "per_environment"

    @property
    def concurrent(self) -> bool:
        """Whether several threads may write to one environment's sums. They then go through windows."""
        return self.on_gpu or self.chunked

    @property
    def shared_bytes(self) -> int:
        """Of a GPU's block. What four of them leave of a multiprocessor's must still serve as its cache."""
        return (32 if self.residents == 4 and self.together == 1 and not self.chunked else 47) * 1024

    @property
    def by_environment(self) -> "Schedule":
        """For passes in which one team has an environment."""
        return replace(self, teams=self.warp_teams, lanes=WARP, together=_RIGID_TOGETHER) if self.warp_teams else self

    @property
    def settings_copies(self) -> int:
        """Of the settings' gradient, for each environment."""
        return 32 if self.on_gpu else 1

    def encoding(self, features: Features) -> Encoding:
        return Encoding(
            features.double,
            moments=features.several_fields or features.liquids,
            squeeze=features.liquids,
            flip=features.flip,
            looseness=features.grains,
            sides=features.sides,
            fixed_point=self.concurrent and not self.adjoint,
            in_place=not (features.several_fields or self.adjoint),
            in_vectors=not (self.on_gpu or self.adjoint),
        )

    def grids(self, n_envs: int) -> int:
        return n_envs if self.chunked else min(n_envs, self.teams)


def choose(name: str, packing: Packing, n_envs: int) -> Schedule:
    if name not in NAMES:
        raise InputError(f"Unknown schedule {name!r}. {suggest(name, NAMES)}")
    features, on_gpu = packing.features, runtime().on_gpu
    chunked = name == "chunked" if name != "auto" else _chunks_pay(packing, n_envs)
    is_sorted = (on_gpu or chunked) and packing.counts["chunks"] > packing.counts["bodies"]
    wide = chunked and features.liquids
    if not on_gpu:
        teams, room = runtime().threads * (4 if chunked else 1), _WINDOW_BYTES * features.sides
        return Schedule(on_gpu, chunked, teams, 1, is_sorted, wide_loops=wide, window_bytes=room)
    wide = wide and packing.model.likely_particles >= _GPU_WIDE_FROM and n_envs < _multiprocessors()
    warp_teams = _RIGID_TEAMS * _multiprocessors()
    if not features.deformable:
        residents = 4 if n_envs > warp_teams // 2 else 2  # values spill, but twice as many teams are at work
        return Schedule(on_gpu, chunked, warp_teams, WARP, together=_RIGID_TOGETHER, residents=residents)
    if not chunked and packing.counts["vertices"] > max(2 * GPU_LANES, packing.model.likely_particles / 4):
        return Schedule(on_gpu, chunked, _multiprocessors(), CLOTH_LANES, is_sorted, residents=1)
    has_warp_teams = chunked and _is_batch_of_robots(features, n_envs)
    residents = 2 if has_warp_teams else _residents(packing, n_envs, chunked, wide)
    waves = 1 if not chunked else 4 if residents == 4 else 2  # contact and mixing make chunks unequal
    lanes = 2 * GPU_LANES // min(residents, 4)
    return Schedule(
        on_gpu,
        chunked,
        min(residents * _multiprocessors() * waves, MOST_BLOCKS),
        lanes,
        is_sorted,
        wide_loops=wide,
        residents=residents,
        span=min(lanes // WARP, _LONGEST_SPAN) if is_sorted and not features.sleep else 1,
        window_bytes=_window_bytes(features, residents, chunked),
        warp_teams=warp_teams * has_warp_teams,
    )


def _window_bytes(features: Features, residents: int, chunked: bool) -> int:
    """On a GPU. Thin walls want two sides, where the card has room; but cloth has a better use for that."""
    share = most_shared_bytes() // residents
    two_sided = min(share - _BESIDE_WITH_SCRATCH, _TWO_SIDED_BYTES // residents)
    if features.thin_walls and not features.cloth and two_sided > LARGE_SHARED_BYTES:
        return two_sided
    if residents == 4:
        return min(share, LARGE_SHARED_BYTES) - _BESIDE_WINDOW if chunked else _SMALL_WINDOW_BYTES
    return _WINDOW_BYTES


def _residents(packing: Packing, n_envs: int, chunked: bool, wide: bool) -> int:
    """The teams that share a multiprocessor. Small ones fill each other's waits, given enough of them."""
    features, jobs = packing.features, n_envs * (packing.counts["chunks"] if chunked else 1)
    if features.cloth:
        return 2
    is_long = features.thin_walls and not features.liquids  # two teams' places in the code would not fit in its cache
    if not chunked and jobs <= _multiprocessors() * (1 + is_long):
        return 1
    if jobs <= 2 * _multiprocessors() or most_shared_bytes() < _ROOM_FOR_FOUR:
        return 2
    if not chunked:
        return 4 if _suits_small_teams(packing) else 2
    if _has_narrow_nodes(features) and not features.movable:  # then 96 registers do
        return 5
    return 4 if wide or not features.liquids else 2  # or one team has a whole solve


def _has_narrow_nodes(features: Features) -> bool:
    return not (features.double or features.flip or features.liquids or features.several_fields or features.thin_walls)


def _suits_small_teams(packing: Packing) -> bool:
    """Whether one warp's work on joints is much of a substep, and the smaller window will do."""
    features = packing.features
    return _has_narrow_nodes(features) and features.movable and packing.counts["chunks"] <= _FEW_CHUNKS


def _is_batch_of_robots(features: Features, n_envs: int) -> bool:
    """Whether wide teams would take turns at the joints. Those of a liquid or cloth are part of a larger solve."""
    return n_envs >= 4 * _multiprocessors() and features.movable and not (features.liquids or features.cloth)


def for_gradients(features: Features) -> Schedule:
    if runtime().on_gpu and not features.deformable:
        return Schedule(True, True, 8 * _multiprocessors(), WARP, adjoint=True)
    if runtime().on_gpu:
        room = _window_bytes(features, residents=1, chunked=True)
        return Schedule(True, True, 2 * _multiprocessors(), GPU_LANES, adjoint=True, residents=1, window_bytes=room)
    return Schedule(False, False, runtime().threads, 1, adjoint=True)


def _chunks_pay(packing: Packing, n_envs: int) -> bool:
    if not runtime().on_gpu:
        return packing.model.likely_particles >= _CPU_SPLIT_FROM
    teams, chunks = 2 * _multiprocessors(), packing.counts["chunks"]
    if _is_batch_of_robots(packing.features, n_envs):
        is_much = packing.model.likely_particles > (_FEW_CHUNKS - 1) * CHUNK and not _suits_small_teams(packing)
        return is_much and _grids_fit(packing, n_envs)
    launches = _WITH_WAITING if packing.features.automatic_substeps else _LAUNCH_IN_CHUNKS
    queued, shared = math.ceil(n_envs / teams) * chunks, 2 + _SHARING_COST * n_envs * chunks / teams
    pace = _COST_ALONE if n_envs <= _multiprocessors() else 1
    return n_envs < 2 * teams and launches < queued and shared < pace * queued


def _grids_fit(packing: Packing, n_envs: int) -> bool:
    """Whether one for each environment takes little of the card, and keeps within 32-bit indices."""
    encoding = Schedule(on_gpu=True, chunked=True, teams=1, lanes=GPU_LANES).encoding(packing.features)
    node_bytes = encoding.channels * (8 if encoding.double else 4) + encoding.marks * 8
    return n_envs * packing.nodes * node_bytes <= min(_GRIDS_SHARE * _card().total_memory, 4 * MAX_ELEMENTS)


def _card() -> Any:
    return torch.cuda.get_device_properties(runtime().device)


def _multiprocessors() -> int:
    return int(_card().multi_processor_count)
