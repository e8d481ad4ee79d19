"""Gets one tier's judgment of a transcript or of a pair of answers, and gives the tiers' judges a version."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

from judgecore.errors import UserError
from judgecore.settings.judges import Judges
from judgecore.trace import Transcript
from judgecore.verdict import Escalation, Judgment
from rubrics.checks.emptiness import is_empty_answer
from rubrics.checks.process import run_check
from rubrics.rubric import Rubric, messages_of_role, stopped_after_a_call
from worker.judging.panel import Ask, ModelTier, ask_panel, gather_all, with_totals

_MUCH_LONGER_RATIO = 1.5
_LONGEST_REASONING = 500
_AGAINST_REFERENCE = {"a": "win", "tie": "tie", "b": "loss"}
_WINNER_A_FIRST = {"first": "a", "second": "b", "tie": "tie"}
_WINNER_B_FIRST = {"first": "b", "second": "a", "tie": "tie"}


class PairJudgment(NamedTuple):
    """`ab` is the winner with answer a shown first and `ba` with b first: a, b, tie, or None for an unusable reply."""

    judgment: Judgment
    ab: str | None
    ba: str | None


def tier_version(rubric: Rubric, judges: Judges, tier: ModelTier = "cheap") -> str:
    """The version changes with what can change the tier's verdicts, and not with its keys, prices or addresses."""
    if rubric.check:
        return "code"
    # The context size decides how much of a long trace the judge is shown.
    models = [
        (
            judge.model,
            judge.family,
            judge.effort,
            *judge.model_dump(include={"context_tokens"}, exclude_defaults=True).values(),
        )
        for judge in (judges.cheap if tier == "cheap" else judges.strong)
    ]
    return hashlib.blake2b(repr((models, judges.panel.get(tier, 1))).encode(), digest_size=6).hexdigest()


def cascade_version(rubric: Rubric, judges: Judges, distilled: str | None = None) -> str:
    """Identifies the whole cascade, for verdicts, calibrations and baselines alike.

    The part before the first slash identifies the cheap tier, which includes the named `distilled` judge. The review,
    bottom and audit shares are no part of it, since they change only how precisely the pass rate is known.
    """
    first = tier_version(rubric, judges)
    if rubric.check:
        return first
    first = f"{first}+{distilled}" if distilled else first
    if not judges.strong:
        return first
    return f"{first}/{tier_version(rubric, judges, 'strong')}/{judges.escalate.confidence_below}"


async def judge_transcript(
    rubric: Rubric, transcript: Transcript, judges: Judges, ask: Ask, tier: ModelTier = "cheap"
) -> Judgment:
    """Code checks, empty answers and missing references are decided without a model."""
    transcript = rubric.with_reference(transcript)
    answer, reference = transcript.answer, transcript.reference
    if "reference" in rubric.needs and not reference:
        return Judgment("code", error="no_reference: the rubric needs a reference answer, and there is none")
    if _lacks_an_answer(rubric, transcript):
        why = " ".join(["The answer is empty or has no content.", *messages_of_role(transcript, "outcome")])
        return _by_code(rubric, rubric.worst_label, why[:_LONGEST_REASONING], ("empty_answer",))
    if rubric.check:
        passed, reason = await run_check(rubric.check, transcript)
        if passed is None:
            return Judgment("code", error=reason)
        return _by_code(rubric, "pass" if passed else "fail", reason)
    if rubric.kind == "pairwise" and reference:
        blind = replace(transcript, reference=None)
        judgment = (await judge_pair(rubric, blind, answer, reference, tier, judges, ask)).judgment
        reasoning = judgment.reasoning and f"The answer is a and the reference is b.\n{judgment.reasoning}"
        return replace(judgment, label=_AGAINST_REFERENCE.get(judgment.label or ""), reasoning=reasoning)
    return await ask_panel(rubric, transcript, None, tier, judges, ask)


def _lacks_an_answer(rubric: Rubric, transcript: Transcript) -> bool:
    """A run that ends with a tool call needs no answer, and a lone symbol is an answer if the reference is too."""
    if transcript.turn_starts or (stopped_after_a_call(transcript) and rubric.kind != "pairwise"):
        return False
    answer = transcript.answer.strip()
    return is_empty_answer(answer) and not (answer and answer == (transcript.reference or "").strip())


def _by_code(rubric: Rubric, label: str, reasoning: str, flags: tuple[str, ...] = ()) -> Judgment:
    score, passed, _ = rubric.grades[label]
    return Judgment("code", None, label, score, passed, reasoning, confidence=1.0, flags=flags)


async def judge_pair(
    rubric: Rubric, transcript: Transcript, answer_a: str, answer_b: str, tier: ModelTier, judges: Judges, ask: Ask
) -> PairJudgment:
    """Judges both orders. The label is a, b or tie, and the score is a's: 1, 0 or 0.5."""
    if rubric.kind != "pairwise":
        raise UserError(f"The rubric {rubric.name} does not compare answers. Use a pairwise one, such as preference.")
    if decided := _decide_pair_without_model(rubric, answer_a, answer_b):
        return PairJudgment(decided, decided.label, decided.label)
    pairs = (answer_a, answer_b), (answer_b, answer_a)
    a_first, b_first = orders = await gather_all(
        ask_panel(rubric, transcript, pair, tier, judges, ask) for pair in pairs
    )
    ab, ba = _WINNER_A_FIRST.get(a_first.label or ""), _WINNER_B_FIRST.get(b_first.label or "")
    if ab is None or ba is None:
        return PairJudgment(with_totals(a_first if ab is None else b_first, orders), ab, ba)
    winner = ab if ab == ba else "tie"
    flags = [*a_first.flags, *b_first.flags]
    reasoning = f"With a first: {a_first.reasoning}\nWith b first: {b_first.reasoning}"
    if ab != ba:
        flags.append(Escalation.ORDERS_DISAGREE.value)
    elif winner != "tie":
        won, lost = pairs[winner == "b"]
        if len(won.strip()) > _MUCH_LONGER_RATIO * len(lost.strip()):
            flags.append("longer_answer_won")
    score, passed, _ = rubric.grades[_AGAINST_REFERENCE[winner]]
    confidence = min(a_first.confidence or 0, b_first.confidence or 0)
    caveats = tuple(dict.fromkeys(flags))
    judgment = Judgment(tier, a_first.model, winner, score, passed, reasoning, confidence, flags=caveats)
    return PairJudgment(with_totals(replace(judgment, cut_to_tokens=a_first.cut_to_tokens), orders), ab, ba)


def _decide_pair_without_model(rubric: Rubric, answer_a: str, answer_b: str) -> Judgment | None:
    a_empty, b_empty = is_empty_answer(answer_a), is_empty_answer(answer_b)
    flags: tuple[str, ...] = ("empty_answer",)
    if a_empty and b_empty:
        winner, reasoning = "tie", "Both answers are empty or have no content."
    elif a_empty or b_empty:
        winner, reasoning = "b" if a_empty else "a", "The other answer is empty or has no content."
    elif answer_a.strip() == answer_b.strip():
        winner, reasoning, flags = "tie", "The answers are the same.", ()
    else:
        return None
    return replace(_by_code(rubric, _AGAINST_REFERENCE[winner], reasoning, flags), label=winner)
