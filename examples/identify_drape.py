"""Recovers a cloth's bending stiffness from a recording of its drape over a post.

    python examples/identify_drape.py

The recording is simulated here, and given 0.5 mm of noise. The search starts with a stiffness 5 times too high.
"""

import math
from collections.abc import Iterator

import loss_plot
import torch

import pliant

BENDING = 1e-5  # N·m
NOISE = 0.5  # mm
SCENE = {
    "dt": 0.02,
    "substeps": 8,  # fixed, or the loss would jump wherever the stiffness changes the count
    "entities": {
        "post": {
            "type": "rigid",
            "shape": {"type": "box", "size": [0.05, 0.05, 0.1]},
            "position": [0, 0, -0.05],
            "fixed": True,
        },
        "cloth": {
            "type": "cloth",
            "shape": {"type": "sheet", "size": [0.14, 0.1]},
            "position": [0, 0, 0.0005],
            "spacing": 0.008,
            "material": {"type": "cotton", "bending_stiffness": BENDING, "drag": 10},
        },
    },
}


def drape(sim: pliant.Simulation) -> torch.Tensor:
    """The vertices' positions in each frame of 0.3 s [mm]."""
    sim.reset()
    frames = []
    for _ in range(15):
        sim.step()
        frames.append(sim["cloth"].positions)
    return 1e3 * torch.stack(frames)


def identify(bending: float, iterations: int) -> Iterator[dict[str, float]]:
    """Each iteration's loss and estimate, from a first guess."""
    sim = pliant.Scene.from_dict(SCENE).build(requires_grad=True)
    with torch.no_grad():
        recording = drape(sim)
        recording += NOISE * torch.randn(recording.shape, generator=torch.Generator().manual_seed(0)).to(recording)
    unknown = torch.tensor(math.log(bending), device=sim.device, requires_grad=True)
    optimiser = torch.optim.Rprop([unknown], lr=0.3)
    for _ in range(iterations):
        sim["cloth"].set_material(bending_stiffness=(stiffness := unknown.exp()))
        loss = (drape(sim) - recording).square().sum(-1).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield {"loss [mm²]": loss.item(), "bending [N·m]": stiffness.item()}


def main() -> None:
    args = loss_plot.start(__doc__, iterations=15, plot="identify_drape.png")
    history = loss_plot.follow(identify(5 * BENDING, args.iterations))
    loss_plot.write(args.plot, history, {"loss [mm²]": 3 * NOISE**2, "bending [N·m]": BENDING})


if __name__ == "__main__":
    main()
