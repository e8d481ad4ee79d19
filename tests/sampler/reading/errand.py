"""A short run with one tool call, and the plainest spans that can hold text."""

from judgecore.trace import ToolCall
from tests.sampler.reading.spans import assistant, calls, returns, span, system, user

ERRAND = [
    system("Be brief"),
    user("Go"),
    calls("1", arguments='{"to": "Oslo"}'),
    returns("1", "fine"),
    assistant("Done"),
]
THE_CALL = ToolCall("lookup", '{"to": "Oslo"}', "fine", failed=False)


def chain(given, returned, number=1):
    return span(number, {"openinference.span.kind": "CHAIN", "input.value": given, "output.value": returned})


def text(words):
    return {"type": "text", "text": words}
