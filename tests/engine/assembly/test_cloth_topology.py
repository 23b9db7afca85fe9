"""The lists that cloth's solve relies on, for meshes that are no lattice."""

import numpy as np
import pytest
import trimesh
from cloth_cases import TOWEL, cable

import pliant
from pliant.engine.assembly.assemble import assembly_of, model_of
from pliant.solvers.model.cloth_tables import BATCH


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    """A globe, whose poles have 40 triangles each; one triangle; and a cable."""
    folder, entities = tmp_path_factory.mktemp("meshes"), {"cord": cable([[0, 0, 1], [0.3, 0, 1]])}
    triangle = trimesh.Trimesh(np.eye(3) / 10, [[0, 1, 2]])
    for name, mesh in {"globe": trimesh.creation.uv_sphere(0.1, [20, 20]), "scrap": triangle}.items():
        mesh.export(folder / f"{name}.obj")
        entities[name] = {"type": "cloth", "shape": {"type": "mesh", "path": f"{folder}/{name}.obj"}, "material": TOWEL}
    return model_of(assembly_of(pliant.Scene(entities=entities)))[0].cloth.arrays


def test_no_two_elements_of_a_batch_push_one_vertex(arrays):
    corner, first, length = arrays["corner"], *arrays["batch"].T
    before = np.where(corner[:, 1] == corner[:, 2], arrays["opposite"][:, 0], -1)
    assert first.tolist() == [0, *length.cumsum()[:-1]] and length.sum() == len(corner) and length.max() <= BATCH
    for batch in np.split(np.column_stack([corner, before]), first[1:]):
        pushed = [vertex for row in batch.tolist() for vertex in set(row) - {-1}]
        assert len(pushed) == len(set(pushed))


def test_hats_sum_to_one_and_keep_to_their_piece(arrays):
    size, count = len(arrays["piece"]), len(arrays["under"])
    over, under = np.zeros((2, size, count))
    np.add.at(over, (np.arange(size)[:, None], arrays["hat"]), arrays["hat_weight"])
    np.add.at(under, (arrays["under"], np.arange(count)[:, None]), arrays["under_weight"])
    assert np.array_equal(over, under) and np.allclose(over.sum(1), 1) and count < size / 8
    assert all(len(set(arrays["piece"][column > 0])) == 1 for column in over.T)


def test_each_vertex_and_element_searches_once(arrays):
    assert sorted(arrays["vertex_by_place"]) == list(range(len(arrays["piece"])))
    assert sorted(arrays["element_by_place"]) == list(range(len(arrays["corner"])))
