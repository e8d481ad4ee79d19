"""Joins the turns of a conversation, each a trace, into the transcript that the same run would have as one trace."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import NamedTuple

from judgecore.trace import MISSING, Message, ToolCall, Trace, Transcript
from sampler.reading.conversation_agents import ConversationAgents
from sampler.reading.transcript.formatting import call_as_text

_DROPPED = Message(MISSING, "Some turns of this conversation were not kept, and are not in this record.")
_BEGAN_EARLIER = Message(MISSING, "The conversation began before this record. The assistant had those earlier turns.")
_UNREAD = Message(MISSING, "A turn took place here, but its text could not be read.")
_FLAWED = Message(MISSING, "The record of this turn is incomplete: its request or its reply was cut short or lost.")
_UNTRACED = Message(
    MISSING,
    "The messages from here to the next turn were not traced. They come from the history that the assistant was "
    "given later, which may leave out its tool calls.",
)


class UnreadTurn(NamedTuple):
    """A turn that is known to have taken place, but that gave no transcript."""

    trace_id: str
    start_ns: int


class _HeldTurn(NamedTuple):
    start_ns: int
    trace_id: str
    transcript: Transcript


def stitch(turns: Iterable[Trace | UnreadTurn], *, has_dropped_turns: bool = False) -> Trace | None:
    """Returns the last readable turn with the transcript of them all, or None if no turn is readable.

    The turns may come in any order. One of them may be the result of an earlier call, to which the others are added.
    """
    given = list(turns)
    traces = [turn for turn in given if isinstance(turn, Trace)]
    if not traces:
        return None
    ordered = _in_order(given)
    last = max(traces, key=lambda trace: (trace.span.start_ns, trace.trace_id))
    return replace(
        last,
        span_count=sum({trace.trace_id: trace.span_count for trace in traces}.values()),
        transcript=_joined([turn.transcript for turn in ordered], has_dropped_turns or _lacks_turns(traces)),
        flaw=last.flaw if all(trace.flaw for trace in traces) else None,
        user_id=next((trace.user_id for trace in (last, *traces) if trace.user_id), None),
        turns=tuple((turn.trace_id, turn.start_ns) for turn in ordered),
    )


def with_earlier_turns(turn: Trace, earlier: Iterable[Trace | UnreadTurn], *, has_dropped_turns: bool = False) -> Trace:
    """Gives a turn that carries no history the one that it would have carried if the application resent it."""
    if turn.transcript.history:
        return turn
    earlier = list(earlier)
    position = turn.span.start_ns, turn.trace_id
    before = [held.transcript for held in _in_order(earlier) if held[:2] < position and held.trace_id != turn.trace_id]
    whole = _joined(before or [Transcript(history=_history(turn))], has_dropped_turns or _lacks_turns(earlier))
    said = (Message("user", whole.request), *whole.steps, Message("assistant", whole.answer))
    return replace(turn, transcript=replace(turn.transcript, history=(*whole.history, *_as_history(said))))


def _history(turn: Trace) -> tuple[Message, ...]:
    return turn.transcript.history or (_BEGAN_EARLIER,) * turn.continues_response


def _as_history(steps: Iterable[Message | ToolCall]) -> Iterator[Message]:
    for step in steps:
        if step.depth:
            continue
        if isinstance(step, ToolCall):
            yield Message("assistant", call_as_text(step.name, step.arguments))
            yield Message("tool", step.result)
        elif step.text and step.role in ("user", "assistant", "tool", MISSING):
            yield Message(step.role, step.text)


def _lacks_turns(given: Iterable[Trace | UnreadTurn]) -> bool:
    return any(isinstance(turn, Trace) and _DROPPED in turn.transcript.history[:1] for turn in given)


def _in_order(given: Iterable[Trace | UnreadTurn]) -> list[_HeldTurn]:
    """Of a turn that is given twice, the first readable copy is kept."""
    by_id: dict[str, _HeldTurn] = {}
    for held in chain.from_iterable(map(_turns_in, given)):
        if held.trace_id not in by_id or _UNREAD in by_id[held.trace_id].transcript.steps[:1]:
            by_id[held.trace_id] = held
    return sorted(by_id.values(), key=lambda held: held[:2])


def _turns_in(given: Trace | UnreadTurn) -> Iterable[_HeldTurn]:
    if isinstance(given, UnreadTurn):
        return [_HeldTurn(given.start_ns, given.trace_id, Transcript(steps=(_UNREAD,)))]
    if given.turns:
        return _taken_apart(given)
    steps = given.transcript.steps + (_FLAWED,) * bool(given.flaw)
    transcript = replace(given.transcript, history=_history(given), steps=steps)
    return [_HeldTurn(given.span.start_ns, given.trace_id, transcript)]


def _taken_apart(stitched: Trace) -> Iterator[_HeldTurn]:
    """Undoes `_joined`, so that a turn which arrives late can take its place between the others."""
    whole = stitched.transcript
    steps = (Message("user", whole.request), *whole.steps, Message("assistant", whole.answer, whole.answered_by))
    bounds = pairwise([0, *(start + 1 for start in whole.turn_starts), len(steps)])
    history = whole.history
    for number, ((trace_id, start_ns), (start, end)) in enumerate(zip(stitched.turns, bounds, strict=True)):
        request, *own = steps[start:end]
        untraced_at = own.index(_UNTRACED) if _UNTRACED in own else len(own)
        own, untraced = own[:untraced_at], own[untraced_at + 1 :]
        has_answer = own and isinstance(own[-1], Message) and own[-1].role == "assistant"
        answer = own.pop() if has_answer else Message("assistant", "")
        assert isinstance(request, Message) and isinstance(answer, Message)
        transcript = replace(
            whole,
            request=request.text,
            answer=answer.text,
            answered_by=answer.agent,
            history=history,
            steps=tuple(own),
            retrieved=() if number else whole.retrieved,
        )
        yield _HeldTurn(start_ns, trace_id, transcript)
        history = (answer, *_as_history(untraced))


def _joined(turns: list[Transcript], has_dropped_turns: bool) -> Transcript:
    agents = ConversationAgents(turns)
    answers = {turn.answer.strip() for turn in turns}
    steps: list[Message | ToolCall] = []
    starts = []
    answer = Message("assistant", "")
    for number, turn in enumerate(turns):
        if number:
            steps += [answer] if answer.text else []
            steps += _untraced(turn.history, answer.text.strip(), answers)
            starts.append(len(steps))
            steps.append(Message("user", turn.request))
        own, answered_by = agents.steps_of(number)
        steps += own
        answer = Message("assistant", turn.answer, answered_by if turn.answer else "")
    first, *others = agents.all()
    history = tuple(message for message in turns[0].history if message != _DROPPED)
    return Transcript(
        request=turns[0].request,
        answer=answer.text,
        system=first.system,
        history=(_DROPPED,) * has_dropped_turns + history,
        steps=tuple(steps),
        retrieved=tuple(dict.fromkeys(text for turn in turns for text in turn.retrieved)),
        reference=turns[-1].reference,
        model=next((turn.model for turn in reversed(turns) if turn.model), None),
        tools=first.tools,
        agent=first.name,
        other_agents=tuple(others),
        answered_by=answer.agent,
        turn_starts=tuple(starts),
    )


def _untraced(history: Sequence[Message], previous_answer: str, answers: set[str]) -> list[Message]:
    """Returns the turns that a resent history holds after the previous answer, and of which no trace arrived."""
    replies = [index for index, message in enumerate(history) if message.role == "assistant"]
    previous = next((index for index in reversed(replies) if history[index].text.strip() == previous_answer), None)
    # Turns that overlap in time may be in another order in the history.
    if previous is None or history[replies[-1]].text.strip() in answers:
        return []
    asked = next((index for index in range(previous, replies[-1]) if history[index].role == "user"), None)
    return [] if asked is None else [_UNTRACED, *history[asked : replies[-1] + 1]]
