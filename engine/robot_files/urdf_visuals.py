"""The `<visual>` elements of a URDF file."""

from functools import cache
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from pliant._errors import InputError
from pliant.engine.geometry.mesh_colors import read_painted
from pliant.engine.geometry.mesh_files import is_blank_stl, read_mesh
from pliant.engine.geometry.painted import Painted
from pliant.engine.geometry.shapes import Box, Capsule, Cylinder, Solid, Sphere
from pliant.engine.mechanisms.parts import Collider, quaternion
from pliant.engine.robot_files import urdf_xml
from pliant.engine.robot_files.mjcf import XmlFile
from pliant.engine.robot_files.urdf_paths import find_meshes
from pliant.engine.robot_files.urdf_xml import numbers

_THINNEST = 1e-6  # m


def read(file: XmlFile) -> tuple[dict[str | None, list[Painted | Collider]], dict[str | None, str]]:
    """By link: its shapes, and what is wrong with one of them. As in RViz, a mesh's own colours come first."""
    root = urdf_xml.parse(file.text)
    compiler = next((element.attrib for element in root.findall("mujoco/compiler")), {})
    palette = {element.get("name"): color for element in root.iter("material") if (color := _rgba(element))}

    @cache
    def mesh(name: str) -> Painted | None:
        path: Path = find_meshes([name], file.path, compiler, [])[name]
        if is_blank_stl(path):
            return None
        painted = read_painted(path)
        return painted._replace(vertices=painted.vertices * read_mesh(path).unit)

    visuals, faults = dict[str | None, list[Painted | Collider]](), dict[str | None, str]()
    for link in root.findall("link"):
        name = None if link.get("name") == "world" else link.get("name")
        try:
            found = [shape for visual in link.findall("visual") for shape in _shapes(link, visual, palette, mesh)]
            visuals[name] = found
        except InputError as error:
            faults[name] = str(error)
    return visuals, faults


def _shapes(link: Element, visual: Element, palette: dict[Any, Any], read_mesh: Any) -> list[Painted | Collider]:
    urdf_xml.tidy(link, visual)
    position, turn = urdf_xml.pose(visual)
    rgba = next((_rgba(own) or palette.get(own.get("name")) for own in visual.findall("material")), None)
    shapes = list[Painted | Collider]()
    for shape in visual.findall("geometry/*") if rgba is None or rgba[3] > 0 else ():
        if shape.tag != "mesh":
            solid = _primitive(link, shape)
            shapes.append(Collider(solid, position, quaternion(Rotation.from_matrix(turn)), color=rgba and rgba[:3]))
        elif mesh := read_mesh(shape.get("filename", "")):
            colors = np.tile(rgba[:3], (len(mesh.faces), 3, 1)) if rgba and mesh.colors is None else mesh.colors
            vertices = (mesh.vertices * numbers(shape, "scale", "1 1 1")) @ turn.T + position
            shapes.append(Painted(vertices, mesh.faces, colors))
    return shapes


def _primitive(link: Element, shape: Element) -> Solid:
    size, radius, length = (
        np.abs(numbers(shape, key, default)).clip(_THINNEST).tolist()
        for key, default in (("size", "0 0 0"), ("radius", "0"), ("length", "0"))
    )
    if shape.tag in ("box", "sphere"):
        return Box(size=size) if shape.tag == "box" else Sphere(radius=radius[0])
    if shape.tag in ("cylinder", "capsule"):
        return (Cylinder if shape.tag == "cylinder" else Capsule)(radius=radius[0], height=length[0])
    raise InputError(
        f"{urdf_xml.named(link)} has a visual <{shape.tag}>. Use a box, sphere, cylinder, capsule or mesh."
    )


def _rgba(material: Element) -> tuple[float, ...] | None:
    """None if it has no colour that can be read."""
    try:
        words = next(color.get("rgba", "") for color in material.findall("color")).replace(",", " ").split()
        red, green, blue, alpha = np.nan_to_num([*map(float, words), 1][:4]).clip(0, 1).tolist()
    except (StopIteration, ValueError):
        return None
    return red, green, blue, alpha
