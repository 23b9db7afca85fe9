"""Marks for what cannot be seen."""

import numpy as np
import pytest
import torch

from pliant.engine.drawing.overlays import arrows
from pliant.engine.drawing.stage import Frame


@pytest.mark.parametrize("force", [(0, 0, 3), (0, 0, -3), (1e-6, 0, -3), (2, 0, 0), (1, -2, 2)])
def test_an_arrow_points_along_its_force(force):
    pose, wrench = torch.tensor([[[0.0, 0, 0, 1, 0, 0, 0]]]), torch.tensor([[[*force, 0.0, 0, 0]]])
    ((points, _, _),) = arrows(Frame(torch.zeros(1), pose, {}, wrench), longest=0.5)
    tip = points[np.linalg.norm(points, axis=1).argmax()]
    assert tip == pytest.approx(0.5 * np.array(force) / np.linalg.norm(force), abs=1e-6)
