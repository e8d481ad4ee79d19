"""Finds the keys and values of JSON inside any text, so that they can be changed while the JSON stays valid.

A parser would not do: JSON in a trace is often cut short or set in prose, and the rest of it must keep its spelling.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_STRING = r'"(?:[^"\\\n]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_NUMBER = r"-?[0-9]++(?:\.[0-9]++)?+(?:[eE][+-]?[0-9]++)?+"
_MEMBER = re.compile(
    rf"\s*+(?:(?P<key>{_STRING})\s*+:\s*+)?+(?:(?P<value>{_STRING}|{_NUMBER})|true|false|null)?+\s*+(?P<end>[{{}}\[\],])"
)
# A bracket straight after a name or a call is an index, as in environ["KEY"].
_OPENING = re.compile(r'\{(?=\s*+")|\[(?<![\w\])]\[)(?=\s*+["{\[tfn0-9-])')
_ONE_STRING = re.compile(rf"\s*+(?P<value>{_STRING})\s*+")
_NAME_KEYS = {"name", "key", "header", "field", "parameterkey", "variable"}
_VALUE_KEYS = {"value", "values", "stringvalue", "parametervalue", "default"}


@dataclass
class Literal:
    """A string or number of the JSON, decoded. A value has the `name` that it is stored under, and a key has none.

    `items` is the array that it is directly in, with `index` its place there.
    """

    start: int
    end: int
    text: str
    name: str = ""
    items: list[str] = field(default_factory=list)
    index: int = 0


class JsonPart(NamedTuple):
    start: int
    end: int
    literals: list[Literal]


@dataclass
class _Container:
    """In {"name": "DB_PASSWORD", "value": "x"}, the `label` is DB_PASSWORD and `values` holds x."""

    name: str
    label: str = ""
    values: list[Literal] = field(default_factory=list)
    items: list[str] = field(default_factory=list)


def json_parts(text: str) -> Iterator[JsonPart]:
    if whole := _ONE_STRING.fullmatch(text):
        yield JsonPart(0, len(text), [_literal(whole, "value")])
        return
    position = 0
    while opening := _OPENING.search(text, position):
        part = _read(text, opening.start())
        position = part.end
        if part.literals:
            yield part


def _read(text: str, start: int) -> JsonPart:
    """Reads until the first bracket is closed, or until the text stops being JSON."""
    position, literals, stack = start + 1, [], [_Container("")]
    while stack and (member := _MEMBER.match(text, position)):
        position, inside = member.end(), stack[-1]
        name, key = inside.name, ""
        if member["key"]:
            literals.append(_literal(member, "key"))
            key = literals[-1].text.lower()
            name = inside.label or inside.name if key in _VALUE_KEYS else literals[-1].text
        if member["value"]:
            literals.append(value := _literal(member, "value"))
            value.name = name
            if key in _VALUE_KEYS:
                inside.values.append(value)
            elif key in _NAME_KEYS:
                inside.label = value.text
                while inside.values:
                    inside.values.pop().name = value.text
            elif not key:
                value.items, value.index = inside.items, len(inside.items)
                inside.items.append(value.text)
        if member["end"] in "{[":
            stack.append(_Container(name))
        elif member["end"] in "}]":
            stack.pop()
    return JsonPart(start, position, literals)


def _literal(match: re.Match[str], group: str) -> Literal:
    raw = match[group]
    return Literal(*match.span(group), json.loads(raw, strict=False) if "\\" in raw else raw.strip('"'))
