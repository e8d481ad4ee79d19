"""Turns a transcript into hashed features, so that the trained model holds no trace text."""

import re
import zlib
from collections.abc import Iterator
from itertools import pairwise

from judgecore.trace import Transcript

_WORD = re.compile(r"\w+")
_ANSWER_CHARACTERS = 1500
_REQUEST_CHARACTERS = 500
_RESULT_CHARACTERS = 100
_SOURCE_CHARACTERS = 5000
_LAST_CALLS = 10


def features_of(transcript: Transcript) -> set[int]:
    return {zlib.crc32(name.encode(errors="replace")) for name in _named_features(transcript)}


def _named_features(transcript: Transcript) -> Iterator[str]:
    answer = _words(transcript.answer, _ANSWER_CHARACTERS)
    calls = transcript.tool_calls[-_LAST_CALLS:]
    outcome = ("last failed" if calls[-1].failed else "recovered") if any(call.failed for call in calls) else "no fault"
    yield from (f"answer {word}" for word in answer)
    yield from (f"answer {one} {other}" for one, other in pairwise(answer))
    yield from (f"request {word}" for word in _words(transcript.request, _REQUEST_CHARACTERS))
    # "Done" after a failed call means something else than after a successful one.
    yield from (f"{outcome} {word}" for word in answer[:30])
    for call in calls:
        yield f"tool {call.name} {call.failed}"
        yield from (f"result {word}" for word in _words(call.result, _RESULT_CHARACTERS))
    yield f"outcome {outcome}"
    yield f"calls {len(transcript.tool_calls).bit_length()}"
    yield f"length {len(transcript.answer).bit_length()}"
    sources = [transcript.reference or "", *transcript.retrieved[:_LAST_CALLS], *(call.result for call in calls)]
    known = {word for source in sources for word in _words(source, _SOURCE_CHARACTERS)}
    if known and answer:
        supported = sum(word in known for word in answer) / len(answer)
        yield from (f"supported {tenth} {supported * 10 >= tenth}" for tenth in range(1, 11))


def _words(text: str, characters: int) -> list[str]:
    """A long text gives its start and its end."""
    if len(text) > characters:
        text = f"{text[: characters // 2]} {text[-characters // 2 :]}"
    return _WORD.findall(text.lower())
