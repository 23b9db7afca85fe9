"""Material that sleeps costs less, and what moves on it goes as it would without sleep."""

from typing import ClassVar

import pytest
import torch
from scenery import G, box, check, rigid, series, soft

import pliant
from pliant.materials import Sand
from pliant.solvers.model.phases import Alertness

LENGTH, WIDTH, DEPTH, CELL = 2.7, 0.12, 0.09, 0.03
SETTLING = 60  # steps


def bed(sleep=None, length=LENGTH, substeps=10, **more):
    """A ball lies on one end of it."""
    entities = {
        "ground": rigid({"type": "plane"}, fixed=True, friction=1.0),
        "sand": soft(box(length, WIDTH, DEPTH), [length / 2, 0, DEPTH / 2], "dry_sand"),
        "ball": rigid({"type": "sphere", "radius": 0.05}, [0.2, 0, DEPTH + 0.05], density=3000),
    }
    domain = {"lower": [0, -WIDTH / 2, -CELL], "upper": [length, WIDTH / 2, 0.4], "cell_size": CELL, "sleep": sleep}
    return pliant.Scene.from_dict({"dt": 0.01, "substeps": substeps, "domain": domain, "entities": entities | more})


def settled(scene, **options):
    sim = scene.build(**options)
    sim.step(SETTLING)
    return sim


def asleep(sim):
    return sim["sand"]._field("_asleep").read(sim._batch.state.detach()) > 0


def drop_ball(sim, x, envs=None):
    sim["ball"].set_pose([x, 0, DEPTH + 0.06], envs=envs)
    sim["ball"].set_velocity([0.3, 0, -1.5], envs=envs)


@pytest.fixture(scope="module")
def resting():
    return settled(bed()).save()


def from_rest(resting, sleep=None, **options):
    sim = bed(sleep).build(**options)
    sim.restore(resting)
    return sim


def test_only_a_wide_bed_sleeps_unless_the_scene_says_otherwise():
    def sleeps(*arguments, **more):
        return bed(*arguments, **more).build().info()["sleep"]

    rubber = {"sand": soft(box(LENGTH, WIDTH, DEPTH), [LENGTH / 2, 0, DEPTH / 2])}
    assert sleeps() and sleeps(True, length=0.6) and sleeps(True, **rubber)
    assert not (sleeps(False) or sleeps(length=0.6) or sleeps(**rubber))


def test_what_changes_with_time_alone_never_sleeps():
    class Ageing(Sand):
        carries: ClassVar = {"age": 0.0}

    for material in Ageing(youngs_modulus=1e5), "water":
        body = soft(box(LENGTH, WIDTH, DEPTH), [LENGTH / 2, 0, DEPTH / 2], material)
        assert not bed(sand=body).build().info()["sleep"]
        with pytest.raises(pliant.InputError, match=r"domain\.sleep: is true, but .* never sleep"):
            bed(True, sand=body)


@pytest.mark.slow
def test_a_slab_that_is_pushed_slowly_slides_whole_against_its_friction_alone():
    speed = 2e-3
    slab = soft(box(LENGTH - 0.2, WIDTH, DEPTH), [LENGTH / 2, 0, DEPTH / 2], {"type": "snow", "youngs_modulus": 3e5})
    plate = rigid(box(0.04, 0.3, 0.3), [0.08, 0, 0.16], kinematic=True, velocity=[speed, 0, 0], friction=0.0)
    ground = rigid({"type": "plane"}, fixed=True, friction=0.03)
    sim = bed(substeps="auto", sand=slab, ball=plate, ground=ground).build()
    sim.step(200)
    before = sim["sand"].positions[0, :, 0]
    force = series(sim, 100, sim["ball"].contact_force).mean(0)
    check("the far end's speed [m/s]", (sim["sand"].positions[0, :, 0] - before)[before > 2].mean(), speed, rel=0.1)
    check("the force [N]", -force[0, 0], 0.03 * G * float(sim["sand"].masses.sum()), rel=0.03)


def test_a_bed_falls_asleep_but_for_the_ball_and_the_ground_still_bears_it(resting):
    sim = from_rest(resting)
    force = series(sim, 10, sim["ground"].contact_force).mean(0)
    x, skipped = sim["sand"].positions[..., 0], sim._batch.stepper.planned("alertness") == Alertness.ASLEEP
    assert asleep(sim)[x > 1].all() and not asleep(sim)[x < 0.5].any() and skipped.float().mean() > 0.5
    mass = float(sim["sand"].masses.sum() + sim["ball"].mass)
    check("the ground's load [N]", -force[0, 2], mass * G, rel=0.005)


def test_a_ball_lands_on_sleeping_sand_as_on_any_other(resting):
    def landing(sleep):
        sim = from_rest(resting, sleep)
        sim.step()
        drop_ball(sim, 2.0)
        return series(sim, 25, lambda: sim["ball"].position), sim["sand"].positions

    (path, sand), (awake_path, awake_sand) = landing(None), landing(False)
    assert path[:, 0, 2].min() < DEPTH + 0.04
    torch.testing.assert_close(path, awake_path, rtol=0, atol=0.03 * CELL)
    assert (sand - awake_sand).norm(dim=-1).quantile(0.99) < 0.03 * CELL


def test_sand_that_is_thrown_wakes_what_it_lands_on(resting):
    def thrown(sleep):
        sim = from_rest(resting, sleep)
        x = sim["sand"].positions
        chosen = ((x[..., 0] - 1.3).abs() < 0.06)[..., None]
        sim["sand"].set_positions(x + chosen * x.new_tensor([0, 0, 0.1]))
        sim["sand"].set_velocities(chosen * x.new_tensor([3.0, 0, 0.5]))
        if sleep is None:  # setting positions woke the whole bed
            sim["sand"]._field("_rest").write(sim._batch.state, resting.arrays["particles/sand/_rest"], None, "_rest")
        sim.step()
        assert sleep is False or asleep(sim)[x[..., 0] > 1.9].all()
        sim.step(34)
        return sim["sand"].positions[chosen[..., 0]].mean(0)

    landed = thrown(None)
    assert landed[0] > 1.9
    torch.testing.assert_close(landed, thrown(False), rtol=0, atol=0.2 * CELL)


@pytest.mark.parametrize(
    "change",
    [
        lambda sim: sim.set_gravity([0, 0, G], envs=[1]),
        lambda sim: sim["ground"].set_pose([0, 0, -0.02], envs=[1]),
        lambda sim: sim["sand"].set_material(envs=[1], density=3200),
    ],
)
def test_a_change_of_the_scene_is_felt_in_the_next_step(resting, change):
    def speeds(sleep):
        sim = from_rest(resting, sleep, n_envs=2)
        change(sim)
        sim.step()
        return sim["sand"].velocities, sim

    (found, sim), (expected, _) = speeds(None), speeds(False)
    assert asleep(sim)[0].any() and expected[1].abs().max() > 0.01
    torch.testing.assert_close(found[1], expected[1], rtol=0, atol=1e-4)


def test_a_run_depends_neither_on_its_batch_nor_on_a_save_nor_on_the_order_of_particles(resting, tmp_path):
    first = from_rest(resting, n_envs=2, schedule="chunked")
    drop_ball(first, 0.6, envs=[1])
    first.step(5)
    first.save(envs=[1]).write(tmp_path / "state.npz")
    second = from_rest(pliant.State.read(tmp_path / "state.npz"), schedule="chunked")
    second._batch.stepper._sorter.sort(second._batch.state)
    first.step(10)
    second.step(10)
    assert asleep(second).any() and torch.equal(first["sand"].positions[1], second["sand"].positions[0])


def test_a_state_from_a_scene_without_sleep_opens(resting):
    sim = from_rest(from_rest(resting, False).save())
    sim.step()
    assert not asleep(sim).any() and torch.allclose(
        sim["sand"].positions.cpu(), resting.arrays["particles/sand/x"].cpu(), atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.f64
def test_the_gradient_through_waking_and_sleeping_sand_is_the_finite_difference(resting):
    sim = bed().build(requires_grad=True, grid="sparse")

    def loss(push):
        sim.restore(resting)
        sim["ball"].set_pose([2.0, 0, DEPTH + 0.052])
        sim["ball"].set_velocity(push * push.new_tensor([0.3, 0, -0.5]))
        sim["sand"].set_velocities(push * push.new_tensor([0, 0, 5e-4]))
        sim.step(3)
        assert 0.05 < asleep(sim).double().mean() < 0.95
        return torch.stack([sim["ball"].position.sum(), sim["ground"].contact_force()[0, 2]])

    push = torch.ones((), dtype=torch.float64, device=sim.device)
    found = torch.autograd.functional.jacobian(loss, push)
    with torch.no_grad():
        torch.testing.assert_close(found, (loss(push + 1e-6) - loss(push - 1e-6)) / 2e-6, rtol=1e-3, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "falling",
    [
        {
            "type": "emitter",
            "material": "dry_sand",
            "diameter": 0.08,
            "speed": 1.0,
            "capacity": 1500,
            "emitting": False,
        },
        {"type": "emitter", "material": "water", "diameter": 0.08, "speed": 1.0, "capacity": 1500, "emitting": False},
        {"type": "cloth", "shape": {"type": "sheet", "size": [0.1, 0.08]}, "spacing": 0.02, "material": "cotton"},
    ],
)
def test_what_is_poured_or_laid_on_a_bed_ends_where_it_would_without_sleep(falling):
    def end(sleep):
        sim = settled(bed(sleep, falling=falling | {"position": [2.0, 0, 0.2]}))
        assert sleep is False or asleep(sim).any()
        if falling["type"] == "emitter":
            sim["falling"].set_emitting(True)
        sim.step(25)
        return sim["falling"].center_of_mass

    torch.testing.assert_close(end(None), end(False), rtol=0, atol=0.1 * CELL)
