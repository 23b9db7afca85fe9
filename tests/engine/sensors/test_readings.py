"""What all sensors share: delay, noise, resets, saved states, recordings and refusals."""

import pytest
import torch
from scenery import box, rigid

import pliant

PAD = {"type": "touch", "attach": "table", "size": [0.1, 0.1], "resolution": [8, 8]}
RAY = {"type": "rays", "position": [0, 0, 1], "directions": [[0, 0, -1]]}


def dropped(**sensors):
    """A cube lands on a table in the sixth step."""
    entities = {
        "table": rigid(box(0.1, 0.1, 0.02), [0, 0, -0.01], fixed=True),
        "cube": rigid(box(0.02), [0, 0, 0.0111], velocity=[0.1, 0, -0.05]),
    }
    return pliant.Scene.from_dict({"dt": 2e-3, "entities": entities, "sensors": sensors})


def readings(sim, steps, *names):
    """Before each step, shape (steps, E, …)."""
    rows = [([sim.sense(name) for name in names], sim.step())[0] for _ in range(steps)]
    return [torch.stack(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize("sensor", [PAD, RAY], ids=["touch", "rays"])
def test_a_delay_gives_an_earlier_reading_and_a_reset_forgets_it(sensor):
    sim = dropped(now=sensor, late=sensor | {"delay": 6e-3}, between=sensor | {"delay": 5e-4}).build(2)
    now, late, between = readings(sim, 12, "now", "late", "between")
    assert torch.equal(late, now[[0, 0, 0, *range(9)]]) and not torch.equal(late[-1], late[0])
    torch.testing.assert_close(between[1:], 0.75 * now[1:] + 0.25 * now[:-1])
    sim.reset(envs=1)
    (again,) = readings(sim, 12, "late")
    assert torch.equal(again[:, 1], late[:, 1]) and torch.equal(again[0, 0], now[9, 0])


def test_noise_has_its_deviation_and_follows_the_seed():
    noisy = PAD | {"noise": [0.1, 0, 2]}
    sim = dropped(clean=PAD, noisy=noisy, twin=noisy).build(50, seed=3)
    clean, first, twin = readings(sim, 8, "clean", "noisy", "twin")
    noise = first - clean
    assert noise.flatten(0, 3).std(0).tolist() == pytest.approx([0.1, 0, 2], rel=0.02)
    sim.reset()
    others = [noise.roll(1, axis) for axis in range(4)] + [twin - clean, readings(sim, 8, "noisy")[0] - clean]
    assert all(abs((noise[..., 2] * other[..., 2]).mean() / 4) < 0.03 for other in others), "independent"
    assert torch.equal(sim.sense("noisy"), sim.sense("noisy"))
    sim.seed(3)
    sim.reset()
    assert torch.equal(readings(sim, 8, "noisy")[0], first)


def test_a_saved_state_goes_on_with_the_same_readings(tmp_path):
    sensors = {"pad": PAD | {"delay": 4e-3, "noise": 0.01}, "plain": PAD}
    sim, other = dropped(**sensors).build(2), dropped(**sensors).build(2, seed=1)
    sim.step(7)
    sim.save().write(tmp_path / "landed.state")
    state = pliant.State.read(tmp_path / "landed.state")
    other.restore(state)
    assert torch.equal(*(readings(each, 4, "pad")[0] for each in (sim, other)))
    changed = dropped(pad=PAD | {"resolution": [2, 2]}, plain=PAD).build(2)
    changed.restore(state)
    assert changed.sense("plain").any() and not changed.sense("pad").any()


@pytest.mark.parametrize(
    "sensor, message",
    [
        ({"type": "tuch"}, "sensors.s.type: unknown sensor type 'tuch'.*touch"),
        ({"type": "imu"}, "sensors.s.attach: is missing"),
        (PAD | {"attach": "tabel"}, "sensors.s.attach: 'tabel' is not a rigid body.*table"),
        (PAD | {"resolution": [0, 4]}, r"sensors.s.resolution\[0\]"),
        (PAD | {"noise": [1, 2]}, "sensors.s.noise: has 2 numbers. Give one number, or 3"),
        (PAD | {"delay": 1e4}, "sensors.s: brings the numbers that sensors keep to"),
        (RAY | {"directions": [[0, 0, 0]]}, "should not be all zeros"),
        (RAY | {"directions": [[0, 0, 1]] * 2, "origins": [[0, 0, 0]] * 3}, "has 3 points for 2 directions"),
        (RAY | {"ignore": ["cub"]}, r"sensors.s.ignore\[0\]: no such entity.*cube"),
    ],
)
def test_a_bad_sensor_is_refused(sensor, message):
    with pytest.raises(pliant.InputError, match=message):
        dropped(s=sensor)


def test_an_unknown_name_is_refused():
    with pytest.raises(pliant.InputError, match="no sensor 'pads'.*pad"):
        dropped(pad=PAD).build().sense("pads")
    with pytest.raises(pliant.InputError, match="no sensor 'pad'. Add one"):
        dropped().build().sense("pad")


def test_readings_are_recorded(tmp_path):
    sim, given = dropped(**{"left/pad": PAD | {"noise": 0.01}, "ray": RAY}).build(2), []
    with pliant.Recorder(sim, tmp_path / "run.h5") as recorder:
        for _ in range(3):
            sim.step(3)
            recorder.capture()
            given.append(sim.sense("left/pad").cpu())
    with pliant.Recording(tmp_path / "run.h5") as recording:
        assert torch.equal(recording.sense("left/pad"), torch.stack(given)) and recording.sense("ray").shape == (
            3,
            2,
            1,
        )
        with pytest.raises(pliant.InputError, match="has no sensor 'rays'.*ray"):
            recording.sense("rays")


def test_more_rays_than_a_kernel_can_number_are_refused():
    sim = dropped(scan={"type": "height_scan", "size": [1, 1], "resolution": [1024, 1024]}).build(400)
    with pytest.raises(pliant.InputError, match="Use fewer environments or rays"):
        sim.sense("scan")
