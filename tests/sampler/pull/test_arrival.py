"""Every trace arrives whole and once, from stand-ins for each backend."""

from dataclasses import replace

import pytest
from sqlalchemy import func, select

from judgecore.store.ingest import buffer, pulled
from sampler.otlp.records import Span
from sampler.pull import cursor
from tests.support.pulling import agent_trace, once_each
from tests.support.query_apis import Jaeger2, Langfuse, Langfuse3, Tempo

NOW = 1_800_000_000


def traces(count, start, apart, **options):
    return [span for number in range(count) for span in agent_trace(number, start + number * apart, **options)]


def test_more_traces_than_a_page_holds_arrive_once_across_restarts(backend, pulling):
    spans = traces(30, NOW - 600, apart=15)
    backend.add(spans)
    pull = pulling(backend.source(page_size=7), NOW, backend)
    pull.turn(rounds=2)
    assert 0 < pull.state().waiting < 30
    pull.turns()
    assert once_each(pull.spans()) == once_each(spans)
    assert pull.state().waiting == 0
    transcript = pull.trace(spans[0].trace_id).transcript
    assert (transcript.request, transcript.answer) == ("Where is order 0?", "It ships on Monday.")
    assert [call.result for call in transcript.tool_calls] == ["Monday"]


def test_a_burst_within_one_second_is_read_in_full(backend, pulling):
    spans = traces(20, NOW - 20, apart=0)
    backend.add(spans)
    pull = pulling(backend.source(page_size=6, since="1m"), NOW, backend)
    pull.turns(3)
    assert once_each(pull.spans()) == once_each(spans)


def test_a_trace_that_runs_for_twenty_minutes_is_held_until_its_root_comes(backend, pulling):
    tool, root = agent_trace(1, NOW, seconds=1200)
    backend.add([tool])
    pull = pulling(backend.source(), NOW, backend)
    pull.turns(4, every=300)
    assert (pull.spans(), pull.state().waiting) == ([], 1)
    backend.add([root])
    pull.turns(4, every=30)
    assert once_each(pull.spans()) == once_each([tool, root])


def test_a_long_span_that_nothing_announced_is_found_by_the_sweep(backend, pulling):
    pull = pulling(backend.source(), NOW, backend)
    pull.turns(3, every=1000)
    spans = agent_trace(1, NOW, seconds=3000)[1:]
    backend.add(spans)
    pull.turns()
    assert once_each(pull.spans()) == once_each(spans)


def test_a_root_that_is_stored_before_its_children_waits_for_them(backend, pulling):
    tool, root = agent_trace(1, NOW - 300)
    backend.add([root])
    pull = pulling(backend.source(), NOW, backend)
    pull.turn()
    assert (pull.spans(), pull.state().waiting) == ([], 1)
    backend.add([tool])
    pull.turns()
    with pull.database.read() as connection:
        assert len(buffer.bodies(connection, [root.trace_id])[root.trace_id]) == 1
    assert once_each(pull.spans()) == once_each([tool, root])


def test_a_late_span_follows_by_itself_and_our_verdicts_do_not(backend, pulling):
    tool, root = agent_trace(1, NOW - 300)
    backend.add([root])
    pull = pulling(backend.source(), NOW, backend)
    pull.turns(3)
    verdict = replace(tool, span_id="e" * 16, name="evaluate task_success", attributes={"tracejudge.tier": "cheap"})
    backend.add([tool, verdict, replace(verdict, span_id="f" * 16, scope="tracejudge", attributes={})])
    pull.turns(3)
    assert once_each(pull.spans()) == once_each([tool, root])
    assert pull.state().waiting == 0


def test_a_root_that_never_comes_is_waited_for_once(backend, pulling):
    tool, _ = agent_trace(1, NOW - 100)
    backend.add([tool])
    pull = pulling(backend.source(), NOW, backend, sampling={"root_wait_seconds": 600})
    pull.turns(2, every=290)
    assert pull.spans() == []
    pull.turns(2, every=290)
    with pull.database.read() as connection:
        assert buffer.find(connection, tool.trace_id).last_seen_at <= pull.now - 500


def test_since_bounds_history_and_can_be_moved_back_later(backend, pulling):
    older, old, new = (agent_trace(days, NOW - days * 86400 - 100) for days in (9, 2, 0))
    backend.add(older + old + new)
    pull = pulling(backend.source(since="3d"), NOW, backend)
    pull.turns(2)
    assert once_each(pull.spans()) == once_each(old + new)
    pull = pulling(backend.source(since="12d"), pull.now, backend)
    pull.turn(rounds=1)
    assert pull.state().history_at < NOW - 10 * 86400
    pull.turns(2)
    assert once_each(pull.spans()) == once_each(older + old + new)


def test_traces_from_while_we_were_away_arrive_and_old_records_are_forgotten(pulling, database_url):
    spans = traces(10, NOW + 100, apart=9000)
    with Jaeger2() as backend:
        pull = pulling(backend.source(page_size=4), NOW, backend, database_url)
        pull.turn()
        backend.add(spans)
        pull.turns(2, every=100_000)
        pull.turns(3, every=4000)
    assert once_each(pull.spans()) == once_each(spans)
    with pull.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(pulled.pulled)) == 0
    assert pull.state().cursor_at >= pull.now


def test_jaeger_is_read_in_full_where_its_store_stops_a_search_early(pulling):
    roots = [agent_trace(number, NOW - 7200 + number * 60)[1] for number in range(8)]
    spans = roots + [
        replace(root, span_id=f"{child + 100:016x}", parent_id=root.span_id) for root in roots for child in range(9)
    ]
    with Jaeger2() as backend:
        backend.spans_per_trace = 3
        backend.add(spans)
        pull = pulling(backend.source(page_size=10, since="3h"), NOW, backend)
        pull.turn()
    assert once_each(pull.spans()) == once_each(spans)


def test_jaeger_services_can_be_chosen_and_its_own_are_left_out(pulling):
    services = ["shop", "billing", "jaeger"]
    with Jaeger2() as backend:
        for number, service in enumerate(services):
            backend.add(agent_trace(number, NOW - 7200, service=service))
        pull = pulling(backend.source(since="3h", services="shop"), NOW, backend)
        pull.turn()
        assert {span.resource["service.name"] for span in pull.spans()} == {"shop"}
        backend.add(span for n, service in enumerate(services) for span in agent_trace(n + 5, NOW, service=service))
        pull = pulling(backend.source(), NOW, backend)
        pull.turns(2)
    assert {span.resource["service.name"] for span in pull.spans()} == {"shop", "billing"}


def test_a_second_with_more_traces_than_any_search_returns_is_reported(pulling, monkeypatch):
    monkeypatch.setattr(cursor, "MAX_LIMIT", 4)
    with Jaeger2() as backend:
        backend.add(traces(6, NOW - 10.5, apart=0))
        pull = pulling(backend.source(page_size=2, since="1m"), NOW, backend)
        pull.turn()
    assert "traces match the second at 2027-01-15T07:59:49Z" in pull.state().last_skipped


@pytest.mark.parametrize(("limit", "is_cut"), [(2048, True), (0, False)])
def test_an_answer_that_tempo_cut_is_flawed(pulling, limit, is_cut):
    spans = agent_trace(1, NOW - 100, answer="x" + "é" * 2000)
    with Tempo() as backend:
        backend.max_attribute_bytes = limit
        backend.add(spans)
        pull = pulling(backend.source(), NOW, backend)
        pull.turns(2)
    assert (pull.trace(spans[0].trace_id).flaw or "").startswith("truncated") == is_cut


def test_a_trace_that_tempo_returns_in_part_is_flawed(pulling):
    spans = agent_trace(1, NOW - 100)
    with Tempo() as backend:
        backend.partial = {spans[0].trace_id}
        backend.add(spans)
        pull = pulling(backend.source(), NOW, backend)
        pull.turns(2)
    assert pull.trace(spans[0].trace_id).flaw.startswith("truncated")


@pytest.mark.parametrize("version", [Langfuse, Langfuse3])
def test_a_langfuse_observation_that_is_still_running_holds_its_trace(pulling, version):
    root = Span("order 7/b", "first", "", "agent", NOW * 10**9, 0, {"input.value": "Hello"})
    with version() as backend:
        backend.add([root])
        pull = pulling(backend.source(), NOW, backend)
        pull.turns()
        assert pull.spans() == []
        root.end_ns, root.attributes["output.value"] = (NOW + 70) * 10**9, "Hi"
        pull.turns()
    [span] = pull.spans()
    assert span.attributes["langfuse.observation.output"] == "Hi"
    assert span.attributes["tracejudge.source.trace_id"] == "order 7/b"


def test_a_langfuse_app_root_does_not_wait_for_its_unexported_parent(pulling):
    tool, root = agent_trace(1, NOW)
    with Langfuse() as backend:
        backend.add([tool, replace(root, parent_id="a" * 16, attributes=root.attributes | {"app_root": True})])
        pull = pulling(backend.source(), NOW, backend)
        pull.turns(2)
    assert once_each(pull.spans()) == once_each([tool, root])
