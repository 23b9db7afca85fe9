"""A scene: a description that has been checked against its files, and can be built."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pliant._files import PathLike
from pliant.engine.assembly.assemble import assembly_of
from pliant.engine.description import yaml_file
from pliant.engine.description.atoms import has_atoms
from pliant.engine.description.scene import SceneDescription

if TYPE_CHECKING:
    from pliant.engine.simulation import Simulation


class Scene(SceneDescription):
    """What to simulate. Units are SI, with z up. `docs/scenes.md` describes every key."""

    @classmethod
    def load(cls, path: PathLike) -> "Scene":
        """Reads a YAML file. Paths in it are relative to it."""
        return cls._checked(*yaml_file.read(path), Path(path).absolute().parent)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], folder: PathLike = ".") -> "Scene":
        """From what a YAML file would hold. Paths in it are relative to `folder`."""
        return cls._checked(data, yaml_file.Source("scene"), Path(folder).absolute())

    def build(
        self,
        n_envs: int = 1,
        requires_grad: bool = False,
        seed: int = 0,
        *,
        on_failure: str = "raise",
        check_every: int = 10,
        schedule: str = "auto",
        script: bool = True,
        tape_budget: float | None = None,
        grid: str = "auto",
    ) -> "Simulation":
        """Makes a batch of environments. Kernels compile at the first step.

        It warns of bodies that start inside each other. That check leaves out emitters, sinks, cloth in cloth, what a
        pin holds, the links of one robot, and poses that `randomize` draws.

        Args:
            requires_grad: Records the steps, so that torch can differentiate them.
            on_failure: "raise" a `SimulationError`; or "flag" the environment in `failed`, and freeze it until reset.
            check_every: The fewest substeps between two looks at the failure flags. A GPU raises one look late.
            schedule: "auto", "per_environment" or "chunked".
            script: Whether `step` plays the scene's script.
            tape_budget: Bytes that the tape may use. By default, half of the free memory.
            grid: "dense"; "sparse", which is slower, but has memory only where there is material; or "auto".
        """
        from pliant.engine.simulation import Options

        options = Options(
            n_envs=n_envs,
            requires_grad=requires_grad,
            seed=seed,
            on_failure=on_failure,  # type: ignore[arg-type]
            check_every=check_every,
            schedule=schedule,
            script=script,
            tape_budget=tape_budget,
            grid=grid,  # type: ignore[arg-type]
        )
        if has_atoms(self.entities):
            from pliant.engine.atoms.atom_simulation import AtomSimulation

            return AtomSimulation(self, options)
        from pliant.engine.body_simulation import BodySimulation

        return BodySimulation(self, options)

    @classmethod
    def _checked(cls, data: Any, source: yaml_file.Source, folder: Path) -> "Scene":
        scene = source.validate(cls, data)
        scene._source, scene._folder = source, folder
        assembly_of(scene)
        return scene
