"""Cases E7 to E10, and B5."""

import pytest
import sand_cases as cases
from scenery import MISS, check, miss, slow


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "offset"), [(0.006, 0), (0.006, 0.4), miss(0.004, 0)])
def test_e7_a_column_runs_out(cell, offset):
    check("E7 run-out", cases.run_out(cell, offset), 1.24, rel=0.4)


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "offset"), [(0.008, 0), miss(0.008, 0.4), miss(0.006, 0)])
def test_e8_a_heap_stands_at_the_friction_angle_and_keeps_its_volume(cell, offset):
    slope, volume = cases.heap(cell, offset)
    check("E8 volume", volume, 1, abs=0.1)
    check("E8 slope [°]", slope, 34, abs=4)


@pytest.mark.slow
def test_b5_rougher_sand_stands_steeper():
    smooth, rough = (cases.heap(0.008, friction_angle_deg=angle)[0] for angle in (30, 40))
    check("B5 heap [°]", smooth, 30, abs=5)
    check("B5 rougher heap [°]", rough, 40, abs=5)
    assert rough > smooth + 3


@pytest.mark.parametrize(("cell", "offset"), [(0.008, 0), miss(0.008, 0.4), slow(0.006, 0)])
def test_e9_a_slot_drains_at_beverloos_rate_whatever_the_head(cell, offset):
    for coefficient in cases.discharge(cell, offset):
        check("E9 coefficient", coefficient, 1, abs=0.35)


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "offset"), [(0.008, 0), miss(0.008, 0.4), miss(0.006, 0)])
def test_e10_sand_resists_a_plate_in_proportion_to_its_depth(cell, offset):
    for resistance in cases.resistance(cell, offset):
        check("E10 resistance [N/cm³]", resistance, 0.85, abs=0.55)


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "offset"), [(0.008, 0), (0.008, 0.4), miss(0.006, 0)])
def test_no_grain_hangs_in_the_air_beside_a_spoon(tmp_path, cell, offset):
    load, overhang = cases.overhang(tmp_path, cell, offset)
    assert load > 16  # what it holds when struck level
    check("overhang [cells]", overhang, 0, abs=0.75)  # as far as a grain that touches one on the rim


@pytest.mark.slow
@MISS
def test_stirred_sand_keeps_its_volume():
    check("height of the centre of mass, over that at first", cases.stirred(0.008), 1, abs=0.15)


@pytest.mark.parametrize(("cell", "depth"), [(0.015, 0.12), (0.008, 0.064)])
def test_a_bed_that_is_left_alone_comes_to_rest_at_its_elastic_height(cell, depth):
    sunk, speed = cases.settling(cell, depth)
    check("sinking, over the elastic one", sunk, 1, abs=0.5)
    assert speed < 0.004
