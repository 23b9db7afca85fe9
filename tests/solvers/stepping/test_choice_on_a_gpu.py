"""The schedule that a scene gets on a card, which is described to the choice and need not be there."""

from types import SimpleNamespace

import pytest
import scaling_bench
import torch
from scenery import WATER, box, rigid, scene, soft

from pliant._trace.memory import LARGE_SHARED_BYTES, MAX_ELEMENTS
from pliant.solvers.runtime import device as devices
from pliant.solvers.stepping import schedule
from pliant.solvers.stepping.chunks import team_memory
from pliant.solvers.stepping.fast_scratch import with_fast_scratch


def pressed(size=0.08, material="dough", thickness=0.04, **domain):
    """A free block on soft material."""
    block = rigid(box(0.04, 0.04, thickness), [0, 0, size + thickness / 2], mass=0.05)
    return scene({"soft": soft(box(size), [0, 0, size / 2], material), "block": block}, **domain)


def on_a_card(monkeypatch, described, kib=227, gib=140):
    packing = described.build()._batch.packing
    card = SimpleNamespace(multi_processor_count=132, total_memory=gib * 2**30)
    monkeypatch.setattr(schedule, "runtime", lambda: devices.Runtime(torch.device("cuda:0"), "f32", 1))
    monkeypatch.setattr(schedule, "_card", lambda: card)
    monkeypatch.setattr(schedule, "most_shared_bytes", lambda: kib * 1024)
    return packing


@pytest.mark.parametrize(
    ("size", "material", "gib", "name"),
    [
        (0.08, "dough", 140, "chunked"),
        (0.08, "dough", 4, "per_environment"),  # which has no room for a grid each
        (0.04, "dough", 140, "per_environment"),
        (0.08, WATER, 140, "per_environment"),
    ],
)
def test_a_batch_with_much_material_solves_its_joints_at_once(monkeypatch, size, material, gib, name):
    chosen = schedule.choose("auto", on_a_card(monkeypatch, pressed(size, material), gib=gib), 1024)
    assert chosen.name == name and (chosen.by_environment.lanes == 32) == (name == "chunked")


@pytest.mark.parametrize(("n_envs", "name"), [(16, "chunked"), (128, "per_environment"), (300, "chunked")])
def test_a_team_keeps_an_environment_when_each_has_a_multiprocessor(monkeypatch, n_envs, name):
    assert schedule.choose("auto", on_a_card(monkeypatch, scaling_bench.scene(5000)), n_envs).name == name


@pytest.mark.parametrize(("n_envs", "name"), [(2000, "chunked"), (5000, "per_environment")])
def test_a_grid_each_is_not_chosen_past_the_limit_of_indices(monkeypatch, n_envs, name):
    entities = {
        "bed": soft(box(0.08), [0, 0, 0.04], "dry_sand"),
        "lump": soft(box(0.03), [0, 0, 0.1], "dough"),
        "block": rigid(box(0.04), [0, 0, 0.15], mass=0.05),
    }
    packing = on_a_card(monkeypatch, scene(entities), gib=1000)
    chosen = schedule.choose("auto", packing, n_envs)
    numbers = chosen.grids(n_envs) * packing.nodes * chosen.encoding(packing.features).channels
    assert chosen.name == name and numbers <= MAX_ELEMENTS


@pytest.mark.both_precisions
@pytest.mark.parametrize("kib", [64, 99, 163, 227])
@pytest.mark.parametrize(("material", "thickness"), [("dough", 0.04), ("dough", 0.002), ("dry_sand", 0.002)])
def test_a_teams_memory_fits_the_card(monkeypatch, kib, material, thickness):
    packing = on_a_card(monkeypatch, pressed(0.06, material, thickness), kib)
    choices = [schedule.choose(name, packing, n_envs) for name in schedule.NAMES for n_envs in (1, 200, 400, 4096)]
    for chosen in [*choices, schedule.for_gradients(packing.features)]:
        chosen = chosen if chosen.chunked else with_fast_scratch(chosen, packing)
        width = 8 if packing.features.double else 4
        team, scratch = team_memory(packing.features, chosen)[0] * width, chosen.fast_size * width
        assert 0 <= scratch <= LARGE_SHARED_BYTES - team * (team <= LARGE_SHARED_BYTES) and team + scratch <= kib * 1024
        assert chosen.residents <= 2 or chosen.residents * (team + scratch + 1024) <= (kib + 1) * 1024


@pytest.mark.gpu
@pytest.mark.parametrize("thickness", [0.04, 0.002])
def test_such_a_batch_moves_as_one_environment_does(thickness):
    ends = []
    for n_envs, name in (1, "per_environment"), (1024, "chunked"):
        sim = pressed(thickness=thickness).build(n_envs, schedule=name)
        sim["block"].set_velocity([0.05, 0, -0.5])
        sim.step(20)
        ends.append(torch.cat([sim["soft"].positions, sim["block"].position[:, None]], 1))
    assert sim._batch.stepper.schedule.warp_teams and (ends[1] == ends[1][0]).all()
    assert 0.06 < ends[0][0, -1, 2] - thickness / 2 < 0.0795
    torch.testing.assert_close(ends[1][:1], ends[0], rtol=0, atol=2e-5)
