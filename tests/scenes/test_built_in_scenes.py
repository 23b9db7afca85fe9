"""Each built-in scene does what its first line says."""

import numpy as np
import pytest
import torch
from cloth_cases import crossings
from scipy.sparse import csgraph
from scipy.spatial import KDTree

import pliant
from pliant.engine.tensors import quaternions

NAMES = ["pour", "scoop", "dough", "cut", "snowball", "walker", "linkage", "hand", "trot"]


def play(name, body):
    """The simulation at its end, and a body's particles at the start and the end."""
    scene = pliant.scenes.load(name)
    sim = scene.build()
    start = sim[body].positions[0]
    sim.step(scene.steps)
    sim.check()
    return sim, start, sim[body].positions[0]


def share(mask):
    return float(mask.float().mean())


def pieces(x, gap):
    """The share of the particles in each cluster that lies over `gap` from the others, largest first."""
    tree = KDTree(x.cpu().numpy())
    labels = csgraph.connected_components(tree.sparse_distance_matrix(tree, gap), directed=False)[1]
    return np.sort(np.bincount(labels))[::-1] / len(x)


def seen_from(body, x):
    return quaternions.rotate(quaternions.conjugate(body.orientation).expand(len(x), 4), x - body.position)


@pytest.mark.parametrize("name", NAMES)
def test_it_loads_and_stays_small(name):
    scene = pliant.scenes.load(name)
    assert pliant.scenes.describe(name).endswith(".") and scene.camera.position is not None
    assert 2000 <= scene.build().info()["n_particles"] <= 20_000


@pytest.mark.slow
def test_pour_moves_the_water_into_the_bowl():
    sim, start, end = play("pour", "water")
    assert start[:, 2].min() > 0.06
    x = seen_from(sim["bowl"], end)
    wall = np.interp(x[:, 2].cpu(), [-0.025, -0.0125, 0.005, 0.025], [0.042, 0.06, 0.0705, 0.075])
    assert share((x[:, 2].abs() < 0.025) & (x[:, :2].norm(dim=1) < x.new_tensor(wall))) > 0.99


@pytest.mark.slow
def test_scoop_lifts_sand_and_holds_it():
    sim, start, end = play("scoop", "sand")
    lifted = end[:, 2] > start[:, 2].max() + 0.035
    inside = (seen_from(sim["scoop"], end).abs() < end.new_tensor([0.03, 0.025, 0.015])).all(1)
    assert sim["sand"].masses[0, lifted & inside].sum() > 0.5 * 1600 * 0.06 * 0.05 * 0.03
    weight = 9.81 * float(sim["sand"].masses[0, lifted].sum())
    assert -float(sim["scoop"].contact_force()[0, 2]) == pytest.approx(weight, rel=0.15)


@pytest.mark.slow
def test_dough_is_rolled_into_one_flat_sheet():
    sim, start, end = play("dough", "dough")
    before, after = (x.amax(0) - x.amin(0) for x in (start, end))
    assert after[2] < 0.4 * before[2] and after[0] > 1.6 * before[0]
    assert len(pieces(end, 0.005)) == 1 and sim["pin"].contact_force().norm() == 0


@pytest.mark.slow
def test_cut_leaves_two_halves():
    _, start, end = play("cut", "dough")
    assert len(pieces(start, 0.006)) == 1
    assert pieces(end, 0.006).tolist() == pytest.approx([0.5, 0.5], abs=0.02)


@pytest.mark.slow
def test_the_snowball_bursts():
    _, start, end = play("snowball", "snowball")
    assert len(pieces(start, 0.008)) == 1
    sizes = pieces(end, 0.008)
    assert sizes[0] < 0.8 and len(sizes) > 100
    assert share((end - end.median(0).values).norm(dim=1) > 0.08) > 0.2  # a ball's width from the middle


@pytest.mark.slow
def test_the_walker_travels_upright():
    _, start, end = play("walker", "walker")
    travel = (end - start).mean(0)
    assert travel[0] > 0.112 and travel[1].abs() < 0.02  # its own length
    assert torch.corrcoef(torch.stack([start[:, 2], end[:, 2]]))[0, 1] > 0.9


@pytest.mark.slow
def test_the_linkage_lifts_the_cube_between_parallel_pads():
    sim, start, end = play("linkage", "cube")
    assert (end - start).mean(0).tolist() == pytest.approx([0, 0, 0.075], abs=0.002)
    crank, finger, rocker = sim["gripper"].joint_positions[0, :3].tolist()
    assert crank > 0.1 and (-finger, rocker) == pytest.approx((crank, crank), abs=1e-3)


@pytest.mark.slow
def test_the_hand_leaves_its_mark_in_the_dough():
    sim, start, end = play("hand", "dough")
    assert (end - end.mean(0) - start + start.mean(0)).norm(dim=1).max() > 0.005
    assert len(pieces(end, 0.006)) == 1 and sim["hand"].joint_positions.max() < 0.3


@pytest.mark.slow
def test_the_towel_is_folded_in_two_and_let_go():
    sim, start, end = play("fold", "towel")
    near, far = start[:, 0] < 0.4, start[:, 0] > 0.6
    assert (end - start)[near].norm(dim=1).mean() < 0.02 and end[far, 0].mean() < 0.45
    assert end[:, 2].max() < 0.06 and crossings(sim["towel"]) == 0


@pytest.mark.slow
def test_the_rope_ends_round_one_peg_and_between_the_others():
    _, _, end = play("cable", "rope")
    beside, between = (end[(end[:, 1] - y).abs().argmin(), 0] for y in (-0.04, 0.06))
    assert beside > 0.508 and 0.48 < between < 0.51 and end[-1, 1] > 0.1 and end[:, 2].max() < 0.005


@pytest.mark.slow
def test_the_dog_trots_forward_upright_and_leaves_tracks():
    sim, start, end = play("trot", "sand")
    assert sim["dog"].position[0, 0] > 0.09 and sim["dog"].orientation[0, 0].abs() > 0.98
    assert (end - start).norm(dim=1).max() > 0.01
