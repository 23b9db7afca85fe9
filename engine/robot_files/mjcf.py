"""Compiles an MJCF file with MuJoCo, which reads UTF-8 alone and insists on files that only draw."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from html import unescape
from pathlib import Path
from typing import Any

import mujoco

from pliant._errors import InputError
from pliant._files import decode, read_bytes
from pliant.engine.robot_files import mjcf_meshes

MAX_BYTES = 64 * 2**20
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_INCLUDE = re.compile(r"""<(?:include|model)\s[^>]*?file\s*=\s*(["'])(.*?)\1""")


@dataclass(frozen=True)
class XmlFile:
    path: Path
    text: str  # without comments, and without its declaration, whose encoding no longer holds
    is_utf8: bool

    @classmethod
    def read(cls, path: Path) -> "XmlFile":
        data = read_bytes(path, MAX_BYTES)
        text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), decode(data)).rstrip("\0")
        text = re.sub(r"<\?xml\s.*?\?>", "", text, count=1, flags=re.DOTALL)
        if "<!ENTITY" in text:
            raise InputError(f"{path}: declares XML entities, which are not read. Write their values out.")
        return cls(path, text, b"\0" not in data and data.decode(errors="replace").encode() == data)

    @property
    def is_urdf(self) -> bool:
        root = re.search(r"<(robot|mujoco)[\s>]", self.text)
        return root is not None and root[1] == "robot"


@contextmanager
def warnings_to(listener: Callable[[str], None]) -> Iterator[None]:
    """Without a listener, MuJoCo writes a log into the working folder."""
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(listener)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)


def message_of(error: ValueError) -> str:
    """On one line, and without MuJoCo's prefix."""
    return re.sub(r"^((XML )?Error: )+", "", " ".join(str(error).split()))


def compile_model(main: XmlFile, remarks: list[str]) -> Any:
    """Adds to `remarks` what MuJoCo warns of, and masses that are too great."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        spec = read_spec(main, with_textures=False)
        mjcf_meshes.drop_those_only_drawn(spec)
        model = mjcf_meshes.compile_spec(spec)
    remarks += [*(str(warning.message) for warning in said), *mjcf_meshes.overweight(spec, model)]
    return model


def read_spec(main: XmlFile, with_textures: bool) -> Any:
    """An `MjSpec` of it."""
    name = f"{main.path}.xml"  # MuJoCo looks for other files from here, and picks its parser by the suffix
    recoded = {str(file.path): file.text.encode() for file in _included(main) if not file.is_utf8}
    spec = mujoco.MjSpec.from_file(name, recoded | {name: main.text.encode()})
    if not with_textures:
        _drop_what_only_draws(spec)
    return spec


def _included(main: XmlFile) -> list[XmlFile]:
    """Every file that is included or attached, at any depth."""
    files: dict[Path, XmlFile] = {}
    pending = [main]
    while pending:
        parent = pending.pop()
        for _, quoted in _INCLUDE.findall(parent.text):
            name = unescape(quoted)
            places = [file.path.parent / name.replace("\\", "/") for file in (main, parent)]
            path = next((place for place in places if place.is_file()), None)
            if path is None:
                raise InputError(f"includes {name!r}, but {places[0]} does not exist. Correct the path.")
            if (place := path.resolve()) not in files:
                files[place] = XmlFile.read(path)
                pending.append(files[place])
    return list(files.values())


def _drop_what_only_draws(spec: Any) -> None:
    """Textures and skins, whose files may be missing."""
    colors = {material.name: material.rgba.copy() for material in spec.materials}
    for drawn in [*spec.skins, *spec.materials, *spec.textures]:
        spec.delete(drawn)
    for name, rgba in colors.items():  # anew, as older versions of MuJoCo hold on to an attached material's texture
        spec.add_material(name=name, rgba=rgba)
    for light in spec.lights:
        light.texture = ""
    for drawn in [*spec.geoms, *spec.sites]:
        drawn.material = drawn.material if drawn.material in colors else ""
