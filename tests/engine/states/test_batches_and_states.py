"""Resetting, randomising, saving and restoring some environments of a batch."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scenery import box, soft
from tap_scene import FIXTURES, TAP, assert_same, tap

import pliant
from pliant.materials import PRESETS
from pliant.solvers.stepping.kernels import compiled_count

RANGES = {
    "dough": {
        "position": [[0.01, -0.01, 0.01], [0.03, 0.01, 0.01]],
        "rotation_deg": [[0, 0, -45], [0, 0, 45]],
        "velocity": [[-0.1, 0, 0], [0.1, 0, 0]],
        "material": {"youngs_modulus": {"low": 1e3, "high": 1e5, "log": True}, "yield_stress": [400, 600]},
    },
    "paddle": {"friction": [0.2, 0.8], "rotation_deg": [[0, 0, 90], [0, 0, 90]]},
}


def test_d1_a_reset_environment_repeats_its_run_and_the_others_go_on():
    sim, clean = tap().build(4), tap().build(4)
    for each in (sim, clean):
        each["dough"].set_velocities([[[0.05 * k, 0, 0]] for k in (1, 2, 3)], envs=[0, 1, 3])
        each.step(12)
    first = sim.save(2)
    sim.reset(2)
    sim.step(12)
    clean.step(12)
    assert_same(sim.save(2), first)
    assert_same(sim.save([0, 1, 3]), clean.save([0, 1, 3]))


def test_d2_each_stiffness_in_a_batch_equals_its_own_run_and_nothing_recompiles():
    moduli, batch = [5e4, 1e5, 2e5, 4e5], tap().build(4)
    batch.step()
    batch.reset()
    compiled = compiled_count()
    batch["dough"].set_material(youngs_modulus=moduli)
    batch.step(15)
    for env, modulus in enumerate(moduli):
        entities = tap().to_dict()["entities"]
        entities["dough"]["material"]["youngs_modulus"] = modulus
        alone = tap(entities=entities).build()
        alone.step(15)
        assert_same(batch.save(env), alone.save())
    assert compiled_count() == compiled
    assert not torch.equal(batch["dough"].positions[0], batch["dough"].positions[3])


@pytest.mark.slow
def test_d3_a_saved_environment_goes_on_in_another_slot_of_a_new_process(tmp_path, device):
    sim = tap().build(2)
    sim["dough"].set_material(yield_stress=300, envs=1)
    sim.set_gravity([1, 0, -9], envs=1)
    sim.step(13)
    middle = sim.save(1)
    assert middle.arrays["particles/dough/history"].max() > 0.01 and 0 < sim["tap"].active[1].sum() < 60
    middle.write(tmp_path / "é 1.state")
    sim.step(12)
    program = (
        "import sys, pliant; pliant.init(sys.argv[1]); sim = pliant.Scene.load(sys.argv[2]).build(5); sim.step(2);"
        "sim.restore(pliant.State.read('é 1.state'), envs=3); sim.step(12); sim.save(3).write('end.state')"
    )
    subprocess.run([sys.executable, "-c", program, device, TAP], cwd=tmp_path, check=True)
    assert_same(pliant.State.read(tmp_path / "end.state"), sim.save(1))


def test_restore_broadcasts_one_or_takes_one_each_or_picks_from_a_whole_batch():
    sim = tap(randomize=RANGES).build(3)
    whole = sim.save()
    rows = [sim.save(k) for k in range(3)]
    sim.restore(sim.save([2, 0]), envs=[True, True, False])
    assert_same(sim.save(0), rows[2])
    assert_same(sim.save(1), rows[0])
    sim.restore(rows[1])
    sim.restore(whole, envs=torch.tensor([False, False, True]))
    assert_same(sim.save(0), rows[1])
    assert_same(sim.save(2), rows[2])
    with pytest.raises(pliant.InputError, match="holds 2 environments, which do not fit 3"):
        sim.restore(sim.save([0, 1]))


def test_draws_follow_their_ranges():
    sim = tap(randomize=RANGES).build(2000)
    dough = sim["dough"]
    x, y, z = dough.center_of_mass.T.cpu()
    assert 0.00999 < x.min() < 0.0102 and 0.0298 < x.max() < 0.03001 and torch.allclose(z, torch.tensor(0.01))
    assert abs(np.corrcoef(x, y)[0, 1]) < 0.08
    assert float(dough.material["youngs_modulus"].median()) == pytest.approx(1e4, rel=0.15)
    assert float(dough.material["yield_stress"].std()) == pytest.approx(200 / 12**0.5, rel=0.05)
    assert float(dough.velocities[:, 0, 0].std()) == pytest.approx(0.2 / 12**0.5, rel=0.05)
    arms = (dough.positions - dough.center_of_mass[:, None]).cpu()
    assert arms.norm(dim=2).std(0).max() < 1e-7 and arms[..., 0].amax(1).max() == pytest.approx(0.00943, rel=0.01)
    assert sim["paddle"].orientation[0].tolist() == pytest.approx([0.5**0.5, 0, 0, 0.5**0.5])


def test_draws_depend_on_the_seed_the_environment_and_its_resets_alone():
    scene = tap(randomize=RANGES)
    small, large, other = scene.build(2, seed=7), scene.build(37, seed=7), scene.build(2, seed=8)
    first = small.save()
    assert_same(first, large.save([0, 1]))
    assert not torch.isin(small["dough"].material["yield_stress"], other["dough"].material["yield_stress"]).any()
    untouched = small.save(0)
    small.reset([False, True])
    large.reset([5])
    large.reset([1, 30])
    assert_same(small.save(1), large.save(1))
    assert_same(small.save(0), untouched)
    assert not torch.equal(small["dough"].positions[1], first.arrays["particles/dough/x"][1])
    other.seed(7, first_env=10)
    other.reset()
    assert_same(other.save(), large.save([10, 11]))


@pytest.mark.parametrize(
    ("ranges", "words"),
    [
        ({"doug": {}}, "randomize.doug: no such entity. Did you mean 'dough'"),
        ({"dough": {"friction": [0, 1]}}, "dough.friction: cannot be drawn"),
        ({"paddle": {"friction": [1, 0]}}, "lower number first"),
        ({"paddle": {"friction": [0, 1, 2]}}, r"should be \[low, high\]"),
        ({"dough": {"material": {"yeild_stress": [1, 2]}}}, "Did you mean 'yield_stress'"),
        ({"dough": {"material": {"poisson_ratio": [0.2, 0.6]}}}, "poisson_ratio: should be less than 0.5"),
        ({"dough": {"material": {"youngs_modulus": [1e4, 1e15]}}}, "substeps at its stiffest"),
        ({"dough": {"position": [[0, 0, 0.01], [0.055, 0, 0.01]]}}, "0.065 m along x, outside the domain"),
        ({"dough": {"rotation_deg": [[0, 0, 0], [90, 0, 0]]}}, "along z, outside the domain"),
    ],
)
def test_a_bad_range_is_refused_at_load(ranges, words):
    with pytest.raises(pliant.InputError, match=words):
        tap(randomize=ranges)


def test_a_state_from_another_scene_is_refused_but_a_longer_run_is_not():
    state, entities = tap().build().save(), tap().to_dict()["entities"]
    tap(duration=9, script=[]).build().restore(state)
    with pytest.raises(pliant.InputError, match="another scene: the list of entities"):
        tap(entities=dict(reversed(entities.items()))).build().restore(state)
    entities["tap"]["speed"] = 0.3
    with pytest.raises(pliant.InputError, match="another scene: entities.tap.speed is 0.23 there and 0.3 here"):
        tap(entities=entities).build().restore(state)


def test_a_state_outlives_a_change_of_its_preset_but_not_one_of_its_scene(monkeypatch):
    def lump(material):
        return tap(entities={"lump": soft(box(0.02), [0, 0, 0.01], material)}, script=[]).build()

    sim = lump({"preset": "dough", "density": 900})
    sim.step(2)
    state = sim.save()
    with pytest.raises(pliant.InputError, match="material.density is 900.0 there and 800.0 here"):
        lump({"preset": "dough", "density": 800}).restore(state)
    with pytest.raises(pliant.InputError, match="another scene"):
        lump(state.scene["entities"]["lump"]["material"] | {"yield_stress": 5}).restore(state)
    monkeypatch.setitem(PRESETS, "dough", PRESETS["dough"] | {"yield_stress": 5.0})
    with pytest.warns(UserWarning, match="another preset: entities.lump.material.yield_stress"):
        (later := lump({"preset": "dough", "density": 900})).restore(state)
    assert_same(later.save(), state)
    monkeypatch.setitem(PRESETS, "dough", PRESETS["honey"])
    with pytest.warns(UserWarning, match="another preset"):
        (later := lump({"preset": "dough", "density": 900})).restore(state)
    volumes = (saved.arrays["particles/lump/F"].det() for saved in (later.save(), state))
    torch.testing.assert_close(*volumes)


def test_the_stored_version_1_state_still_restores():
    sim = tap().build(2)
    sim.restore(pliant.State.read(FIXTURES / "tap-version-1.state"))
    sim.step(5)
    assert sim.time.tolist() == pytest.approx([0.1, 0.1])
    assert float(sim["paddle"].position[1, 2]) == pytest.approx(0.022, abs=1e-5)
    assert float(sim["dough"].positions[1, :, 2].max()) < 0.013


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_a_cut_or_damaged_state_file_is_refused_or_read_exactly(tmp_path_factory, share, flip):
    original, path = FIXTURES / "tap-version-1.state", tmp_path_factory.getbasetemp() / "damaged.state"
    data = bytearray(original.read_bytes())
    at = int(share * len(data))
    path.write_bytes(data[:at])
    with pytest.raises(pliant.InputError, match="damaged.state: is truncated"):
        pliant.State.read(path)
    data[at] ^= flip
    path.write_bytes(data)
    try:
        state = pliant.State.read(path)
    except pliant.InputError:
        return
    assert_same(state, pliant.State.read(original))


def test_newer_versions_and_pickles_are_refused(tmp_path):
    header = np.frombuffer(json.dumps({"format": "pliant-state", "version": 2}).encode(), np.uint8)
    np.savez(tmp_path / "new.npz", header=header)
    np.savez(tmp_path / "pickled.npz", header=np.array([{}], dtype=object))
    with pytest.raises(pliant.InputError, match="version 2.*Upgrade"):
        pliant.State.read(tmp_path / "new.npz")
    with pytest.raises(pliant.InputError, match="not a pliant state"):
        pliant.State.read(tmp_path / "pickled.npz")


@pytest.mark.gpu
def test_masked_resets_and_restores_never_wait_for_the_device():
    sim = tap(randomize=RANGES).build(8, on_failure="flag")
    mask, indices = torch.arange(8, device="cuda") % 2 == 0, torch.tensor([1, 2], device="cuda")
    sim.restore(sim.save())
    torch.cuda.set_sync_debug_mode("error")
    try:
        state = sim.save()
        sim.reset(mask)
        sim.restore(state, mask)
        sim.restore(sim.save(indices), indices)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same(sim.save(), state)
