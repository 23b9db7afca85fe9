"""Times Genesis 1.7's PBD cloth on the scene `fold`, for `cloth_bench.py` to stand beside. Prints one JSON line.

It needs Genesis's own environment, and not pliant. The towel has the same size, spacing and mass, and Genesis's default
stiffness; it is as thick as its spacing. The hand follows the same path. Inverse kinematics is not timed.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import trimesh

_DT, _STEPS, _SIDE, _SPACING = 0.01, 360, 50, 0.00612
_TIMES = 0, 0.3, 0.7, 1.3, 1.9, 2.6, 2.9, 3.4
_HAND_X = 0.625, 0.625, 0.625, 0.56, 0.44, 0.365, 0.365, 0.4
_HAND_Z = 0.125, 0.1126, 0.1126, 0.22, 0.21, 0.125, 0.125, 0.26


def write_towel(path: Path) -> None:
    x, y = np.meshgrid(*2 * [np.linspace(-0.15, 0.15, _SIDE)], indexing="ij")
    a = np.arange(_SIDE**2).reshape(_SIDE, _SIDE)[:-1, :-1].reshape(-1, 1)
    faces = np.concatenate([a + [0, _SIDE, _SIDE + 1], a + [0, _SIDE + 1, 1]])
    trimesh.Trimesh(np.stack([x.ravel(), y.ravel(), 0 * x.ravel()], 1), faces).export(path)


def build(gs: Any, n_envs: int, substeps: int, mesh: Path) -> tuple[Any, Any, Any]:
    box = {"lower_bound": (0, -0.5, -0.05), "upper_bound": (1, 0.5, 0.6)}
    scene = gs.Scene(
        sim_options=gs.options.SimOptions(dt=_DT, substeps=substeps),
        pbd_options=gs.options.PBDOptions(particle_size=_SPACING, **box),
        show_viewer=False,
    )
    scene.add_entity(gs.morphs.Plane(), gs.materials.Rigid(coup_friction=0.4))
    fabric = gs.materials.PBD.Cloth(rho=0.15, static_friction=0.5, kinetic_friction=0.5)
    towel = scene.add_entity(gs.morphs.Mesh(file=str(mesh), pos=(0.5, 0, 0.0031)), fabric)
    metal = gs.materials.Rigid(coup_friction=1.0, gravity_compensation=1.0)
    arm = scene.add_entity(gs.morphs.MJCF(file="xml/franka_emika_panda/panda.xml"), metal)
    scene.build(n_envs=n_envs)
    limit = np.array([87, 87, 87, 87, 12, 12, 12, 10, 10.0])
    arm.set_dofs_kp([4500, 4500, 3500, 3500, 2000, 2000, 2000, 1000, 1000.0])
    arm.set_dofs_kv([180, 180, 140, 140, 80, 80, 80, 60, 60.0])
    arm.set_dofs_force_range(-limit, limit)
    arm.set_dofs_position(np.tile([0, 0.5, 0, -2.1, 0, 2.6, -0.8, 0.015, 0.015], (n_envs, 1)))
    return scene, towel, arm


def target(arm: Any, n_envs: int, t: float) -> torch.Tensor:
    place = np.tile([np.interp(t, _TIMES, _HAND_X), 0, np.interp(t, _TIMES, _HAND_Z)], (n_envs, 1))
    q = arm.inverse_kinematics(link=arm.get_link("hand"), pos=place, quat=np.tile([0, 0.7071, 0.7071, 0], (n_envs, 1)))
    q[:, 7:] = 0.015 if t < 0.4 else -0.005 if t < 2.7 else 0.02
    return q


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def measure(scene: Any, towel: Any, arm: Any, n_envs: int) -> dict[str, Any]:
    seconds = []
    for step in range(_STEPS):
        arm.control_dofs_position(target(arm, n_envs, step * _DT))
        began = now()
        scene.step()
        seconds.append(now() - began)
    x = towel.get_particles_pos()[0]
    size = [round(side, 3) for side in (x.amax(0) - x.amin(0)).tolist()]
    return {"n_envs": n_envs, "vertices": towel.n_particles, "step_ms": round(np.mean(seconds) * 1e3, 1), "size": size}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n-envs", type=int, default=1024)
    parser.add_argument("--substeps", type=int, default=10)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="gpu")
    options = parser.parse_args()
    import genesis as gs

    gs.init(backend=getattr(gs, options.device), performance_mode=True, logging_level="error")
    with tempfile.TemporaryDirectory() as folder:
        write_towel(mesh := Path(folder, "towel.obj"))
        scene, towel, arm = build(gs, options.n_envs, options.substeps, mesh)
    arm.set_dofs_position(start := target(arm, options.n_envs, 0.0))
    arm.control_dofs_position(start)
    scene.step()  # which compiles
    print(json.dumps(measure(scene, towel, arm, options.n_envs)))


if __name__ == "__main__":
    main()
