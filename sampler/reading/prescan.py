"""Pre-scans every trace as its spans arrive, for what sampling needs: its model, ids, failures and reason to skip."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from judgecore.settings.reading import ReadingSettings
from judgecore.trace import JUDGE_PROMPT_CLOSING, JUDGE_PROMPT_MARK, OWN_SCOPE, Skip
from sampler.otlp.records import Event, LogRecord, Span
from sampler.reading.content.envelopes import result_layers
from sampler.reading.content.hosted_tools import may_hold_hosted_tools
from sampler.reading.content.messages import CallPart, MessagePart, Result, Turn, items_in
from sampler.reading.content.payload import encodable
from sampler.reading.spans.dialects import AGENT, LONGEST_NAME, MODEL, TOOL
from sampler.reading.spans.events import MESSAGE_ROLES, as_event, message_in
from sampler.reading.spans.ids import StatedId, best, stated_ids, trace_ids
from sampler.reading.spans.observation import BACKGROUND, Content, Observation, observe
from sampler.reading.spans.own_calls import could_be_a_verdict, has_judge_instructions, is_judge_record
from sampler.reading.spans.pauses import is_pause
from sampler.reading.spans.tool_failure import failed_results, result_failed, tool_span_failed
from sampler.reading.spans.unknown_keys import MOST_UNREAD_KEYS, unread_keys

_FLAGS = ("has_own", "has_foreign", "has_llm", "has_content", "is_judge_call", "has_judge_record", "has_other_work")
_A_REPLY = Turn("assistant", "")


@dataclass(slots=True)
class PartialPrescan:
    """Facts about some of a trace's spans and log records. Times are in nanoseconds, and 0 is never."""

    has_own: bool = False
    has_foreign: bool = False
    has_llm: bool = False
    has_content: bool = False
    has_retrieval: bool = False
    is_judge_call: bool = False
    # Whether a prompt looks like a judge's without its system message, and whether the trace holds anything else.
    has_judge_record: bool = False
    has_other_work: bool = False
    model: str | None = None
    model_at: int = 0
    first_reply_at: int = 0
    last_asked_at: int = 0
    paused_at: int = 0
    failed_tools: list[str] = field(default_factory=list)
    # The names and times of failed tools that belong to this trace only if one of its models had replied by then.
    failed_if_after_reply: dict[str, int] = field(default_factory=dict)
    # Messages logged one to a record, as [span id, time, failed tool's name, or None for a user's message].
    logged: list[list[Any]] = field(default_factory=list)
    unread_keys: list[str] = field(default_factory=list)
    conversation: StatedId | None = None
    user: StatedId | None = None


class Prescan(NamedTuple):
    """`unread_keys` is set only where the trace has no content: the unknown keys under which its spans hold text.

    The last four fields are those of `TraceIds`, and are not masked.
    """

    skip: Skip | None
    failed_tools: tuple[str, ...]
    model: str | None
    unread_keys: tuple[str, ...] = ()
    conversation_id: str | None = None
    conversation_service: str = ""
    user_id: str | None = None
    constant_id: str | None = None


def prescan_part(spans: Sequence[Span], logs: Sequence[LogRecord], reading: ReadingSettings) -> PartialPrescan:
    seen = PartialPrescan()
    seen.conversation, seen.user = stated_ids(spans, logs, reading)
    for span in spans:
        if span.scope == OWN_SCOPE:
            seen.has_own = True
            continue
        seen.has_foreign = True
        if observation := observe(span, reading):
            _note_span(seen, observation, reading)
    call_names: dict[str, str] = {}
    for record in logs:
        if record.scope == OWN_SCOPE:
            seen.has_own = True
        elif event := as_event(record):
            if event.name in MESSAGE_ROLES:
                _note_logged_message(seen, record.span_id, event, call_names, reading)
            elif observation := observe(Span("", "", start_ns=event.time_ns, events=[event]), reading):
                seen.has_llm = True
                _note_call(seen, observation, reading)
    if seen.has_llm and not seen.has_content:
        seen.unread_keys = sorted({key for span in spans for key in unread_keys(span.attributes)})[:MOST_UNREAD_KEYS]
    return seen


def combine(parts: Iterable[PartialPrescan]) -> Prescan:
    seen = pieces[0] if len(pieces := list(parts)) == 1 else _together(pieces)
    failed = set(seen.failed_tools)
    failed.update(name for name, at in seen.failed_if_after_reply.items() if 0 < seen.first_reply_at <= at)
    since_user: dict[str, list[str]] = {}
    for span_id, _, name in sorted(seen.logged, key=itemgetter(1)):
        if name is None:
            since_user[span_id] = []
        else:
            since_user.setdefault(span_id, []).append(name)
    failed.update(*since_user.values())
    # A result whose call is in another span has no name of its own.
    names = sorted(failed - {""}) or ["tool"] * len(failed)
    skip = _skip(seen)
    unread = tuple(sorted(set(seen.unread_keys))[:MOST_UNREAD_KEYS]) if skip is Skip.NO_CONTENT else ()
    return Prescan(skip, tuple(names), seen.model, unread, *trace_ids(seen.conversation, seen.user))


def _together(pieces: list[PartialPrescan]) -> PartialPrescan:
    whole = PartialPrescan()
    whole.conversation = best(piece.conversation for piece in pieces)
    whole.user = best(piece.user for piece in pieces)
    for piece in pieces:
        for flag in _FLAGS:
            setattr(whole, flag, getattr(whole, flag) or getattr(piece, flag))
        if piece.model:
            whole.model_at, whole.model = max((whole.model_at, whole.model or ""), (piece.model_at, piece.model))
        whole.first_reply_at = min(filter(None, (whole.first_reply_at, piece.first_reply_at)), default=0)
        whole.last_asked_at = max(whole.last_asked_at, piece.last_asked_at)
        whole.paused_at = max(whole.paused_at, piece.paused_at)
        whole.failed_tools += piece.failed_tools
        whole.logged += piece.logged
        whole.unread_keys += piece.unread_keys
        for name, at in piece.failed_if_after_reply.items():
            whole.failed_if_after_reply[name] = max(whole.failed_if_after_reply.get(name, 0), at)
    return whole


def _skip(seen: PartialPrescan) -> Skip | None:
    if seen.is_judge_call or (seen.has_judge_record and not seen.has_other_work):
        return Skip.OWN
    if not seen.has_llm:
        return Skip.OWN if seen.has_own and not seen.has_foreign else Skip.NOT_LLM
    if seen.paused_at > seen.last_asked_at:
        return Skip.PAUSED
    return None if seen.has_content else Skip.NO_CONTENT


def _note_span(seen: PartialPrescan, observation: Observation, reading: ReadingSettings) -> None:
    span, kind = observation.span, observation.kind
    if kind in BACKGROUND:
        seen.has_retrieval = True
        return
    seen.has_llm = True
    if kind is MODEL:
        # A span that only names a model may be about speech, as LiveKit's are.
        _note_model(seen, observation, span.end_ns if observation.layout.keys.kind or observation.input_keys else 0)
        seen.last_asked_at = max(seen.last_asked_at, span.start_ns)
        seen.first_reply_at = min(seen.first_reply_at or span.end_ns, span.end_ns or seen.first_reply_at)
        _note_call(seen, observation, reading)
        return
    if is_pause(observation):
        seen.paused_at = max(seen.paused_at, span.end_ns, 1)
    if kind is TOOL:
        seen.has_other_work = True
        if tool_span_failed(observation, result_layers(observation.result()), reading):
            seen.failed_tools.append(_short(observation.tool_name()))
        return
    _note_model(seen, observation, 0)
    seen.has_content = seen.has_content or observation.has_input()
    # The steps inside a chain repeat its state, so only what may be an application's own handler is searched.
    if kind is AGENT or span.is_local_root or observation.attributes.get("langfuse.observation.type") == "span":
        if not seen.has_other_work:
            _note_work(seen, observation, observation.raw(observation.input_keys))
        output = observation.raw(observation.output_keys)
        if "tool" in output or may_hold_hosted_tools(output):
            _note_failures(seen, observation.output(), "assistant", 0, reading)


def _note_model(seen: PartialPrescan, observation: Observation, at: int) -> None:
    keys = observation.layout.keys.model
    if not keys or at < seen.model_at:
        return
    if seen.model and observation.attributes[keys[0]] == seen.model:
        seen.model_at = at
    elif name := _short(observation.label(keys)):
        seen.model_at, seen.model = max((seen.model_at, seen.model or ""), (at, name))


def _note_call(seen: PartialPrescan, observation: Observation, reading: ReadingSettings) -> None:
    """Notes one model call. Its text is searched before it is decoded, since most calls hold nothing of interest."""
    seen.has_content = seen.has_content or observation.has_input()
    prompt = observation.raw(observation.input_keys + observation.layout.keys.system)
    if not seen.has_other_work:
        _note_work(seen, observation, prompt)
    has_mark = JUDGE_PROMPT_MARK in prompt
    if has_mark or "tool" in prompt or "function" in prompt:
        content = observation.input()
        # A plain-text prompt may be just what a user typed, however much it looks like a list of messages.
        is_plain_text = observation.attributes.get("input.mime_type") == "text/plain"
        if has_mark and content.messages and not (is_plain_text and observation.input_keys == ("input.value",)):
            seen.is_judge_call |= has_judge_instructions(items_in(content.messages[0], "user"))
        _note_failures(seen, content, "user", observation.span.start_ns, reading)
    # Tools that the provider ran itself have their results in the reply.
    reply = observation.raw(observation.output_keys)
    if may_hold_hosted_tools(reply):
        content = observation.output()
        _note_failures(seen, content, "assistant", 0, reading)
        if any(isinstance(item, dict) and item.get("type") == "mcp_approval_request" for item in content.messages):
            seen.paused_at = max(seen.paused_at, observation.span.end_ns, observation.span.start_ns + 1)


def _note_work(seen: PartialPrescan, observation: Observation, prompt: str) -> None:
    """Notes whether a span is a judge call that lost its system message, or other work. An empty span is neither."""
    if JUDGE_PROMPT_CLOSING in prompt and is_judge_record(observation.input().items("user")):
        seen.has_judge_record = True
    elif observation.has_input():
        # A gateway's outer span holds the request in a form of its own.
        seen.has_other_work = observation.kind is MODEL or JUDGE_PROMPT_CLOSING not in prompt
        return
    replies = observation.output().items("assistant")
    seen.has_other_work = not all(isinstance(item, Turn) and could_be_a_verdict(item.text) for item in replies)


def _note_failures(
    seen: PartialPrescan, content: Content, default_role: str, at: int, reading: ReadingSettings
) -> None:
    # If the end is truncated, the current turn cannot be told apart from the history.
    if content.is_cut:
        return
    # A prompt's assistant messages are read only if there is a failure, to find its name.
    if default_role == "user" and not failed_results(_newest_first(content.messages, "user", skim=True), reading):
        return
    for result, is_sure in failed_results(_newest_first(content.messages, default_role, skim=False), reading):
        name = _short(result.name)
        if is_sure:
            seen.failed_tools.append(name)
        else:
            seen.failed_if_after_reply[name] = max(seen.failed_if_after_reply.get(name, 0), at)


def _note_logged_message(
    seen: PartialPrescan, span_id: str, event: Event, call_names: dict[str, str], reading: ReadingSettings
) -> None:
    seen.has_llm = True
    items = items_in(message_in(event), "user")
    seen.is_judge_call = seen.is_judge_call or has_judge_instructions(items)
    if is_judge_record(items):
        seen.has_judge_record = True
    elif items:
        seen.has_other_work = True
    for item in items:
        if isinstance(item, CallPart):
            call_names[item.id] = item.name
        elif isinstance(item, Result):
            if result_failed(item, reading):
                seen.logged.append([span_id, event.time_ns, _short(item.name or call_names.get(item.id, ""))])
        else:
            seen.has_content = True
            if item.role == "user":
                seen.logged.append([span_id, event.time_ns, None])


def _newest_first(messages: list[Any], default_role: str, *, skim: bool) -> Iterator[MessagePart]:
    for message in reversed(messages):
        if skim and type(message) is dict and message.get("role") == "assistant":
            yield _A_REPLY
        else:
            yield from reversed(items_in(message, default_role))


def _short(name: str) -> str:
    return encodable(name[:LONGEST_NAME])
