"""Segmentation, intrinsics, anti-aliasing, and how each kind of body is drawn."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scenery import WATER, box, scene, soft
from tap_scene import tap

import pliant
from pliant.engine.drawing import renderer

ABOVE = {"position": [0, 0, 0.3], "look_at": [0, 0, 0], "up": [0, 1, 0], "width": 120, "height": 80}
K = [[300, 0, 50.5], [0, 200, 30.25], [0, 0, 1]]


def test_segmentation_numbers_entities_as_the_simulation_lists_them():
    sim = tap().build(2)
    sim["paddle"].set_pose([-0.03, 0.02, 0.05], envs=1)
    for draw in ("surfaces", "particles"):
        camera = pliant.Camera(**ABOVE, fov_deg=20, draw=draw)
        labels, depth = sim.segment(camera), sim.render(camera)[1]
        assert labels.shape == (2, 80, 120) and labels.device == sim.device
        assert [list(sim)[k] for k in labels[:, 40, 80].tolist()] == ["paddle", "dough"]
        assert torch.equal(labels == -1, depth > 0.2999)  # the slab under the domain is no entity
    with pytest.raises(pliant.InputError, match="should be a pliant.Camera"):
        sim.segment(ABOVE)


@pytest.mark.parametrize("intrinsics", [K, np.ravel(K), {"fx": 300, "fy": 200, "cx": 50.5, "cy": 30.25}])
@pytest.mark.parametrize("zoom", [1, 3])
def test_intrinsics_project_as_opencv_does_and_scale_with_the_picture(intrinsics, zoom):
    camera = pliant.Camera(**ABOVE, intrinsics=intrinsics)
    camera = pliant.Camera(**camera.model_dump() | {"width": 120 * zoom, "height": 80 * zoom})
    rows, columns = (tap().build().render(camera)[1][0] < 0.2551).nonzero().T.tolist()  # the paddle's top
    for found, focal, centre, ends in ((columns, 300, 50.5, (0.015, 0.035)), (rows, 200, 30.25, (-0.015, 0.015))):
        lower, upper = (focal * np.array(ends) / 0.255 + centre + 0.5) * zoom - 0.5
        assert (min(found), max(found)) == (np.ceil(lower), np.floor(upper))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"intrinsics": K, "fov_deg": 50}, "not both"),
        ({"intrinsics": np.transpose(K)}, r"the matrix \[\[fx, 0, cx\]"),
        ({"intrinsics": {"fx": 300, "fy": 300, "cx": 320, "cy": 240}}, "outside a picture of 120 × 80"),
        ({"intrinsics": {"fx": 300}}, "intrinsics.fy: is missing"),
        ({"draw": "mesh"}, "'surfaces' or 'particles'"),
        ({"samples": 9}, "less than or equal to 4"),
    ],
)
def test_a_wrong_camera_is_refused(keys, words):
    with pytest.raises(pliant.InputError, match=words):
        pliant.Camera(**ABOVE, **keys)


def test_samples_blend_the_colours_at_an_edge_and_leave_the_depth():
    sim = tap().build()
    sim["paddle"].set_pose(orientation=[1, 0, 0, 0.1])
    (sharp, depth), (smooth, same) = (sim.render(pliant.Camera(**ABOVE, shadows=False, samples=n)) for n in (1, 4))
    assert torch.equal(depth, same) and len(smooth[..., 0].unique()) > len(sharp[..., 0].unique()) + 10


@pytest.mark.parametrize(
    ("material", "roughness"), [(WATER, (0, 1e-4)), ("dough", (0, 1e-6)), ("dry_sand", (3e-4, 3e-3))]
)
def test_water_and_dough_are_smooth_and_sand_is_grainy(material, roughness):
    sim = scene({"it": soft(box(0.08, 0.08, 0.02), [0, 0, 0.01], material)}).build()
    top, balls = (
        sim.render(pliant.Camera(**ABOVE, fov_deg=8, draw=draw))[1][0, 20:60, 30:90]
        for draw in ("surfaces", "particles")
    )
    assert float(top.median()) == pytest.approx(0.28, abs=1.5e-3) and roughness[0] <= top.std() < roughness[1]
    assert balls.std() > 3e-4 and not torch.equal(top, balls)


def test_an_environment_looks_the_same_alone_and_in_a_batch_drawn_in_parts(monkeypatch):
    entities = {"water": soft(box(0.03), [0, 0, 0.02], WATER), "dough": soft(box(0.02), [0.04, 0, 0.02], "dough")}
    sim, camera = scene(entities).build(5), pliant.Camera(**ABOVE)
    for body in (sim["water"], sim["dough"]):
        noise = torch.rand(5, body.n_particles, 3, generator=torch.Generator().manual_seed(0)).to(sim.device)
        body.set_positions(body.positions + noise * torch.linspace(0, 0.03, 5, device=sim.device)[:, None, None])
    together = sim.render(camera)
    monkeypatch.setattr(renderer, "_PARTICLES_AT_ONCE", 1)
    apart = renderer.Renderer(sim._stage(), camera, sim._frame())(sim._frame())
    assert all(map(torch.equal, together, apart)) and not torch.equal(together[1][0], together[1][4])


def test_a_cameras_pose_may_differ_by_environment():
    sim = tap().build(2)
    shifts = torch.tensor([[[0.0, 0, 0]] * 2, [[0.05, 0.02, 0.1], [0.01, 0, 0]]], device=sim.device)
    drawn = sim._renderer(pliant.Camera(**ABOVE))(replace(sim._frame(), camera_shifts=shifts))[1]
    for env, keys in enumerate([{}, {"position": [0.05, 0.02, 0.4], "look_at": [0.01, 0, 0]}]):
        assert torch.allclose(drawn[env], sim.render(pliant.Camera(**ABOVE | keys))[1][env], atol=1e-5)


def test_a_recording_draws_as_its_simulation_did(tmp_path):
    sim, camera = tap().build(), pliant.Camera(**ABOVE)
    sim.step(20)
    with pliant.Recorder(sim, tmp_path / "a.h5") as recorder:
        recorder.capture()
    with pliant.Recording(tmp_path / "a.h5") as recording:
        frame = recording[0]._on(sim.device)
        again = renderer.Renderer(recording.stage, camera, frame)
        assert torch.equal(again.labels(frame), sim.segment(camera)) and len(sim.segment(camera).unique()) == 4
        assert torch.allclose(again(frame)[1], sim.render(camera)[1], atol=1e-6)
