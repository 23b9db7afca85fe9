"""Every law and schedule against the oracle, in free space; and contact against the laws of mechanics.

There are two scenes, so that few kernels compile: solids, which have a velocity field each, and flowing materials,
which share one. Their bodies lie too far apart to meet.
"""

import functools

import numpy as np
import oracle
import pytest
import torch
from scenery import G, box, momentum, rigid, scene, series, slow, soft
from scipy.spatial.transform import Rotation

from pliant.materials import Liquid, registry
from pliant.solvers.runtime.device import runtime

SCHEDULES = ["per_environment", "chunked"]
# Float64 holds the first more tightly, and most other tests run it in float32.
ONLY_IF_SLOW = "per_environment" if runtime().precision == "f32" else None
DT, SUBSTEPS, CELL, STEPS = 2e-3, 5, 0.01, 10
HEIGHT = 0.1  # of the ceiling, which is slippery, and the depth of the bottom, which is sticky
TURN = Rotation.from_rotvec([0.1, -0.06, 0.08])


def row(*values):
    return slow(*values) if ONLY_IF_SLOW in values else pytest.param(*values)


def solid(law, youngs_modulus, poisson_ratio, density, **more):
    return {"type": law, "youngs_modulus": youngs_modulus, "poisson_ratio": poisson_ratio, "density": density, **more}


class ExplicitLiquid(Liquid):
    """A stress of its own keeps a liquid out of the pressure's solve, which the oracle lacks."""

    def stress(self, deformation):
        return super().stress(deformation)


GROUPS = [  # they leave a slice of the body passive
    {"lower": [-1, -1, -1], "upper": [-0.005, 1, 1]},
    {"lower": [0, -1, -1], "upper": [1, 1, 1], "fibre": [0.6, 0, -0.8]},
]
SAND = {"elastic", "sliding", "apart", "closing", "closed"}
# Each body's material, and the branches of its law that it must reach.
BODIES = {
    "solids": {
        "corotated": (solid("corotated", 1e3, 0.15, 1100), {"crushed", "squeezed", "swollen"}),
        "neo_hookean": (solid("neo_hookean", 3e3, 0.35, 900, damping=1), {"squeezed", "swollen"}),
        "muscle": (
            solid("muscle", 1e4, 0.25, 1050, active_stress=3e3, fibre=[0, 0.8, 0.6], groups=GROUPS),
            {"pulling", "pushing", "passive"},
        ),
        "von_mises": (
            solid("von_mises", 4e4, 0.3, 1200, yield_stress=1500, hardening=6e3, damping=0.5),
            {"elastic", "flowing", "unloaded"},
        ),
    },
    "flowing": {
        "liquid": ({"type": "liquid", "bulk_modulus": 2e3, "viscosity": 1, "density": 950}, {"squeezed", "swollen"}),
        "sand": (solid("sand", 5e4, 0.3, 1500, friction_angle_deg=35, cohesion=0), SAND),
        "soil": (solid("sand", 4e4, 0.2, 1700, friction_angle_deg=25, cohesion=150), SAND | {"in_tension"}),
        "snow": (
            solid("snow", 4e3, 0.2, 450, critical_compression=0.04, critical_stretch=0.01)
            | {"hardening": 14, "max_stiffening": 2.5},
            {"elastic", "packing", "tearing", "softened", "hardened", "capped"},
        ),
    },
}
# The bars are longer than a window of the grid, so some of their particles go straight to the grid.
BARS = {"neo_hookean", "liquid"}
# Velocity gradients [1/s], one for each environment: a crush, a pull, and a spread that later loses volume.
RATES = np.array(
    [
        [[-45, 12, 0], [-6, -55, 9], [14, 0, -65]],
        [[30, -15, 5], [10, 18, 0], [0, 12, 24]],
        [[48, 6, 0], [0, 40, -5], [4, 0, -75]],
    ]
)
ACTIVATIONS = np.array([[0.8, -0.5], [-0.3, 1], [0.4, 0.6]])


def centre(kind, name):
    return np.array([0.0013, 0.1 * list(BODIES[kind]).index(name) + 0.0021, 0.0007])


@functools.cache
def built(kind, schedule):
    entities = {"floor": rigid({"type": "plane"}, [0, 0, -1], fixed=True)}
    for name, (material, _) in BODIES[kind].items():
        material = ExplicitLiquid(**material) if name == "liquid" else material
        shape = box(0.14, 0.015, 0.015) if name in BARS else box(0.03, 0.025, 0.02)
        entities[name] = soft(
            shape, centre(kind, name).tolist(), material, orientation=np.roll(TURN.as_quat(), 1).tolist()
        )
    walls = {"default": "slip", "z-": "sticky"}
    sim = scene(entities, (-0.15, -0.1, -HEIGHT), (0.15, 0.4, HEIGHT), CELL, walls, dt=DT, substeps=SUBSTEPS)
    sim = sim.build(len(RATES), schedule=schedule)
    assert sim.info()["schedule"] == schedule
    return sim, sim.save()


def fresh(kind, schedule):
    sim, start = built(kind, schedule)
    sim.restore(start)
    return sim


def numbers(tensor):
    return tensor.double().cpu().numpy()


def muscle_fibres(material, offsets, activations):
    local = TURN.inv().apply(offsets)
    fibres, activation = np.zeros_like(local), np.zeros(len(local))
    for group, value in zip(material["groups"], activations, strict=True):
        inside = ((local >= group["lower"]) & (local <= group["upper"])).all(1)
        fibres[inside], activation[inside] = TURN.apply(group.get("fibre", material["fibre"])), value
    return fibres, activation


@functools.cache
def deformed(kind, schedule):
    """By body: the largest errors of position, velocity and stress in any step, and the branches that it reached."""
    sim, twins = fresh(kind, schedule), {}
    for name, (material, _) in BODIES[kind].items():
        x = numbers(sim[name].positions)
        offsets = x - centre(kind, name)
        sim[name].set_velocities(np.sin(50 * offsets) / 50 @ oracle.transposed(RATES) + [0.1, -0.2, 0.15])
        v, C = numbers(sim[name].velocities), numbers(sim.save().arrays[f"particles/{name}/C"])
        fibres = [()] * sim.n_envs
        if name == "muscle":
            sim[name].set_activation(ACTIVATIONS)
            fibres = [muscle_fibres(material, offsets[0], row) for row in ACTIVATIONS]
        flip = kind == "flowing" or name in ("neo_hookean", "muscle")
        twins[name] = [oracle.Body(material, flip, x[e], v[e], C[e], *fibres[e]) for e in range(sim.n_envs)]
    errors = {name: [] for name in twins}
    for _ in range(STEPS):
        sim.step()
        for name in twins:
            found = [numbers(getattr(sim[name], key)) for key in ("positions", "velocities", "stress")]
            for env, twin in enumerate(twins[name]):
                for _ in range(SUBSTEPS):
                    twin.substep(DT / SUBSTEPS, CELL, [0, 0, -G])
                expected = twin.x, twin.v, twin.cauchy_stress
                errors[name].append([np.abs(a[env] - b).max() for a, b in zip(found, expected, strict=True)])
    return {name: (np.max(errors[name], 0), set().union(*(twin.reached for twin in twins[name]))) for name in twins}


@pytest.fixture
def double(request):
    return request.config.getoption("--precision") == "f64"


def test_the_oracle_and_the_scenes_have_every_law():
    used = {material["type"] for bodies in BODIES.values() for material, _ in bodies.values()}
    assert used == set(oracle.LAWS) == set(registry)


@pytest.mark.both_precisions
@pytest.mark.parametrize("schedule", [row(name) for name in SCHEDULES])
@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in BODIES for name in BODIES[kind]])
def test_a_law_agrees_with_the_oracle(kind, name, schedule, double, device):
    errors, reached = deformed(kind, schedule)[name]
    print("{:.1e} m, {:.1e} m/s, {:.1e} Pa".format(*errors))
    assert not BODIES[kind][name][1] - reached
    if device == "cpu" and schedule == "per_environment":
        assert (errors < ((2e-14, 1e-12, 2e-8) if double else (4e-6, 6e-5, 2))).all()
    else:  # threads share the grid, whose sums are then in fixed point
        assert (errors < ((1e-11, 1e-9, 1e-5) if double else (4e-5, 4e-3, 60))).all()


each_scene = pytest.mark.parametrize(("kind", "schedule"), [row(kind, name) for kind in BODIES for name in SCHEDULES])
FRICTIONS = [0, 0.1, 2]


def lay(sim, kind, height, side=1):
    """Moves each body so that its lowest particle, or with `side=-1` its highest, is at `height`."""
    for name in BODIES[kind]:
        x = sim[name].positions
        x[..., 2] += height - side * (side * x[..., 2]).min()
        sim[name].set_positions(x)


def momenta(sim, kind):
    """Shape (bodies, E, 3)."""
    return torch.stack([momentum(sim[name]) for name in BODIES[kind]]).cpu()


def heights(sim, kind):
    return torch.cat([sim[name].positions[..., 2] for name in BODIES[kind]], 1).cpu()


@functools.cache
def landing(kind, schedule):
    """The bodies glance off a floor at z = 0 with each of `FRICTIONS`. Each series has the step as its first axis."""
    sim = fresh(kind, schedule)
    lay(sim, kind, 1.5 * CELL)
    sim["floor"].set_pose([0, 0, 0])
    sim["floor"].set_friction(FRICTIONS)
    for name in BODIES[kind]:
        sim[name].set_velocities([0.8, 0.3, -0.6])
    seen = {"momenta": [momenta(sim, kind)], "gap": [heights(sim, kind).amin(1)], "force": []}
    for _ in range(25):
        sim.step()
        seen["momenta"].append(momenta(sim, kind))
        seen["gap"].append(heights(sim, kind).amin(1))
        seen["force"].append(sim["floor"].contact_force().double().cpu())
    return {key: torch.stack(values) for key, values in seen.items()} | {
        "mass": sum(sim[name].masses[0].double().sum().item() for name in BODIES[kind]),
        "positions": torch.cat([sim[name].positions for name in BODIES[kind]], 1),
    }


@pytest.mark.both_precisions
@each_scene
def test_a_floor_reads_the_momentum_that_it_takes(kind, schedule, double):
    run = landing(kind, schedule)
    lost = run["mass"] * DT * torch.tensor([0, 0, -G], dtype=torch.float64) - run["momenta"].sum(1).diff(dim=0)
    assert (lost[..., 2].sum(0) < -0.6 * run["mass"]).all()
    assert (DT * run["force"] - lost).abs().max() < (1e-9 if double else 1e-4) * lost.abs().max()


@pytest.mark.both_precisions
@each_scene
def test_a_floor_only_pushes_and_from_close_by_and_nothing_passes_it(kind, schedule):
    run = landing(kind, schedule)
    assert (run["force"][..., 2] <= 0).all()
    assert (run["gap"][1:] > CELL / 2).any() and not run["force"][run["gap"][1:] > CELL / 2].any()
    assert run["gap"].min() > 0


@pytest.mark.both_precisions
@each_scene
def test_a_frictionless_floor_takes_no_momentum_along_it(kind, schedule, double):
    along = landing(kind, schedule)["momenta"][..., :2]
    change = along[-1] / along[0] - 1
    assert change[:, 0].abs().max() < (2e-10 if double else 3e-4)
    assert change[:, 2].max() < -0.3


@pytest.mark.both_precisions
@pytest.mark.parametrize("schedule", [row(name) for name in SCHEDULES])
def test_sliding_solids_obey_coulombs_law(schedule):
    impulse = landing("solids", schedule)["force"][:, 1].sum(0)
    assert 0.97 < impulse[:2].norm() / -impulse[2] / FRICTIONS[1] <= 1  # not all points slide the same way


@pytest.mark.f64  # in float32, rounding moves the substep in which a contact begins
@pytest.mark.parametrize("kind", BODIES)
def test_the_schedules_agree_on_a_floor(kind):
    one, other = (landing(kind, schedule) for schedule in SCHEDULES)
    torch.testing.assert_close(one["positions"], other["positions"], rtol=0, atol=1e-11)
    torch.testing.assert_close(one["force"], other["force"], rtol=0, atol=1e-8)


@pytest.mark.both_precisions
@each_scene
def test_a_slippery_wall_turns_bodies_back_and_takes_no_momentum_along_it(kind, schedule, double):
    sim = fresh(kind, schedule)
    lay(sim, kind, HEIGHT - CELL, side=-1)
    sim.set_gravity([0, 0, 0])
    for name in BODIES[kind]:
        sim[name].set_velocities([0.8, 0.3, 0.6])
    before = momenta(sim, kind)
    top = series(sim, 30, lambda: heights(sim, kind).max())
    kept = momenta(sim, kind) / before
    assert HEIGHT - CELL / 2 < top.max() < HEIGHT and kept[..., 2].max() < 0.5
    assert (kept[..., :2] - 1).abs().max() < (2e-10 if double else 3e-4)


@pytest.mark.both_precisions
@each_scene
def test_a_sticky_floor_holds_what_lies_on_it(kind, schedule):
    sim, pull = fresh(kind, schedule), 2.0  # m/s²
    lay(sim, kind, CELL / 8 - HEIGHT)
    sim.set_gravity([[pull, 0, 0], [0, -pull, 0], [0, 0, pull]])
    start = {name: sim[name].positions for name in BODIES[kind]}
    sim.step(25)
    for name, x in start.items():
        moved = (sim[name].positions - x)[x[..., 2] < CELL / 4 - HEIGHT].norm(dim=1)
        assert moved.max() < 0.05 * pull * (25 * DT) ** 2 / 2  # of a free fall
