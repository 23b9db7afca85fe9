"""The guards of the adapter between Taichi, torch and NumPy arrays."""

import pytest
import taichi as ti
import torch

from pliant import InputError
from pliant.solvers.runtime import arrays


def test_fields_are_refused_before_taichi_runs_out(monkeypatch):
    kind = arrays.kind_of(ti.field(ti.f32, 2))
    assert kind.wrap(torch.arange(2.0)).to_numpy().tolist() == [0, 1]
    monkeypatch.setattr(arrays, "_MAX_FIELD_TREES", 1)
    with pytest.raises(InputError, match="never frees fields"):
        kind.wrap(torch.arange(2.0))


def test_a_tensor_on_another_accelerator_is_refused():
    with pytest.raises(InputError, match="A is on meta"):
        arrays.as_real(torch.ones(2, device="meta"), "A")
