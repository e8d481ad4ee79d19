"""One service fills the buffer with traces that wait, and the others carry on."""

import asyncio
import time

import pytest

from judgecore.store import state
from judgecore.store.ingest import buffer, buffer_space, refusals
from sampler.receive.intake import Intake, Overloaded
from sampler.receive.unpack import Upload
from sampler.side_processes import SideProcesses
from tests.support.pipeline import Pipeline
from tests.support.programs import wait_for
from tests.support.traces import ROOT, agent_spans, agent_traces, request_of, trace_id

LIMIT = 2**20
PADDING = "x" * 20_000


@pytest.fixture
def pipeline(database):
    return Pipeline(database, sampling={"successes": 1}, listen={"max_buffer_mb": 1})


def query_span(key, number=1, **attributes):
    ids = {
        "trace_id": bytes.fromhex(trace_id(key)),
        "span_id": number.to_bytes(8),
        "parent_span_id": bytes.fromhex(ROOT),
    }
    return ids | {"name": "SELECT", "attributes": {"db.query.text": PADDING, **attributes}}


def queries(keys):
    return request_of([query_span(key) for key in keys], "noisy")


def rootless_calls(keys):
    return request_of([agent_spans(key, answer=PADDING)[2] for key in keys], "noisy")


@pytest.mark.parametrize("flood", [queries, rootless_calls])
def test_a_flood_of_waiting_traces_is_cleared_and_another_services_trace_stays_whole(pipeline, flood):
    root, *children = agent_spans("slow")
    pipeline.decide(request_of([query_span("slow", **{"user.tier": "gold"})]))
    pipeline.decide(flood(range(100)))
    assert pipeline.read(buffer.size) <= 0.8 * LIMIT
    assert sum(traces for traces, _ in pipeline.counts().values()) + pipeline.read(buffer.never_decided) == 101
    assert bool(pipeline.read(state.get, state.DECIDED_EARLY)) == (flood is rootless_calls)
    pipeline.decide(request_of([root, *children]))
    sample = pipeline.sample(trace_id("slow"))
    assert (sample.trace.span_count, sample.segments["user_segment"]) == (4, "gold")


def test_traces_with_llm_spans_or_documents_outlast_the_same_services_other_spans(pipeline):
    documents = query_span("search", **{"openinference.span.kind": "RETRIEVER"})
    pipeline.decide(rootless_calls(["chat"]), request_of([documents], "noisy"))
    pipeline.decide(queries(range(100)))
    assert pipeline.counts().keys() == {"not_llm"}
    assert not pipeline.decision(trace_id("chat"))
    assert not pipeline.decision(trace_id("search"))


def test_llm_spans_are_judged_although_their_traces_first_spans_were_cleared(pipeline):
    pipeline.decide(queries(["first"]))
    pipeline.decide(queries(range(100)))
    assert pipeline.decision(trace_id("first")).skip == "not_llm"
    root, tool, chat = agent_spans("first", failed=True)
    for span in (tool, chat, root):
        pipeline.wait(100)
        pipeline.decide(request_of([span], "noisy"))
    sample = pipeline.sample(trace_id("first"))
    assert (sample.trace.span_count, sample.failed_tools) == (3, ("find_order",))


def test_a_flood_under_one_trace_id_that_never_goes_quiet_is_cleared(pipeline):
    for number in range(1, 200, 20):
        pipeline.receive(request_of([query_span("loop", number + each) for each in range(20)], "noisy"))
        pipeline.wait(2)
        assert pipeline.read(buffer.size) <= 0.8 * LIMIT


def test_until_it_is_cleared_only_the_flooding_service_is_refused(pipeline):
    pipeline.receive(rootless_calls(range(100)))
    intake = Intake(pipeline.database, pipeline.settings, SideProcesses())

    async def send():
        with pytest.raises(Overloaded):
            await intake.accept(Upload("traces", queries(["more"]).SerializeToString()))
        await intake.accept(Upload("traces", agent_traces(["other"]).SerializeToString()))
        assert intake.can_accept()
        # A task records the refusal, and the end of the event loop would cancel it.
        await asyncio.to_thread(wait_for, lambda: pipeline.read(refusals.recent, time.time()), "the refusal's record")

    asyncio.run(send())
    assert pipeline.read(buffer.find, trace_id("other"))
    assert not pipeline.read(buffer.find, trace_id("more"))
    assert "max_buffer_mb" in pipeline.read(refusals.recent, time.time()).cause


def test_many_small_services_cannot_pass_the_limit(pipeline):
    pipeline.receive(*(request_of([query_span(number)], f"service {number}") for number in range(60)))
    assert pipeline.read(buffer_space.measure, pipeline.database, pipeline.settings).refusal()
    pipeline.wait(2)
    assert not pipeline.read(buffer_space.measure, pipeline.database, pipeline.settings).refusal()


def test_refusals_close_in_time_are_one_period(database):
    with database.write() as connection:
        for moment in (0, 600, 1200):
            refusals.record(connection, refusals.Refusals(moment, moment, "Full."))
        assert refusals.recent(connection, 1300) == (0, 1200, "Full.")
        assert refusals.recent(connection, 3000) is None
        refusals.record(connection, refusals.Refusals(3000, 3000, "Full."))
        assert refusals.recent(connection, 3000).first_at == 3000
