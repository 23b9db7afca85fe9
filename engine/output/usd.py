"""A run as a USD stage, for Blender, usdview and Omniverse. Frame k is the time code k."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pxr import Gf, Sdf, Tf, Usd, UsdGeom, UsdLux, UsdShade, Vt

from pliant._files import atomic_write
from pliant.engine.description.camera import Camera, projection
from pliant.engine.drawing.aiming import Rig
from pliant.engine.drawing.colors import Painter
from pliant.engine.drawing.contents import Bodies, shaded_surface
from pliant.engine.drawing.stage import Frame, Stage, Surface, extent

_GAMMA = 2.2  # USD's colours are in linear light
_MOST_GRAINS = 300_000  # of one body; those of a larger one are coarser
_SAVE_EVERY = 50  # frames; a binary file then holds them in place of the memory
_APERTURE = 0.24  # the height of the film, in tenths of a unit of length


@contextmanager
def usd(path: Path, stage: Stage, camera: Camera, fps: float, shown: list[int]) -> Iterator[Callable[[Frame], None]]:
    """Yields a function that takes a frame of the environments `shown`. Several stand side by side."""
    with atomic_write(path) as draft:
        try:
            writer = _Writer(Usd.Stage.CreateNew(str(draft)), stage, camera, fps, shown)
            yield writer.add
            writer.finish()
        except Tf.ErrorException as error:
            raise OSError(f"{path}: cannot be written ({error.args[-1].commentary.strip()}).") from None


class _Writer:
    def __init__(self, file: Any, stage: Stage, camera: Camera, fps: float, shown: list[int]) -> None:
        self._file, self._stage, self._camera, self._shown, self._count = file, stage, camera, shown, 0
        UsdGeom.SetStageUpAxis(file, UsdGeom.Tokens.z)
        UsdGeom.SetStageMetersPerUnit(file, 1.0)  # atoms too: Blender would scale true ångströms out of sight
        file.SetTimeCodesPerSecond(fps)
        file.SetFramesPerSecond(fps)
        self._root = UsdGeom.Xform.Define(file, "/World").GetPrim()
        file.SetDefaultPrim(self._root)
        self._time = self._root.CreateAttribute("pliant:time", Sdf.ValueTypeNames.Double)
        self._links: list[tuple[int, int, list[Any]]] = []  # an environment, a link, and its three operations
        self._prims: dict[tuple[int, str], Any] = {}

    def add(self, frame: Frame) -> None:
        if not self._count:
            self._lay_out(frame)
        now, poses = self._count, frame.poses.double().nan_to_num().tolist()
        self._time.Set(float(frame.time[0]), now)
        for env, link, (move, turn, scale) in self._links:
            move.Set(Gf.Vec3d(*poses[env][link][:3]), now)
            turn.Set(Gf.Quatf(*poses[env][link][3:]), now)
            scale.Set(Gf.Vec3f(1.0 if frame.scales is None else float(frame.scales[env, link])), now)
        colors = self._painter(frame)
        for (env, name), prim in self._prims.items():
            one, own = frame.of([env]), {name: colors[name][env : env + 1]}
            if name in self._bodies.loose:
                _set_points(prim, *self._bodies.points(name, one, own, _MOST_GRAINS), now)
            else:
                mesh = self._bodies(name, one, None if self._camera.color_by == "body" else own)
                rows = torch.stack([mesh.points, mesh.normals, mesh.colors], 1)
                _set_mesh(prim, rows.cpu().numpy(), mesh.faces.cpu().numpy(), now)
        view = self._rig(frame, 1, 1)[0][0, :12].view(4, 3).double().cpu().numpy() * [[1], [-1], [-1], [1]]
        self._view.Set(Gf.Matrix4d(np.column_stack([view, [0, 0, 0, 1]])), now)
        self._count += 1
        if self._count % _SAVE_EVERY == 0 and self._file.GetRootLayer().GetFileFormat().formatId != "usda":
            self._file.Save()

    def finish(self) -> None:
        self._file.SetStartTimeCode(0)
        self._file.SetEndTimeCode(max(self._count - 1, 0))
        self._file.Save()
        del self._file, self._root  # closes it, before it is renamed

    def _lay_out(self, first: Frame) -> None:
        stage, camera, device = self._stage, self._camera, first.time.device
        self._bodies, self._rig = Bodies(stage, camera.draw, device), Rig(stage, camera, first, device)
        self._painter = Painter(stage, camera.color_by, camera.color_max, device)
        size, columns = 2 * extent(stage, first, whole=True)[1], math.ceil(math.sqrt(len(self._shown)))
        for env, number in enumerate(self._shown):
            parent = self._root
            if len(self._shown) > 1:
                place = self._child(UsdGeom.Xform, self._root, f"env{number}")
                place.AddTranslateOp().Set(Gf.Vec3d(env % columns * size, env // columns * size, 0))
                parent = place.GetPrim()
            self._add_links(parent, env, size * (1 if len(self._shown) > 1 else 10) / 2)
            for name in stage.clouds:
                kind = UsdGeom.Points if name in self._bodies.loose else UsdGeom.Mesh
                self._prims[env, name] = self._child(kind, parent, name)
        for (_, name), prim in self._prims.items():
            cloud = stage.clouds[name]
            is_plain = camera.color_by == "body" and cloud.look.colors is None and name not in self._bodies.grainy
            self._paint(prim, cloud.color if is_plain else None, is_wet=cloud.look.kind == "liquid")
        self._add_camera()
        sky = self._child(UsdLux.DomeLight, self._root, "sky")
        sky.CreateIntensityAttr(0.6)
        sky.CreateColorAttr(Gf.Vec3f(0.9, 0.94, 1))  # without one, Blender leaves the world dark
        sun = self._child(UsdLux.DistantLight, self._root, "sun")
        sun.CreateIntensityAttr(0.8)
        sun.CreateNormalizeAttr(True)
        sun.AddRotateXYZOp().Set(Gf.Vec3f(30, -15, 0))

    def _add_links(self, parent: Any, env: int, plane_size: float) -> None:
        entities, links = dict[int, Any](), dict[int, Any]()
        for surface in self._stage.surfaces:
            if surface.link not in links:
                owner, name = (
                    self._stage.entities[surface.entity] if surface.entity >= 0 else "floor",
                    self._stage.links[surface.link],
                )
                if surface.entity not in entities:
                    entities[surface.entity] = self._child(UsdGeom.Xform, parent, owner)
                own = entities[surface.entity]
                if name != owner:
                    own = self._child(UsdGeom.Xform, own.GetPrim(), name.removeprefix(f"{owner}.") or "base")
                links[surface.link] = own.GetPrim()
                self._links.append((env, surface.link, [own.AddTranslateOp(), own.AddOrientOp(), own.AddScaleOp()]))
            self._add_surface(links[surface.link], surface, plane_size)

    def _add_surface(self, link: Any, surface: Surface, plane_size: float) -> None:
        mesh, (rows, faces) = self._child(UsdGeom.Mesh, link, f"{link.GetName()}_shape"), shaded_surface(surface)
        if surface.endless:
            rows[:, 0] += (rows[:, 0] - rows[:, 0].mean(0)) * (plane_size - 1)
        _set_mesh(mesh, rows, faces, Usd.TimeCode.Default())
        self._paint(mesh, surface.color if surface.colors is None else None)

    def _add_camera(self) -> None:
        camera, (fx, fy, cx, cy) = self._child(UsdGeom.Camera, self._root, "camera"), projection(self._camera)
        width, height = self._camera.width, self._camera.height
        focal = _APERTURE * fy / height
        camera.CreateFocalLengthAttr(focal)
        camera.CreateVerticalApertureAttr(_APERTURE)
        camera.CreateHorizontalApertureAttr(focal * width / fx)
        camera.CreateHorizontalApertureOffsetAttr(focal * (width / 2 - cx) / fx)
        camera.CreateVerticalApertureOffsetAttr(focal * (cy - height / 2) / fy)
        camera.CreateClippingRangeAttr(Gf.Vec2f(1e-3, 1e3) * self._rig.distance)
        self._view = camera.AddTransformOp()

    def _paint(self, prim: Any, color: tuple[float, ...] | None, is_wet: bool = False) -> None:
        """Gives it a material of one `color`, or else one that reads the colours of its vertices."""
        types, material = (
            Sdf.ValueTypeNames,
            UsdShade.Material.Define(self._file, prim.GetPath().AppendChild("material")),
        )
        shader = UsdShade.Shader.Define(self._file, material.GetPath().AppendChild("surface"))
        shader.CreateIdAttr("UsdPreviewSurface")
        shader.CreateInput("roughness", types.Float).Set(0.1 if is_wet else 0.55)
        diffuse = shader.CreateInput("diffuseColor", types.Color3f)
        if color is None:
            reader = UsdShade.Shader.Define(self._file, material.GetPath().AppendChild("colors"))
            reader.CreateIdAttr("UsdPrimvarReader_float3")
            reader.CreateInput("varname", types.String).Set("displayColor")
            diffuse.ConnectToSource(reader.CreateOutput("result", types.Float3))
        else:
            diffuse.Set(Gf.Vec3f(*(x**_GAMMA for x in color)))
        material.CreateSurfaceOutput().ConnectToSource(shader.CreateOutput("surface", types.Token))
        UsdShade.MaterialBindingAPI.Apply(prim.GetPrim()).Bind(material)

    def _child(self, kind: Any, parent: Any, name: str) -> Any:
        """Under a valid name of its own."""
        stem = taken = Tf.MakeValidIdentifier(name)
        number = 1
        while parent.GetChild(taken):
            taken = f"{stem}_{(number := number + 1)}"
        child = kind.Define(self._file, parent.GetPath().AppendChild(taken))
        if stem != name:
            child.GetPrim().SetDisplayName(name)
        return child


def _set_mesh(mesh: Any, rows: np.ndarray, faces: np.ndarray, time: Any) -> None:
    """`rows` (V, 3, 3) has each vertex's place, normal and colour."""
    _set_vertices(mesh, rows[:, 0], rows[:, 2], 0.0, time)
    mesh.CreateNormalsAttr().Set(_vectors(rows[:, 1]), time)
    mesh.CreateFaceVertexCountsAttr().Set(Vt.IntArray.FromNumpy(np.full(len(faces), 3, np.int32)), time)
    mesh.CreateFaceVertexIndicesAttr().Set(Vt.IntArray.FromNumpy(faces.astype(np.int32).ravel()), time)
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)
    mesh.CreateDoubleSidedAttr(True)


def _set_points(points: Any, centres: np.ndarray, colors: np.ndarray, radii: np.ndarray, time: int) -> None:
    _set_vertices(points, centres, colors, radii.max(initial=0), time)
    points.CreateWidthsAttr().Set(Vt.FloatArray.FromNumpy((2 * radii).astype(np.float32)), time)


def _set_vertices(prim: Any, points: np.ndarray, colors: np.ndarray, margin: float, time: Any) -> None:
    box = np.array([points.min(0) - margin, points.max(0) + margin]) if len(points) else np.zeros((2, 3))
    prim.CreatePointsAttr().Set(_vectors(points), time)
    prim.CreateExtentAttr().Set(_vectors(box), time)
    prim.CreateDisplayColorPrimvar(UsdGeom.Tokens.vertex).Set(_vectors(colors.clip(0, 1) ** _GAMMA), time)


def _vectors(values: np.ndarray) -> Any:
    return Vt.Vec3fArray.FromNumpy(np.ascontiguousarray(values, np.float32))
