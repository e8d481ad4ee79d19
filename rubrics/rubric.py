"""A rubric, loaded and ready to judge with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from judgecore.masking import Masker
from judgecore.trace import MISSING, Message, Scope, Transcript
from rubrics.checks.emptiness import is_empty_answer
from rubrics.checks.methods import CodeCheck
from rubrics.format import Need, RubricKind


def messages_of_role(transcript: Transcript, role: str) -> list[str]:
    """What was said in that role between the request and the answer, other than inside a sub-agent."""
    messages = (step for step in transcript.steps if isinstance(step, Message))
    return [message.text for message in messages if message.role == role and not message.depth]


def stopped_after_a_call(transcript: Transcript) -> bool:
    """Such a run may rightly have no answer. Transcripts stored by the first release call this role `handover`."""
    return bool(messages_of_role(transcript, "stopped") or messages_of_role(transcript, "handover"))


def _has_earlier_turns(transcript: Transcript) -> bool:
    return any(message.role != MISSING for message in transcript.history) or bool(messages_of_role(transcript, "user"))


_NEEDS: dict[Need, tuple[str, Callable[[Transcript], object]]] = {
    "answer": ("an answer", lambda transcript: not is_empty_answer(transcript.answer)),
    "system": ("system instructions", lambda transcript: any(agent.system for agent in transcript.agents)),
    "history": ("earlier turns of the conversation", _has_earlier_turns),
    "tool_calls": ("a tool call", lambda transcript: transcript.tool_calls),
    "failed_tool": ("a failed tool call", lambda transcript: any(call.failed for call in transcript.tool_calls)),
    "retrieved": ("retrieved text", lambda transcript: transcript.retrieved),
    "sources": (
        "retrieved text or a tool's result",
        lambda transcript: transcript.retrieved or any(call.result for call in transcript.tool_calls),
    ),
    "reference": ("a reference answer", lambda transcript: transcript.reference),
}


class Grade(NamedTuple):
    score: float
    passed: bool
    meaning: str


@dataclass(frozen=True, slots=True)
class Rubric:
    """`grades` holds the labels that a verdict can have, worst first. There is a `check` or else a `system` prompt."""

    name: str
    version: str
    description: str
    kind: RubricKind
    urgent: bool
    grades: dict[str, Grade]
    needs: tuple[Need, ...]
    applies_to: dict[str, tuple[str, ...]]
    reference: str | None
    check: CodeCheck | None
    system: str
    schema: dict[str, Any]
    scope: Scope = "trace"
    file: Path = field(default=Path(), compare=False)

    @property
    def worst_label(self) -> str:
        return next(iter(self.grades))

    def record(self) -> dict[str, Any]:
        """The public form, as `--json` prints it."""
        return {
            "rubric": self.name,
            "version": self.version,
            "kind": self.kind,
            "scope": self.scope,
            "description": self.description,
            "labels": list(self.grades),
            "needs": self.needs,
            "applies_to": self.applies_to,
            "urgent": self.urgent,
        }

    def with_reference(self, transcript: Transcript) -> Transcript:
        """The rubric's reference answer stands in where the transcript has none of its own."""
        if self.reference and not transcript.reference:
            return replace(transcript, reference=self.reference)
        return transcript

    def skips(self, transcript: Transcript, segments: Mapping[str, str] | None = None) -> str | None:
        """Why the rubric does not apply, if it does not. Items that are not traffic have no `segments` to match."""
        if self.scope == "conversation":
            # An item of a data set holds a whole conversation, whereas a trace with history is only one of its turns.
            if not (transcript.turn_starts or (segments is None and _has_earlier_turns(transcript))):
                return "it judges conversations of two turns or more"
        elif transcript.turn_starts and segments is not None:
            return "it judges each trace, and not a whole conversation"
        if segments is not None:
            for segment, wanted in self.applies_to.items():
                value = segments.get(segment)
                if value is None or not any(fnmatchcase(value, pattern) for pattern in wanted):
                    found = "has none" if value is None else f"has {value}"
                    return f"it applies where {segment} is {' or '.join(wanted)}, and this trace {found}"
        for need in self.needs:
            called, present = _NEEDS[need]
            if not present(self.with_reference(transcript)):
                return f"it needs {called}"
        return None


def masked_rubric(rubric: Rubric, masker: Masker) -> Rubric:
    """The version stays that of the text as written, so it is the same under every masking key."""
    if check := rubric.check:
        known = masker.values_in(f"{check.plain_rule}\n{rubric.reference or ''}")
        check = replace(check, known=tuple(known.items()))
    reference = rubric.reference and masker.text(rubric.reference)
    return replace(rubric, system=masker.text(rubric.system), reference=reference, check=check)
