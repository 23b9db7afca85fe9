"""Carries the gradients of settings that a reset keeps, such as materials, from one tape into the next."""

import warnings
from dataclasses import dataclass
from functools import partial

import torch

from pliant.engine.autodiff.recompute import recomputed
from pliant.engine.tensors.columns import Columns
from pliant.solvers.runtime.autograd import outlasting_inference, recording


@dataclass
class _Setting:
    what: str
    columns: Columns
    value: torch.Tensor
    envs: torch.Tensor | None
    held: torch.Tensor  # marks the entries of the settings that no later write has taken
    waiting: bool = False  # it is not yet on the present tape


class LastingSettings:
    """A setting joins a new tape only once the settings are used, so one that is first replaced never does.

    That matters because `backward` visits even an overwritten tensor, and fails if its graph was freed.
    """

    def __init__(self) -> None:
        self._settings: list[_Setting] = []

    @outlasting_inference
    def note(
        self, rows: torch.Tensor, columns: Columns, value: torch.Tensor | float, envs: torch.Tensor | None, what: str
    ) -> None:
        """Records a write into the settings, `rows`."""
        differentiable = isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled()
        if not (differentiable or self._settings):
            return
        written = torch.zeros_like(rows)
        columns.write(written, 1.0, envs, what)
        for setting in self._settings:
            setting.held &= written == 0
        self._settings = [setting for setting in self._settings if setting.held.any()]
        if differentiable:
            assert isinstance(value, torch.Tensor)
            self._settings.append(
                _Setting(what, columns, value.clone(), None if envs is None else envs.clone(), written != 0)
            )

    def start_tape(self) -> None:
        for setting in self._settings:
            setting.waiting = True

    def joined(self, rows: torch.Tensor) -> torch.Tensor:
        """`rows` with the same values, and with the gradients of the settings that wait."""
        for setting in [setting for setting in self._settings if setting.waiting]:
            setting.waiting = False
            with recording():
                if not _can_backpropagate(setting.value):
                    setting.value = _dead_end(setting.value, setting.what)
                carried = setting.columns.written(torch.zeros_like(rows), setting.value, setting.envs, setting.what)
                unchanged = setting.held & (carried == rows)  # a restore may have changed some
                rows = recomputed(partial(_chosen, unchanged), carried, rows)
        return rows


def _chosen(mask: torch.Tensor, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return torch.where(mask, first, second)


def _can_backpropagate(value: torch.Tensor) -> bool:
    """False once a `backward` has freed the graph that made it. Torch tells that only to those who try."""
    nodes, pending = set(), [value.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in nodes:
            nodes.add(node)
            pending += [following for following, _ in node.next_functions]
    try:
        if leaves := [node.variable for node in nodes if hasattr(node, "variable")]:
            torch.autograd.grad(value, leaves, torch.zeros_like(value), retain_graph=True, allow_unused=True)
    except RuntimeError:
        return False
    return True


def _dead_end(value: torch.Tensor, what: str) -> torch.Tensor:
    """The same numbers, which warn if a gradient reaches them."""

    def warn(gradient: torch.Tensor) -> None:
        if gradient.any():
            message = f"{what} gets no gradient: an earlier backward freed the graph that made it. Set it again."
            warnings.warn(message, stacklevel=1)

    leaf = value.detach().requires_grad_()
    leaf.register_hook(warn)
    return leaf
