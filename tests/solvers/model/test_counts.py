"""Kernels read counts as they run, so a scene with one more of a thing compiles nothing, and is still right."""

import pytest
import torch
from scenery import G, box, rigid, scene, soft

import pliant
from pliant.solvers.stepping.kernels import compiled_count

GROUND = rigid({"type": "plane"}, fixed=True)


def place(k, height):
    return [0.035 * (k % 5) - 0.07, 0.035 * (k // 5) - 0.07, height]


def assert_one_compilation(run, counts):
    run(counts[0])
    compiled = compiled_count()
    for count in counts[1:]:
        run(count)
        assert compiled_count() == compiled, count


def test_one_more_free_box_compiles_nothing_forward_or_backward(device):
    def run(count):
        boxes = {f"box{k}": rigid(box(0.02), place(k, 0.01), mass=0.1 * (k + 1)) for k in range(count)}
        sim = pliant.Scene.from_dict({"entities": {"ground": GROUND, **boxes}}).build(2, requires_grad=True)
        gravity = torch.tensor([0, 0, -G], requires_grad=True)
        sim.set_gravity(gravity)
        sim.step(20)
        weights = torch.stack([sim[name].contact_force()[1, 2] for name in boxes])
        assert weights.tolist() == pytest.approx([0.1 * (k + 1) * G for k in range(count)], rel=1e-3)
        weights[-1].backward()
        assert float(gravity.grad[2]) == pytest.approx(-0.1 * count, rel=1e-3)

    assert_one_compilation(run, [1, 2, 3, 4, 9, 17] if device == "cpu" else [1, 2, 3, 4, 5])  # see `fast_scratch`


@pytest.mark.parametrize("kind", ["fixed", "soft"])
def test_one_more_box_beside_soft_material_compiles_nothing(kind):
    def run(count):
        entities = {"cube": soft(box(0.02), place(count, 0.0305))}  # on the last of them
        for k in range(1, count + 1):
            position = place(k, 0.01)
            entities[f"box{k}"] = (
                rigid(box(0.02), position, fixed=True) if kind == "fixed" else soft(box(0.02), position)
            )
        sim = scene(entities).build(schedule="per_environment")
        sim.step(40)
        assert float(sim["cube"].center_of_mass[0, 2]) == pytest.approx(0.03, abs=0.003)  # a free fall is 0.03 m

    assert_one_compilation(run, [1, 2, 3, 4, 8])


def test_a_fixed_box_beside_the_panda_compiles_nothing():
    def run(count):
        data = pliant.scenes.load("grasp").to_dict()
        data["entities"] |= {f"box{k}": rigid(box(0.05), [0.2 * k, 0.5, 0.025], fixed=True) for k in range(count)}
        sim = pliant.Scene.from_dict(data).build()
        sim.step(2)
        ends.append(sim["cube"].positions)

    ends = []
    assert_one_compilation(run, [0, 1, 2])
    torch.testing.assert_close(ends[0], ends[2], rtol=0, atol=1e-7)
