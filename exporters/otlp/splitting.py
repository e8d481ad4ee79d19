"""Makes an OTLP request of spans or log records smaller: by splitting it or, for a single record, by cutting values."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from judgecore.attributes import write_attributes

CUT_ATTRIBUTE = "tracejudge.truncated"
_CUT_ENDING = "… [truncated by tracejudge]"
# Ids, names and keys are shorter than this, so they are never cut.
_SHORTEST_CUT_BYTES = 256
_LISTS_TO_CUT = ("attributes", "events", "links", "values")
_SHORTEST_CUT_LIST = 8
# Protobuf puts a tag and a length of at most this size before a nested message.
_FRAMING_BYTES = 5


def split(request: Message, most_bytes: int) -> list[bytes]:
    """Returns requests of about `most_bytes` at most. A record that is larger by itself gets a request of its own."""
    parts, used = [type(request)()], 0
    for resource in _children(request):
        bare_resource = _emptied(resource)
        for scope in _children(resource):
            bare_scope, records = _emptied(scope), None
            repeated = bare_resource.ByteSize() + bare_scope.ByteSize() + 2 * _FRAMING_BYTES
            for record in _children(scope):
                size = record.ByteSize() + _FRAMING_BYTES
                # Each part repeats the resource, so a large resource must not be split into a part for each record.
                if used and used + size > max(most_bytes, 2 * repeated):
                    parts.append(type(request)())
                    used, records = 0, None
                if records is None:
                    records = _children(_appended(_appended(parts[-1], bare_resource), bare_scope))
                    used += repeated
                records.append(record)
                used += size
    return [part.SerializeToString() for part in parts]


def cut(request: Message) -> bytes | None:
    """Takes a quarter or more off a request that cannot be split. Returns None if there is nothing left to cut."""
    size = request.ByteSize()
    wanted = size * 3 // 4
    values = [(owner, name) for owner, name, value in _fields(request) if isinstance(value, str | bytes)]
    longest = max((len(_encoded(getattr(*place))) for place in values), default=0)
    while request.ByteSize() > wanted and (longest := longest * 2 // 3) >= _SHORTEST_CUT_BYTES:
        for owner, name in values:
            _cut_value(owner, name, longest)
    while request.ByteSize() > wanted and _halve_longest_list(request):
        pass
    for record in (
        record for resource in _children(request) for scope in _children(resource) for record in _children(scope)
    ):
        if all(pair.key != CUT_ATTRIBUTE for pair in record.attributes):
            write_attributes(record.attributes, {CUT_ATTRIBUTE: True})
    return request.SerializeToString() if request.ByteSize() < size else None


def _cut_value(owner: Message, name: str, most_bytes: int) -> None:
    value = getattr(owner, name)
    if len(encoded := _encoded(value)) > most_bytes:
        start = encoded[: most_bytes - len(_CUT_ENDING.encode())]
        setattr(owner, name, start.decode(errors="ignore") + _CUT_ENDING if isinstance(value, str) else start)


def _halve_longest_list(request: Message) -> bool:
    """Shrinks a record that is large through many small values, such as events or the numbers of an embedding."""
    lists = [(len(value), owner, name) for owner, name, value in _fields(request) if name in _LISTS_TO_CUT]
    length, owner, name = max(lists, key=lambda found: found[0], default=(0, request, ""))
    if length <= _SHORTEST_CUT_LIST:
        return False
    del getattr(owner, name)[length // 2 :]
    if hasattr(owner, count := f"dropped_{name}_count"):
        setattr(owner, count, min(getattr(owner, count) + length - length // 2, 2**32 - 1))
    return True


def _fields(message: Message) -> Iterator[tuple[Message, str, Any]]:
    """Yields every field that is set, at any depth, with the message that has it."""
    for field, value in message.ListFields():
        yield message, field.name, value
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _fields(child)


def _encoded(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else value


def _children(message: Any) -> Any:
    """Traces and logs nest alike: a request has resources in field 1, and each later level has the next in field 2."""
    fields = message.DESCRIPTOR.fields_by_number
    return getattr(message, fields.get(2, fields[1]).name)


def _appended(parent: Any, child: Any) -> Any:
    _children(parent).append(child)
    return _children(parent)[-1]


def _emptied(group: Any) -> Any:
    """Copies a resource's or a scope's group without what is inside it."""
    return type(group)(**{field.name: value for field, value in group.ListFields() if field.number != 2})
