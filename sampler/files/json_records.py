"""Cuts JSON text into records, in bounded memory, and carries on after a broken one.

JSON Lines, an array and a single document are read alike. Streaming parsers stop for good at the first syntax error,
so this steps through the text with the standard decoder instead.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from sampler.formats.records import ENVELOPES
from sampler.otlp_json import OnBadRecord

MAX_RECORD_BYTES = 256 * 2**20
# A value that is longer than this is read in pieces, if it can be.
_WINDOW = 2**20
# The members that can be read in pieces, each with the one that must come before it because every piece needs it.
_DIVISIBLE = dict.fromkeys((*ENVELOPES, "resourceSpans", "resourceLogs", "batches")) | {
    "scopeSpans": "resource",
    "scopeLogs": "resource",
    "spans": "scope",
    "logRecords": "scope",
}
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_DECODER = json.JSONDecoder()


class _TooLong(Exception):
    pass


def json_records(stream: TextIO, on_bad_record: OnBadRecord) -> Iterator[tuple[str, Any]]:
    """Yields each record with its place. A long one comes as several, each with a share of its innermost list."""
    text = _Text(stream)
    open_arrays = items = 0
    while character := text.next_character():
        if character in "[]" or (character == "," and open_arrays):
            open_arrays = max(open_arrays + (character == "[") - (character == "]"), 0)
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
            more = text.skip_to_record(indent)
            on_bad_record(f"{place}: {cause}" + ("; nothing after it can be read" if open_arrays and not more else ""))
            open_arrays *= more
    if open_arrays:
        on_bad_record(f"line {text.line()}: the file ends inside a list, so it was probably cut short")


def _pieces(text: "_Text") -> Iterator[Any]:
    opening = text.next_character()
    try:
        yield text.value(_WINDOW if opening in "[{" else MAX_RECORD_BYTES)
    except _TooLong:
        text.position += 1
        yield from _list_pieces(text) if opening == "[" else _object_pieces(text)


def _list_pieces(text: "_Text") -> Iterator[list[Any]]:
    items: list[Any] = []
    start = text.offset
    try:
        for _ in text.entries("]"):
            for piece in _pieces(text):
                items.append(piece)
                if text.offset - start > _WINDOW:
                    yield items
                    items, start = [], text.offset
    except ValueError:
        yield items
        raise
    yield items


def _object_pieces(text: "_Text") -> Iterator[dict[str, Any]]:
    members: dict[str, Any] = {}
    divided = False
    for _ in text.entries("}"):
        key = str(text.value(MAX_RECORD_BYTES))
        text.take(":")
        # Langfuse and MLflow use these keys too, for the parts of one trace, which must stay together.
        is_one_trace = "info" in members or (key in ENVELOPES and not text.opens_a_list_or_request())
        if key not in _DIVISIBLE or is_one_trace or _DIVISIBLE[key] not in (None, *members):
            members[key] = text.value(MAX_RECORD_BYTES)
            continue
        divided = True
        for piece in _pieces(text):
            yield members | {key: piece}
    if not divided:
        yield members


class _Text:
    """A window on the stream that moves forward."""

    def __init__(self, stream: TextIO) -> None:
        self.position = 0
        self._stream = stream
        self._window = ""
        self._dropped = 0
        self._lines = 1
        self._counted = 0

    @property
    def offset(self) -> int:
        return self._dropped + self.position

    def line(self) -> int:
        self._lines += self._window.count("\n", self._counted, self.position)
        self._counted = self.position
        return self._lines

    def indent(self) -> int:
        before = self._window[max(self.position - 16, 0) : self.position]
        return len(before) - len(before.rstrip(" \t"))

    def next_character(self) -> str:
        """Moves past white space. Empty at the end of the stream."""
        while True:
            self.position = _SPACE.match(self._window, self.position).end()  # type: ignore[union-attr]
            if self.position < len(self._window) or not self._read_more():
                return self._window[self.position : self.position + 1]

    def opens_a_list_or_request(self) -> bool:
        if self.next_character() and len(self._window) - self.position < 100:
            self._read_more()
        return bool(re.match(r'\[|\{\s*"resource', self._window[self.position : self.position + 100]))

    def take(self, expected: str) -> str:
        found = self.next_character()
        if not found or found not in expected:
            raise ValueError(f"not valid JSON: expected {' or '.join(expected)} on line {self.line()}")
        self.position += 1
        return found

    def entries(self, closing: str) -> Iterator[None]:
        """Yields once for each entry of the list or object just opened, which the caller then reads."""
        while self.next_character() != closing:
            yield
            if self.take("," + closing) == closing:
                return
        self.position += 1

    def value(self, limit: int) -> Any:
        self.next_character()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._window, self.position)
                # A number at the edge of the window may go on beyond it.
                if end < len(self._window) - 2 or not self._read_more():
                    break
            except json.JSONDecodeError as error:
                self._extend_or_raise(error, limit)
        try:
            self._window[self.position : end].encode()
        except UnicodeEncodeError:
            raise ValueError("not UTF-8 text; save the file as UTF-8") from None
        self.position = end
        return value

    def skip_to_record(self, indent: int) -> bool:
        """Moves to the next line that opens an object no deeper than the last record did, if there is one."""
        opening = re.compile(rf"\n[ \t]{{0,{indent}}}\{{")
        while not (found := opening.search(self._window, self.position)):
            self.position = max(self.position, len(self._window) - indent - 1)
            if not self._read_more():
                self.position = len(self._window)
                return False
        self.position = found.end() - 1
        return True

    def _extend_or_raise(self, error: json.JSONDecodeError, limit: int) -> None:
        if error.pos < len(self._window) - 12 and not error.msg.startswith("Unterminated"):
            line = self.line() + self._window.count("\n", self.position, error.pos)
            raise ValueError(f"not valid JSON: {error.msg.removesuffix(' at').lower()} on line {line}") from None
        if len(self._window) - self.position > limit:
            raise _TooLong if limit == _WINDOW else ValueError(f"one record is longer than {limit >> 20} MiB")
        if not self._read_more():
            raise ValueError("not valid JSON, or cut short by the end of the file") from None

    def _read_more(self) -> bool:
        """Doubles what is ahead, so that a long value is decoded only a few times."""
        more = self._stream.read(max(_WINDOW, len(self._window) - self.position))
        if more:
            self.line()
            # A little of what is behind stays, for `indent`.
            drop = max(self.position - 16, 0)
            self._window = self._window[drop:] + more
            self._dropped += drop
            self.position = self._counted = self.position - drop
        return bool(more)
