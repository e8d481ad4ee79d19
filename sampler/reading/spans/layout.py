"""Finds which of the dialects' keys a span has. Spans from one place in a program share keys, so this is cached."""

import re
from dataclasses import fields
from functools import lru_cache
from typing import Any, NamedTuple

from sampler.otlp.records import Attributes
from sampler.reading.content.payload import WITHHELD
from sampler.reading.spans.dialects import AGENT, CHAIN, COMMON_WORDS, DIALECTS, MODEL, TOOL, Dialect, Keys, SpanKind

_FIELDS = {
    field.name: tuple(key for dialect in DIALECTS for key in getattr(dialect, field.name))
    for field in fields(Dialect)
    if field.name != "kinds"
}
_KINDS = {key: dialect.kinds for dialect in DIALECTS for key in dialect.kind}
_KNOWN = {key for keys in _FIELDS.values() for key in keys} - COMMON_WORDS
_PREFIXES = {key for key in _KNOWN if key.endswith(".")}
_FLATTENED = re.compile(rf"({'|'.join(map(re.escape, _PREFIXES))})(\d{{1,9}})\.(?:message\.|document\.)?(.+)")
_FLATTENED_TOOL = re.compile(r"llm\.(?:tools|request\.functions)\.(\d{1,9})\.(?:tool\.)?(\w+)")
_NESTED = re.compile(r"(\w+)\.(\d{1,9})\.(?:.*\.)?(\w+)")
_NUMBERED_TEXT = re.compile(r"content\.(\d{1,9})")
_SDK_ATTRIBUTE_LIMIT = 128
_MOST_KEYS_CACHED = 200

# For each element of a flattened list: its own fields, and its lists, all as field name to attribute key.
_Element = tuple[dict[str, str], dict[str, list[dict[str, str]]]]


class Layout(NamedTuple):
    keys: Dialect
    lists: dict[str, list[_Element]]
    members: dict[str, Keys]
    # Whether a list may have lost elements, as happens once an SDK's limit on the number of attributes is reached.
    may_be_incomplete: bool
    # For each tool definition that was flattened into many attributes: field name to attribute key.
    tools: list[dict[str, str]]

    def kind(self, attributes: Attributes) -> SpanKind | None:
        stated = None
        for key in self.keys.kind:
            # MLflow encodes every value as JSON.
            if stated := _KINDS[key].get(str(attributes[key]).strip('"').lower()):
                break
        if self.keys.tool_signs and stated in (None, CHAIN):
            return TOOL
        # OpenInference calls any LangChain run an agent that has the word in its name, a tool included.
        if stated is AGENT and "tool.name" in attributes:
            return TOOL
        if stated or self.keys.model_signs:
            return stated or MODEL
        return CHAIN if self.keys.input or self.keys.output or self.keys.answer else None

    def unflatten(self, prefix: str, attributes: Attributes) -> list[dict[str, Any]]:
        elements = []
        for own, lists in self.lists[prefix]:
            element = {name: attributes[key] for name, key in own.items() if attributes[key] not in WITHHELD}
            for list_name, members in lists.items():
                element[list_name] = [{name: attributes[key] for name, key in member.items()} for member in members]
            elements.append(element)
        return elements


def is_known_key(key: str) -> bool:
    return key in _KNOWN or bool(_FLATTENED.fullmatch(key))


def layout_of(attributes: Attributes) -> Layout:
    return (_find if len(attributes) <= _MOST_KEYS_CACHED else _find.__wrapped__)(tuple(attributes))


@lru_cache(maxsize=1024)
def _find(keys: Keys) -> Layout:
    found: dict[str, dict[int, dict[str, str]]] = {}
    tools: dict[int, dict[str, str]] = {}
    for key in keys:
        if match := _FLATTENED.fullmatch(key):
            found.setdefault(match[1], {}).setdefault(int(match[2]), {})[match[3]] = key
        elif match := _FLATTENED_TOOL.fullmatch(key):
            tools.setdefault(int(match[1]), {})[match[2]] = key
    present = {*keys} - _PREFIXES | {*found}
    if "gen_ai.operation.name" not in present:
        present -= COMMON_WORDS
    chosen: dict[str, Any] = {name: tuple(filter(present.__contains__, known)) for name, known in _FIELDS.items()}
    return Layout(
        Dialect(**chosen),
        {prefix: list(map(_element, _in_order(members))) for prefix, members in found.items()},
        {prefix: tuple(key for paths in listed.values() for key in paths.values()) for prefix, listed in found.items()},
        len(keys) >= _SDK_ATTRIBUTE_LIMIT or any(0 not in members for members in found.values()),
        _in_order(tools),
    )


def _element(paths: dict[str, str]) -> _Element:
    own: dict[str, str] = {}
    lists: dict[str, dict[int, dict[str, str]]] = {}
    for path, key in paths.items():
        if match := _NESTED.fullmatch(path):
            lists.setdefault(match[1], {}).setdefault(int(match[2]), {})[match[3]] = key
        elif match := _NUMBERED_TEXT.fullmatch(path):
            lists.setdefault("contents", {})[int(match[1])] = {"text": key}
        else:
            own[path] = key
    return own, {name: _in_order(members) for name, members in lists.items()}


def _in_order(members: dict[int, dict[str, str]]) -> list[dict[str, str]]:
    return [members[index] for index in sorted(members)]
