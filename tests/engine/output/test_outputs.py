"""Pictures, recordings, series and `pliant run`."""

import io
import json
import math
import os
import signal
import subprocess
import sys
import time

import h5py
import imageio_ffmpeg
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from tap_scene import FIXTURES, TAP, assert_same, tap

import pliant
from pliant.commands.run import run
from pliant.commands.view import view
from pliant.engine.drawing.stage import Frame, Stage
from pliant.engine.output import staged_file
from pliant.engine.output.recording import key_for, record
from pliant.solvers.stepping.kernels import compiled_count

ABOVE = {"position": [0, 0, 0.3], "look_at": [0, 0, 0], "up": [0, 1, 0], "width": 120, "height": 80, "fov_deg": 20}


def pixel_of(x, y, z):
    """Row and column, for the camera ABOVE."""
    focal = 40 / math.tan(math.radians(10))
    return int(40 - focal * y / (0.3 - z)), int(60 + focal * x / (0.3 - z))


def command(device, *arguments):
    return [sys.executable, "-m", "pliant", "run", str(TAP), "--device", device, *map(str, arguments)]


@pytest.fixture(scope="module")
def written(tmp_path_factory, device):
    folder = tmp_path_factory.mktemp("outputs é")
    paths = [folder / f"a b.{suffix}" for suffix in ("PNG", "gif", "mp4", "h5", "ply", "vtk", "state")]
    run(str(TAP), n_envs=2, device=device, out=paths, every=10, size="161x120")
    return folder


def test_depth_and_colour_match_the_geometry_in_each_environment():
    sim = tap().build(2)
    sim["paddle"].set_pose([-0.03, 0.02, 0.05], envs=1)
    rgb, depth = sim.render(pliant.Camera(**ABOVE))
    assert rgb.shape == (2, 80, 120, 3) and rgb.dtype == torch.uint8 and rgb.device == depth.device == sim.device
    for env, point, channel in ((0, (0.025, 0, 0.045), 1), (1, (-0.03, 0.02, 0.06), 1), (1, (0.025, 0, 0.02), 0)):
        assert float(depth[env][pixel_of(*point)]) == pytest.approx(0.3 - point[2], abs=1e-5 if channel else 2e-3)
        assert rgb[env][pixel_of(*point)].argmax() == channel
    assert float(depth[0][pixel_of(-0.03, 0, 0)]) == pytest.approx(0.3, abs=1e-5)  # the tap's idle slots are hidden
    assert depth[0, 0, 0] == torch.inf
    area = 0.02 * 0.03 * (40 / math.tan(math.radians(10)) / 0.255) ** 2
    assert int((depth[0] < 0.2551).sum()) == pytest.approx(area, rel=0.06)
    floor = (depth[0] - 0.3).abs() < 1e-5
    assert rgb[0][floor][:, 0].min() < 0.75 * rgb[0][floor][:, 0].median()  # a shadow


def test_an_attached_camera_follows_its_link_and_a_broken_environment_draws_safely():
    sim = tap().build(3)
    sim["paddle"].set_pose([[-0.03, 0, 0.05], [-0.03, 0, 0.08], [0, 0, 0.05]])
    sim["dough"].set_positions(math.nan, envs=2)
    camera = pliant.Camera(attach="paddle", position=[0, 0, -0.011], look_at=[0, 0, -1], width=16, height=16)
    assert sim.render(camera)[1][:, 8, 8].tolist() == pytest.approx([0.039, 0.069, 0.039], abs=1e-5)
    with pytest.raises(pliant.InputError, match="camera.attach: 'padle'.*Did you mean 'paddle'"):
        tap(camera=camera.model_dump() | {"attach": "padle"})


def test_colour_by_speed_and_by_stress():
    sim = tap(script=[]).build(2)
    sim["paddle"].set_pose([-0.03, 0.02, 0.08])
    sim["dough"].set_velocities([0, 0, -1], envs=1)
    at = pixel_of(0.025, 0, 0.019)
    rgb, _ = sim.render(pliant.Camera(**ABOVE, color_by="speed", color_max=1))
    assert [rgb[env][at].argmax() for env in (0, 1)] == [2, 0]  # blue at rest, red at the top of the scale
    sim.step()
    rgb, _ = sim.render(pliant.Camera(**ABOVE, color_by="Stress", color_max=500))
    assert [rgb[env][at].argmax() for env in (0, 1)] == [2, 0]


def test_films_end_on_the_still_picture(written):
    still = np.array(Image.open(written / "a b.PNG"), dtype=float)
    with Image.open(written / "a b.gif") as gif:
        first = np.array(gif.convert("RGB"), dtype=float)
        gif.seek(3)
        assert gif.n_frames == 4 and np.abs(np.array(gif.convert("RGB")) - still).mean() < 0.5
    assert still.shape == (120, 161, 3) and np.abs(first - still).mean() > 1
    _, *frames = imageio_ffmpeg.read_frames(str(written / "a b.mp4"))
    last = np.frombuffer(frames[-1], np.uint8).reshape(120, 162, 3)[:, :161]
    assert len(frames) == 4 and np.abs(last - still).mean() < 3
    assert not list(written.glob(".*"))


def test_recording_series_and_state_hold_the_simulation(written):
    sim = tap().build(2)
    sim.step(30)
    assert_same(pliant.State.read(written / "a b.state"), sim.save())
    with pliant.Recording(written / "a b.h5") as recording:
        assert recording.times[:, 1] == pytest.approx([0, 0.05, 0.1, 0.15]) and recording.scene == tap().to_dict()
        assert torch.equal(recording[-1].particles["tap"]["velocities"], sim["tap"].velocities.cpu())
        assert torch.equal(
            recording[-1].poses[:, recording.stage.links.index("paddle"), :3], sim["paddle"].position.cpu()
        )
    points = torch.cat([sim[name].positions[0][sim[name].active[0]] for name in ("dough", "tap")]).cpu().numpy()
    assert np.array_equal(trimesh.load(written / "a b_00003.ply").vertices, points)
    assert trimesh.load(written / "a b-rigid_00003.ply").bounds[1, 2] == pytest.approx(0.032, abs=1e-5)
    body = (written / "a b_00003.vtk").read_bytes().partition(f"POINTS {len(points)} float\n".encode())[2]
    assert np.array_equal(np.frombuffer(body, ">f4", points.size), points.ravel())
    assert json.loads((written / "a b.vtk.series").read_text())["files"][3]["name"] == "a b_00003.vtk"


def test_resume_ends_where_an_unbroken_run_does(written, tmp_path, device):
    path = tmp_path / "run.state"
    run(str(TAP), n_envs=2, steps=11, device=device, out=[path])
    run(str(TAP), device=device, resume=path, out=[path])
    assert_same(pliant.State.read(path), pliant.State.read(written / "a b.state"))
    with pytest.raises(pliant.InputError, match="at the end.*--steps"):
        run(str(TAP), device=device, resume=path)
    with pytest.raises(pliant.InputError, match="run.state: is from another scene"):
        run("grasp", device=device, resume=path)


def test_a_series_that_is_resumed_twice_keeps_every_moment(tmp_path, device):
    state, index = tmp_path / "a.state", tmp_path / "a.vtk.series"
    for steps, resume in ((6, None), (6, state), (4, state)):
        run(str(TAP), steps=steps, every=4, device=device, resume=resume, out=[state, tmp_path / "a.vtk"])
    files = json.loads(index.read_text())["files"]
    assert [file["time"] for file in files] == [0, 0.02, 0.03, 0.04, 0.06, 0.08]
    assert [file["name"] for file in files] == sorted(path.name for path in tmp_path.glob("a_*"))
    index.write_text("{")
    run(str(TAP), steps=0, every=4, device=device, resume=state, out=[tmp_path / "a.vtk"])
    assert json.loads(index.read_text())["files"] == [{"name": "a_00004.vtk", "time": 0.08}]


@pytest.mark.parametrize("envs", [1, [False, True], torch.tensor([-1])])
def test_a_recorder_takes_envs_as_the_setters_do(tmp_path, envs):
    sim = tap().build(2)
    sim["paddle"].set_pose([0, 0, 0.07], envs=1)
    with pliant.Recorder(sim, tmp_path / "a.ply", envs=envs) as recorder:
        recorder.capture()
    assert trimesh.load(tmp_path / "a-rigid_00000.ply").bounds[1, 2] == pytest.approx(0.08)
    with pytest.raises(pliant.InputError, match="inside its `with` block"):
        recorder.capture()


def test_an_output_given_in_the_wrong_place_is_explained(written, device):
    with pytest.raises(pliant.InputError, match="a b.h5: .* Play it with `pliant view`"):
        run(str(written / "a b.h5"), device=device)
    with pytest.raises(pliant.InputError, match="a b.state: .*--resume"):
        view(str(written / "a b.state"))
    with pytest.raises(pliant.InputError, match="a b.h5: a run cannot go on from a recording"):
        run(str(TAP), device=device, resume=written / "a b.h5")


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("a.jpeg", {}, "no format has the suffix '.jpeg'"),
        ("missing/a.png", {}, "does not exist"),
        ("a.png", {"size": "640"}, "such as 640x480"),
        ("a.png", {"size": "9000x480"}, "width: should be less than or equal to 4096"),
        ("a.png", {"show": [1]}, "numbered 0 to 0"),
        ("a.png", {"color_by": "heat"}, "'body', 'speed' or 'stress'"),
        ("a.png", {"draw": "balls"}, "'surfaces' or 'particles'"),
        ("a.gif", {"fps": 60}, "at most 50"),
        ("a.mp4", {}, r'pip install "\.\[video\]"'),
    ],
)
def test_bad_outputs_are_refused_before_anything_compiles(tmp_path, monkeypatch, device, name, options, words):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    compiled = compiled_count()
    with pytest.raises(pliant.InputError, match=words):
        run("grasp", device=device, out=[tmp_path / name], **options)
    assert compiled_count() == compiled and not list(tmp_path.iterdir())


def test_the_stored_version_1_recording_opens_and_a_cut_one_is_refused(tmp_path):
    with pliant.Recording(FIXTURES / "tap-version-1.h5") as recording:
        assert len(recording) == 2 and recording[1].particles["dough"]["positions"].shape == (1, 27, 3)
        assert recording.stage.clouds["tap"].color == [0.1, 0.1, 0.9]
    data = (FIXTURES / "tap-version-1.h5").read_bytes()
    for length in (0, 100, len(data) // 2, len(data) - 1):
        (tmp_path / "cut.h5").write_bytes(data[:length])
        with pytest.raises(pliant.InputError, match="cut.h5: is truncated"):
            pliant.Recording(tmp_path / "cut.h5")


@pytest.mark.parametrize("name", ["a.h5", "a.ply", "a.state"])
def test_a_second_recorder_of_one_file_is_refused_until_the_first_has_ended(tmp_path, name):
    sim, other = tap().build(), tap().build(2)
    second = pliant.Recorder(other, tmp_path / "b.state", tmp_path / name)
    with pliant.Recorder(sim, tmp_path / name) as first:
        first.capture()
        with pytest.raises(pliant.InputError, match=f"{name}: another recorder is writing"), second:
            second.capture()
        first.capture()
    if name == "a.h5":
        with pliant.Recording(tmp_path / name) as recording:
            assert recording.times.shape == (2, 1)
    with second:
        second.capture()
    assert (tmp_path / "b.state").exists() and not list(tmp_path.glob(".*"))


def test_a_recording_that_is_open_elsewhere_or_still_grows_is_read(tmp_path):
    path = tmp_path / "r.h5"
    with record(path, {}, Stage(["world"])) as add:
        for count in (64, 64, 200):  # HDF5's index nodes hold 64, so they split under the reader
            for k in range(count):
                add(Frame(torch.full((1,), k), torch.full((1, 1, 7), k), {}), {})
            with h5py.File(path) as plain, pliant.Recording(path) as recording, h5py.File(path):
                assert len(recording) == len(plain["time"]) and recording[1].poses[0, 0, 0] == 1
                for k in range(70):
                    add(Frame(torch.full((1,), k), torch.full((1, 1, 7), k), {}), {})
                assert all(frame.poses[0, 0, 0] == frame.time[0] for frame in recording)
    with pytest.raises(pliant.InputError, match="has been closed"):
        recording[0]


@pytest.mark.parametrize("name", ["a/b", "."])
def test_a_sensor_is_read_from_a_recording_that_has_grown_since_it_was_opened(tmp_path, name):
    with record(tmp_path / "r.h5", {}, Stage(["world"])) as add:

        def grow(count):
            for k in range(count):
                reading = {f"sensors/{key_for(name)}": torch.full((1, 6), k)}
                add(Frame(torch.full((1,), k), torch.zeros(1, 1, 7), {}), reading)

        grow(64)
        with pliant.Recording(tmp_path / "r.h5") as recording:
            grow(70)
            assert recording.sense(name)[:, 0, 0].tolist() == list(range(64))


def test_a_recording_is_whole_after_every_single_write(tmp_path, monkeypatch):
    """As if the process were killed there. Enough frames that HDF5's index nodes split twice."""
    path, put, counts = tmp_path / "r.h5", staged_file.StagedFile._put, []

    def put_and_read(self, at, data):
        put(self, at, data)
        if path.exists():
            with h5py.File(io.BytesIO(path.read_bytes())) as file:
                times = file["time"][:, 0] if "time" in file else []
                assert list(times) == list(range(1, len(times) + 1))
                assert not len(times) or list(file["links/poses"][: len(times), 0, 0, 6]) == list(times)
                counts.append(len(times))

    monkeypatch.setattr(staged_file.StagedFile, "_put", put_and_read)
    with record(path, {}, Stage(["world"])) as add:
        for k in range(1, 131):
            add(Frame(torch.full((1,), k), torch.full((1, 1, 7), k), {}), {})
    assert counts == sorted(counts) and counts[-1] == 130


def test_a_full_disk_leaves_a_recording_open_to_its_last_frame(tmp_path, device):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    sim = tap().build()
    with pytest.raises(OSError, match="r.h5: cannot be written"), pliant.Recorder(sim, tmp_path / "r.h5") as recorder:
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, limits[1]))
        try:
            for _ in range(100):
                recorder.capture()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pliant.Recording(tmp_path / "r.h5") as recording:
        assert len(recording) > 10
        assert torch.equal(recording[-1].particles["dough"]["positions"], sim["dough"].positions.cpu())


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_d4_an_interrupted_run_with_no_display_and_no_home_leaves_readable_files(tmp_path, device, stop):
    home = tmp_path / "home"
    home.write_text("Nothing can be written under a file, even by root.")
    env = {k: v for k, v in os.environ.items() if not k.endswith(("DISPLAY", "CACHE_HOME", "CACHE_FILE_PATH"))}
    outputs = [f"--out={tmp_path}/a.{suffix}" for suffix in ("h5", "png", "gif", "mp4", "state", "ply")]
    arguments = command(device, "--steps", 10**7, "--size", "160x120", *outputs)
    with subprocess.Popen(arguments, env=env | {"HOME": str(home)}, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not (tmp_path / "a_00005.ply").exists():
                time.sleep(0.05)
            process.send_signal(stop)
            sent, status = time.time(), process.wait(30)
        finally:
            process.kill()
    with pliant.Recording(tmp_path / "a.h5") as recording:
        assert len(recording) > 5 and recording[-1].particles["tap"]["active"].any()
    if stop == signal.SIGINT:
        assert status == 130 and (tmp_path / "a.mp4").stat().st_ctime - sent < 1
        assert np.array(Image.open(tmp_path / "a.png")).std() > 10
        assert Image.open(tmp_path / "a.gif").n_frames == len(recording)
        assert imageio_ffmpeg.count_frames_and_secs(str(tmp_path / "a.mp4"))[0] == len(recording)
        assert pliant.State.read(tmp_path / "a.state").arrays["state/steps"] >= 15


@pytest.mark.slow
def test_atoms_are_drawn_recorded_and_resumed(tmp_path, device):
    paths = [tmp_path / f"si.{suffix}" for suffix in ("png", "h5", "vtk", "state")]
    run("silicon", steps=5, device=device, out=paths, color_by="speed")
    run("silicon", steps=5, device=device, out=paths[1:2], resume=paths[3])
    with pliant.Recording(paths[1]) as recording:
        assert recording.times[:, 0].tolist() == [10, 20] and recording.stage.units == ("Å", "fs")
        assert recording[1].particles["crystal"]["positions"].shape == (1, 216, 3)
    assert np.array(Image.open(paths[0])).std() > 20


@pytest.mark.slow
def test_a_scene_without_particles_is_framed_and_drawn(tmp_path):
    ball = {"type": "rigid", "shape": {"type": "sphere", "radius": 2}, "position": [50, 0, 9], "color": [1, 0, 0]}
    sim = pliant.Scene.from_dict({"entities": {"ball": ball}}).build()
    with pliant.Recorder(sim, tmp_path / "a.png", tmp_path / "a.h5", tmp_path / "a.ply") as recorder:
        recorder.capture()
    red = np.array(Image.open(tmp_path / "a.png"))[..., 2] < 100
    assert red[240, 320] and 0.1 < red.mean() < 0.5 and not red[0].any()
    assert trimesh.load(tmp_path / "a-rigid_00000.ply").volume == pytest.approx(32 / 3 * math.pi, rel=0.02)
