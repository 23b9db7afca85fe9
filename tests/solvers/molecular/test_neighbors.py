"""The cell list against a search of every pair and image."""

import itertools

import numpy as np
import pytest

from pliant import InputError
from pliant.solvers.molecular.neighbors import find_neighbors


def brute_force(xyz, cutoff, cell, pbc, reach=7):
    rows = set()
    for shift in itertools.product(*[range(-reach, reach + 1) if periodic else [0] for periodic in pbc]):
        distance = np.linalg.norm(xyz[None] + np.array(shift) @ cell - xyz[:, None], axis=-1)
        rows |= {(i, j, *shift) for i, j in np.argwhere(distance < cutoff).tolist() if i != j or any(shift)}
    return rows


def rows_of(found):
    rows = np.column_stack([found.i.cpu(), found.j.cpu(), found.shift.cpu()]).tolist()
    assert len(rows) == len(set(map(tuple, rows)))
    return set(map(tuple, rows))


def random_frame(seed):
    rng = np.random.default_rng(seed)
    cell = np.diag(rng.uniform(2.5, 14, 3)) + rng.uniform(-0.8, 0.8, (3, 3))
    return rng.uniform(-1, 2, (rng.integers(1, 25), 3)) @ cell, cell


@pytest.mark.parametrize("seed, pbc", list(enumerate(itertools.product([False, True], repeat=3))))
def test_triclinic_cells_with_any_periodicity(seed, pbc):
    xyz, cell = random_frame(seed)
    found = find_neighbors(xyz, 4.0, cell=cell * np.array(pbc)[:, None], pbc=pbc)
    assert rows_of(found) == brute_force(xyz, 4.0, cell, pbc)
    expected = xyz[found.j.cpu().numpy()] + found.shift.cpu().numpy() @ cell - xyz[found.i.cpu().numpy()]
    np.testing.assert_allclose(found.vector.cpu(), expected, atol=1e-12)


def test_frames_are_independent():
    frames = [random_frame(seed) for seed in range(3)]
    frames.insert(1, (np.zeros((0, 3)), np.eye(3)))
    pbc = [[True] * 3, [True] * 3, [False] * 3, [True, False, True]]
    sizes = [len(xyz) for xyz, _ in frames]
    points, cells = np.concatenate([xyz for xyz, _ in frames]), np.stack([cell for _, cell in frames])
    expected = set()
    for (xyz, cell), flags, first in zip(frames, pbc, np.cumsum(sizes) - sizes, strict=True):
        expected |= {(i + first, j + first, *shift) for i, j, *shift in brute_force(xyz, 4.0, cell, flags)}
    assert rows_of(find_neighbors(points, 4.0, cell=cells, pbc=pbc, frame_sizes=sizes)) == expected


def test_cutoff_is_strict_and_may_be_infinite():
    cube = np.array(list(itertools.product([0.0, 1.0], repeat=3)))
    assert [len(find_neighbors(cube, cutoff).j) for cutoff in (1.0, np.sqrt(2), 1.5, np.inf)] == [0, 24, 48, 56]


def test_empty_space_costs_nothing():
    xyz = np.array([[0, 0, 0], [1, 0, 0], [1e7, 1e7, -1e7], [1e7, 1e7 + 1, -1e7]])
    assert find_neighbors(xyz, 2.0).j.tolist() == [1, 0, 3, 2]
    assert find_neighbors(np.zeros((0, 3)), 2.0).start.tolist() == [0]


@pytest.mark.parametrize(
    "xyz, options, message",
    [
        ([[0, 0, 0], [0, np.nan, 0]], {}, "NaN or infinity in row 1"),
        ([[0, 0, 1e30]], {}, "too far"),
        ([[0, 0]], {}, r"shape \(1, 2\)"),
        ([[0, 0, 0]], {"cell": np.ones((3, 3))}, "no volume"),
        ([[0, 0, 0]], {"cell": 1e-4 * np.eye(3)}, "past the limit"),
        (np.zeros((200_000, 3)), {}, "past the limit"),
        ([[0, 0, 0]], {"frame_sizes": [2]}, "add up to 2"),
    ],
)
def test_bad_input_is_refused(xyz, options, message):
    with pytest.raises(InputError, match=message):
        find_neighbors(xyz, 3.0, **options)
