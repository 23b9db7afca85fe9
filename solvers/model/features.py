"""What a kernel is specialised on, and where it keeps things. Scenes with equal features share their kernels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pliant.materials import Material
from pliant.solvers.model.hulls import Sizes
from pliant.solvers.model.layout import Constants, Layout
from pliant.solvers.model.records import CHUNK, TILE, Domain, Form, Joint, Model, Surface

PARTICLE = Layout(x=(3,), v=(3,), C=(3, 3), F=(3, 3), history=(), active=())
GRID_MARGIN = 1  # nodes below the domain's origin
MAX_BIRTHS = 4096  # particles from one emitter in one substep
MAX_SUBSTEPS = 10_000
LINK_SUMS = 27  # the impulse on a link (6 numbers), then the packed inertia of the nodes that it touches (21)
UNROLLED_DOFS = 12  # a system this small fits in registers


@dataclass(frozen=True)
class Optimisations:
    """Switches that exist so that a benchmark can measure what each buys."""

    fuse_svd: bool = True
    skip_svd: bool = True
    dirty_list: bool = True


@dataclass(frozen=True)
class Features:
    double: bool
    optimisations: Optimisations
    automatic_substeps: bool
    links: int
    dofs: int
    coordinates: int
    depth: int
    dof_pairs: int
    couplings: int
    joints: frozenset[Joint]
    movable: bool
    dry_friction: bool
    shapes: int
    forms: frozenset[Form]
    surfaces: frozenset[Surface]
    thin_walls: bool
    contact: Sizes
    owners: int
    laws: tuple[type[Material], ...]
    bodies: int
    fields: int
    emitters: int
    muscles: int

    @property
    def epsilon(self) -> float:
        return float(np.finfo(np.float64 if self.double else np.float32).eps)

    @property
    def particles_come_and_go(self) -> bool:
        return self.emitters > 0 or Surface.SINK in self.surfaces

    @property
    def layers(self) -> int:
        """Copies of the grid: one for each velocity field, and another for what lies across a thin wall."""
        return self.fields * (2 if self.thin_walls else 1)

    @property
    def liquids(self) -> bool:
        return any(law.volume_only for law in self.laws)

    @property
    def node_sums(self) -> int:
        """Momentum and mass; and, to find where fields touch, the first moment of mass."""
        return 4 + 3 * (self.fields > 1)

    @cached_property
    def state(self) -> Layout:
        """What evolves, one row an environment. Tiles of particles follow it."""
        return Layout(
            steps=(),
            failure=(),
            starved=(self.emitters,),  # next to failure: the host reads both at once
            last_substep=(),  # [s] F lags x by this long, until the next scatter updates it
            q=(self.coordinates,),
            qd=(self.dofs,),
            offset=(self.dofs,),  # within a step: how far the joints are from q
            reaction=(self.links, 6),  # contact force and torque, averaged over the last step
            used=(self.bodies,),  # slots that have ever held a particle
            freed=(self.bodies,),  # those of them that are empty again
            owed=(self.emitters,),  # the fraction of a particle that is due
            emitted=(self.emitters,),  # modulo the pattern's length
            cursor=(self.emitters,),
        )

    @property
    def particles_start(self) -> int:
        return -(-self.state.size // TILE) * TILE

    @cached_property
    def settings(self) -> Layout:
        """What users set, one row an environment. Those before `gravity` are controls, which a reset restores."""
        return Layout(
            mode=(self.dofs,),
            command=(self.dofs,),
            activation=(self.muscles,),
            emitting=(self.emitters,),
            nozzle_position=(self.emitters, 3),
            nozzle_direction=(self.emitters, 3),
            nozzle_speed=(self.emitters,),
            gravity=(3,),
            kp=(self.dofs,),
            kv=(self.dofs,),
            force_range=(self.dofs, 2),
            friction=(self.owners,),
            material=(self.bodies, max((len(law.parameters()) for law in self.laws), default=0)),
        )

    @cached_property
    def scratch(self) -> Layout:
        """Reals that one phase leaves for another. Six-vectors are linear then angular, about the link's origin."""
        links, dofs, shapes = self.links, self.dofs, self.shapes
        return Layout(
            local_pose=(links, 7),
            pose=(links, 7),
            jacobian=(links, dofs, 6),
            inertia=(links, 21),
            link_bias=(links, 6),
            mass_matrix=(dofs, dofs),
            bias=(dofs,),
            system=(dofs, dofs),
            impulse=(dofs,),
            motor=(dofs, 4),
            stops=(dofs, 4),
            gears=(self.couplings, 3),
            hessian=(dofs, dofs),
            inverse=(dofs, dofs),
            residual=(dofs,),
            direction=(dofs,),
            solution=(dofs,),
            change=(dofs,),
            shape_frame=(shapes, 4, 3),
            shape_motion=(shapes, 3, 3),
            shape_bounds=(shapes, 2, 3),
            shape_kick=(shapes, 6),
            link_sums=(links, LINK_SUMS),
            mass_unit=(self.fields + 1,),
            **self.contact.scratch(),
        )

    @cached_property
    def plan(self) -> Layout:
        """Integers that one phase leaves for another."""
        return Layout(
            substeps=(),
            stiff_substeps=(),
            stragglers=(),  # particles that missed their window in this step, summed over its substeps
            sunk=(self.bodies,),
            born_count=(self.emitters,),
            next_cursor=(self.emitters,),
            born=(self.emitters, MAX_BIRTHS),
            **self.contact.plan(),
        )


@dataclass
class World:
    """Sizes that kernels read as they run, so that changing them compiles nothing."""

    dt: float
    substeps: int
    lower: np.ndarray
    upper: np.ndarray
    origin: np.ndarray
    cell_size: float
    nodes: np.ndarray
    chunks: int
    particle_slots: int
    state_size: int
    dirty_capacity: int
    stencil_width: int = 3

    def exact(self) -> "World":
        """With integers that cannot overflow, for sizes that are yet to be checked."""
        return replace(self, nodes=self.nodes.astype(object))


def describe(model: Model, double: bool, optimisations: Optimisations) -> tuple[Features, World, Constants]:
    """Sorts a model into what is compiled in and what is read at run time."""
    chains = [model.chain(link) for link in range(len(model.links))]
    pairs = [(i, j) for i, dof in enumerate(model.dofs) for j in chains[dof.link] if j <= i]
    features = Features(
        double=double,
        optimisations=optimisations,
        automatic_substeps=model.substeps is None,
        links=len(model.links),
        dofs=len(model.dofs),
        coordinates=model.coordinates,
        depth=max(map(len, chains)),
        dof_pairs=len(pairs),
        couplings=len(model.couplings),
        joints=frozenset(Joint(link.joint) for link in model.links),
        movable=any(link.movable for link in model.links),
        dry_friction=any(dof.friction > 0 for dof in model.dofs),
        shapes=len(model.shapes),
        forms=frozenset(Form(shape.form) for shape in model.shapes),
        surfaces=frozenset(Surface(shape.surface) for shape in model.shapes),
        thin_walls=any(shape.wall > 0 for shape in model.shapes),
        contact=model.contact.sizes,
        owners=model.owners,
        laws=tuple(model.laws),
        bodies=len(model.bodies),
        fields=max((body.field + 1 for body in model.bodies), default=0),
        emitters=len(model.emitters),
        muscles=len(model.muscles),
    )
    chunks = [(b, start) for b, body in enumerate(model.bodies) for start in range(0, body.capacity, CHUNK)]
    world = _world(model, features, len(chunks))
    records = {name: getattr(model, name) for name in ("links", "dofs", "couplings", "shapes", "bodies", "emitters")}
    records["hulls"] = model.contact.hulls
    arrays = {
        **model.contact.arrays(),
        "chains": np.array([chain + [0] * (features.depth - len(chain)) for chain in chains], dtype=int),
        "dof_pairs": np.array(pairs, dtype=int),
        "chunks": np.array(chunks, dtype=int),
        "first_chunk": np.cumsum([0, *(-(-body.capacity // CHUNK) for body in model.bodies)]),
        "muscle_of": _by_particle(model, model.muscle_of),
        "pin_of": _by_particle(model, model.pin_of),
        "field_friction": np.array([_field_friction(model, field) for field in range(features.fields)], dtype=float),
        "voxels": np.concatenate([np.zeros(0), *(voxels.ravel() for voxels in model.voxels)]),
    }
    return features, world, Constants(records | {"muscles": model.muscles, "world": [world]}, arrays)


def grid_nodes(domain: Domain) -> np.ndarray:
    """Nodes along each axis: enough for the stencil of a particle on any face."""
    cells = (domain.upper - domain.origin) / domain.cell_size
    nodes: np.ndarray = np.floor(cells + GRID_MARGIN - 0.499).astype(np.int64) + 3
    return nodes


def _world(model: Model, features: Features, chunks: int) -> World:
    domain, slots = model.domain or Domain(np.zeros(3), np.zeros(3), 1.0, np.zeros(3)), model.particle_slots
    box = domain.lower, domain.upper, domain.origin, domain.cell_size, grid_nodes(domain)
    state_size = features.particles_start + slots * PARTICLE.size
    world = World(model.dt, model.substeps or 0, *box, chunks, slots, state_size, 0)
    world.dirty_capacity = min(world.exact().nodes.prod() * features.layers, 27 * slots)
    return world


def _field_friction(model: Model, field: int) -> float:
    return min(body.friction for body in model.bodies if body.field == field)


def _by_particle(model: Model, by_body: dict[int, np.ndarray]) -> np.ndarray:
    values = np.full(model.particle_slots if by_body else 0, -1)
    for body, own in by_body.items():
        values[model.bodies[body].first :][: len(own)] = own
    return values
