"""The schedules against each other, and what makes the forward path quick."""

import numpy as np
import pytest
import torch
from optimisations_bench import WITHOUT
from scenery import ELASTIC, WATER, box, rigid, scene, slow, soft

import pliant
from pliant._trace import trace as tracer
from pliant.materials import deformation
from pliant.solvers.model.phases import ParticlePhase
from pliant.solvers.stepping import kernels, stages, stepper

SCHEDULES = ["per_environment", "chunked"]
MATERIALS = {
    "corotated": ELASTIC,
    "neo_hookean": ELASTIC | {"type": "neo_hookean"},
    "von_mises": ELASTIC | {"type": "von_mises", "yield_stress": 1500},
    "liquid": WATER | {"viscosity": 0.5},
}


def busy_scene(capacity=1500):
    tap = {"type": "emitter", "material": WATER, "diameter": 0.02, "speed": 1.0, "capacity": capacity}
    entities = {
        "tap": tap | {"position": [0.045, 0, 0.07]},  # first, so that its idle chunks lie before others
        "plate": rigid(box(0.12, 0.12, 0.002), [0, 0, 0.05], mass=0.3),
        "above": soft(box(0.05), [0.001, 0.002, 0.077], velocity=[0.1, 0, -0.4]),
        "below": soft(box(0.047), [0.003, 0.001, 0.0245], MATERIALS["von_mises"]),
    }
    return scene(entities)


def water_scene(capacity=0):
    """Of kinds that other tests compile too. It has a tap only if that has some capacity."""
    tap = {"type": "emitter", "material": WATER, "diameter": 0.02, "speed": 1.0, "capacity": capacity}
    if capacity:
        return scene({"tap": tap | {"position": [0.045, 0, 0.07]}})
    return scene({"above": soft(box(0.05), [0.001, 0.002, 0.077], WATER, velocity=[0.1, 0, -0.4])})


@pytest.mark.slow
def test_schedules_agree_on_a_scene_with_every_kind_of_contact():
    ends = []
    for schedule in SCHEDULES:
        sim = busy_scene().build(2, schedule=schedule)
        sim.step(15)
        centres = [sim[name].center_of_mass for name in ("above", "below", "tap")]
        ends.append(torch.cat([*centres, sim["plate"].position, sim["plate"].contact_force() * 1e-4], 1))
    assert ends[0][0, 11] < 0.049
    torch.testing.assert_close(*ends, rtol=0, atol=5e-5)


def numbered_scene():
    """All that goes by a particle's number: muscles, pins, slots that a sink frees, and cloth's contacts."""
    group, sheet = {"lower": [-1, -1, -1], "upper": [1, 0.01, 0]}, {"type": "sheet", "size": [0.06, 0.06]}
    muscle = {"type": "muscle", "youngs_modulus": 1e5, "active_stress": 2e4, "groups": [group]}
    grains = {"type": "emitter", "material": "dry_sand", "diameter": 0.03, "speed": 2.0, "capacity": 700}
    entities = {
        "tap": grains | {"position": [-0.05, 0.05, 0.04]},
        "drain": {"type": "sink", "shape": box(0.08, 0.08, 0.02), "position": [-0.05, 0.05, 0.01]},
        "arm": soft(box(0.05), [0.04, 0, 0.1], muscle, pins=[{"shape": box(0.02), "position": [0.06, 0, 0.12]}]),
        "towel": {
            "type": "cloth",
            "shape": sheet,
            "position": [0.04, 0, 0.1255],
            "material": "cotton",
            "spacing": 0.01,
        },
    }
    return scene(entities)


def colliding_scene():
    """Two velocity fields, whose contact reads the faintest of their nodes."""
    above = soft(box(0.06), [0.004, 0.002, 0.095], velocity=[0, 0.1, -1.5])
    return scene({"below": soft(box(0.06), [0.001, 0.002, 0.032], "dough", velocity=[0.3, 0, -0.8]), "above": above})


def sorted_now(sim):
    sorter = sim._batch.stepper._sorter
    sorter.sort(sim._batch.state.detach())
    assert (sorter.order["number_of_slot"].diff() != 1).sum() > 50


@pytest.mark.parametrize(
    ("make", "rounding"),
    [(water_scene, 1e-9), *(slow(make, 0) for make in (busy_scene, numbered_scene, colliding_scene))],
)
def test_sorting_the_particles_changes_no_bit(make, rounding):
    """But for the rounding of a velocity gradient that is zero, as in falling water."""
    ends = []
    for sort in (False, True):
        sim = make().build(2, schedule="chunked")
        if make is numbered_scene:
            sim["arm"].set_activation(1.0)
        sim.step(12)
        sim._batch.stepper._sorter.reset()
        if sort:
            sorted_now(sim)
        sim.step(3)
        ends.append(sim._batch.state)
    torch.testing.assert_close(*ends, rtol=0, atol=rounding)


@pytest.mark.slow
@pytest.mark.parametrize("is_emitted", [False, True])
def test_sorting_the_particles_changes_no_gradient(is_emitted):
    """An order that suits the last step has particles that an emitter had not yet given in the first."""
    tap = {"type": "emitter", "material": ELASTIC, "diameter": 0.05, "speed": 2.0, "capacity": 1500}
    body = tap | {"position": [0, 0, 0.02]} if is_emitted else soft(box(0.05), [0, 0, 0.026], velocity=[1, 0, -0.5])

    def gradient(sort):
        sim = scene({"body": body}).build(requires_grad=True, schedule="chunked")
        modulus = torch.tensor(1e5, device=sim.device, requires_grad=True)
        sim["body"].set_material(youngs_modulus=modulus)
        for _ in range(3):
            sim.step(4)
            if sort:
                sorted_now(sim)
        return float(torch.autograd.grad(sim["body"].positions.square().sum(), modulus)[0])

    expected = gradient(False)
    assert expected != 0 and gradient(True) == pytest.approx(expected, rel=1e-3, abs=0)


def test_the_memory_that_is_reported_includes_a_sorted_copy():
    sim = water_scene().build(2, schedule="chunked")
    before, state = sim.info()["memory_bytes"], sim._batch.state.nbytes
    sorted_now(sim)
    assert state < sim.info()["memory_bytes"] - before < 1.2 * state


def test_the_schedule_follows_the_scene(device):
    assert scene({"a": soft(box(0.04), [0, 0, 0.1])}).build(300).info()["schedule"] == "per_environment"
    assert scene({"a": soft(box(0.16), [0, 0, 0.1])}).build(1).info()["schedule"] == "chunked"


def test_an_emitters_idle_capacity_changes_nothing(device):
    schedule = "auto" if device == "cpu" else "per_environment"
    small, large = (water_scene(capacity).build(2, schedule=schedule) for capacity in (1500, 200_000))
    small.step(5), large.step(5)
    assert torch.equal(small["tap"].positions[:, :10], large["tap"].positions[:, :10])
    assert small["tap"].active[:, :10].all() and large.info()["schedule"] == "per_environment"


@pytest.mark.slow
def test_idle_capacity_changes_neither_the_result_nor_a_cpus_schedule(device):
    ends = []
    for capacity in (1500, 200_000):
        sim = busy_scene(capacity).build(2, schedule="auto" if device == "cpu" else "per_environment")
        sim.step(5)
        ends.append(torch.cat([sim["tap"].positions[:, :10], sim["above"].positions, sim["below"].positions], 1))
    assert torch.equal(*ends) and sim["above"].center_of_mass[0, 2] < 0.076


def falling(name):
    cube = soft(box(0.03), [0.001, 0.002, 0.017], MATERIALS[name], velocity=[0.2, 0, -0.5])
    return scene({"cube": cube}, substeps=5).build()


@pytest.mark.parametrize(
    ("name", "switch"), [slow("von_mises", "fuse_svd"), ("corotated", "skip_svd"), slow("liquid", "dirty_list")]
)
def test_an_optimisation_does_not_change_the_result(name, switch):
    sim = falling(name)
    sim.step(10)
    with WITHOUT[switch]():
        plain = falling(name)
        plain.step(10)
        assert kernels.compiled_count() == 1
    torch.testing.assert_close(sim["cube"].positions, plain["cube"].positions, rtol=0, atol=2e-6)


def test_one_pass_does_the_f_update_and_p2g():
    stage = stages.substep(falling("von_mises")._batch.features)
    assert [phase for phase in stage if isinstance(phase, ParticlePhase)] == [stages.P2G, stages.G2P]


@pytest.mark.parametrize("name", MATERIALS)
def test_only_a_material_that_needs_the_svd_compiles_it(name, monkeypatch):
    calls, eigen = [], deformation._eigen
    monkeypatch.setattr(deformation, "_eigen", lambda *args: calls.append(1) or eigen(*args))
    monkeypatch.setattr(kernels, "_cache", {})
    monkeypatch.setattr(tracer, "live_statements", lambda root: (_ for _ in ()).throw(InterruptedError))
    with pytest.raises(InterruptedError):  # traced; there is no need to compile it
        falling(name).step()
    assert len(calls) == (name == "von_mises")


def test_only_touched_nodes_are_cleared():
    sim = falling("corotated")
    values = sim._batch.stepper.tensors["grid_values"]
    values[-1] = 7  # a corner that nothing touches
    sim.step(3)
    assert values[-1] == 7 and not values[:-1].any() and not sim._batch.stepper.tensors["grid_marks"].any()


@pytest.mark.parametrize(("options", "reads"), [({}, 6), ({"check_every": 30}, 2), ({"on_failure": "flag"}, 0)])
def test_the_host_reads_the_flags_rarely(options, reads):
    sim = falling("corotated").scene.build(**options)
    sim.step(12)
    assert sim._watch.looks == reads


@pytest.mark.gpu
def test_a_controlled_step_never_waits_for_the_device():
    sim = pliant.scenes.load("grasp").build(8, on_failure="flag")
    mask = torch.arange(8, device="cuda") < 2
    for mode in ("default", "error"):
        torch.cuda.set_sync_debug_mode(mode)
        try:
            sim["arm"].control(position=sim["arm"].inverse_kinematics("hand", [0.64, 0, 0.14], [0, 1, 0, 0]))
            sim.step(2)
            sim.reset(mask)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sim.time.tolist() == pytest.approx([0, 0] + [0.02] * 6)


def test_there_is_one_grid_and_no_gradient_buffer():
    sim = falling("corotated")
    tensors = sim._batch.stepper.all_tensors
    assert tensors["grid_values"].numel() == 4 * np.prod(sim.info()["grid_nodes"])
    assert not [name for name in tensors if "adjoint" in name]


@pytest.mark.parametrize("at_once", [1, 3])
def test_a_replay_too_large_for_one_launch_gives_the_same_gradient(monkeypatch, at_once):
    """The environments take different numbers of substeps."""
    sim = scene({"body": soft(box(0.03), [0, 0, 0.016], velocity=[1, 0, -0.5])})
    sim = sim.build(2, requires_grad=True, schedule="per_environment")

    def gradient():
        sim.reset()
        modulus = torch.tensor([1e5, 6e5], device=sim.device, requires_grad=True)
        sim["body"].set_material(youngs_modulus=modulus)
        sim.step(4)
        return torch.autograd.grad(sim["body"].velocities.square().sum(), modulus)[0]

    expected, (fewer, more) = gradient(), sim._batch.stepper.planned("substeps").tolist()
    monkeypatch.setattr(stepper, "MAX_ELEMENTS", at_once * sim._batch.state.numel())
    assert expected.all() and more > max(fewer, at_once)
    torch.testing.assert_close(gradient(), expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize(("share", "sorts"), [(0.0, 0), (0.005, 2), (0.02, 8)])
def test_particles_are_sorted_again_sooner_as_more_miss_their_windows(monkeypatch, share, sorts):
    batch = scene({"body": soft(box(0.06), [0, 0, 0.04])}).build(schedule="chunked")._batch
    sorter, calls = batch.stepper._sorter, []
    sorter.sort(batch.state)
    monkeypatch.setattr(sorter, "sort", lambda state, sort=sorter.sort: calls.append(sort(state)))
    used = batch.packing.state.view(batch.state, "used").sum(1)
    for _ in range(32):
        sorter.after_step(batch.state, share * used, torch.ones_like(used))
        float(used)  # waits for the device
    assert len(calls) == sorts
