import itertools
import warnings

import numpy as np
import pytest
import trimesh
from scenery import about_y, box, rigid, robot, scene, soft

import pliant
from pliant.engine.assembly import overlaps
from pliant.engine.assembly.assemble import assembly_of, model_of
from pliant.engine.geometry import depths, penetration
from pliant.engine.geometry.shapes import Box, Capsule, Cylinder, Sphere
from pliant.engine.mechanisms.link_poses import link_poses, pose_matrix

GROUND = rigid({"type": "plane"}, [0, 0, 0.05], fixed=True)
CUBE = soft(box(0.04), [0, 0, 0.1])  # its particles are 5 mm apart
SCENES = pliant.scenes.path("pour").parent


def ball(radius):
    return {"type": "sphere", "radius": radius}


def mesh(folder, surface):
    surface.export(path := folder / f"mesh{len(list(folder.iterdir()))}.stl")
    return {"type": "mesh", "path": str(path)}


def cup(folder):
    """An open shell, 60 mm each way."""
    surface = trimesh.creation.box([0.06] * 3)
    surface.update_faces(surface.face_normals[:, 2] < 0.5)
    return mesh(folder, surface)


def warning_of(description):
    """The one warning that building gives, or nothing."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        description.build()
    messages = [str(each.message) for each in caught if issubclass(each.category, UserWarning | RuntimeWarning)]
    assert len(messages) <= 1
    return "".join(messages)


def warning(**entities):
    return warning_of(scene(entities))


def test_the_warning_names_the_file_the_bodies_the_amount_and_the_fix(tmp_path):
    (path := tmp_path / "sunk.yaml").write_text(
        "domain: {lower: [-0.1, -0.1, -0.1], upper: [0.1, 0.1, 0.1], cell_size: 0.01}\n"
        "entities:\n"
        "  ground: {type: rigid, shape: {type: plane}, fixed: true}\n"
        "  lump: {type: soft, shape: {type: box, size: [0.04, 0.04, 0.04]}, position: [0, 0, 0.01], material: dough}\n"
    )
    assert warning_of(pliant.Scene.load(path)) == (
        f"{path}, line 4: entities.lump: 'lump' starts 10 mm inside 'ground', with about 25% of its volume. "
        "Move one of them, or make it smaller."
    )


@pytest.mark.parametrize("kind", [soft, rigid])
@pytest.mark.parametrize("degrees", [0, 30])
@pytest.mark.parametrize("depth", [-0.001, 0, 0.001, 0.01])
def test_faces_may_touch_or_barely_overlap(kind, degrees, depth):
    turn, angle = about_y(degrees), np.radians(degrees)
    beside = [0, 0, 0.1] + (0.04 - depth) * np.array([np.cos(angle), 0, -np.sin(angle)])
    for first in (soft, rigid):
        text = warning(
            a=first(box(0.04), [0, 0, 0.1], orientation=turn), b=kind(box(0.04), list(beside), orientation=turn)
        )
        assert "starts 10 mm inside" in text if depth == 0.01 else not text


def test_cloth_and_cables_may_lie_on_a_body_but_not_in_it():
    block, towel = rigid(box(0.04), [0, 0, 0.1]), {"type": "cloth", "shape": {"type": "sheet", "size": [0.08, 0.08]}}
    towel, cord = towel | {"material": "cotton"}, {"type": "cable", "radius": 0.001, "material": "rope"}
    cord["points"] = [[0, 0, 0.11], [0, 0, 0.18]]
    assert not warning(block=block, towel=towel | {"position": [0, 0, 0.12]})
    assert "'towel' starts 10 mm inside 'block'." in warning(block=block, towel=towel | {"position": [0, 0, 0.11]})
    assert "'cord' starts 10 mm inside 'lump'." in warning(lump=CUBE, cord=cord)
    pins = [{"shape": ball(0.001), "position": [0, 0, 0.11], "to": "block"}]
    assert not warning(block=block, cord=cord | {"pins": pins})


def test_a_small_body_is_found_in_a_large_one():
    pool = soft(box(0.2), [0, 0, 0.1], spacing=0.01)
    assert "'pool' starts 31 mm inside 'bead'." in warning(pool=pool, bead=rigid(ball(0.001), [0.07, 0.02, 0.1]))


def test_a_blade_between_two_layers_of_particles_is_found():
    assert "inside 'blade'" in warning(a=CUBE, blade=rigid(box(0.001, 0.1, 0.1), [0, 0, 0.1], kinematic=True))


def test_a_cup_has_room_for_soft_and_rigid_things_unless_it_is_convex(tmp_path):
    shell = rigid(cup(tmp_path), [0, 0, 0.1], fixed=True)
    assert not warning(cup=shell | {"shape": shell["shape"] | {"convex": True}}, a=soft(box(0.059), [0, 0, 0.1]))
    assert "'a' starts" in warning(
        cup=shell | {"shape": shell["shape"] | {"convex": True}}, a=soft(box(0.04), [0.02, 0, 0.1])
    )
    assert not warning(cup=shell, a=rigid(ball(0.01), [0, 0, 0.1]))
    assert "convex hull" in warning(
        cup=shell | {"shape": shell["shape"] | {"convex": True}}, a=rigid(ball(0.01), [0, 0, 0.1])
    )
    assert not warning(
        cup=shell | {"shape": shell["shape"] | {"convex": True}}, a=rigid(ball(0.01), [0.036, 0.036, 0.136])
    )


def test_a_soft_mesh_has_its_true_shape(tmp_path):
    ring = soft(mesh(tmp_path, trimesh.creation.annulus(0.02, 0.05, 0.04)), [0, 0, 0.1])
    peg = {"type": "cylinder", "radius": 0.02, "height": 0.1}
    assert not warning(ring=ring, peg=rigid(peg, [0, 0, 0.1]))
    assert "inside 'peg'" in warning(ring=ring, peg=rigid(peg, [0.015, 0, 0.1]))


@pytest.mark.parametrize("fills", [True, False])
def test_a_scan_has_its_true_shape(fills):
    points = np.random.default_rng(0).uniform(-0.035, 0.035, (30_000, 3))
    radii = np.linalg.norm(points, axis=1, keepdims=True)
    cloud = points[radii[:, 0] < 0.035] if fills else 0.035 * (points / radii)[:5000]
    scan = soft({"type": "points", "positions": cloud.tolist()}, [0, 0, 0.1])
    assert not warning(scan=scan, bar=rigid(box(0.1, 0.02, 0.02), [0.04, 0.037, 0.137]))
    assert "inside 'bead'" in warning(scan=scan, bead=rigid(ball(0.02), [0.03, 0, 0.1]))


def test_what_a_pin_holds_may_lie_in_a_wall():
    wall, pin = rigid(box(0.04, 0.1, 0.1), [0.025, 0, 0.1], fixed=True), {"position": [0.02, 0, 0.1]}
    assert not warning(wall=wall, a=CUBE | {"pins": [pin | {"shape": box(0.03, 0.05, 0.05)}]})
    assert not warning(wall=wall, a=CUBE | {"pins": [pin | {"shape": box(0.01), "to": "wall"}]})
    assert warning(wall=wall, a=CUBE | {"pins": [{"shape": box(0.01), "position": [-0.02, 0, 0.1]}]})


def test_sinks_emitters_and_shapes_that_never_collide_may_overlap():
    tap = {"type": "emitter", "material": "dough", "diameter": 0.01, "speed": 1, "capacity": 9, "position": [0, 0, 0.1]}
    assert not warning(a=CUBE, tap=tap, drain={"type": "sink", "shape": box(0.04), "position": [0, 0, 0.1]})
    assert not warning(
        ground=GROUND, post=rigid(box(0.04), [0, 0, 0.05], kinematic=True), a=rigid(ball(0.01), [1, 0, 1])
    )
    assert not warning(a=rigid(box(0.04)), b=rigid(box(0.04), attach="a"))


def test_a_drawn_pose_is_not_checked():
    entities = {"ground": GROUND, "a": rigid(box(0.04)), "b": rigid(box(0.04), attach="a")}
    assert warning_of(scene(entities, randomize={"a": {"mass": [1, 2]}}))
    assert not warning_of(scene(entities, randomize={"a": {"position": [[0, 0, 0.1], [0, 0, 0.2]]}}))


def test_a_robot_is_checked_where_it_starts(tmp_path):
    arm = robot(tmp_path, '<body name="tip"><joint name="x" type="slide" axis="1 0 0"/><geom size=".01"/></body>')
    arm |= {"position": [0, 0, 0.1]}
    assert "inside 'arm.tip'" in warning(a=CUBE, arm=arm)
    assert not warning(a=CUBE, arm=arm | {"joint_positions": [0.03]})
    assert not warning(a=CUBE, arm=arm | {"start": {"link": "tip", "position": [0.05, 0, 0.1]}})
    assert warning(a=CUBE, arm=arm | {"joint_positions": [0.05], "start": {"link": "tip", "position": [0, 0, 0.1]}})


def test_link_poses_agree_with_mujoco(tmp_path):
    import mujoco

    links = "".join(
        f'<body name="{kind}" pos=".1 .2 .3" euler="1 2 3"><geom size=".01"/>'
        f'<joint type="{kind}" axis="1 2 3" pos=".2 0 .1" ref="{0.3 * (kind != "ball")}"/>'
        for kind in ("hinge", "slide", "ball")
    )
    arm = robot(tmp_path, links + "</body>" * 3)
    assembly = assembly_of(pliant.Scene.from_dict({"entities": {"arm": arm}}))
    data = mujoco.MjData(reference := mujoco.MjModel.from_xml_path(arm["model"]))
    data.qpos = [0.7, -0.2, 0.5, -0.5, 0.1, 0.7]
    mujoco.mj_kinematics(reference, data)
    pose = link_poses(assembly.model.links, np.array([*assembly.q[:-6], *data.qpos]))[assembly.part("arm.ball").index]
    np.testing.assert_allclose(pose, pose_matrix(data.xpos[-1], data.xquat[-1]), atol=1e-9)


@pytest.mark.parametrize(
    "shape", [Box(size=(1, 2, 3)), Sphere(radius=1), Cylinder(radius=1, height=1), Capsule(radius=0.5, height=2)]
)
def test_depths_agree_with_the_nearest_triangle(shape):
    points, triangles = np.random.default_rng(0).normal(size=(40, 3)), shape.surface().triangles
    nearest = [trimesh.triangles.closest_point(triangles, np.tile(x, (len(triangles), 1))) - x for x in points]
    expected = np.linalg.norm(nearest, axis=2).min(1) * np.where(shape.contains(points), 1, -1)
    np.testing.assert_allclose(depths.in_primitive(shape, points), expected, atol=0.01)


def measured_pairs(monkeypatch, entities):
    """How many pairs get past the quick tests."""
    assembly, parted, results = assembly_of(scene(entities)), penetration._parted, []
    monkeypatch.setattr(penetration, "_parted", lambda *pair: results.append(parted(*pair)) or results[-1])
    model = model_of(assembly)[0]
    overlaps.warn_of_overlaps(assembly, model, link_poses(model.links, np.array(assembly.q)))
    return results.count(False)


def test_a_heap_gives_one_short_warning_and_ends_the_search(monkeypatch):
    with pytest.warns(UserWarning, match="'b0' starts 20 mm inside 'b4'; and there are more") as caught:
        assert measured_pairs(monkeypatch, {f"b{k}": soft(box(0.02), [0, 0, 0.1]) for k in range(256)}) == 5
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_packed_bodies_are_not_sampled(monkeypatch):
    sites = [np.array(site) for site in itertools.product(range(8), repeat=3) if sum(site) % 2]
    balls = {
        f"b{k}": soft(ball(0.01), list(site * 0.02 / 2**0.5 - [0.05, 0.05, -0.02])) for k, site in enumerate(sites)
    }
    assert len(balls) == 256 and measured_pairs(monkeypatch, balls) == 0


@pytest.mark.parametrize("path", sorted(SCENES.glob("**/*.yaml")), ids=lambda path: path.stem)
def test_no_built_in_scene_or_task_overlaps(path):
    description = pliant.Scene.load(path)
    assert not warning_of(description)
