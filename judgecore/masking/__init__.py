"""Replaces credentials, card numbers and e-mail addresses with stable placeholders."""

import dataclasses
import json
import re
from bisect import bisect_right
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from judgecore.masking.detectors import Detector, hinted_by, matches_of, secret_span
from judgecore.masking.fields import without_scheme
from judgecore.masking.json_values import Literal, json_parts
from judgecore.masking.names import expected_under, is_secret
from judgecore.masking.placeholders import NUMBER_NOTE, PLACEHOLDER, normalised, placeholder
from judgecore.settings.privacy import Privacy
from judgecore.trace import Trace, Transcript

# JSON inside a JSON string is read to this depth. Each level doubles the backslashes, so real text has far fewer.
_DEEPEST_JSON = 10
_OPTION = re.compile(r"--?[\w.-]{1,64}")
_LONGEST_PROGRAM = 200


class Masker:
    """A value always gets the same placeholder, so a judge can still tell whether two are the same.

    `key` is the deployment's own, so whoever sees a placeholder cannot test guesses against it.
    """

    def __init__(self, privacy: Privacy, key: bytes) -> None:
        self._key = key
        self._privacy = privacy
        self._allowed = [pattern.lower() for pattern in privacy.allow]
        self._own = [Detector(kind, partial(matches_of, pattern, bool)) for kind, pattern in privacy.patterns.items()]

    def text(self, text: str, depth: int = 0) -> str:
        """Any JSON in the text stays valid. `depth` is how many JSON strings the text is inside."""
        own_matches = [(kind, list(pattern.finditer(text))) for kind, pattern in self._privacy.patterns.items()]
        # An escape can hide a secret until its string is decoded.
        if "\\" not in text and not any(matches for _, matches in own_matches) and not self._built_in(text):
            return text
        pieces, position = [], 0
        for part in json_parts(text) if depth < _DEEPEST_JSON else ():
            pieces.append(self._plain(text[position : part.start]))
            position = part.start
            for literal in part.literals:
                kind = _kind_across(own_matches, literal)
                masked = self._hidden(kind, literal.text) if kind else self._literal(literal, depth + 1)
                if masked != literal.text:
                    raw = text[literal.start : literal.end]
                    masked += "" if raw.startswith('"') else NUMBER_NOTE
                    pieces += text[position : literal.start], json.dumps(masked, ensure_ascii="\\u" in raw)
                    position = literal.end
            pieces.append(text[position : part.end])
            position = part.end
        return "".join(pieces) + self._plain(text[position:])

    def transcript(self, transcript: Transcript) -> Transcript:
        masked: Transcript = self._everywhere(transcript)
        return masked

    def trace(self, trace: Trace) -> Trace:
        return dataclasses.replace(
            trace,
            span=dataclasses.replace(trace.span, resource=self._everywhere(trace.span.resource)),
            transcript=self.transcript(trace.transcript),
            conversation_id=self._everywhere(trace.conversation_id),
            user_id=self._everywhere(trace.user_id),
        )

    def values_in(self, text: str) -> dict[str, str]:
        """The values that would be masked in the text, by their placeholders."""
        return {
            placeholder(detector.kind, text[start:end], self._key): text[start:end]
            for detector in self._own + self._built_in(text)
            for start, end in detector.find(text)
        }

    def _built_in(self, text: str) -> list[Detector]:
        return hinted_by(text) if self._privacy.mask else []

    def _plain(self, text: str) -> str:
        for detector in self._own + self._built_in(text):
            pieces: list[str] = []
            position = 0
            for start, end in detector.find(text):
                if not _is_in_placeholder(text, start):
                    pieces += text[position:start], self._hidden(detector.kind, text[start:end])
                    position = end
            text = "".join(pieces) + text[position:]
        return text

    def _literal(self, literal: Literal, depth: int) -> str:
        return self._field(literal.name, literal.text, literal.items, literal.index, depth)

    def _field(self, name: str, value: str, items: Sequence[Any] = (), index: int = 0, depth: int = 0) -> str:
        """Masks a value whose name is known, and which may be at `index` of a list, such as a command's arguments."""
        if not self._privacy.mask:
            return self.text(value, depth)
        previous = str(items[index - 1]) if index else ""
        is_header_pair = len(items) == 2 and index and not expected_under(value) and not value.isalpha()
        expect = expected_under(previous) if _OPTION.fullmatch(previous) or is_header_pair else None
        if (expect := expect or expected_under(name)) and not _OPTION.fullmatch(value if previous else ""):
            start, _ = without_scheme(value, 0, len(value))
            if is_secret(value[start:], expect) and not _is_in_placeholder(value, start):
                return value[:start] + self._hidden("credential", value[start:])
        if index and (_OPTION.fullmatch(previous) or value.startswith("-")):
            # What `-p` or `-u` means depends on the program, so the argument is read as part of its command.
            program = " ".join(str(item)[-_LONGEST_PROGRAM:] for item in items[:2] if not str(item).startswith("-"))
            command = f"{program} {previous if _OPTION.fullmatch(previous) else ''} "
            if (masked := self.text(command + value, depth)).startswith(command):
                return masked.removeprefix(command)
        return self.text(value, depth)

    def _everywhere(self, value: Any, name: str = "") -> Any:
        if isinstance(value, str):
            return self._field(name, value) if name else self.text(value)
        if isinstance(value, tuple):
            return tuple([self._everywhere(item, name) for item in value])
        if isinstance(value, list):
            return [
                self._field(name, item, value, index) if isinstance(item, str) else self._everywhere(item, name)
                for index, item in enumerate(value)
            ]
        if isinstance(value, dict):
            return {self.text(key): self._everywhere(item, key) for key, item in value.items()}
        if fields := getattr(value, "__dataclass_fields__", None):
            return type(value)(*[self._everywhere(getattr(value, field)) for field in fields])
        if name and type(value) is int and (masked := self._field(name, str(value))) != str(value):
            return masked
        # Bytes cannot be searched as text or stored as JSON.
        return None if isinstance(value, bytes) else value

    def _hidden(self, kind: str, secret: str) -> str:
        spellings = secret.lower(), normalised(kind, secret)
        if any(fnmatchcase(spelling, pattern) for pattern in self._allowed for spelling in spellings):
            return secret
        return placeholder(kind, secret, self._key)


def _is_in_placeholder(text: str, position: int) -> bool:
    opening = text.rfind("[", max(position - 80, 0), position + 1)
    found = PLACEHOLDER.match(text, opening) if opening >= 0 else None
    return found is not None and position < found.end()


def _kind_across(own_matches: list[tuple[str, list[re.Match[str]]]], literal: Literal) -> str | None:
    """A user's pattern may take in the JSON around a value, as `"account": "(?P<secret>\\d+)"` does.

    It would not match the value alone, so the whole value is masked as that pattern's kind.
    """
    for kind, matches in own_matches:
        first = bisect_right(matches, literal.start, key=lambda match: secret_span(match)[1])
        for match in matches[first : first + 1]:
            reaches_out = match.start() < literal.start or match.end() > literal.end
            if reaches_out and secret_span(match)[0] < literal.end:
                return kind
    return None
