"""Finds the path along which a bar should carry a towel's edge, to fold it in half where it lies.

    python examples/optimise_fold.py

The path is four straight strokes. The first guess lifts the edge too high and too far, and drags the towel along.
"""

from collections.abc import Iterator

import loss_plot
import torch

import pliant

LENGTH, STROKE = 0.12, 0.15  # m, s
GUESS = [[0.04, 0.07], [-0.02, 0.09], [-0.09, 0.06], [-0.1, 0.02]]  # the ends of the strokes, in x and z [m]
SCENE = {
    "dt": 0.015,
    "substeps": 8,
    "entities": {
        "table": {"type": "rigid", "shape": {"type": "plane"}, "fixed": True, "friction": 0.4},
        "bar": {
            "type": "rigid",
            "shape": {"type": "box", "size": [0.001, 0.05, 0.001]},
            "position": [LENGTH / 2, 0, 0.001],
            "kinematic": True,
        },
        "towel": {
            "type": "cloth",
            "shape": {"type": "sheet", "size": [LENGTH, 0.04]},
            "position": [0, 0, 0.00025],
            "spacing": 0.006,
            "material": {"type": "fabric", "area_density": 0.15, "stretch_stiffness": 300, "bending_stiffness": 1e-6},
            "pins": [
                {"shape": {"type": "box", "size": [0.002, 0.1, 0.01]}, "position": [LENGTH / 2, 0, 0], "to": "bar"}
            ],
        },
    },
}


def optimise(iterations: int) -> Iterator[dict[str, float]]:
    """Each iteration's root mean square distance of the vertices from their places in a perfect fold."""
    sim = pliant.Scene.from_dict(SCENE).build(requires_grad=True)
    goal = sim["towel"].positions.detach().clone()
    goal[..., 0] = -goal[..., 0].abs()
    path = torch.tensor(GUESS, dtype=goal.dtype, device=sim.device, requires_grad=True)
    optimiser = torch.optim.Rprop([path], lr=0.005, step_sizes=(1e-4, 0.01))
    for _ in range(iterations):
        sim.reset()
        for x, z in path.diff(dim=0, prepend=sim["bar"].position[:, ::2].detach()) / STROKE:
            sim["bar"].set_velocity(linear=torch.stack([x, 0 * x, z]))
            sim.step(round(STROKE / sim.scene.dt))
        loss = (1e3 * (sim["towel"].positions - goal)).square().sum(-1).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        with torch.no_grad():
            path[:, 1].clamp_(min=0.003)  # the bar stays above the towel
        yield {"misfit [mm]": loss.item() ** 0.5}


def main() -> None:
    args = loss_plot.start(__doc__, iterations=12, plot="optimise_fold.png")
    loss_plot.write(args.plot, loss_plot.follow(optimise(args.iterations)), {})


if __name__ == "__main__":
    main()
