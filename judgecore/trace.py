"""A trace in the form common to all conventions. The classes have no `__slots__`, which are slow to pickle."""

import hashlib
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

Scope = Literal["trace", "conversation"]

# The instrumentation scope of every span that tracejudge emits, by which it knows them when they come back.
OWN_SCOPE = "tracejudge"
# Opens every judge prompt, so that a judge call is recognised even when a gateway traces it without our attributes.
JUDGE_PROMPT_MARK = "[tracejudge evaluation]"
# Ends the record in every judge prompt, and so marks a judge call whose system message was not traced.
JUDGE_PROMPT_CLOSING = "That is the whole record. Judge it by your instructions, and reply with the JSON object alone."
# The role of our own note, in a transcript's history or steps, that a turn of the conversation is lost or incomplete.
MISSING = "missing"


@dataclass(frozen=True)
class Message:
    role: str
    text: str
    agent: str = ""
    depth: int = 0


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    result: str
    failed: bool
    agent: str = ""
    depth: int = 0


@dataclass(frozen=True)
class OfferedTool:
    """A tool that an agent could call. `parameters` is a short signature, such as `id: string, note?: string`."""

    name: str
    description: str = ""
    parameters: str = ""


@dataclass(frozen=True)
class Agent:
    name: str
    system: str = ""
    tools: tuple[OfferedTool, ...] = ()


@dataclass(frozen=True)
class Transcript:
    """All that a judge may be shown. `steps` is what happened between the request and the answer, in order.

    A sub-agent's steps directly follow the tool call that started it, with a `depth` one greater than that call's.
    The list is flat so that no reader of it has to recurse, or can overlook a sub-agent's call.

    `agent`, `system` and `tools` describe the agent that received the request, and `other_agents` those that it
    called or handed off to. Agents are named, here and on the steps, only where more than one took part.

    In a conversation that was stitched from several traces, `request` opens the first turn, `answer` ends the last,
    and `turn_starts` holds the index in `steps` of the user's message that opens each turn after the first.
    """

    request: str = ""
    answer: str = ""
    system: str = ""
    history: tuple[Message, ...] = ()
    steps: tuple[Message | ToolCall, ...] = ()
    retrieved: tuple[str, ...] = ()
    reference: str | None = None
    model: str | None = None
    tools: tuple[OfferedTool, ...] = ()
    agent: str = ""
    other_agents: tuple[Agent, ...] = ()
    answered_by: str = ""
    turn_starts: tuple[int, ...] = ()

    @property
    def agents(self) -> tuple[Agent, ...]:
        return Agent(self.agent, self.system, self.tools), *self.other_agents

    @property
    def turn_count(self) -> int:
        """The number of turns that were stitched together, or 0 for a single trace."""
        return len(self.turn_starts) + 1 if self.turn_starts else 0

    @property
    def has_missing_turns(self) -> bool:
        return any(isinstance(step, Message) and step.role == MISSING for step in (*self.history, *self.steps))

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [step for step in self.steps if isinstance(step, ToolCall)]


@dataclass(frozen=True)
class JudgedSpan:
    """The parent span of a verdict's span, with the attributes that route it to the same project."""

    span_id: str
    start_ns: int
    end_ns: int
    resource: dict[str, Any] = field(default_factory=dict)
    response_id: str | None = None


class Skip(StrEnum):
    """Why a trace holds nothing to judge."""

    OWN = "own"
    NOT_LLM = "not_llm"
    NO_CONTENT = "no_content"
    PAUSED = "paused"

    @property
    def explanation(self) -> str:
        return _SKIP_EXPLANATIONS[self]


_SKIP_EXPLANATIONS = {
    Skip.OWN: "it holds tracejudge's own spans or judge calls",
    Skip.NOT_LLM: "it has no model, agent or tool span",
    Skip.NO_CONTENT: (
        "its spans carry no prompt or answer text. Switch content capture on in the application, for most "
        "instrumentations with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"
    ),
    Skip.PAUSED: "the agent stopped to wait for a person's approval, so there is no answer yet",
}


@dataclass(frozen=True)
class Trace:
    """`flaw` is set, as "code: detail", when the text is cut or unfinished, so that any score would mislead."""

    trace_id: str
    span_count: int
    span: JudgedSpan
    transcript: Transcript
    flaw: str | None = None
    conversation_id: str | None = None
    user_id: str | None = None
    # Whether the first model call continues an earlier response, whose conversation the provider keeps.
    continues_response: bool = False
    # For a stitched conversation, these are the trace id and the start in nanoseconds of each turn, in order.
    turns: tuple[tuple[str, int], ...] = ()

    @property
    def turn_ids(self) -> tuple[str, ...]:
        return tuple(trace_id for trace_id, _ in self.turns)


@dataclass(frozen=True)
class Conversation:
    """The turns of a conversation as they stood when it went idle. Each turn is a trace.

    `key` is 32 hex digits made from the service and the conversation id. `revision` starts at 1, and rises each time
    that the conversation resumes and is judged again.
    """

    key: str
    revision: int
    trace_ids: tuple[str, ...]

    @property
    def subject_id(self) -> str:
        return hashlib.blake2b(f"{self.key}/{self.revision}".encode(), digest_size=16).hexdigest()


@dataclass(frozen=True)
class Sample:
    """A masked trace or conversation that was sampled for judging. `traced_at` is its start, in epoch seconds.

    For a `conversation`, `trace` has the last turn's id and span, and the transcript of all the turns.
    """

    trace: Trace
    traced_at: float
    stratum: str
    probability: float
    segments: dict[str, str] = field(default_factory=dict)
    failed_tools: tuple[str, ...] = ()
    conversation: Conversation | None = None

    @property
    def scope(self) -> Scope:
        return "conversation" if self.conversation else "trace"

    @property
    def subject_id(self) -> str:
        """The id of what is judged. The store keeps it in the `trace_id` column of samples, labels and verdicts."""
        return self.conversation.subject_id if self.conversation else self.trace.trace_id
