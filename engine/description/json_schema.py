"""The JSON Schema of scene files, for editors."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from pliant.engine.description.cloth import CLOTH_SHAPES
from pliant.engine.description.entities import ENTITIES
from pliant.engine.description.scene import SceneDescription
from pliant.engine.description.sensors import SENSORS
from pliant.engine.geometry.shapes import SOFT_SHAPES
from pliant.materials import PRESETS, registry
from pliant.materials.cloth import FABRIC_PRESETS, ROD_PRESETS, Fabric, Rod


def scene_schema() -> dict[str, Any]:
    families: dict[str, Mapping[str, type[BaseModel]]] = {
        "Entity": ENTITIES,
        "Spec": SOFT_SHAPES | CLOTH_SHAPES,
        "Thin": {"fabric": Fabric, "rod": Rod},
        "Material": registry,
        "Sensor": SENSORS,
    }
    models: list[type[BaseModel]] = [
        SceneDescription,
        *(model for family in families.values() for model in family.values()),
    ]
    references, schema = models_json_schema([(model, "validation") for model in models])
    definitions = schema["$defs"]
    for base, family in families.items():  # a field declared as the base takes any of the family, by its `type`
        definitions[base] = {"anyOf": [references[model, "validation"] for model in family.values()]}
        for name, model in family.items():
            own = definitions[references[model, "validation"]["$ref"].rpartition("/")[2]]
            own["properties"]["type"] = {"const": name}
            own["required"] = ["type", *own.get("required", [])]
    definitions["Material"]["anyOf"] += _from_preset(PRESETS)
    definitions["Fabric"]["required"].remove("shear_stiffness")  # it follows the stretch stiffness
    for name, presets in (("Fabric", FABRIC_PRESETS), ("Rod", ROD_PRESETS)):
        definitions[name] = {"anyOf": [definitions[name], *_from_preset(presets)]}
    walls = definitions["Domain"]["properties"]
    walls["walls"] = {"anyOf": [walls["walls"]["additionalProperties"], walls["walls"]]}
    definitions["SceneDescription"]["patternProperties"] = {"^x-": {}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop("SceneDescription"),
        "$defs": definitions,
    }


def _from_preset(presets: Mapping[str, Any]) -> list[dict[str, Any]]:
    names = {"enum": list(presets)}
    return [names, *({"type": "object", "properties": {key: names}, "required": [key]} for key in ("preset", "type"))]
