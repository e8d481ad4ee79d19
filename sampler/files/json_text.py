"""Decodes JSON text one value at a time, with only a window of the text in memory."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

MAX_RECORD_BYTES = 256 * 2**20
# The window is this many characters long. A longer list or object is read in pieces where possible.
WINDOW = 2**20
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_DECODER = json.JSONDecoder()


class TooLong(Exception):
    """The current value does not end within one window."""


class JsonText:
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

    def is_a_window_past(self, offset: int) -> bool:
        return self.offset - offset > WINDOW

    def line(self) -> int:
        self._lines += self._window.count("\n", self._counted, self.position)
        self._counted = self.position
        return self._lines

    def indent(self) -> int:
        before = self._window[max(self.position - 16, 0) : self.position]
        return len(before) - len(before.rstrip(" \t"))

    def next_character(self) -> str:
        """Moves past white space and returns the next character, or an empty string at the end of the stream."""
        while True:
            self.position = _SPACE.match(self._window, self.position).end()  # type: ignore[union-attr]
            if self.position < len(self._window) or not self._read_more():
                return self._window[self.position : self.position + 1]

    def continues_with(self, pattern: str) -> bool:
        self.next_character()
        while len(self._window) - self.position < 100 and self._read_more():
            pass
        return bool(re.match(pattern, self._window[self.position : self.position + 100]))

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

    def value(self, divisible: bool = False) -> Any:
        """Raises ValueError or TooLong without moving on."""
        self.next_character()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._window, self.position)
                # A number at the edge of the window may go on beyond it.
                if end < len(self._window) - 2 or not self._read_more():
                    break
            except json.JSONDecodeError as error:
                self._extend_or_raise(error, divisible)
        try:
            self._window[self.position : end].encode()
        except UnicodeEncodeError:
            raise ValueError("not UTF-8 text; save the file as UTF-8") from None
        self.position = end
        return value

    def skip_to_record(self, indent: int) -> bool:
        """Moves to the next line that opens an object no deeper than the last record did, if there is one."""
        opening = re.compile(rf"\n[ \t]{{0,{indent}}}(?=\[?\{{)")
        while not (found := opening.search(self._window, self.position)):
            self.position = max(self.position, len(self._window) - indent - 2)
            if not self._read_more():
                self.position = len(self._window)
                return False
        self.position = found.end()
        return True

    def _extend_or_raise(self, error: json.JSONDecodeError, divisible: bool) -> None:
        is_open_string = error.msg.startswith("Unterminated")
        # Near the edge of the window, the fault may be only that a word or an escape goes on beyond it.
        if is_open_string or error.pos >= len(self._window) - 12:
            if divisible and len(self._window) - self.position > WINDOW:
                raise TooLong
            if len(self._window) - self.position > MAX_RECORD_BYTES:
                raise ValueError(f"one record is longer than {MAX_RECORD_BYTES >> 20} MiB")
            if self._read_more():
                return
            if is_open_string or error.pos >= len(self._window):
                raise ValueError("not valid JSON: cut short by the end of the file")
        line = self.line() + self._window.count("\n", self.position, error.pos)
        where = f" on line {line}" if line > self.line() else ""
        raise ValueError(f"not valid JSON: {error.msg.removesuffix(' at').lower()}{where}")

    def _read_more(self) -> bool:
        """Doubles the unread part of the window, so that a long value is decoded only a few times."""
        more = self._stream.read(max(WINDOW, len(self._window) - self.position))
        if more:
            self.line()
            # A few characters before the position are kept, because `indent` needs them.
            drop = max(self.position - 16, 0)
            self._window = self._window[drop:] + more
            self._dropped += drop
            self.position = self._counted = self.position - drop
        return bool(more)
