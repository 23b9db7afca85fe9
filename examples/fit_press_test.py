"""Fits a dough to depth images of a press test, and says which of its parameters the data cannot fix.

    python examples/fit_press_test.py

An oiled plate presses a cylinder of 64 × 48 mm by a third, and lifts. The first fit has only the images, and the second
a load cell too. The recording is simulated here, with noise and on a finer grid than the fit's. For your own, describe
the test in `scene` and `TRAVEL`, and give `fit` a `Recording`. Between dry plates, a coarse grid bulges too much.

Pictures have no gradient. So each parameter is nudged in an environment of its own, which gives the Jacobian J of all
pixels in one rollout, and Gauss-Newton's method steps in the parameters' logarithms. An estimate has two doubts:

    data    two standard deviations, from (Jᵀ J)⁻¹, with J in units of the readings' errors
    grid    how far it moves when the cells are halved, which is the error that is left if that falls as their size

Pixels share their errors, so an image counts for little more than one reading. Were they taken as independent, a wrong
modulus would look certain.
"""

import argparse
from typing import Any, NamedTuple

import numpy as np
import torch

import pliant

TRUTH = {"youngs_modulus": 3e4, "yield_stress": 3e3, "poisson_ratio": 0.35, "friction": 0.05}
GUESS = {"youngs_modulus": 1.5e4, "yield_stress": 2e3, "poisson_ratio": 0.3, "friction": 0.1}
MOST = np.array([3e5, 3e4, 0.45, 1.5])
CELL, DEPTH_NOISE, FORCE_NOISE = 0.008, 5e-4, 0.1  # m, m, N
DEPTH_BIAS = 5e-5  # the least error that a whole image shares [m]
TRAVEL = np.array([0, 2, 5, 9, 13, 16, 16, 13, 10, 6, 6]) * 1e-3  # of the plate, at each frame [m]
FRAME_TIME = 0.04  # s
NUDGE, LONGEST_STEP, PRIOR = 0.04, 0.4, 1.0  # in the logarithm. The guess is trusted to within a factor of about e
TOLERANCE = 0.1  # the most doubt about a parameter that counts as fixed


class Recording(NamedTuple):
    """After each frame's travel. A simulated one has a first axis of environments."""

    depth: np.ndarray  # (frames, height, width) [m]; not finite, or 0, where there is no dough
    force: np.ndarray | None = None  # (frames,), upward on the plate [N]


class Estimate(NamedTuple):
    """The doubts are of its logarithm."""

    value: float
    data: float
    grid: float

    @property
    def doubt(self) -> float:
        return self.data + self.grid


def scene(cell: float, material: dict[str, float], substeps: Any = "auto") -> pliant.Scene:
    cylinder, plate = {"type": "cylinder", "radius": 0.032, "height": 0.048}, {"type": "box", "size": [0.1, 0.1, 0.02]}
    dough = {"type": "von_mises", "density": 1200, "damping": 20, **material}
    return pliant.Scene.from_dict(
        {
            "dt": FRAME_TIME / 4,
            "substeps": substeps,
            "domain": {"lower": [-0.064, -0.064, -0.016], "upper": [0.064, 0.064, 0.064], "cell_size": cell},
            "entities": {
                "table": {"type": "rigid", "shape": {"type": "plane"}, "fixed": True},
                "plate": {"type": "rigid", "shape": plate, "position": [0, 0, 0.058], "kinematic": True},
                "dough": {"type": "soft", "shape": cylinder, "position": [0, 0, 0.024], "material": dough},
            },
            "camera": {"position": [0.3, 0, 0.04], "look_at": [0, 0, 0.024], "fov_deg": 12, "width": 96, "height": 64},
        }
    )


def press(values: np.ndarray, cell: float) -> Recording:
    """One environment for each row of `values`, whose columns are those of `GUESS`."""
    material = dict(zip(GUESS, values.T, strict=True))
    friction, stiffest = material.pop("friction"), {name: float(x.max()) for name, x in material.items()}
    substeps = round(1.2 * scene(cell, stiffest).build().info()["substeps"])  # the same for all, or J would jump
    sim, depths, forces = scene(cell, stiffest, substeps).build(len(values)), [], []
    sim["dough"].set_material(**material)
    for name in ("table", "plate"):
        sim[name].set_friction(friction)
    for speed in np.diff(TRAVEL) / FRAME_TIME:
        sim["plate"].set_velocity([0, 0, -speed])
        sim.step(4)
        depths.append(sim.render()[1].where(sim.segment() == list(sim).index("dough"), torch.nan))
        forces.append(sim["plate"].contact_force()[:, 2])
    return Recording(*(torch.stack(frames, 1).double().cpu().numpy() for frames in (depths, forces)))


def record(cell: float, seed: int = 0) -> Recording:
    """Stands in for the laboratory."""
    (depth, force), random = press(np.array([list(TRUTH.values())]), cell), np.random.default_rng(seed)
    return Recording(random.normal(depth[0], DEPTH_NOISE), random.normal(force[0], FORCE_NOISE))


def misfits(model: Recording, data: Recording) -> np.ndarray:
    """Model less data, in units of the noise: shape (environments, frames, pixels + 1), with the force last.

    It is NaN for what was not measured, and at and outside the dough's outline.
    """
    gaps = model.depth - np.where(data.depth > 0, data.depth, np.nan)
    steep = ~(np.hypot(*np.gradient(model.depth, axis=(2, 3))) < 0.002)
    gaps = np.where(steep | (np.abs(gaps) > 0.01), np.nan, gaps).reshape(*gaps.shape[:2], -1)
    return np.dstack([gaps / DEPTH_NOISE, (model.force - (np.nan if data.force is None else data.force)) / FORCE_NOISE])


def newton(jacobian: np.ndarray, misfit: np.ndarray, from_guess: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The step, the covariance, and the depths' bias [m]. `jacobian` has shape (parameters, *misfit.shape).

    The bias b is the misfit beyond the noise. An image's n pixels share it, so each has the variance 1 + n b².
    """
    seen = np.isfinite(misfit + jacobian.sum(0))
    jacobian, misfit = np.where(seen, jacobian, 0), np.where(seen, misfit, 0)
    bias = np.sqrt(max(np.sum(misfit[:, :-1] ** 2) / seen[:, :-1].sum() - 1, (DEPTH_BIAS / DEPTH_NOISE) ** 2))
    variance = np.ones_like(misfit) + seen[:, :-1].sum(1, keepdims=True) * bias**2
    variance[:, -1] = max(np.mean(misfit[:, -1] ** 2), 1)
    weighted = jacobian / variance
    covariance = np.linalg.inv(np.einsum("aij,bij", weighted, jacobian) + np.eye(len(from_guess)) / PRIOR**2)
    step = -covariance @ (np.einsum("aij,ij", weighted, misfit) + from_guess / PRIOR**2)
    return step, covariance, bias * DEPTH_NOISE


def fit(data: Recording, cell: float = CELL, iterations: int = 8) -> dict[str, Estimate]:
    """Each parameter, and the ratio of the first two."""
    logs = guess = np.log(list(GUESS.values()))
    for iteration in range(iterations):
        nudged = np.vstack([logs, logs + NUDGE * np.eye(len(logs))])
        misfit, *others = misfits(press(np.exp(nudged), cell), data)
        jacobian = (np.array(others) - misfit) / NUDGE
        step, covariance, bias = newton(jacobian, misfit, logs - guess)
        print(f"{iteration:3}  bias {1e3 * bias:.2f} mm, at", *(f"{x:.4g}" for x in np.exp(logs)), flush=True)
        logs = np.minimum(logs + step / max(np.abs(step).max() / LONGEST_STEP, 1), np.log(MOST))
        if (np.abs(step) < np.maximum(np.sqrt(covariance.diagonal()) / 2, 0.01)).all():
            break
    shift = newton(jacobian, misfits(press(np.exp(logs[None]), cell / 2), data)[0], logs - guess)[0]
    axes = dict(zip(GUESS, np.eye(len(logs)), strict=True))
    axes["yield_stress / youngs_modulus"] = axes["yield_stress"] - axes["youngs_modulus"]
    return {
        name: Estimate(np.exp(axis @ (logs + shift)), 2 * np.sqrt(axis @ covariance @ axis), abs(axis @ shift))
        for name, axis in axes.items()
    }


def report(estimates: dict[str, Estimate]) -> None:
    print(f"{'':30}{'estimate':>10}{'data':>8}{'grid':>8}")
    for name, own in estimates.items():
        low, high = own.value * np.exp([-own.doubt, own.doubt])
        high = min(high, 0.5) if name == "poisson_ratio" else high
        verdict = "fixed" if own.doubt < TOLERANCE else f"NOT FIXED: anywhere from {low:.3g} to {high:.3g}"
        print(f"{name:30}{own.value:10.4g}{np.expm1(own.data):8.1%}{np.expm1(own.grid):8.1%}  {verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cell", type=float, default=CELL, help="of the fit [m]")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    pliant.init(args.device)
    data = record(0.4 * args.cell)
    print("The truth:", TRUTH)
    for title, own in {"Depth images alone": Recording(data.depth), "With a load cell": data}.items():
        print(f"\n{title}")
        report(fit(own, args.cell))


if __name__ == "__main__":
    main()
