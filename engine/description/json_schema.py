"""The JSON Schema of scene files, for editors."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from pliant.engine.description.entities import ENTITIES
from pliant.engine.description.scene import SceneDescription
from pliant.engine.description.sensors import SENSORS
from pliant.engine.geometry.shapes import SHAPES
from pliant.materials import PRESETS, registry


def scene_schema() -> dict[str, Any]:
    families: dict[str, Mapping[str, type[BaseModel]]] = {
        "Entity": ENTITIES,
        "Spec": SHAPES,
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
    presets = {"enum": list(PRESETS)}
    definitions["Material"]["anyOf"] += [
        presets,
        *({"type": "object", "properties": {key: presets}, "required": [key]} for key in ("preset", "type")),
    ]
    walls = definitions["Domain"]["properties"]
    walls["walls"] = {"anyOf": [walls["walls"]["additionalProperties"], walls["walls"]]}
    definitions["SceneDescription"]["patternProperties"] = {"^x-": {}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop("SceneDescription"),
        "$defs": definitions,
    }
