"""What `judge` and `backfill` do once the verdicts are stored: export them, sort the failures, and print."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from exporters.delivery.loop import deliver_once
from exporters.delivery.queues import verdict_queues
from exporters.sink import SinkDown
from judgecore.chunks import chunks
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.queues import outbox
from judgecore.store.verdicts import verdicts
from judgecore.verdict import Verdict
from rubrics.config import Config
from rubrics.rubric import Rubric
from tracejudge.output.run_summary import print_run_summary
from tracejudge.output.terminal import complain, print_json, progress
from tracejudge.queries.rates.run_summary import summarise_run
from tracejudge.queries.verdicts.feedback import with_feedback
from worker.drift.bursts import update_bursts
from worker.failures.job import sort_failures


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


def sort_failures_now(database: Database, config: Config, rubric: Rubric | None = None) -> None:
    with progress("Sorting failures into modes"):
        update_bursts(database)
        sort_failures(database, config, time.time(), at_once=True, rubric=rubric)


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
