"""The `atoms` entity, as scenes describe it. A scene of atoms holds nothing else, and its units are Å, fs and eV."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from pliant._schema import Spec, problem
from pliant.engine.description.entities import ENTITIES, Entity

MAX_ATOMS = 4_000_000  # over all environments
_TIME_STEPS = (1e-3, 50.0)  # fs

_Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_Count = Annotated[int, Field(ge=1, le=MAX_ATOMS)]
_Three = BeforeValidator(
    lambda value: value if isinstance(value, list | tuple) else (value,) * 3,
    json_schema_input_type=_Count | tuple[_Count, _Count, _Count],
)


def _or_path(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


class Structure(Spec):
    """A frame of an extended xyz file, or a periodic cubic crystal."""

    path: str | None = None
    frame: _Count | None = Field(None, description="counted from 1; needed if the file has several")
    lattice: Annotated[Literal["cubic", "bcc", "fcc", "diamond"] | None, _Lower] = None
    element: str | None = None
    spacing: PositiveFloat | None = Field(None, description="the side of a cube, Å")
    repeats: Annotated[tuple[_Count, _Count, _Count], _Three] = (1, 1, 1)

    @model_validator(mode="after")
    def _one_source(self) -> "Structure":
        crystal = [self.lattice, self.element, self.spacing]
        if any(crystal) if self.path else not all(crystal) or self.frame:
            raise problem("give a file's `path` (and `frame`), or else `lattice`, `element` and `spacing`.")
        return self


class PotentialSource(Spec):
    """A uf3 .json or LAMMPS .uf3 file, or a potential that is fitted to generated frames as the scene is built."""

    path: str | None = None
    fit_to: Annotated[Literal["stillinger_weber"] | None, _Lower] = Field(None, description="for silicon")
    frames: int = Field(200, ge=20, le=10_000, description="how many to generate")

    @model_validator(mode="after")
    def _one_source(self) -> "PotentialSource":
        if bool(self.path) == bool(self.fit_to):
            raise problem("give a file's `path`, or else `fit_to`.")
        return self


class Atoms(Entity):
    """Atoms that move under a three-body spline potential."""

    type: str = "atoms"
    structure: Annotated[Structure, BeforeValidator(_or_path, json_schema_input_type=Structure | str)]
    potential: Annotated[PotentialSource, BeforeValidator(_or_path, json_schema_input_type=PotentialSource | str)]
    temperature: float = Field(0.0, ge=0, le=1e6, description="of the first velocities and the thermostat, K")
    damping_time: PositiveFloat | None = Field(None, description="of a Langevin thermostat, fs; none by default")
    masses: dict[str, PositiveFloat] = Field({}, description="amu, by species; ASE's atomic weights by default")


ENTITIES["atoms"] = Atoms


def has_atoms(entities: Mapping[str, Entity]) -> bool:
    return any(isinstance(entity, Atoms) for entity in entities.values())


def check_time_step(dt: float) -> None:
    least, most = _TIME_STEPS
    if not least <= dt <= most:
        raise problem(f"is {dt:g}, but with atoms it is in fs, from {least:g} to {most:g}. Try 1.", "dt")
