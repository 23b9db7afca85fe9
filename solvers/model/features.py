"""What a kernel is specialised on: which kinds of thing a scene has, but not how many."""

from dataclasses import dataclass

import numpy as np

from pliant.materials.material import Law
from pliant.solvers.model.model import Model
from pliant.solvers.model.records import BY_SHAPE, Form, Joint, Surface
from pliant.solvers.model.row_records import Dynamics, Measure, Wrap

_MOST_UNROLLED = 12  # dofs; a system this small fits in registers
_SPARSE_FROM = 2**18, 32  # nodes of a dense grid with all its layers: in all, and for each particle


@dataclass(frozen=True)
class Features:
    """Scenes with equal features share their kernels.

    Attributes:
        unrolled_dofs: The one count that is compiled in, because a small robot's solve then stays in registers. It
            is 0 for larger ones, and with any free body, so that one more of those compiles nothing.
        movable: Whether forces move some link.
        several_fields: Whether soft bodies meet each other, each in a velocity field of its own.
        sparse: Whether the grid is in pages, as a dense one would be large and mostly empty.
        actuated, pushed: Whether the files' actuators, and external forces, are in use. Nearly every robot has the
            first, and every link may take the second, so both are false until a simulation asks for them.
        thin_walls: Whether any shape is one as the scene gives it, or has since been scaled to one.
        loops: Whether a `connect` or a `weld` closes one.
        measures: The kinds of row, if anything acts on one.
        sheets, cables, creases: Whether there is any cloth; any cable; and any cloth that is not flat at rest.
        inertial: Whether a sensor needs the joints' accelerations.
    """

    double: bool
    automatic_substeps: bool
    unrolled_dofs: int
    joints: frozenset[Joint]
    movable: bool
    couplings: bool
    dry_friction: bool
    rigid_contact: bool
    friction_by_shape: bool
    cylinders: bool
    facets: bool
    forms: frozenset[Form]
    surfaces: frozenset[Surface]
    thin_walls: bool
    laws: tuple[Law, ...]
    several_fields: bool
    sparse: bool
    sleep: bool
    emitters: bool
    muscles: bool
    variants: bool
    actuated: bool
    pushed: bool
    restraints: bool
    loops: bool
    measures: frozenset[Measure]
    wraps: frozenset[Wrap]
    activations: bool
    muscle_actuators: bool
    touch: bool
    inertial: bool
    sheets: bool
    cables: bool
    creases: bool

    @classmethod
    def of(
        cls, model: Model, double: bool, actuated: bool = False, pushed: bool = False, thin: bool = False
    ) -> "Features":
        joints = frozenset(Joint(link.joint) for link in model.links)
        movable = any(link.movable for link in model.links)
        actuators = model.actuators if movable and (actuated or any(a.on for a in model.actuators)) else []
        restraints = movable and bool(model.restraints)
        rows, spans = (model.rows, model.spans) if actuators or restraints else ([], [])
        thin_walls = thin or any(shape.thin_scales[0] < 1 < shape.thin_scales[1] for shape in model.shapes)
        nodes = model.world.nodes.astype(object).prod() * len({body.field for body in model.bodies}) * (1 + thin_walls)
        return cls(
            double=double,
            automatic_substeps=not model.world.substeps,
            unrolled_dofs=len(model.dofs) * (len(model.dofs) <= _MOST_UNROLLED and Joint.FREE not in joints),
            joints=joints,
            movable=movable,
            couplings=bool(model.couplings),
            dry_friction=any(dof.friction > 0 for dof in model.dofs),
            rigid_contact=bool(model.contact.pairs),
            friction_by_shape=any(owner.friction == BY_SHAPE for owner in model.owners),
            facets=any(hull.facets for hull in model.hulls),
            cylinders=any(hull.form == Form.CYLINDER for hull in model.hulls),
            forms=frozenset(Form(shape.form) for shape in model.shapes),
            surfaces=frozenset(Surface(shape.surface) for shape in model.shapes),
            thin_walls=thin_walls,
            laws=tuple(model.laws),
            several_fields=any(body.field for body in model.bodies),
            sparse=nodes > max(_SPARSE_FROM[0], _SPARSE_FROM[1] * model.likely_particles),
            sleep=any(body.sleeps for body in model.bodies),
            emitters=bool(model.emitters),
            muscles=bool(model.muscles),
            variants=bool(model.variants),
            actuated=bool(actuators),
            pushed=pushed and movable,
            restraints=restraints,
            loops=restraints and any(rows[r.row].kind == Measure.OFFSET for r in model.restraints),
            measures=frozenset(Measure(row.kind) for row in rows),
            wraps=frozenset(Wrap(span.wrap) for span in spans) - {Wrap.NONE},
            activations=any(a.dynamics != Dynamics.NONE for a in actuators),
            muscle_actuators=any(a.muscle_gain or a.muscle_bias or a.dynamics == Dynamics.MUSCLE for a in actuators),
            touch=bool(model.pads),
            inertial=bool(model.gauges),
            sheets=any(not piece.radius for piece in model.pieces),
            cables=any(piece.radius for piece in model.pieces),
            creases=bool(np.any(model.cloth.arrays.get("crease", 0))),
        )

    @property
    def fixed_counts(self) -> dict[str, int]:
        """Those that kernels need not look up."""
        counts = {"dofs": self.unrolled_dofs} if self.unrolled_dofs else {}
        counts |= {} if self.dofs else {"dofs": 0, "chain_entries": 0}
        counts |= {} if self.links else {"links": 1}
        return counts | ({} if self.several_fields else {"fields": 1})

    @property
    def epsilon(self) -> float:
        return float(np.finfo(np.float64 if self.double else np.float32).eps)

    @property
    def soft(self) -> bool:
        return bool(self.laws)

    @property
    def cloth(self) -> bool:
        """Cables count."""
        return self.sheets or self.cables

    @property
    def deformable(self) -> bool:
        return self.soft or self.cloth

    @property
    def links(self) -> bool:
        """Whether there is any but the world."""
        return self.joints != {Joint.WELD}

    @property
    def dofs(self) -> bool:
        return any(joint.dofs for joint in self.joints)

    @property
    def sides(self) -> int:
        """The layers of the grid that each velocity field has."""
        return 2 if self.thin_walls else 1

    @property
    def pages_by_field(self) -> bool:
        """Whether each velocity field has its own pages of a sparse grid."""
        return self.several_fields and not self.liquids

    @property
    def obstacles(self) -> bool:
        """Whether soft material can meet more than the domain's walls."""
        return self.links or Surface.SINK in self.surfaces

    @property
    def particles_come_and_go(self) -> bool:
        return self.emitters or self.variants or Surface.SINK in self.surfaces

    @property
    def liquids(self) -> bool:
        """Whether there is a pressure to solve for."""
        return any(law.kind.is_projected() for law in self.laws)

    @property
    def solids(self) -> bool:
        """Whether some material is no liquid. Grains count."""
        return not all(law.kind.volume_only for law in self.laws)

    @property
    def grains(self) -> bool:
        return any(law.kind.granular for law in self.laws)

    @property
    def grains_stick(self) -> bool:
        return self.grains and Surface.STICKY in self.surfaces

    @property
    def flip(self) -> bool:
        return self.grains or any(law.kind.flip for law in self.laws)

    @property
    def soft_in_liquid(self) -> bool:
        return self.liquids and not all(law.kind.is_projected() for law in self.laws)
