"""An MJCF file's meshes: those that are only drawn are never read, and those that give mass are checked."""

import math
import re
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from pliant._errors import InputError
from pliant.engine.geometry.edges import areas
from pliant.engine.geometry.meshes import MeshSolid

_OVERWEIGHT = 0.1  # of a body's mass


def drop_those_only_drawn(spec: Any) -> None:
    """A geom that has such a mesh becomes a speck, so that its name and its number hold."""
    named = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    named |= {name for sensor in spec.sensors for name in (sensor.objname, sensor.refname)}
    needed = {getattr(site, "meshname", "") for site in spec.sites}
    for body in spec.bodies:
        for geom in body.geoms:
            if geom.contype or geom.conaffinity or geom.name in named - {""} or _gives_mass(spec, body, geom):
                needed.add(geom.meshname)
            elif geom.meshname and geom.type != mujoco.mjtGeom.mjGEOM_SDF:
                make_speck(geom)
            else:
                needed.add(geom.meshname)
    for mesh in [mesh for mesh in spec.meshes if mesh_name(mesh) not in needed]:
        spec.delete(mesh)


def make_speck(geom: Any) -> None:
    geom.meshname, geom.type, geom.size = "", mujoco.mjtGeom.mjGEOM_SPHERE, [1e-6, 0, 0]
    geom.fromto = [math.nan] * 6


def compile_spec(spec: Any) -> Any:
    """Says why a missing mesh that does not collide is needed all the same."""
    users = [(body, geom) for body in spec.bodies for geom in body.geoms]  # a failed spec can no longer be read
    colliding = {geom.meshname for _, geom in users if geom.contype or geom.conaffinity}
    files = {mesh_name(mesh): mesh.file for mesh in spec.meshes if mesh.file and mesh_name(mesh) not in colliding}
    weighing = {files[g.meshname]: b.name for b, g in users if g.meshname in files and _gives_mass(spec, b, g)}
    try:
        return spec.compile()
    except ValueError as error:
        missing = re.search("Error opening file '(.*)'", str(error))
        weighed = [body for file, body in weighing.items() if missing and missing[1].endswith(file)]
        if not missing or not weighed:
            raise
        raise InputError(
            f"the mesh {missing[1]} is missing, and body {weighed[0]!r} takes mass from it. "
            'Correct that path, or give the body an <inertial> or the geom mass="0".'
        ) from None


def overweight(spec: Any, m: Any) -> list[str]:
    """A remark on moving bodies that MuJoCo's default rule makes heavier than their meshes, if there are any.

    That rule adds up the unsigned tetrahedra from a mesh's middle to its faces, so it counts hollows. The mass stays
    MuJoCo's, as the file's gains were tuned to it.
    """
    legacy = {mesh_name(mesh) for mesh in spec.meshes if mesh.inertia == mujoco.mjtMeshInertia.mjMESH_INERTIA_LEGACY}
    surplus = np.zeros(m.nbody)
    for body in spec.bodies:
        for geom in body.geoms if m.body_weldid[body.id] else ():
            by_density = geom.type == mujoco.mjtGeom.mjGEOM_MESH and math.isnan(geom.mass)
            if by_density and geom.meshname in legacy and _gives_mass(spec, body, geom):
                surplus[body.id] += geom.density * _overcount(m, m.mesh(geom.meshname).id)
    heavy = np.flatnonzero(surplus > _OVERWEIGHT * m.body_mass)
    if not len(heavy) or spec.compiler.settotalmass > 0:
        return []
    worst = int(heavy[surplus[heavy].argmax()])
    others = f" there and in {len(heavy) - 1} more" if len(heavy) > 1 else ""
    return [
        f"body {m.body(worst).name or worst!r} weighs {m.body_mass[worst]:.3g} kg as in MuJoCo, which overcounts a "
        f"concave mesh{others}. For the {m.body_mass[worst] - surplus[worst]:.3g} kg of its true shape, "
        'give the <mesh> inertia="exact".'
    ]


def _overcount(m: Any, mesh: int) -> float:
    """In m³."""
    vertices, faces = triangles_of(m, mesh)
    triangles, solid = vertices[faces], MeshSolid(vertices, faces)
    counted = np.abs(np.linalg.det(triangles - np.average(triangles.mean(1), 0, areas(triangles)))).sum() / 6
    return float(counted - solid.volume()) if solid.closed else 0.0


def _gives_mass(spec: Any, body: Any, geom: Any) -> bool:
    compiler = getattr(body, "compiler", spec.compiler)  # an attached model has its own
    rule, (lowest, highest) = mujoco.mjtInertiaFromGeom(int(compiler.inertiafromgeom)), compiler.inertiagrouprange
    from_geoms = rule.name.endswith("TRUE") or rule.name.endswith("AUTO") and not body.explicitinertial
    weighs = (geom.density if math.isnan(geom.mass) else geom.mass) > 0
    return bool(from_geoms and weighs and lowest <= geom.group <= highest and body.name != "world")


def triangles_of(m: Any, mesh: int) -> tuple[np.ndarray, np.ndarray]:
    """A compiled model's vertices (V, 3) and faces (F, 3)."""
    vertices = m.mesh_vert[m.mesh_vertadr[mesh] :][: m.mesh_vertnum[mesh]]
    return vertices.astype(float), m.mesh_face[m.mesh_faceadr[mesh] :][: m.mesh_facenum[mesh]].astype(int)


def mesh_name(mesh: Any) -> str:
    return str(mesh.name or Path(mesh.file).stem)
