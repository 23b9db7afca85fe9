"""`pliant potential`: fit, train, evaluate and export three-body spline potentials."""

import inspect
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pliant._errors import InputError
from pliant.commands.outputs import check_output, check_plot, refuse_overwriting

if TYPE_CHECKING:
    from pliant.solvers.molecular.three_body import Basis, Frames, Potential, Prediction
    from pliant.solvers.molecular.three_body.kernels.backends import Backend

app = typer.Typer(help="Fit, train, evaluate and export three-body spline potentials (UF3).", no_args_is_help=True)

_Frames = Annotated[Path, typer.Argument(help="Extended xyz with energies and forces; may be gzipped.")]
_Model = Annotated[Path, typer.Argument(help="A potential: uf3 .json or LAMMPS .uf3.")]
_Settings = Annotated[Path, typer.Option(help="YAML with the basis, the loss and the runtime.")]
_Out = Annotated[Path, typer.Option(help="The .json file for the potential.")]
_Test = Annotated[Path | None, typer.Option(help="Other frames on which to measure the errors.")]
_Plot = Annotated[Path | None, typer.Option(help="A parity plot: .png, .pdf or .svg.")]
_Device = Annotated[str | None, typer.Option(help="auto, cpu or cuda.")]
_Backend = Annotated[str | None, typer.Option(help="auto, taichi or reference.")]
_Cache = Annotated[Path | None, typer.Option(help="A folder that keeps features from one run to the next.")]
_Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]


@app.command()
def fit(
    frames: _Frames,
    settings: _Settings,
    out: _Out,
    test: _Test = None,
    plot: _Plot = None,
    device: _Device = None,
    backend: _Backend = None,
    cache: _Cache = None,
    as_json: _Json = False,
) -> None:
    """Fit a potential by least squares."""
    from pliant.solvers.molecular import three_body

    job = _Job(frames, settings, out, test, plot)
    basis = job.basis()
    job.check_species(basis)
    runtime = job.configure(three_body.configure_fit, device=device, assembly=backend, cache_folder=cache)
    with _bar("Fitting", len(job.train), "frame") as bar:
        potential = three_body.fit(basis, job.train, runtime=runtime, progress=bar.update, **job.loss)
        bar.update(bar.total - bar.n)  # cached frames report no progress
    job.finish(potential, runtime.predictor, replace(runtime.status, **potential.status), as_json)


@app.command()
def train(
    frames: _Frames,
    settings: _Settings,
    out: _Out,
    test: _Test = None,
    plot: _Plot = None,
    start: Annotated[Path | None, typer.Option(help="A potential to refine, in place of the settings' basis.")] = None,
    steps: Annotated[int | None, typer.Option(min=0, help="In all, those before a resume included.")] = None,
    checkpoint: Annotated[Path | None, typer.Option(help="A file that training can resume from.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the checkpoint.")] = False,
    device: _Device = None,
    backend: _Backend = None,
    cache: _Cache = None,
    as_json: _Json = False,
) -> None:
    """Train a potential by gradients, on the same loss as a fit."""
    from pliant.solvers.molecular import three_body

    if resume and checkpoint is None:
        raise InputError("--resume has no file to go on from. Name it with --checkpoint.")
    refuse_overwriting([frames, settings, test, start, out, plot], [checkpoint])
    job = _Job(frames, settings, out, test, plot)
    origin = job.basis() if start is None else _load(start)
    job.check_species(origin.basis if isinstance(origin, three_body.Potential) else origin)
    runtime = job.configure(three_body.configure_training, device=device, evaluator=backend, cache_folder=cache)
    options: dict[str, Any] = job.settings.training.model_dump() | ({} if steps is None else {"steps": steps})
    with _bar("Training", options["steps"], "step") as bar:

        def show(step: int, loss: float) -> None:
            bar.set_postfix_str(f"loss {loss:.8g}", refresh=False)
            bar.update(step - bar.n)

        options |= {"checkpoint": checkpoint, "resume": resume, "runtime": runtime, "progress": show}
        potential = three_body.train(origin, job.train, **job.loss, **options)
    job.finish(potential, runtime.pipeline.backend, replace(runtime.status, **potential.status), as_json)


@app.command("eval")
def evaluate(
    model: _Model,
    frames: _Frames,
    out: Annotated[Path | None, typer.Option(help="An .xyz file of predictions. Frames then need no energy.")] = None,
    plot: _Plot = None,
    energy_key: Annotated[str, typer.Option(help="The energy's name in each header.")] = "energy",
    forces_key: Annotated[str, typer.Option(help="The forces' name in Properties.")] = "forces",
    device: _Device = None,
    backend: _Backend = None,
    as_json: _Json = False,
) -> None:
    """Measure a potential's errors on frames, or write its predictions."""
    from pliant.solvers.molecular import three_body
    from pliant.solvers.molecular.three_body.kernels.backends import select
    from pliant.solvers.molecular.three_body.learning.parity import plot_parity

    _check_outputs([model, frames], out, (".xyz", ".extxyz"), plot)
    potential, data = _load(model), three_body.read_xyz(frames, energy_key=energy_key, forces_key=forces_key)
    if out is None:
        data.require_energies()
    evaluator = select("evaluator", backend, device or "auto")
    prediction = _predict(potential, data, evaluator, "Evaluating")
    if out is not None:
        predicted = replace(data, energies=prediction.energies, forces=prediction.forces)
        three_body.write_xyz(out, predicted, prediction.stresses)
    if plot is not None:
        plot_parity(plot, {"eval": prediction})
    if as_json:
        ran = {"backend": evaluator.selected, "device": evaluator.device.type}
        print(json.dumps(_errors(prediction) | ran | {"energies": prediction.energies.tolist()}))
    else:
        print(f"{_table({'eval': prediction})}\nEvaluated by {evaluator.selected} on {evaluator.device.type}.")


@app.command()
def export(model: _Model, out: Annotated[Path, typer.Argument(help=".uf3 for LAMMPS, or .json for uf3.")]) -> None:
    """Convert a potential between uf3 JSON and the LAMMPS format."""
    _check_outputs([model], out, (".uf3", ".json"), None)
    potential = _load(model)
    with _plain_warnings():
        potential.save(out)
    if out.suffix.lower() == ".uf3":
        name = f'"{out}"' if " " in str(out) else out
        print(f"pair_style uf3 {potential.basis.degree}\npair_coeff * * {name} {' '.join(potential.basis.elements)}")


class _Job:
    """What `fit` and `train` share. Every input and output is checked before the long work starts."""

    def __init__(self, frames: Path, settings: Path, out: Path, test: Path | None, plot: Path | None) -> None:
        from pliant.engine.description import yaml_file
        from pliant.solvers.molecular.three_body import read_xyz
        from pliant.solvers.molecular.three_body.learning.settings import SettingsFile

        _check_outputs([frames, settings, test], out, (".json",), plot)
        values, self.source = yaml_file.read(settings)
        self.settings, self.out, self.plot = self.source.validate(SettingsFile, values), out, plot
        self.loss = self.settings.model_dump(include={"kappa", "regularisation"})
        keys = self.settings.model_dump(include={"energy_key", "forces_key"})
        self.sets = {name: read_xyz(path, **keys) for name, path in [("train", frames), ("test", test)] if path}
        for data in self.sets.values():
            data.require_energies()
        with self._blaming("frame_weights"):
            self.train = self.sets["train"].weighted(self.settings.frame_weights)
        if bare := int(self.train.lacks_forces.sum()):
            print(f"warning: {frames}: {bare} of {len(self.train)} frames have no forces.", file=sys.stderr)

    def basis(self) -> "Basis":
        with self._blaming("basis"):
            if self.settings.basis is None:
                raise InputError("is missing. Add it, with the ranges of `pairs` and `triplets`.")
            return self.settings.basis.build(self.train.elements)

    def check_species(self, basis: "Basis") -> None:
        for data in self.sets.values():
            data.layout(basis)

    def configure(self, configure: Callable[..., Any], **flags: Any) -> Any:
        options = self.settings.runtime.model_dump(
            exclude_none=True, include={*inspect.signature(configure).parameters}
        )
        if "cache_folder" in options:
            options["cache_folder"] = Path(self.source.name).parent / options["cache_folder"]
        return configure(**options | {key: value for key, value in flags.items() if value is not None})

    def finish(self, potential: "Potential", evaluator: "Backend", status: Any, as_json: bool) -> None:
        from pliant.solvers.molecular.three_body.learning.parity import plot_parity

        potential.save(self.out)
        predictions = {
            name: _predict(potential, data, evaluator, f"Errors, {name}") for name, data in self.sets.items()
        }
        if self.plot is not None:
            plot_parity(self.plot, predictions)
        assert potential.covered is not None
        free, covered = len(potential.basis.free), int(potential.covered.sum())
        if as_json:
            summary = {"model": str(self.out), "free": free, "covered": covered, "status": status.as_dict()}
            print(json.dumps({name: _errors(p) for name, p in predictions.items()} | summary))
        else:
            print(f"{status}\n\n{_table(predictions)}")
            print(f"\nWrote {self.out}. The data cover {covered} of its {free} free coefficients.")

    @contextmanager
    def _blaming(self, key: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.source.error((key,), str(error)) from error


def _check_outputs(inputs: list[Path | None], out: Path | None, suffixes: tuple[str, ...], plot: Path | None) -> None:
    refuse_overwriting(inputs, [out, plot])
    check_output(out, suffixes)
    check_plot(plot)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    for warning in caught:
        print(f"warning: {warning.message}", file=sys.stderr)


def _load(path: Path) -> "Potential":
    from pliant.solvers.molecular.three_body import Potential

    if path.name.lower().removesuffix(".gz").endswith((".xyz", ".extxyz")):
        raise InputError(f"{path}: holds frames, where a potential is wanted. Give the .json or .uf3 file here.")
    with _plain_warnings():
        return Potential.load(path)


def _bar(title: str, total: int, unit: str) -> Any:
    from tqdm import tqdm

    return tqdm(desc=title, total=total, unit=unit, leave=False, mininterval=0.1 if sys.stderr.isatty() else 10)


def _predict(potential: "Potential", frames: "Frames", evaluator: "Backend", title: str) -> "Prediction":
    from pliant.solvers.molecular.three_body import predict

    evaluator.require()
    with _bar(title, len(frames), "frame") as bar:
        return predict(potential, frames, progress=bar.update, backend=evaluator.selected, device=evaluator.device.type)


def _errors(prediction: "Prediction") -> dict[str, Any]:
    sizes = {"frames": len(prediction.frames), "atoms": len(prediction.forces)}
    return sizes | {"energy_rmse": prediction.energy_rmse, "force_rmse": prediction.force_rmse}


def _table(predictions: dict[str, "Prediction"]) -> str:
    lines = [f"{'':5} {'frames':>8} {'atoms':>10} {'energy RMSE [meV/atom]':>24} {'force RMSE [eV/A]':>19}"]
    for name, p in predictions.items():
        energy = "-" if p.energy_rmse is None else f"{1000 * p.energy_rmse:.3f}"
        force = "-" if p.force_rmse is None else f"{p.force_rmse:.5f}"
        lines.append(f"{name:5} {len(p.frames):>8} {len(p.forces):>10} {energy:>24} {force:>19}")
    return "\n".join(lines)
