"""Description → `Assembly`, once, as a scene is loaded; and `Assembly` → `Model`, which samples it, at each build."""

from dataclasses import replace

import numpy as np

from pliant.engine.assembly import atoms, contact, obstacles, range_checks, rigid, script_checks, soft
from pliant.engine.assembly.assembly import Assembly, Start
from pliant.engine.assembly.cloth import pieces
from pliant.engine.assembly.sensors import add_sensors
from pliant.engine.description.atoms import has_atoms
from pliant.engine.description.scene import SceneDescription
from pliant.solvers.model.model import Model
from pliant.solvers.model.records import World


def assembly_of(scene: SceneDescription) -> Assembly:
    """Reads the scene's files, and makes every check that is quick."""
    kept = scene._assembly.value
    if kept is None or kept.scene is not scene:  # a shallow copy, perhaps with changes, begins with its original's
        scene._assembly = type(scene._assembly)()
        scene._assembly.value = kept = _assemble(scene)
    return kept


def model_of(assembly: Assembly) -> tuple[Model, Start]:
    """Samples particles, distances and hulls. The assembly stays as it is, for the next build."""
    model = replace(assembly.model, bodies=[], variants=[], muscles=[], muscle_of={}, pin_of={}, shapes=[], voxels=[])
    start = Start({"q": assembly.q, "qd": assembly.qd, "act": assembly.act, "used": []})
    soft.add_particles(assembly, model, start)
    pieces.add_pieces(assembly, model, start)
    obstacles.add_shapes(assembly, model)
    model.hulls, model.contact = contact.hulls_of(assembly)
    return model, start


def _assemble(scene: SceneDescription) -> Assembly:
    substeps = 0 if scene.substeps == "auto" else scene.substeps
    assembly = Assembly(scene, Model(World(scene.dt, substeps, np.array(scene.gravity))))
    rigid.add_mechanisms(assembly)
    soft.plan_bodies(assembly)
    pieces.plan_pieces(assembly)
    obstacles.list_obstacles(assembly)
    contact.choose_pairs(assembly)
    add_sensors(assembly)
    script_checks.check_script(assembly)
    range_checks.check_ranges(assembly)
    if scene.camera.attach:
        assembly.part(scene.camera.attach, "camera", "attach")
    if has_atoms(scene.entities):
        assembly.atoms = atoms.read_atoms(assembly)
    return assembly
