"""A particle of sand is drawn as a cluster of grains, which keep their places in it."""

from functools import cache

import numpy as np

PATTERNS, GRAINS = 61, 24


@cache
def patterns() -> np.ndarray:
    """Shape (PATTERNS, GRAINS, 5): each grain's offset and radius, in radii of the particle; and its brightness."""
    random = np.random.default_rng(0)
    directions = random.normal(size=(PATTERNS, GRAINS, 3))
    reach = 1.1 * random.uniform(0.05, 1, (PATTERNS, GRAINS, 1)) ** (1 / 3)
    offsets = directions * reach / np.linalg.norm(directions, axis=2, keepdims=True)
    return np.concatenate([offsets, random.uniform([0.33, 0.8], [0.48, 1.12], (PATTERNS, GRAINS, 2))], 2)


def grains(
    numbers: np.ndarray, positions: np.ndarray, colors: np.ndarray, radius: float, most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Centres, colours and radii for the particles `numbers`. If each may have only `most`, they are larger."""
    count = min(max(most, 1), GRAINS)
    own = patterns()[numbers % PATTERNS, :count]
    centres = positions[:, None] + own[..., :3] * radius * (count > 1)
    radii = own[..., 3] * radius * (GRAINS / count) ** (1 / 3)
    return centres.reshape(-1, 3), (colors[:, None] * own[..., 4:]).clip(0, 1).reshape(-1, 3), radii.ravel()
