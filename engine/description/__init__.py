"""What a scene says: its pydantic models, the YAML reader and the JSON Schema."""
