"""The public Python API, which the commands of the same names call."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from judgecore.errors import UserError
from judgecore.store.database import Database
from rubrics.config import Config
from tracejudge.files.gate_input import rows_or_traces
from tracejudge.output.evals.junit import junit_xml
from tracejudge.output.terminal import progress
from worker.evals.compare import Comparison, run_compare
from worker.evals.dataset_judge import Choice, DatasetJudge
from worker.evals.datasets import Dataset
from worker.evals.gate import GateResult, run_gate

__all__ = ["Comparison", "GateResult", "UserError", "compare", "gate"]

File = str | os.PathLike[str]


def gate(
    dataset: Dataset,
    rubric: File,
    *,
    min_pass_rate: float | None = None,
    baseline: File | None = None,
    save_baseline: File | None = None,
    junit: File | None = None,
    judge: Choice = "cascade",
    config: File | None = None,
) -> GateResult:
    """Judges every row or trace of a file, or an iterable of mappings. The result is true if the gate passed.

    It fails below `min_pass_rate`, or on a significant drop from `baseline`; with neither, the bar is 0.9.
    Raises UserError for bad input, or for a judge that cannot be reached.
    """
    config = Path(config) if config else None
    with open_dataset_judge(rubric, config) as dataset_judge, rows_or_traces(dataset, dataset_judge, config) as given:
        result = run_gate(dataset_judge, given, judge, min_pass_rate, Path(baseline) if baseline else None)
    if junit:
        _write(Path(junit), junit_xml(result))
    # A drop that became the baseline would pass when the job is run again.
    if save_baseline and not (result.change and result.change.is_drop):
        _write(Path(save_baseline), f"{result.as_baseline.model_dump_json(indent=1)}\n".encode())
    return result


def compare(
    pairs: Dataset,
    rubric: File = "preference",
    *,
    min_win_rate: float | None = None,
    judge: Choice = "cascade",
    config: File | None = None,
) -> Comparison:
    """Judges `output_a` against `output_b` in both orders. The win rate is b's, and so is `min_win_rate`."""
    with open_dataset_judge(rubric, config) as dataset_judge:
        return run_compare(dataset_judge, pairs, judge, min_win_rate)


@contextmanager
def open_dataset_judge(rubric: File, config: File | None) -> Iterator[DatasetJudge]:
    """`rubric` is the name of a configured or built-in rubric, or else a file."""
    loaded = Config.load(Path(config) if config else None)
    chosen = loaded.find_rubric(rubric if isinstance(rubric, str) else Path(rubric))
    with closing(Database.open(loaded.settings)) as database:
        yield DatasetJudge(loaded.settings, database, chosen, progress)


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
