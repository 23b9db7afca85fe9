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
import torch
from PIL import Image
from scenery import box, rigid, scene, soft
from tap_scene import FIXTURES, TAP, tap
from websockets.sync.client import connect

import pliant
from pliant.commands.view import view
from pliant.engine.output import sources
from pliant.engine.output.viewer import Live, Replay, Viewer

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


def viewing(source, device, *options):
    command = [sys.executable, "-m", "pliant", "view", source, "--port=0", f"--device={device}", *options]
    return running(command, stdout=subprocess.PIPE, text=True)


def evaluate(send, expression):
    return send("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")


def text_of(send):
    return evaluate(send, "document.body?.innerText") or ""


def screenshot(send):
    return np.array(
        Image.open(io.BytesIO(base64.b64decode(send("Page.captureScreenshot")["data"]))).convert("RGB"), int
    )


def where_is(pixels, channel):
    """A mask of those that are clearly red, green or blue."""
    return pixels[..., channel] - np.sort(pixels)[..., 1] > 60


def field(label):
    """The input beside a label, in JavaScript."""
    found = f"[...document.querySelectorAll('label')].find(x => x.innerText == '{label}')"
    row = f"(e => {{ while (!e.querySelector('input')) e = e.parentElement; return e }})({found})"
    return f"{row}.querySelector('input:not([type=hidden])')"


def turns(viewer, count=1):
    viewer.play(1000, iter([False] * count + [True]).__next__)


def drawn(layer):
    """The vertices that a layer of the viewer has sent."""
    return np.concatenate([node.vertices for node in layer._nodes])


in_browser = pytest.mark.skipif(not BROWSER, reason="needs Chromium")


@pytest.mark.slow
@in_browser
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
    with viewing(source, device, "--fps=2") as server:
        url = server.stdout.readline().strip()
        assert url.startswith("http://127.0.0.1:")
        if (table := Path("/proc/net/tcp")).exists():
            assert f"0100007F:{int(url.rpartition(':')[2]):04X} 00000000:0000 0A" in table.read_text()
        with page(url, tmp_path / "profile") as send:

            def shows_every_body():
                pixels = screenshot(send)[:, 330:750]  # between the panels
                return all(where_is(pixels, k).sum() > 20 for k in range(3))

            wait_for(lambda: NAME in text_of(send))
            first = wait_for(lambda: evaluate(send, f"{field('Time')}.value"))
            wait_for(lambda: evaluate(send, f"{field('Time')}.value") != first)
            wait_for(shows_every_body)
            assert evaluate(send, "document.title") == f"{source.name} · pliant" and source.name in text_of(send)
            assert evaluate(send, "document.querySelector('img[src=x]') === null")
        server.send_signal(signal.SIGINT)
        assert server.wait(30) == 0


@pytest.fixture
def hopping(tmp_path):
    """A recording in which a red body and the green block under it jump along x together, in two environments."""
    entities = {"top": soft(box(0.03), [0, 0, 0.05], color=[1, 0, 0]), "block": rigid(box(0.03), color=[0, 1, 0])}
    sim = scene(entities, camera={"position": [0, -0.9, 0.1], "look_at": [0, 0, 0.04]}).build(2)
    with pliant.Recorder(sim, path := tmp_path / "hop.h5") as recorder:
        for x in (-0.08, 0.04, -0.04, 0.08, 0):
            sim["top"].set_positions(
                sim["top"].positions
                - sim["top"].center_of_mass[:, None]
                + torch.tensor([x, 0, 0.05], device=sim.device)
            )
            sim["block"].set_pose([x, 0, 0.018])
            recorder.capture()
    return path


@pytest.mark.slow
@in_browser
def test_the_browser_draws_frames_whole_answers_wrong_numbers_and_fits_a_phone(tmp_path, device, hopping):
    with viewing(hopping, device, "--fps=30") as server, page(server.stdout.readline().strip(), tmp_path / "p") as send:
        places = []

        def columns():
            pixels = screenshot(send)[:, 330:750]
            return [where_is(pixels, k).nonzero()[1] for k in (0, 1)]

        def has_hopped():
            places.append([own.mean() for own in columns()])
            return len(places) >= 10 and np.ptp(places) > 50

        wait_for(lambda: "Playing" in text_of(send) and all(map(len, columns())))
        wait_for(has_hopped)
        assert np.abs(np.diff(places)).max() < 5
        evaluate(send, f"{field('Playing')}.click()")
        # The environment's notice follows the last frame on its way, which would undo a selection in that field.
        for label, typed, nearest in (("Environment", 7, 1), ("Frame", -1, 0), ("Frame", 999, 4)):
            evaluate(send, f"{field(label)}.focus(); {field(label)}.select()")
            send("Input.insertText", text=str(typed))
            wait_for(lambda: f"no {label.lower()} {typed}" in text_of(send))  # noqa: B023
            evaluate(send, f"{field(label)}.blur()")
            wait_for(lambda: evaluate(send, f"{field(label)}.value") == str(nearest))  # noqa: B023
        send("Emulation.setDeviceMetricsOverride", width=390, height=760, deviceScaleFactor=1, mobile=False)
        end = "document.querySelector('canvas[data-engine]').getBoundingClientRect().bottom"
        # In one expression, which has no value while viser makes the panel anew for the narrow screen.
        wait_for(lambda: evaluate(send, f"400 < {end} && {end} < {field('Playing')}.getBoundingClientRect().top"))
        assert server.poll() is None


@pytest.mark.parametrize(
    ("control", "typed", "nearest"), [("_index", -1, 0), ("_index", 1e9, 4), ("_env", 2, 1), ("_env", 0.4, 0)]
)
def test_a_frame_or_an_environment_that_does_not_exist_is_clamped_visibly(hopping, control, typed, nearest):
    with pliant.Recording(hopping) as recording, closing(Viewer(Replay(recording), pliant.Camera(), port=0)) as viewer:
        viewer._playing.value, getattr(viewer, control)._impl.value = False, typed  # as the browser sets it
        turns(viewer)
        assert getattr(viewer, control).value == nearest and viewer._notice.visible
        assert f"{typed}: they run from 0 to" in viewer._notice.content
        assert drawn(viewer._scene._soft).mean(0)[0] == pytest.approx(0 if typed == 1e9 else -0.08, abs=1e-4)


@pytest.mark.parametrize("kept_bytes", [2**28, 20_000])
def test_a_live_scene_nears_a_far_frame_by_single_frames_and_steps_back_into_the_same_run(monkeypatch, kept_bytes):
    monkeypatch.setattr(sources, "_KEPT_BYTES", kept_bytes)
    sim = tap(randomize={"dough": {"position": [[0.02, -0.01, 0.01], [0.03, 0.01, 0.014]]}}).build(2)
    with closing(Viewer(Live(sim, every=3), pliant.Camera(), port=0)) as viewer:
        viewer._playing.value, viewer._index.value, seen = False, 10, [drawn(viewer._scene._soft)]
        for number in range(1, 11):
            turns(viewer)
            seen.append(drawn(viewer._scene._soft))
            assert viewer._time.value == f"{0.015 * number:.6g} s"
        for viewer._index.value in (7, 0, 4):
            turns(viewer, 10)
            assert np.array_equal(drawn(viewer._scene._soft), seen[viewer._index.value])


def test_the_first_view_takes_in_the_whole_arm():
    sim = pliant.scenes.load("grasp").build()
    with closing(Viewer(Live(sim, every=8), sim.scene.camera, port=0)) as viewer:
        start = viewer._server.initial_camera
        rays, axis = drawn(viewer._scene._rigid) - start.position, start.look_at - start.position
        angles = np.arccos(rays @ axis / np.linalg.norm(rays, axis=1) / np.linalg.norm(axis))
        assert start.fov / 4 < angles.max() < start.fov / 2


@pytest.mark.slow
def test_atoms_are_not_offered_a_stress():
    live = Live(pliant.scenes.load("silicon").build(), every=1)
    with closing(Viewer(live, pliant.Camera(color_by="stress"), port=0)) as viewer:
        assert viewer._color_by.options == ("body", "speed") and not viewer._scale.visible and viewer._notice.visible


@pytest.mark.slow
def test_contact_forces_and_touch_are_shown_live_and_from_a_recording(tmp_path):
    pad = {"type": "touch", "attach": "paddle", "position": [0, 0, -0.01], "orientation": [0, 1, 0, 0]}
    sim = tap(sensors={"pad": pad | {"size": [0.02, 0.03], "resolution": [4, 6]}}).build()
    sim.step(15)
    with pliant.Recorder(sim, tmp_path / "a.h5") as recorder:
        recorder.capture()
    force, underside = float(sim["paddle"].contact_force().norm()), float(sim["paddle"].position[0, 2]) - 0.01
    with pliant.Recording(tmp_path / "a.h5") as recording:
        for source in (Replay(recording), Live(sim, every=3)):
            with closing(Viewer(source, pliant.Camera(), port=0)) as viewer:
                assert drawn(viewer._scene._marks).mean(0) == pytest.approx([0.025, 0, underside], abs=2e-3)
                assert (
                    viewer._maps["pad"][1].image.shape == (240, 160, 3)
                    and viewer._maps["pad"][1].image[..., 0].max() > 230
                )
                viewer._playing.value, viewer._forces.value = False, True
                turns(viewer)
                assert viewer._largest.value == f"{force:.3g} N" and drawn(viewer._scene._marks)[:, 2].max() > 0.07


@pytest.mark.gpu
@pytest.mark.parametrize("recorded", [True, False])
def test_the_command_serves_moving_surfaces_from_a_gpu(device, hopping, recorded):
    """Reads the messages that a browser would get."""
    import viser
    import zstandard

    with viewing(hopping if recorded else TAP, device, "--color-by=stress") as server:
        address, meshes = server.stdout.readline().strip().replace("http", "ws"), set()
        with connect(address, subprotocols=[f"viser-v{viser.__version__}"], max_size=None, proxy=None) as socket:
            while len(meshes) < 4:
                packet = socket.recv(60)
                size = int.from_bytes(packet[8:16], "little")
                if b"/soft0" in (messages := zstandard.decompress(packet[16 : 16 + size])) and b"vertices" in messages:
                    meshes.add(packet[16 + size :])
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
