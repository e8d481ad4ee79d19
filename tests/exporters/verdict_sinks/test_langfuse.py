from dataclasses import replace

import orjson
import pytest

from exporters.delivery.loop import deliver_once
from exporters.sink import SinkDown
from exporters.verdict_sinks import verdict_sink
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.queues import outbox
from tests.exporters.judged import CHEAP, FAILED, REASONING, escalated, plain, revisions, send, sink_settings
from tests.support.langfuse_scores import Langfuse


@pytest.fixture(params=["current", "older"])
def langfuse(request):
    with Langfuse(current=request.param == "current") as server:
        yield server


def test_two_exports_leave_one_score_on_the_judged_observation(langfuse):
    verdict = escalated(span=replace(plain().span, resource={"deployment.environment.name": "staging"}))
    send(langfuse.entry, verdict)
    send(langfuse.entry, verdict)
    [score] = langfuse.scores.values()
    assert (score["traceId"], score["observationId"]) == (verdict.trace_id, verdict.span.span_id)
    assert (score["name"], score["value"], score["comment"]) == ("task_success", 0.0, REASONING)
    assert (score["environment"], score["metadata"]["label"]) == ("staging", "fail")


def test_an_unscored_verdict_makes_no_score(langfuse):
    send(langfuse.entry, plain(FAILED))
    send(langfuse.entry, plain(FAILED), plain())
    assert [score["value"] for score in langfuse.scores.values()] == [1.0]


def test_neither_a_rejected_score_nor_an_oversized_batch_holds_up_the_rest(langfuse, tmp_path):
    langfuse.rejected = {"bad"}
    verdicts = [plain(replace(CHEAP, reasoning="x" * 400_000), rubric=name) for name in ("a", "bad", "b", "c")]
    database = Database.open(Settings(database=f"sqlite:///{tmp_path}/tracejudge.db"))
    with database.write() as connection:
        outbox.add(connection, ["langfuse"], [outbox.OutboxItem(orjson.dumps(verdict)) for verdict in verdicts], 0)
    sink = verdict_sink(sink_settings(langfuse.entry))
    sink.limit.bytes = 2 * 2**20
    deliver_once(database, "langfuse", sink)
    assert sorted(score["name"] for score in langfuse.scores.values()) == ["a", "b", "c"]
    with database.read() as connection:
        left = outbox.backlog(connection)["langfuse"]
    assert left.items == 1 and "Invalid request data" in left.error


def test_wrong_keys_stop_the_queue_and_fail_the_check_without_being_shown(langfuse):
    assert "'support'" in verdict_sink(sink_settings(langfuse.entry)).check()
    wrong = verdict_sink(sink_settings(langfuse.entry | {"secret_key": "hunter2"}))
    for attempt in (wrong.check, lambda: wrong.send([orjson.dumps(plain())])):
        with pytest.raises(SinkDown, match="401") as down:
            attempt()
        assert "hunter2" not in str(down.value)


def test_a_masked_conversation_is_scored_in_the_session_that_langfuse_knows(langfuse):
    ann, bob, alone, unknown = (revisions(f"[email:0000000{number}]")[1][1] for number in range(4))
    langfuse.sessions = {ann.trace_id: "ann@example.com", alone.trace_id: None, bob.trace_id: "bob@example.com"}
    send(langfuse.entry, ann, bob, alone, unknown)
    scored = [score.get("sessionId") or score["traceId"] for score in langfuse.scores.values()]
    assert scored == ["ann@example.com", "bob@example.com", alone.trace_id, unknown.trace_id]
