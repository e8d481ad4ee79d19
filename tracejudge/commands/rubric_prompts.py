"""Runs `rubrics prompt`: lists the model calls that judging a trace would make."""

import asyncio
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.settings.judges import JudgeModel, Judges
from judgecore.store import keys
from judgecore.store.database import Database
from judgecore.store.ingest import samples
from judgecore.trace import Skip, Trace
from rubrics.rubric import Rubric
from tracejudge.commands.trace_files import read_files
from tracejudge.output.terminal import complain
from tracejudge.queries.trace_ids import find_trace_id
from worker.judging.evaluator import Evaluator

_NO_JUDGE_YET = Judges(cheap=(JudgeModel(provider="openai", model="any judge"),), strong=())


def prompts_for(rubric: Rubric, source: str, settings: Settings, strong: bool) -> Iterator[dict[str, Any]]:
    """Yields a record for each model call. `source` is a trace file or the id of a stored trace."""
    judges = settings.judges if settings.judges.cheap or strong else _NO_JUDGE_YET
    database = Database.open(settings)
    evaluator = replace(Evaluator.masked(database, settings, rubric), judges=judges)
    for trace_id, trace, segments in _traces(database, source, settings):
        if isinstance(trace, Skip):
            complain(f"{trace_id} is not judged: {trace.explanation}.")
        elif reason := trace.flaw or rubric.skips(trace.transcript, segments):
            complain(f"{trace_id} is not put to a judge under {rubric.name}: {reason}.")
        elif calls := asyncio.run(evaluator.dry_run("strong" if strong else "cheap", trace.transcript)):
            for judge, prompt in calls:
                yield {"trace_id": trace_id, "model": judge.model} | asdict(prompt)
        else:
            complain(f"{trace_id} is settled without a model under {rubric.name}.")


def _traces(
    database: Database, source: str, settings: Settings
) -> Iterator[tuple[str, Trace | Skip, dict[str, str] | None]]:
    """A file's traces are masked as live ones would be. They have no segments, so `applies_to` excludes none."""
    if Path(source).suffix or Path(source).exists():
        masker = keys.masker(database, settings)
        for trace_id, _, trace in read_files([Path(source)], settings):
            yield trace_id, trace if isinstance(trace, Skip) else masker.trace(trace), None
        return
    trace_id = find_trace_id(database, source)
    with database.read() as connection:
        sample = samples.get(connection, [trace_id]).get(trace_id)
    if not sample:
        raise UserError(f"No transcript of trace {trace_id} is stored. `tracejudge explain {trace_id}` says why.")
    yield trace_id, sample.trace, sample.segments
