"""Finds the keys and values of JSON inside any text, so that they can be changed while the JSON stays valid.

A parser would not do: JSON in a trace is often cut short or set in prose, and the rest of it must keep its spelling.
"""

import json
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from judgecore.masking.names import expected_under

_STRING = r'"(?:[^"\\\n]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_NUMBER = r"-?[0-9]++(?:\.[0-9]++)?+(?:[eE][+-]?[0-9]++)?+"
_MEMBER = re.compile(
    rf"\s*+(?:(?P<key>{_STRING})\s*+:\s*+)?+(?:(?P<value>{_STRING}|{_NUMBER})|true|false|null)?+\s*+(?P<end>[{{}}\[\],])"
)
# A bracket straight after a name or a call is an index, as in environ["KEY"]. One in a password, or before a date, is
# not followed by a whole member.
_OPENING = re.compile(rf'\{{(?=\s*+")|\[(?<![\w\])]\[)(?=\s*+(?:["{{\[]|(?:{_NUMBER}|true|false|null)\s*+[,\]]))')
_ONE_STRING = re.compile(rf"\s*+(?P<value>{_STRING})\s*+")
_NAME_KEYS = {"name", "key", "header", "field", "parameterkey", "variable", "keyname", "id", "label", "selector"}
_NAME_KEYS |= {"setting", "option", "property", "param", "parameter", "attribute", "element"}
_VALUE_KEYS = {"value", "values", "stringvalue", "parametervalue", "default", "val"}
_COLUMN_KEYS = {"columns", "cols", "column_names", "header", "headers", "fields"}
_DEEPEST_NESTING = 1000
_MEMBERS_AHEAD = 4


class JsonLiteral(NamedTuple):
    """A string or number of the JSON, decoded. A value has the `name` that it is stored under, and a key has none.

    In an array, `earlier` is as `with_item` makes it.
    """

    start: int
    end: int
    text: str
    name: str = ""
    earlier: tuple[str, ...] = ()


@dataclass
class _Container:
    """In {"name": "DB_PASSWORD", "value": "x"}, the `label` is DB_PASSWORD.

    `index` is the position of the current member. `columns` has the names of a table's columns, by their positions.
    """

    name: str
    label: str = ""
    earlier: tuple[str, ...] = ()
    is_form_field: bool = False
    index: int = 0
    columns: dict[int, str] = field(default_factory=dict)


def with_item(earlier: tuple[str, ...], item: str) -> tuple[str, ...]:
    """Keeps a list's first two items and its latest. In a command, those are the program and the option."""
    return *earlier[:2], item


def split_json(text: str) -> Iterator[JsonLiteral | slice]:
    """Gives, in order, the literals of any JSON and the stretches of text that are not JSON."""
    if whole := _ONE_STRING.fullmatch(text):
        yield JsonLiteral(*whole.span("value"), _decoded(whole["value"]))
        return
    position = 0
    while opening := _OPENING.search(text, position):
        yield slice(position, opening.start())
        position = yield from _literals(text, opening.end())
    yield slice(position, len(text))


def _literals(text: str, position: int) -> Generator[JsonLiteral, None, int]:
    """Reads until the open bracket is closed or the text stops being JSON, and returns where that is."""
    stack = [_Container("")]
    while 0 < len(stack) <= _DEEPEST_NESTING and (member := _MEMBER.match(text, position)):
        position, inside = member.end(), stack[-1]
        name, key = inside.name, ""
        if member["key"]:
            name = key = _decoded(member["key"])
            yield JsonLiteral(*member.span("key"), key)
            # A browser's tool types `text` into the element that its other argument names.
            if key == "text" and inside.is_form_field:
                name = inside.label
            elif key.lower() in _VALUE_KEYS:
                name = inside.label or _label_after(member) or inside.name
        if member["value"]:
            value = _decoded(member["value"])
            # A header is often a pair, as in ["X-Token", "a1b2"]. Two plain words are rather a list of field names.
            if len(inside.earlier) == 1 and member["end"] == "]" and not value.replace("_", "").isalpha():
                name = name if expected_under(name) else inside.earlier[0]
            if not member["key"] and len(stack) > 1:
                name = _column_name(stack, value) or name
            yield JsonLiteral(*member.span("value"), value, name, inside.earlier)
            if not member["key"]:
                inside.earlier = with_item(inside.earlier, value)
            elif _is_label(key, value):
                inside.label, inside.is_form_field = value, key in ("selector", "element")
        if member["end"] in "{[":
            stack.append(_Container(name))
        elif member["end"] in "}]":
            stack.pop()
        else:
            inside.index += 1
    return position


def _column_name(stack: list[_Container], value: str) -> str | None:
    """Returns the column of a table's cell. A value in a `columns` list, or in a first row, is noted as a column."""
    row, table = stack[-1], stack[-2]
    named_above = stack[-3].columns if len(stack) > 2 else {}
    # A name in first place is rather half of a pair, as in [["password", "x"], ["host", "db"]].
    is_first_row = table.index == 0 and row.index > 0 and row.name == table.name and not named_above
    if is_first_row or (row.name != table.name and row.name in _COLUMN_KEYS):
        if value.replace(" ", "_").isidentifier() and expected_under(value):
            table.columns[row.index] = value
        return None
    return (table.columns or named_above).get(row.index) if row.name == table.name else None


def _is_label(key: str, value: str) -> bool:
    return key.lower() in _NAME_KEYS and expected_under(value) is not None


def _label_after(member: re.Match[str]) -> str:
    for _ in range(_MEMBERS_AHEAD):
        if member["end"] != "," or not (following := _MEMBER.match(member.string, member.end())):
            break
        member = following
        if member["key"] and member["value"] and _is_label(_decoded(member["key"]), member["value"]):
            return _decoded(member["value"])
    return ""


def _decoded(literal: str) -> str:
    return str(json.loads(literal, strict=False)) if "\\" in literal else literal.strip('"')
