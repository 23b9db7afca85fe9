"""Adds a scene's rigid bodies and robots to an `Assembly`."""

from dataclasses import replace

import numpy as np

from pliant.engine.assembly import robots
from pliant.engine.assembly.assembly import Assembly
from pliant.engine.assembly.rows import add_rows
from pliant.engine.description import entities
from pliant.engine.geometry.shapes import Plane
from pliant.engine.mechanisms.parts import Mechanism, Part, rotation
from pliant.solvers.model.records import Coupling, Joint, Link

MAX_DOFS = 512


def add_mechanisms(assembly: Assembly) -> None:
    scene, model, dofs = assembly.scene, assembly.model, 0
    for name, entity in scene.entities.items():
        if isinstance(entity, entities.Rigid | entities.Robot):
            make = _rigid_body if isinstance(entity, entities.Rigid) else robots.robot_mechanism
            assembly.mechanisms[name] = mechanism = make(assembly, name, entity)  # type: ignore[arg-type]
            from_file = getattr(entity, "file_friction", False) and entity.friction == 1  # a copy may have a new one
            assembly.add_owner(name, mechanism.friction if from_file else entity.friction)
            for part in mechanism.parts:
                part.entity = name
            dofs += sum(Joint(part.link.joint).dofs for root in mechanism.roots for part in root.walk())
            if dofs > MAX_DOFS:
                message = f"brings the degrees of freedom to {dofs}, past the limit of {MAX_DOFS}. Fix some bodies."
                raise assembly.error(("entities", name), message)
    _add_carriers(assembly)
    world = Part(model.links[0])
    for name, mechanism in assembly.mechanisms.items():
        attach = getattr(scene.entities[name], "attach", None)
        (assembly.part(attach, "entities", name, "attach") if attach else world).children += mechanism.roots
    for part in world.walk():
        if part is not world:
            _add_part(assembly, part)
        for child in part.children:
            child.link.parent = part.index
    for name, mechanism in assembly.mechanisms.items():
        if not mechanism.roots[0].index:
            raise assembly.error(("entities", name, "attach"), "leads round in a circle. Attach it to something else.")
        model.couplings += [Coupling(a.link.dof, b.link.dof, terms) for a, b, terms in mechanism.couplings]
        add_rows(model, mechanism)
        assembly.act += [actuator.start for actuator in sorted(mechanism.actuators, key=lambda a: a.index)]
    for name, entity in scene.entities.items():
        if isinstance(entity, entities.Robot):
            robots.check_start(assembly, name, entity)


def _add_carriers(assembly: Assembly) -> None:
    """A site that the scene ties something to becomes a link, welded there. The others cost nothing."""
    things = [assembly.scene.camera, *assembly.scene.entities.values()]
    wanted = {getattr(thing, "attach", None) for thing in things}
    wanted |= {pin.to for thing in things for pin in getattr(thing, "pins", ())}
    for name, site in assembly.named_frames().items():
        if name in wanted and site.is_offset:
            link = Link(0, position=site.position, orientation=site.orientation)
            assembly.carriers[name] = Part(link, entity=site.part.entity)
            site.part.children.append(assembly.carriers[name])


def _add_part(assembly: Assembly, part: Part) -> None:
    model = assembly.model
    part.index = model.add_link(part.link, part.driven)
    dofs = range(part.link.dof, len(model.dofs))
    for dof in dofs:
        model.dofs[dof] = replace(model.dofs[dof], **part.dof, **vars(part.motor))  # type: ignore[arg-type]
    assembly.q += list(part.start)
    assembly.qd += [0.0] * len(dofs) if part.start_speed is None else list(part.start_speed)


def _rigid_body(assembly: Assembly, name: str, body: entities.Rigid) -> Mechanism:
    collider = assembly.collider(body.shape, "entities", name, "shape")
    link = Link(0, Joint.WELD if body.attach else Joint.MOUNT if body.fixed else Joint.FREE)
    part = Part(link, name, driven=body.kinematic, colliders=[collider])
    if body.attach:
        link.position, link.orientation = np.array(body.position), np.array(body.orientation)
    else:
        part.start = np.array([*body.position, *body.orientation])
    if link.joint == Joint.FREE:
        part.start_speed = np.array([*body.velocity, *rotation(body.orientation).inv().apply(body.angular_velocity)])
    if not isinstance(solid := collider.geometry, Plane):
        link.by_density = float(not body.mass)
        link.mass = body.mass or (body.density or 1000.0) * solid.volume()
        link.center, link.inertia = collider.position + solid.center_of_mass(), link.mass * solid.unit_inertia()
    return Mechanism([part], parts=[part])
