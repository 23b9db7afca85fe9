"""The gradient examples converge (case C7 is one), a policy trains, and a law is added from outside the package."""

import importlib
import math
import sys
from pathlib import Path

import pytest
import torch
from gradient_cases import slider
from scenery import box, check, scene, soft

from pliant.materials import registry


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    yield importlib.import_module
    registry.pop("tissue", None)  # other tests walk the registry
    sys.modules.pop("custom_material", None)


def test_a_users_own_law_runs_and_has_the_gradient_of_its_new_parameter(example, device):
    assert "tissue" not in registry
    firming = torch.tensor([1.9, 2.0, 2.1, 0.0], requires_grad=True)
    strains = example("custom_material").stretch(firming)
    strains[1].backward()
    less, _, more, none = strains.tolist()
    assert none > less > more
    assert float(firming.grad[1]) == pytest.approx((more - less) / 0.2, rel=1e-3 if device == "cpu" else 0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "shift"), [(3, -0.1), (3, 0.1), (1 / 3, -0.1), (1 / 3, 0.1)])
def test_c7_the_modulus_and_ratio_are_recovered_from_a_bounce(example, factor, shift):
    script = example("identify_material")
    *_, last = script.identify(factor * script.MODULUS, script.RATIO + shift, 50)
    check("C7 E [Pa]", last["E [Pa]"], script.MODULUS, rel=0.02)
    check("C7 ν", last["ν"], script.RATIO, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("factor", [5, 1 / 5])
def test_a_cloths_bending_stiffness_is_recovered_from_its_drape(example, factor):
    script = example("identify_drape")
    *_, last = script.identify(factor * script.BENDING, 15)
    check("bending [N·m]", last["bending [N·m]"], script.BENDING, rel=0.1)


@pytest.mark.slow
def test_a_fold_is_optimised(example):
    first, *later = (row["misfit [mm]"] for row in example("optimise_fold").optimise(12))
    print(first, later)
    assert min(later) < first / 3


@pytest.mark.slow
def test_the_least_grip_is_coulombs(example):
    script = example("least_grip")
    *_, last = script.search(1.5, 20)
    check("least grip [N]", last["force [N]"], script.COULOMB, rel=0.05)
    assert last["slip [mm]"] < 0.5


@pytest.mark.slow
def test_a_pusher_learns_to_shape_dough(example):
    first, *_, last = example("shape_dough_trajectory").shape(70)
    print(first, last)
    assert last["loss"] < first["loss"] / 20 and last["particle error [mm]"] < 1.5


@pytest.mark.slow
def test_a_pour_is_tuned_to_leave_a_set_volume(example):
    script = example("pour_to_volume")
    first, *_, last = script.search(55.0, 6)
    assert first["volume [mL]"] < script.GOAL / 2
    check("poured [mL]", last["volume [mL]"], script.GOAL, rel=0.05)


@pytest.mark.slow
def test_a_press_test_needs_a_load_cell_to_fix_the_modulus_and_says_so(example, capsys):
    script, cell = example("fit_press_test"), 0.012
    data = script.record(0.4 * cell)
    images, both = (script.fit(own, cell) for own in (script.Recording(data.depth), data))
    for name, truth in script.TRUTH.items():
        assert all(abs(math.log(own[name].value / truth)) < own[name].doubt for own in (images, both)), name
    assert images["youngs_modulus"].doubt > 0.5 and both["youngs_modulus"].doubt < 0.15
    assert images["yield_stress / youngs_modulus"].doubt < 0.3
    capsys.readouterr()
    script.report({name: images[name] for name in ("youngs_modulus", "yield_stress")})
    assert capsys.readouterr().out.count("NOT FIXED") == 2


@pytest.mark.slow
def test_a_network_learns_through_time_to_push_a_cube_to_each_environments_goal(tmp_path):
    entities = {"slider": slider(tmp_path, 0.002), "cube": soft(box(0.03), [-0.012, 0, 0.05])}
    sim = scene(entities, gravity=[0, 0, 0], substeps=6).build(3, requires_grad=True)
    torch.manual_seed(0)
    policy = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)).to(sim.device)
    optimiser, losses = torch.optim.Adam(policy.parameters(), lr=0.02, betas=(0.7, 0.9)), []
    goals = torch.tensor([-0.006, 0.0, 0.006], device=sim.device)
    for _ in range(30):
        sim.reset()
        for _ in range(20):
            to_go = 100 * (goals - sim["cube"].center_of_mass[:, 0])
            observed = torch.stack([to_go, sim["slider"].joint_velocities[:, 0]], 1)
            sim["slider"].control(force=0.5 + policy(observed))
            sim.step()
        loss = (1e3 * (sim["cube"].center_of_mass[:, 0] - goals)).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    print(f"loss from {losses[0]:.3g} to {min(losses[-5:]):.3g} mm²")
    assert min(losses[-5:]) < 1e6 * goals.var(correction=0) / 10  # a policy blind to its goal gets ten times that
