"""`dry_sand` in set-ups with a known answer, at default settings. An `offset` moves the grid by that part of a cell."""

import math

import numpy as np
import trimesh
from scenery import G, box, rigid, scene, series, soft

from pliant.materials import PRESETS

DT = 5e-3
ROUGH_FLOOR = rigid({"type": "plane"}, fixed=True, friction=1.0)


def run_out(cell, offset=0.0, aspect=1.0):
    """A cylinder of radius r₀ and height `aspect` r₀ collapses. (r − r₀) / r₀, for the r that holds 99% of the sand."""
    radius, shift = 0.03, offset * cell
    column = soft(
        {"type": "cylinder", "radius": radius, "height": aspect * radius}, [0, 0, aspect * radius / 2], "dry_sand"
    )
    lower = (-0.15 - shift, -0.15, -cell - shift)
    sim = scene({"floor": ROUGH_FLOOR, "sand": column}, lower, (0.15, 0.15, 0.07), cell, dt=DT).build()
    sim.step(50)
    return float(sim["sand"].positions[0, :, :2].norm(dim=1).quantile(0.99)) / radius - 1


def heap(cell, offset=0.0, friction_angle_deg=34):
    """188 mL are poured from 70 mm. The slope of the heap's flank [°], and its volume over that which was poured."""
    shift, capacity = offset * cell, int(2e-4 / (cell / 2) ** 3)
    tap = {"type": "emitter", "material": "dry_sand", "diameter": 0.02, "speed": 0.3, "capacity": capacity}
    entities = {"floor": ROUGH_FLOOR, "sand": tap | {"position": [0, 0, 0.07]}}
    script = [{"entity": "sand", "at": 2.0, "emit": False}]
    sim = scene(entities, (-0.14 - shift, -0.14, -cell - shift), (0.14, 0.14, 0.08), cell, dt=DT, script=script).build()
    sim["sand"].set_material(friction_angle_deg=friction_angle_deg)
    sim.step(600)
    x = sim["sand"].positions[sim["sand"].active].double().cpu().numpy()
    rings = (np.hypot(x[:, 0], x[:, 1]) / 0.006).astype(int)
    _, columns = np.unique(np.floor(x[:, :2] / cell), axis=0, return_inverse=True)
    profile, tops = np.zeros(rings.max() + 1), np.zeros(columns.max() + 1)
    np.maximum.at(profile, rings, x[:, 2])
    np.maximum.at(tops, columns.ravel(), x[:, 2] + cell / 4)
    flank = np.flatnonzero((profile > 0.25 * profile.max()) & (profile < 0.85 * profile.max()))
    slope = -np.polyfit(flank * 0.006, profile[flank], 1)[0]
    poured = float(sim["sand"].masses.sum()) / PRESETS["dry_sand"]["density"]
    return math.degrees(math.atan(slope)), tops.sum() * cell**2 / poured


def discharge(cell, offset=0.0):
    """A bin drains through a slot 4 cells wide. Beverloo's C in q = C √g w^1.5, at a high head and at a low one."""
    side, width, floor, shift = 0.096, 4 * cell, 0.04 + offset * cell, offset * cell
    entities = {
        "sand": soft(box(side, 3 * cell, side), [0, 0, floor + side / 2], "dry_sand"),
        "out": {"type": "sink", "shape": {"type": "plane"}, "position": [0, 0, cell]},
    }
    for sign in (-1, 1):
        middle = [shift + sign * (width / 2 + 0.04), 0, floor - cell / 2]
        entities[f"plate{sign}"] = rigid(box(0.08, 0.1, cell), middle, fixed=True)
    bounds = (-side / 2, -1.5 * cell, 0), (side / 2, 1.5 * cell, floor + side + cell)
    sim = scene(entities, *bounds, cell, dt=DT).build()
    sand = sim["sand"]
    left = series(sim, 120, lambda: (sand.active & (sand.positions[..., 2] > floor)).float().mean())[9::10].numpy()
    rates = -np.diff(left) * side**2 / (10 * DT) / math.sqrt(G * width**3)
    steady = rates[1:][(left[2:] + left[1:-1]) / 2 > 0.3]
    return [half.mean() for half in np.array_split(steady, 2)]


def resistance(cell, offset=0.0):
    """A square plate sinks into a bed. Its force over area and depth [N/cm³], at 10, 20 and 30 mm."""
    side, bed, speed, shift = 0.032, 0.064 + offset * cell, 0.05, offset * cell
    entities = {
        "plate": rigid(box(side, side, 0.06), [shift, shift / 2, bed + 0.03], kinematic=True),
        "sand": soft(box(0.128, 0.128, bed), [0, 0, bed / 2], "dry_sand", spacing=0.6 * cell),
    }
    sim = scene(entities, (-0.064, -0.064, 0), (0.064, 0.064, 0.1), cell, {"z-": "sticky"}, dt=DT).build()
    sim["plate"].set_velocity([0, 0, -speed])
    force = series(sim, 128, sim["plate"].contact_force)[:, 0, 2]
    steps = [round(depth / (speed * DT)) for depth in (0.01, 0.02, 0.03)]
    return [float(force[step - 8 : step + 8].mean()) / (side**2 * step * speed * DT * 1e6) for step in steps]


def overhang(folder, cell, offset=0.0):
    """A spoon rises out of a bed. Its load [mL], and how far the outermost grain lies beyond its rim [cells]."""
    radius, wall, turn = 0.025, 0.002, np.linspace(0, math.pi / 3, 9)
    outline = np.stack([np.sin(turn), 1 - np.cos(turn)], 1) * radius / math.sin(turn[-1])
    trimesh.creation.revolve(outline, sections=32).export(folder / "spoon.stl")
    mesh = {"type": "mesh", "path": str(folder / "spoon.stl"), "centered": False, "thickness": wall}
    entities = {
        "spoon": rigid(mesh, [offset * cell, 0, 0.008], kinematic=True),
        "sand": soft(box(0.08, 0.08, 0.024), [0, 0, 0.038], "dry_sand"),
    }
    script = [{"entity": "spoon", "at": 0.2, "until": 0.7, "move": {"position": [offset * cell, 0, 0.06]}}]
    sim = scene(entities, (-0.048, -0.048, 0), (0.048, 0.048, 0.12), cell, dt=DT, script=script).build()
    sim.step(300)
    x = sim["sand"].positions[0] - sim["spoon"].position
    lifted = x[:, 2] > 0
    load = float(sim["sand"].masses[0, lifted].sum()) / PRESETS["dry_sand"]["density"] * 1e6
    return load, (float(x[lifted, :2].norm(dim=1).max()) - radius - wall / 2) / cell


def stirred(cell, strokes=6):
    """A paddle goes to and fro through a bed. The height of the bed's centre of mass, over that at first."""
    entities = {
        "sand": soft(box(0.096, 0.032, 0.04), [0, 0, 0.02], "dry_sand"),
        "paddle": rigid(box(0.012, 0.1, 0.1), [0, 0, 0.09], kinematic=True, velocity=[0, 0, -0.125]),
    }
    sim = scene(entities, (-0.048, -0.016, 0), (0.048, 0.016, 0.12), cell, dt=DT).build()
    sim.step(40)
    for phase in 2 * math.pi * (np.arange(160 * strokes) + 0.5) / 160:
        sim["paddle"].set_velocity([0.2 * math.cos(phase), 0, 0])
        sim.step()
    return float(sim["sand"].center_of_mass[0, 2]) / 0.02


def settling(cell, depth):
    """How far a bed that is left alone sinks in 4 s, over its elastic ρ g H² / 3 M; and its last speed [m/s]."""
    bed = soft(box(4 * cell, 4 * cell, depth), [0, 0, depth / 2], "dry_sand")
    bounds = (-2 * cell, -2 * cell, 0), (2 * cell, 2 * cell, 1.5 * depth)
    sim = scene({"sand": bed}, *bounds, cell, {"z-": "sticky"}, dt=DT).build()
    sim.step(760)
    heights = series(sim, 40, lambda: sim["sand"].center_of_mass[0, 2])
    preset = PRESETS["dry_sand"]
    elastic = preset["density"] * G * depth**2 / (3 * preset["youngs_modulus"] * 0.7 / (1.3 * 0.4))
    return float(depth / 2 - heights.mean()) / elastic, float(heights.diff().abs().max()) / DT
