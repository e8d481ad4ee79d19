import time

import pytest

from exporters.delivery.orphaned_queues import KEPT_DAYS, STALL_PREFIX, queues_without_sink, reconcile_queues
from exporters.delivery.queues import sampler_loops
from judgecore.settings import Settings
from judgecore.store.queues import inline_buffer, outbox
from judgecore.times import DAY
from sampler.otlp.fragments import split
from tests.support.otlp_sink import OtlpSink
from tests.support.traces import agent_traces
from worker.alerts.alerting import raise_alert

A, B = ({"type": "otlp", "endpoint": f"http://127.0.0.1:1/{path}"} for path in "ab")


def take_traces(database, settings):
    """Leaves two traces in the outbox, and three held for an hour."""
    fragments = split(agent_traces(range(5)), settings)[0]
    queues = [outbox.queue_name("forward", sink.name) for sink in settings.inline_sinks]
    with database.write() as connection:
        outbox.add(connection, queues, [outbox.OutboxItem(fragment.body) for fragment in fragments[:2]], time.time())
        inline_buffer.add_spans(connection, fragments[2:], time.time() + 3600)


def run_sampler(database, *export):
    settings = Settings(export=export)
    for loop in sampler_loops(database, settings):
        while loop.step(time.time()):
            pass
    return settings


def waiting(database):
    with database.read() as connection:
        return {queue: left.items for queue, left in outbox.backlog(connection).items()}, inline_buffer.count(
            connection
        )


def fill(database, **payloads):
    with database.write() as connection:
        for queue, payload in payloads.items():
            outbox.add(connection, [f"export.{queue.replace('_', '-')}"], [outbox.OutboxItem(payload)], 0)


def contents(database):
    with database.read() as connection:
        return {row.sink: row.payload for row in connection.execute(outbox.outbox.select())}


@pytest.mark.parametrize("change", [{}, {"name": "renamed"}, {"name": "renamed", "inline": True}])
def test_spans_still_reach_a_sink_that_was_renamed_or_is_no_longer_in_line(database, receiver, change):
    with OtlpSink() as other:
        verdicts_only = other.export(name="verdicts")
        take_traces(database, run_sampler(database, receiver.export(inline=True), verdicts_only))
        run_sampler(database, receiver.export(**change), verdicts_only)
    assert (len(receiver.spans), other.spans, waiting(database)) == (15, [], ({}, 0))


def test_spans_that_an_earlier_release_held_go_to_the_only_sink(database, receiver):
    take_traces(database, Settings(export=[receiver.export(inline=True)]))
    run_sampler(database, receiver.export())
    assert (len(receiver.spans), waiting(database)) == (15, ({}, 0))


def test_of_two_sinks_the_one_that_stops_being_in_line_still_gets_what_was_held(database, receiver):
    with OtlpSink() as other:
        take_traces(database, run_sampler(database, receiver.export(inline=True), other.export(inline=True)))
        run_sampler(database, receiver.export(inline=True), other.export())
    assert (len(receiver.spans), len(other.spans)) == (15, 15)


def test_spans_of_a_removed_sink_go_to_no_other_and_are_shown_and_then_deleted(database, caplog):
    take_traces(database, run_sampler(database, A | {"inline": True, "name": "old"}, B))
    settings, removed_at = Settings(export=[B]), time.time() + 30 * DAY
    for days in (0, KEPT_DAYS - 0.1):
        reconcile_queues(database, settings, removed_at + days * DAY)
    with database.write() as connection:
        [(queue, left)] = queues_without_sink(connection, settings).items()
        raise_alert(connection, settings, f"stalled:{STALL_PREFIX}{queue}", "Title", "Detail.", removed_at)
    assert (queue, left.items, "`name: old`" in left.error) == ("forward.old", 5, True)
    reconcile_queues(database, settings, removed_at + (KEPT_DAYS + 0.1) * DAY)
    assert waiting(database) == ({}, 0)
    assert "Deleted 5 items of forward.old" in caplog.text


def test_a_queue_is_kept_while_any_process_has_its_sink(database):
    fill(database, otlp=b"a")
    for days in range(2 * KEPT_DAYS):
        for export in ([], [A]):
            reconcile_queues(database, Settings(export=export), days * DAY)
    assert contents(database) == {"export.otlp": b"a"}


@pytest.mark.parametrize(
    ("export", "expected"),
    [
        ([B, A], {"export.otlp": b"b", "export.otlp-2": b"a"}),
        ([B], {"export.otlp": b"b", "export.otlp-removed": b"a"}),
        ([A | {"endpoint": "http://127.0.0.1:1/corrected"}, B], {"export.otlp": b"a", "export.otlp-2": b"b"}),
        ([A, B | {"name": "new", "headers": {"tenant": "other"}}], {"export.otlp": b"a", "export.otlp-2": b"b"}),
    ],
)
def test_queues_follow_their_backends_when_unnamed_sinks_change_places(database, export, expected):
    reconcile_queues(database, Settings(export=[A, B]), 0)
    fill(database, otlp=b"a", otlp_2=b"b")
    for now in (1, 2):
        reconcile_queues(database, Settings(export=export), now)
    assert contents(database) == expected
    reconcile_queues(database, Settings(export=[A, B]), 3)
    assert contents(database) == {"export.otlp": b"a", "export.otlp-2": b"b"}


def test_alerts_follow_a_renamed_sink(database):
    hook = {"type": "webhook", "url": "http://127.0.0.1:1/hook"}
    reconcile_queues(database, Settings(alerts=[hook]), 0)
    with database.write() as connection:
        outbox.add(connection, ["alerts.webhook"], [outbox.OutboxItem(b"a")], 0)
    reconcile_queues(database, Settings(alerts=[hook | {"name": "pager"}]), 1)
    assert contents(database) == {"alerts.pager": b"a"}
