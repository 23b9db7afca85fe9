"""Plays a live simulation or a recording in the browser. The server listens on 127.0.0.1 only."""

import contextlib
import io
import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from pliant._errors import optional_module
from pliant.engine.description.camera import Camera
from pliant.engine.drawing.colors import FIELD, Painter
from pliant.engine.drawing.renderer import aim
from pliant.engine.drawing.stage import Frame, Stage
from pliant.engine.mechanisms.parts import quaternion
from pliant.engine.output.recording import Recording

if TYPE_CHECKING:
    from pliant.engine.simulation import Simulation

HOST = "127.0.0.1"
MAX_POINTS = 300_000  # of one body; a larger one is thinned


class Source(Protocol):
    """Numbered frames."""

    stage: Stage
    n_envs: int
    n_frames: int
    seekable: bool

    def frame(self, index: int, env: int, fields: tuple[str, ...]) -> Frame: ...


class Replay:
    seekable = True

    def __init__(self, recording: Recording) -> None:
        self._recording, self.stage = recording, recording.stage
        self.n_frames, self.n_envs = recording.times.shape

    def frame(self, index: int, env: int, fields: tuple[str, ...]) -> Frame:
        return self._recording.frame(index, slice(env, env + 1))


class Live:
    """Steps as frames are asked for, and resets to go back."""

    seekable = False

    def __init__(self, sim: "Simulation", every: int) -> None:
        self._sim, self._every, self._steps = sim, every, 0
        self.stage, self.n_envs, self.n_frames = sim._stage(), sim.n_envs, -(-sim.scene.steps // every) + 1

    def frame(self, index: int, env: int, fields: tuple[str, ...]) -> Frame:
        wanted = min(index * self._every, self._sim.scene.steps)
        if wanted < self._steps:
            self._sim.reset()
            self._steps = 0
        self._sim.step(wanted - self._steps)
        self._steps = wanted
        return self._sim._frame(fields).of([env])


class Viewer:
    """If `port` is taken, it takes the next free one: see `url`."""

    def __init__(self, source: Source, camera: Camera, port: int) -> None:
        viser, self._source, self._camera = optional_module("viser", "viewer"), source, camera
        first = source.frame(0, 0, ())
        with contextlib.redirect_stdout(io.StringIO()):  # its banner
            self._server = server = viser.ViserServer(HOST, port, "pliant", verbose=False)
        self.url = f"http://{HOST}:{server.get_port()}"
        server.gui.configure_theme(show_logo=False, show_share_button=False)  # sharing would open a public tunnel
        position, target = aim(source.stage, Camera() if camera.attach else camera, first)
        server.initial_camera.position, server.initial_camera.look_at = position, target
        server.initial_camera.fov = math.radians(camera.fov_deg)
        if not camera.attach:
            server.initial_camera.up = camera.up
        self._add_scene(float(np.linalg.norm(position - target)))
        self._add_controls()
        self._painters: dict[str, Painter] = {}

    def play(self, fps: float, stopped: Callable[[], bool]) -> None:
        """Loops until `stopped`. The controls are read here, so that only this thread touches the source."""
        shown = None
        while not stopped():
            began = time.perf_counter()
            choice = (int(self._index.value), int(self._env.value) % self._source.n_envs, self._color_by.value)
            if choice != shown:
                self._show(*choice)
                shown = choice
            for name, cloud in self._clouds.items():
                cloud.visible = self._visible[name].value
            time.sleep(max(1 / fps - (time.perf_counter() - began), 1e-3))
            if self._playing.value and self._index.value == choice[0]:
                self._index.value = (choice[0] + 1) % self._source.n_frames

    def close(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            self._server.stop()

    def _add_scene(self, distance: float) -> None:
        # Nodes are numbered, because a name with a slash would be read as a path.
        scene, stage = self._server.scene, self._source.stage
        links = {surface.link for surface in stage.surfaces}
        self._links = {link: scene.add_frame(f"/link{link}", show_axes=False) for link in sorted(links)}
        for index, surface in enumerate(stage.surfaces):
            node, color = f"/link{surface.link}/surface{index}", _bytes(surface.color).tolist()
            if surface.endless:
                x, y = (np.diff(surface.vertices[surface.faces[0]], axis=0)) / 2
                turn = quaternion(Rotation.from_matrix(np.stack([x, y, np.cross(x, y)], 1)))
                cell, middle = 10 ** round(math.log10(distance / 10)), surface.vertices.mean(0)
                sizes = {"cell_size": cell, "section_size": 10 * cell, "fade_distance": 8 * distance}
                scene.add_grid(node, infinite_grid=True, wxyz=turn, position=middle, **sizes)
            else:
                scene.add_mesh_simple(
                    node, surface.vertices, surface.faces, color=color, side="double", flat_shading=True
                )
        self._clouds = {
            name: scene.add_point_cloud(
                f"/cloud{index}",
                np.zeros((0, 3)),
                (0, 0, 0),
                point_size=1.4 * cloud.radius,  # viser draws this as a radius
                point_shape="circle",
                precision="float32",
            )
            for index, (name, cloud) in enumerate(stage.clouds.items())
        }

    def _add_controls(self) -> None:
        # Names go only into plain labels, never into Markdown or HTML.
        gui, source = self._server.gui, self._source
        self._playing = gui.add_checkbox("Playing", True)
        self._index = gui.add_slider("Frame", 0, max(source.n_frames - 1, 1), 1, 0, disabled=not source.seekable)
        gui.add_button("Restart").on_click(lambda _: setattr(self._index, "value", 0))
        self._time = gui.add_text("Time", "", disabled=True)
        self._env = gui.add_number("Environment", 0, min=0, max=source.n_envs - 1, step=1, visible=source.n_envs > 1)
        self._color_by = gui.add_dropdown("Colour by", list(FIELD), initial_value=self._camera.color_by)
        self._scale = gui.add_text("Blue to red", "", disabled=True, visible=False)
        self._visible = {name: gui.add_checkbox(name, True) for name in source.stage.clouds}

    def _show(self, index: int, env: int, color_by: str) -> None:
        frame = self._source.frame(min(index, self._source.n_frames - 1), env, FIELD[color_by])
        if color_by not in self._painters:
            top = self._camera.color_max if color_by == self._camera.color_by else None
            self._painters[color_by] = Painter(self._source.stage, color_by, top, frame.time.device)
        colors, poses = self._painters[color_by](frame), frame.poses[0].cpu().numpy()
        with self._server.atomic():
            for link, node in self._links.items():
                node.position, node.wxyz = poses[link, :3], poses[link, 3:]
            for name, own in frame.particles.items():
                chosen = own["active"][0].nonzero()[:, 0]
                chosen = chosen[:: len(chosen) // (MAX_POINTS + 1) + 1]
                self._clouds[name].points = own["positions"][0, chosen].to("cpu", torch.float32).numpy()
                self._clouds[name].colors = _bytes(colors[name][0, chosen].cpu().numpy())
            self._time.value = f"{float(frame.time[0]):.6g} {self._source.stage.units[1]}"
            self._scale.value, self._scale.visible = self._painters[color_by].scale(), color_by != "body"


def _bytes(color: Any) -> np.ndarray:
    return np.rint(np.multiply(color, 255)).astype(np.uint8)
