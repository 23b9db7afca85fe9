"""What soft material can touch: the domain's walls, rigid shapes and sinks."""

from dataclasses import replace

import numpy as np

from pliant.engine.assembly.assembly import Assembly, Obstacle, placed
from pliant.engine.description import entities
from pliant.engine.geometry.meshes import MeshSolid
from pliant.engine.geometry.shapes import Plane
from pliant.engine.geometry.voxels import signed_distances, swelling
from pliant.engine.mechanisms.parts import Collider
from pliant.solvers.model.model import Model
from pliant.solvers.model.records import Shape, Surface

MAX_SHAPES = 4096
_THIN = 2.0  # cells


def list_obstacles(assembly: Assembly) -> None:
    scene, obstacles = assembly.scene, assembly.obstacles
    if not (assembly.bodies or assembly.pieces):
        return
    for index, face in enumerate(entities.FACES if scene.domain else ()):
        assert scene.domain is not None
        inward = np.eye(3)[index // 2] * (-1) ** index
        turn = np.array([0.0, 1, 0, 0]) if face == "z+" else np.array([1 + inward[2], -inward[1], inward[0], 0])
        corner = np.array((scene.domain.lower, scene.domain.upper)[index % 2])
        surface = Surface.STICKY if scene.domain.is_sticky(face) else Surface.SOLID
        obstacles.append(Obstacle(Collider(Plane(), corner, turn / np.linalg.norm(turn)), 0, 0, surface))
    for name, mechanism in assembly.mechanisms.items():
        for part in mechanism.parts:
            shapes = [collider for collider in part.colliders if collider.meets_others]
            obstacles += [Obstacle(own, part.index, assembly.owners[name], Surface.SOLID) for own in shapes]
    for name, sink in scene.entities.items():
        if isinstance(sink, entities.Sink):
            own = assembly.collider(sink.shape, "entities", name, "shape")
            link = assembly.part(sink.attach, "entities", name, "attach").index if sink.attach else 0
            collider = Collider(own.geometry, placed(sink, own.position), np.array(sink.orientation))
            obstacles.append(Obstacle(collider, link, assembly.add_owner(name, 0.0), Surface.SINK))
    count = len(obstacles) + sum(len(getattr(entity, "pins", ())) for entity in scene.entities.values())
    if count > MAX_SHAPES:
        raise assembly.error(("entities",), f"have {count:,} shapes, past the limit of {MAX_SHAPES:,}.")


def add_shapes(assembly: Assembly, model: Model) -> None:
    """Follows the particles, whose size sets how finely a mesh is sampled."""
    cell, sampled = model.world.cell_size, dict[int, Shape]()
    radii = [body.radius for body in model.bodies] + [piece.spacing / 4 for piece in model.pieces]
    for obstacle in assembly.obstacles:
        collider, surface, geometry = obstacle.collider, obstacle.surface, obstacle.collider.geometry
        shape = Shape(obstacle.link, geometry.form)
        if not isinstance(geometry, Plane):
            shape.size = geometry.half_extents()
            if surface == Surface.SOLID and model.bodies and 0 < (thickness := geometry.wall_thickness()) < np.inf:
                shape.wall = thickness / 2
                shape.thin_scales = np.array([cell / np.sort(shape.size)[1], _THIN * cell / thickness])
        if isinstance(geometry, MeshSolid):
            if id(geometry) not in sampled:
                voxels, shape.voxel_size = signed_distances(geometry, cell, min(radii))
                shape.voxel_start, shape.voxel_counts = sum(v.size for v in model.voxels), np.array(voxels.shape)
                model.voxels.append(voxels)
                added = swelling(geometry, shape.voxel_size)
                shape.size, shape.wall = shape.size + added, shape.wall and shape.wall + added
            shape = sampled.setdefault(id(geometry), shape)
        shape = replace(shape, position=collider.position, orientation=collider.orientation, friction=collider.friction)
        model.shapes.append(replace(shape, link=obstacle.link, owner=obstacle.owner, surface=surface))
