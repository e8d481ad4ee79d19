"""Prints how a trace was read, for `inspect`."""

from collections.abc import Iterator

from judgecore.trace import Transcript
from tracejudge.output.terminal import say, shorten
from tracejudge.queries.inspection import InspectedTrace

_WIDTH = 300


def print_inspected(found: InspectedTrace) -> None:
    rate = f", stratum {found.rate.stratum} at {found.rate.probability:.4g}" if found.rate else ""
    say(f"{found.trace_id}  {found.spans} spans{rate}")
    for heading, text in [("not judged", found.reason), *(_lines(found.trace.transcript) if found.trace else ())]:
        if text is not None:
            say(f"  {heading:<12}{shorten(text, _WIDTH)}")
    say()


def _lines(transcript: Transcript) -> Iterator[tuple[str, str | None]]:
    yield "model", transcript.model
    for agent in transcript.agents:
        yield "agent", agent.name or None
        yield "offered", ", ".join(tool.name for tool in agent.tools) or None
    yield "request", transcript.request
    for call in transcript.tool_calls:
        # Depth is marked with ">", because `shorten` would remove an indent of spaces.
        caller = "> " * call.depth + (f"{call.agent}: " if call.agent else "")
        text = f"{caller}{call.name}({shorten(call.arguments, 80)}) -> {shorten(call.result, 120)}"
        yield "FAILED tool" if call.failed else "tool", text
    yield from (("retrieved", text) for text in transcript.retrieved)
    yield "answer", transcript.answer
