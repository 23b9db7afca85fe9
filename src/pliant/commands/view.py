"""`pliant view`."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

import pliant
from pliant._errors import InputError, optional_module
from pliant.commands.interrupts import interrupts
from pliant.commands.run import ColorBy, Draw, camera_with, scene_to_run, steps_per_frame
from pliant.commands.scenes import Device


def view(
    source: Annotated[str, typer.Argument(metavar="SCENE_OR_RECORDING", help="A scene, or an .h5 file.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="If it is taken, the next free one.")] = 8080,
    n_envs: Annotated[int, typer.Option(min=1, help="Environments of a live scene.")] = 1,
    device: Device = "auto",
    seed: Annotated[int, typer.Option(min=0, help="For the scene's random ranges.")] = 0,
    fps: Annotated[float, typer.Option(min=1, max=120, help="Frames a second, at most.")] = 25.0,
    color_by: ColorBy = None,
    draw: Draw = None,
) -> None:
    """Play a scene or a recording in the browser, served on 127.0.0.1."""
    with interrupts() as ctrl_c, ExitStack() as stack:
        optional_module("viser", "viewer")
        from pliant.engine.output.outputs import kind_of
        from pliant.engine.output.viewer import Live, Replay, Source, Viewer

        frames: Source
        if kind_of(source) == "recording":
            recording = stack.enter_context(pliant.Recording(source))
            if not len(recording):
                raise InputError(f"{source}: was stopped before its first frame. Record it again.")
            camera = camera_with(pliant.Camera(**recording.scene.get("camera", {})), None, color_by, draw)
            pliant.init(device)
            frames = Replay(recording)
        else:
            scene = scene_to_run(source)
            camera = camera_with(scene.camera, None, color_by, draw)
            pliant.init(device)
            print("Compiling…", file=sys.stderr)
            sim = scene.build(n_envs, seed=seed)
            sim._compile()
            frames = Live(sim, steps_per_frame(scene, fps))
        viewer = stack.enter_context(closing(Viewer(frames, camera, port, Path(source).name)))
        ctrl_c.defer()
        print(viewer.url, flush=True)
        print("Open that address in a browser. Ctrl-C stops.", file=sys.stderr)
        viewer.play(fps, lambda: ctrl_c.requested)
