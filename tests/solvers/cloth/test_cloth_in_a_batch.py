"""Cloth and cables by environment, and through states and recordings. One kind of scene, so that it compiles once."""

import pytest
import torch
from cloth_cases import RUBBER, TABLE, TOWEL, ball, box, build, cable, crossings, run, sheet

import pliant
from pliant.solvers.model import packing


def laundry(n_envs=1, bending=2e-6, modulus=2e6, scene=(), **options):
    """A towel and a cord hang from a rail, and their free ends fall on a table."""
    rail = {"type": "rigid", "shape": ball(1e-3), "position": [0.03, 0.1, 0.02], "kinematic": True}
    pins = [{"shape": box(0.002, 0.2, 0.02), "position": [0.03, 0, 0.02], "to": "rail"}]
    towel = sheet([0.06, 0.03], 0.006, TOWEL | {"bending_stiffness": bending}, position=[0, 0, 0.02], pins=pins)
    cord = cable([[0.03, 0, 0.025], [-0.02, 0.01, 0.025]], 0.001, RUBBER | {"youngs_modulus": modulus}, pins=pins)
    return build({"table": TABLE, "rail": rail, "towel": towel, "cord": cord}, scene=scene, n_envs=n_envs, **options)


def shape(sim):
    return torch.cat([sim["towel"].positions, sim["cord"].positions], 1)


def test_they_come_to_rest_on_the_table_and_on_each_other_and_follow_their_pins():
    sim = laundry()
    start = shape(sim)
    sim["rail"].set_velocity(linear=[0.02, 0, 0])
    run(sim, 0.5)
    towel, cord = sim["towel"].positions[0], sim["cord"].positions[0]
    assert float(towel[:, 2].min()) == pytest.approx(2.5e-4, abs=1e-4) and 1.2e-3 < cord[:, 2].min() < 2e-3
    moved = (shape(sim) - start)[start[..., 0] > 0.0295]
    assert len(moved) == 7 and (moved - moved.new_tensor([0.01, 0, 0])).abs().max() < 2e-5
    assert crossings(sim["towel"]) == 0


def test_their_masses_follow_their_area_and_volume():
    sim = laundry()
    assert float(sim["towel"].masses.sum()) == pytest.approx(0.15 * 0.06 * 0.03)
    assert float(sim["cord"].masses.sum()) == pytest.approx(1100 * torch.pi * 1e-6 * (0.05**2 + 0.01**2) ** 0.5)
    assert sim["towel"].faces.shape == (100, 3) and sim["cord"].segments.shape == (sim["cord"].n_particles - 1, 2)


def test_each_environment_equals_its_own_run():
    batch, values = laundry(2), [(2e-6, 2e6), (1e-4, 5e7)]
    batch["towel"].set_material(bending_stiffness=[bending for bending, _ in values])
    batch["cord"].set_material(youngs_modulus=[modulus for _, modulus in values])
    batch.step(12)
    for env, (bending, modulus) in enumerate(values):
        alone = laundry(1, bending, modulus)
        alone.step(12)
        assert torch.equal(shape(alone)[0], shape(batch)[env])
    assert (shape(batch)[0] - shape(batch)[1]).abs().max() > 1e-3


def test_a_saved_state_goes_on_in_another_slot_and_a_reset_repeats_the_run(tmp_path):
    sim = laundry(2)
    sim.step(10)
    early = shape(sim)
    sim.save(0).write(tmp_path / "half.state")
    sim.reset(1)
    sim.step(10)
    assert torch.equal(shape(sim)[1], early[1])
    other = laundry(3)
    other.restore(pliant.State.read(tmp_path / "half.state"), 2)
    other.step(10)
    assert torch.equal(shape(other)[2], shape(sim)[0])


def test_places_and_materials_are_drawn_by_environment():
    draws = {"material": {"area_density": [0.1, 0.3]}, "position": [[0, -0.02, 0.02], [0, 0.02, 0.02]]}
    sim = laundry(4, scene={"randomize": {"towel": draws}})
    masses, places = sim["towel"].masses.sum(1) / (0.06 * 0.03), sim["towel"].center_of_mass[:, 1]
    assert len(masses.unique()) == len(places.unique()) == 4 and 0.1 <= masses.min() <= masses.max() <= 0.3
    sim.step(5)
    assert (sim["towel"].center_of_mass[:, 1] - places).abs().max() < 1e-3


def test_a_recording_holds_their_vertices(tmp_path):
    sim = laundry()
    with pliant.Recorder(sim, tmp_path / "run.h5") as recorder:
        sim.step(5)
        recorder.capture()
    with pliant.Recording(tmp_path / "run.h5") as recording:
        for name in "towel", "cord":
            assert torch.equal(torch.as_tensor(recording[-1].particles[name]["positions"]), sim[name].positions.cpu())


def test_a_blow_up_fails_its_own_environment_alone():
    sim, clean = laundry(2, on_failure="flag"), laundry()
    sim["towel"].set_velocities(torch.full((3,), 1e30), 1)
    sim.step(3), clean.step(3)
    assert sim.failed.tolist() == [False, True] and torch.equal(shape(sim)[0], shape(clean)[0])


@pytest.mark.parametrize(("name", "key", "value"), [("towel", "area_density", -0.1), ("cord", "poisson_ratio", 0.7)])
def test_a_material_out_of_range_that_no_setter_saw_fails_its_own_environment(name, key, value):
    """As one does that is given in a tensor on a GPU."""
    sim = laundry(2, on_failure="flag")
    sim._batch.write_settings(sim[name]._parameters[key], value, [1], key, lasting=True)
    sim.step()
    assert sim.failed.tolist() == [False, True]


@pytest.mark.parametrize("steps_before", [0, 3])
def test_pins_go_after_a_link_that_jumps(steps_before):
    sim = laundry(2)
    start = shape(sim)
    for _ in range(steps_before):
        sim.step()
    sim["rail"].set_pose([0.03, 0.14, 0.05], envs=1)
    run(sim, 0.5)
    moved = (shape(sim) - start)[:, start[0, :, 0] > 0.0295]
    assert (moved - moved.new_tensor([[0, 0, 0], [0, 0.04, 0.03]])[:, None]).abs().max() < 2e-5


def test_pins_go_after_a_link_that_is_drawn_and_stay_with_vertices_that_are_put_elsewhere():
    sim = laundry(2, scene={"randomize": {"rail": {"position": [[0.03, 0.11, 0.02], [0.03, 0.13, 0.02]]}}})
    sim.reset()
    start, jump = shape(sim), sim["rail"].position[:, 1] - 0.1
    sim["cord"].set_positions(sim["cord"].positions + start.new_tensor([0, 0, 0.01]))
    run(sim, 0.5)
    moved = (shape(sim) - start)[:, start[0, :, 0] > 0.0295]
    assert (moved[:, :6, 1] - jump[:, None]).abs().max() < 2e-5
    assert (moved[:, 6] - moved.new_tensor([0, 0, 0.01])).abs().max() < 2e-5


def with_room_for_pairs(monkeypatch, room):
    counts = packing._cloth_counts
    monkeypatch.setattr(packing, "_cloth_counts", lambda model: counts(model) | {"cloth_pairs": room})
    return laundry(on_failure="flag")


def test_a_search_that_takes_several_rounds_finds_the_same(monkeypatch):
    roomy, cramped = laundry(), with_room_for_pairs(monkeypatch, 16)
    roomy.step(30), cramped.step(30)
    assert not cramped.failed and torch.equal(shape(roomy), shape(cramped))


def test_a_search_that_runs_out_of_rounds_is_flagged(monkeypatch):
    sim = with_room_for_pairs(monkeypatch, 2)
    sim.step()
    with pytest.raises(pliant.SimulationError, match="cloth has too many contacts"):
        sim.check()


def test_a_cable_whose_vertices_are_put_in_one_place_is_flagged():
    sim = laundry(2, on_failure="flag")
    sim["cord"].set_positions([0, 0, 0.1], envs=[1])
    sim.step()
    assert sim.failed.tolist() == [False, True]
    with pytest.raises(pliant.SimulationError, match="in one place"):
        sim.check()


@pytest.mark.gpu
@pytest.mark.f64
def test_a_sheet_whose_solve_is_in_shared_memory_moves_as_in_global_memory():
    """In float32 they part by 0.2 mm once it buckles, as they sum in different orders."""
    towel = sheet([0.15, 0.15], 0.005, TOWEL, position=[0, 0, 0.022])
    bead = {"type": "rigid", "shape": ball(0.02), "fixed": True}
    shared, plain = (
        build({"bead": bead, "towel": towel}, n_envs=2, schedule=s) for s in ("per_environment", "chunked")
    )
    assert shared._batch.stepper.schedule.cloth_arrays and not plain._batch.stepper.schedule.cloth_arrays
    shared.step(16), plain.step(16)
    assert plain["towel"].positions[..., 2].min() < 0
    assert (shared["towel"].positions - plain["towel"].positions).abs().max() < 1e-10
