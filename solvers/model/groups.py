"""Runs of dofs that are always solved together, whatever touches what. `rigid.islands` joins them by their contacts."""

import numpy as np

from pliant.solvers.model.model import Model
from pliant.solvers.model.records import Joint


def group_arrays(model: Model, chains: list[list[int]]) -> dict[str, np.ndarray]:
    """Where each group starts, and the last ends; each dof's group; and each link's, or -1 if forces do not move it.

    A group holds a free body with all that hangs on it, or all on one fixed base; and whatever a coupling or a row
    ties to those.
    """
    bases: dict[int, list[int]] = {}
    for index, dof in enumerate(model.dofs):
        root = model.dofs[chains[dof.link][0]].link
        bases.setdefault(root if model.links[root].joint == Joint.FREE else model.ancestry(root)[0], []).append(index)
    ties = [[coupling.follower, coupling.leader] for coupling in model.couplings]
    starts = np.ones(len(model.dofs) + 1, bool)
    for dofs in filter(None, [*bases.values(), *ties, *map(model.row_dofs, range(len(model.rows)))]):
        starts[min(dofs) + 1 : max(dofs) + 1] = False
    of_dof = np.cumsum(starts[:-1]) - 1
    of_link = [of_dof[chain[0]] if link.movable else -1 for link, chain in zip(model.links, chains, strict=True)]
    return {"group_starts": np.flatnonzero(starts), "group_of_dof": of_dof, "group_of_link": np.array(of_link)}
