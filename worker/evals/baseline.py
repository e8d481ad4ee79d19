"""Reads a gate's saved baseline, and compares a later run with it item by item."""

from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from judgecore.errors import UserError

_SIGNIFICANCE = 0.05
_SAVE_AGAIN = "Run the accepted outputs again with --save-baseline."


class Baseline(BaseModel):
    """`passed` is keyed by item id, and holds None for an unscored item."""

    rubric: str
    rubric_version: str
    judge_version: str
    passed: dict[str, bool | None]


class BaselineChange(NamedTuple):
    """`worse` has the ids that passed in the baseline and do not now; `missing` counts those that were not judged."""

    worse: list[str]
    better: list[str]
    missing: int
    p_value: float

    @property
    def is_drop(self) -> bool:
        return self.p_value < _SIGNIFICANCE


def read_baseline(path: Path, planned: Baseline) -> Baseline:
    """Refuses a baseline that the `planned` run could not fairly be compared with."""
    try:
        baseline = Baseline.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read the baseline {path}: {error.strerror}. {_SAVE_AGAIN}") from None
    except (ValidationError, UnicodeDecodeError):
        raise UserError(f"{path} is not a baseline. {_SAVE_AGAIN}") from None
    if (baseline.rubric, baseline.rubric_version) != (planned.rubric, planned.rubric_version):
        raise UserError(f"The baseline {path} is of another rubric, or another version of it. {_SAVE_AGAIN}")
    if baseline.judge_version != planned.judge_version:
        raise UserError(f"The baseline {path} was judged by other models or at another threshold. {_SAVE_AGAIN}")
    if baseline.passed.keys().isdisjoint(planned.passed):
        raise UserError(f"The baseline {path} has no id in common with the data set. Keep ids the same between runs.")
    return baseline


def change_from(baseline: Baseline, run: Baseline) -> BaselineChange:
    """An item that is now unscored, skipped or gone no longer passes, and one that was unscored cannot improve."""
    from judgestats.mcnemar import p_value_of_drop

    worse = [item for item, passed in baseline.passed.items() if passed and not run.passed.get(item)]
    better = [item for item, passed in baseline.passed.items() if passed is False and run.passed.get(item)]
    missing = sum(item not in run.passed for item in worse)
    return BaselineChange(worse, better, missing, p_value_of_drop(len(worse), len(better)))
