"""The dynamic flexibility and coupling indices of a perturbation matrix."""

import operator
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from pliant._errors import InputError
from pliant.solvers.molecular.elastic_network.nodes import Nodes
from pliant.solvers.molecular.elastic_network.normal_modes import Modes
from pliant.solvers.molecular.elastic_network.response import weighted_responses
from pliant.solvers.runtime.arrays import Array, Kind, as_real, check_finite, kind_of

Group = Iterable[int | str]


def dfi(P: Array, *, kind: str | None = None, force: Array | None = None) -> Array:
    """Each node's share of all response, (m,); it adds to 1.

    `P` is a perturbation matrix (m, n). Or it is `Modes`, with the `kind` and `force` of `perturbation`: then
    neither the covariance nor P is ever held, and memory is linear in the nodes.
    """
    source = _Responses(P, kind, force)
    totals = source.times(source.uniform())[:, 0]
    if len(totals) and not bool(totals.sum() > 0):
        raise InputError("P is all zero, so it has no DFI. Check the covariance, and the force if there is one.")
    return source.caller.wrap(totals / totals.sum())


def percentile(values: Array) -> Array:
    """The fraction of `values` (m,) that are strictly below each one: from 0 to (m − 1) / m."""
    given = as_real(values, "values").detach().contiguous()
    if given.ndim != 1:
        raise InputError(f"values has shape {tuple(given.shape)}. Give one number a node, such as the result of dfi().")
    check_finite(given, "values")
    below = torch.searchsorted(given.sort().values, given).to(given.dtype)
    return kind_of(values).wrap(below / torch.full_like(below, len(given)))  # a GPU rounds division by a number twice


def dci(
    P: Array,
    group: Group | None = None,
    responders: Group | None = None,
    *,
    nodes: Nodes | None = None,
    kind: str | None = None,
    force: Array | None = None,
) -> Array:
    """The response of node i to a push on node j, over its mean response to all pushes: (m, n).

    Args:
        P: A perturbation matrix (m, n); or `Modes`, as in `dfi`.
        group: Average over these pushed nodes, which removes the second axis.
        responders: Average over these responding nodes, which removes the first axis.
        nodes: Lets the groups hold residue labels such as "A:50" beside indices.
    """
    source = _Responses(P, kind, force)
    rows = None if responders is None else _members(responders, "responders", source.shape[0], nodes)
    if group is None:
        responses = source.times(None)
        mean = responses.mean(dim=1, keepdim=True)
    else:
        members = _members(group, "group", source.shape[1], nodes)
        share = as_real(np.bincount(members, minlength=source.shape[1])[:, None] / len(members), "group", source.dtype)
        responses, mean = source.times(torch.cat([share, source.uniform()], dim=1)).T
    if bool((mean == 0).any()):
        raise InputError(f"Row {int((mean == 0).nonzero()[0, 0])} of P is zero: that node never moves, so has no DCI.")
    coupling = responses / mean
    return source.caller.wrap(coupling if rows is None else coupling[rows].mean(dim=0))


def asymmetry(coupling: Array) -> Array:
    """DCI − DCIᵀ, from the square result of `dci`. Positive where node j drives node i more than i drives j."""
    matrix = as_real(coupling, "coupling")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"coupling has shape {tuple(matrix.shape)}. The asymmetry needs a square DCI matrix.")
    return kind_of(coupling).wrap(matrix - matrix.T)


class _Responses:
    """A perturbation matrix, given whole or through modes."""

    def __init__(self, P: Array, kind: str | None, force: Array | None) -> None:
        self._kind, self._force = "directional" if kind is None else kind, force
        self._modes = P if isinstance(P, Modes) else None
        self.caller: Kind = P._kind if isinstance(P, Modes) else kind_of(P)
        self._tensor = matrix = P._factor if isinstance(P, Modes) else as_real(P, "P")
        self.shape, self.dtype = (len(matrix) // 3,) * 2 if self._modes else tuple(matrix.shape), matrix.dtype
        if self._modes:
            return
        if kind is not None or force is not None:
            raise InputError("kind and force apply to modes only. For a covariance, give them to perturbation().")
        if matrix.ndim != 2:
            raise InputError(f"P has shape {self.shape}. Give one matrix, as perturbation() makes it.")
        check_finite(matrix, "P")
        if bool((matrix < 0).any()):
            raise InputError("P has negative entries. Is it a covariance? Pass that through perturbation() first.")

    def uniform(self) -> Tensor:
        return self._tensor.new_full((self.shape[1], 1), 1 / max(self.shape[1], 1))

    def times(self, columns: Tensor | None) -> Tensor:
        if self._modes:
            return weighted_responses(self._modes, self._kind, self._force, columns)
        if columns is None:
            return self._tensor
        return torch.stack([(self._tensor * column).sum(dim=1) for column in columns.T], dim=1)  # equal rows must tie


def _members(group: Group, name: str, count: int, nodes: Nodes | None) -> list[int]:
    members = []
    listed = group.tolist() if isinstance(group, Tensor | np.ndarray) else group
    for member in [listed] if isinstance(listed, str) or not isinstance(listed, Iterable) else listed:
        if isinstance(member, str):
            if nodes is None or len(nodes) != count:
                raise InputError(f"{name} holds the label {member!r}. Pass nodes=, the {count} nodes that P came from.")
            member = nodes.index(member)
        if isinstance(member, bool) or not hasattr(member, "__index__") or not 0 <= member < count:
            raise InputError(f"{name} holds {member!r}, which is no node. Give labels, or indices 0 to {count - 1}.")
        members.append(operator.index(member))
    if not members:
        raise InputError(f"{name} is empty. Give at least one node.")
    return members
