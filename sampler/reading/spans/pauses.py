"""Recognises approval pauses and handoffs, which frameworks raise as exceptions and spans often record as errors."""

import re

from sampler.reading.content.envelopes import unwrap
from sampler.reading.content.payload import decode, first
from sampler.reading.spans.dialects import TOOL
from sampler.reading.spans.observation import Observation

_PAUSE = re.compile(r"\b(?:(?:Graph|Node)Interrupt|ApprovalRequired|CallDeferred)\b|\bInterrupt(?:\(value=|Exception)")
_HANDOFF = re.compile(r"\bParentCommand\b|\bCommand\((?:graph|update|goto)=|Multiple handoffs")
_ADK_CONFIRMATION = "This tool call requires confirmation"
HANDOFF_SPAN = "handoff to "


def is_pause(observation: Observation) -> bool:
    if (error_text := observation.error_text()) and _PAUSE.search(error_text, 0, 300):
        return True
    attributes = observation.attributes
    if observation.kind is TOOL:
        is_deferred = "pydantic_ai.tool.deferral.name" in attributes
        return is_deferred or _ADK_CONFIRMATION in str(attributes.get("gcp.vertex.agent.tool_response"))[:100]
    if "interrupt" not in observation.raw(observation.output_keys):
        return False
    # LangGraph says so in the state that it returns, and Strands in its reason for stopping.
    output = unwrap(decode(first(attributes, observation.output_keys))[0])
    if isinstance(output, list) and output and isinstance(output[-1], dict):
        return output[-1].get("finish_reason") == "interrupt"
    return isinstance(output, dict) and bool(output.get("__interrupt__"))


def is_handoff_tool(name: str) -> bool:
    return name.startswith(("transfer_to_", "transfer_back_to_", "handoff_to_"))


def is_handoff(observation: Observation) -> bool:
    return observation.span.name.startswith(HANDOFF_SPAN) or bool(_HANDOFF.search(observation.error_text(), 0, 300))
