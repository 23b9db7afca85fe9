"""What a robot's links look like. It is read only when a picture is wanted, so a run without one pays nothing."""

import warnings
from pathlib import Path

from pliant._errors import InputError
from pliant.engine.geometry.painted import Painted
from pliant.engine.mechanisms.parts import Collider
from pliant.engine.robot_files import mjcf, mjcf_visuals, urdf_visuals
from pliant.engine.robot_files.robot_file import locate
from pliant.engine.robot_files.urdf_xml import listed

_NAMED = 4  # links, in a warning


def read_visuals(model: str, folder: Path) -> dict[str | None, list[Painted | Collider]]:
    """By link, in its frame; None is the world. A link that is left out is to be drawn by its collision shapes."""
    try:
        file = mjcf.XmlFile.read(path := locate(model, folder))
        visuals, faults = (urdf_visuals if file.is_urdf else mjcf_visuals).read(file)
    except InputError as error:
        warnings.warn(
            f"{model}: is drawn by its collision shapes, as its visual ones cannot be read: {error}", stacklevel=2
        )
        return {}
    if faults:
        links = [link or "world" for link in faults]
        more = f" and {len(links) - _NAMED} more" if len(links) > _NAMED else ""
        warnings.warn(
            f"{path}: collision shapes are drawn for {listed(links[:_NAMED])}{more}, in place of a visual mesh: "
            f"{next(iter(faults.values()))}",
            stacklevel=2,
        )
    return {link: shapes for link, shapes in visuals.items() if shapes and link not in faults}
