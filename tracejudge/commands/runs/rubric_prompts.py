"""Runs `rubrics prompt`: lists the model calls that judging a trace or a conversation would make."""

import asyncio
import shlex
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from judgecore.errors import UserError
from judgecore.settings.judges import JudgeModel, Judges
from judgecore.store.database import Database
from judgecore.store.ingest import conversations, samples, turns
from judgecore.store.ingest.conversations import ConversationRecord
from judgecore.trace import Sample, Skip
from rubrics.config import Config
from rubrics.rubric import Rubric
from tracejudge.files.trace_files import samples_in_file
from tracejudge.output.terminal import complain
from tracejudge.queries.verdicts.conversations import find_conversations
from tracejudge.queries.verdicts.trace_ids import find_trace_id
from worker.judging.evaluator import Evaluator

_NO_JUDGE_YET = Judges(cheap=(JudgeModel(provider="openai", model="any judge"),), strong=())


def prompts_for(rubric: Rubric, source: str, config: Config, strong: bool) -> Iterator[dict[str, Any]]:
    """Yields a record for each model call. `source` is a trace file, or the id of a stored trace or conversation."""
    settings = config.settings
    judges = settings.judges if settings.judges.cheap or strong else _NO_JUDGE_YET
    database = Database.open(settings)
    evaluator = replace(Evaluator.masked(database, settings, rubric), judges=judges)
    records = find_conversations(database, settings, source)
    is_file = not records and (Path(source).suffix or Path(source).exists())
    found = _in_file(database, config, rubric, Path(source)) if is_file else _stored(database, rubric, source, records)
    for sample in found:
        trace = sample.trace
        name = f"Conversation {trace.conversation_id}" if sample.conversation else trace.trace_id
        # A file is given to try the rubric on, so `applies_to` excludes none of its traces.
        if reason := trace.flaw or rubric.skips(trace.transcript, None if is_file else sample.segments):
            complain(f"{name} is not put to a judge under {rubric.name}: {reason}.")
        elif calls := asyncio.run(evaluator.dry_run("strong" if strong else "cheap", trace.transcript)):
            subject = {"trace_id": trace.trace_id, "scope": sample.scope, "conversation_id": trace.conversation_id}
            for judge, prompt in calls:
                yield subject | {"model": judge.model} | asdict(prompt)
        else:
            complain(f"{name} is settled without a model under {rubric.name}.")


def _in_file(database: Database, config: Config, rubric: Rubric, file: Path) -> Iterator[Sample]:
    is_empty = True
    for subject_id, found in samples_in_file(file, database, config, rubric):
        is_empty = False
        if isinstance(found, Skip):
            complain(f"{subject_id} is not judged: {found.explanation}.")
        else:
            yield found
    if is_empty and rubric.scope == "conversation":
        complain(f"{rubric.name} judges conversations of two turns or more, and {file} holds none.")


def _stored(database: Database, rubric: Rubric, given_id: str, records: list[ConversationRecord]) -> list[Sample]:
    """Under a conversation rubric a turn means its conversation. Under any other, a conversation means its turns."""
    trace_id = None if records else find_trace_id(database, given_id, or_conversation=True)
    with database.read() as connection:
        if rubric.scope == "conversation":
            if trace_id and (record := conversations.of_trace(connection, trace_id)):
                records = [record]
            subject_ids = [subject_id for record in records for subject_id in record.subject_ids[-1:]]
        elif trace_id:
            subject_ids = [trace_id]
        else:
            by_key = turns.of(connection, [record.key for record in records])
            subject_ids = [turn.trace_id for group in by_key.values() for turn in group]
            subject_ids = [given_id] if given_id in subject_ids else subject_ids
        stored = samples.get(connection, subject_ids)
    if not stored:
        name = f"trace {trace_id}" if trace_id else f"conversation {given_id}"
        if rubric.scope == "conversation" and trace_id:
            name = f"a conversation with {name}"
        explain = shlex.join(["tracejudge", "explain", trace_id or given_id])
        raise UserError(f"No transcript of {name} is stored. `{explain}` says why.")
    return [stored[subject_id] for subject_id in subject_ids if subject_id in stored]
