"""The geoms of an MJCF file that MuJoCo would show, with their meshes, materials and textures."""

import re
import warnings
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from pliant._errors import InputError
from pliant.engine.geometry.painted import Painted, textured
from pliant.engine.mechanisms.parts import Collider, rotation
from pliant.engine.robot_files import mjcf, mjcf_meshes, robot_features
from pliant.engine.robot_files.robot_file import geom_collider, geom_color

_LAST_SHOWN_GROUP = 2
_MESH = mujoco.mjtGeom.mjGEOM_MESH


def read(file: mjcf.XmlFile) -> tuple[dict[str | None, list[Painted | Collider]], dict[str | None, str]]:
    """By body: its shapes, and what is wrong with one of them."""
    m, broken, untextured = _compile(file)
    if untextured:
        warnings.warn(f"{file.path}: is drawn without its textures: {untextured}.", stacklevel=2)
    colliding, visuals, faults = robot_features.colliding(m), {}, {}
    alphas = [m.geom_rgba[g, 3] * (m.mat_rgba[k, 3] if k >= 0 else 1) for g, k in enumerate(m.geom_matid)]
    shown = (m.geom_group <= _LAST_SHOWN_GROUP) & (np.array(alphas) > 0)
    for body in range(m.nbody):
        name = robot_features.element_name(m, "body", body) if body else None
        own = shown & (m.geom_bodyid == body)
        if len(drawn := m.geom_group[own & ~colliding & (m.geom_type == _MESH)]):
            own &= ~colliding | np.isin(m.geom_group, drawn)  # a group of its own for collisions is there to be hidden
        own |= (m.geom_bodyid == body) & colliding & (m.geom_type == mujoco.mjtGeom.mjGEOM_PLANE)
        geoms = np.flatnonzero(own).tolist()
        if lost := broken.keys() & geoms:
            faults[name] = broken[min(lost)]
        if (own != colliding)[m.geom_bodyid == body].any() or (m.geom_matid[own] >= 0).any():
            visuals[name] = [_shape(m, geom) for geom in geoms]
    return visuals, faults


def _compile(file: mjcf.XmlFile) -> tuple[Any, dict[int, str], str]:
    """Leaves out what cannot be read, one file at a time.

    Gives the model, the fault of each geom that lost its mesh, and any fault for which it lost its textures.
    """
    faults, untextured = dict[str, str](), ""
    with mjcf.warnings_to(lambda _: None), warnings.catch_warnings():  # loading the robot has said it all
        warnings.simplefilter("ignore")
        while True:
            spec = mjcf.read_spec(file, with_textures=not untextured)
            lost = [(geom, faults[geom.meshname]) for geom in spec.geoms if geom.meshname in faults]
            files = _prepare(spec, faults)
            try:
                return spec.compile(), {geom.id: fault for geom, fault in lost}, untextured
            except ValueError as error:
                message = mjcf.message_of(error)
            guilty = [name for name, path in files.items() if _is_named(name, path, message)]
            if not guilty and untextured:
                raise InputError(message)
            faults |= dict.fromkeys(guilty, f"{message}. Correct that file or its path.")
            untextured = untextured if guilty else message


def _prepare(spec: Any, faults: dict[str, str]) -> dict[str, str]:
    """Takes out the faulty meshes, and gives the files of the others."""
    for geom in spec.geoms:
        if geom.meshname in faults:
            mjcf_meshes.make_speck(geom)
    for mesh in list(spec.meshes):
        mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # which needs no volume
        if mjcf_meshes.mesh_name(mesh) in faults:
            spec.delete(mesh)
    return {mjcf_meshes.mesh_name(mesh): mesh.file for mesh in spec.meshes}


def _is_named(name: str, file: str, message: str) -> bool:
    path = re.escape(Path(file.replace("\\", "/")).as_posix().lstrip("./"))
    return f"name '{name}'" in message and "texture" not in message or bool(file and re.search(f"['/]{path}'", message))


def _shape(m: Any, geom: int) -> Painted | Collider:
    color, image = geom_color(m, geom), _texture(m, m.geom_matid[geom])
    tint, mesh = np.ones(3) if color is None else np.array(color), m.geom_dataid[geom]
    if image is not None:
        color = tuple((tint * image.mean((0, 1))).tolist())
    if m.geom_type[geom] != _MESH:
        shape = geom_collider(m, geom, {})
        shape.color = color
        return shape
    vertices, faces = mjcf_meshes.triangles_of(m, mesh)
    vertices = rotation(m.geom_quat[geom]).apply(vertices) + m.geom_pos[geom]
    if image is not None and m.mesh_texcoordadr[mesh] >= 0:
        uv = m.mesh_texcoord[m.mesh_texcoordadr[mesh] :][m.mesh_facetexcoord[m.mesh_faceadr[mesh] :][: len(faces)]]
        return textured(vertices, faces, uv, image * tint)
    return Painted(vertices, faces, None if color is None else np.tile(color, (len(faces), 3, 1)))


def _texture(m: Any, material: int) -> np.ndarray | None:
    """Shape (rows, columns, 3), from 0 to 1."""
    if material < 0 or (index := m.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]) < 0:
        return None
    shape = m.tex_height[index], m.tex_width[index], m.tex_nchannel[index]
    image = m.tex_data[m.tex_adr[index] :][: np.prod(shape)].reshape(shape)
    return np.broadcast_to(image[..., : 3 if shape[2] >= 3 else 1], (*shape[:2], 3)) / np.float32(255)
