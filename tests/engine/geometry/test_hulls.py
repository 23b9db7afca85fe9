"""A hull's shortlists of vertices."""

import numpy as np
import pytest

from pliant._trace.maths import array
from pliant.engine.geometry.hulls import shortlists
from pliant.solvers.model.records import DIRECTION_CELLS
from pliant.solvers.rigid.contact.convex import direction_cell


@pytest.mark.parametrize("stretch", [(1, 1, 1), (5, 1, 0.1)])
def test_the_furthest_vertex_is_on_the_shortlist_of_its_direction(stretch):
    draw = np.random.default_rng(0)
    vertices = draw.normal(size=(256, 3))
    vertices *= stretch / np.linalg.norm(vertices, axis=1, keepdims=True)
    lists = shortlists(vertices, DIRECTION_CELLS)
    on_borders = draw.integers(-2, 3, (200, 3)).astype(float)
    for direction in filter(np.any, [*draw.normal(size=(1000, 3)), *on_borders]):
        reach = lists[direction_cell(array(direction.tolist()))] @ direction
        assert reach.max() == pytest.approx((vertices @ direction).max(), abs=1e-12)
    assert np.mean([len(each) for each in lists]) < len(vertices) / 10
