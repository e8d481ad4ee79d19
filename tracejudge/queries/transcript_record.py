"""A transcript as `inspect --json` prints it."""

from dataclasses import asdict
from typing import Any

from judgecore.trace import Transcript


def transcript_record(transcript: Transcript) -> dict[str, Any]:
    """`tool_calls` has just the keys that a data set's rows take; `steps` adds who made each call, and inside what."""
    instructed = [agent for agent in transcript.agents if agent.system]
    return {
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
    }
