"""Made the states, the recording, the potentials, the checkpoints and the .npz files of results in this folder.

It ran once, on a CPU, with pliant 0.1.0 (commit 038b296). Do not run it with a later one: make a new folder.
"""

import gzip
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import pliant
from pliant.solvers.molecular import three_body

HERE = Path(__file__).parent
SOFT = ["positions", "velocities", "stress", "active", "masses"]
PLACED = ["position", "orientation", "velocity", "angular_velocity", "contact_force", "contact_torque"]
JOINTS = ["joint_positions", "joint_velocities"]
ATOMS = ["positions", "velocities", "forces", "potential_energy", "kinetic_energy", "cell_stress"]
READINGS = {"soft": SOFT, "emitter": [*SOFT, "full"], "rigid": PLACED, "robot": JOINTS, "atoms": ATOMS}


def readings(sim, moment, only=None):
    """By "moment/entity/member"."""
    found = {f"{moment}/time": sim.time}
    for name in sim:
        for member in READINGS[sim.scene.entities[name].type]:
            if only is None or member in only:
                value = getattr(sim[name], member)
                found[f"{moment}/{name}/{member}"] = value() if callable(value) else value
    return {key: value.numpy() for key, value in found.items()}


def everything(scratch):
    sim = pliant.Scene.load(HERE / "everything.yaml").build(2, seed=7)
    sim.step(2)
    results = readings(sim, "start", ["positions", "velocities", "masses", *PLACED[:4], *JOINTS])

    sim.set_gravity([0.4, -0.3, -9], envs=[1])
    sim["beam"].set_material(youngs_modulus=[8e4, 6e4])
    sim["dough"].set_material(yield_stress=[300, 200])
    sim["honey"].set_material(bulk_modulus=[1e4, 2e4], viscosity=[3, 5])
    sim["tap"].set_material(bulk_modulus=[3e4, 2e4])
    sim["tap"].set_nozzle(position=[0.055, 0.2, 0.06], direction=[-0.1, 0.1, -1], speed=1.07, envs=[1])
    sim["ground"].set_friction([0.25, 0.15])
    sim["arm"].set_gains(kp=[[0.8, 250], [0.3, 400]], kv=[[0.02, 4], [0.005, 6]], force_limit=[[0.01, 20], [1, 20]])
    sim["arm"].control(position=0.008, joints=["lift"], envs=[0])
    sim["arm"].control(velocity=0.25, joints=["lift"], envs=[1])
    sim.step(6)
    # The sand is pulled apart and pushed together again, so that its grains are still closing up in the state.
    offsets = sim["sand"].positions - sim["sand"].center_of_mass[:, None]
    sim["sand"].set_velocities(8 * offsets)
    sim.step()
    for name in ("dough", "snow", "honey"):  # so that they are strained in the state, and go on yielding
        sim[name].set_velocities([0, 0, -0.8])
    sim.step()
    sim["sand"].set_velocities(-12 * offsets)
    sim["heart"].set_activation([0.9, -0.4])
    sim.save().write(HERE / "everything.state")

    results |= readings(sim, "restored")
    with pliant.Recorder(sim, scratch / "everything.h5") as recorder:
        for _ in range(2):
            sim.step(3)
            recorder.capture()
    (HERE / "everything.h5.gz").write_bytes(gzip.compress((scratch / "everything.h5").read_bytes(), mtime=0))
    np.savez_compressed(HERE / "everything.npz", **results | readings(sim, "later"))
    (HERE / "presets.json").write_text(json.dumps(pliant.materials.PRESETS, indent=1) + "\n")


def frames():
    """Shaken cells of Ti₂Ni₂, with the energies and forces of a random potential, plus noise."""
    rng, count = np.random.default_rng(0), 16
    pairs, triplets = {"r_min": 1, "r_max": 4, "intervals": 4}, {"r_min": 1, "r_max": 3.2, "intervals": 2}
    basis = three_body.make_basis(["Ti", "Ni"], pairs=pairs, triplets=triplets, leading_trim=0)
    coefficients = np.zeros(basis.size)
    coefficients[basis.free] = rng.normal(size=len(basis.free))
    potential, lines = three_body.Potential(basis, coefficients), []
    for spacing in rng.uniform(2.6, 3.2, count):
        species, cell = ["Ti", "Ni"] * 2, spacing * np.diag([2.0, 1, 1]) + rng.uniform(-0.1, 0.1, (3, 3))
        x = spacing * np.array([[0, 0, 0], [0.5, 0.5, 0.5], [1, 0, 0], [1.5, 0.5, 0.5]]) + rng.normal(0, 0.2, (4, 3))
        exact = potential.evaluate(x, species, cell)
        lattice, kind = " ".join(f"{a:.5f}" for a in cell.flat), "dense" if spacing < 2.8 else "loose"
        header = f'Lattice="{lattice}" Properties=species:S:1:pos:R:3:forces:R:3 config_type={kind}'
        lines += ["4", f"{header} energy={float(exact.energy) + rng.normal(0, 0.02):.5f}"]
        for element, row in zip(species, np.hstack([x, exact.forces + rng.normal(0, 0.02, (4, 3))]), strict=True):
            lines.append(element + "".join(f" {a:9.5f}" for a in row))
    (HERE / "frames.xyz").write_text("\n".join(lines) + "\n")


def potentials(scratch):
    def command(*arguments):
        subprocess.run([sys.executable, "-m", "pliant", "potential", *map(str, arguments)], cwd=HERE, check=True)

    command("fit", "frames.xyz", "--settings", "settings.yaml", "--out", "model.json")
    command("export", "model.json", "model.uf3")
    data, results = three_body.read_xyz(HERE / "frames.xyz"), {}
    models = {name: HERE / name for name in ("model.json", "model.uf3")}
    for optimizer in ("lbfgs", "adam"):
        settings, checkpoint = scratch / "settings.yaml", HERE / f"{optimizer}.ckpt"
        text = (HERE / "settings.yaml").read_text()
        models[checkpoint.name] = scratch / f"{optimizer}.json"
        train = ["train", "frames.xyz", "--settings", settings, "--out", models[checkpoint.name]]
        # The first steps have another rate, so that training afresh would not end where the resumed run does.
        settings.write_text(text.replace("lbfgs", f"{optimizer}, learning_rate: 0.03"))
        command(*train, "--checkpoint", checkpoint, "--steps", 6)
        settings.write_text(text.replace("lbfgs", optimizer))
        command(*train, "--checkpoint", shutil.copy(checkpoint, scratch), "--resume")
    for name, path in models.items():
        prediction = three_body.predict(three_body.Potential.load(path), data)
        results |= {f"{name}/{key}": getattr(prediction, key) for key in ("energies", "forces", "stresses")}
    np.savez_compressed(HERE / "potentials.npz", **results)


def atoms():
    sim = pliant.Scene.load(HERE / "atoms.yaml").build(2, seed=7)
    sim.step(2)
    results = readings(sim, "start")
    sim["alloy"].set_velocities(1.5 * sim["alloy"].velocities, envs=[1])
    sim.step(8)
    sim.save().write(HERE / "atoms.state")
    results |= readings(sim, "restored")
    sim.step(6)
    np.savez_compressed(HERE / "atoms.npz", **results | readings(sim, "later"))


if __name__ == "__main__":
    pliant.init("cpu")
    frames()
    with tempfile.TemporaryDirectory() as folder:
        everything(Path(folder))
        potentials(Path(folder))
    atoms()
