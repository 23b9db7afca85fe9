"""A basis and its coefficients, packed for the kernels."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from pliant.solvers.molecular.three_body.basis import Basis
from pliant.solvers.molecular.three_body.kernels.geometry import FIRST_BREAK, FIRST_COLUMN, FIRST_POLYNOMIAL
from pliant.solvers.molecular.three_body.splines import Floats
from pliant.solvers.runtime.autograd import outlasting_inference


@dataclass(frozen=True)
class Tables:
    """What the kernels know of a basis."""

    blocks: Tensor  # (B, 8) int32: see the column names in geometry.py
    breaks: Tensor  # for each axis in turn: its break points, then its intervals an Å
    pieces: Tensor  # (len(breaks), 16): Axis.pieces, power by power, in the row of each interval's first break
    columns: Tensor  # int32: every Block.columns, flattened


@lru_cache(maxsize=8)
@outlasting_inference
def tables(basis: Basis, dtype: torch.dtype, device: torch.device) -> Tables:
    blocks, breaks, pieces = np.zeros((len(basis.blocks), 8), dtype=np.int32), list[float](), []
    polynomials = entries = 0
    for b, block in enumerate(basis.blocks):
        for k, axis in enumerate(block.axes):
            blocks[b, k], blocks[b, FIRST_BREAK + k] = axis.intervals, len(breaks)
            breaks += [*axis.breaks, axis.intervals / (axis.r_max - axis.r_min)]
            pieces += [axis.pieces.transpose(0, 2, 1).reshape(-1, 16), np.zeros((2, 16))]
        if b == len(basis.pairs):
            polynomials = 0  # cubics and tricubics have a table each
        blocks[b, FIRST_POLYNOMIAL], blocks[b, FIRST_COLUMN] = polynomials, entries
        polynomials += math.prod(axis.intervals for axis in block.axes)
        entries += block.columns.size
    columns = np.concatenate([block.columns.ravel() for block in basis.blocks]).astype(np.int32)
    return Tables(
        torch.from_numpy(blocks).to(device),
        torch.tensor(breaks, dtype=dtype, device=device),
        torch.from_numpy(np.concatenate(pieces)).to(device, dtype),
        torch.from_numpy(columns).to(device),
    )


@dataclass(frozen=True)
class Polynomials:
    """The splines multiplied out, a polynomial for each interval or cell, so that kernels evaluate no B-spline."""

    offsets: Tensor  # (S,)
    cubics: Tensor  # (intervals, 4), in rising powers of the distance from the interval's start
    tricubics: Tensor  # (cells, 64); entry 16 a + 4 b + c multiplies u_ij^a u_ik^b u_jk^c


def polynomials(basis: Basis, coefficients: Floats, dtype: torch.dtype, device: torch.device) -> Polynomials:
    cubics, tricubics = [], [np.zeros((0 if basis.triplets else 1, 64))]
    for block in basis.blocks:
        array = block.expand(coefficients)
        for axis in block.axes:  # each pass turns the leading axis into two trailing ones: interval and power
            flat = array.reshape(axis.size, -1)[axis.windows].transpose(0, 2, 1) @ axis.pieces
            array = flat.transpose(1, 0, 2).reshape(*array.shape[1:], axis.intervals, 4)
        if block.is_pair:
            cubics.append(array)
        else:
            tricubics.append(array.transpose(0, 2, 4, 1, 3, 5).reshape(-1, 64))
    parts = coefficients[: len(basis.elements)], np.concatenate(cubics), np.concatenate(tricubics)
    return Polynomials(*(torch.tensor(part, dtype=dtype, device=device) for part in parts))
