"""Keeps the text of traces out of a proposed rubric, since `erase` cannot reach a rubric's file."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from judgecore.masking.placeholders import PLACEHOLDER

_RUN_OF_WORDS, _RUN_OF_CHARACTERS = 6, 10
_WORD = re.compile(r"[^\W_]+")
# Thai, Japanese and Chinese put no space between words.
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
_ADDRESS = re.compile(rf"{PLACEHOLDER.pattern}|\S*(?:://|www\.|\w@\w)\S*")
# A token is a word, or words joined as in an id, an amount or a date.
_TOKEN = re.compile(r"[^\W_]+(?:[-_.,:/][^\W_]+)*")
# This is a word after another word or a comma, or one that opens a JSON value.
_INSIDE_A_SENTENCE = re.compile(r'(?:(?<=[\w,] )|(?<=":")|(?<=": "))[^\W\d_]{2,}')
_JSON_ESCAPE = re.compile(r"\\[nrt]")
_OUR_TAG = re.compile(r"</?trace:[^>]*>")


class SourceText:
    """What the proposing model was shown. Whatever the rubric already says is nobody's data."""

    def __init__(self, records: Sequence[str], notes: Sequence[str], rubric: str) -> None:
        traces = _JSON_ESCAPE.sub(" ", _OUR_TAG.sub("", "\n".join(records)))
        self._traces, self._rubric = _plain(traces), _plain(rubric)
        shown = "\n".join([traces, *notes])
        # What several notes name, such as a limit of $500, is a part of the standard.
        in_notes = Counter(word for note in notes for word in {*_plain(note).split(), *_numbers(note)})
        allowed = {word for word, count in in_notes.items() if count > 1} | {*self._rubric.split(), *_numbers(rubric)}
        self._numbers = set(_numbers(shown)) - allowed
        words = set(_WORD.findall(shown))
        self._always_capital = {word.casefold() for word in words if word[0].isupper()} - words - allowed
        self._names = _capitalised_inside(shown)

    def is_copied(self, text: str) -> bool:
        words = _plain(text).split()
        runs = [f" {' '.join(words[at : at + _RUN_OF_WORDS])} " for at in range(len(words) - _RUN_OF_WORDS + 1)]
        for phrase in _UNSPACED.findall(" ".join(words)):
            runs += [phrase[at : at + _RUN_OF_CHARACTERS] for at in range(len(phrase) - _RUN_OF_CHARACTERS + 1)]
        return any(run in self._traces and run not in self._rubric for run in runs)

    def without_particulars(self, text: str) -> str:
        """Puts an ellipsis for each placeholder, link and address, and for the source's ids, numbers and names."""
        names = self._always_capital & (self._names | _capitalised_inside(text))

        def general(token: re.Match[str]) -> str:
            is_particular = self._numbers.intersection(_numbers(token[0])) or names & {*_plain(token[0]).split()}
            return "…" if is_particular else token[0]

        return _TOKEN.sub(general, _ADDRESS.sub("…", text))


def _plain(text: str) -> str:
    return f" {' '.join(_WORD.findall(text.casefold()))} "


def _numbers(text: str) -> Iterator[str]:
    """Yields the tokens that have a digit, and their parts. One or two characters identify nobody."""
    for token in _TOKEN.findall(text.casefold()):
        for part in (token, *_WORD.findall(token), *re.findall(r"\d+", token)):
            if len(part) > 2 and any(map(str.isdigit, part)):
                yield part


def _capitalised_inside(text: str) -> set[str]:
    return {word.casefold() for word in _INSIDE_A_SENTENCE.findall(text) if word[0].isupper()}
