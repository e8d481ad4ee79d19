"""Tells whether `gate` was given rows or a trace file, and reads the runs in a trace file."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from judgecore.errors import UserError
from judgecore.trace import Skip
from rubrics.config import Config
from sampler.files import read_file
from tracejudge.files.trace_files import samples_in_file
from worker.evals.dataset_judge import DatasetJudge
from worker.evals.datasets import Dataset, DatasetItem
from worker.evals.gate import WAIVED_NEEDS, RecordedRuns
from worker.evals.rows import NotRows, read_rows

_LANGFUSE_COLUMNS = {"project_id", "html_path", "bookmarked", "observations", "start_time"}


@contextmanager
def rows_or_traces(
    dataset: Dataset, dataset_judge: DatasetJudge, config: Path | None
) -> Iterator[Dataset | RecordedRuns]:
    """Traces are tried first, since a backend's export may have an `input` and an `output` too."""
    if not isinstance(dataset, str | os.PathLike):
        yield dataset
        return
    with _readable_twice(Path(dataset)) as file:
        try:
            next(read_file(file, lambda _: None))
        except UserError as error:
            why_not_traces = str(error)
        else:
            yield file if _is_log_of_rows(file) else _recorded_runs(file, dataset_judge, Config.load(config))
            return
        try:
            yield file
        except NotRows as error:
            raise UserError(
                f"{dataset} holds neither rows nor traces.\nAs rows: {error}\nAs traces: {why_not_traces}"
            ) from None


def _is_log_of_rows(file: Path) -> bool:
    """Anyone's rows may have a time and a session id, which is enough to be read as Langfuse traces."""
    with suppress(UserError):
        for row in read_rows(file, ("input", "output")):
            return {"input", "output"} <= row.cells.keys() and _LANGFUSE_COLUMNS.isdisjoint(row.cells)
    return False


@contextmanager
def _readable_twice(file: Path) -> Iterator[Path]:
    if not file.is_fifo():
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, file.name)
        with file.open("rb") as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        yield copy


def _recorded_runs(file: Path, dataset_judge: DatasetJudge, config: Config) -> RecordedRuns:
    """A run whose text was lost is unscored, so that broken tracing cannot make the gate pass."""
    rubric = dataset_judge.rubric
    lenient = replace(rubric, needs=tuple(need for need in rubric.needs if need not in WAIVED_NEEDS))
    runs, names = RecordedRuns([], {}, {}), set()
    for subject_id, sample in samples_in_file(file, dataset_judge.database, config, rubric):
        if sample is Skip.NO_CONTENT:
            runs.flaws[subject_id] = f"{sample}: {sample.explanation}"
        elif isinstance(sample, Skip):
            runs.skipped[subject_id] = sample.explanation
        else:
            trace = sample.trace
            # A conversation goes by the application's own id, unless two services use the same one.
            name = (sample.conversation and trace.conversation_id not in names and trace.conversation_id) or subject_id
            names.add(name)
            # A flawed transcript may lack what the rubric needs only because it was cut.
            applying = replace(rubric, needs=()) if trace.flaw else lenient
            if reason := applying.skips(trace.transcript, sample.segments):
                runs.skipped[name] = reason
            elif trace.flaw:
                runs.flaws[name] = trace.flaw
            else:
                runs.items.append(DatasetItem(name, f"{file}, {name}", trace.transcript, trace_id=subject_id))
    if not runs.items:
        reason = next(iter((runs.flaws | runs.skipped).values()), "it judges conversations of two turns or more")
        raise UserError(
            f"Nothing in {file} can be judged under {rubric.name}: {reason}. "
            "`tracejudge inspect` shows how the file is read."
        )
    return runs
