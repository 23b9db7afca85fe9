"""The cases G1 to G7 of docs/validation.md. Each function builds its scene, and returns what it measured."""

import math

import numpy as np
import torch
from scenery import series
from scipy.optimize import brentq

import pliant
from pliant.engine.tensors import quaternions

G = 9.81
TOWEL = {"type": "fabric", "area_density": 0.15, "stretch_stiffness": 300, "bending_stiffness": 2e-6, "thickness": 5e-4}
RUBBER = {"type": "rod", "youngs_modulus": 2e6, "density": 1100}
TABLE = {"type": "rigid", "shape": {"type": "plane"}, "fixed": True, "friction": 0.5}
DOWN = [0, 1, 0, 0]


def build(entities, domain=None, scene=(), **options):
    keys = {"entities": entities, **({"domain": domain} if domain else {}), **dict(scene)}
    return pliant.Scene.from_dict(keys).build(**options)


def box(*size):
    return {"type": "box", "size": list(size)}


def ball(radius):
    return {"type": "sphere", "radius": radius}


def sheet(size, spacing, material=TOWEL, **keys):
    return {"type": "cloth", "shape": {"type": "sheet", "size": size}, "spacing": spacing, "material": material, **keys}


def cable(points, radius=0.002, material=RUBBER, **keys):
    return {"type": "cable", "points": np.asarray(points).tolist(), "radius": radius, "material": material, **keys}


def run(sim, seconds):
    sim.step(round(seconds / sim.scene.dt))


def mean_over(sim, seconds, read):
    values = []
    for _ in range(round(seconds / sim.scene.dt)):
        sim.step()
        values.append(read())
    return torch.stack(values).mean(0)


def points(body, env=0):
    return body.positions[env].detach().cpu().double().numpy()


def crossings(cloth, env=0):
    """How many edges pass through a triangle that they are no part of."""
    from scipy.spatial import cKDTree

    x, faces = points(cloth, env), cloth.faces.cpu().numpy()
    edges = np.unique(np.sort(np.stack([faces, np.roll(faces, 1, 1)], 2).reshape(-1, 2), 1), axis=0)
    near = cKDTree(x[edges].mean(1)).sparse_distance_matrix(
        cKDTree(x[faces].mean(1)), 2 * cloth.spacing, output_type="ndarray"
    )
    edges, faces = edges[near["i"]], faces[near["j"]]
    apart = ~(edges[:, :, None] == faces[:, None]).any((1, 2))
    (p, q), (a, b, c) = x[edges[apart]].transpose(1, 0, 2), x[faces[apart]].transpose(1, 0, 2)

    def side(*corners):
        return np.sign(np.linalg.det(np.stack(corners[1:], 1) - corners[0][:, None]).round(15))

    around = side(p, q, a, b) + side(p, q, b, c) + side(p, q, c, a)
    return int(((side(a, b, c, p) * side(a, b, c, q) < 0) & (np.abs(around) == 3)).sum())


def catenary(span=0.4, drop=0.1, material=RUBBER, radius=0.001):
    """The sag of a cable that starts as a V, over the catenary's."""
    ends = [[-span / 2, 0, 0], [span / 2, 0, 0]]
    pins = [{"shape": ball(5e-4), "position": end} for end in ends]
    sim = build({"rope": cable([ends[0], [0, 0, -drop], ends[1]], radius, material, pins=pins)})
    run(sim, 1.5)
    sag = -float(mean_over(sim, 0.5, lambda: sim["rope"].positions[0, :, 2].min()))
    length = 2 * math.hypot(span / 2, drop)
    a = brentq(lambda a: 2 * a * math.sinh(span / (2 * a)) - length, 0.01, 100)
    return sag / (a * (math.cosh(span / (2 * a)) - 1))


def cantilever_strip(length=0.06, spacing=0.005, offset=0.0, along=0, bending=2e-4, material=TOWEL):
    """The tip's deflection over w L⁴ / 8 D. The clamp ends `offset` past a row of vertices."""
    size, clamp, place = [0.02, 0.02], [0.1, 0.1, 0.1], [0.0, 0.0, 0.0]
    size[along], place[along] = length + 0.02, -0.05 - length / 2 + 0.01 + offset
    material = material | {"bending_stiffness": bending}
    sim = build({"strip": sheet(size, spacing, material, pins=[{"shape": box(*clamp), "position": place}])})
    tip = sim["strip"].positions[0, :, along] > size[along] / 2 - 1e-5
    run(sim, 0.6)
    drop = -float(mean_over(sim, 0.2, lambda: sim["strip"].positions[0, tip, 2].mean()))
    return drop / (material["area_density"] * G * (length - offset) ** 4 / (8 * bending))


def cantilever_rod(length=0.1, radius=0.002, modulus=2e7, direction=(1, 0, 0)):
    way = np.array(direction) / np.linalg.norm(direction)
    pins = [{"shape": ball(0.02), "position": list(-0.02 * way)}]
    sim = build({"rod": cable([-0.017 * way, length * way], radius, RUBBER | {"youngs_modulus": modulus}, pins=pins)})
    run(sim, 0.6)
    drop = -float(mean_over(sim, 0.2, lambda: sim["rod"].positions[0, -1, 2]))
    return drop / (1100 * G * length**4 / (2 * modulus * radius**2))


def ringing_wire(length, radius, modulus, density, beside=()):
    """A clamped wire is let go level. Its first period over the exact one, and its lowest point over its sag."""
    pins = [{"shape": ball(0.02), "position": [-0.02, 0, 0]}]
    material = {"type": "rod", "youngs_modulus": modulus, "density": density}
    sim = build({"wire": cable([[-0.017, 0, 0], [length, 0, 0]], radius, material, pins=pins), **dict(beside)})
    period = 4 * math.pi / 3.516 * length**2 / radius * math.sqrt(density / modulus)
    drop = -series(sim, round(2.5 * period / sim.scene.dt), lambda: sim["wire"].positions[0, -1, 2]).numpy()
    drop = drop / (density * G * length**4 / (2 * modulus * radius**2))
    downwards = [k + (1 - drop[k]) / (drop[k + 1] - drop[k]) for k in np.flatnonzero((drop[:-1] < 1) & (drop[1:] >= 1))]
    return (downwards[-1] - downwards[0]) / max(len(downwards) - 1, 1) * sim.scene.dt / period, drop.max()


def hanging_weight(mass=0.1, material=TOWEL, width=0.06, length=0.1, spacing=0.01):
    """A sheet's strain, over F / (k × width)."""
    bar = box(width + 0.01, 0.004, 0.004)
    pins = [
        {"shape": bar, "position": [0, 0, length / 2]},
        {"shape": bar, "position": [0, 0, -length / 2], "to": "weight"},
    ]
    upright = [math.sqrt(0.5), math.sqrt(0.5), 0, 0]
    weight = {"type": "rigid", "shape": box(width, 0.01, 0.01), "position": [0, 0, -length / 2 - 0.004], "mass": mass}
    sim = build({"sheet": sheet([width, length], spacing, material, orientation=upright, pins=pins), "weight": weight})
    start, parameters = sim["weight"].position[0, 2].clone(), sim["sheet"].material
    run(sim, 1.0)
    stretch = float(mean_over(sim, 0.3, lambda: start - sim["weight"].position[0, 2]))
    force = G * (mass + float(sim["sheet"].masses.sum()) / 2)
    return stretch / length / (force / (float(parameters["stretch_stiffness"]) * width))


def pinch_scene(size=0.12, spacing=0.005, material=TOWEL, friction=1.0, gravity_compensation=True, **options):
    arm = {
        "type": "robot",
        "model": "panda",
        "friction": friction,
        "gravity_compensation": gravity_compensation,
        "joint_positions": [0, 0.5, 0, -1.9, 0, 2.4, 0.8, 0.02, 0.02],
        "start": {"link": "hand", "position": [0.55, 0, 0.12], "orientation": DOWN},
    }
    towel = sheet([size, size], spacing, material, position=[0.55, 0, 0.0005])
    domain = {"lower": [0.3, -0.25, -0.02], "upper": [0.8, 0.25, 0.4], "cell_size": 0.008}
    return build({"table": TABLE, "towel": towel, "arm": arm}, domain, **options)


def move_hand(sim, start, end, seconds, grip, watch=lambda: None):
    """`grip` is the force that closes each finger [N]."""
    arm, steps = sim["arm"], round(seconds / sim.scene.dt)
    for step in range(steps):
        part = 0.5 - 0.5 * math.cos(math.pi * (step + 1) / steps)
        goal = arm.inverse_kinematics("hand", np.add(start, np.subtract(end, start) * part), DOWN)
        arm.control(position=goal[:, :7], joints=arm.joint_names[:7])
        arm.control(force=-grip, joints=arm.joint_names[7:])
        sim.step()
        watch()


def pinch(sim, grip=10.0, watch=lambda: None):
    """The height of the lifted towel's bottom; how far it slips between the fingers as it is shaken; and the height
    of its top after the hand has opened [m].
    """
    above, low, high, aside = [0.55, 0, 0.12], [0.55, 0, 0.1128], [0.55, 0, 0.28], [0.58, 0.02, 0.29]

    def in_hand():
        position, orientation = sim["arm"].link_pose("hand")
        return quaternions.rotate(quaternions.conjugate(orientation), sim["towel"].positions[0] - position)

    move_hand(sim, above, low, 0.2, 0.0, watch)
    move_hand(sim, low, low, 0.5, 0.0, watch)
    move_hand(sim, low, low, 0.3, grip, watch)
    move_hand(sim, low, high, 0.6, grip, watch)
    lifted, bottom = in_hand(), float(sim["towel"].positions[0, :, 2].min())
    for start, end in [(high, aside), (aside, high)] * 2:
        move_hand(sim, start, end, 0.12, grip, watch)
    gripped = (lifted[:, :2].abs() < 0.008).all(1) & (lifted[:, 2] > 0.096) & (lifted[:, 2] < 0.112)
    slip = float((in_hand() - lifted)[gripped].mean(0).norm())
    move_hand(sim, high, high, 0.8, -2.0, watch)
    return {"bottom": bottom, "slip": slip, "released": float(sim["towel"].positions[0, :, 2].max())}


def gripped_weight(share, grip=2.0, friction=0.6):
    """How far a strip slips between the fingers [m], under `share` of the Coulomb limit 2 μ N."""
    arm = {
        "type": "robot",
        "model": "panda",
        "friction": friction,
        "gravity_compensation": True,
        "joint_positions": [0, 0.5, 0, -1.9, 0, 2.4, 0.8, 0.0003, 0.0003],
        "start": {"link": "hand", "position": [0.55, 0, 0.3], "orientation": DOWN},
    }
    mass, bottom = share * 2 * friction * grip / G, 0.16
    weight = {"type": "rigid", "shape": box(0.02, 0.02, 0.02), "position": [0.55, 0, bottom - 0.01], "mass": mass}
    pins = [{"shape": box(0.05, 0.01, 0.002), "position": [0.55, 0, bottom], "to": "weight"}]
    upright = [math.sqrt(0.5), math.sqrt(0.5), 0, 0]
    strip = sheet([0.015, 0.06], 0.005, position=[0.55, 0, bottom + 0.03], orientation=upright, pins=pins)
    sim = build({"strip": strip, "weight": weight, "arm": arm})
    place, top = [0.55, 0, 0.3], lambda: float(sim["strip"].positions[0, :, 2].max())
    for part in np.linspace(0, 1, 101):  # slowly, or the weight would bounce
        sim.set_gravity([0, 0, -G * part])
        move_hand(sim, place, place, 0.01, grip)
    start = top()
    move_hand(sim, place, place, 0.2, grip)
    return start - top()


def fold_and_part(size=0.1, spacing=0.005, material=TOWEL, watch=lambda sim: None):
    """A bar carries one edge of a towel over to the other, and then lifts it. Returns what was seen on the way."""
    bar = {"type": "rigid", "shape": ball(2e-4), "position": [size / 2, size, 0.001], "kinematic": True}
    pins = [{"shape": box(0.002, 2 * size, 0.01), "position": [size / 2, 0, 0], "to": "bar"}]
    towel = sheet([size, size], spacing, material, position=[0, 0, 0.0005], pins=pins)
    sim = build({"table": TABLE, "towel": towel, "bar": bar})
    x, crossed = points(sim["towel"]), [0]
    upper, lower = x[:, 0] > 0.3 * size, x[:, 0] < -0.3 * size

    def carry(velocity, seconds):
        sim["bar"].set_velocity(linear=velocity)
        for _ in range(round(seconds / 0.05)):
            run(sim, 0.05)
            crossed.append(crossings(sim["towel"]))
            watch(sim)

    for velocity, seconds in (
        ([-size, 0, size], 0.3),
        ([-size * 4 / 3, 0, 0], 0.3),
        ([-size * 0.8, 0, -size * 0.99], 0.3),
    ):
        carry(velocity, seconds)
    carry([0, 0, 0], 0.2)
    x = points(sim["towel"])
    folded = {"apart": np.abs(x[upper, 0].mean() - x[lower, 0].mean()), "gap": x[upper, 2].min() - x[lower, 2].max()}
    carry([0, 0, 2.5 * size], 0.6)
    carry([0, 0, 0], 0.2)
    return folded | {"crossings": max(crossed), "hanging": np.ptp(points(sim["towel"])[:, 2]) / size}


def trampoline(load, seconds=0.6, size=0.1, spacing=0.005, cell=0.008, material=TOWEL):
    """What the frame reads, over the weight of the cloth and its load; and the simulation."""
    edges = [([size, 0.002], [0, s * size / 2]) for s in (-1, 1)] + [
        ([0.002, size], [s * size / 2, 0]) for s in (-1, 1)
    ]
    pins = [{"shape": box(*extent, 0.01), "position": [*place, 0], "to": "frame"} for extent, place in edges]
    frame = {"type": "rigid", "shape": ball(0.002), "position": [size, size, 0], "fixed": True}
    domain = {"lower": [-0.6 * size, -0.6 * size, -0.06], "upper": [0.6 * size, 0.6 * size, 0.1], "cell_size": cell}
    sim = build({"cloth": sheet([size, size], spacing, material, pins=pins), "frame": frame, "load": load}, domain)
    run(sim, seconds)
    force = -float(mean_over(sim, 0.2, lambda: sim["frame"].contact_force()[0, 2]))
    mass = sim["load"].masses.sum() if load["type"] == "soft" else load["mass"]
    return force / (G * float(mass + sim["cloth"].masses.sum())), sim


def fallen_through(sim):
    """How many of the load's particles are under the cloth."""
    from scipy.interpolate import LinearNDInterpolator

    cloth, load = points(sim["cloth"]), points(sim["load"])
    return int((load[:, 2] < LinearNDInterpolator(cloth[:, :2], cloth[:, 2], -0.02)(load[:, :2])).sum())


def capstan(share, friction=0.3, post=0.02, radius=0.001, light=0.05, material="rope"):
    """How far the heavier weight sinks in 0.4 s [m], when their ratio is `share` × exp(μ π)."""
    arc, reach = np.linspace(0, math.pi, 33), post + radius
    line = [[reach, 0, -0.1], *np.stack([reach * np.cos(arc), 0 * arc, reach * np.sin(arc)], 1), [-reach, 0, -0.1]]
    pins = [
        {"shape": ball(5e-4), "position": list(end), "to": to} for end, to in ((line[0], "heavy"), (line[-1], "light"))
    ]
    masses = {"heavy": light * share * math.exp(friction * math.pi), "light": light}
    weights = {
        name: {"type": "rigid", "shape": ball(0.008), "position": list(end), "mass": masses[name]}
        for name, end in (("heavy", line[0]), ("light", line[-1]))
    }
    shape, lying = {"type": "cylinder", "radius": post, "height": 0.1}, [math.sqrt(0.5), math.sqrt(0.5), 0, 0]
    fixed = {"type": "rigid", "shape": shape, "orientation": lying, "fixed": True, "friction": friction}
    sim = build({"rope": cable(line, radius, material, pins=pins), "post": fixed, **weights})
    run(sim, 0.1)
    start = float(sim["heavy"].position[0, 2])
    run(sim, 0.3)
    return start - float(sim["heavy"].position[0, 2])


def running_off(material, post=0.05, radius=0.0005, lead=0.05, seconds=0.2):
    """How far a thread's longer end sinks, over lead × (cosh(t √(2 g / L)) − 1)."""
    arc, reach = np.linspace(0, math.pi, 33), post + radius
    bend = np.stack([reach * np.cos(arc), 0 * arc, reach * np.sin(arc)], 1)
    shape, lying = {"type": "cylinder", "radius": post, "height": 0.1}, [math.sqrt(0.5), math.sqrt(0.5), 0, 0]
    fixed = {"type": "rigid", "shape": shape, "orientation": lying, "fixed": True, "friction": 0}
    line = [[reach, 0, -0.2 - lead], *bend, [-reach, 0, lead - 0.2]]
    sim = build({"thread": cable(line, radius, material, spacing=0.005), "post": fixed})
    run(sim, seconds)
    ends = points(sim["thread"])[[0, -1], 2]
    exact = lead * (math.cosh(seconds * math.sqrt(2 * G / (0.4 + math.pi * reach))) - 1)
    return ((ends[1] - ends[0]) / 2 - lead) / exact


def knot(mass=2.0, radius=0.002, material="rope"):
    """A weight pulls a loose overhand knot tight. Returns the rope that it takes up [diameters], and its writhe."""
    t = np.linspace(-2.15, 2.15, 200)
    line = np.stack([t**3 - 3 * t, t**4 - 4 * t**2, (t**5 - 10 * t) / 3], 1) * 3 * radius  # Shastri's long trefoil
    pins = [{"shape": ball(radius / 4), "position": list(line[k]), "to": to} for k, to in ((0, "weight"), (-1, "hook"))]
    bodies = {
        "weight": {"type": "rigid", "shape": ball(radius), "position": list(line[0]), "mass": mass},
        "hook": {"type": "rigid", "shape": ball(radius), "position": list(line[-1]), "fixed": True},
    }
    sim = build({"rope": cable(line, radius, material, pins=pins, spacing=2 * radius), **bodies})
    for part in np.geomspace(0.003, 1, 200):
        sim.set_gravity([0, 0, -G * part])
        sim.step()
    run(sim, 1.0)
    x = points(sim["rope"])
    spans, middles = np.diff(x, axis=0), (x[1:] + x[:-1]) / 2
    apart = middles[:, None] - middles
    gauss = (np.cross(spans[:, None], spans) * apart).sum(2) / (np.linalg.norm(apart, axis=2) ** 3 + 1e-30)
    taken = np.linalg.norm(spans, axis=1).sum() - np.linalg.norm(x[-1] - x[0])
    return taken / (2 * radius), abs(gauss.sum()) / (4 * math.pi)


def torsion_pendulum(length=0.1, radius=0.002, mass=0.05, size=0.02):
    """The period of a ball that turns on a clamped rod, over 2 π √(I L / G J)."""
    pins = [
        {"shape": box(0.1, 0.1, 0.02), "position": [0, 0, 0.01]},
        {"shape": box(0.1, 0.1, 0.02), "position": [0, 0, -length - 0.01], "to": "ball"},
    ]
    bob = {"type": "rigid", "shape": ball(size), "position": [0, 0, -length - size], "mass": mass}
    rod = cable([[0, 0, 0.008], [0, 0, -length - 0.008]], radius, pins=pins)
    sim = build({"rod": rod, "ball": bob | {"angular_velocity": [0, 0, 3]}}, scene={"gravity": [0, 0, 0]})
    period = 2 * math.pi * math.sqrt(0.4 * mass * size**2 * length / (2e6 / 2.6 * math.pi * radius**4 / 2))
    turns = []
    for _ in range(round(1.3 * period / sim.scene.dt)):
        sim.step()
        turns.append(float(sim["ball"].orientation[0, 3]))
    turns = np.array(turns)
    k = np.flatnonzero((turns[:-1] < 0) & (turns[1:] >= 0))[0]
    return (k + 1 + turns[k] / (turns[k] - turns[k + 1])) * sim.scene.dt / period
