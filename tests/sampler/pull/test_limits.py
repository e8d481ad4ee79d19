"""Pulling within what the backends can bear."""

import time
from contextlib import suppress
from dataclasses import replace

import orjson

from exporters.delivery.loop import deliver_if_due
from exporters.sink import SinkDown
from exporters.verdict_sinks import verdict_sink
from judgecore.settings import Settings
from judgecore.store.queues import outbox
from judgecore.times import DAY, HOUR
from sampler.pull import check_source
from tests.exporters.judged import plain, sink_settings
from tests.support import langfuse_scores
from tests.support.pulling import agent_trace, once_each
from tests.support.query_apis import Langfuse, Tempo

NOW = 1_800_000_000


def test_tempo_is_asked_for_each_trace_within_hours_of_it_and_gives_it_whole(pulling):
    old = NOW - 5 * DAY
    tool, root = agent_trace(1, old, seconds=5 * HOUR)
    spans = [replace(tool, start_ns=root.end_ns - 10**9, end_ns=root.end_ns), root, *agent_trace(2, NOW - 100)]
    asked = []
    with Tempo() as tempo:
        tempo.add(spans)
        tempo.before = lambda path, query: asked.append(query) if "/traces/" in path else None
        pull = pulling(tempo.source(since="6d"), NOW, tempo)
        pull.turns()
        assert once_each(pull.spans()) == once_each(spans)
        tempo.add(agent_trace(3, time.time() - 100))
        tempo.now = float("inf")
        assert "a recent trace was read" in check_source(Settings(pull=[tempo.source()]).pull[0])
    assert len(asked) >= 3 and all(int(query["end"]) - int(query["start"]) < 2 * DAY for query in asked)


def test_pulling_and_scores_share_langfuse_clouds_thirty_requests_a_minute(pulling, monkeypatch):
    """A verdict comes every second while history is read, on a simulated clock."""
    spans = [span for number in range(120) for span in agent_trace(number, NOW - 3000 + number)]
    refused_at = []
    with Langfuse() as cloud, langfuse_scores.Langfuse(current=True) as scores:
        cloud.add(spans)
        cloud.rate_limit, count = 30, cloud.admits
        cloud.admits = scores.admits = lambda: count() or refused_at.append(cloud.now)
        pull, sink = pulling(cloud.source(page_size=10), NOW, cloud), verdict_sink(sink_settings(scores.entry))
        monkeypatch.setattr(time, "time", lambda: pull.now)
        for _ in range(200):
            pull.turn(after=2)
            with pull.database.write() as connection:
                outbox.add(
                    connection, ["scores"], [outbox.OutboxItem(orjson.dumps(plain())) for _ in range(2)], pull.now
                )
            with suppress(SinkDown):
                deliver_if_due(pull.database, "scores", sink, pull.now)
    assert once_each(pull.spans()) == once_each(spans)
    assert len(scores.scores) >= 400 - 12
    assert refused_at and max(refused_at) < NOW + 2 + 60


def test_a_trace_behind_a_gateway_that_does_not_export_is_pulled_within_minutes(pulling):
    tool, root = agent_trace(1, NOW - 100)
    spans = [tool, replace(root, parent_id="f" * 16, flags=0x300)]
    with Tempo() as tempo:
        tempo.add(spans)
        pull = pulling(tempo.source(), NOW, tempo)
        pull.turns()
    assert once_each(pull.spans()) == once_each(spans)
