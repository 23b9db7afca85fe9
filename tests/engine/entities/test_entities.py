"""Setters and scripts. All the scenes here have one structure, so that they compile once."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from scenery import box, rigid, robot, scene, soft
from tap_scene import assert_same

from pliant import InputError, Scene, SimulationError

MUSCLE = {"type": "muscle", "youngs_modulus": 1e4, "active_stress": 1e3, "damping": 20}
SLIDES = """
<body name="carriage"><joint name="x" type="slide" axis="1 0 0" range="-1 1"/><geom size="0.01" mass="1"/>
  <body name="tip" pos="0 0 0.1"><joint name="y" type="slide" axis="0 1 0"/><geom size="0.01" mass="1"/></body>
</body>"""
E = 3


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    tap = {"diameter": 0.01, "speed": 0.5, "capacity": 64, "emitting": False, "position": [-0.05, 0, 0.15]}
    entities = {
        "flesh": soft(box(0.02), [0.05, 0, 0.1], MUSCLE),
        "tap": {"type": "emitter", "material": MUSCLE, **tap},
        "paddle": rigid({"type": "sphere", "radius": 0.01}, [1, 0, 0], kinematic=True),
        "arm": robot(tmp_path_factory.mktemp("arm"), SLIDES, position=[2, 0, 0], gains={"kp": 2e4, "kv": 400}),
    }
    return lambda *script, **options: scene(entities, gravity=[0, 0, 0], script=list(script)).build(E, **options)


def assert_near(actual, expected, within=1e-6):
    expected = torch.as_tensor(expected).to(actual).expand_as(actual)
    torch.testing.assert_close(actual, expected, atol=within, rtol=0)


# Each is the entity, its setter, what to read back, and one environment's value.
SETTERS = [
    ("flesh", "set_positions", "positions", [[0.01, 0.02, 0.03]]),
    ("flesh", "set_velocities", "velocities", [[0.1, 0.2, 0.3]]),
    ("paddle", "set_pose", "position", [0.1, 0.2, 0.3]),
    ("paddle", "set_velocity", "velocity", [0.1, 0.2, 0.3]),
    ("arm", "set_joint_positions", "joint_positions", [0.1, 0.2]),
    ("arm", "set_joint_velocities", "joint_velocities", [0.1, 0.2]),
]


@pytest.mark.parametrize(("name", "setter", "reading", "one"), SETTERS)
def test_a_setter_broadcasts_and_touches_only_its_environments(build, name, setter, reading, one):
    sim, one = build(), np.array(one)
    write, start, each = getattr(sim[name], setter), getattr(sim[name], reading), np.stack([one, 2 * one, 3 * one])
    for value, envs, factors in [
        (one.tolist(), None, [1, 1, 1]),
        (each, None, [1, 2, 3]),
        (each[::-1], None, [3, 2, 1]),
        (torch.tensor(one), 1, [None, 1, None]),
        (one, -1, [None, None, 1]),
        (one, [], [None, None, None]),
        (one, range(2), [1, 1, None]),
        (each[:2], [2, 0], [2, None, 1]),
        (each, np.array([2, 0]), [1, None, 3]),
        (each, [True, False, True], [1, None, 3]),
        (each[:2], torch.tensor([False, True, True]), [None, 1, 2]),
    ]:
        sim.reset()
        write(value, envs=envs)
        for env, factor in enumerate(factors):
            assert_near(getattr(sim[name], reading)[env], start[env] if factor is None else factor * one)
    write(0.05)
    assert_near(getattr(sim[name], reading), 0.05)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda s: s["flesch"], "Did you mean 'flesh'"),
        (lambda s: s.step(1.5), "whole number"),
        (lambda s: s.set_gravity([0, -9.81]), r"shape \(2,\), which does not fit \(3, 3\)"),
        (lambda s: s.set_gravity("down"), "should be a number"),
        (lambda s: s.set_gravity(None), "should be a number"),
        (lambda s: s.reset(envs=[3]), "between 0 and 2"),
        (lambda s: s.reset(envs=[0.5]), "whole indices or a mask"),
        (lambda s: s.reset(envs=[True, False]), "there are 3 environments"),
        (lambda s: s["flesh"].set_velocities(np.ones((E, 3))), r"one value an environment, use \(3, 1, 3\)"),
        (lambda s: s["flesh"].set_velocities(np.ones((2, 1, 3)), envs=[True, False, False]), "does not fit"),
        (lambda s: s["flesh"].set_material(youngs=1), "Did you mean 'youngs_modulus'"),
        (lambda s: s["flesh"].set_material(density=500, youngs_modulus=[1e4, -1, 1e4]), "greater than 0"),
        (lambda s: s["flesh"].set_material(density=500, youngs_modulus=[1e4, 2e4]), "does not fit"),
        (lambda s: s["tap"].set_nozzle(position=[0, 0, 0.1], speed=[1, 2]), "speed has shape"),
        (lambda s: s["tap"].set_nozzle(direction=[0, 0, 0]), "all zeros"),
        (lambda s: s["tap"].set_nozzle(position=[5, 0, 0.1], envs=1), "4.9 m outside the domain.*along x"),
        (lambda s: s["tap"].set_nozzle(position=[0, 0]), "position has shape"),
        (lambda s: s["tap"].set_nozzle(position=[0, math.nan, 0.1]), "position should be finite"),
        (lambda s: s["tap"].set_nozzle(direction=[0, math.inf, 1]), "direction should be finite"),
        (lambda s: s["tap"].set_nozzle(position=[0, 0, 0.1], speed=math.inf), "speed should be finite"),
        (lambda s: s["tap"].set_emitting(math.nan), "on should be finite"),
        (lambda s: s.set_gravity([0, 0, math.nan]), "g should be finite"),
        (lambda s: s.set_gravity([0, 0, 1e39]), r"at most 1e\+30"),
        (lambda s: s["paddle"].set_friction(math.inf), "mu should be finite"),
        (lambda s: s["arm"].set_mass(math.inf, "tip"), "m should be finite"),
        (lambda s: s["arm"].set_gains(1, math.inf), "kv should be finite"),
        (lambda s: s["flesh"].set_material(damping=[1, math.nan, 1]), "damping"),
        (lambda s: s.reset(envs=np.array([0, 1, 1])), "For a mask, give `envs != 0`"),
        (lambda s: s.reset(envs=torch.tensor([1, 1, 1], dtype=torch.int32)), "For a mask"),
        (lambda s: s.reset(envs=np.array([0, 1, 1, 0], np.uint8)), "there are 3 environments"),
        (lambda s: s.reset(envs=np.array([2**64 - 1], np.uint64)), "between 0 and 2"),
        (lambda s: s.reset(envs=np.array([0, 1, 1], np.float32)), "whole indices or a mask"),
        (lambda s: s.reset(envs=torch.ones(3, 1, dtype=torch.bool)), "there are 3 environments"),
        (lambda s: s.reset(envs="1"), "whole indices or a mask"),
        (lambda s: s["paddle"].set_pose([1, 2], [0, 1, 0, 0]), "position has shape"),
        (lambda s: s["paddle"].set_pose([1, 2, 3], [0, 0, 0, 0]), "quaternion"),
        (lambda s: s["paddle"].set_velocity([1, 2], [0, 0, 1]), "linear has shape"),
        (lambda s: s["paddle"].set_friction(-1), "negative"),
        (lambda s: s["arm"].set_gains(1, [1, 2, 3]), "kv has shape"),
        (lambda s: s["arm"].set_velocity([1, 0, 0]), "fixed"),
        (lambda s: s["arm"].control(position=0, force=0), "exactly one"),
        (lambda s: s["arm"].control(force=[1, 2, 3]), "does not fit"),
        (lambda s: s["arm"].control(force=1, joints=["z"]), "no joint 'z'. Choose from: x, y"),
        (lambda s: s["arm"].control(force=1, joints=[0, "x"]), "twice"),
        (lambda s: s["arm"].control(force=[1, 2], joints=[True, False]), "names or indices"),
        (lambda s: s["arm"].control(force=1, joints=slice(2)), "names or indices"),
        (lambda s: s["arm"].contact_force("top"), "Did you mean 'tip'"),
        (lambda s: s["arm"].inverse_kinematics("tip", [1, 2]), "position should have shape"),
    ],
)
def test_a_refused_call_says_why_and_changes_nothing(build, call, words):
    sim = build()
    state, settings = sim._batch.state.clone(), sim._batch.settings.clone()
    with pytest.raises(InputError, match=words):
        call(sim)
    assert torch.equal(sim._batch.state, state) and torch.equal(sim._batch.settings, settings)


def test_what_was_read_is_a_copy(build):
    sim = build()
    sim["flesh"].set_velocities([0, 0, 1])
    before = sim["flesh"].positions
    kept = before.clone()
    sim["flesh"].velocities.zero_()
    sim.step(5)
    assert torch.equal(before, kept)
    assert_near(sim["flesh"].positions - before, [0, 0, 0.01])


def test_a_control_holds_and_a_reset_ends_it_but_keeps_materials(build):
    sim = build()
    sim["arm"].control(force=[[1], [2], [4]], joints="y")
    sim["flesh"].set_material(density=[500, 1000, 2000])
    sim.step(5)
    sim.reset(envs=[0])
    sim.step(5)
    assert_near(sim["arm"].joint_velocities, [[0, 0], [0, 0.04], [0, 0.08]])
    assert_near(sim["flesh"].masses.sum(1), [0.004, 0.008, 0.016])
    assert_near(sim.time, [0.01, 0.02, 0.02])


def test_a_failed_environment_raises_or_is_flagged(build):
    raising, flagging = build(check_every=1), build(on_failure="flag")
    for sim in (raising, flagging):
        sim["flesh"].set_velocities(math.nan, envs=1)
    if raising.device.type == "cuda":
        raising.step()  # a GPU's flags are read one look late, so that it never waits
    with pytest.raises(SimulationError, match="environment 1.*NaN"):
        raising.step()
    flagging.step(2)
    assert flagging.failed.tolist() == [False, True, False]
    flagging.reset(flagging.failed)
    flagging.step()
    assert not flagging.failed.any()


@pytest.mark.parametrize("mode", ["position", "velocity", "force"])
def test_a_nan_command_fails_its_environment(build, mode):
    sim = build(on_failure="flag")
    sim["arm"].set_gains(kp=10, kv=1, force_limit=5)
    sim["arm"].control(**{mode: [[0], [math.nan], [0]]}, joints="y")
    sim.step()
    assert sim.failed.tolist() == [False, True, False]


def test_a_fixed_base_refuses_a_nan_pose(build):
    with pytest.raises(InputError, match="position of 'arm' should be finite"):
        build()["arm"].set_pose([math.nan, 0, 0])


def test_a_script_moves_a_body_and_stops_it(build):
    quarter_turn = [0.5**0.5, 0, 0, 0.5**0.5]
    command = {"at": 0.01, "until": 0.05, "entity": "paddle"}
    command["move"] = {"position": [1, 0.2, 0], "orientation": quarter_turn}
    sim = build(command)
    for steps, y in ((5, 0), (10, 0.1), (10, 0.2), (5, 0.2)):
        sim.step(steps)
        assert_near(sim["paddle"].position, [1, y, 0], 1e-5)
    assert_near(sim["paddle"].orientation, quarter_turn, 1e-4)
    unscripted = build(command, script=False)
    unscripted.step(30)
    assert_near(unscripted["paddle"].position, [1, 0, 0])


def test_a_long_ramp_gives_the_same_bits_whether_or_not_the_environments_keep_in_step(build):
    move = {"position": [1, 3000, 0], "orientation": [0.3, -0.5, 0.1, 0.8]}
    commands = (
        {"at": 0.01, "until": 0.7, "entity": "paddle", "move": move | {"position": [1, 0.2, 0]}},
        {"at": 0.7, "until": 3000, "entity": "paddle", "move": move | {"orientation": [0, 1, 0, 0]}},
        {"until": 0.6, "entity": "arm", "control": {"position": [0.02, 0.03]}},
    )
    sim, found = build(*commands), []
    for restores in (False, False, True):
        sim.reset()
        if restores:  # after which the host does not know the time
            sim.restore(sim.save())
        sim.step(400)
        found.append(torch.cat([sim["paddle"].position, sim["paddle"].orientation, sim["arm"].joint_positions], 1))
    assert torch.equal(found[0], found[1]) and torch.equal(found[0], found[2])
    assert_near(sim["paddle"].orientation, torch.tensor(move["orientation"]) / 0.99**0.5, 1e-4)


def test_ramps_set_out_from_the_last_command_and_follow_each_environments_own_time(build):
    sim = build(
        {"at": 0.02, "until": 0.04, "entity": "paddle", "velocity": [3, 0, 0]},
        {"entity": "paddle", "velocity": [1, 0, 0]},
        {"at": 0.02, "entity": "paddle", "angular_velocity": [0, 0, 2]},
    )
    sim.step(10)
    sim.reset([1])
    sim.step(5)
    assert_near(sim["paddle"].velocity[:, 0], [2, 1, 2])
    assert_near(sim["paddle"].angular_velocity[:, 2], [2, 0, 2], 1e-5)


@pytest.mark.parametrize(
    "action", [{"control": {"position": [0.02, 0.03]}}, {"reach": {"link": "tip", "position": [2.02, 0.03, 0.1]}}]
)
def test_a_script_drives_a_robot(build, action):
    sim = build({"until": 0.05, "entity": "arm", **action})
    sim.step(150)
    assert_near(sim["arm"].joint_positions, [0.02, 0.03], 1e-4)


def test_a_script_opens_a_tap_for_a_while(build):
    sim = build({"at": 0.02, "until": 0.06, "entity": "tap", "emit": True})
    sim.step(10)
    assert not sim["tap"].active.any()
    sim.step(40)
    one_particle = float(sim["tap"].masses.max())
    assert_near(sim["tap"].masses.sum(1), 1000 * math.pi * 0.005**2 * 0.5 * 0.04, 1.01 * one_particle)


@pytest.mark.parametrize("action", [{"activation": 0.5}, {"wave": {"period": 0.1, "amplitude": 0.5, "phase": 0.25}}])
def test_a_script_activates_a_muscle(build, action):
    scripted, by_hand = build({"entity": "flesh", **action}), build()
    fastest = 0.0
    for step in range(10):
        by_hand["flesh"].set_activation(0.5 * (math.cos(2 * math.pi * step / 50) if "wave" in action else 1))
        by_hand.step()
        scripted.step()
        assert_near(scripted["flesh"].velocities, by_hand["flesh"].velocities, 1e-5)
        fastest = max(fastest, float(by_hand["flesh"].velocities.abs().max()))
    assert fastest > 1e-3


@pytest.mark.parametrize("name", ["flesh", "paddle"])
def test_a_runaway_fails_its_own_environment_at_no_cost_in_substeps(build, name):
    sim, calm = build(on_failure="flag"), build()
    for batch in (sim, calm):
        batch["flesh"].set_velocities([0, 0, 0.1])
    sim["paddle"].set_pose([0, 0.05, 0.1])
    (sim["flesh"].set_velocities if name == "flesh" else sim["paddle"].set_velocity)([0, 3000, 0], envs=1)
    sim.step(), calm.step()
    assert sim.substeps == calm.substeps and sim.failed.tolist() == [False, True, False]
    assert_near(sim["flesh"].positions[::2], calm["flesh"].positions[::2])
    with pytest.raises(SimulationError, match="environment 1.*crosses the whole domain"):
        sim.check()


def test_what_is_merely_fast_gets_its_substeps(build):
    sim = build()
    sim["flesh"].set_velocities([-60, 0, 0])
    sim.step()
    assert sim.substeps == 35
    assert_near(sim["flesh"].center_of_mass, [-0.07, 0, 0.1], 1e-4)


def test_a_nozzle_that_is_carried_out_of_the_domain_fails_only_if_it_runs(build):
    carried = build().scene.to_dict()
    carried["entities"]["tap"] |= {"attach": "paddle", "position": [0, 0, 0.02]}
    sim = Scene.from_dict(carried).build(E, on_failure="flag")
    sim["paddle"].set_pose([0, 0, 0.1], envs=0)
    sim["tap"].set_emitting([1, 1, 0])
    sim.step(10)
    assert sim.failed.tolist() == [False, True, False]
    with pytest.raises(SimulationError, match="environment 1.*nozzle runs outside"):
        sim.check()


WIDTHS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("kind", ["bool", *WIDTHS])
def test_envs_may_have_any_type_of_integer_and_bytes_make_a_mask(build, device, kind):
    sim, masks = build(), [[1, 0, 1]] * (kind in ("bool", "int8", "uint8"))
    for given in masks + [[2, 0]] * (kind != "bool"):
        array = np.array(given, kind)
        tensor, swapped = torch.from_numpy(array), array.astype(array.dtype.newbyteorder())
        for envs in (array, swapped, array[::-1], list(array), (array,), tensor, tensor.to(device)):
            sim.reset()
            sim["paddle"].set_velocity([1, 0, 0], envs=envs)
            assert sim["paddle"].velocity[:, 0].tolist() == [1, 0, 1] and sim.save(envs).n_envs == 2
            sim.reset(envs)
            assert not sim["paddle"].velocity.any()
    assert sim.save([0, 0, 1]).n_envs == 3 and sim.save({1, 2}).n_envs == 2


UNREAD = {
    "friction": (lambda s, x: s["paddle"].set_friction(x), 0.0, -0.5),
    "mass": (lambda s, x: s["arm"].set_mass(x, "tip"), 2.0, 0.0),
    "gain": (lambda s, x: s["arm"].set_gains(kv=x[:, None]), 0.0, -1.0),
    "force_limit": (lambda s, x: s["arm"].set_gains(force_limit=x[:, None]), math.inf, -1.0),
    "gravity": (lambda s, x: s.set_gravity(x[:, None]), -1.0, math.inf),
    "material": (lambda s, x: s["flesh"].set_material(active_stress=x), 0.0, -1.0),
    "strict bound": (lambda s, x: s["flesh"].set_material(poisson_ratio=x), -0.5, -1.0),
    "speed": (lambda s, x: s["tap"].set_nozzle(speed=x), 0.0, -1.0),
    "direction": (lambda s, x: s["tap"].set_nozzle(direction=x[:, None]), 1.0, 0.0),
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_bad_value_on_a_gpu_fails_its_environment(build, device, monkeypatch, name):
    for module in ("tensors.inputs", "entities.soft_bodies") if device == "cpu" else ():
        monkeypatch.setattr(f"pliant.engine.{module}.on_host", lambda *_: None)
    sim, (write, good, bad) = build(on_failure="flag"), UNREAD[name]
    write(sim, torch.tensor([good, bad, math.nan], device=device))
    for failed in ([False, True, True], [False, *[name not in ("speed", "direction")] * 2]):  # a reset keeps the rest
        sim.step()
        assert sim.failed.tolist() == failed
        sim.reset()
    write(sim, torch.full((E,), good, device=device))
    sim.step()
    sim.check()


def test_a_joint_that_is_set_far_past_its_limits_brings_a_warning(build):
    with pytest.warns(UserWarning, match="joint 'x' of 'arm' past its limits of -1 to 1"):
        build()["arm"].set_joint_positions([90, 90], joints=["y", "x"], envs=1)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda things: pickle.loads(pickle.dumps(things))])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_copy_goes_on_by_itself_as_the_original_does(build, copied, requires_grad):
    script = {"entity": "paddle", "until": 0.02, "move": {"position": [1, 0.1, 0]}}
    drawn = {"randomize": {"flesh": {"velocity": [[0, 0, 0], [0.1, 0.1, 0.1]]}}}
    sim = Scene.from_dict(build(script).scene.to_dict() | drawn).build(E, requires_grad, 7, on_failure="flag")
    sim["flesh"].set_material(youngs_modulus=torch.tensor([1e4, 2e4, 3e4], requires_grad=requires_grad))
    sim["tap"].set_emitting(True)
    sim["arm"].control(position=0.1)
    sim.reset(envs=[0])
    sim.step(3)
    flesh, twin = copied((sim["flesh"], sim))
    assert flesh is twin["flesh"] is not sim["flesh"] and twin.info()["requires_grad"] == requires_grad
    for batch in (sim, twin):
        assert_near(batch.time, 0.006)
        batch.step(4)
        batch.reset(envs=[1])
    assert_same(sim.save(), twin.save())
