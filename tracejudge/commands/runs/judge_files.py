"""Runs `judge`: takes the traces in files through the whole pipeline, once."""

import time
from collections.abc import Iterable
from pathlib import Path

from exporters.own_port import refuse_own_port
from judgecore.chunks import chunks
from judgecore.errors import UserError
from judgecore.store.database import Database
from judgecore.store.ingest import decisions, samples
from judgecore.store.queues import jobs
from judgecore.store.verdicts import verdicts
from rubrics.config import Config
from rubrics.rubric import Rubric
from rubrics.validation import refuse_broken_check
from sampler.decide.decider import Decider
from tracejudge.commands.runs.end_of_run import export_now, print_run, sort_failures_now, verdicts_of
from tracejudge.files.trace_files import TraceFileLoader
from tracejudge.output.terminal import complain, progress
from worker.queue.foreground import judge_now
from worker.retention import expire_old


def run_judge(config: Config, files: Iterable[Path], everything: bool, as_json: bool) -> bool:
    """Returns whether every export target took the verdicts."""
    settings, rubrics = config.settings, config.rubrics
    refuse_own_port(settings)
    database = Database.open(settings)
    if settings.judges.missing and not all(rubric.check for rubric in rubrics.values()):
        raise UserError(f"{settings.judges.missing} `tracejudge inspect` shows how traces are read without one.")
    for rubric in rubrics.values():
        refuse_broken_check(rubric)
    started_at = time.time()
    loader = TraceFileLoader(database, settings)
    loader.load(files)
    conversations = Decider(database, settings, rubrics).decide_now(loader.trace_ids, time.time(), everything)
    sampled: list[str] = []
    skipped = 0
    for chunk in chunks(loader.trace_ids):
        with database.read() as connection:
            decided = decisions.get(connection, chunk)
        skipped += sum(bool(decision.skip) for decision in decided.values())
        sampled += [trace_id for trace_id in chunk if trace_id in decided and decided[trace_id].sampled]
    work = sum(
        _queue_unjudged(database, rubric, sampled if rubric.scope == "trace" else conversations)
        for rubric in rubrics.values()
    )
    total = len(loader.trace_ids)
    hint = "" if everything or len(sampled) + skipped == total else " Add --all to judge every trace."
    whole = f" Conversations sampled: {len(conversations):,}." if conversations else ""
    complain(f"Traces read: {total:,}. Sampled: {len(sampled):,}. With nothing to judge: {skipped:,}.{whole}{hint}")
    sampled += conversations
    with progress("Judging", work) as advance:
        judge_now(database, settings, rubrics, sampled, advance)
    # A user who only judges files runs no scheduler, so old data is deleted here.
    expire_old(database, config, time.time())
    exported = export_now(database, settings)
    sort_failures_now(database, config)
    print_run(database, config, verdicts_of(database, rubrics, sampled), started_at, as_json)
    return exported


def _queue_unjudged(database: Database, rubric: Rubric, subject_ids: Iterable[str]) -> int:
    """What an earlier run judged still needs a verdict if the rubric is new or edited. Returns the number of jobs."""
    queued = 0
    for chunk in chunks(subject_ids):
        with database.write() as connection:
            stored = samples.present(connection, chunk)
            judged = verdicts.find(connection, verdicts.Filter(stored, rubric.name, rubric.version))
            unjudged = stored - {verdict.subject_id for verdict in judged}
            jobs.add(connection, unjudged, [rubric.name], time.time())
        queued += len(unjudged)
    return queued
