import pytest
from scenery import G, box, rigid, scene, soft

from pliant._trace import loop
from pliant.solvers.coupling.neighbourhood import Neighbourhood
from pliant.solvers.stepping import kernels
from pliant.solvers.stepping.chunks import team_memory
from pliant.solvers.stepping.fast_scratch import with_fast_scratch
from pliant.solvers.stepping.schedule import Schedule


def test_a_chunk_that_is_near_more_shapes_than_its_list_holds_feels_them_all(monkeypatch):
    places = [[0.004 * (i - 6.5), 0.004 * (j - 6.5), 0.005] for i in range(14) for j in range(14)]
    tiles = {f"tile{k}": rigid(box(0.004, 0.004, 0.01), place, fixed=True) for k, place in enumerate(places)}
    slab = soft(box(0.05, 0.05, 0.02), [0, 0, 0.02], {"type": "corotated", "youngs_modulus": 1e5, "damping": 20})

    def loads():
        sim = scene({"slab": slab, **tiles}).build()
        sim.step(50)
        return [-float(sim[name].contact_force()[0, 2]) for name in tiles]

    found = loads()
    assert sum(found) == pytest.approx(0.05 * G, rel=0.02)
    monkeypatch.setattr(kernels, "_cache", {})
    monkeypatch.setattr(Neighbourhood, "shapes", lambda _, env, rank: loop(env.count("shapes")))
    assert found == pytest.approx(loads(), abs=1e-5)


@pytest.mark.slow
@pytest.mark.both_precisions
def test_thousands_of_shapes_bear_a_slab_and_fit_a_gpus_shared_memory():
    places = [[0.004 * (i - 24.5), 0.004 * (j - 24.5), 0.005] for i in range(50) for j in range(50)]
    tiles = {f"tile{k}": rigid(box(0.004, 0.004, 0.01), place, fixed=True) for k, place in enumerate(places)}
    slab = soft(box(0.03, 0.03, 0.02), [0, 0, 0.02], {"type": "corotated", "youngs_modulus": 1e5, "damping": 20})
    sim = scene({"slab": slab, **tiles}).build()
    sim.step(50)
    assert float(sim["slab"].center_of_mass[0, 2]) == pytest.approx(0.02, abs=5e-4)
    packing = sim._batch.stepper.packing
    on_gpu = with_fast_scratch(Schedule(True, False, 2, 256), packing)
    numbers = on_gpu.fast_size + team_memory(packing.features, on_gpu)[0]
    assert numbers * sim["slab"].positions.element_size() <= 48 * 1024  # what a block may declare, on every card
