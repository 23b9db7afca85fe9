"""Every array that kernels read or write, and its shape. Six-vectors are linear then angular."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from pliant.materials.material import Law
from pliant.solvers.model.cloth_tables import CLOTH_COUNTS, cloth_layouts
from pliant.solvers.model.columns import Column, Role, columns
from pliant.solvers.model.features import Features
from pliant.solvers.model.layout import Layout, Shape
from pliant.solvers.model.records import MAX_BIRTHS, POINTS, RECORDS, World

LINK_SUMS = 27  # the impulse on a link (6 numbers), then the packed inertia of the nodes that it touches (21)
REDUCTION_LANES = 32
GPU_LANES = 256  # of a team, in a scene with anything deformable
CLOTH_LANES = 512  # where cloth is most of the work; one such team fills a multiprocessor

COUNTS = (
    *RECORDS,
    "coordinates",
    "chain_entries",  # pairs of a link and a dof that moves it
    "dof_pairs",  # entries of the mass matrix's lower triangle that are not always 0
    "groups",  # of dofs: see `groups`
    "hull_pairs",  # that may ever touch
    "contacts",  # of those, the most that touch at once
    "candidates",  # as many; what only the search for contacts uses lies apart
    "loads",  # as many as links; their external forces lie apart, as few scenes read them
    "taxels",
    "sensor_memory",
    "fields",
    "chunks",
    "particle_slots",
    "touch_slots",  # as many; what few particles use lies apart
    "dirty_capacity",
    "blocks",  # of a sparse grid, for each field that has its own pages
    "pages",
    "columns",  # of blocks, in which material sleeps or is awake
    "cell_capacity",  # of a liquid's cells
    "body_bits",  # that it takes to name a body
    "shape_bits",
    "particles_start",  # in a row of the state
    "cloth_values",  # numbers in a row of each
    "cloth_notes",
    "state_size",
    *CLOTH_COUNTS,
)
# Long arrays of the model, and whether they hold reals.
ARRAYS = {
    **dict.fromkeys(("chains", "dof_pairs", "chunks", "first_chunk", "muscle_of", "pin_of"), False),
    **dict.fromkeys(("group_starts", "group_of_dof", "group_of_link", "hull_shortlists"), False),
    **{"field_body": False, "field_is_liquid": False, "field_flows": False, "field_friction": True, "voxels": True},
    **{"hull_points": True, "hull_planes": True, "hull_faces": False, "hull_pairs": False, "hull_pair_friction": True},
    **{"facet_rings": False, "facet_boxes": True, "row_dofs": False, "row_coefficients": True},
    **{"cloth_integers": False, "cloth_reals": True},
}
MODEL_COLUMNS: dict[str, tuple[str, Column]] = {
    f"{kind}.{column.name}": (kind, column)
    for kind, record in ({"world": World} | RECORDS).items()
    for column in columns(record)
}

# What evolves. Tiles of particles follow it.
_STATE: dict[str, Shape] = {
    "steps": (),
    "failure": (),
    "last_substep": (),  # [s] F lags x by this long, until the next P2G updates it
    "q": ("coordinates",),
    "qd": ("dofs",),
    "offset": ("dofs",),  # within a step: how far the joints are from q
    "reaction": ("links", 6),  # contact force and torque, averaged over the last step
    "used": ("bodies",),  # slots that have ever held a particle
    "freed": ("bodies",),  # those of them that are empty again
    "starved": ("emitters",),
    "owed": ("emitters",),  # the fraction of a particle that is due
    "emitted": ("emitters",),  # modulo the pattern's length
    "cursor": ("emitters",),
    "act": ("actuators",),  # activation
    "actuator_force": ("actuators",),  # in the last substep, before the gear
    "touch": ("taxels", 3),  # the force in its pad's axes, averaged over the last step
    "sensor_memory": ("sensor_memory",),
}
# Reals that one phase leaves for another. All is in the world's axes, and a link's six-vectors are about its origin.
_SCRATCH: dict[str, Shape] = {
    "shape_frame": ("shapes", 4, 3),  # its rotation, then its centre
    "shape_motion": ("shapes", 3, 3),  # its link's origin and twist
    "shape_bounds": ("shapes", 2, 3),
    "shape_kick": ("shapes", 6),  # its link's change of twist in this substep
    "local_pose": ("links", 7),
    "pose": ("links", 7),
    "jacobian": ("links", "dofs", 6),
    "inertia": ("links", 21),
    "link_bias": ("links", 6),
    "link_sums": ("links", LINK_SUMS),
    "mass_matrix": ("dofs", "dofs"),
    "bias": ("dofs",),
    "system": ("dofs", "dofs"),
    "impulse": ("dofs",),
    "motor": ("dofs", 4),
    "stops": ("dofs", 4),
    "hessian": ("dofs", "dofs"),  # a block for each island
    "unforced": ("dofs",),  # the part of the residual that is linear
    "work": ("dofs",),
    "residual": ("dofs",),
    "direction": ("dofs",),
    "change": ("dofs",),  # of the joints' velocity in this substep
    "gears": ("couplings", 3),
    "mass_unit": ("fields",),
    "link_mass_unit": (),
    "partial_results": (REDUCTION_LANES,),
    # Rigid contact. A pair's normal points from its first hull to its second.
    "hull_frame": ("hulls", 4, 3),
    "hull_twist": ("hulls", 6),  # about its centre
    "found_nearest": ("candidates", 3, 3),  # the normal, and the nearest point of each core
    "found_margin": ("candidates",),
    "contact_edges": ("candidates", 2, 3),  # of each hull: the edge that the normal is square to, or zero
    "contact_guides": ("candidates", POINTS, 2, 3),  # directions along which the point slides as the hulls move
    "contact_normal": ("contacts", 3),
    "contact_arm": ("contacts", POINTS, 3),  # from the second hull's centre to the point on its surface
    "contact_gap": ("contacts", POINTS),
    "contact_mass": ("contacts", POINTS),
    "contact_approach": ("contacts", POINTS),  # how much faster than it may, if the joints keep their velocity
    "contact_sliding": ("contacts", POINTS, 3),
    "contact_grip": ("contacts", POINTS),  # the most friction that it can give [N]
    "contact_relaxation": ("contacts", POINTS, 2),  # the grip's last error, and the part of it that was corrected
    "contact_load": ("contacts", 27),  # its wrench and packed damping, at the change being tried
    "contact_line": ("contacts", 2, 6),  # its twist at that change, and along the direction
    "contact_wrench": ("contacts", 6),  # in this substep
    # See `row_records`.
    "length": ("rows",),
    "row_mobility": ("rows",),
    "moment": ("rows", "dofs"),
    "restraint": ("restraints", 6),
    "curvature": ("restraints",),
    "servo": ("actuators", 4),
    "drive_range": ("drives", 2),
}
# Integers that one phase leaves for another.
_PLAN: dict[str, Shape] = {
    "substeps": (),
    "stiff_substeps": (),
    "stragglers": (),  # particles that missed their window in this step, summed over its substeps
    "pages_needed": (),  # by a sparse grid, in any substep so far
    "found": (),
    "found_pair": ("contacts",),  # in the order of arrival; the rest is in the order of the pairs
    "found_facets": ("contacts", 2),
    "contact_pair": ("contacts",),
    "contact_links": ("contacts", 2),
    "contact_points": ("contacts",),
    "contact_face": ("contacts",),  # which hull's face gives the normal: 0 or 1, or -1 for neither
    "contact_kind": ("contacts", POINTS),
    # See `rigid.islands`.
    "group_root": ("groups",),
    "group_reach": ("groups",),  # the first group that it touches, or itself
    "group_place": ("groups",),  # of its first dof, in its island
    "island": ("groups", 4),
    "island_place": ("dofs",),
    "island_dof": ("dofs",),  # this and the next two list one island after another
    "island_reach": ("dofs",),
    "island_slot": ("contacts",),
    "sunk": ("bodies",),
    "born_count": ("emitters",),
    "next_cursor": ("emitters",),
    "born": ("emitters", MAX_BIRTHS),
}
# Only scenes with such sensors have these. See `solvers.sensors`.
_TOUCH_SCRATCH: dict[str, Shape] = {
    "pad_frame": ("pads", 4, 3),
    "contact_force": ("contacts", POINTS, 3),  # on the second hull, averaged over the step
}
_INERTIAL_STATE: dict[str, Shape] = {
    "qdd": ("dofs",),  # averaged over the last step
    "last_qd": ("dofs",),
    "step_q": ("coordinates",),  # at which that step found its Jacobians
    "has_stepped": (),
    "pull": ("restraints",),  # the force along its row, averaged likewise
}
_INERTIAL_SCRATCH: dict[str, Shape] = {"gauge_readings": ("gauges", 9)}  # an acceleration, a force and a torque
# Only scenes with liquid or cloth have these. See `rigid.mobility`.
_MOBILITY_SCRATCH: dict[str, Shape] = {"mobility": ("dofs", "dofs"), "trial_change": ("dofs",)}
# Only scenes with cloth or cables have these.
_CLOTH_SCRATCH: dict[str, Shape] = {
    "cloth_wrench": ("links", 6),  # the impulse of its contacts in this substep
    "cloth_impulse": ("dofs",),
    "cloth_change": ("dofs",),  # `change`, as its solve left it
    "cloth_pull": ("dofs",),  # see `cloth.links`
    "cloth_origin": ("dofs",),
    "cloth_inertia": ("dofs", "dofs"),
    "cloth_trial_wrench": ("links", 6),
    # See `cloth.conjugate_gradients`.
    **{f"cloth_{name}": () for name in ("size", "first_size", "enough", "ample", "noise", "target", "forced")},
    **{f"cloth_{name}": () for name in ("hat_size", "slope", "curvature")},
}
_CLOTH_PLAN: dict[str, Shape] = {
    "cloth_found": (),  # contacts
    "cloth_moving": (),  # those of them with a link that forces move
    "cloth_coupled": (),  # and those that a round's matrix does not hold in a vertex's block
    "cloth_coupled_vertices": (),  # that those have
    "cloth_touched": (),
    "cloth_paired": (),
    "cloth_searching": (),  # edges
    "cloth_unsettled": (),  # whether the last round went far from where it was linearised
    "cloth_goes_on": (),
    "cloth_shifts": (),  # whether a round moves the pieces as rigid bodies
    "cloth_jammed": (),  # see `cloth.solve`
}
# Only scenes with liquid have these.
_LIQUID_SCRATCH: dict[str, Shape] = {
    "liquid_wrench": ("links", 6),  # the impulse of its stresses in this substep
    "held_wrench": ("links", 6),  # the same within the solve, whose adjoint reads it
    "held_kick": ("shapes", 6),
    "liquid_impulse": ("dofs",),
    "trial_wrench": ("links", 6),
    "trial_kick": ("shapes", 6),
    "solver_size": (),  # of the residual
    "solver_target": (),
    "solver_step": (2,),  # along the direction; and the part of the last direction in that
}
_LIQUID_PLAN: dict[str, Shape] = {
    "cells": (),
    "viscous": (),  # whether any viscosity is implicit
    "capillary": (),  # whether there is any surface tension
    "liquid_rounds": (),
    "liquid_goes_on": (),
    "solver_steps": (),  # in this round
    "solver_may_step": (),
    "solver_goes_on": (),
    "solver_peaks": (2,),
}
# Integers that go with a grid.
_NOTES: dict[str, Shape] = {
    "dirty_count": (),
    "dirty": ("dirty_capacity",),
    "nearest": ("particle_slots",),  # a shape that the particle may run into, or -1
    "touch_count": ("particle_slots",),  # of the walls that a solid's particle touches: see `coupling.springs`
    "touches": ("touch_slots", 3),
    "across": ("particle_slots",),  # a bit for each node of its stencil that lies beyond a thin wall
    "window": ("chunks", 8),  # of the span that begins there: its corner, extent and sides, and how many chunks it has
}
# Only a sparse grid has these. See `grid.pages`.
_SPARSE_NOTES: dict[str, Shape] = {"pages_used": (), "block_of_page": ("pages",), "page_of_block": ("blocks",)}
# Only scenes whose material may sleep have these. See `mpm.sleep`.
_SLEEP_STATE: dict[str, Shape] = {"skipping": ()}  # within a step: whether the first substep is over
_SLEEP_PLAN: dict[str, Shape] = {"alertness": ("chunks",)}
_SLEEP_NOTES: dict[str, Shape] = {"stirred": ("columns",), "alertness": ("columns",)}


@dataclass(frozen=True)
class Layouts:
    """The first five have a row for each environment or grid. The model's constants are `integers` and `reals`."""

    state: Layout
    settings: Layout
    scratch: Layout
    plan: Layout
    notes: Layout
    integers: Layout
    reals: Layout


@cache
def layouts(features: Features) -> Layouts:
    def layout(name: str, shapes: dict[str, Shape]) -> Layout:
        fixed: dict[int | str, int] = dict(features.fixed_counts.items())
        return Layout(name, {array: tuple(fixed.get(n, n) for n in shape) for array, shape in shapes.items()})

    settings, integers, reals = dict[str, Shape](), dict[str, Shape](), dict[str, Shape]()
    for name, (kind, column) in MODEL_COLUMNS.items():
        if column.role is Role.CONSTANT:  # record k of every kind shares row k, so that no start is looked up
            (reals if column.is_real else integers)[name] = (*["records"] * (kind != "world"), *column.shape)
        else:
            settings[name] = (*[kind] * (kind != "world"), *column.shape)
    settings["bodies.parameters"] = ("bodies", max((len(law.kind.parameters()) for law in features.laws), default=0))
    settings["links.external"] = ("loads", 6)
    needed = {"across": features.thin_walls, "touch_count": features.solids, "touches": features.solids}
    notes = {name: shape for name, shape in _NOTES.items() if needed.get(name, True)}
    notes |= _SPARSE_NOTES if features.sparse else {}
    scratch, plan = (_SCRATCH | _LIQUID_SCRATCH, _LIQUID_PLAN | _PLAN) if features.liquids else (_SCRATCH, _PLAN)
    state = _STATE | ({"loop_time": ()} if features.loops else {})  # within a step: see `rigid.rows.loops`
    state |= _INERTIAL_STATE if features.inertial else {}
    scratch = scratch | (_TOUCH_SCRATCH if features.touch else {}) | (_INERTIAL_SCRATCH if features.inertial else {})
    scratch |= _MOBILITY_SCRATCH if features.liquids or features.cloth else {}
    scratch, plan = (scratch | _CLOTH_SCRATCH, plan | _CLOTH_PLAN) if features.cloth else (scratch, plan)
    if features.sleep:
        state, plan, notes = state | _SLEEP_STATE, plan | _SLEEP_PLAN, notes | _SLEEP_NOTES
    named = {"state": state, "settings": settings, "scratch": scratch, "plan": plan, "notes": notes}
    rows = [layout(name, shapes) for name, shapes in named.items()]
    sizes = [*COUNTS, *(name for row in (*rows, layout("fast", scratch)) for name in row.size_names)]
    sizes += cloth_layouts(features).start_names if features.cloth else []
    header: dict[str, Shape] = dict.fromkeys([*sizes, *(f"start of {name}" for name in ARRAYS)], ())
    return Layouts(*rows, Layout("integers", header | integers), Layout("reals", reals))  # type: ignore[call-arg]


def particle_fields(features: Features, law: Law | None = None) -> dict[str, Any]:
    """What a particle carries, and the value that each field starts from. Without a law: what all carry.

    Transfers need x [m], v [m/s] and APIC's affine velocity C [1/s]. Emitters and sinks need to know which are active.
    See `coupling.springs` for `_spring`, `mpm.flip` for `_residual`, `particles.grains` for `_looseness` and
    `_flowing`, `mpm.sleep` for `_rest` and `_asleep`, and `cloth.particles` for `_pushed` and `_drawn`. A law's own
    fields have no underscore.
    """
    fields: dict[str, Any] = {"x": np.zeros(3), "v": np.zeros(3), "C": np.zeros((3, 3))}
    fields |= {"active": 1.0} if features.particles_come_and_go else {}
    fields |= {"_spring": np.zeros(4)} if features.solids else {}
    fields |= {"_residual": np.zeros(3)} if features.flip else {}
    fields |= {"_looseness": 0.0} if features.grains else {}
    fields |= {"_rest": np.zeros(4), "_asleep": 0.0} if features.sleep else {}
    fields |= {"_pushed": np.zeros(3), "_drawn": np.zeros(3)} if features.cloth else {}
    if law:  # after what all carry, whose places are then the same for every law
        fields |= law.kind.particle_fields() | ({"_flowing": 0.0} if law.kind.granular else {})
    return fields


@cache
def particle_layout(features: Features, law: Law | None = None) -> Layout:
    return Layout("particle", {name: np.shape(start) for name, start in particle_fields(features, law).items()})
