"""Compiles a URDF file with MuJoCo, after rewriting what MuJoCo cannot read, or would read against the format."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from pliant._errors import InputError
from pliant.engine.geometry.mesh_files import read_triangles, unit_length
from pliant.engine.robot_files.mjcf import XmlFile
from pliant.solvers.model.records import UNLIMITED

Mimic = tuple[str, str, float, float]  # follower, leader, multiplier, offset
_SHAPES = ("box", "sphere", "cylinder", "capsule", "mesh")
_MOMENTS = {"ixx": (0, 0), "iyy": (1, 1), "izz": (2, 2), "ixy": (0, 1), "ixz": (0, 2), "iyz": (1, 2)}
_MASS_OPTIONS = ("boundmass", "boundinertia", "inertiafromgeom", "inertiagrouprange", "settotalmass")
_MARGIN = 1 + 1e-5  # past the error of MuJoCo's eigenvalues
_NUMBERS = {  # how many each attribute holds
    **dict.fromkeys(("xyz", "rpy", "size", "scale"), 3),
    **dict.fromkeys(("lower", "upper", "effort", "damping", "friction", "multiplier", "offset", "radius", "length"), 1),
    **dict.fromkeys(_MOMENTS, 1),
}


def compile_model(file: XmlFile, remarks: list[str]) -> tuple[Any, list[Mimic]]:
    """Adds to `remarks` what it had to correct."""
    try:
        root = ElementTree.fromstring(file.text)
    except ElementTree.ParseError as error:
        raise InputError(f"is not valid XML: {error}.") from None
    if any("xacro" in element.tag for element in root.iter()):
        raise InputError("has xacro macros. Expand them first: xacro FILE > robot.urdf")
    compiler = next((element.attrib for element in root.findall("mujoco/compiler")), {})
    assets = _convert_meshes(root, file.path, compiler)
    for link in root.findall("link"):
        for inertial in link.findall("inertial"):
            _check_numbers(link, inertial)
            if _convert_inertia(inertial, compiler) > 0.01:
                remarks.append(
                    f"link {link.get('name')!r} has an inertia that no body can have: one principal moment is above "
                    "the sum of the other two. Those two are raised to match."
                )
    mimics = _convert_joints(root)
    _replace_extension(root, compiler)
    try:
        return mujoco.MjModel.from_xml_string(ElementTree.tostring(root, encoding="unicode"), assets), mimics
    except ValueError as error:  # its line numbers are those of the rewritten text
        raise InputError(re.sub(r",? line \d+", "", str(error))) from None


def _replace_extension(root: ElementTree.Element, compiler: dict[str, str]) -> None:
    """Keeps what the file's own `<mujoco>` says of masses and physics."""
    options = root.findall("mujoco/option")
    for element in root.findall("mujoco"):
        root.remove(element)
    extension = ElementTree.SubElement(root, "mujoco")
    kept = {key: value for key, value in compiler.items() if key in _MASS_OPTIONS}
    ElementTree.SubElement(extension, "compiler", kept, fusestatic="false", strippath="false", balanceinertia="true")
    extension.extend(options[:1])


def _convert_joints(root: ElementTree.Element) -> list[Mimic]:
    """Takes out the mimics, which MuJoCo does not know."""
    links, mimics = {link.get("name") for link in root.findall("link")}, []
    roots = links - {child.get("link") for child in root.findall("joint/child")}
    for joint in root.findall("joint"):
        _check_numbers(joint, joint)
        kind, parent = joint.get("type"), joint.find("parent")
        for limit in joint.findall("limit"):
            if kind in ("continuous", "planar", "floating"):
                joint.remove(limit)
            elif kind != "spherical" and ("lower" in limit.attrib) != ("upper" in limit.attrib):
                limit.attrib = {"lower": "0", "upper": "0"} | limit.attrib  # MuJoCo would drop the one that is given
        if kind == "floating" and parent is not None and parent.get("link") in roots:
            parent.set("link", "world")  # which is where a root is, and the only parent that MuJoCo allows
            if "world" not in links:
                links.add("world")
                ElementTree.SubElement(root, "link", name="world")
        if (mimic := joint.find("mimic")) is not None:
            joint.remove(mimic)
            if kind != "fixed":
                terms = float(mimic.get("multiplier", 1)), float(mimic.get("offset", 0))
                mimics.append((joint.get("name", ""), mimic.get("joint", ""), *terms))
    return mimics


def _convert_inertia(inertial: ElementTree.Element, compiler: dict[str, str]) -> float:
    """Writes it in the link's axes, as older versions of MuJoCo ignore its `rpy`, and makes it physical.

    Returns the share of the largest moment by which the other two fell short of it.
    """
    inertia, origin = inertial.find("inertia"), inertial.find("origin")
    if inertia is None or not _MOMENTS.keys() <= inertia.attrib.keys():
        return 0.0  # MuJoCo names what is missing
    tensor = np.zeros((3, 3))
    for key, (i, j) in _MOMENTS.items():
        tensor[i, j] = tensor[j, i] = np.clip(float(inertia.attrib[key]), -UNLIMITED, UNLIMITED)
    if origin is not None:
        angles = np.array(origin.attrib.pop("rpy", "0 0 0").split(), float) % (2 * np.pi)
        turn = Rotation.from_euler("xyz", angles).as_matrix()
        tensor = turn @ tensor @ turn.T
    (least, middle, largest), axes = np.linalg.eigh(tensor)
    shortfall = 0.0
    # MuJoCo would give all three their mean, even for a flat plate whose moments were only rounded.
    if -1e-9 * largest < least < largest * _MARGIN - middle and compiler.get("balanceinertia") != "true":
        shortfall = _MARGIN - (least + middle) / largest
        middle = min(middle + shortfall * largest / 2, largest)
        tensor = axes * [largest * _MARGIN - middle, middle, largest] @ axes.T
    inertia.attrib = {key: repr(float(tensor[place])) for key, place in _MOMENTS.items()}
    return shortfall


def _convert_meshes(root: ElementTree.Element, path: Path, compiler: dict[str, str]) -> dict[str, bytes]:
    """Drops what only draws, and gives each collision mesh as an OBJ file."""
    mesh_folder, assets = path.parent / compiler.get("meshdir", compiler.get("assetdir", "")), dict[str, bytes]()
    for link in root.findall("link"):
        for visual in link.findall("visual"):
            link.remove(visual)
        for collision in link.findall("collision"):
            _check_numbers(link, collision)
        for shape in link.findall("collision/geometry/*"):
            if shape.tag not in _SHAPES:
                raise InputError(
                    f"link {link.get('name')!r} uses a <{shape.tag}> shape, which pliant does not support. "
                    f"Use one of: {', '.join(_SHAPES)}."
                )
        for mesh in link.findall("collision/geometry/mesh"):
            given, name = mesh.get("filename", ""), f"mesh{len(assets)}.obj"
            names = [re.split(r"[/\\]", given)[-1], given] if compiler.get("strippath") == "true" else [given]
            file = next((mesh_folder / n for n in names if os.path.isfile(mesh_folder / n)), None) or _find(given, path)
            vertices, faces = read_triangles(file)
            assets[name] = _as_obj(vertices * unit_length(file), faces)
            mesh.set("filename", name)
    return assets


def _check_numbers(owner: ElementTree.Element, part: ElementTree.Element) -> None:
    """Also turns commas between numbers into spaces."""
    for element in part.iter():
        for key in [key for key in element.attrib if key in _NUMBERS]:
            given = element.attrib[key]
            words = given.replace(",", " ").split()
            try:
                valid = len(words) == _NUMBERS[key] and bool(np.isfinite([float(word) for word in words]).all())
            except ValueError:
                valid = False
            if not valid:
                wanted = "one number" if _NUMBERS[key] == 1 else "three numbers"
                fix = "Expand it with xacro first." if "$" in given else f"Give {wanted}."
                raise InputError(f'{owner.tag} {owner.get("name")!r} has <{element.tag} {key}="{given}">. {fix}')
            element.set(key, " ".join(words))


def _find(name: str, urdf: Path) -> Path:
    """A package is the folder of that name above the file, or beside such a folder; or else any folder above it."""
    name = name.replace("\\", "/")
    if not name.startswith("package://"):
        return urdf.parent / (unquote(name.removeprefix("file://")) if name.startswith("file://") else name)
    package, _, rest = name.removeprefix("package://").partition("/")
    places = [folder / package / rest for folder in urdf.parents] + [folder / rest for folder in urdf.parents]
    for place in places:
        if place.is_file():
            return place
    raise InputError(f"the mesh {name} is missing. Put the folder {package!r} around or beside the file.")


def _as_obj(vertices: np.ndarray, faces: np.ndarray) -> bytes:
    lines = [f"v {x!r} {y!r} {z!r}" for x, y, z in vertices.tolist()]
    return "\n".join(lines + [f"f {a} {b} {c}" for a, b, c in (faces + 1).tolist()]).encode()
