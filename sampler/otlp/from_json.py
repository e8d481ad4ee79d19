"""Turns parsed OTLP JSON into OTLP messages.

protobuf's own ParseDict is slow, and silently misreads hex ids as base64. The fields come from the message
descriptors, so none is left behind when the protocol grows.
"""

import base64
import json
from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from typing import Any, NamedTuple

import orjson
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from sampler.otlp.records import LogsRequest, TraceRequest

OnBadRecord = Callable[[str], None]

# protobuf writes messages of any depth, but will not read one back that is nested more than 100 deep.
_MAX_DEPTH = 96
_ID_BYTES = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}
_RECORD_LISTS = ("spans", "log_records")
# These names are from before OTLP 0.15. Grafana's trace download still uses them.
_FORMER_NAMES = {
    "scope_spans": "instrumentationLibrarySpans",
    "scope_logs": "instrumentationLibraryLogs",
    "scope": "instrumentationLibrary",
}


class _Field(NamedTuple):
    name: str
    repeated: bool
    # This is None for a field that holds messages.
    convert: Callable[[Any], Any] | None


def parse(body: bytes) -> Any:
    """Raises ValueError. orjson refuses a character that an SDK cut in two, so `json` then reads the request."""
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        try:
            return json.loads(body.decode("utf-8-sig", errors="replace"))
        except json.JSONDecodeError as error:
            raise ValueError(f"not valid JSON: {error}") from None
        except RecursionError:
            raise ValueError("JSON that is nested too deeply") from None


def trace_request(document: Any, on_bad_record: OnBadRecord | None = None) -> TraceRequest:
    """Raises ValueError with the place and cause. With `on_bad_record`, a bad span is reported and left out."""
    request = TraceRequest()
    _fill(request, document, "", 0, on_bad_record)
    return request


def logs_request(document: Any, on_bad_record: OnBadRecord | None = None) -> LogsRequest:
    request = LogsRequest()
    _fill(request, document, "", 0, on_bad_record)
    return request


def read_id(text: Any, size: int) -> bytes:
    """Reads an id in hex, as OTLP specifies, or in base64, as protobuf prints it. The length tells which it is."""
    if text == "":
        return b""
    try:
        found = bytes.fromhex(text) if len(text) == 2 * size else _bytes(text)
    except (TypeError, ValueError):
        found = b""
    if len(found) != size:
        raise ValueError(f"expected an id of {2 * size} hex digits")
    return found


def valid_text(value: Any) -> str:
    """Replaces half an emoji, which JavaScript SDKs leave when they truncate a value and protobuf refuses."""
    if not isinstance(value, str):
        raise ValueError("expected a string")
    return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _fill(message: Any, document: Any, place: str, depth: int, on_bad_record: OnBadRecord | None) -> None:
    if type(document) is not dict:
        raise ValueError(f"{place[1:] or 'the request'}: expected an object")
    if depth > _MAX_DEPTH:
        raise ValueError(f"{place[1:120]}...: nested too deeply")
    fields = _fields(message.DESCRIPTOR)
    for key, value in document.items():
        if value is None or key not in fields:
            continue
        name, repeated, convert = fields[key]
        if repeated and type(value) is not list:
            raise ValueError(f"{place}.{key}: expected a list"[1:])
        if convert:
            try:
                if repeated:
                    getattr(message, name).extend(map(convert, value))
                else:
                    setattr(message, name, convert(value))
            except (ValueError, ArithmeticError) as error:
                # Other errors are protobuf's or Python's, and may quote trace text.
                cause = error if str(error).startswith("expected") else "not a valid value for this field"
                raise ValueError(f"{place}.{key}: {cause}"[1:]) from None
        elif not repeated:
            child = getattr(message, name)
            child.SetInParent()
            _fill(child, value, f"{place}.{key}", depth + 1, on_bad_record)
        elif name == "attributes":
            _fill_attributes(message.attributes, value, place, depth + 1)
        elif value:
            children = getattr(message, name)
            for index, item in enumerate(value):
                try:
                    _fill(children.add(), item, f"{place}.{key}[{index}]", depth + 1, on_bad_record)
                except ValueError as error:
                    if not on_bad_record or name not in _RECORD_LISTS:
                        raise
                    del children[-1]
                    on_bad_record(str(error))


def _fill_attributes(attributes: Any, pairs: list[Any], place: str, depth: int) -> None:
    """Nearly all of a request is attributes with one string or integer, so those skip the general path."""
    add = attributes.add
    for index, pair in enumerate(pairs):
        attribute = add()
        try:
            ((kind, value),) = pair["value"].items()
            if len(pair) == 2:
                attribute.key = pair["key"]
                if kind == "stringValue":
                    attribute.value.string_value = value
                    continue
                if kind == "intValue":
                    attribute.value.int_value = _integer(value)
                    continue
        except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError):
            pass  # The general path reads it, or says what is wrong with it.
        _fill(attribute, pair, f"{place}.attributes[{index}]", depth, None)


@cache
def _fields(descriptor: Descriptor) -> dict[str, _Field]:
    """The Collector also takes snake_case keys; to ignore them as unknown would drop such spans unseen."""
    return {
        key: _Field(field.name, field.is_repeated, _converter(field))
        for field in descriptor.fields
        for key in (field.json_name, field.name, _FORMER_NAMES.get(field.name, field.name))
    }


def _converter(field: FieldDescriptor) -> Callable[[Any], Any] | None:
    if field.name in _ID_BYTES:
        return partial(read_id, size=_ID_BYTES[field.name])
    if field.enum_type:
        names = {value.name: value.number for value in field.enum_type.values}
        return partial(_enum, names | {name.rpartition("_")[2]: number for name, number in names.items()})
    converters: dict[int, Callable[[Any], Any] | None] = {
        field.TYPE_MESSAGE: None,
        field.TYPE_STRING: valid_text,
        field.TYPE_BYTES: _bytes,
        field.TYPE_BOOL: _boolean,
        field.TYPE_DOUBLE: _double,
    }
    return converters.get(field.type, _integer)


def _enum(names: dict[str, int], value: Any) -> int:
    return names[value.upper()] if type(value) is str and value.upper() in names else _integer(value)


def _integer(value: Any) -> int:
    if type(value) is int or (type(value) is str and value.isdecimal()):
        return int(value)
    # Decimal reads "1.7e18" exactly. The bound keeps "1e999999" from being multiplied out.
    if type(value) in (str, float) and (number := Decimal(value)).adjusted() < 20 and number == int(number):
        return int(number)
    raise ValueError("expected a whole number")


def _double(value: Any) -> float:
    if type(value) not in (float, int, str):
        raise ValueError("expected a number")
    return float(value)


def _boolean(value: Any) -> bool:
    if type(value) is not bool:
        raise ValueError("expected true or false")
    return value


def _bytes(value: Any) -> bytes:
    text = valid_text(value).rstrip("=")
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)
