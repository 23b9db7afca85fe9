import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from pliant.engine.tensors import quaternions


def rotation(q):
    return Rotation.from_quat(q.cpu().numpy()[..., [1, 2, 3, 0]])


@pytest.fixture
def turns(device):
    drawn = torch.randn(2, 50, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return torch.nn.functional.normalize(drawn, dim=-1).to(device)


def test_they_agree_with_scipy(turns):
    a, b = turns
    for other in b, b[0]:
        turn = quaternions.to_rotation_vector(quaternions.multiply(a, quaternions.conjugate(other)))
        np.testing.assert_allclose(turn.cpu(), (rotation(a) * rotation(other).inv()).as_rotvec(), atol=1e-13)
        np.testing.assert_allclose(rotation(quaternions.from_rotation_vector(turn)).as_rotvec(), turn.cpu(), atol=1e-13)
        vector = other[..., 1:]
        np.testing.assert_allclose(quaternions.rotate(a, vector).cpu(), rotation(a).apply(vector.cpu()), atol=1e-13)


def test_a_row_gives_the_same_bits_in_any_batch(turns):
    a, b = turns.float()
    for function, other in (quaternions.multiply, b), (quaternions.rotate, b[:, 1:]):
        alone = [function(a[k : k + 1], other[k : k + 1]) for k in range(len(a))]
        assert torch.equal(torch.cat(alone), function(a, other))
