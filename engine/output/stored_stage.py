"""A `Stage` in a recording. Version 1 of the format only gains keys, so what an older file lacks has a default."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from pliant.engine.drawing.stage import Cloud, Pad, Stage, Surface
from pliant.engine.surfaces.binding import Skin
from pliant.engine.surfaces.looks import Look

_LOOK_KEYS = ("kind", "step", "is_exact", "is_plastic")


def write_stage(file: Any, stage: Stage, key_for: Callable[[str], str]) -> None:
    clouds = {name: {"radius": cloud.radius, "color": cloud.color} for name, cloud in stage.clouds.items()}
    surfaces = [{"link": s.link, "color": s.color, "endless": s.endless} for s in stage.surfaces]
    pads = {name: vars(pad) for name, pad in stage.pads.items()}
    bounds = None if stage.bounds is None else stage.bounds.tolist()
    plain = {"links": stage.links, "surfaces": surfaces, "clouds": clouds, "bounds": bounds, "units": stage.units}
    file["stage"] = json.dumps(plain | {"entities": stage.entities, "pads": pads})
    for index, surface in enumerate(stage.surfaces):
        _write_arrays(file, f"surfaces/{index}", surface).attrs["entity"] = surface.entity
    for name, cloud in stage.clouds.items():
        _write_look(file, f"looks/{key_for(name)}", cloud.look).attrs["entity"] = cloud.entity


def read_stage(file: Any, key_for: Callable[[str], str]) -> Stage:
    plain = json.loads(file["stage"][()])
    stage = Stage(plain["links"], bounds=plain["bounds"] and np.array(plain["bounds"]), units=tuple(plain["units"]))
    stage.entities = plain.get("entities", [])
    stage.pads = {name: Pad(**pad) for name, pad in plain.get("pads", {}).items()}
    for index, rest in enumerate(plain["surfaces"]):
        group = file[f"surfaces/{index}"]
        stage.surfaces.append(Surface(**_arrays(group), **rest, entity=int(group.attrs.get("entity", -1))))
        _check_indices(stage.surfaces[-1].faces, len(stage.surfaces[-1].vertices))
        _check_indices(np.array(rest["link"]), len(stage.links))
    for name, rest in plain["clouds"].items():
        stage.clouds[name] = cloud = Cloud(**rest)
        if group := file.get(f"looks/{key_for(name)}"):
            cloud.look, cloud.entity = _read_look(group), int(group.attrs["entity"])
            if positions := file.get(f"particles/{key_for(name)}/positions"):
                _check_look(cloud.look, positions.shape[2])
    return stage


def _write_look(parent: Any, path: str, look: Look) -> Any:
    group = _write_arrays(parent, path, look)
    group.attrs["look"] = json.dumps({key: getattr(look, key) for key in _LOOK_KEYS})
    if look.skin:
        _write_arrays(group, "skin", look.skin)
    for index, variant in enumerate(look.variants):
        _write_look(group, f"variants/{index}", variant)
    return group


def _read_look(group: Any) -> Look:
    skin = Skin(**_arrays(group["skin"])) if "skin" in group else None
    variants = [_read_look(group[f"variants/{index}"]) for index in range(len(group.get("variants", ())))]
    return Look(**json.loads(group.attrs["look"]), **_arrays(group), skin=skin, variants=variants)


def _write_arrays(parent: Any, path: str, record: object) -> Any:
    group = parent.create_group(path)
    for key, array in vars(record).items():
        if isinstance(array, np.ndarray):
            group[key] = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
    return group


def _arrays(group: Any) -> dict[str, Any]:
    return {key: group[key][()] for key in group if hasattr(group[key], "shape")}


def _check_look(look: Look, count: int) -> None:
    """Kernels check no bounds."""
    _check_indices(look.elements, count)
    for variant in look.variants:
        _check_look(variant, count)
    if skin := look.skin:
        _check_indices(skin.faces, len(skin.particles))
        _check_indices(np.append(skin.particles, skin.probes), count)


def _check_indices(indices: np.ndarray | None, count: int) -> None:
    if indices is not None and not ((indices >= 0) & (indices < count)).all():
        raise ValueError("a surface has an index out of range")
