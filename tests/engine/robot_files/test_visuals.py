"""Robots are drawn with their files' visual shapes and colours."""

import mujoco
import numpy as np
import pytest
import trimesh
from PIL import Image
from scenery import robot

import pliant
from pliant.engine.drawing.stage import stage_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
DRAWN = 'contype="0" conaffinity="0" mass="0"'
URDF = """<robot name="r"><material name="blue"><color rgba="0 0 1 1"/></material><link name="base">
  <visual><origin xyz="0 0 1" rpy="0 0 1.5707963"/><geometry><mesh filename="{mesh}" scale="2 1 1"/></geometry>
    <material name="blue"/></visual>
  <visual><geometry><cylinder radius="0.1" length="0.4"/></geometry>
    <material name="own"><color rgba="0 1 0 1"/></material></visual>
  <collision><geometry><box size="0.3 0.3 0.3"/></geometry></collision></link></robot>"""


def surfaces(entity):
    scene = pliant.Scene.from_dict({"entities": {"r": entity}})
    return [
        (s.color, np.array([s.vertices.min(0), s.vertices.max(0)]), s)
        for s in stage_of(scene._assembly.value, {"r": 0}).surfaces
    ]


def urdf(folder, mesh):
    (folder / "r.urdf").write_text(URDF.format(mesh=mesh))
    return {"type": "robot", "model": str(folder / "r.urdf")}


@pytest.fixture
def brick():
    return trimesh.creation.box(bounds=[[0, 0, 0], [0.1, 0.2, 0.3]])


@pytest.mark.parametrize(("name", "channel"), [("m.stl", 2), ("m.obj", 2), ("red.glb", 0), ("red.dae", 0)])
def test_a_urdf_link_has_its_visuals_and_a_meshs_own_colour_comes_first(tmp_path, brick, name, channel):
    if name.startswith("red"):
        brick.visual = trimesh.visual.TextureVisuals(
            material=trimesh.visual.material.PBRMaterial(baseColorFactor=[255, 0, 0, 255])
        )
    brick.export(tmp_path / name)
    (color, box, _), (green, cylinder, _) = surfaces(urdf(tmp_path, name))
    assert np.argmax(color) == channel and box == pytest.approx(np.array([[-0.2, 0, 1], [0, 0.2, 1.3]]), abs=1e-6)
    assert green == (0, 1, 0) and cylinder[1] == pytest.approx([0.1, 0.1, 0.2])


def test_an_mjcf_body_has_its_visual_mesh_and_hides_its_collision_group(tmp_path, brick):
    brick.export(tmp_path / "m.stl")
    body = f"""<body name="b"><joint/><geom size="0.5" group="3"/>
      <geom type="mesh" mesh="m" pos="0 0 1" euler="0 0 1.5707963" material="red" group="2" {DRAWN}/></body>"""
    entity = robot(
        tmp_path,
        body,
        '<asset><mesh name="m" file="m.stl" scale="2 1 1"/><material name="red" rgba="1 0 0 1"/></asset>',
    )
    [(color, box, _)] = surfaces(entity)
    assert color == (1, 0, 0) and box == pytest.approx(np.array([[-0.2, 0, 1], [0, 0.2, 1.3]]), abs=1e-6)
    assert surfaces(entity | {"color": [0, 1, 0]})[0][0] == (0, 1, 0)


def test_an_mjcf_texture_is_drawn_the_right_way_up_and_may_be_missing(tmp_path, brick):
    brick.visual = trimesh.visual.TextureVisuals(brick.vertices[:, [0, 2]] / [0.1, 0.3])
    brick.export(tmp_path / "m.obj")
    Image.fromarray(np.array([[[255, 0, 0]] * 2, [[0, 0, 255]] * 2], np.uint8)).save(tmp_path / "t.png")
    assets = '<mesh name="m" file="m.obj"/><texture name="t" type="2d" file="t.png"/><material name="a" texture="t"/>'
    body = f'<body><joint/><geom size="0.5" group="3"/><geom type="mesh" mesh="m" material="a" {DRAWN}/></body>'
    [(_, _, surface)] = surfaces(entity := robot(tmp_path, body, f"<asset>{assets}</asset>"))
    heights = surface.vertices[surface.faces][..., 2]
    assert (surface.colors[heights > 0.16] == [1, 0, 0]).all() and (surface.colors[heights < 0.14] == [0, 0, 1]).all()
    (tmp_path / "t.png").unlink()
    with pytest.warns(UserWarning, match="textures.*t.png"):
        assert surfaces(entity)[0][1][1] == pytest.approx([0.1, 0.2, 0.3], abs=1e-6)


@pytest.mark.parametrize("content", [None, b"not a mesh"])
def test_a_missing_or_broken_visual_mesh_warns_and_its_link_alone_falls_back(tmp_path, brick, content):
    brick.export(tmp_path / "good.stl")
    if content:
        (tmp_path / "gone.stl").write_bytes(content)
    link = '<body name="{0}"><joint/><geom size="0.5" group="3"/><geom type="mesh" mesh="{0}" {1}/></body>'
    meshes = '<asset><mesh file="gone.stl"/><mesh file="good.stl"/></asset>'
    with pytest.warns(UserWarning, match="collision shapes are drawn for link 'gone'.*gone.stl"):
        found = surfaces(robot(tmp_path, link.format("gone", DRAWN) + link.format("good", DRAWN), meshes))
    assert [box[1, 2] for _, box, _ in found] == pytest.approx([0.5, 0.3])
    for name in ("gone.stl", "package://nowhere/gone.dae"):
        with pytest.warns(UserWarning, match="r.urdf: collision shapes are drawn for link 'base'.*gone"):
            [(_, box, _)] = surfaces(urdf(tmp_path, name))
        assert box[1] == pytest.approx([0.15] * 3)


def test_real_robots_have_their_visual_meshes(data):
    with pytest.warns(UserWarning, match="inertia"):
        hand = surfaces({"type": "robot", "model": str(data / "robots/allegro/allegro_hand_right.urdf")})
    assert len(hand) == 21 and min(len(surface.faces) for *_, surface in hand) > 100
    path = data / "robots/robotiq_2f85/2f85.xml"
    model = mujoco.MjModel.from_xml_path(str(path))
    faces = model.mesh_facenum[model.geom_dataid[model.geom_group == 2]]
    drawn = [len(surface.faces) for *_, surface in surfaces({"type": "robot", "model": str(path)})]
    assert drawn == pytest.approx(faces.tolist(), rel=0.01)
