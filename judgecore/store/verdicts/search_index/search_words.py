"""Splits text into the words that the search index holds, and a search into the words that it must find there."""

import re
import unicodedata
from collections.abc import Iterator

from judgecore.trace import Message, Transcript

_LONGEST_WORD = 64
# Indexing is part of storing each verdict, so only this many characters of a request or an answer are read.
_LONGEST_MESSAGE = 10_000
_LONGEST_EXCHANGE = 2 * _LONGEST_MESSAGE

# These scripts put no space between words, or between a word and its particles, so they are indexed as n-grams.
# The first are Chinese, Japanese and Korean, and the second Thai, Lao, Burmese and Khmer.
_SYLLABIC = "\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003ffff"
_ALPHABETIC = "\u0e01-\u0e3a\u0e40-\u0eff\u1000-\u109f\u1780-\u17d3"
# Currency signs, the percent sign, pictographs and emoji each count as a word.
_SIGNS = "$%\u00a2-\u00a5\u0e3f\u20a0-\u20cf\u2190-\u2bff\U0001f000-\U0001faff"
# Python does not count accents and the vowel signs of Indian scripts as letters.
_MARKS = "\u0300-\u036f\u0900-\u0963\u0981-\u0df3"
_PIECE = re.compile(
    rf"([{_SYLLABIC}]+|[{_SIGNS}])|([{_ALPHABETIC}]+)"
    rf"|((?:[^\W_{_SYLLABIC}{_ALPHABETIC}]|[{_MARKS}]){{1,{_LONGEST_WORD}}})"
)
_SEPARATORS = bytes(code for code in range(128) if not (chr(code).isalnum() or chr(code) in "$%"))
_SEPARATORS_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))


def indexed_words(text: str) -> set[str]:
    return _words(text, every_length=True)


def wanted_words(text: str) -> set[str]:
    return _words(text, every_length=False)


def exchange_words(transcript: Transcript) -> set[str]:
    """Returns the words of the request and the answer and, in a conversation, of what was said in between."""
    steps = transcript.steps if transcript.turn_starts else ()
    between = (step.text for step in steps if isinstance(step, Message) and step.role in ("user", "assistant"))
    messages = (transcript.request, transcript.answer, *between)
    return indexed_words(" ".join(message[:_LONGEST_MESSAGE] for message in messages)[:_LONGEST_EXCHANGE])


def _words(text: str, every_length: bool) -> set[str]:
    folded = unicodedata.normalize("NFKC", text).casefold().encode(errors="replace")
    chunks = set(folded.translate(_SEPARATORS_TO_SPACES).decode().split())
    # Most chunks are plain words, for which the pattern would be several times slower.
    plain = {chunk for chunk in chunks if chunk.isascii() and chunk.isalnum() and len(chunk) <= _LONGEST_WORD}
    return plain.union(_pieces(" ".join(chunks - plain), every_length))


def _pieces(text: str, every_length: bool) -> Iterator[str]:
    """The index has the n-grams of every length, so that a search needs only the longest ones that fit in it."""
    for syllabic, alphabetic, word in _PIECE.findall(text):
        if word:
            yield word
            continue
        run = syllabic or alphabetic
        longest = min(len(run), 2 if syllabic else 3)
        for length in range(1 if every_length else longest, longest + 1):
            # Written in hex, an n-gram is one word to both databases in any locale. No stemmer changes the last digit.
            yield from (f"u{run[at : at + length].encode().hex()}0" for at in range(len(run) - length + 1))
