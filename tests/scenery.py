"""Short ways to write scenes, and to check what they give."""

import math
from importlib import metadata, util

import numpy as np
import pytest
import torch
import trimesh

import pliant

G = 9.81
ELASTIC = {"type": "corotated", "youngs_modulus": 1e5, "poisson_ratio": 0.2}
WATER = {"type": "liquid", "bulk_modulus": 3e4}


def box(*size):
    return {"type": "box", "size": list(size) * (3 // len(size))}


def soft(shape, position, material=ELASTIC, **more):
    return {"type": "soft", "shape": shape, "position": position, "material": material, **more}


def rigid(shape, position=(0, 0, 0), **more):
    return {"type": "rigid", "shape": shape, "position": position, **more}


def about_y(degrees):
    return [math.cos(math.radians(degrees) / 2), 0, math.sin(math.radians(degrees) / 2), 0]


def scene(entities, lower=(-0.1, -0.1, 0), upper=(0.1, 0.1, 0.2), cell=0.01, walls="slip", **more):
    domain = {"lower": lower, "upper": upper, "cell_size": cell, "walls": walls}
    return pliant.Scene.from_dict({"dt": 2e-3, "domain": domain, "entities": entities, **more})


def robot(folder, bodies, more="", **options):
    """A robot entity from the body of an MJCF file."""
    path = folder / f"robot{len(list(folder.iterdir()))}.xml"
    path.write_text(f'<mujoco><compiler angle="radian"/><worldbody>{bodies}</worldbody>{more}</mujoco>')
    return {"type": "robot", "model": str(path), **options}


def lathed(profile, sections):
    """The open surface that points (radius, z) sweep about z. Older versions of trimesh's `revolve` close it."""
    (radii, heights), turns = np.transpose(profile), np.exp(2j * np.pi * np.arange(sections) / sections)
    flat, at = np.outer(turns, radii).ravel(), np.arange(sections * len(radii)).reshape(sections, -1)
    beside = np.roll(at, -1, 0)
    a, b, c, d = (corner.ravel() for corner in (at[:, :-1], beside[:, :-1], beside[:, 1:], at[:, 1:]))
    vertices = np.column_stack([flat.real, flat.imag, np.tile(heights, sections)])
    return trimesh.Trimesh(vertices, np.hstack([[a, b, d], [d, b, c]]).T, validate=True)


def momentum(body):
    return (body.masses[..., None] * body.velocities).double().sum(1)


def series(sim, steps, read):
    """What `read` gives after each step, stacked along a new first axis."""
    values = []
    for _ in range(steps):
        sim.step()
        values.append(read())
    return torch.stack(values).cpu()


def check(what, measured, expected, **tolerance):
    """Asserts, and prints the line that docs/validation.md quotes (see it with `pytest -rP`)."""
    measured = float(measured)
    print(f"{what}: measured {measured:.5g}, expected {expected:.5g}")
    assert measured == pytest.approx(expected, **tolerance)


def slow(*values):
    """A row of `parametrize` that only `pytest -m slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def needs_mujoco(version, reason):
    """Skips a comparison with answers that MuJoCo gave otherwise before `version`, such as (4, 2)."""
    installed = tuple(map(int, metadata.version("mujoco").split(".")[:2]))
    return pytest.mark.skipif(installed < version, reason=f"an older MuJoCo {reason}")


NEEDS_RSL = pytest.mark.skipif(not util.find_spec("rsl_rl"), reason="needs the extra `rsl`, and so torch 2.6")
MISS = pytest.mark.xfail(raises=AssertionError, reason="docs/limits.md lists it")


def miss(*values):
    """A slow row that is known to be out of tolerance."""
    return pytest.param(*values, marks=[pytest.mark.slow, MISS])
