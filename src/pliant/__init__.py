"""Differentiable soft bodies, sand and liquids coupled with robots, on CPU and GPU."""

import gc
import importlib
import os
import sys
import tempfile
from typing import TYPE_CHECKING, Any

from pliant._errors import InputError, SimulationError
from pliant._memory import collector_paused as _collector_paused

# Taichi reads these as it is imported. The first stops a network call.
os.environ.setdefault("TI_SKIP_VERSION_CHECK", "ON")
os.environ.setdefault("ENABLE_TAICHI_HEADER_PRINT", "False")
# Torch reads this one. Its idle threads would otherwise spin on the cores that the kernels need.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Taichi aborts the process without either, as in a system service.
if os.name == "posix" and not os.environ.keys() & {"HOME", "XDG_CACHE_HOME"}:
    _home = os.path.expanduser("~")
    os.environ["XDG_CACHE_HOME"] = f"{_home}/.cache" if _home != "~" else tempfile.mkdtemp(prefix="pliant-")

if TYPE_CHECKING:
    from pliant import materials, scenes, specs
    from pliant.engine.description.camera import Camera
    from pliant.engine.output.outputs import Recorder
    from pliant.engine.output.recording import Recording
    from pliant.engine.scene import Scene
    from pliant.engine.simulation import Simulation
    from pliant.engine.states.state import State
    from pliant.solvers.runtime.device import init

__version__ = "0.1.0"
__all__ = [
    "Camera",
    "InputError",
    "Recorder",
    "Recording",
    "Scene",
    "Simulation",
    "SimulationError",
    "State",
    "init",
    "materials",
    "scenes",
    "specs",
]

# Imported on first use, so that `pliant --help` answers at once.
_HOMES = {
    "init": "pliant.solvers.runtime.device",
    "Camera": "pliant.engine.description.camera",
    "Recorder": "pliant.engine.output.outputs",
    "Recording": "pliant.engine.output.recording",
    "Scene": "pliant.engine.scene",
    "Simulation": "pliant.engine.simulation",
    "State": "pliant.engine.states.state",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(_imported(_HOMES[name]), name)
    if name in ("materials", "scenes", "specs"):
        return _imported(f"pliant.{name}")
    raise AttributeError(f"module 'pliant' has no attribute {name!r}")


def _imported(module: str) -> Any:
    if module not in sys.modules:
        with _collector_paused():
            importlib.import_module(module)
            if not gc.get_freeze_count():  # what the program has frozen must stay so
                gc.freeze()  # with the next line, this makes all objects old without three searches of them
                gc.unfreeze()
    return importlib.import_module(module)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
