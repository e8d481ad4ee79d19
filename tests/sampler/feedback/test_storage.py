from sqlalchemy import select

from judgecore.feedback import Feedback
from judgecore.store.ingest import feedback
from judgecore.times import DAY
from rubrics.config import Config
from tests.support.conversations import Chats
from tests.support.traces import agent_traces, trace_id
from worker.retention import expire_old


def stored(chats):
    rows = chats.read(lambda connection: connection.execute(select(feedback.feedback)).all())
    return {row.trace_id or row.conversation_id: row for row in rows}


def on(key, value="down", comment="No.", user_id=None):
    return Feedback(trace_id(key), "", value, comment, user_id)


def test_repeats_leave_one_row_with_a_masked_and_bounded_comment(database):
    chats = Chats(database)
    chats.give(on(1, comment="Write to ann@example.com\0 " + "x" * 50_000), on(1, comment=None))
    chats.give(on(1, comment=None))
    [row] = stored(chats).values()
    assert (row.comment[:16], len(row.comment)) == ("Write to [email:", 2000)
    chats.give(on(1, "up", None))
    [row] = stored(chats).values()
    assert (row.value, row.comment, row.ever_down) == ("up", None, True)


def test_a_flood_of_unknown_ids_drops_only_the_oldest_that_are_still_unknown(database, monkeypatch):
    monkeypatch.setattr(feedback, "MOST_UNMATCHED", 3)
    chats = Chats(database)
    chats.give(on("early"), on("never"))
    chats.receive(agent_traces(["early"]))
    for key in range(5):
        chats.wait(0.1)
        chats.give(on(key))
    assert stored(chats).keys() == set(map(trace_id, ["early", 2, 3, 4]))


def test_erase_reaches_feedback_by_trace_conversation_and_user(database):
    chats = Chats(database, sampling={"successes": 0})
    chats.say("talk", 0, 1)
    chats.say("other", 0, 1, user="bo")
    chats.decide(agent_traces(["alone"], attributes={"user.id": "cy"}), agent_traces(["kept", "named"]))
    whole = [Feedback("", name, "up", "Fine.") for name in ("talk", "other", "never sent")]
    chats.give(*whole, on(("talk", 1)), on("alone", "up"), on("late", user_id="cy"), on("named"), on("kept"))
    chats.wait(1)
    chats.erase([trace_id("named")], conversation="talk", user="bo")
    chats.erase(user="cy", conversation="never sent")
    assert list(stored(chats)) == [trace_id("kept")]


def test_erasing_a_user_reaches_late_feedback_on_traces_that_were_not_sampled(database):
    chats = Chats(database, sampling={"successes": 0})
    chats.decide(agent_traces(["old"], attributes={"user.id": "cy@example.com"}))
    chats.wait(6 * DAY)
    chats.decide(agent_traces(["new"], attributes={"user.id": "cy@example.com"}))
    chats.decide(agent_traces(["kept"], attributes={"user.id": "bo"}))
    chats.wait(600)
    chats.give(on("old"), on("new"), on("kept"))
    expire_old(database, Config.of(chats.settings), chats.now + 2 * DAY)
    assert chats.decision(trace_id("old")) is None
    assert chats.decision(trace_id("new")).user_id.startswith("[email:")
    chats.erase(user="cy@example.com")
    assert list(stored(chats)) == [trace_id("kept")]
    assert chats.decision(trace_id("new")).user_id is None


def test_unknown_ids_expire_first_then_comments_and_then_the_rest(database):
    chats = Chats(database)
    chats.decide(agent_traces([1]))
    chats.give(on(1), on("unknown"))
    for days, comments in ((0.5, ["No.", "No."]), (2, ["No."]), (31, [None]), (401, [])):
        expire_old(database, Config.of(chats.settings), chats.now + days * DAY)
        assert [row.comment for row in stored(chats).values()] == comments
