"""Marks for what cannot be seen, in a frame's first environment. A `Mark` is points, their colours, and faces."""

import numpy as np
from PIL import Image, ImageDraw

from pliant.engine.drawing.colors import RAMP
from pliant.engine.drawing.stage import Frame, Stage
from pliant.engine.mechanisms.parts import rotation

Mark = tuple[np.ndarray, np.ndarray, np.ndarray]
_ARROW_COLOR = (0.85, 0.1, 0.55)
_ARROW_OUTLINE = [(0, 0), (0.02, 0), (0.02, 0.8), (0.06, 0.8), (0, 1)]  # radius and height
_MAP_PIXELS = 240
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
            turn = trimesh.geometry.align_vectors([0, 0, 1], force)[:3, :3]  # SciPy 1.12 misses a half turn
            start = pose[:3] + np.cross(force, torque) / size**2
            points = (np.array(arrow.vertices) * longest * [1, 1, size / top]) @ turn.T + start
            marks.append((points, np.broadcast_to(_ARROW_COLOR, points.shape), np.array(arrow.faces)))
    return marks


def taxels(stage: Stage, frame: Frame) -> list[Mark]:
    """A tile on each taxel that is touched, from blue to red for its pad's largest force."""
    import trimesh

    tile, marks = trimesh.creation.box(), []
    for name, pad in stage.pads.items():
        shares, pose = _shares(frame, name), frame.poses[0, pad.link].cpu().numpy()
        cells, pitch = np.argwhere(shares > _FAINTEST), np.divide(pad.size, shares.shape)
        if len(cells) and np.isfinite(pose).all():
            centres = np.pad((cells + 0.5) * pitch - np.divide(pad.size, 2), ((0, 0), (0, 1)))
            local = (centres[:, None] + tile.vertices * [*(0.9 * pitch), 0.05 * min(pad.size)]).reshape(-1, 3)
            points = rotation(pose[3:]).apply(rotation(pad.orientation).apply(local) + pad.position) + pose[:3]
            faces = (tile.faces + 8 * np.arange(len(cells))[:, None, None]).reshape(-1, 3)
            marks.append((points, _on_ramp(shares[tuple(cells.T)]).repeat(8, 0), faces))
    return marks


def touch_map(stage: Stage, frame: Frame, name: str) -> np.ndarray:
    """A picture of a pad from its +z, with x to the right. Colours are as on its tiles, and white lines are shear."""
    forces, shares = frame.touch[name][0].nan_to_num(0, 0, 0).cpu().numpy(), _shares(frame, name)
    size = np.maximum(np.multiply(stage.pads[name].size, _MAP_PIXELS / max(stage.pads[name].size)), 24).astype(int)
    cells = Image.fromarray(np.rint(_on_ramp(shares.T[::-1]) * 255).astype(np.uint8))
    picture, pitch = cells.resize(tuple(size), Image.Resampling.NEAREST), size / shares.shape
    pen, top = ImageDraw.Draw(picture), np.linalg.norm(forces, axis=2).max()
    for i, j in np.argwhere(shares > _FAINTEST) if pitch.min() >= 6 else ():
        start = (np.array([i, shares.shape[1] - 1 - j]) + 0.5) * pitch
        pen.line([*start, *(start + forces[i, j, :2] * [1, -1] / top * pitch.min())], "white", 2)
    return np.array(picture)


def _shares(frame: Frame, name: str) -> np.ndarray:
    """Each taxel's force over the largest."""
    sizes = frame.touch[name][0].nan_to_num(0, 0, 0).norm(dim=2).cpu().numpy()
    return sizes / (sizes.max() or 1)


def _on_ramp(shares: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(shares, np.linspace(0, 1, len(RAMP)), x) for x in np.transpose(RAMP)], -1)
