"""Finds the parts of a glTF file that trimesh would misread, or leave out, without a word."""

import json
from typing import Any

_FAN = 6  # a primitive's mode


def check_gltf(content: bytes, scene: Any) -> None:
    """`scene` is what trimesh has made of the `content` of a .glb or .gltf file."""
    is_binary = content.startswith(b"glTF")
    tree = json.loads(content[20 : 20 + int.from_bytes(content[12:16], "little")] if is_binary else content)
    for primitive in (primitive for mesh in tree.get("meshes", ()) for primitive in mesh["primitives"]):
        numbers = primitive["attributes"].get("POSITION"), primitive.get("indices")
        accessors = [tree["accessors"][number] for number in numbers if number is not None]
        if primitive.get("mode") == _FAN:
            raise ValueError("it has triangle fans, and only lists and strips are read")
        if any("sparse" in accessor for accessor in accessors):
            raise ValueError("it has a sparse accessor")
        if any(accessor.get("normalized") for accessor in accessors):
            raise ValueError("its positions are quantised")
    is_draco = b"KHR_draco_mesh_compression" in content  # without a decoder, trimesh gives zeros
    if is_draco and not all(part.vertices.any() for part in scene.geometry.values()):
        raise ValueError("it is compressed with Draco")
