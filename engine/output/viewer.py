"""Plays a live simulation or a recording in the browser. The server listens on 127.0.0.1 only."""

import contextlib
import html
import io
import json
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pliant._errors import optional_module
from pliant.engine.description.camera import Camera
from pliant.engine.drawing import aiming, overlays
from pliant.engine.drawing.colors import FIELD, Painter, colorings
from pliant.engine.drawing.stage import FIELDS, Frame, extent
from pliant.engine.output.sources import Live, Replay, Source
from pliant.engine.output.viewer_scene import ViewerScene
from pliant.solvers.runtime.device import runtime

__all__ = ["Live", "Replay", "Source", "Viewer"]

HOST = "127.0.0.1"
_NOTICE_SECONDS = 20
_MOST_MAPS = 6  # in the panel; the scene shows every pad
# On a narrow screen viser lays its panel over the scene. This puts it below.
_NARROW = """@media (max-width: 36em) {
  .mantine-Paper-root[style*="position: fixed"] { width: 100% !important; height: 36% !important; }
  .mantine-Paper-root[style*="position: fixed"] div[style*="width: 20em"] { width: 100% !important; }
  div:has(> div > canvas[data-engine]) { height: 64% !important; }
}"""


class _Choice(NamedTuple):
    """What the controls ask to see."""

    number: int
    env: int
    color_by: str
    forces: bool
    hidden: tuple[str, ...]


class Viewer:
    """If `port` is taken, it takes the next free one: see `url`. `title` names the tab and the panel."""

    def __init__(self, source: Source, camera: Camera, port: int, title: str = "pliant") -> None:
        viser, self._source, self._camera = optional_module("viser", "viewer"), source, camera
        first = source.frame(0, 0, FIELDS)
        with contextlib.redirect_stdout(io.StringIO()):  # its banner
            self._server = server = viser.ViserServer(HOST, port, title, verbose=False)
        self.url = f"http://{HOST}:{server.get_port()}"
        server.gui.configure_theme(show_logo=False, show_share_button=False)  # sharing would open a public tunnel
        self._aim(Camera() if camera.attach else camera, first)
        self._scene = ViewerScene(
            server.scene, source.stage, camera.draw, extent(source.stage, first)[1], runtime().device
        )
        self._add_controls(first, title)
        self._painters: dict[str, Painter] = {}
        self._shown = self._choice()
        self._show(self._shown)

    def play(self, fps: float, stopped: Callable[[], bool]) -> None:
        """Loops until `stopped`. The controls are read here, so that only this thread touches the source.

        A live scene nears a far frame one frame at a time, so the page and Ctrl-C stay answered.
        """
        while not stopped():
            began, wanted = time.perf_counter(), self._choice()
            if (choice := wanted._replace(number=self._source.towards(wanted.number))) != self._shown:
                self._show(choice)
                self._shown = choice
            if choice == wanted:
                self._notice.visible = time.monotonic() < self._notice_ends
                time.sleep(max(1 / fps - (time.perf_counter() - began), 1e-3))
                if self._playing.value and self._index.value == choice.number:
                    self._index.value = (choice.number + 1) % self._source.n_frames

    def close(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            self._server.stop()

    def _aim(self, camera: Camera, first: Frame) -> None:
        start, slope = self._server.initial_camera, aiming.slope(camera)
        start.position, start.look_at = aiming.aim(self._source.stage, camera, first, whole=True)
        start.fov, start.up = 2 * math.atan(slope), camera.up

        def widen(client: Any) -> None:  # so that an upright screen shows as much from side to side
            if 0 < client.camera.aspect < 1:
                client.camera.fov = 2 * math.atan(slope / client.camera.aspect)

        self._server.on_client_connect(widen)

    def _add_controls(self, first: Frame, title: str) -> None:
        # Entities' names go only into plain labels, never into Markdown or HTML.
        gui, source, color_by = self._server.gui, self._source, self._camera.color_by
        name_the_tab = html.escape(f"document.title = {json.dumps(f'{title} · pliant')}")
        gui.add_html(f'<style onload="{name_the_tab}">{_NARROW}</style>')
        self._notice, self._notice_ends = gui.add_markdown("", visible=False), 0.0
        self._playing = gui.add_checkbox("Playing", True)
        self._index = gui.add_slider("Frame", 0, max(source.n_frames - 1, 1), 1, 0)
        gui.add_button("Restart").on_click(lambda _: setattr(self._index, "value", 0))
        self._time = gui.add_text("Time", "", disabled=True)
        self._env = gui.add_number("Environment", 0, step=1, visible=source.n_envs > 1)
        if color_by not in (offered := colorings(first)):
            self._tell(f"Nothing here has a {color_by} to be coloured by.")
        self._color_by = gui.add_dropdown(
            "Colour by", offered, initial_value=color_by if color_by in offered else "body"
        )
        self._scale = gui.add_text("Blue to red", "", disabled=True, visible=False)
        self._forces = gui.add_checkbox("Contact forces", False, visible=first.contacts is not None)
        self._largest = gui.add_text("Longest arrow", "", disabled=True, visible=False)
        self._visible = {name: gui.add_checkbox(name, True) for name in source.stage.clouds}
        self._maps = {
            name: (gui.add_text(name, "", disabled=True), gui.add_image(np.zeros((1, 1, 3), np.uint8), format="png"))
            for name in list(source.stage.pads)[:_MOST_MAPS]
        }

    def _choice(self) -> _Choice:
        number = self._within(self._index, self._source.n_frames, "frame")
        env = self._within(self._env, self._source.n_envs, "environment")
        hidden = tuple(name for name, box in self._visible.items() if not box.value)
        return _Choice(number, env, self._color_by.value, self._forces.value, hidden)

    def _within(self, control: Any, count: int, what: str) -> int:
        """A control's value. One that does not exist is replaced by the nearest, there too, and the page says so."""
        typed = control.value
        nearest = round(float(np.nan_to_num(np.array(typed, float)).clip(0, count - 1)))
        if nearest != typed:
            control.value = nearest
            self._tell(f"There is no {what} {typed}: they run from 0 to {count - 1}. Going to {nearest}.")
        return nearest

    def _tell(self, text: str) -> None:
        self._notice.content, self._notice.visible = f"**{text}**", True
        self._notice_ends = time.monotonic() + _NOTICE_SECONDS

    def _show(self, choice: _Choice) -> None:
        stage, color_by, device = self._source.stage, choice.color_by, runtime().device
        frame = self._source.frame(choice.number, choice.env, FIELD[color_by])._on(device)
        if color_by not in self._painters:
            top = self._camera.color_max if color_by == self._camera.color_by else None
            self._painters[color_by] = Painter(stage, color_by, top, device)
        painter = self._painters[color_by]
        send = self._scene.prepare(frame, painter(frame), color_by == "body", choice.hidden, choice.forces)
        with self._server.atomic():
            send()
            self._time.value = f"{float(frame.time[0]):.6g} {stage.units[1]}"
            self._scale.value, self._scale.visible = painter.scale(), color_by != "body"
            self._largest.value, self._largest.visible = f"{overlays.largest_force(frame):.3g} N", choice.forces
        for name, (text, picture) in self._maps.items():
            text.value = f"{float(frame.touch[name].norm(dim=3).max()):.3g} N on the reddest taxel"
            picture.image = overlays.touch_map(stage, frame, name)
