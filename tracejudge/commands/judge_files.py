"""Runs `judge`: takes the traces in files through the whole pipeline, once."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from exporters.delivery.loop import deliver_once
from exporters.delivery.queues import verdict_queues
from exporters.own_port import refuse_own_port
from exporters.sink import SinkDown
from judgecore.chunks import chunks
from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.ingest import decisions, samples
from judgecore.store.queues import jobs, outbox
from judgecore.store.verdicts import verdicts
from judgecore.verdict import Verdict
from rubrics.config import Config
from rubrics.rubric import Rubric
from rubrics.validation import refuse_broken_check
from sampler.decide.decider import Decider
from tracejudge.files.trace_files import TraceFileLoader
from tracejudge.output.run_summary import print_run_summary
from tracejudge.output.terminal import complain, print_json, progress
from tracejudge.queries.feedback import with_feedback
from tracejudge.queries.run_summary import summarise_run
from worker.drift.bursts import update_bursts
from worker.failures.job import sort_failures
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
    with progress("Sorting failures into modes"):
        update_bursts(database)
        sort_failures(database, config, time.time(), at_once=True)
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


def verdicts_of(database: Database, rubrics: Mapping[str, Rubric], subject_ids: Iterable[str]) -> Iterator[Verdict]:
    """Yields the verdicts under each rubric's current version, in the order of `subject_ids`."""
    for chunk in chunks(subject_ids):
        position = {subject_id: index for index, subject_id in enumerate(chunk)}
        with database.read() as connection:
            found = [
                verdict
                for name, rubric in rubrics.items()
                for verdict in verdicts.find(connection, verdicts.Filter(chunk, name, rubric.version))
            ]
            found = list(with_feedback(connection, found))
        yield from sorted(found, key=lambda verdict: position[verdict.subject_id])


def print_run(
    database: Database, config: Config, verdicts: Iterable[Verdict], started_at: float, as_json: bool
) -> None:
    """JSON has every verdict, and a person gets a summary."""
    if as_json:
        print_json(verdict.record() for verdict in verdicts)
    elif summary := summarise_run(database, config, verdicts, started_at):
        print_run_summary(summary)
    else:
        complain("No verdicts. `tracejudge explain TRACE_ID` says why a trace was not judged.")


def export_now(database: Database, settings: Settings) -> bool:
    """Returns whether every sink took everything. What is left stays in the outbox."""
    complete = True
    for queue, sink in verdict_queues(settings).items():
        with suppress(SinkDown):
            while deliver_once(database, queue, sink):
                pass
        with database.read() as connection:
            left = outbox.backlog(connection).get(queue)
        if left and left.error:
            complete = False
            complain(f"{queue}: {left.error}. {left.items:,} verdicts are kept for the next `judge` or `serve`.")
    return complete
