import pytest
from scenery import G, box, rigid, scene, soft

from pliant._trace import loop
from pliant.solvers.coupling.neighbourhood import Neighbourhood
from pliant.solvers.stepping import kernels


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
    monkeypatch.setattr(Neighbourhood, "shapes", lambda _, env: loop(env.count("shapes")))
    assert found == pytest.approx(loads(), abs=1e-5)
