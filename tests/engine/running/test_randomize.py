"""`randomize` for sizes, variants, a robot's masses and gains, and the camera."""

import pytest
import torch
from scenery import box, rigid, robot, scene, soft

import pliant

ARM = """<body name="upper" pos="0 0 1"><joint name="a" axis="0 1 0"/><geom size="0.1" mass="2"/>
    <body name="lower" pos="0 0 1"><joint name="b" axis="0 1 0"/><geom size="0.1" mass="1"/></body></body>"""
CAMERA = {"position": [0, 0, 0.5], "look_at": [0, 0, 0], "width": 32, "height": 32, "shadows": False}


def varied(folder, **ranges):
    variants = [box(0.02), box(0.03), box(0.04)]
    entities = {
        "arm": robot(folder, ARM, gains={"kp": [100, 10], "kv": [4, 0]}),
        "block": rigid(box(0.02), [0.06, 0, 0.1]),
        "thing": soft(None, [0, 0, 0.05], variants=variants),
    }
    return scene(entities, randomize=ranges, camera=CAMERA)


def spans(values, low, high):
    slack = (high - low) * 0.05
    return low <= values.min() < low + slack and high - slack < values.max() <= high


def test_sizes_and_variants_are_drawn_for_the_environments_that_reset(tmp_path):
    place = [[-0.02, -0.02, 0.05], [0.02, 0.02, 0.06]]
    sim = varied(tmp_path, block={"scale": [0.5, 2]}, thing={"variant": [1, 2], "position": place}).build(200)
    thing, scales = sim["thing"], sim["block"].scales
    variants = thing.variant
    assert spans(scales, 0.5, 2) and set(variants.tolist()) == {1, 2} and 70 < (variants == 1).sum() < 130
    sim.reset(envs=range(100))
    for before, after in ((scales, sim["block"].scales), (variants, thing.variant)):
        assert torch.equal(before[100:], after[100:]) and (before[:100] != after[:100]).sum() > 30
    reach = (thing.positions - thing.center_of_mass[:, None]).abs().amax(2).masked_fill(~thing.active, 0).amax(1)
    assert reach.tolist() == pytest.approx((0.0075 + 0.005 * thing.variant).tolist(), abs=1e-6)
    assert spans(thing.center_of_mass[:, 0], -0.02, 0.02)


def test_a_robots_masses_and_gains_are_drawn(tmp_path):
    ranges = {"mass_factor": [0.5, 1.5], "link_mass": {"lower": [3, 4]}, "gain_factor": [1, 2]}
    described = varied(tmp_path, arm=ranges | {"gains": {"kp": {"b": [30, 40]}, "force_limit": [5, 6]}})
    sim = pliant.Scene.from_dict(described.to_dict()).build(200)
    arrays = sim.save().arrays
    kp, kv, limits = (arrays[f"settings/{key}"] for key in ("kp", "kv", "force_range"))
    assert spans(sim["arm"].link_mass("upper"), 1, 3) and spans(sim["arm"].link_mass("lower"), 3, 4)
    assert spans(kp[:, 0], 100, 200) and spans(kp[:, 1], 30, 40) and spans(kv[:, 0], 4, 8) and not kv[:, 1].any()
    assert spans(limits[:, 0, 1], 5, 6) and (limits[:, 0, 1] != limits[:, 1, 1]).all()


@pytest.mark.parametrize(
    "ranges, message",
    [
        ({"block": {"scale": [0, 1]}}, "block.scale: should be above 0"),
        ({"arm": {"scale": [1, 2]}}, "arm.scale: cannot be drawn"),
        ({"thing": {"variant": [0, 3]}}, r"thing.variant: should be two whole numbers, as in \[0, 2\]"),
        ({"thing": {"position": [[0, 0, 0.015], [0, 0, 0.1]]}}, "thing.position: lets the body span -0.005"),
        ({"arm": {"link_mass": {"uper": [1, 2]}}}, "link_mass.uper: no such link.*upper"),
        ({"arm": {"gains": {"kp": {"c": [1, 2]}}}}, "gains.kp.c: no such joint"),
        ({"arm": {"gains": {"kv": [-1, 2]}}}, "gains.kv: should not be negative"),
        ({"arm": {"gains": {"kv": [2, 1]}}}, "gains.kv: runs from 2 down to 1"),
        ({"camera": {"mass": [1, 2]}}, "camera.mass: cannot be drawn"),
        ({"camera": {"position": [[-1, -1, -1], [1, 1, 1]]}}, "lets the camera stand where it looks"),
    ],
)
def test_a_bad_range_is_refused(tmp_path, ranges, message):
    with pytest.raises(pliant.InputError, match=message):
        varied(tmp_path, **ranges)


@pytest.mark.slow
def test_each_environment_is_drawn_with_its_own_size_variant_and_camera(tmp_path):
    sim = varied(tmp_path, camera={"position": [[0, 0, 0.3], [0, 0, 0.6]]}).build(3)
    sim["thing"].set_variant([0, 1, 2])
    sim["block"].set_scale([2, 1, 1.5])
    heights = 0.5 + sim.save().arrays["settings/camera_shift"][:, 0, 2]
    assert (heights.sort().values.diff() > 1e-3).all() and ((heights > 0.3) & (heights < 0.6)).all()
    larger, other = (
        pliant.Camera(**CAMERA | {"width": 96, "height": 96} | more) for more in ({}, {"position": [0, 0, 0.4]})
    )
    for camera, height in ((larger, heights), (other, 0.4)):
        depths, labels = sim.render(camera)[1], sim.segment(camera)
        for name, tops in (("thing", [0.06, 0.065, 0.07]), ("block", [0.12, 0.11, 0.115])):
            nearest = depths.masked_fill(labels != list(sim).index(name), 9).amin((1, 2))
            assert (height - nearest).tolist() == pytest.approx(tops, abs=1e-4)
    for env, side in enumerate([0.02, 0.03, 0.04]):
        vertices, _ = sim["thing"].surface(env)
        assert (vertices.amax(0) - vertices.amin(0)).tolist() == pytest.approx([side] * 3, abs=1e-5)
