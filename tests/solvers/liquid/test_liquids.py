"""Surface tension, walls, other materials, and what must hold on every schedule."""

import functools
import math

import pytest
import torch
from scenery import MISS, G, box, check, rigid, series, soft
from water_cases import DT, period_of, pool, pressure, tank

import pliant
from pliant.materials import Liquid

TENSION = 0.072


def drop(shape, cell=0.001):
    water = soft(shape, [0.0002, 0.0003, 0.012], {"preset": "water", "surface_tension": TENSION})
    return tank([0.024] * 3, cell, {"drop": water}, gravity=[0, 0, 0])


@pytest.mark.parametrize("cell", [0.001, 0.0015])
def test_a_drop_holds_laplaces_pressure_only_where_it_has_surface_tension(cell):
    sim = drop({"type": "sphere", "radius": 0.006}, cell).build(2)
    sim["drop"].set_material(surface_tension=[TENSION, 0])
    sim.step(30)
    inner = (sim["drop"].positions - sim["drop"].center_of_mass[:, None]).norm(dim=2) < 0.003
    check("Laplace's pressure [Pa]", pressure(sim["drop"])[0, inner[0]].mean(), 2 * TENSION / 0.006, rel=0.05)
    assert pressure(sim["drop"])[1, inner[1]].mean().abs() < 1


def test_a_drop_swings_at_about_rayleighs_period():
    sim = drop(box(0.012, 0.008, 0.008)).build()
    length = series(sim, 45, lambda: sim["drop"].positions[0].var(0) @ sim["drop"].positions.new_tensor([2, -1, -1]))
    rayleigh = 2 * math.pi * math.sqrt(998 * 3 * 0.012 * 0.008**2 / (4 * math.pi) / (8 * TENSION))
    check("Rayleigh's period [s]", period_of(DT * torch.arange(45).numpy(), -length.numpy()), rayleigh, rel=0.2)


def test_a_law_with_its_own_stress_refuses_surface_tension():
    class Tait(Liquid):
        def stress(self, deformation):
            return super().stress(deformation) * deformation.J**-3

    assert Tait(bulk_modulus=1e4).surface_tension == 0
    with pytest.raises(pliant.InputError, match="surface_tension: is not available"):
        Tait(bulk_modulus=1e4, surface_tension=0.07)


def test_a_column_is_compressed_by_its_bulk_modulus_and_reads_its_pressure():
    sim = tank([0.048, 0.048, 0.24], 0.016, {"water": pool(0.048, 0.192)}).build(2)
    sim["water"].set_material(bulk_modulus=[1e8, 2e4])
    sim.step(400)
    rigid_height, soft_height = sim["water"].center_of_mass[:, 2].tolist()
    check("shortening", 1 - soft_height / rigid_height, 2 / 3 * 998 * G * 0.192 / 2e4, rel=0.15)
    check("mean pressure [Pa]", pressure(sim["water"])[1].mean(), 998 * G * 0.096, rel=0.05)


def test_water_falls_from_a_ceiling():
    sim = tank([0.096, 0.096, 0.12], 0.008, {"water": soft(box(0.048, 0.048, 0.024), [0, 0, 0.108], "water")}).build()
    sim.step(20)
    check("fall [mm]", (0.108 - sim["water"].center_of_mass[0, 2]) * 1e3, 500 * G * 0.1 * (0.1 + DT), rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("speed", [0.3, 1.0])
def test_a_thin_paddle_sweeps_all_the_water_before_it(speed):
    paddle = rigid(box(0.002, 0.1, 0.4), [-0.001, 0, 0.05], kinematic=True, velocity=[speed, 0, 0])
    water = soft(box(0.064, 0.032, 0.04), [0.032, 0, 0.02], "water")
    sim = tank([0.128, 0.032, 0.14], 0.008, {"water": water, "paddle": paddle}).build()
    sim.step(round(0.03 / speed / DT))
    sim["paddle"].set_velocity([0, 0, 0])
    sim.step(300)
    depth = 0.04 * 0.064 / 0.034
    assert sim["water"].positions[0, :, 0].min() > 0.03
    check("depth [mm]", 2e3 * sim["water"].center_of_mass[0, 2], 1e3 * depth, rel=0.02)
    thrust = -series(sim, 100, sim["paddle"].contact_force)[:, 0, 0].mean()
    check("thrust [N]", thrust, 998 * G * 0.032 * depth**2 / 2, rel=0.15)


@pytest.mark.slow
def test_a_heavier_liquid_settles_under_a_lighter_one():
    entities = {
        "water": soft(box(0.064, 0.032, 0.032), [0, 0, 0.016], "water"),
        "brine": soft(box(0.032), [-0.016, 0, 0.048], {"preset": "water", "density": 1400}),
    }
    sim = tank([0.064, 0.032, 0.09], 0.008, entities).build()
    sim.step(600)
    assert [float(sim[name].center_of_mass[0, 2]) for name in entities] == pytest.approx([0.032, 0.008], abs=0.0015)


@functools.cache
def sunk_sand():
    entities = {
        "water": soft(box(0.096, 0.032, 0.056), [0, 0, 0.028], "water"),
        "sand": soft(box(0.032), [0, 0, 0.075], "dry_sand"),
    }
    sim = tank([0.096, 0.032, 0.12], 0.008, entities, walls={"z-": "sticky"}).build()
    sim.step(400)
    return sim


@pytest.mark.slow
def test_sand_sinks_to_the_floor():
    assert sunk_sand()["sand"].center_of_mass[0, 2] < 0.012


@pytest.mark.slow
@MISS
def test_sunk_sand_raises_the_level_by_its_volume():
    check("level [mm]", 1e3 * sunk_sand()["water"].positions[0, :, 2].quantile(0.98) + 2, 56 + 32 / 3, abs=3)


@pytest.mark.slow
def test_a_soft_block_floats_within_half_a_cell_of_its_draught():
    block = soft(box(0.048, 0.048, 0.024), [0, 0, 0.052], {"preset": "silicone", "density": 500})
    sim = tank([0.096, 0.096, 0.09], 0.008, {"water": pool(0.096, 0.04), "block": block}).build()
    sim.step(200)
    check("draught [mm]", (0.052 - sim["block"].center_of_mass[0, 2]) / 0.75e-3, 12, abs=4)


@pytest.mark.parametrize("schedule", ["per_environment", pytest.param("chunked", marks=pytest.mark.slow)])
def test_a_splash_repeats_to_the_bit_in_another_batch_and_from_a_state(schedule):
    cork = rigid(box(0.024), [0.005, 0, 0.05], density=200, velocity=[0.1, 0, -0.8])
    splash = tank([0.064, 0.064, 0.09], 0.008, {"water": pool(0.064, 0.032), "cork": cork})
    one, three = splash.build(schedule=schedule), splash.build(3, schedule=schedule)
    three["water"].set_material(viscosity=[5, 1e-3, 0.1])
    one.step(10)
    state = one.save()
    one.step(10)
    three.step(20)
    assert torch.equal(three["water"].positions[1], ends := one["water"].positions[0])
    assert (three["water"].positions[0] - ends).abs().max() > 1e-3
    one.restore(state)
    one.step(10)
    assert torch.equal(one["water"].positions[0], ends)


def test_a_law_may_have_a_surface_tension_of_its_own():
    class Skinned(Liquid):
        surface_tension: float = 0.07

        def stress(self, deformation):
            return super().stress(deformation) + self.surface_tension

    assert Skinned(bulk_modulus=1e4).surface_tension == 0.07


@pytest.mark.slow
@pytest.mark.parametrize(("speed", "gap"), [(0.3, 0.004), (1.0, 0.008)])
def test_a_piston_that_starts_at_once_squirts_out_what_it_displaces(speed, gap):
    water = soft(box(0.096, 0.024, 0.04), [0, 0, 0.02], "water")
    piston = rigid(box(0.096, 0.1, 0.04), [-gap, 0, 0.06], kinematic=True)
    sim = tank([0.096, 0.024, 0.6], 0.008, {"water": water, "piston": piston}).build()
    sim.step(4)
    sim["piston"].set_velocity([0, 0, -speed])
    sim.step(round(0.015 / speed / DT))
    sim["piston"].set_velocity([0, 0, 0])
    sim.step(80)
    sim.check()
    above = (sim["water"].positions[0, :, 2] > 0.025).float().mean()
    check("the share above the piston's face", above, 0.015 / 0.04, rel=0.15)
