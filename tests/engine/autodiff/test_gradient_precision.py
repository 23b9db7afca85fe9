"""Float32 gradients against float64 ones. A process has one precision, so this file is also the float64 script."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from gradient_cases import material, slider, weighted
from scenery import ELASTIC, box, check, rigid, scene, soft

import pliant
from pliant.materials import registry


def bounce(law):
    """A cube hits the floor, and is sheared and spun as it does."""
    cube = soft(box(0.02), [0.001, 0.002, 0.0123], law, angular_velocity=[3, -5, 2])
    sim = scene({"cube": cube}, substeps=4 if law is ELASTIC else 8).build(requires_grad=True)
    cube = sim["cube"]

    def loss(v, **parameters):
        cube.set_material(**parameters)
        cube.set_velocities(cube.velocities + v)
        if law["type"] == "muscle":
            cube.set_activation(0.4)
        sim.step(10)
        return weighted(cube.positions * 100, cube.velocities)

    return sim, loss, {"v": [0.1, 0.03, -0.4], **cube.material}


def push(folder):
    """A servo drives a thin paddle into a cube that slides along it."""
    cube = soft(box(0.03), [-0.0131, 0.001, 0.052], orientation=[1, 0.02, 0.01, 0.03])
    sim = scene({"slider": slider(folder, 0.002), "cube": cube}, substeps=6).build(requires_grad=True)

    def loss(targets, kp, friction, gravity, youngs_modulus):
        sim["cube"].set_material(youngs_modulus=youngs_modulus)
        sim["slider"].set_gains(kp)
        sim["slider"].set_friction(friction)
        sim.set_gravity(gravity)
        for target in targets:
            sim["slider"].control(position=target)
            sim.step()
        return weighted(sim["cube"].positions * 100, sim["cube"].velocities, sim["slider"].joint_positions * 100)

    inputs = {"targets": [0.012 + 0.001 * k for k in range(12)], "kp": 200.0, "friction": 0.2}
    return sim, loss, inputs | {"gravity": [0.5, 1, -9.81], "youngs_modulus": 1e5}


def skid():
    """A rigid box lands, slides and spins."""
    entities = {"ground": rigid({"type": "plane"}, fixed=True, friction=0), "box": rigid(box(0.1), (0, 0, 0.053))}
    sim = pliant.Scene.from_dict({"entities": entities}).build(requires_grad=True)

    def loss(friction, v, spin):
        sim["box"].set_friction(friction)
        sim["box"].set_velocity(v, spin)
        sim.step(30)
        return weighted(sim["box"].position, sim["box"].orientation, sim["box"].velocity)

    return sim, loss, {"friction": 0.3, "v": [1, 0.3, -0.1], "spin": [0.2, 0.1, 4]}


def gradients(case, folder):
    special = {"bounce": lambda: bounce(ELASTIC), "push": lambda: push(folder), "skid": skid}
    sim, loss, inputs = special[case]() if case in special else bounce(material(case))
    dtype = sim.time.dtype
    leaves = {key: torch.as_tensor(x, dtype=dtype, device=sim.device).requires_grad_() for key, x in inputs.items()}
    loss(**leaves).backward()
    return {key: leaf.grad.cpu() for key, leaf in leaves.items()}


# On a CPU and on a GPU: 5 to 10 times the error with sums in floats and in fixed point, but at most 2%.
TOLERANCES = {
    "bounce": (2e-3, 0.02),
    "corotated": (4e-3, 0.02),
    "liquid": (0.02, 0.02),
    "muscle": (1e-4, 0.01),
    "neo_hookean": (7e-4, 0.02),
    "sand": (2e-3, 0.02),
    "von_mises": (6e-4, 0.02),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", ["bounce", "push", "skid", *registry])
def test_float32_gradients_agree_with_float64(tmp_path, device, case):
    paths = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, __file__, case, device, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, env=paths)
    assert result.returncode == 0, result.stderr[-3000:]
    double, single = torch.load(tmp_path / "gradients.pt"), gradients(case, tmp_path)
    tolerance = TOLERANCES.get(case, (0.02, 0.02))[device == "cuda"]
    for key, expected in double.items():
        assert (single[key].dtype, expected.dtype) == (torch.float32, torch.float64)
        error = (single[key] - expected).norm() / expected.norm()
        check(f"float32 {case}, error of d/d {key}", error, 0, abs=tolerance)


if __name__ == "__main__":
    case, device, folder = sys.argv[1:]
    pliant.init(device=device, precision="f64")
    torch.save(gradients(case, Path(folder)), Path(folder, "gradients.pt"))
