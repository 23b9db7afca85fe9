"""A stage and its frames, as the tensors that the kernels draw."""

from typing import Any

import numpy as np
import torch

from pliant.engine.drawing.raster import SWELL
from pliant.engine.drawing.shading import spiral
from pliant.engine.drawing.stage import Frame, Stage, Surface
from pliant.engine.geometry.painted import Painted, shaded
from pliant.engine.surfaces import grains
from pliant.engine.surfaces.meshes import Meshes, join
from pliant.engine.surfaces.shaper import Shaper
from pliant.engine.surfaces.skins import on_device

Colors = dict[str, torch.Tensor]  # by cloud, shape (E, N, 3)


class Bodies:
    """Turns the clouds that are drawn as surfaces into triangles. The others are spheres: `loose` names them."""

    def __init__(self, stage: Stage, draw: str | None, device: torch.device) -> None:
        clouds, bounds = stage.clouds, stage.bounds
        self.loose = [n for n in clouds if draw == "particles" or clouds[n].look.kind in ("particles", "grains")]
        self.grainy = [name for name in self.loose if draw != "particles" and clouds[name].look.kind == "grains"]
        self._shapers = {
            name: Shaper(cloud.look, cloud.color, bounds, device)
            for name, cloud in clouds.items()
            if name not in self.loose
        }
        self.shaped, self._radii = list(self._shapers), {name: cloud.radius for name, cloud in clouds.items()}

    def __call__(self, name: str, frame: Frame, colors: Colors | None) -> Meshes:
        """Without `colors` it has its own."""
        return self._shapers[name](frame.particles[name], colors[name] if colors else None)

    def points(self, name: str, frame: Frame, colors: Colors, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The centres, colours and radii of a loose body's spheres in the first environment, on the host.

        Sand has coarser grains if it would have more than `most`.
        """
        own, radius = frame.particles[name], self._radii[name]
        numbers = (own["active"][0] & own["positions"][0].isfinite().all(1)).nonzero()[:, 0]
        centres, tints = (x[0, numbers].float().cpu().numpy() for x in (own["positions"], colors[name]))
        if name not in self.grainy:
            return centres, tints, np.full(len(centres), SWELL * radius)
        return grains.grains(numbers.cpu().numpy(), centres, tints, radius, most // own["active"].shape[1])


class Contents:
    """`clear` says whether liquids let through what is behind them."""

    def __init__(self, stage: Stage, draw: str | None, clear: bool, device: torch.device) -> None:
        self._stage, self._bodies = stage, Bodies(stage, draw, device)
        clouds, bodies = stage.clouds, self._bodies
        self._clear = [name for name in bodies.shaped if clear and clouds[name].look.kind == "liquid"]
        self._tags = {n: on_device(np.array([clouds[n].entity, n in bodies.grainy]), device) for n in bodies.loose}
        self._fixed = _rigid(stage, device) | {"grains": on_device(grains.patterns(), device)}
        film = max((0.5 * clouds[name].look.step for name in self._clear), default=1.0)  # thinner liquid fades away
        self._fixed |= {"spiral": on_device(spiral(), device), "film": film}
        reals, integers = self._fixed["rigid_vertices"], self._fixed["rigid_faces"]
        self._unread = dict.fromkeys(("spheres", "sphere_colors", "soft_points", "soft_normals", "soft_colors"), reals)
        self._unread |= dict.fromkeys(("sphere_tags", "soft_faces", "soft_envs", "soft_labels"), integers)
        looks = [own for name in bodies.shaped for own in (clouds[name].look, *clouds[name].look.variants)]
        skins = sum(len(look.skin.faces) for look in looks if look.skin)
        self.size = self._fixed["n_rigid"] // 128 + skins  # about the memory of so many particles

    def __call__(self, frame: Frame, colors: Colors, are_own: bool) -> dict[str, Any]:
        """The kernels' arguments. The last `n_clear` of the `n_soft` soft triangles are clear."""
        poses = torch.nn.functional.pad(frame.poses.float(), (0, 1), value=1.0)
        if frame.scales is not None:
            poses[..., 7] = frame.scales
        counts = {"n_envs": len(poses), "n_links": poses.shape[1], "n_spheres": 0, "n_soft": 0, "n_clear": 0}
        arguments = self._fixed | self._unread | counts | {"poses": poses.contiguous()}
        arguments |= self._spheres(frame, colors) if self._bodies.loose else {}
        return arguments | (self._triangles(frame, None if are_own else colors) if self._bodies.shaped else {})

    def _spheres(self, frame: Frame, colors: Colors) -> dict[str, Any]:
        names, spheres = self._bodies.loose, []
        for name in names:
            own, radius = frame.particles[name], self._stage.clouds[name].radius
            spheres.append(torch.cat([own["positions"].float(), (own["active"][..., None] * radius).float()], 2))
        tags = torch.cat([self._tags[name].expand(own.shape[1], 2) for name, own in zip(names, spheres, strict=True)])
        joined = {"spheres": torch.cat(spheres, 1), "sphere_colors": torch.cat([colors[name] for name in names], 1)}
        return {key: x.contiguous() for key, x in joined.items()} | {"sphere_tags": tags, "n_spheres": len(tags)}

    def _triangles(self, frame: Frame, colors: Colors | None) -> dict[str, Any]:
        names = sorted(self._bodies.shaped, key=lambda name: name in self._clear)
        meshes = {name: self._bodies(name, frame, colors) for name in names}
        labels = [own.faces.new_full((len(own.faces),), self._stage.clouds[n].entity) for n, own in meshes.items()]
        arguments: dict[str, Any] = {f"soft_{key}": x.contiguous() for key, x in vars(join([*meshes.values()])).items()}
        counts = {"n_soft": sum(map(len, labels)), "n_clear": sum(len(meshes[name].faces) for name in self._clear)}
        return arguments | counts | {"soft_labels": torch.cat(labels)}


def shaded_surface(surface: Surface) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's place, normal and colour, shape (V, 3, 3); and faces. Vertices are split at sharp edges."""
    mesh = shaded(Painted(surface.vertices.astype(float), surface.faces, surface.colors))
    colors = np.broadcast_to(surface.color, mesh.normals.shape) if mesh.colors is None else mesh.colors
    return np.stack([surface.vertices[mesh.sources], mesh.normals, colors], 1), mesh.faces


def _rigid(stage: Stage, device: torch.device) -> dict[str, Any]:
    """A face is three vertices, a link and a label. A plane is its first face, and comes last."""
    vertices, faces, count = [np.zeros((1, 3, 3))], [], 1  # a kernel takes no empty tensor
    for surface in sorted(stage.surfaces, key=lambda surface: surface.endless):
        rows, corners = shaded_surface(surface)
        corners = corners[:1] if surface.endless else corners
        faces.append(np.column_stack([corners + count, np.tile([surface.link, surface.entity], (len(corners), 1))]))
        vertices.append(rows)
        count += len(rows)
    n_planes = sum(surface.endless for surface in stage.surfaces)
    return {
        "rigid_vertices": on_device(np.concatenate(vertices), device),
        "rigid_faces": on_device(np.concatenate([*faces, np.zeros((1, 5), int)]), device),
        "n_rigid": sum(map(len, faces)) - n_planes,
        "n_planes": n_planes,
    }
