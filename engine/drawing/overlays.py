"""Marks for what cannot be seen, in a frame's first environment. Each is points (V, 3), their colours, and faces."""

import numpy as np
from scipy.spatial.transform import Rotation

from pliant.engine.drawing.stage import Frame

Mark = tuple[np.ndarray, np.ndarray, np.ndarray]
_ARROW_COLOR = (0.85, 0.1, 0.55)
_ARROW_OUTLINE = [(0, 0), (0.02, 0), (0.02, 0.8), (0.06, 0.8), (0, 1)]  # radius and height
_FAINTEST = 0.02  # of the largest force


def largest_force(frame: Frame) -> float:
    """Of contact on a link [N]."""
    return 0.0 if frame.contacts is None else float(frame.contacts[0, :, :3].nan_to_num(0, 0, 0).norm(dim=1).max())


def arrows(frame: Frame, longest: float) -> list[Mark]:
    """The contact force on each link, along its line of action. The largest is `longest` [m] long."""
    import trimesh

    if frame.contacts is None or not (top := largest_force(frame)):
        return []
    arrow, marks = trimesh.creation.revolve(np.array(_ARROW_OUTLINE), sections=12), []
    for pose, wrench in zip(frame.poses[0].cpu().numpy(), frame.contacts[0].double().cpu().numpy(), strict=True):
        force, torque = wrench[:3], wrench[3:]
        if np.isfinite([*pose, *wrench]).all() and (size := np.linalg.norm(force)) > _FAINTEST * top:
            turn = Rotation.align_vectors(force[None], [[0, 0, 1]])[0]
            start = pose[:3] + np.cross(force, torque) / size**2
            points = turn.apply(np.array(arrow.vertices) * longest * [1, 1, size / top]) + start
            marks.append((points, np.broadcast_to(_ARROW_COLOR, points.shape), np.array(arrow.faces)))
    return marks
