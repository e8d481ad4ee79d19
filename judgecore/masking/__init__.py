"""Replaces credentials, card numbers and e-mail addresses with stable placeholders."""

import copy
import dataclasses
import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from itertools import accumulate
from typing import Any, cast

from judgecore.masking.detectors import WORD_START, Detector, hinted_by, matches_of, secret_span
from judgecore.masking.fields import without_scheme
from judgecore.masking.json_values import JsonLiteral, split_json, with_item
from judgecore.masking.names import expected_under, is_secret
from judgecore.masking.placeholders import NUMBER_NOTE, PLACEHOLDER, normalised, placeholder
from judgecore.settings.privacy import Privacy
from judgecore.trace import Trace, Transcript

# JSON inside a JSON string is read to this depth. Each level doubles the backslashes, so real text has far fewer.
_DEEPEST_JSON = 10
_OPTION = re.compile(r"--?[\w.-]{1,64}")
_LONGEST_PROGRAM = 200
# A plain word or a short number may be a password in one place and mean something else in another.
_DISTINCTIVE = re.compile(r"(?=.*[\d!#$%&*])\S{6,256}")
_MOST_REPEATED = 50

_Replacement = tuple[int, int, str]
_OwnMatches = list[tuple[str, list[re.Match[str]]]]


class Masker:
    """A value always gets the same placeholder, so a judge can still tell whether two are the same.

    `key` is the deployment's own, so whoever sees a placeholder cannot test guesses against it.
    """

    def __init__(self, privacy: Privacy, key: bytes) -> None:
        self._key = key
        self._privacy = privacy
        # Only the copy that masks one transcript notes the credentials that it meets.
        self._credentials: dict[str, None] | None = None
        self._allowed = [pattern.lower() for pattern in privacy.allow]
        self._own = [Detector(kind, partial(matches_of, pattern, bool)) for kind, pattern in privacy.patterns.items()]

    def text(self, text: str, depth: int = 0) -> str:
        """Any JSON in the text stays valid. `depth` is how many JSON strings the text is inside."""
        own_matches = [(kind, list(pattern.finditer(text))) for kind, pattern in self._privacy.patterns.items()]
        # An escape can hide a secret until its string is decoded.
        if "\\" not in text and not any(matches for _, matches in own_matches) and not self._built_in(text):
            return text
        if depth == _DEEPEST_JSON:
            return self._plain(text)
        return _with_replacements(text, self._replacements(text, depth, own_matches))

    def transcript(self, transcript: Transcript) -> Transcript:
        """A credential that is recognised in one place is also masked where it is repeated without its name."""
        first = copy.copy(self)
        first._credentials = {}
        masked: Transcript = first._everywhere(transcript)
        if repeatable := list(filter(_DISTINCTIVE.fullmatch, first._credentials))[:_MOST_REPEATED]:
            values = "|".join(map(re.escape, sorted(repeatable, key=len, reverse=True)))
            repeats = Privacy(mask=False, patterns={"credential": re.compile(rf"{WORD_START}(?:{values})(?!\w)")})
            masked = Masker(repeats, self._key)._everywhere(masked)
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
        """The values in the text that may be masked in a trace, by their placeholders."""
        words = [word for word in re.findall(r"[\w!#$%&*-]+", text) if _DISTINCTIVE.fullmatch(word)]
        values = [("credential", word) for word in words]
        for kind, find, _ in self._own + self._built_in(text):
            values += [(kind, text[start:end]) for start, end in find(text)]
        return {placeholder(kind, value, self._key): value for kind, value in values}

    def stored_spellings(self, given_id: str) -> set[str]:
        """Returns each form in which a user or conversation id may be stored, under any settings and by any release."""
        # An id from the command line may hold bytes that are not UTF-8, which no database takes.
        given_id = given_id.encode(errors="replace").decode()
        by_default = Masker(self._privacy.changed(mask=True, allow=()), self._key).text(given_id)
        # The first release kept no digits of a card, and took anything with an at sign for an address.
        earlier = PLACEHOLDER.sub(r"[\g<kind>:\g<hash>]", by_default), placeholder("email", given_id, self._key)
        return {given_id, self.text(given_id), by_default, *earlier}

    def _built_in(self, text: str) -> list[Detector]:
        return hinted_by(text) if self._privacy.mask else []

    def _replacements(self, text: str, depth: int, own_matches: _OwnMatches) -> Iterator[_Replacement]:
        for part in split_json(text):
            if isinstance(part, slice):
                yield part.start, part.stop, self._plain(text[part])
                continue
            if kind := _kind_across(own_matches, part):
                masked = self._hidden(kind, part.text)
            else:
                masked = self._field(part.name, part.text, part.earlier, depth + 1)
            if masked != part.text:
                written = text[part.start : part.end]
                masked += "" if written.startswith('"') else NUMBER_NOTE
                yield part.start, part.end, json.dumps(masked, ensure_ascii="\\u" in written)

    def _plain(self, text: str) -> str:
        for kind, find, _ in self._own + self._built_in(text):
            found = [(start, end) for start, end in find(text) if not _is_in_placeholder(text, start)]
            text = _with_replacements(text, [(start, end, self._hidden(kind, text[start:end])) for start, end in found])
        return text

    def _field(self, name: str, value: str, earlier: tuple[str, ...] = (), depth: int = 0) -> str:
        """Masks a value whose name is known, and which may follow `earlier` items of a list, such as a command."""
        if not self._privacy.mask:
            return self.text(value, depth)
        option = earlier[-1] if earlier and _OPTION.fullmatch(earlier[-1]) else ""
        expect = expected_under(option) if option and not value.startswith("--") else None
        if expect := expect or expected_under(name):
            start, _ = without_scheme(value, 0, len(value))
            if is_secret(value[start:], expect) and not _is_in_placeholder(value, start):
                return value[:start] + self._hidden("credential", value[start:])
        if option or (earlier and value.startswith("-")):
            # What `-p` or `-u` means depends on the program, so the argument is read as part of its command.
            program = [word[-_LONGEST_PROGRAM:] for word in earlier[:2] if not word.startswith("-")]
            command = " ".join([*program, option, ""])
            if (masked := self.text(command + value, depth)).startswith(command):
                return masked.removeprefix(command)
        return self.text(value, depth)

    def _everywhere(self, value: Any, name: str = "") -> Any:
        if isinstance(value, str):
            return self._field(name, value) if name else self.text(value)
        if isinstance(value, tuple):
            return tuple([self._everywhere(item, name) for item in value])
        if isinstance(value, list):
            earlier = accumulate(map(str, value), with_item, initial=cast(tuple[str, ...], ()))
            return [
                self._field(name, item, before) if isinstance(item, str) else self._everywhere(item, name)
                for item, before in zip(value, earlier, strict=False)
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
        if kind == "credential" and self._credentials is not None:
            self._credentials[secret] = None
        return placeholder(kind, secret, self._key)


def _with_replacements(text: str, replacements: Iterable[_Replacement]) -> str:
    pieces: list[str] = []
    position = 0
    for start, end, replacement in replacements:
        pieces += text[position:start], replacement
        position = end
    return "".join(pieces) + text[position:]


def _is_in_placeholder(text: str, position: int) -> bool:
    opening = text.rfind("[", max(position - 80, 0), position + 1)
    found = PLACEHOLDER.match(text, opening) if opening >= 0 else None
    return found is not None and position < found.end()


def _kind_across(own_matches: _OwnMatches, literal: JsonLiteral) -> str | None:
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
