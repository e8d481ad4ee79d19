"""Judges a whole regression set, and decides whether the CI gate passes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from judgecore.errors import UserError
from judgecore.verdict import Judgment
from judgestats.estimates import wilson
from rubrics.format import Need
from worker.evals.baseline import Baseline, BaselineChange, change_from, read_baseline
from worker.evals.dataset_judge import Choice, DatasetJudge
from worker.evals.datasets import Dataset, DatasetItem, read_items
from worker.judging.evaluator import Evaluator

_DEFAULT_MIN_PASS_RATE = 0.9
# An empty answer must fail the gate, so it is judged and not skipped.
WAIVED_NEEDS: tuple[Need, ...] = ("answer",)


class RecordedRuns(NamedTuple):
    """What a trace file holds. By id, `flaws` says why a run cannot be scored, and `skipped` why it is not judged."""

    items: list[DatasetItem]
    flaws: dict[str, str]
    skipped: dict[str, str]


@dataclass(frozen=True, repr=False)
class GateResult:
    """Unscored items count in `pass_rate` as failures. `judgments` and the reasons in `skipped` are by item id."""

    rubric: str
    pass_rate: float
    low: float
    high: float
    min_pass_rate: float | None
    change: BaselineChange | None
    judgments: dict[str, Judgment]
    skipped: dict[str, str]
    spent_usd: float | None
    as_baseline: Baseline

    @property
    def unscored(self) -> int:
        return sum(judgment.score is None for judgment in self.judgments.values())

    @property
    def failures(self) -> dict[str, Judgment]:
        """Lists the items that did not pass, starting with those that passed in the baseline."""
        worse = set(self.change.worse if self.change else ())
        ids = sorted(self.judgments, key=lambda item: item not in worse)
        return {item: self.judgments[item] for item in ids if not self.judgments[item].passed}

    @property
    def reasons(self) -> list[str]:
        """Lists the reasons why the gate failed."""
        reasons = []
        if self.unscored == len(self.judgments):
            reasons.append("No item could be scored.")
        if self.min_pass_rate is not None and self.pass_rate < self.min_pass_rate:
            reasons.append(f"The pass rate is below the bar of {self.min_pass_rate * 100:g}%.")
        if (change := self.change) and change.is_drop:
            missing = f" ({change.missing} of them are missing or skipped)" if change.missing else ""
            reasons.append(
                f"A drop from the baseline: {len(change.worse)} items no longer pass{missing} "
                f"and {len(change.better)} newly pass, p = {change.p_value:.2g}."
            )
        return reasons

    @property
    def passed(self) -> bool:
        return not self.reasons

    def __bool__(self) -> bool:
        """A failed gate is false, so that `assert gate(...)` cannot pass by accident."""
        return self.passed

    def __repr__(self) -> str:
        others = {"unscored, counted as failing": self.unscored, "skipped": len(self.skipped)}
        counts = "".join(f"; {count} {called}" for called, count in others.items() if count)
        rate = f"{self.pass_rate:.1%} of {len(self.judgments)} pass ({self.low:.1%} to {self.high:.1%}){counts}"
        return " ".join([f"{self.rubric}: gate {'passed' if self else 'FAILED'}. {rate}.", *self.reasons])

    def record(self) -> dict[str, Any]:
        """Returns what `--json` prints."""
        copied = ("rubric", "pass_rate", "low", "high", "passed", "reasons", "min_pass_rate", "unscored", "spent_usd")
        return {name: getattr(self, name) for name in copied} | {
            "rubric_version": self.as_baseline.rubric_version,
            "n": len(self.judgments),
            "skipped": len(self.skipped),
            "change": self.change and self.change._asdict(),
            "failures": [
                {"id": item, "label": judgment.label, "reasoning": judgment.reasoning, "error": judgment.error}
                for item, judgment in self.failures.items()
            ],
        }


def check_share(name: str, share: float | None) -> None:
    if share is not None and not 0 <= share <= 1:
        raise UserError(f"{name} is {share:g}, and must be from 0 to 1. For 90%, give 0.9.")


def run_gate(
    dataset_judge: DatasetJudge,
    dataset: Dataset | RecordedRuns,
    choice: Choice,
    min_pass_rate: float | None,
    baseline_file: Path | None,
) -> GateResult:
    """With neither a minimum pass rate nor a baseline, the default minimum applies."""
    check_share("The minimum pass rate", min_pass_rate)
    dataset_judge, judge = dataset_judge.select_judge(choice)
    rubric = dataset_judge.rubric
    if isinstance(dataset, RecordedRuns):
        items, flaws, skipped = dataset
    else:
        items, skipped = dataset_judge.applicable(read_items(dataset), waived=WAIVED_NEEDS)
        flaws = {}
    run = Baseline(
        rubric=rubric.name,
        rubric_version=rubric.version,
        judge_version=Evaluator(rubric, dataset_judge.settings.judges).version(judge),
        passed=dict.fromkeys([*(item.id for item in items), *flaws]),
    )
    baseline = read_baseline(baseline_file, run) if baseline_file else None
    results, spent_usd = dataset_judge.judge(items, [judge])
    judgments = {item.id: result.judgment for item, result in zip(items, results[judge], strict=True)}
    judgments |= {item: Judgment("code", error=flaw) for item, flaw in flaws.items()}
    run.passed = {item: judgment.passed for item, judgment in judgments.items()}
    return GateResult(
        rubric.name,
        *wilson(sum(map(bool, run.passed.values())) / len(judgments), len(judgments)),
        min_pass_rate=_DEFAULT_MIN_PASS_RATE if min_pass_rate is None and not baseline else min_pass_rate,
        change=change_from(baseline, run) if baseline else None,
        judgments=judgments,
        skipped=skipped,
        spent_usd=spent_usd,
        as_baseline=run,
    )
