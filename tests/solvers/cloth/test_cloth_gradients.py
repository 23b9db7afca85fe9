"""G8: gradients through contact, against central differences in float64."""

import math

import pytest
import torch
from cloth_cases import DOWN, RUBBER, TABLE, TOWEL, ball, box, build, cable, sheet

pytestmark = pytest.mark.f64
UPRIGHT = [math.sqrt(0.5), math.sqrt(0.5), 0, 0]


def errors(sim, rollout, inputs, step=1e-5):
    """Each input's relative error. `rollout` takes them by name, and returns the loss."""

    def loss(scales):
        sim.reset()
        return rollout(**{name: scales[k] * value for k, (name, value) in enumerate(inputs.items())}).sum()

    ones = torch.ones(len(inputs), dtype=torch.float64, device=sim.device)
    (gradient,) = torch.autograd.grad(loss(leaf := ones.clone().requires_grad_()), leaf)
    with torch.no_grad():
        differences = torch.stack(
            [loss(ones + step * change) - loss(ones - step * change) for change in torch.diag(ones)]
        )
    assert (differences.abs() > 1e-13).all()
    return dict(zip(inputs, (gradient * 2 * step / differences - 1).abs().tolist(), strict=True))


def along(size, direction):
    return size * size.new_tensor(direction)


def weighted(body):
    x = body.positions
    return (x * torch.linspace(0, 7, x[0].numel(), dtype=x.dtype, device=x.device).sin().view(-1, 3)).sum()


FABRIC = {"area_density": 0.15, "stretch_stiffness": 300.0, "shear_stiffness": 40.0, "bending_stiffness": 5e-6}
FABRIC |= {"thickness": 5e-4, "damping": 4e-3, "drag": 2.0}
ROD = {
    "density": 1100.0,
    "youngs_modulus": 2e6,
    "poisson_ratio": 0.3,
    "bending_factor": 0.5,
    "damping": 4e-3,
    "drag": 2.0,
}


def dragged_scene(**options):
    """A bar drags a towel over a step and a cable, and twists a cable that lies on that towel."""
    bar = {"type": "rigid", "shape": ball(1e-4), "position": [0.02, 0, 0.02], "kinematic": True}
    step = {"type": "rigid", "shape": box(0.01, 0.1, 0.004), "position": [-0.012, 0, 0.001], "fixed": True}
    pins = [{"shape": box(0.012, 0.1, 0.02), "position": [0.02, 0, 0.004], "to": "bar"}]
    towel = sheet([0.04, 0.03], 0.005, position=[0, 0, 0.0036], pins=pins)
    line = [[0.02, 0.003, 0.006], [0, 0.004, 0.0056], [-0.01, -0.006, 0.0056], [-0.011, -0.03, 0.0056]]
    rope = cable(line, 0.0015, RUBBER, pins=pins, spacing=0.004, rest_shape="points")
    return build({"table": TABLE, "step": step, "bar": bar, "towel": towel, "rope": rope}, **options)


@pytest.mark.slow
def test_g8_gradients_to_pins_and_every_parameter_through_contact():
    sim = dragged_scene(requires_grad=True, scene={"substeps": 2})

    def rollout(pull, turn, friction, gravity, push, **given):
        sim["towel"].set_material(**{key: given[key] for key in FABRIC})
        sim["rope"].set_material(**{key: given[f"rod_{key}"] for key in ROD})
        sim["bar"].set_velocity(linear=along(pull, [1, 0.3, 0.2]), angular=along(turn, [1, 0, 0.2]))
        sim["step"].set_friction(friction)
        sim["rope"].set_velocities(along(push, [0, 1, -1.0]))
        sim.set_gravity(along(gravity, [0, 0, -1.0]))
        sim.step(16)
        return weighted(sim["towel"]) + weighted(sim["rope"]) + 0.01 * sim["step"].contact_force()[:, 0]

    inputs = FABRIC | {f"rod_{key}": value for key, value in ROD.items()}
    inputs |= {"pull": 0.03, "turn": 2.0, "friction": 0.4, "gravity": 9.81, "push": 0.02}
    found = errors(sim, rollout, inputs, step=1e-3)  # the solve's tolerance would show in a shorter one
    print("G8", found)
    assert max(found.values()) < 0.02, found


@pytest.mark.slow
def test_g8_gradients_to_a_robots_commands_through_a_pinch():
    arm = {
        "type": "robot",
        "model": "panda",
        "gravity_compensation": True,
        "joint_positions": [0, 0.5, 0, -1.9, 0, 2.4, 0.8, 0.0004, 0.0004],
        "start": {"link": "hand", "position": [0.55, 0, 0.3], "orientation": DOWN},
    }
    weight = {"type": "rigid", "shape": box(0.02, 0.02, 0.02), "position": [0.55, 0, 0.15], "mass": 0.05}
    pins = [{"shape": box(0.05, 0.01, 0.002), "position": [0.55, 0, 0.16], "to": "weight"}]
    strip = sheet([0.015, 0.04], 0.005, position=[0.55, 0, 0.18], orientation=UPRIGHT, pins=pins)
    sim = build({"strip": strip, "weight": weight, "arm": arm}, requires_grad=True, scene={"substeps": 2})
    start = sim["arm"].joint_positions[:, :7].detach()

    def rollout(grip, swing, friction, mass, stretch):
        sim["arm"].control(position=start + along(swing, [1, -1, 0, 0, 0, 0, 1.0]), joints=list(range(7)))
        sim["arm"].control(force=-grip, joints=[7, 8])
        sim["arm"].set_friction(friction)
        sim["weight"].set_mass(mass)
        sim["strip"].set_material(stretch_stiffness=stretch)
        sim.step(10)
        return (
            weighted(sim["strip"]) + sim["weight"].position[:, 2] + 1e-3 * sim["arm"].contact_force("left_finger")[:, 2]
        )

    found = errors(sim, rollout, {"grip": 0.5, "swing": 0.02, "friction": 0.4, "mass": 0.05, "stretch": 300.0})
    print("G8", found)
    assert max(found.values()) < 0.02, found


@pytest.mark.slow
@pytest.mark.parametrize("material", ["dough", "water"])
def test_gradients_pass_between_soft_material_a_curved_cloth_and_a_free_body(material):
    domain = {"lower": [-0.04, -0.04, -0.04], "upper": [0.04, 0.04, 0.04], "cell_size": 0.008}
    pins = [{"shape": box(0.1, 0.1, 0.004), "position": [0, 0, -0.006], "to": "base"}]
    base = {"type": "rigid", "shape": ball(0.004), "position": [0, 0, -0.025], "mass": 0.02, "velocity": [0, 0, 0.2]}
    drum = {"type": "cloth", "shape": box(0.04, 0.04, 0.012), "spacing": 0.01, "pins": pins}
    drum["material"] = TOWEL | {"bending_stiffness": 1e-4}
    load = {
        "type": "soft",
        "shape": box(0.016, 0.016, 0.008),
        "position": [0.0011, 0.0023, 0.0105],
        "material": material,
    }
    sim = build({"drum": drum, "base": base, "load": load}, domain, {"substeps": 10}, requires_grad=True)

    def rollout(speed, density, bending, mass):
        sim["load"].set_velocities(along(speed, [0.5, 0, -1]))
        sim["load"].set_material(density=density)
        sim["drum"].set_material(bending_stiffness=bending)
        sim["base"].set_mass(mass)
        sim.step(3)
        return weighted(sim["drum"]) + weighted(sim["load"]) + sim["base"].position[:, 2]

    found = errors(sim, rollout, {"speed": 0.1, "density": 1100.0, "bending": 1e-4, "mass": 0.02})
    print("G8", found)
    assert max(found.values()) < 0.02, found
