"""Prints how a trace was read, for `inspect`."""

from collections.abc import Iterator

from judgecore.trace import Transcript
from tracejudge.output.terminal import say, shorten
from tracejudge.output.verdicts import conversation_name
from tracejudge.queries.inspection import InspectedTrace

_WIDTH = 300


def print_inspected(found: InspectedTrace) -> None:
    if (whole := found.conversation) and found.turn == 1 and whole.turns > 1:
        fate = (
            f"not judged, {whole.reason}"
            if whole.reason
            else f"stratum {whole.stratum} at {whole.sampling_probability:.4g}"
        )
        say(f"Conversation {conversation_name(whole.conversation_id, whole.service)}: {whole.turns} turns, {fate}\n")
    turn = f"turn {found.turn} of {whole.turns}, " if whole and whole.turns > 1 else ""
    rate = f", stratum {found.rate.stratum} at {found.rate.probability:.4g}" if found.rate else ""
    say(f"{found.trace_id}  {turn}{found.spans} spans{rate}")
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
