"""Describes how the traces and conversations of a file are read and sampled, for `inspect`."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from judgecore.settings import Settings
from judgecore.trace import Skip, Trace, Transcript
from sampler.decide.conversations.conversation_draw import conversation_rate
from sampler.decide.conversations.turns import conversation_key, is_shared, turn_of
from sampler.decide.strata import SamplingRate, sampling_rate_of
from sampler.decide.summary import Summary
from sampler.reading.spans.unknown_keys import no_content_explanation


class FileTrace(NamedTuple):
    trace_id: str
    summary: Summary
    reading: Trace | Skip

    @property
    def started_at(self) -> float:
        return self.summary.earliest[0] / 1e9 if self.summary.earliest else 0


@dataclass(frozen=True)
class InspectedConversation:
    """`reason` says why the conversation would not be judged as a whole, and then it has no stratum or probability."""

    conversation_id: str
    service: str | None
    turns: int
    reason: str | None = None
    stratum: str | None = None
    sampling_probability: float | None = None


@dataclass(frozen=True)
class InspectedTrace:
    """`trace` and `rate` are None if there is nothing to judge. `reason` says why the trace would get no score."""

    trace_id: str
    spans: int
    trace: Trace | None
    reason: str | None
    tool_failed: bool
    rate: SamplingRate | None
    segments: dict[str, str]
    user_id: str | None
    conversation: InspectedConversation | None = None
    turn: int | None = None

    def record(self) -> dict[str, Any]:
        """`tool_calls` has only the keys that data set rows accept. `steps` adds each call's agent and depth."""
        transcript = self.trace.transcript if self.trace else Transcript()
        instructed = [agent for agent in transcript.agents if agent.system]
        return {
            "trace_id": self.trace_id,
            "spans": self.spans,
            "judgeable": self.trace is not None and not self.trace.flaw,
            "reason": self.reason,
            "span_id": self.trace and self.trace.span.span_id,
            "model": transcript.model,
            "input": self.trace and transcript.request,
            "output": self.trace and transcript.answer,
            "system": "\n\n".join(
                f"[{agent.name}]\n{agent.system}" if agent.name else agent.system for agent in instructed
            ),
            "agents": [agent for agent in transcript.agents if agent.name or agent.system or agent.tools],
            "history": [{"role": message.role, "text": message.text} for message in transcript.history],
            "steps": transcript.steps,
            "tool_calls": [
                {"name": call.name, "arguments": call.arguments, "result": call.result, "failed": call.failed}
                for call in transcript.tool_calls
            ],
            "retrieved": transcript.retrieved,
            "answered_by": transcript.answered_by or None,
            "tool_failed": self.tool_failed,
            "stratum": self.rate and self.rate.stratum,
            "sampling_probability": self.rate and self.rate.probability,
            "segments": self.segments,
            "user_id": self.user_id,
            "conversation": self.conversation,
            "turn": self.turn,
        }


def inspect_traces(group: list[FileTrace], settings: Settings) -> list[InspectedTrace]:
    """`group` is the turns of one conversation in order, or else one trace that belongs to none."""
    inspected = [_inspect_trace(*trace, settings) for trace in group]
    if not conversation_key(group[0].summary.prescan()):
        return inspected
    conversation = _inspect_conversation(group, settings)
    return [replace(trace, conversation=conversation, turn=number) for number, trace in enumerate(inspected, 1)]


def _inspect_conversation(group: list[FileTrace], settings: Settings) -> InspectedConversation:
    prescan = group[0].summary.prescan()
    found = InspectedConversation(prescan.conversation_id or "", prescan.conversation_service, len(group))
    turns = [turn_of(each.trace_id, each.summary, each.summary.prescan(), each.started_at, str) for each in group]
    if len(turns) == 1:
        return replace(found, reason="one_turn: a conversation is judged as a whole from its second turn")
    if is_shared(turns):
        return replace(found, reason="shared_id: its turns cannot all be one person's conversation")
    rate = conversation_rate(settings.sampling, turns)
    return replace(found, stratum=rate.stratum, sampling_probability=rate.probability)


def _inspect_trace(trace_id: str, summary: Summary, reading: Trace | Skip, settings: Settings) -> InspectedTrace:
    prescan = summary.prescan()
    tool_failed = bool(prescan.failed_tools)
    segments = {name: value for name, (_, _, value) in summary.segments.items()}
    if isinstance(reading, Skip):
        why = no_content_explanation(prescan.unread_keys) if reading is Skip.NO_CONTENT else reading.explanation
        reason = f"{reading}: {why}"
        return InspectedTrace(trace_id, summary.span_count, None, reason, tool_failed, None, segments, prescan.user_id)
    rate = sampling_rate_of(settings.sampling, tool_failed, summary.conditions_met, summary.trace_state)
    return InspectedTrace(
        trace_id, summary.span_count, reading, reading.flaw, tool_failed, rate, segments, prescan.user_id
    )
