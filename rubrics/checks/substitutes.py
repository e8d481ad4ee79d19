"""Shows a code check values of the right form in place of placeholders, so that masking does not decide its result.

An address becomes a made-up address, and a card number a made-up number with the same last four digits. A value that
the check itself names is put back as the check spells it.
"""

import re
from collections.abc import Iterable

import orjson
from pydantic import TypeAdapter

from judgecore.masking.detectors import passes_luhn
from judgecore.masking.placeholders import NUMBER_NOTE, PLACEHOLDER
from judgecore.trace import Transcript

_TRANSCRIPT = TypeAdapter(Transcript)
_QUOTED_NUMBER = re.compile(rf'(?<!\\)\\++"([^"\\]{{1,200}}){re.escape(NUMBER_NOTE)}\\++"')
# Without vowels, a substitute spells no word that a check may be looking for.
_AS_CONSONANTS = str.maketrans("0123456789abcdef", "bcdfghjkmnpqrvxz")
_SUBSTITUTE = re.compile(r"[b-z]{8}@zz\.zz|[bcdfghjkmnpqrvxz]{16}|4\d{15}")


def looks_for_placeholders(rule: str, text: str) -> bool:
    r"""Whether a check such as `\[(email|card):` is written for a kind of placeholder that the text holds."""
    kinds = "|".join({re.escape(found["kind"]) for found in PLACEHOLDER.finditer(text)})
    return bool(re.search(rf"\[(?:\([?:\w|]*)?(?:{kinds}|\\w\+)[|):\\'\"]|\b(?:{kinds}):[\\\['\"]", rule))


class Substitutes:
    """`transcript` is what the check is given. `known` pairs each value that the check names with its placeholder."""

    def __init__(self, masked: Transcript, rule: str, known: Iterable[tuple[str, str]]) -> None:
        self._known = dict(known)
        self._made_up: dict[str, re.Match[str]] = {}
        self.transcript = masked
        text = orjson.dumps(masked).decode()
        if PLACEHOLDER.search(text) and not looks_for_placeholders(rule, text):
            text = _QUOTED_NUMBER.sub(lambda number: self._replaced(number[1], as_number=True), text)
            self.transcript = _TRANSCRIPT.validate_json(self._replaced(text, as_number=False))

    def kinds_in(self, text: str) -> set[str]:
        """The kinds of masked value for which the text holds a made-up one."""
        return {self._made_up[found]["kind"] for found in _SUBSTITUTE.findall(text) if found in self._made_up}

    def with_placeholders(self, text: str) -> str:
        return _SUBSTITUTE.sub(lambda found: (self._made_up.get(found.group()) or found).group(), text)

    def _replaced(self, json_text: str, as_number: bool) -> str:
        def substitute(placeholder: re.Match[str]) -> str:
            if value := self._known.get(placeholder[0]):
                return re.sub(r"\D", "", value) if as_number else orjson.dumps(value).decode()[1:-1]
            value = _made_up(placeholder, as_number)
            self._made_up[value] = placeholder
            return value

        return PLACEHOLDER.sub(substitute, json_text)


def _made_up(placeholder: re.Match[str], as_number: bool) -> str:
    if as_number or placeholder["kind"] == "card":
        start, ending = f"4{int(placeholder['hash'], 16):010}", placeholder["ending"] or "0000"
        return next(number for digit in range(10) if passes_luhn(number := f"{start}{digit}{ending}"))
    letters = placeholder["hash"].translate(_AS_CONSONANTS)
    return f"{letters}@zz.zz" if placeholder["kind"] == "email" else letters * 2
