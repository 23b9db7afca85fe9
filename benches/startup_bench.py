"""Seconds from a process's start to its first step or gradient, with an empty compile cache and with a filled one.

`cad` is the processor time to load and build a URDF with 294,912 faces, beside MuJoCo's to load it.
"""

import argparse
import compileall
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pliant

_FIRST = {
    "grasp": """
import mpm_rigid_bench as bench
grasp = bench.Grasp(bench.scene().build(4))
grasp.restart()
grasp.step(0)
assert 0.02 < grasp.mean_position()[2] < 0.025
""",
    "gradient": """
import gradient_bench as bench
assert bench.gradient(bench.scene().build(requires_grad=True), steps=1)[0] > 0
""",
    "dough": """
import task_gradient_bench as bench
from pliant.solvers.runtime.device import runtime
task = bench.ShapeDough(64 if runtime().on_gpu else 1, requires_grad=True, autoreset=False)
assert bench.gradient(task)[2] < 0
""",
}
_MASS = '<inertial><mass value="0.1"/><inertia ixx="1e-4" iyy="1e-4" izz="1e-4" ixy="0" ixz="0" iyz="0"/></inertial>'


def start(code: str, cache: str) -> tuple[float, float]:
    """Wall and CPU seconds. The CPU's include the exit, in which Taichi writes its cache."""
    caches = {"TI_OFFLINE_CACHE_FILE_PATH": f"{cache}/kernels", "CUDA_CACHE_PATH": f"{cache}/driver"}
    command = [sys.executable, "-c", f"{code}\nimport time\nprint(time.time())"]
    used, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.time()
    ended = subprocess.check_output(command, cwd=Path(__file__).parent, env=os.environ | caches)
    return float(ended) - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def time_first(work: str, device: str, runs: int) -> dict[str, Any]:
    """The filled cache takes turns with a process that only imports torch and Taichi."""
    code = f"import pliant\npliant.init({device!r}){_FIRST[work]}"
    with tempfile.TemporaryDirectory() as cache:
        empty = start(code, cache)
        filled, imports = zip(
            *((start(code, cache), start("import torch, taichi", cache)) for _ in range(runs)), strict=True
        )
    rows = {"empty": [empty], "filled": filled, "imports": imports}
    medians = {name: [statistics.median(times) for times in zip(*row, strict=True)] for name, row in rows.items()}
    times = {name: {"wall_s": round(wall, 1), "cpu_s": round(cpu, 1)} for name, (wall, cpu) in medians.items()}
    return {"first": work, **times, "filled_over_imports": round(medians["filled"][0] / medians["imports"][0], 2)}


def time_cad(device: str, runs: int) -> dict[str, Any]:
    """A chain of six links, each a box of 49,152 faces."""
    import mujoco
    import trimesh

    pliant.init(device)
    pliant.Scene.from_dict({"entities": {"arm": {"type": "robot", "model": "panda"}}}).build()  # pays for the imports
    pairs = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:  # a new one, as MuJoCo keeps the meshes that it has read
            text = '<robot name="chain"><link name="l0"/>'
            for k in range(1, 7):
                part = trimesh.creation.box([0.03, 0.02, 0.01 + 0.001 * k])
                for _ in range(6):
                    part = part.subdivide()
                part.export(Path(folder, f"{k}.stl"))
                shape = f'<collision><geometry><mesh filename="{k}.stl"/></geometry></collision>'
                text += f'<link name="l{k}">{_MASS}{shape}</link><joint name="j{k}" type="continuous">'
                text += f'<parent link="l{k - 1}"/><child link="l{k}"/><origin xyz="0.05 0 0"/></joint>'
            Path(folder, "chain.urdf").write_text(f"{text}</robot>")
            began = time.process_time()
            mujoco.MjModel.from_xml_path(str(Path(folder, "chain.urdf")))
            between = time.process_time()
            sim = pliant.Scene.from_dict(
                {"entities": {"arm": {"type": "robot", "model": "chain.urdf"}}}, folder
            ).build()
            pairs.append((between - began, time.process_time() - between))
            assert len(sim["arm"].joint_names) == 6
    theirs, ours = map(statistics.median, zip(*pairs, strict=True))
    return {"first": "cad", "cpu_s": round(ours, 2), "mujoco_cpu_s": round(theirs, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*_FIRST, "cad"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, default=3, help="with a filled cache; the median is reported")
    options = parser.parse_args()
    compileall.compile_dir(Path(pliant.__file__).parent, quiet=2)  # as pip does when it installs
    for folder in ("engine", "materials", "scenes", "solvers"):  # which a checkout has as links
        compileall.compile_dir(Path(pliant.__file__).with_name(folder).resolve(), quiet=2)
    for work in [options.only] if options.only else [*_FIRST, "cad"]:
        found = (
            time_cad(options.device, options.runs) if work == "cad" else time_first(work, options.device, options.runs)
        )
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
