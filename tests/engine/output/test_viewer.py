"""`pliant view`, in headless Chromium."""

import base64
import io
import itertools
import json
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tap_scene import FIXTURES, tap
from websockets.sync.client import connect

import pliant
from pliant.commands.view import view
from pliant.engine.output.viewer import Live, Viewer

NAME = "<img src=x onerror=\"document.title='run'\"> a/*b*"
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = (
    "--headless --no-sandbox --no-proxy-server --disable-background-networking --disable-dev-shm-usage "
    "--use-angle=swiftshader --enable-unsafe-swiftshader --window-size=1100,400 --remote-debugging-port=0"
)


def wait_for(condition, seconds=120):
    deadline = time.time() + seconds
    while not (result := condition()):
        assert time.time() < deadline, "timed out"
        time.sleep(0.3)
    return result


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def page(url, profile):
    """Yields a function that sends the page a command of the DevTools protocol."""
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with running([BROWSER, *FLAGS.split(), offline, f"--user-data-dir={profile}", "about:blank"]):
        announcement = profile / "DevToolsActivePort"
        port, path = wait_for(lambda: announcement.exists() and announcement.read_text().split())
        with connect(f"ws://127.0.0.1:{port}{path}", max_size=None, proxy=None) as socket:
            numbers, session = itertools.count(), {}

            def send(method, **params):
                socket.send(json.dumps({"id": (number := next(numbers)), "method": method, "params": params} | session))
                while (reply := json.loads(socket.recv(120))).get("id") != number:
                    pass
                return reply["result"]

            session |= send("Target.attachToTarget", flatten=True, **send("Target.createTarget", url=url))
            yield send


@pytest.mark.slow
@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
@pytest.mark.parametrize("recorded", [True, False])
def test_the_browser_shows_the_bodies_moving_and_names_stay_text(tmp_path, device, recorded):
    scene = tap().to_dict()
    scene["entities"][NAME] = scene["entities"].pop("dough")
    scene["entities"]["paddle"]["position"][1] = scene["script"][0]["move"]["position"][1] = 0.035
    source = tmp_path / "scene.yaml"
    source.write_text(json.dumps(scene))
    if recorded:
        sim, source = pliant.Scene.load(source).build(), tmp_path / "run.h5"
        with pliant.Recorder(sim, source) as recorder:
            for _ in range(5):
                sim.step(6)
                recorder.capture()
    command = [sys.executable, "-m", "pliant", "view", source, "--port=0", "--fps=2", f"--device={device}"]
    with running(command, stdout=subprocess.PIPE, text=True) as server:
        url = server.stdout.readline().strip()
        assert url.startswith("http://127.0.0.1:")
        if (table := Path("/proc/net/tcp")).exists():
            assert f"0100007F:{int(url.rpartition(':')[2]):04X} 00000000:0000 0A" in table.read_text()
        with page(url, tmp_path / "profile") as send:

            def evaluate(expression):
                return send("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

            def shows_every_body():
                picture = Image.open(io.BytesIO(base64.b64decode(send("Page.captureScreenshot")["data"])))
                picture.save(tmp_path / "page.png")
                pixels = np.array(picture.convert("RGB"), dtype=int)[:, 330:750]  # between the panels
                return all((pixels[..., k] - np.sort(pixels)[..., 1] > 60).sum() > 20 for k in range(3))

            def time_shown():
                return evaluate("[...document.querySelectorAll('input')].find(x => / s$/.test(x.value))?.value")

            wait_for(lambda: NAME in (evaluate("document.body?.innerText") or ""))
            first = wait_for(time_shown)
            wait_for(lambda: time_shown() != first)
            wait_for(shows_every_body)
            assert evaluate("document.title") != "run" and evaluate("document.querySelector('img[src=x]') === null")
        server.send_signal(signal.SIGINT)
        assert server.wait(30) == 0


def test_a_live_scene_steps_to_the_frame_asked_for_and_starts_again():
    live = Live(tap().build(2), every=8)
    times = [float(live.frame(index, 1, ()).time) for index in (0, 1, 4, 1)]
    assert live.n_frames == 5 and times == pytest.approx([0, 0.04, 0.15, 0.04])


def test_the_viewer_takes_the_cameras_up_and_shows_the_range_of_its_colours():
    camera = pliant.Camera(up=[0, 1, 0], color_by="speed", color_max=2)
    with closing(Viewer(Live(tap().build(), every=8), camera, port=0)) as viewer:
        viewer.play(100, iter([False, True]).__next__)
        assert viewer._server.initial_camera.up.tolist() == [0, 1, 0]
        assert viewer._scale.visible and viewer._scale.value == "0 to 2 m/s"


def test_a_cut_recording_and_a_missing_extra_are_explained(tmp_path, monkeypatch):
    (tmp_path / "cut.h5").write_bytes((FIXTURES / "tap-version-1.h5").read_bytes()[:5000])
    with pytest.raises(pliant.InputError, match="cut.h5: is truncated"):
        view(str(tmp_path / "cut.h5"))
    monkeypatch.setitem(sys.modules, "viser", None)
    with pytest.raises(pliant.InputError, match=r'pip install "\.\[viewer\]"'):
        view("grasp")
