"""Where a fit or a training run computes, what it caches, and the record of what really ran."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from pliant._errors import InputError
from pliant._files import PathLike
from pliant.solvers.molecular.three_body.basis import Basis
from pliant.solvers.molecular.three_body.frames import Frames, frame_name
from pliant.solvers.molecular.three_body.kernels import basis_kernels, reference
from pliant.solvers.molecular.three_body.kernels.backends import Backend, requested_backend, select
from pliant.solvers.molecular.three_body.kernels.buckets import Buckets, build_buckets
from pliant.solvers.molecular.three_body.kernels.tables import tables
from pliant.solvers.molecular.three_body.learning.cache import Cache
from pliant.solvers.runtime.arrays import MAX_ELEMENTS, check_memory
from pliant.solvers.runtime.device import runtime

_FEATURES_A_BATCH = 2**23
_ATOMS_A_BATCH = (256, 8192)


@dataclass(frozen=True)
class _Status:
    title: ClassVar[str]

    def as_dict(self) -> dict[str, str | bool | None]:
        return asdict(self)

    def __str__(self) -> str:
        words = {True: "yes", False: "no", None: "none"}
        fields = (f"{key.replace('_', ' ')}: {words.get(value, value)}" for key, value in asdict(self).items())
        return "\n".join([self.title, *fields])


@dataclass(frozen=True)
class FitStatus(_Status):
    """The `used` flags say what will run; on a fitted potential, what did."""

    title = "Three-body fit runtime"
    requested_assembly: str
    selected_assembly: str
    reason: str
    requested_bucketing: str
    fit_device: str | None
    prediction_device: str | None
    build_device: str | None
    feature_cache: str
    normal_equation_cache: str
    cpu_assembly_available: bool
    cpu_assembly_used: bool
    cuda_assembly_available: bool
    cuda_assembly_used: bool
    kernel_bucketing_available: bool
    kernel_bucketing_used: bool


@dataclass(frozen=True)
class TrainingStatus(_Status):
    """The `used` flags say what will run; on a trained potential or a checkpoint, what did."""

    title = "Three-body training runtime"
    requested_evaluator: str
    selected_evaluator: str
    requested_bucketing: str
    device: str | None
    cpu_evaluator_available: bool
    cpu_evaluator_used: bool
    cuda_evaluator_available: bool
    cuda_evaluator_used: bool
    kernel_bucketing_available: bool
    kernel_bucketing_used: bool
    dense_feature_cache_available: bool
    dense_feature_cache_used: bool
    note: str


@dataclass(frozen=True)
class Pipeline:
    """From frames to neighbours and features, through the caches. `ran` collects the jobs that kernels did."""

    backend: Backend
    bucketing: str
    batch_cache: Cache
    feature_cache: Cache
    ran: set[str]

    def started(self) -> "Pipeline":
        """The same caches, for a run of which nothing has happened yet."""
        self.backend.require()
        return replace(self, ran=set())

    def batches(self, basis: Basis, frames: Frames) -> Iterator[Frames]:
        fewest, most = _ATOMS_A_BATCH
        return frames.batches(min(most, max(fewest, _FEATURES_A_BATCH // (3 * basis.size))))

    def geometry(self, basis: Basis, frames: Frames) -> tuple[Buckets, Tensor, Tensor]:
        """Neighbours, positions and cells on the device."""
        positions, cells = (torch.from_numpy(a).to(self.backend.device) for a in (frames.positions, frames.cells))

        def build() -> list[Tensor]:
            buckets = build_buckets(basis, frames.layout(basis), positions, cells, self.bucketing)
            if self.bucketing != "reference" and len(buckets.legs) > 1:
                self.ran.add("bucketing")
            return [buckets.atoms, buckets.pairs, buckets.legs]

        inputs = [basis.elements, basis.cutoff, basis.leg_cutoff, *frames.geometry]
        return Buckets(*self.batch_cache.fetch(inputs, positions.device, build)), positions, cells

    def features(self, basis: Basis, frames: Frames) -> tuple[Tensor, Tensor]:
        """x (F, size) and X (N, 3, size) in float64, such that the energies are x c and the forces X c."""
        device, entries = self.backend.device, 3 * len(frames.numbers) * basis.size
        if len(frames):
            what = f"{frame_name(frames.source, frames.labels[0])}, with {entries:,} features,"
            if entries > MAX_ELEMENTS:
                raise InputError(f"{what} is past the limit of {MAX_ELEMENTS:,}. Use smaller frames.")
            check_memory(24 * entries, what, "Use smaller frames or fewer intervals.")

        def build() -> tuple[Tensor, Tensor]:
            geometry = self.geometry(basis, frames)
            if self.backend.selected == "taichi":
                x, X = basis_kernels.features(tables(basis, torch.float64, device), basis.size, *geometry, frames.sizes)
                self.ran.add("splines")
            else:
                x, X = reference.features(basis, *geometry)
            trimmed = torch.from_numpy(basis.trimmed.nonzero()[0]).to(device)
            return x.index_fill_(1, trimmed, 0), X.index_fill_(2, trimmed, 0)

        x, X = self.feature_cache.fetch([*basis.identity, *frames.geometry], device, build)
        return x, X

    def flags(self, job: str) -> dict[str, bool]:
        """The status fields about kernels. Taichi runs on one device a process, so only that one is available."""
        flags = {"kernel_bucketing_available": True, "kernel_bucketing_used": "bucketing" in self.ran}
        for place in ("cpu", "cuda"):
            flags[f"{place}_{job}_available"] = available = runtime().device.type == place
            flags[f"{place}_{job}_used"] = available and "splines" in self.ran
        return flags


@dataclass(frozen=True)
class FitRuntime:
    """The devices and caches of least-squares fits. Pass one to several fits, and they share its caches."""

    pipeline: Pipeline
    solver: Backend
    predictor: Backend
    normal_equation_cache: Cache

    @property
    def status(self) -> FitStatus:
        build = self.pipeline
        failed = [b for b in (build.backend, self.solver, self.predictor) if b.selected == "unavailable"]
        return FitStatus(
            requested_assembly=build.backend.requested,
            selected_assembly=build.backend.selected,
            reason=(failed or [build.backend])[0].reason,
            requested_bucketing=build.bucketing,
            fit_device=_device(self.solver),
            prediction_device=_device(self.predictor),
            build_device=_device(build.backend),
            feature_cache=build.feature_cache.mode,
            normal_equation_cache=self.normal_equation_cache.mode,
            **build.flags("assembly"),
        )


@dataclass(frozen=True)
class TrainingRuntime:
    """The device and caches of gradient training."""

    pipeline: Pipeline
    dense_available: bool
    dense_required: bool

    @property
    def status(self) -> TrainingStatus:
        backend, dense = self.pipeline.backend, "dense" in self.pipeline.ran
        how = "each step multiplies by the stored features" if dense else "each step runs it and its adjoint"
        return TrainingStatus(
            requested_evaluator=backend.requested,
            selected_evaluator=backend.selected,
            requested_bucketing=self.pipeline.bucketing,
            device=_device(backend),
            dense_feature_cache_available=self.dense_available,
            dense_feature_cache_used=dense,
            note=backend.reason if backend.selected == "unavailable" else f"{backend.reason}; {how}",
            **self.pipeline.flags("evaluator"),
        )


def configure_fit(
    *,
    assembly: str | None = None,
    bucketing: str | None = None,
    device: str = "auto",
    prediction_device: str | None = None,
    build_device: str | None = None,
    evaluator: str | None = None,
    batch_cache: str = "none",
    feature_cache: str = "auto",
    normal_equation_cache: str = "auto",
    cache_folder: PathLike | None = None,
) -> FitRuntime:
    """Settles where fits run. What cannot run shows in `.status`, and raises only when a fit starts.

    Args:
        assembly, bucketing, evaluator: "auto", "taichi" or "reference". The evaluator only measures errors.
        device: Where the system is solved: "auto", "cpu" or "cuda". The other two devices default to it.
        build_device, prediction_device: Where features and normal equations are built; where errors are measured.
        batch_cache, feature_cache, normal_equation_cache: "none", "memory", "disk" or "auto".
    """
    backend = select("assembly", assembly, build_device or device)  # first, as it decides where Taichi starts
    caches = Cache("batch", batch_cache, cache_folder), Cache("feature", feature_cache, cache_folder)
    return FitRuntime(
        _planned(backend, requested_backend("bucketing", bucketing, "reference"), *caches),
        select("evaluator", "auto", device),
        select("evaluator", evaluator, prediction_device or device),
        Cache("normal-equation", normal_equation_cache, cache_folder),
    )


def configure_training(
    *,
    evaluator: str | None = None,
    bucketing: str | None = None,
    device: str = "auto",
    batch_cache: str = "auto",
    feature_cache: str = "auto",
    cache_folder: PathLike | None = None,
) -> TrainingRuntime:
    """Settles where training runs; the arguments are as for `configure_fit`.

    The features of all frames stay on the device, unless `feature_cache` is "none", or is "auto" and they are large.
    Without them each step runs the evaluator and its adjoint.
    """
    backend = select("evaluator", evaluator, device)
    caches = Cache("batch", batch_cache, cache_folder), Cache("feature", feature_cache, cache_folder)
    pipeline, dense = _planned(backend, requested_backend("bucketing", bucketing), *caches), caches[1].mode != "none"
    if dense and backend.selected != "unavailable":
        pipeline.ran.add("dense")
    return TrainingRuntime(pipeline, dense, dense and feature_cache.strip().lower() != "auto")


def _planned(backend: Backend, bucketing: str, batch_cache: Cache, feature_cache: Cache) -> Pipeline:
    jobs = {"splines": backend.selected == "taichi", "bucketing": bucketing != "reference"}
    ran = {job for job, runs in jobs.items() if runs and backend.selected != "unavailable"}
    return Pipeline(backend, bucketing, batch_cache, feature_cache, ran)


def _device(backend: Backend) -> str | None:
    return None if backend.selected == "unavailable" else backend.device.type
