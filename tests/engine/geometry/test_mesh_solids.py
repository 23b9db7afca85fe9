"""A mesh's mass and pose, whatever state it was exported in. Nothing here compiles."""

import numpy as np
import pytest
import trimesh
from scenery import rigid, scene, slow, soft
from scipy.spatial.transform import Rotation

import pliant
from pliant.engine.geometry.mesh_files import read_mesh
from pliant.engine.geometry.meshes import MeshSolid

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
CUBE = trimesh.creation.box().subdivide().subdivide().triangles
FAULTS = {
    "sound": lambda part: part,
    "inside out": lambda part: part[:, ::-1],
    "a triangle missing": lambda part: part[1:],
    "inside out, and a triangle missing": lambda part: part[1:, ::-1],
    "some faces turned": lambda part: np.concatenate([part[:20, ::-1], part[20:]]),
    "drawn from both sides": lambda part: np.concatenate([part, part[:, ::-1]]),
}


def solid_of(*parts):
    corners = np.concatenate(parts)
    return MeshSolid(corners.reshape(-1, 3), np.arange(3 * len(corners)).reshape(-1, 3))


@pytest.mark.parametrize("first", FAULTS)
@pytest.mark.parametrize("second", FAULTS)
def test_each_part_counts_whole_whatever_is_wrong_with_it(first, second):
    solid = solid_of(FAULTS[first](CUBE), FAULTS[second](CUBE * 2 + [3, 0, 0]), CUBE + [0, 3, 0])
    assert solid.closed and solid.volume() == pytest.approx(10)
    np.testing.assert_allclose(solid.center_of_mass() + solid.offset, [2.4, 0.3, 0], atol=1e-9)


@pytest.mark.parametrize("mirrored", [(1, 1), (1, -1), slow((-1, 1))])
@pytest.mark.parametrize("lost", [lost if lost == 5 else slow(lost) for lost in range(12)])
def test_parts_that_share_a_face_count_whole_whichever_triangles_they_lack(mirrored, lost):
    first, second = (trimesh.creation.box().triangles * [side, 1, 1] for side in mirrored)
    for other in [[], *range(12)]:
        solid = solid_of(np.delete(first, lost, 0), np.delete(second, other, 0) + [1, 0, 0])
        assert solid.closed and solid.volume() == pytest.approx(2), other


@pytest.mark.parametrize("turn", [0, 1])
def test_where_parts_overlap_counts_once(turn):
    axes = Rotation.from_rotvec([turn, 2 * turn, 0]).as_matrix()
    solid = solid_of(CUBE @ axes.T, (CUBE * [1, 0.999, 0.999] + [0.5, 0, 0]) @ axes.T)
    assert solid.volume() == pytest.approx(1.5, rel=3e-3)
    np.testing.assert_allclose(axes.T @ solid.unit_inertia() @ axes, np.diag([2, 3.25, 3.25]) / 12, atol=2e-3)


def test_a_seam_whose_sides_are_cut_differently_is_no_hole():
    coarse = trimesh.creation.box().triangles
    solid = solid_of(CUBE[CUBE[..., 2].min(1) == 0.5], coarse[coarse[..., 2].min(1) < 0.5])
    assert solid.closed and solid.volume() == pytest.approx(1)


def test_an_open_box_is_a_shell():
    solid = solid_of(CUBE[CUBE[..., 2].min(1) < 0.5])
    assert not solid.closed and solid.volume() == pytest.approx(5 * solid.thickness)


def sides(path, **options):
    post = soft({"type": "mesh", "path": str(path), **options}, [0, 0, 0.1])
    body = scene({"post": post}).build()["post"]
    return (body.positions[0].amax(0) - body.positions[0].amin(0) + body.spacing).tolist()


@pytest.mark.parametrize("suffix", ["glb", "stl"])
def test_up_stands_a_mesh_up_and_a_gltf_without_it_warns(tmp_path, suffix):
    trimesh.creation.box([0.02, 0.1, 0.04]).export(path := tmp_path / f"post.{suffix}")
    assert sides(path, up="y") == pytest.approx([0.02, 0.04, 0.1], abs=1e-4)
    assert sides(path, up="z") == pytest.approx([0.02, 0.1, 0.04], abs=1e-4)
    if suffix == "glb":
        with pytest.warns(UserWarning, match="post.glb.*`up: y`"):
            assert sides(path) == sides(path, up="z")


def test_a_meshs_y_axis_ends_up_and_not_down(tmp_path):
    trimesh.creation.box([0.02] * 3).apply_translation([0.01, 0.05, 0.02]).export(path := tmp_path / "cube.glb")
    cube = soft({"type": "mesh", "path": str(path), "up": "y", "centered": False}, [0, 0, 0])
    centre = scene({"cube": cube}).build()["cube"].center_of_mass[0]
    assert centre.tolist() == pytest.approx([0.01, -0.02, 0.05], abs=1e-5)


COLLADA = """<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><unit meter="0.01"/><up_axis>Y_UP</up_axis></asset>
<library_materials><material id="paint"><instance_effect url="#absent"/></material></library_materials>
<library_geometries><geometry id="g"><mesh>
  <source id="s"><float_array id="a" count="24">0 0 0 1 0 0 1 2 0 0 2 0 0 0 3 1 0 3 1 2 3 0 2 3</float_array>
    <technique_common><accessor source="#a" count="8" stride="3">
      <param name="X" type="float"/><param name="Y" type="float"/><param name="Z" type="float"/>
    </accessor></technique_common></source>
  <vertices id="v"><input semantic="POSITION" source="#s"/></vertices>
  <polylist count="6" material="paint"><input semantic="VERTEX" source="#v" offset="0"/>
    <vcount>4 4 4 4 4 4</vcount><p>3 2 1 0 4 5 6 7 0 1 5 4 1 2 6 5 2 3 7 6 3 0 4 7</p></polylist>
</mesh></geometry></library_geometries>
<library_visual_scenes><visual_scene id="w"><node><instance_geometry url="#g"/></node>
  <node><translate>-5 0 0</translate><node><scale>-2 1 1</scale><instance_geometry url="#g"/></node></node>
</visual_scene></library_visual_scenes><scene><instance_visual_scene url="#w"/></scene></COLLADA>"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_collada_file_places_its_nodes_in_its_unit_and_needs_no_materials(tmp_path, encoding):
    (path := tmp_path / "pair.dae").write_text(COLLADA, encoding)
    mesh = read_mesh(path)
    assert [*mesh.vertices.min(0), *mesh.vertices.max(0)] == [-7, 0, 0, 1, 2, 3]
    pair = rigid({"type": "mesh", "path": str(path)})
    assert pliant.Scene.from_dict({"entities": {"pair": pair}}).build()["pair"].mass == pytest.approx(0.018)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('meter="0.01"', 'meter="cm"', "`meter` is not a positive number"), ('url="#g"', 'url="#h"', "cannot be read")],
)
def test_a_faulty_collada_file_is_refused(tmp_path, old, new, message):
    (path := tmp_path / "pair.dae").write_text(COLLADA.replace(old, new, 1))
    with pytest.raises(pliant.InputError, match=f"pair.dae.*{message}"):
        read_mesh(path)
