"""Writes a tool's JSON Schema as a short list of parameters, such as `id: string (The order), note?: string`."""

from typing import Any

from sampler.reading.content.payload import as_text, first

_DEEPEST = 8


def signature(schema: Any) -> str:
    if not isinstance(schema, dict):
        return ""
    definitions = first(schema, ("$defs", "definitions"))
    return _fields(schema, dict(definitions) if isinstance(definitions, dict) else {}, 0)


def _fields(schema: dict[str, Any], unshown: dict[str, Any], depth: int) -> str:
    """`unshown` holds the definitions not yet written out. Each is written out once, and after that only named."""
    properties, required = schema.get("properties"), schema.get("required")
    if not isinstance(properties, dict):
        return ""
    needed = set(map(as_text, required)) if isinstance(required, list) else set()
    fields = []
    for name, field in properties.items():
        text = f"{name}{'' if name in needed else '?'}: {_type(field, unshown, depth + 1)}"
        if isinstance(field, dict) and (default := field.get("default")) is not None:
            text += f" = {_literal(default)}"
        if isinstance(field, dict) and (description := as_text(field.get("description"))):
            text += f" ({description.strip().removesuffix('.')})"
        fields.append(text)
    return ", ".join(fields)


def _type(schema: Any, unshown: dict[str, Any], depth: int) -> str:
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return "any"
    if "$ref" in schema:
        name = as_text(schema["$ref"]).rpartition("/")[2]
        return f"{name} {_type(unshown.pop(name), unshown, depth + 1)}" if name in unshown else name
    if isinstance(values := [schema["const"]] if "const" in schema else schema.get("enum"), list):
        return "|".join(map(_literal, values))
    if isinstance(choices := first(schema, ("anyOf", "any_of", "oneOf", "allOf")), list):
        return "|".join(_type(choice, unshown, depth + 1) for choice in choices)
    if schema.get("items"):
        item = _type(schema["items"], unshown, depth + 1)
        return f"({item})[]" if "|" in item and not item.endswith("}") else f"{item}[]"
    if fields := _fields(schema, unshown, depth):
        return f"{{{fields}}}"
    kind = schema.get("type") or "any"
    return "|".join(map(as_text, kind if isinstance(kind, list) else [kind])).lower()


def _literal(value: Any) -> str:
    return as_text([value])[1:-1]
