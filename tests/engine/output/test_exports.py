"""USD and the series, read back by USD's and VTK's own libraries."""

import math
import sys

import numpy as np
import pytest
import trimesh
from pxr import Gf, Usd, UsdGeom, UsdShade
from scenery import box, scene, soft
from tap_scene import TAP, tap
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOLegacy import vtkUnstructuredGridReader
from vtkmodules.vtkIOPLY import vtkPLYReader

import pliant
from pliant.commands.run import run


def in_world(prim, time):
    mesh, matrix = UsdGeom.Mesh(prim), np.array(UsdGeom.Xformable(prim).ComputeLocalToWorldTransform(time))
    faces = np.reshape(mesh.GetFaceVertexIndicesAttr().Get(time), (-1, 3))
    assert list(mesh.GetFaceVertexCountsAttr().Get(time)) == [3] * len(faces)
    return trimesh.Trimesh(np.reshape(mesh.GetPointsAttr().Get(time), (-1, 3)) @ matrix[:3, :3] + matrix[3, :3], faces)


@pytest.mark.parametrize("suffix", ["usdc", "USDA"])
def test_usd_holds_the_moving_meshes_and_the_camera(tmp_path, suffix):
    sim, path, volumes = tap().build(), tmp_path / f"a é.{suffix}", []
    lens = {"fx": 500, "fy": 450, "cx": 300, "cy": 250}
    camera = pliant.Camera(position=[0.1, -0.3, 0.2], look_at=[0, 0, 0.02], intrinsics=lens)
    with pliant.Recorder(sim, path, fps=20, camera=camera) as recorder:
        for steps in (0, 10, 10):
            sim.step(steps)
            recorder.capture()
            volumes.append(
                [trimesh.Trimesh(*(x.cpu() for x in sim[n].surface())).volume for n in ("dough", "tap") if steps]
            )
    stage = Usd.Stage.Open(str(path))
    if Usd.GetVersion() >= (0, 26, 8):  # older wheels lack the validators
        from pxr.UsdValidation import ValidationContext, ValidationRegistry

        assert not ValidationContext(ValidationRegistry().GetOrLoadAllValidators()).Validate(stage)
    assert (UsdGeom.GetStageUpAxis(stage), UsdGeom.GetStageMetersPerUnit(stage)) == ("Z", 1)
    assert (stage.GetStartTimeCode(), stage.GetEndTimeCode(), stage.GetTimeCodesPerSecond()) == (0, 2, 20)
    dough, water, paddle = (stage.GetPrimAtPath(f"/World/{name}") for name in ("dough", "tap", "paddle/paddle_shape"))
    assert [in_world(paddle, time).centroid[2] for time in (0, 2)] == pytest.approx([0.035, 0.022], abs=1e-5)
    assert not len(in_world(water, 0).faces)
    for time in (1, 2):
        meshes = [in_world(prim, time) for prim in (dough, water)]
        assert all(m.is_watertight for m in meshes) and [m.volume for m in meshes] == pytest.approx(
            volumes[time], rel=1e-4
        )
    assert in_world(dough, 2).bounds[1, 2] < 0.016
    shader = UsdShade.MaterialBindingAPI(paddle).ComputeBoundMaterial()[0].ComputeSurfaceSource()[0]
    assert np.argmax(shader.GetInput("diffuseColor").Get()) == 1
    frustum = UsdGeom.Camera(stage.GetPrimAtPath("/World/camera")).GetCamera(2).frustum
    x, y, _ = (frustum.ComputeViewMatrix() * frustum.ComputeProjectionMatrix()).Transform(Gf.Vec3d(0.025, 0, 0.032))
    rows, columns = (
        ((sim.segment(camera)[0] == 2) & (sim.render(camera)[0][0, ..., 1] > 190)).nonzero().float().mean(0).tolist()
    )
    assert (320 * (1 + x) - 0.5, 240 * (1 - y) - 0.5) == pytest.approx((columns, rows), abs=1)  # the paddle's lit top
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


def test_usd_has_grains_for_sand_and_any_name_and_several_environments(tmp_path):
    entities = {"a/b": soft(box(0.02), [0, 0, 0.01], "dry_sand"), "a b": soft(box(0.02), [0.05, 0, 0.01], "dough")}
    sim = scene(entities).build(3)
    with pliant.Recorder(sim, tmp_path / "a.usd", envs=[0, 2]) as recorder:
        recorder.capture()
    stage = Usd.Stage.Open(str(tmp_path / "a.usd"))
    _, sand, dough = stage.GetPrimAtPath("/World/env2").GetChildren()
    assert (sand.GetDisplayName(), dough.GetDisplayName()) == ("a/b", "a b")
    grains = np.array(UsdGeom.Points(sand).GetPointsAttr().Get(0))
    assert len(grains) == 24 * 64 and np.ptp(grains, 0) == pytest.approx([0.02] * 3, abs=1e-3)
    assert in_world(dough, 0).centroid[0] > in_world(stage.GetPrimAtPath("/World/env0/a_b_2"), 0).centroid[0] + 0.2


def test_usd_without_its_extra_is_refused_at_once(tmp_path, monkeypatch, device):
    monkeypatch.setitem(sys.modules, "pxr.Usd", None)
    with pytest.raises(pliant.InputError, match=r'pip install "\.\[usd\]"'):
        run(str(TAP), device=device, out=[tmp_path / "a.usdc"])


def test_vtk_reads_the_particles_data_from_both_series(tmp_path):
    sim = tap().build()
    sim.step(20)
    with pliant.Recorder(sim, tmp_path / "a.ply", tmp_path / "a.vtk") as recorder:
        recorder.capture()

    def read(reader, name):
        reader.SetFileName(str(tmp_path / name))
        reader.Update()
        data = reader.GetOutput().GetPointData()
        return {data.GetArrayName(k): vtk_to_numpy(data.GetArray(k)) for k in range(data.GetNumberOfArrays())}

    ply, vtk = read(vtkPLYReader(), "a_00000.ply"), read(vtkUnstructuredGridReader(), "a_00000.vtk")
    speeds = np.concatenate([sim[n].velocities[0][sim[n].active[0]].cpu() for n in ("dough", "tap")])
    assert np.array_equal(ply["Normals"], speeds) and np.array_equal(vtk["velocity"], speeds)
    assert np.array_equal(ply["TCoords"].T, [vtk["stress_norm"], vtk["body"]]) and np.array_equal(
        ply["RGB"], vtk["color"]
    )
    assert vtk["stress_norm"][:27] == pytest.approx(sim["dough"].stress[0].flatten(1).norm(dim=1).tolist())
    assert math.isclose(vtk["body"].sum(), int(sim["tap"].active.sum())) and "RGB" in read(
        vtkPLYReader(), "a-rigid_00000.ply"
    )
