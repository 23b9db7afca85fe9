"""One small scene that most tests of batches and outputs share, so that it compiles once."""

from pathlib import Path

import torch

import pliant

FIXTURES = Path(__file__).parent / "fixtures"
TAP = FIXTURES / "tap.yaml"


def tap(**changes):
    return pliant.Scene.from_dict(pliant.Scene.load(TAP).to_dict() | changes)


def assert_same(a, b):
    """Bit for bit, in everything that a state holds."""
    assert a.arrays.keys() == b.arrays.keys()
    for name in a.arrays:
        assert torch.equal(a.arrays[name].cpu(), b.arrays[name].cpu()), name
