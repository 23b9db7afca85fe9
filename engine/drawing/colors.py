"""Colours for particles: by body, or on a scale of speed or stress."""

import torch

from pliant.engine.drawing.stage import Frame, Stage

FIELD = {"body": (), "speed": ("velocities",), "stress": ("stress_norm",)}  # what a frame needs for each choice
RAMP = [(0.16, 0.2, 0.55), (0.13, 0.52, 0.7), (0.3, 0.75, 0.5), (0.98, 0.85, 0.2), (0.92, 0.25, 0.15)]


def colorings(frame: Frame) -> list[str]:
    """The choices that mean something for a frame with all its fields. Atoms have no stress."""
    present = {key for own in frame.particles.values() for key in own}
    return [choice for choice, fields in FIELD.items() if present.issuperset(fields)]


class Painter:
    """Without a `top`, the scale rises to the largest value seen so far, outliers aside."""

    def __init__(self, stage: Stage, color_by: str, top: float | None, device: torch.device) -> None:
        self._color_by, self._fixed = color_by, top is not None
        own = {name: c.color if c.look.colors is None else c.look.colors for name, c in stage.clouds.items()}
        self._own = {name: torch.tensor(color, dtype=torch.float32, device=device) for name, color in own.items()}
        self._ramp = torch.tensor(RAMP, device=device)
        self._top = torch.tensor(top or 1e-6, device=device)
        self._unit = "/".join(stage.units) if color_by == "speed" else "Pa"

    def scale(self) -> str:
        """What blue and red stand for, so far."""
        return f"0 to {float(self._top):.3g} {self._unit}"

    def __call__(self, frame: Frame) -> dict[str, torch.Tensor]:
        """By cloud: red, green and blue from 0 to 1, shape (E, N, 3). One without the field keeps its own colour."""
        colors = {name: self._own[name].expand_as(own["positions"]) for name, own in frame.particles.items()}
        values = {
            name: ((own[key].norm(dim=2) if own[key].dim() == 3 else own[key]) * own["active"]).float().nan_to_num()
            for name, own in frame.particles.items()
            for key in own.keys() & FIELD[self._color_by]
        }
        for value in () if self._fixed else values.values():
            self._top = self._top.maximum(value.flatten().topk(value.numel() // 200 + 1).values[-1])
        for name, value in values.items():
            place = (value / self._top).clamp(0, 1) * (len(RAMP) - 1)
            below = place.long().clamp(max=len(RAMP) - 2)
            colors[name] = self._ramp[below].lerp(self._ramp[below + 1], (place - below)[..., None])
        return colors
