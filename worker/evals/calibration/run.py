"""Runs the judges over a gold set, and records how the cascade did."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from judgecore.store.calibration import calibrations
from judgestats.agreement import PeoplePair
from judgestats.escalation_thresholds import Advice
from rubrics.rubric import Rubric
from worker.evals.calibration import warning_text
from worker.evals.calibration.gold import gold_from_console, gold_from_file, representative
from worker.evals.calibration.measure import UNFIT, Measurement, among_people, measure, reading_of, threshold_advice
from worker.evals.dataset_judge import DatasetJudge
from worker.evals.datasets import Dataset
from worker.judging.evaluator import JudgeMode
from worker.judging.tiers import cascade_version


@dataclass(frozen=True)
class Calibration:
    rubric: Rubric
    lines: dict[JudgeMode, Measurement]
    among_people: list[PeoplePair]
    advice: Advice | None
    warnings: list[str]
    spent_usd: float | None
    # Whether some items stand for more traffic than others.
    is_weighted: bool

    def shortfall(self, min_kappa: float) -> str | None:
        """Says why the cascade is below `min_kappa`, if it is. Unscored items count as wrong."""
        cascade = self.lines["cascade"]
        if cascade.kappa_at_worst is None:
            return "There is no kappa, since every label is the same."
        kappa = min(cascade.kappa_at_worst, cascade.kappa.value if cascade.kappa else 1)
        if kappa >= min_kappa:
            return None
        counted = f" with its {cascade.unscored} unscored items counted as wrong" if cascade.unscored else ""
        return f"The cascade's kappa is {kappa:.3f}{counted}, below {min_kappa}."

    def records(self) -> Iterator[dict[str, Any]]:
        """Yields what `--json` prints. The fields about the whole run are in the cascade's record."""
        whole = {
            "among_people": self.among_people,
            "warnings": self.warnings,
            "spent_usd": self.spent_usd,
            "recommended_threshold": self.advice and self.advice.threshold,
            "cross_validated": self.advice and self.advice.held_out,
            "thresholds": self.advice
            and [{"confidence_below": key} | row._asdict() for key, row in self.advice.table.items()],
        }
        for measurement in self.lines.values():
            yield _plain(
                {"rubric": self.rubric.name, "rubric_version": self.rubric.version}
                | vars(measurement)
                | dict(zip(("kappa", "low", "high"), measurement.kappa or (None, None, None), strict=True))
                | {"reading": measurement.reading}
                | (whole if measurement.judge == "cascade" else {})
            )


def _plain(value: Any) -> Any:
    """Named tuples become JSON objects."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def run_calibration(dataset_judge: DatasetJudge, dataset: Dataset | None, now: float) -> Calibration:
    """Without a `dataset`, the gold set is what people labelled in the console."""
    rubric, judges = dataset_judge.rubric, dataset_judge.settings.judges
    gold = gold_from_console(dataset_judge.database, rubric) if dataset is None else gold_from_file(dataset, rubric)
    applicable, skipped = dataset_judge.applicable(gold.items)
    items = representative(applicable)
    gold = gold._replace(items=items)
    two_tiers = bool(judges.strong) and not rubric.check
    results, spent_usd = dataset_judge.judge(
        items, ("cheap", "strong", "cascade") if two_tiers else ("cheap", "cascade")
    )
    lines = {judge: measure(judge, gold, results[judge]) for judge in results}

    warnings = list(warning_text.about_the_labels(gold, skipped, len(applicable) - len(items)))
    for measurement in lines.values() if two_tiers else [lines["cheap"]]:
        warnings += warning_text.about_a_judge(measurement)
    advice = None
    if two_tiers:
        warnings += warning_text.about_escalation(gold, results)
        if lines["strong"].reading not in (None, UNFIT):
            advice = threshold_advice(gold, results["cheap"], results["strong"], judges.escalate)

    if (kappa := lines["cascade"].trusted_kappa) is not None:
        run = calibrations.Calibrated(
            rubric.name, rubric.version, cascade_version(rubric, judges), now, len(items), kappa, reading_of(kappa)
        )
        with dataset_judge.database.write() as connection:
            calibrations.save(connection, run)
    is_weighted = len({item.weight for item in items}) > 1
    return Calibration(rubric, lines, among_people(gold), advice, warnings, spent_usd, is_weighted)
