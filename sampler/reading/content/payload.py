"""Decodes attribute values (text, JSON, truncated JSON or nested OTLP values), and renders them as text."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import orjson
from pydantic_core import from_json

# What instrumentations write in place of content that they were told not to record.
WITHHELD = (None, "", "__REDACTED__", "<not specified>", "<elided>", "[REDACTED]")
_OPENS_JSON = re.compile(r'(?:\[\s*){0,3}\{\s*"')
_LONGEST_PYTHON_LITERAL = 20_000
_BLOB = re.compile(r"(?<![\w+/-])(?:(?<=;base64,)[\w+/=-]{64,}|[\w+/-]{1000,}+={0,2})", re.ASCII)
_HALF_A_BLOB = re.compile(r"[\w+/-]{500}", re.ASCII)


def _describe(value: Any) -> str:
    return f"[{len(value):,} bytes of binary data]" if isinstance(value, bytes) else str(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=_describe, skipkeys=True)


def decode(value: Any) -> tuple[Any, bool]:
    """Returns the data in a value, and whether it was truncated JSON. Other text is returned unchanged."""
    if not isinstance(value, str) or value[:1] not in '[{"':
        return value, False
    try:
        return orjson.loads(value), False
    except orjson.JSONDecodeError:
        if not _OPENS_JSON.match(value):
            return value, False
    try:
        # Instrumentations write with this library, which allows NaN and lone surrogates.
        return json.loads(value, strict=False), False
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":
            return value, False
    try:
        return from_json(encodable(value), allow_partial="trailing-strings"), True
    except ValueError:
        return value, False


def data_in(value: Any) -> Any:
    """Like `decode`, for tool arguments and results, which Python frameworks often record with `str()`."""
    if isinstance(value, str) and value.startswith(("{'", "[{'")) and len(value) < _LONGEST_PYTHON_LITERAL:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(value)
    return decode(value)[0]


def first(fields: dict[str, Any], keys: Iterable[str]) -> Any:
    for key in keys:
        if key in fields and (value := fields[key]) not in WITHHELD:
            return value
    return None


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    try:
        return _ENCODER.encode(value)
    except (RecursionError, ValueError):
        return "[data too deep or large to show]"


def encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


def presentable(text: str) -> str:
    """Replaces the base64 of images and files, which costs many tokens and tells a judge nothing."""
    # Any run of 1,000 characters covers one of these stretches, and testing them is far quicker than a full search.
    has_long_run = len(text) >= 1000 and any(_HALF_A_BLOB.match(text, at) for at in range(0, len(text), 500))
    return encodable(_BLOB.sub(_placeholder, text) if has_long_run or ";base64," in text else text)


def _placeholder(match: re.Match[str]) -> str:
    run = match[0]
    # A long number, a gene or a rule of dashes is text, and has far fewer distinct characters.
    is_text = len(set(run[:4000])) < 24 and not match.string.endswith(";base64,", 0, match.start())
    return run if is_text else f"[{len(run) * 3 // 4:,} bytes of binary data]"
