"""Cuts JSON text into records, in bounded memory, and carries on after a broken one.

JSON Lines, an array and a single document are read alike. Streaming parsers stop for good at the first syntax error,
so this steps through the text with the standard decoder instead.
"""

from collections.abc import Iterator
from typing import Any, TextIO

from sampler.files.json_text import JsonText, TooLong
from sampler.formats.records import ENVELOPES
from sampler.otlp.from_json import OnBadRecord

# These members can be read in pieces. Each maps to the member that must precede it, because every piece needs it.
_DIVISIBLE = dict.fromkeys((*ENVELOPES, "resourceSpans", "resourceLogs", "batches")) | {
    "scopeSpans": "resource",
    "scopeLogs": "resource",
    "spans": "scope",
    "logRecords": "scope",
}


def records_in_json(stream: TextIO, on_bad_record: OnBadRecord) -> Iterator[tuple[str, Any]]:
    """Yields each record with its place. A long one comes as several, each with a share of its innermost list."""
    text = JsonText(stream)
    open_arrays = items = 0
    while character := text.next_character():
        # A bracket may also open a stray log line.
        if (open_arrays and character in ",]") or (character == "[" and text.continues_with(r"\[\s*([\[\]{]|$)")):
            open_arrays += (character == "[") - (character == "]")
            text.position += 1
            continue
        items += 1
        line, indent = text.line(), text.indent()
        place = f"line {line}, item {items}" if open_arrays else f"line {line}"
        try:
            for piece in _pieces(text):
                yield place, piece
        except (ValueError, RecursionError) as error:
            cause = "nested too deeply" if isinstance(error, RecursionError) else error
            if text.skip_to_record(indent):
                loss = f"; reading resumes at line {text.line()}" if text.line() > line + 1 else ""
            else:
                loss = "; nothing after it can be read" if open_arrays or text.line() > line + 1 else ""
                open_arrays = 0
            on_bad_record(f"{place}: {cause}{loss}")
    if open_arrays:
        on_bad_record(f"line {text.line()}: the file ends inside a list, so it was probably cut short")


def _pieces(text: JsonText) -> Iterator[Any]:
    opening = text.next_character()
    try:
        yield text.value(divisible=opening in "[{")
    except TooLong:
        text.position += 1
        yield from _list_pieces(text) if opening == "[" else _object_pieces(text)


def _list_pieces(text: JsonText) -> Iterator[list[Any]]:
    items: list[Any] = []
    start = text.offset
    try:
        for _ in text.entries("]"):
            for piece in _pieces(text):
                items.append(piece)
                if text.is_a_window_past(start):
                    yield items
                    items, start = [], text.offset
    except ValueError:
        yield items
        raise
    yield items


def _object_pieces(text: JsonText) -> Iterator[dict[str, Any]]:
    members: dict[str, Any] = {}
    divided = False
    for _ in text.entries("}"):
        key = str(text.value())
        text.take(":")
        # Langfuse and MLflow use these keys too, for the parts of one trace, which must stay together.
        is_one_trace = "info" in members or (key in ENVELOPES and not text.continues_with(r'\[|\{\s*"resource'))
        if key not in _DIVISIBLE or is_one_trace or _DIVISIBLE[key] not in (None, *members):
            members[key] = text.value()
            continue
        divided = True
        for piece in _pieces(text):
            yield members | {key: piece}
    if not divided:
        yield members
