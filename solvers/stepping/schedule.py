"""Chooses how a scene's work is spread over threads."""

import math
from dataclasses import dataclass

import torch

from pliant._errors import InputError, suggest
from pliant.solvers.grid.encoding import Encoding
from pliant.solvers.model.features import Features
from pliant.solvers.model.packing import Packing
from pliant.solvers.model.tables import CLOTH_LANES, GPU_LANES
from pliant.solvers.runtime.device import runtime
from pliant.solvers.runtime.driver import most_shared_bytes
from pliant.solvers.runtime.warp import WARP

NAMES = ("auto", "per_environment", "chunked")
_CPU_SPLIT_FROM = 16_384  # particles; the batch's size must not matter, or results would depend on it
_GPU_WIDE_FROM = 40_000  # particles, at which one team's round of a solve takes as long as launching one
# Without soft material a team is one warp. With more in a block, Taichi caps their registers and values spill.
_RIGID_TOGETHER, _RIGID_TEAMS = 4, 16  # in a block; on a multiprocessor
_ROOM_FOR_FOUR = 160_000  # bytes of shared memory
_FEW_CHUNKS = 4
_WAVES = 2  # of teams, when all share the work
_SHARING_COST = 1.3  # of a chunk, when all teams share the work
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
        return (31 if self._is_cramped else 47) * 1024

    @property
    def window_bytes(self) -> int:
        return 18_000 if self._is_cramped else 36_000

    @property
    def _is_cramped(self) -> bool:
        return self.residents == 4 and self.together == 1 and not self.chunked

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
            fixed_point=self.concurrent and not self.adjoint,
            in_place=not (features.several_fields or self.adjoint),
            in_vectors=not (self.on_gpu or self.adjoint),
        )

    def grids(self, n_envs: int) -> int:
        return n_envs if self.chunked else min(n_envs, self.teams)


def choose(name: str, packing: Packing, n_envs: int) -> Schedule:
    if name not in NAMES:
        raise InputError(f"Unknown schedule {name!r}. {suggest(name, NAMES)}")
    on_gpu, chunks = runtime().on_gpu, packing.counts["chunks"]
    chunked = name == "chunked" if name != "auto" else _chunks_pay(packing, n_envs)
    is_sorted = (on_gpu or chunked) and chunks > packing.counts["bodies"]
    wide = chunked and packing.features.liquids
    if not on_gpu:
        return Schedule(on_gpu, chunked, runtime().threads * (4 if chunked else 1), 1, is_sorted, wide_loops=wide)
    wide = wide and packing.model.likely_particles >= _GPU_WIDE_FROM and n_envs < _multiprocessors()
    if not packing.features.deformable:
        return Schedule(on_gpu, chunked, _RIGID_TEAMS * _multiprocessors(), WARP, together=_RIGID_TOGETHER)
    if not chunked and packing.counts["vertices"] > max(2 * GPU_LANES, packing.model.likely_particles / 4):
        return Schedule(on_gpu, chunked, _multiprocessors(), CLOTH_LANES, is_sorted, residents=1)
    residents = _residents(packing, n_envs, chunked, wide)
    teams, lanes = residents * _multiprocessors() * (_WAVES if chunked else 1), 2 * GPU_LANES // min(residents, 4)
    return Schedule(on_gpu, chunked, teams, lanes, is_sorted, wide_loops=wide, residents=residents)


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
    are_narrow = not (features.double or features.flip or features.liquids or features.several_fields)  # the nodes
    if not chunked:  # one lane's work on joints must be much of a substep, and the smaller window must do
        return 4 if are_narrow and features.movable and packing.counts["chunks"] <= _FEW_CHUNKS else 2
    if are_narrow and not (features.movable or features.thin_walls):  # then 96 registers do
        return 5
    return 4 if wide or not features.liquids else 2  # or one team has a whole solve


def for_gradients(features: Features) -> Schedule:
    if runtime().on_gpu and not features.deformable:
        return Schedule(True, True, 8 * _multiprocessors(), WARP, adjoint=True)
    if runtime().on_gpu:
        return Schedule(True, True, 2 * _multiprocessors(), GPU_LANES, adjoint=True, residents=1)
    return Schedule(False, False, runtime().threads, 1, adjoint=True)


def _chunks_pay(packing: Packing, n_envs: int) -> bool:
    if not runtime().on_gpu:
        return packing.model.likely_particles >= _CPU_SPLIT_FROM
    teams, chunks = 2 * _multiprocessors(), packing.counts["chunks"]
    launches = _WITH_WAITING if packing.features.automatic_substeps else _LAUNCH_IN_CHUNKS
    queued, shared = math.ceil(n_envs / teams) * chunks, 2 + _SHARING_COST * n_envs * chunks / teams
    return n_envs < 2 * teams and max(launches, shared) < queued


def _multiprocessors() -> int:
    return int(torch.cuda.get_device_properties(runtime().device).multi_processor_count)
