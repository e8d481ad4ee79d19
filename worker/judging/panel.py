"""Asks a tier's judge for a judgment and reads the reply. A tier with a panel of judges takes a vote."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Literal, TypeVar

from judgecore.errors import UserError
from judgecore.prompt import Prompt, Reply, estimate_tokens, is_flagged, total_usd
from judgecore.settings.judges import JudgeModel, Judges
from judgecore.trace import Transcript
from judgecore.verdict import Judgment, Tier
from rubrics.prompt.rendering import LEAST_ROOM_TOKENS, render, room_for_trace
from rubrics.prompt.reply import MalformedReply, read_failing_turn, read_reply
from rubrics.prompt.truncation import byte_size
from rubrics.rubric import Grade, Rubric
from worker.budget.prices import with_known_context
from worker.judging.families import choose_judges, is_related

Ask = Callable[[JudgeModel, Prompt, Tier], Awaitable[Reply]]
ModelTier = Literal["cheap", "strong"]
AnswerPair = tuple[str, str]
T = TypeVar("T")

_PAIR_GRADES = {"second": Grade(0.0, False, ""), "tie": Grade(0.5, True, ""), "first": Grade(1.0, True, "")}
_STATED_CONTEXT = re.compile(r"(?:maximum context length is |max_model_len=(?:max_total_tokens=)?)(\d+)")


async def ask_panel(
    rubric: Rubric, transcript: Transcript, pair: AnswerPair | None, tier: ModelTier, judges: Judges, ask: Ask
) -> Judgment:
    """With a `pair`, the label is first, second or tie."""
    if not (candidates := judges.cheap if tier == "cheap" else judges.strong):
        raise UserError(judges.missing or f"No {tier} judge is set up. Name one under judges.{tier}.")
    members = choose_judges(candidates, transcript.model, judges.panel.get(tier, 1))
    if len(members) == 1:
        return await _ask_one(rubric, transcript, pair, tier, members[0], ask)
    return _vote(await gather_all(_ask_one(rubric, transcript, pair, tier, judge, ask) for judge in members))


async def gather_all(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Lets every call finish before raising, so that a reply that was paid for is kept for the next try."""
    finished = []
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        finished.append(result)
    return finished


def with_totals(judgment: Judgment, parts: Sequence[Judgment]) -> Judgment:
    """Returns the judgment with the tokens and cost of all the calls behind it."""
    return replace(
        judgment,
        input_tokens=sum(part.input_tokens for part in parts),
        output_tokens=sum(part.output_tokens for part in parts),
        cost_usd=total_usd([part.cost_usd for part in parts]),
    )


async def _ask_one(
    rubric: Rubric, transcript: Transcript, pair: AnswerPair | None, tier: ModelTier, judge: JudgeModel, ask: Ask
) -> Judgment:
    judge = with_known_context(judge)
    room = room_for_trace(rubric, judge)
    attempts: list[Judgment] = []
    while room >= LEAST_ROOM_TOKENS and len(attempts) < 2:
        shown = render(transcript, room, pair)
        reply = await ask(judge, Prompt(rubric.system, shown.text, rubric.schema), tier)
        flags = ("same_family",) * is_related(judge, transcript.model) + ("trace_cut",) * shown.cut
        flags += ("turns_missing",) * transcript.has_missing_turns
        judgment = _read(rubric, reply, tier, judge.model, flags)
        if shown.cut:
            judgment = replace(judgment, cut_to_tokens=room)
        if judgment.passed is False:
            judgment = replace(judgment, failing_turn=read_failing_turn(reply.text, transcript.turn_count))
        attempts.append(judgment)
        if not (reply.error or "").startswith("overflow"):
            break
        stated = _STATED_CONTEXT.search(reply.error or "")
        if stated and 0 < int(stated[1]) < judge.context_tokens:
            # The server was started with less context than `context_tokens` says, and has named its own.
            judge = judge.changed(context_tokens=int(stated[1]))
            room = room_for_trace(rubric, judge)
        else:
            room = estimate_tokens(byte_size(shown.text)) // 2
    if not attempts:
        return Judgment(tier, judge.model, error="overflow: the rubric leaves no room for a trace in context_tokens")
    return with_totals(attempts[-1], attempts) if len(attempts) > 1 else attempts[0]


def _read(rubric: Rubric, reply: Reply, tier: Tier, model: str, flags: tuple[str, ...]) -> Judgment:
    unscored = Judgment(
        tier,
        model,
        error=reply.error,
        input_tokens=reply.input_tokens,
        output_tokens=reply.output_tokens,
        cost_usd=reply.cost_usd,
        flags=flags,
    )
    if reply.error:
        return unscored
    try:
        reasoning, disqualifier, label, confidence = read_reply(reply.text, rubric.schema)
    except MalformedReply as error:
        return replace(unscored, error=f"malformed: {error}")
    if disqualifier:
        label, flags = rubric.worst_label, (*flags, f"disqualified:{disqualifier}")
    score, passed, _ = (_PAIR_GRADES if rubric.kind == "pairwise" else rubric.grades)[label]
    return replace(
        unscored, label=label, score=score, passed=passed, reasoning=reasoning, confidence=confidence, flags=flags
    )


def _vote(members: Sequence[Judgment]) -> Judgment:
    """The majority wins, or else the middle of three or the more confident of two. Dissent lowers the confidence."""
    model = "+".join(member.model or "" for member in members)
    votes = sorted((member for member in members if member.score is not None), key=lambda vote: vote.score or 0)
    if len(votes) * 2 <= len(members):
        # A flagged prompt's error is the one to keep, since it stops the trace from being escalated.
        failed = max((member for member in members if member.error), key=lambda member: is_flagged(member.error))
        return with_totals(replace(failed, model=model), members)
    chosen = votes[1] if len(votes) == 3 else max(votes, key=lambda vote: vote.confidence or 0)
    agreeing = [vote for vote in votes if vote.label == chosen.label]
    caveats = [flag for vote in votes for flag in vote.flags if not flag.startswith("disqualified:")]
    flags = dict.fromkeys([*chosen.flags, *caveats, *["panel_split"] * (len(agreeing) < len(votes))])
    confidence = sum(vote.confidence or 0 for vote in agreeing) / len(votes)
    # The reasoning is the chosen judge's, so its copy is the one to show, unless only another's was shortened.
    cut_to = chosen.cut_to_tokens or max(vote.cut_to_tokens or 0 for vote in votes) or None
    voted = replace(chosen, model=model, confidence=confidence, flags=tuple(flags), cut_to_tokens=cut_to)
    return with_totals(voted, members)
