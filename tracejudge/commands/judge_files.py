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
from tracejudge.commands.trace_files import TraceFileLoader
from tracejudge.output.terminal import complain, progress
from tracejudge.output.verdicts import print_verdicts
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
    loader = TraceFileLoader(database, settings)
    loader.load(files)
    Decider(database, settings, rubrics).decide_now(loader.trace_ids, time.time(), everything)
    sampled: list[str] = []
    skipped = work = 0
    for chunk in chunks(loader.trace_ids):
        with database.write() as connection:
            decided = decisions.get(connection, chunk)
            skipped += sum(bool(decision.skip) for decision in decided.values())
            stored = samples.present(connection, chunk)
            sampled += [trace_id for trace_id in chunk if trace_id in decided and decided[trace_id].sampled]
            # A trace that was judged by an earlier run still needs a verdict under a rubric that is new or edited.
            for name, rubric in rubrics.items():
                judged = verdicts.find(connection, verdicts.Filter(stored, name, rubric.version))
                unjudged = stored - {verdict.trace_id for verdict in judged}
                jobs.add(connection, unjudged, [name], time.time())
                work += len(unjudged)
    total = len(loader.trace_ids)
    hint = "" if everything or len(sampled) + skipped == total else " Add --all to judge every trace."
    complain(f"Traces read: {total:,}. Sampled: {len(sampled):,}. With nothing to judge: {skipped:,}.{hint}")
    with progress("Judging", work) as advance:
        judge_now(database, settings, rubrics, sampled, advance)
    # A user who only judges files runs no scheduler, so old data is deleted here.
    expire_old(database, config, time.time())
    exported = export_now(database, settings)
    print_verdicts(verdicts_of(database, rubrics, sampled), as_json)
    return exported


def verdicts_of(database: Database, rubrics: Mapping[str, Rubric], trace_ids: Iterable[str]) -> Iterator[Verdict]:
    """Yields the verdicts under each rubric's current version, in the order of `trace_ids`."""
    for chunk in chunks(trace_ids):
        position = {trace_id: index for index, trace_id in enumerate(chunk)}
        with database.read() as connection:
            found = [
                verdict
                for name, rubric in rubrics.items()
                for verdict in verdicts.find(connection, verdicts.Filter(chunk, name, rubric.version))
            ]
        yield from sorted(found, key=lambda verdict: position[verdict.trace_id])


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
