"""Describes how one trace of a file is read and sampled, for `inspect`."""

from dataclasses import asdict, dataclass
from typing import Any

from judgecore.settings import Settings
from judgecore.trace import Skip, Trace, Transcript
from sampler.decide.strata import SamplingRate, sampling_rate_of
from sampler.decide.summary import Summary
from sampler.reading.spans.unknown_keys import no_content_explanation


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
            "agents": [asdict(agent) for agent in transcript.agents if agent.name or agent.system or agent.tools],
            "history": [{"role": message.role, "text": message.text} for message in transcript.history],
            "steps": [asdict(step) for step in transcript.steps],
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
        }


def inspect_trace(trace_id: str, summary: Summary, reading: Trace | Skip, settings: Settings) -> InspectedTrace:
    prescan = summary.prescan()
    tool_failed = bool(prescan.failed_tools)
    segments = {name: value for name, (_, _, value) in summary.segments.items()}
    if isinstance(reading, Skip):
        why = no_content_explanation(prescan.unread_keys) if reading is Skip.NO_CONTENT else reading.explanation
        return InspectedTrace(trace_id, summary.span_count, None, f"{reading}: {why}", tool_failed, None, segments)
    rate = sampling_rate_of(settings.sampling, tool_failed, summary.conditions_met, summary.trace_state)
    return InspectedTrace(trace_id, summary.span_count, reading, reading.flaw, tool_failed, rate, segments)
