"""`judge`: the whole pipeline once, on files."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from exporters.delivery.loop import deliver_once
from exporters.delivery.queues import verdict_queues
from exporters.sink import SinkDown
from judgecore.chunks import chunks
from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.ingest import decisions, samples
from judgecore.store.queues import jobs, outbox
from judgecore.store.verdicts import verdicts
from judgecore.verdict import Verdict
from rubrics.rubric import Rubric
from rubrics.validation import refuse_broken_check
from sampler.decide.decider import Decider
from tracejudge.output.terminal import complain, progress
from tracejudge.queries.trace_files import Loader
from worker.queue.foreground import judge_now
from worker.retention import expire_old


def judge_files(
    database: Database, settings: Settings, rubrics: Mapping[str, Rubric], files: Iterable[Path], everything: bool
) -> list[str]:
    """Returns the ids of the sampled traces."""
    if settings.judges.missing and not all(rubric.check for rubric in rubrics.values()):
        raise UserError(f"{settings.judges.missing} `tracejudge inspect` shows how traces are read without one.")
    for rubric in rubrics.values():
        refuse_broken_check(rubric)
    loader = Loader(database, settings)
    loader.load(files)
    Decider(database, settings, rubrics).decide_now(loader.trace_ids, time.time(), everything)
    sampled: list[str] = []
    skipped = work = 0
    for chunk in chunks(loader.trace_ids):
        with database.write() as connection:
            decided = decisions.get(connection, chunk)
            skipped += sum(bool(decision.skip) for decision in decided.values())
            drawn = samples.present(connection, chunk)
            sampled += [trace_id for trace_id in chunk if trace_id in decided and decided[trace_id].sampled]
            # A trace that was judged by an earlier run still needs a verdict under a rubric that is new or edited.
            for name, rubric in rubrics.items():
                judged = verdicts.find(connection, verdicts.Filter(drawn, name, rubric.version))
                wanting = drawn - {verdict.trace_id for verdict in judged}
                jobs.add(connection, wanting, [name], time.time())
                work += len(wanting)
    total = len(loader.trace_ids)
    hint = "" if everything or len(sampled) + skipped == total else " Add --all to judge every trace."
    complain(f"Traces read: {total:,}. Sampled: {len(sampled):,}. With nothing to judge: {skipped:,}.{hint}")
    with progress("Judging", work) as advance:
        judge_now(database, settings, rubrics, sampled, advance)
    # Whoever only judges files runs no scheduler.
    expire_old(database, settings, time.time())
    return sampled


def verdicts_of(database: Database, rubrics: Mapping[str, Rubric], trace_ids: Iterable[str]) -> Iterator[Verdict]:
    """Those under each rubric's current version, in the order of `trace_ids`."""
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
