"""Laws that users write: the fields that they carry, their options, and what is said of their mistakes."""

import math
import sys
from typing import ClassVar

import numpy as np
import pytest
import torch
from gradient_cases import compare, weighted
from scenery import ELASTIC, WATER, box, scene, soft

import pliant
from pliant.materials import PRESETS, Elastic, Muscle, NeoHookean, Sand, VonMises, evaluate, listing, register, registry
from pliant.materials.maths import IDENTITY, determinant, exp, gradient, log, maximum, sqrt, where

F = np.array([[1.1, 0.05, 0.0], [-0.02, 0.95, 0.03], [0.01, 0.0, 1.02]])


@pytest.fixture(autouse=True)
def own_registry():
    before = dict(registry)
    yield
    registry.clear()
    registry.update(before)


class FromEnergy(Elastic):
    type: str = "from_energy"

    def stress(self, deformation):
        mu, lam = self.lame()

        def energy(F):
            volume = log(determinant(F))
            return mu / 2 * ((F * F).sum() - 3) - mu * volume + lam / 2 * volume**2

        return gradient(energy, deformation.F) @ deformation.F.T


class Fading(NeoHookean):
    """It softens with age, and remembers the largest b that it has had."""

    type: str = "fading"
    lifetime: float = 0.01
    carries: ClassVar = {"vigour": 1.0, "peak": np.eye(3)}

    def evolve(self, deformation):
        old = deformation.carried
        return {
            "vigour": old["vigour"] * exp(-deformation.elapsed / self.lifetime),
            "peak": maximum(old["peak"], deformation.b),
        }

    def stress(self, deformation):
        return super().stress(deformation) * (deformation.carried["vigour"] * 3 / np.trace(deformation.carried["peak"]))


class Powered(Elastic):
    type: str = "powered"
    power: int = 1

    def stress(self, deformation):
        return IDENTITY * (self.youngs_modulus * (deformation.J**self.power - 1) / 3)


def squeezed(materials, **more):
    entities = {
        name: soft(box(0.02), [0.05 * k - 0.05, 0, 0.1], material)
        for k, (name, material) in enumerate(materials.items())
    }
    return scene(entities | more, substeps=8, gravity=[0, 0, 0])


def squeeze(body):
    body.set_velocities(
        -5 * (body.positions - body.center_of_mass[:, None]) * torch.tensor([1, -0.5, 2]).to(body.positions)
    )


def test_a_liquid_stores_one_volume_and_no_f():
    def numbers_a_particle(**materials):
        bodies = {name: soft(box(0.04), [0, 0, 0.03 + 0.05 * k], m) for k, (name, m) in enumerate(materials.items())}
        memory = [scene(bodies).build(n_envs)._batch.state.numel() for n_envs in (1, 2)]
        return (memory[1] - memory[0]) // 512

    assert numbers_a_particle(water=WATER) == 3 + 3 + 9 + 1
    assert numbers_a_particle(rubber=ELASTIC) == 3 + 3 + 9 + 9 + 4  # and a contact's spring
    shared = 4 + 3 + 1  # by all in a scene with sand: the spring, FLIP's residual and the looseness
    assert numbers_a_particle(water=WATER, rubber=ELASTIC, sand="dry_sand") == 16 + 24 + 26 + 3 * shared


def test_a_law_carries_its_own_fields_through_emitters_states_and_resets(tmp_path):
    register(Fading)
    fading = {"type": "fading", "youngs_modulus": 1e4}
    tap = {
        "type": "emitter",
        "material": fading,
        "diameter": 0.01,
        "speed": 1,
        "capacity": 60,
        "position": [0, 0, 0.05],
    }
    sim = squeezed({"lump": fading}, tap=tap).build(2)
    sim["lump"].set_material(lifetime=[0.01, 0.02])
    squeeze(sim["lump"])
    sim.step(5)
    sim.save().write(tmp_path / "aged.state")
    arrays, age = sim.save().arrays, 0.01 - 0.002 / 8  # fields lag by a substep, as F does
    assert arrays["particles/lump/vigour"][:, 0].tolist() == pytest.approx(
        [math.exp(-age / 0.01), math.exp(-age / 0.02)], rel=1e-4
    )
    assert torch.equal(sim["lump"].carried["peak"], arrays["particles/lump/peak"])
    assert arrays["particles/lump/peak"][..., 1, 1].max() > 1.005
    emitted = arrays["particles/tap/vigour"][0, sim["tap"].active[0]]
    assert (emitted.diff() >= 0).all() and emitted[0] < 0.45 and emitted[-1] > 0.84  # one is born every 1.7 ms
    sim.step(3)
    later = sim["lump"].stress
    sim.reset()
    assert (sim.save().arrays["particles/lump/vigour"] == 1).all()
    sim.restore(pliant.State.read(tmp_path / "aged.state"))
    sim.step(3)
    assert torch.equal(sim["lump"].stress, later)


@pytest.mark.f64
def test_gradients_pass_through_carried_fields_and_through_a_stress_from_an_energy():
    register(Fading), register(FromEnergy)
    sim = squeezed({name: {"type": name, "youngs_modulus": 3e4} for name in ("fading", "from_energy")}).build(1, True)

    def loss(lifetime, modulus):
        sim["fading"].set_material(lifetime=lifetime)
        sim["from_energy"].set_material(youngs_modulus=modulus)
        for name in sim:
            squeeze(sim[name])
        sim.step(3)
        return weighted(*(sim[name].stress for name in sim), 1e3 * sim["fading"].carried["vigour"])

    assert all(compare(sim, loss, {"lifetime": 0.01, "modulus": 3e4}, rel=1e-6).values())


def test_a_field_that_is_no_parameter_has_the_value_that_the_scene_gave():
    register(Powered)
    sim = squeezed({f"power{k}": {"type": "powered", "youngs_modulus": 10.0, "power": k} for k in (1, 3)}).build()
    for name in sim:
        squeeze(sim[name])
    sim.step()
    first, third = (float(sim[name].stress[..., 0, 0].mean()) for name in sim)
    assert third / first == pytest.approx(3, rel=0.03)


def test_evaluate_gives_a_laws_response_without_a_kernel():
    given = {"youngs_modulus": 2.6, "poisson_ratio": 0.3}  # μ = 1, λ = 1.5
    expected = F @ F.T - np.eye(3) + 1.5 * np.log(np.linalg.det(F)) * np.eye(3)
    for law in (NeoHookean, FromEnergy):
        np.testing.assert_allclose(evaluate(law(**given), F).stress, expected, atol=1e-14)
    response = evaluate(VonMises(**given, yield_stress=0.01), F, history=0.5)
    deviator = response.stress - np.eye(3) * np.trace(response.stress) / 3
    assert (1.5 * (deviator**2).sum()) ** 0.5 == pytest.approx(0.01) and 0.55 < response.history < 0.65
    assert np.linalg.det(response.F) == pytest.approx(np.linalg.det(F))


def test_evaluate_brings_carried_fields_up_to_date():
    law = Fading(youngs_modulus=1.0)
    fresh, aged = evaluate(law, F), evaluate(law, F, carried={"vigour": 0.5}, elapsed=0.01)
    assert aged.carried["vigour"] == pytest.approx(0.5 / math.e)
    np.testing.assert_allclose(aged.carried["peak"], np.maximum(np.eye(3), F @ F.T))
    np.testing.assert_allclose(aged.stress, fresh.stress * 0.5 / math.e)
    assert "exp(" in listing(law)


@pytest.mark.parametrize(
    ("material", "arguments", "words"),
    [
        ("water", {}, "should be a law"),
        (None, {"F": np.eye(2)}, r"F should be finite and have shape \(3, 3\)"),
        (None, {"F": F * np.nan}, "F should be finite"),
        (None, {"carried": {"age": 1}}, "has no carried age"),
    ],
)
def test_evaluate_refuses_bad_input(material, arguments, words):
    with pytest.raises(pliant.InputError, match=words):
        evaluate(material or Fading(youngs_modulus=1.0), **{"F": F} | arguments)


def test_a_return_map_takes_the_carried_fields_that_it_names():
    class Cracked(VonMises):
        carries: ClassVar = {"damage": 0.25, "unused": 0.0}

        def principal(self, stretches, history, damage):
            stretches, stresses, history = super().principal(stretches, history)
            return stretches, stresses * (1 - damage), history

    cracked, whole = (evaluate(law(youngs_modulus=1.0, yield_stress=0.01), F).stress for law in (Cracked, VonMises))
    np.testing.assert_allclose(cracked, 0.75 * whole)


def test_a_stress_that_a_return_map_would_hide_brings_a_warning():
    with pytest.warns(UserWarning, match="never called"):
        register(law_with(lambda _, d: IDENTITY, VonMises))


def test_a_law_may_divide_by_its_fibre_and_read_the_one_that_the_scene_gave():
    class Normalised(Muscle):
        def stress(self, deformation):
            fibre = deformation.F @ deformation.fibre
            return np.outer(fibre, fibre) * (deformation.activation * self.fibre[0] / (fibre @ fibre))

    law = Normalised(youngs_modulus=1.0, fibre=[1, 0, 0])
    assert np.trace(evaluate(law, F, activation=2.0).stress) == pytest.approx(2)


def test_a_plain_zero_is_a_stress_and_a_flag_may_join_a_condition():
    assert not evaluate(law_with(lambda _, d: 0.0)(youngs_modulus=1.0), F).stress.any()
    flagged = law_with(lambda _, d: where(~((d.J < 1) | True), 0.0, IDENTITY * d.J))
    assert evaluate(flagged(youngs_modulus=1.0), F).stress[0, 0] == pytest.approx(np.linalg.det(F))


def test_a_listing_names_the_lines_of_a_law():
    text = listing(FromEnergy(youngs_modulus=1.0))
    assert "log(" in text and "# test_own_laws.py:" in text and "repeat" not in text
    assert "repeat" in listing(VonMises(youngs_modulus=1.0, yield_stress=1.0))


def law_with(stress, base=Elastic):
    return type(
        "Mistaken",
        (base,),
        {"__annotations__": {"type": str}, "type": "mistaken", "stress": stress, "__module__": __name__},
    )


@pytest.mark.parametrize(
    ("stress", "words"),
    [
        (lambda _, d: IDENTITY * (d.J if d.J > 1 else 1.0), "Use where"),
        (lambda _, d: IDENTITY * math.log(d.J), "`math` cannot take it"),
        (lambda _, d: IDENTITY * max(d.J, 1.0), "Use where"),
        (lambda _, d: d.J - 1, r"the shape \(\) where the shape \(3, 3\)"),
        (lambda _, d: None, "returns None"),
    ],
)
def test_a_mistake_in_a_law_is_reported_with_its_line(stress, words):
    register(law_with(stress))
    sim = squeezed({"lump": {"type": "mistaken", "youngs_modulus": 1e4}}).build()
    with pytest.raises(pliant.InputError, match=rf"test_own_laws.py, line {stress.__code__.co_firstlineno}: .*{words}"):
        sim.step()


def test_evaluate_names_the_line_that_made_a_nan():
    with pytest.raises(pliant.InputError, match=r"test_own_laws.py, line \d+: This gives NaN.*\n.*sqrt"):
        evaluate(law_with(lambda _, d: IDENTITY * sqrt(1 - d.J))(youngs_modulus=1.0), F)


def test_a_stress_that_is_not_symmetric_brings_a_warning():
    register(law_with(lambda _, d: d.F - IDENTITY))
    with pytest.warns(UserWarning, match="Mistaken.stress is not symmetric"):
        squeezed({"lump": {"type": "mistaken", "youngs_modulus": 1e4}}).build()


@pytest.mark.parametrize("fields", [{"v": 0.0}, {"_place": 0.0}, ["damage"], {"damage": "none"}, {"damage": math.nan}])
def test_a_bad_carried_field_is_refused(fields):
    class Clashing(Fading):
        type: str = "clashing"
        carries: ClassVar = fields

    with pytest.raises(pliant.InputError, match="^Clashing.carries"):
        register(Clashing)


def test_a_law_may_carry_a_field_of_any_plain_name():
    class Named(NeoHookean):
        type: str = "named"
        carries: ClassVar[dict] = {"residual": 1.0, "spring": 2.0, "looseness": 3.0}

    register(Named)
    material = {"type": "named", "youngs_modulus": 1e4, "poisson_ratio": 0.2}
    sim = scene({"cube": soft(box(0.02), [0, 0, 0.01], material)}).build()
    sim.restore(sim.save())
    assert {name: float(x.mean()) for name, x in sim["cube"].carried.items()} == Named.carries


def test_sand_with_a_return_map_of_its_own_keeps_its_history_to_itself():
    class Counting(Sand):
        def principal(self, stretches, history):
            return stretches, self.hencky_stress(log(stretches)), history + 1

    class Renamed(Sand):
        pass

    assert (Counting.granular, Renamed.granular, Sand.granular) == (False, True, True)


@pytest.mark.parametrize("preset", ["dry_sand", "dough"])
def test_an_elastic_return_keeps_f_exactly_though_the_logarithm_is_biased(monkeypatch, preset):
    """As a GPU's is. Over thousands of substeps a second, the material would creep."""
    law = registry[PRESETS[preset]["type"]](**PRESETS[preset])
    module, F = sys.modules[type(law).__module__], np.diag([0.999, 0.9991, 0.9988])
    exact = module.log
    monkeypatch.setattr(module, "log", lambda x: exact(x) + 2e-7)
    assert np.array_equal(evaluate(law, F).F, F)
