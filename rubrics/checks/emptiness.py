"""Recognises answers with nothing in them, which model judges are known to pass."""

import re
import unicodedata

_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
# An announcement of an answer that never comes.
_OPENING_ALONE = re.compile(
    r"[\W_]*(?:"
    r"(?:(?:sure|certainly|of course)\W+)?here(?:'s|\u2019s| is| are) (?:the|your|my) \w+\s*:"
    r"|(?:thought process|reasoning|solution|(?:final )?answer|response)[\s*_]*:"
    r"|let(?:'s|\u2019s| us| me) (?:think|solve|work)[a-z ]{0,30} step.by.step"
    r")[\s.:*_\u2026]*",
    re.IGNORECASE,
)
_LONGEST_OPENING = 100
_MARKDOWN_SYMBOLS = "`~|"


def is_empty_answer(answer: str) -> bool:
    """Symbols, emoji and an empty JSON list or object can be real answers; spacing and punctuation cannot."""
    text = answer.strip()
    if _LETTER_OR_DIGIT.search(text):
        return len(text) <= _LONGEST_OPENING and bool(_OPENING_ALONE.fullmatch(text))
    characters = {character for character in set(text) if not character.isspace()}
    if characters >= {"[", "]"} or characters >= {"{", "}"}:
        return False
    return all(unicodedata.category(character)[0] in "PC" or character in _MARKDOWN_SYMBOLS for character in characters)
