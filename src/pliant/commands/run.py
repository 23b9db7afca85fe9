"""`pliant run`."""

import re
import sys
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pliant
from pliant._errors import InputError
from pliant.commands.interrupts import EXIT_STATUS, Interrupts, interrupts
from pliant.commands.scenes import AsJson, Device, SceneArgument, open_scene, report

if TYPE_CHECKING:
    from pliant.engine.description.camera import Camera
    from pliant.engine.output.outputs import Recorder
    from pliant.engine.scene import Scene
    from pliant.engine.simulation import Simulation
    from pliant.engine.states.state import State

ColorBy = Annotated[str | None, typer.Option(help="body, speed or stress. By default, as the scene's camera says.")]
Draw = Annotated[str | None, typer.Option(help="surfaces or particles. By default, as the scene's camera says.")]
_RESUME = "A .state file to go on from. A series goes on too, but films and recordings start afresh."
_OUT = "A file to write: .png, .gif, .mp4, .h5, .usdc, .vtk, .ply or .state. May repeat."


def run(
    scene: SceneArgument,
    n_envs: Annotated[int | None, typer.Option(min=1, help="Environments: 1, or as many as --resume holds.")] = None,
    steps: Annotated[int | None, typer.Option(min=0, help="By default, until the scene's duration.")] = None,
    device: Device = "auto",
    precision: Annotated[str, typer.Option(help="f32 or f64.")] = "f32",
    seed: Annotated[int, typer.Option(min=0, help="For the scene's random ranges.")] = 0,
    out: Annotated[list[Path] | None, typer.Option(help=_OUT)] = None,
    resume: Annotated[Path | None, typer.Option(help=_RESUME)] = None,
    fps: Annotated[float, typer.Option(help="The rate at which films play.")] = 25.0,
    every: Annotated[int | None, typer.Option(min=1, help="Steps between frames. By default, real time.")] = None,
    show: Annotated[list[int] | None, typer.Option(help="The environment in pictures: 0. May repeat.")] = None,
    size: Annotated[str | None, typer.Option(help="Of pictures, such as 640x480.")] = None,
    color_by: ColorBy = None,
    as_json: AsJson = False,
    draw: Draw = None,
) -> None:
    """Run a scene, write pictures and recordings of it, and print where everything ended.

    step_ms is the time of a step of the whole batch, without compiling or outputs.
    """
    with interrupts() as ctrl_c:
        from pliant.engine.output.outputs import Recorder, check_outputs

        loaded, paths, shown = scene_to_run(scene), out or [], show or [0]
        camera = camera_with(loaded.camera, size, color_by, draw)
        state = _read_state(resume, loaded) if resume else None
        n_envs = n_envs or (state.n_envs if state else 1)
        if state and state.n_envs not in (1, n_envs):
            raise InputError(f"{resume}: holds {state.n_envs} environments, not {n_envs}. Leave out --n-envs.")
        check_outputs(paths, n_envs, shown, fps)
        pliant.init(device, precision)
        sim = loaded.build(n_envs=n_envs, seed=seed)
        if state:
            sim.restore(state)
        first = round(float(sim.time.min()) / loaded.dt)
        if state and steps is None and first >= loaded.steps:
            raise InputError(f"{resume}: is at the end of the scene's duration. Give --steps to go on.")
        every = every or steps_per_frame(loaded, fps)
        with Recorder(sim, *paths, fps=fps, camera=camera, envs=shown, first_number=-(-first // every)) as recorder:
            wanted = range(first, loaded.steps if steps is None else first + steps)
            count, step_ms = _advance(sim, wanted, recorder, every, ctrl_c)
    if ctrl_c.requested:
        print(f"Stopped at t = {float(sim.time[0]):g}. Each output holds the run so far.", file=sys.stderr)
        raise typer.Exit(EXIT_STATUS)
    facts = {key: sim.info()[key] for key in ("device", "schedule", "n_envs", "n_particles", "substeps")}
    result = {"scene": scene, **facts, "steps": count, "time": round(float(sim.time[0]), 6), "step_ms": step_ms}
    ends = {name: _where(sim, name) for name in sim}
    report(
        result | ({"entities": ends} if as_json else {f"{n}.{k}": v for n in ends for k, v in ends[n].items()}), as_json
    )


def scene_to_run(source: str) -> "Scene":
    """As `open_scene`, but says what to do with a file that `--out` wrote."""
    from pliant.engine.output.outputs import kind_of

    if kind := kind_of(source):
        uses = {"recording": "Play it with `pliant view`.", "state": "Go on from it with `pliant run SCENE --resume`."}
        use = uses.get(kind, "Give a scene's file or name; `pliant view` also takes an .h5 recording.")
        raise InputError(f"{source}: is named as an output, not as a scene. {use}")
    return open_scene(source)


def camera_with(camera: "Camera", size: str | None, color_by: str | None, draw: str | None) -> "Camera":
    changes: dict[str, Any] = {} if draw is None else {"draw": draw}
    if color_by is not None and color_by.lower() != camera.color_by:
        changes |= {"color_by": color_by, "color_max": None}
    if size is not None:
        if not (sides := re.fullmatch(r"(\d{1,9})[xX×](\d{1,9})", size)):
            raise InputError(f"--size should be a width and a height, such as 640x480, but is {size!r}.")
        changes |= {"width": int(sides[1]), "height": int(sides[2])}
    return type(camera)(**dict(camera) | changes)


def steps_per_frame(scene: "Scene", fps: float) -> int:
    """For real time; but the scene lasts at least 10 frames, and atoms, which have no real time, last 100."""
    from pliant.engine.description.atoms import has_atoms

    count = scene.steps // 100 if has_atoms(scene.entities) else min(round(1 / (fps * scene.dt)), scene.steps // 10)
    return max(count, 1)


def _read_state(path: Path, scene: "Scene") -> "State":
    from pliant.engine.output.outputs import kind_of
    from pliant.engine.states.same_scene import check_same_scene

    if kind_of(path) == "recording":
        raise InputError(f"{path}: a run cannot go on from a recording. Write a state, with --out FILE.state.")
    state: State = pliant.State.read(path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # restoring it will warn
        check_same_scene(state, scene)
    return state


def _advance(
    sim: "Simulation", steps: range, recorder: "Recorder", every: int, ctrl_c: Interrupts
) -> tuple[int, float | None]:
    """The steps taken, and the milliseconds that each took without its outputs."""
    from tqdm import tqdm

    from pliant.solvers.runtime.device import synchronize

    with tqdm(total=len(steps), unit="step", desc="compiling") as bar:
        if steps:
            sim._compile()  # while no file is open, so that Ctrl-C may still end the process at once
        ctrl_c.defer()
        bar.set_description("running")
        bar.unpause()
        recorder.capture()
        count, began = 0, time.perf_counter()
        while count < len(steps) and not ctrl_c.requested:
            sim.step()
            count += 1
            bar.update()
            if (steps.start + count) % every == 0 or count == len(steps):
                synchronize()
                paused = time.perf_counter()
                recorder.capture()
                began += time.perf_counter() - paused
        sim.check()
    return count, round((time.perf_counter() - began) * 1e3 / count, 3) if count else None


def _where(sim: "Simulation", name: str) -> dict[str, Any]:
    """Of the first environment."""
    key = next(key for key in ("center_of_mass", "joint_positions", "position") if hasattr(type(sim[name]), key))
    return {key: [round(x, 6) for x in getattr(sim[name], key)[0].tolist()]}
