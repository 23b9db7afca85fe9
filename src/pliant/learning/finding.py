"""Finds the task that a name stands for, and builds it."""

import importlib
import inspect
import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from pliant._errors import InputError, suggest
from pliant._schema import spelled
from pliant.engine.description.camera import Camera
from pliant.scenes import tasks
from pliant.scenes.tasks.task import Task

_SET_BY_THE_RUN = ("n_envs", "seed", "first_env", "autoreset", "requires_grad")


def built_in_tasks() -> dict[str, type[Task]]:
    return _tasks_in(tasks)


def find_task(name: str | type[Task]) -> type[Task]:
    """A built-in task's name, a registered id, `file.py:Class` or `module:Class`; or a file that has one task."""
    if isinstance(name, type) and issubclass(name, Task):
        return name
    if not isinstance(name, str):
        raise InputError(f"A task should be a subclass of Task or its name, such as LiftCube, but is {name!r:.60}.")
    if name in gymnasium.registry and (kind := gymnasium.spec(name).kwargs.get("task")):
        return find_task(load_env_creator(kind) if isinstance(kind, str) else kind)  # type: ignore[arg-type]
    if known := spelled(name, built_in_tasks()):
        return built_in_tasks()[known]
    source, _, wanted = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    if not source or (source[0] == "." and not source.endswith(".py")):
        offer = suggest(name, built_in_tasks())
        raise InputError(f"There is no task {name!r}. {offer} Give one of your own as FILE.py:CLASS.")
    module = _imported(source)
    found = _tasks_in(module)
    own = [kind for kind in found.values() if kind.__module__ == module.__name__]
    if wanted in found or (not wanted and len(own) == 1):
        return found[wanted] if wanted else own[0]
    if wanted in gymnasium.registry:
        return find_task(wanted)
    lack = f"has no task {wanted!r}" if wanted else f"defines {len(own)} tasks, so name one as {source}:CLASS"
    raise InputError(f"{source}: {lack}. {suggest(wanted, [kind.__name__ for kind in own] or found)}")


def plain_options(options: dict[str, Any]) -> dict[str, Any]:
    """As a checkpoint holds them."""

    def plain(value: Any) -> Any:
        if not isinstance(value, Camera | Path):
            raise InputError(f"A checkpoint cannot hold the task's option {value!r:.60}. Give a path, or plain values.")
        return value.model_dump() if isinstance(value, Camera) else str(value)

    return json.loads(json.dumps(options, default=plain))


def build(kind: type[Task], options: dict[str, Any], **run: Any) -> Task:
    """`options` are plain values from the user, and `run` the keywords that training sets."""
    constructors = [vars(base)["__init__"] for base in kind.__mro__[:-1] if "__init__" in vars(base)]
    named = [p for f in constructors for p in list(inspect.signature(f).parameters.values())[1:]]
    known = [p.name for p in named if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name not in _SET_BY_THE_RUN]
    for key in options.keys() - known:
        raise InputError(f"{kind.__name__} has no option {key!r}. {suggest(key, known)}")
    if isinstance(options.get("camera"), dict):
        options = options | {"camera": Camera(**options["camera"])}
    n_envs = run.pop("n_envs")
    try:
        inspect.signature(kind).bind(n_envs, **options, **run)
    except TypeError as error:
        raise InputError(f"{kind.__name__} cannot be built: {error}. Have it pass **options on to Task.") from None
    task = kind(n_envs, **options, **run)
    task._required("n_actions")
    return task


def _tasks_in(module: ModuleType) -> dict[str, type[Task]]:
    kinds = {name: x for name, x in vars(module).items() if isinstance(x, type) and issubclass(x, Task)}
    return {name: kind for name, kind in kinds.items() if kind not in (Task, tasks.ArmTask) and name != "_task"}


def _imported(source: str) -> ModuleType:
    """A file's neighbours, and modules in the working folder, can be imported, as when Python runs a script."""
    path, is_file = Path(source).resolve(), source.endswith(".py")
    if is_file and not path.is_file():
        raise InputError(f"{source}: does not exist. Check the path.")
    name = path.stem if is_file else source
    if is_file and ("." in name or Path(getattr(sys.modules.get(name), "__file__", path) or "").resolve() != path):
        raise InputError(f"{source}: cannot be imported as {name!r}, which is taken or holds a dot. Rename the file.")
    if (folder := str(path.parent if is_file else Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(f"{source}: cannot be imported ({error}). Check the name, or install that.") from None
