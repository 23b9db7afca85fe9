"""A validated description of what to simulate."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, PositiveFloat, PrivateAttr, model_validator

from pliant._errors import InputError, suggest
from pliant._schema import Aside, Place, Spec, Vector, problem
from pliant.engine.description import yaml_file
from pliant.engine.description.atoms import check_time_step, has_atoms
from pliant.engine.description.camera import Camera
from pliant.engine.description.cloth import ThinBody
from pliant.engine.description.commands import ACTIONS, Command
from pliant.engine.description.entities import AnyEntity, Domain, Emitter, Rigid, Soft
from pliant.engine.description.ranges import Ranges
from pliant.engine.description.sensors import AnySensor
from pliant.materials import Material
from pliant.solvers.model.records import MAX_SUBSTEPS

VERSION = 1
_CLOTH_SUBSTEP = 0.02  # s
MAX_ENTITIES = 4096
MAX_STEPS = 2**24  # the state counts steps in its own precision, and float32 stops here


def _version(value: Any) -> Any:
    if str(value) not in (str(VERSION), f"{VERSION}.0"):
        raise problem(f"is {value!r}, but this pliant reads version {VERSION}. Upgrade pliant, or correct the number.")
    return VERSION


def _substeps(value: Any) -> Any:
    if str(value).lower() == "auto":
        return "auto"
    try:
        if float(value).is_integer() and 1 <= float(value) <= MAX_SUBSTEPS:
            return int(float(value))
    except (TypeError, ValueError, OverflowError):
        pass
    raise problem(f"should be `auto` or a whole number from 1 to {MAX_SUBSTEPS:,}, but is {value!r:.40}.")


class SceneDescription(Spec):
    """What to simulate. Units are SI, with z up. `docs/scenes.md` describes every key.

    A file may be UTF-8, UTF-16 or Windows-1252. 1e5 is a number, and 010 is ten. Names of types and presets ignore
    case, spaces, hyphens and underscores. Unknown keys, duplicate keys, decimal commas and YAML tags are refused.
    """

    model_config = ConfigDict(title="Scene")

    version: Annotated[int, BeforeValidator(_version)] = VERSION
    dt: PositiveFloat = Field(5e-3, description="the length of a step, s")
    substeps: Annotated[int | Literal["auto"], BeforeValidator(_substeps)] = "auto"
    gravity: Vector = (0.0, 0.0, -9.81)
    domain: Domain | None = None
    entities: dict[str, AnyEntity] = Field(min_length=1, max_length=MAX_ENTITIES)
    max_contacts: int | None = Field(
        None, ge=1, description="pairs of rigid shapes that may touch at once; more fail an environment"
    )
    duration: PositiveFloat = Field(1.0, description="how long `pliant run` runs, s")
    script: list[Command] = []
    randomize: dict[str, Ranges] = Field({}, description="by entity: ranges to draw from at each reset")
    camera: Camera = Camera()
    sensors: dict[str, AnySensor] = Field({}, max_length=MAX_ENTITIES, description="by name, for `Simulation.sense`")

    _source: yaml_file.Source = PrivateAttr(yaml_file.Source("scene"))
    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _assembly: Aside = PrivateAttr(default_factory=Aside)  # see `assembly_of`

    def to_dict(self) -> dict[str, Any]:
        """Plain values that `from_dict` takes back."""
        return self.model_dump(mode="json", exclude_none=True)

    @property
    def folder(self) -> Path:
        """What the scene's paths are relative to."""
        return self._folder

    @property
    def steps(self) -> int:
        """The steps that cover `duration`."""
        return math.ceil(self.duration / self.dt - 1e-6)

    def _error(self, place: Place, message: str) -> InputError:
        return self._source.error(place, message)

    @model_validator(mode="after")
    def _parts_agree(self) -> "SceneDescription":
        for name, entity in self.entities.items():
            if isinstance(entity, Soft | Emitter):
                if self.domain is None:
                    raise problem(
                        "soft material needs a `domain` with `lower`, `upper` and `cell_size`.", "entities", name
                    )
                self._check_stable(name, entity.material, self.domain)
            if isinstance(entity, ThinBody) and self.substeps != "auto" and self.dt / self.substeps > _CLOTH_SUBSTEP:
                fix = f"Use at least {math.ceil(self.dt / _CLOTH_SUBSTEP)}, or `substeps: auto`."
                raise problem(f"are over {_CLOTH_SUBSTEP:g} s long, too long for {name!r}. {fix}", "substeps")
        if has_atoms(self.entities):
            check_time_step(self.dt)
        if self.steps > MAX_STEPS:
            message = f"takes {self.steps:.3g} steps, past the limit of {MAX_STEPS:,}. Shorten it, or lengthen `dt`."
            raise problem(message, "duration" if "duration" in self.model_fields_set else "dt")
        for index, command in enumerate(self.script):
            target = self.entities.get(command.entity)
            if target is None:
                raise problem(f"no such entity. {suggest(command.entity, self.entities)}", "script", index, "entity")
            kind = ACTIONS[command.action]
            if not isinstance(target, kind) or (isinstance(target, Rigid) and command.move and not target.kinematic):
                needed = "kinematic rigid" if command.move else kind.model_fields["type"].default
                raise problem(
                    f"is for a {needed} entity, which {command.entity!r} is not.", "script", index, command.action
                )
        return self

    def _check_stable(self, name: str, material: Material, domain: Domain) -> None:
        needed = domain.substeps_for(material, self.dt)
        if needed > (MAX_SUBSTEPS if self.substeps == "auto" else self.substeps):
            need = f"substeps must be under {material.stable_substep(domain.cell_size):.3g} s"
            if needed > MAX_SUBSTEPS:
                fix = f"That takes {needed:,}, past the limit of {MAX_SUBSTEPS:,}. Soften it, or use a shorter `dt`."
                raise problem(f"is so stiff that {need}. {fix}", "entities", name, "material")
            fix = f"Use at least {needed} substeps, or `substeps: auto`."
            raise problem(f"is unstable for {name!r}, whose {need}. {fix}", "substeps")
