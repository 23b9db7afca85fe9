"""Joins the pieces of a scene into one mesh, and lists what meets at each of its vertices."""

from collections import Counter

import numpy as np
from scipy import sparse

from pliant.engine.assembly.cloth import hats
from pliant.engine.assembly.cloth.rest import Rest
from pliant.solvers.model.cloth_tables import BATCH, GROUP, HATS_OVER

Arrays = dict[str, np.ndarray]
_BY_VERTEX = ("measure", "director")


def joined(rests: list[Rest], x: np.ndarray) -> tuple[Arrays, dict[str, int]]:
    """The arrays of `cloth_tables` that come from the rest shapes `x`, and their counts.

    `renumbered` has the number that each element takes, in the order of the pieces.
    """
    arrays = _concatenated(rests)
    arrays["element_piece"] = np.repeat(np.arange(len(rests)), [len(rest.arrays["corner"]) for rest in rests])
    batch = _batches(arrays["corner"], arrays["opposite"], size := len(x))
    order, lengths = np.argsort(batch, kind="stable"), np.bincount(batch)
    arrays = {name: array if name in _BY_VERTEX else array[order] for name, array in arrays.items()}
    arrays |= {"renumbered": np.argsort(order), "batch": np.stack([lengths.cumsum() - lengths, lengths], 1)}
    corner = arrays["corner"]
    is_segment = corner[:, 1] == corner[:, 2]

    is_edge, starts, ends = ~is_segment[:, None] | (np.arange(3) == 0), corner, np.roll(corner, -1, 1)
    keys = np.where(is_edge, np.minimum(starts, ends) * size + np.maximum(starts, ends), -1)
    owned, bit = _firsts(keys) & is_edge, 1 << np.arange(3)
    arrays["marks"] = owned @ bit + (_firsts(corner) @ bit << 3)
    rows, columns = np.concatenate([starts[owned], ends[owned]]), np.concatenate([ends[owned], starts[owned]])
    arrays["neighbour_count"], arrays["neighbour"] = _lists(size, rows, columns)

    bending = sparse.coo_array(sparse.block_diag([rest.bending for rest in rests]))
    arrays["bending_count"], arrays["bending_vertex"] = _lists(size, bending.row, bending.col)
    arrays["bending_weight"] = _lists(size, bending.row, bending.data)[1]
    arrays["bending_own"] = -arrays["bending_weight"].sum(1)
    joins = rows.astype(np.int32), columns.astype(np.int32)  # an older SciPy's `dijkstra` takes no wider ones
    arrays |= _hats(sparse.csr_array((np.ones(len(rows)), joins), (size, size)))
    depth = max(int(np.ceil(np.log2(len(corner)) / 2)), 2)
    arrays["leaf"] = _leaves(x[corner].mean(1), 2 * depth)
    arrays["element_by_place"] = by_place = arrays["leaf"][arrays["leaf"] >= 0]
    arrays["vertex_by_place"] = corner[by_place][_firsts(corner[by_place])]
    counts = {"vertices": size, "elements": len(corner), "sides": 3 * len(corner)}
    counts |= {"batches": len(lengths), "hats": len(arrays["under"])}
    counts |= {"tree_depth": depth, "tree_leaves": 4**depth, "tree_nodes": 4**depth // 3}
    widths = {"most_neighbours": "neighbour", "most_bending": "bending_vertex", "most_under": "under"}
    return arrays, counts | {count: arrays[name].shape[1] for count, name in widths.items()}


def _batches(corner: np.ndarray, opposite: np.ndarray, size: int) -> np.ndarray:
    """Each element joins the first batch that has room, and none of the vertices that it pushes."""
    is_joint = (corner[:, 1] == corner[:, 2]) & (opposite[:, 0] >= 0)
    pushed = np.column_stack([corner[:, :2], np.where(is_joint, opposite[:, 0], corner[:, 2])])
    taken, full, lengths, batches = [0] * size, 0, Counter[int](), []  # a bit for each batch
    for a, b, c in pushed.tolist():
        barred = taken[a] | taken[b] | taken[c] | full
        bit = ~barred & (barred + 1)
        taken[a], taken[b], taken[c] = taken[a] | bit, taken[b] | bit, taken[c] | bit
        batches.append(batch := bit.bit_length() - 1)
        lengths[batch] += 1
        full |= bit if lengths[batch] == BATCH else 0
    return np.array(batches)


def _hats(edges: sparse.csr_array) -> Arrays:
    weights = hats.weights(edges)
    (size, count), entries = weights.shape, sparse.coo_array(weights)
    over = {"hat": entries.col, "hat_weight": entries.data}
    under = {"under": entries.row, "under_weight": entries.data, "under_slope": hats.slopes(edges, weights)}
    arrays = {name: _lists(size, entries.row, values)[1][:, :HATS_OVER] for name, values in over.items()}
    arrays |= {name: _lists(count, entries.col, values)[1] for name, values in under.items()}
    return arrays | {"under_count": np.bincount(entries.col)}


def _concatenated(rests: list[Rest]) -> Arrays:
    """A piece that lacks an array has zeros there."""
    like = {name: array for rest in rests for name, array in rest.arrays.items()}
    parts: dict[str, list[np.ndarray]] = {name: [] for name in like}
    first = 0
    for rest in rests:
        vertices, elements = len(rest.arrays["measure"]), len(rest.arrays["corner"])
        for name, example in like.items():
            own = rest.arrays.get(name, np.zeros((vertices if name in _BY_VERTEX else elements, *example.shape[1:])))
            parts[name].append(np.where(own >= 0, own + first, -1) if name in ("corner", "opposite") else own)
        first += vertices
    return {name: np.concatenate(own) for name, own in parts.items()}


def _lists(size: int, rows: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many values each of `size` rows has; and those values, in rows that zeros pad to whole `GROUP`s."""
    order, counts = np.argsort(rows, kind="stable"), np.bincount(rows, minlength=size)
    table = np.zeros((size, -(-max(counts.max(), 1) // GROUP) * GROUP), values.dtype)
    table[rows[order], np.arange(len(rows)) - (counts.cumsum() - counts)[rows[order]]] = values[order]
    return counts, table


def _firsts(values: np.ndarray) -> np.ndarray:
    """Marks where each value first occurs."""
    marks = np.zeros(values.size, bool)
    marks[np.unique(values, return_index=True)[1]] = True
    return marks.reshape(values.shape)


def _leaves(centers: np.ndarray, halvings: int) -> np.ndarray:
    """The element at each leaf of a k-d tree, or -1. It is full from the left, so a search meets few empty leaves."""
    group = np.zeros(len(centers), int)
    for level in range(halvings):
        lower, upper = np.full((2**level, 3), np.inf), np.full((2**level, 3), -np.inf)
        np.minimum.at(lower, group, centers)
        np.maximum.at(upper, group, centers)
        order = np.lexsort((centers[np.arange(len(group)), (upper - lower).argmax(1)[group]], group))
        sizes, own = np.bincount(group), group[order]
        group[order] = 2 * own + (np.arange(len(group)) - (sizes.cumsum() - sizes)[own] >= 2 ** (halvings - level - 1))
    leaves = np.full(2**halvings, -1)
    leaves[group] = np.arange(len(group))
    return leaves
