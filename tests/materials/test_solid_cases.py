"""Cases E11 to E13."""

import pytest
import solid_cases as cases
from scenery import check, slow


@pytest.mark.parametrize(("cell", "offset"), [(0.006, 0), slow(0.006, 0.4), slow(0.004, 0)])
def test_e11_a_sphere_meets_hertzs_force(cell, offset):
    for ratio in cases.indentation(cell, offset):
        check("E11 force over Hertz's", ratio, 1, abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "offset"), [(0.005, 0), (0.005, 0.4), (0.008, 0)])
def test_e12_dough_is_squashed_at_its_yield_stress(cell, offset):
    for ratio in cases.upsetting(cell, offset):
        check("E12 force over σ V / h", ratio, 1, abs=0.15)


@pytest.mark.parametrize(("cell", "offset"), [(0.005, 0), slow(0.005, 0.4), slow(0.004, 0)])
def test_e13_an_undamped_ball_bounces_back(cell, offset):
    for rebound in cases.rebound(cell, offset):
        check("E13 rebound", rebound, 0.9, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("offset", [0, 0.3, 0.6])
@pytest.mark.parametrize("material", ["silicone", "foam"])
def test_plates_feel_a_cubes_own_modulus_wherever_they_lie_in_a_cell(offset, material):
    check("modulus over Young's", cases.squeezing(0.008, offset, material), 1, abs=0.15)
