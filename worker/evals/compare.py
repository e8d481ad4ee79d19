"""Judges pairs of answers in both orders, and says how often the second set wins."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from judgecore.errors import UserError
from judgecore.verdict import Escalation, Judgment
from judgestats.estimates import Interval, Sums, weighted_mean
from rubrics.rubric import Rubric
from worker.evals.dataset_judge import Choice, DatasetJudge
from worker.evals.datasets import Dataset, read_items
from worker.evals.gate import check_share
from worker.judging.evaluator import Evaluation

POINTS_FOR_B = {"a": 0.0, "tie": 0.5, "b": 1.0}


class JudgedPair(NamedTuple):
    """`consistent` says whether both orders gave the same winner. It and `winner` are None if the pair is unscored."""

    id: str
    winner: str | None
    consistent: bool | None
    escalation: Escalation | None
    judgment: Judgment


@dataclass(frozen=True, repr=False)
class Comparison:
    """`win_rate` is how often b won a scored pair, with a tie as half a win. It is None if no pair was scored.

    `discounted_win_rate` counts a win by a much longer answer as a tie.
    """

    rubric: str
    pairs: list[JudgedPair]
    win_rate: Interval | None
    discounted_win_rate: Interval | None
    min_win_rate: float | None
    skipped: dict[str, str]
    spent_usd: float | None

    @property
    def passed(self) -> bool:
        """Unscored pairs count as losses against `min_win_rate`."""
        points = sum(POINTS_FOR_B[pair.winner or "a"] for pair in self.pairs)
        return self.win_rate is not None and points / len(self.pairs) >= (self.min_win_rate or 0)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        if not (rate := self.win_rate):
            return f"{self.rubric}: no pair could be scored."
        won = Counter(pair.winner for pair in self.pairs)
        finding = (
            "b is better" if rate.low > 0.5 else "a is better" if rate.high < 0.5 else "neither is shown to be better"
        )
        sentences = [
            f"{self.rubric}: b wins {rate.value:.1%} ({rate.low:.1%} to {rate.high:.1%}), so {finding}.",
            f"a won {won['a']}, b won {won['b']} and {won['tie']} tied, "
            f"{sum(pair.consistent is False for pair in self.pairs)} of them because the orders disagreed.",
        ]
        if self.discounted_win_rate and self.discounted_win_rate != rate:
            sentences.append(f"With wins by a much longer answer as ties, b wins {self.discounted_win_rate.value:.1%}.")
        if won[None] or self.skipped:
            sentences.append(f"Left out: {won[None]} unscored, {len(self.skipped)} skipped.")
        if self.min_win_rate and not self.passed:
            sentences.append(f"FAILED: with any unscored pair as a loss, b is below {self.min_win_rate * 100:g}%.")
        return " ".join(sentences)

    def records(self) -> Iterator[dict[str, Any]]:
        """Yields what `--json` prints. Every line repeats the win rate of the whole file."""
        overall = dict(zip(("win_rate", "low", "high"), self.win_rate or (None, None, None), strict=True))
        for pair in self.pairs:
            judged = {name: getattr(pair.judgment, name) for name in ("tier", "model", "reasoning", "flags", "error")}
            own = {"id": pair.id, "winner": pair.winner, "consistent": pair.consistent, "escalation": pair.escalation}
            yield own | judged | overall


def run_compare(
    dataset_judge: DatasetJudge, dataset: Dataset, choice: Choice, min_win_rate: float | None
) -> Comparison:
    check_share("The minimum win rate", min_win_rate)
    require_pairwise(dataset_judge.rubric)
    dataset_judge, judge = dataset_judge.select_judge(choice)
    items, skipped = dataset_judge.applicable(read_items(dataset, pairs=True))
    results, spent_usd = dataset_judge.judge(items, [judge])
    pairs = [_pair(item.id, result) for item, result in zip(items, results[judge], strict=True)]
    discounted = ["tie" if "longer_answer_won" in pair.judgment.flags else pair.winner for pair in pairs]
    win_rate = _win_rate([pair.winner for pair in pairs])
    return Comparison(
        dataset_judge.rubric.name, pairs, win_rate, _win_rate(discounted), min_win_rate, skipped, spent_usd
    )


def require_pairwise(rubric: Rubric) -> None:
    if rubric.kind != "pairwise":
        raise UserError(f"The rubric {rubric.name} judges one answer. Use a pairwise one, such as preference.")


def _pair(item_id: str, result: Evaluation) -> JudgedPair:
    winner, (ab, ba) = result.judgment.label, result.labels
    return JudgedPair(item_id, winner, ab == ba if winner else None, result.escalation, result.judgment)


def _win_rate(winners: Sequence[str | None]) -> Interval | None:
    if not (points := [POINTS_FOR_B[winner] for winner in winners if winner]):
        return None
    return weighted_mean(Sums(len(points), len(points), sum(points), sum(points), sum(each**2 for each in points)))
