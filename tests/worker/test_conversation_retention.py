import pytest
from sqlalchemy import LargeBinary, Text, select, type_coerce

from judgecore.compression import zstd
from judgecore.store.ingest import buffer, conversations, turns
from judgecore.store.schema import all_tables
from judgecore.times import DAY
from rubrics.config import Config
from tests.support.conversations import ALL_CONVERSATIONS, IDLE, Chats
from tests.support.traces import trace_id
from worker.retention import expire_old

MIA = "mia@example.com"
# Checks in code give real verdicts without a judge.
RUBRIC = "name: {name}\ndescription: The answer is short.\nscope: {scope}\ncheck: {{not_regex: never}}\n"


@pytest.fixture
def chats(database, tmp_path):
    for scope in ("trace", "conversation"):
        (tmp_path / f"{scope}.yaml").write_text(RUBRIC.format(name=f"of_{scope}", scope=scope))
    return Chats(database, map(str, sorted(tmp_path.glob("*.yaml"))), sampling=ALL_CONVERSATIONS)


def stored_text(chats):
    with chats.database.read() as connection:
        columns = [each for table in all_tables() for each in table.c if not isinstance(each.type, LargeBinary)]
        texts = [str(value) for each in columns for value in connection.scalars(select(type_coerce(each, Text)))]
        texts += [str(zstd.decompress(body)) for body in connection.scalars(select(buffer.fragments.c.body))]
    return "\n".join(texts)


def judge(chats, name, numbers):
    chats.judge([*(trace_id((name, number)) for number in numbers), *chats.record(name).subject_ids])


def expire(chats):
    expire_old(chats.database, Config.of(chats.settings), chats.now)


@pytest.mark.parametrize(
    ("request_", "erased"),
    [
        ({"trace_ids": [trace_id(("gone", 2))]}, (2, 3, 4)),
        ({"user": MIA}, (1, 2, 3, 4)),
        ({"conversation": "gone"}, (1, 2, 3, 4)),
    ],
    ids=["turn", "user", "conversation"],
)
def test_erasing_reaches_every_revision_later_turn_and_held_turn(chats, request_, erased):
    chats.say("kept", 1, 2, user="ben")
    for numbers in ((1, 2), (3,)):
        chats.say("gone", *numbers, user=MIA)
        chats.wait(IDLE)
    judge(chats, "gone", (1, 2, 3))
    judge(chats, "kept", (1, 2))
    chats.say("gone", 4, user=MIA)
    assert "gone question 2" in repr(chats.sample(trace_id(("gone", 4))))
    assert len(chats.verdicts(with_replaced=True)) == 8

    assert chats.erase(**request_) == sorted(trace_id(("gone", number)) for number in erased)
    chats.wait(IDLE)
    text = stored_text(chats)
    assert [number for number in (1, 2, 3, 4) if f"gone question {number}" not in text] == list(erased)
    assert ("gone" in text, "kept question 2" in text) == (1 not in erased, True)
    assert len(chats.verdicts(with_replaced=True)) == 3 + (1 not in erased)

    chats.say("gone", 5, 6)
    chats.wait(IDLE)
    assert (chats.revisions("gone"), chats.conversation_counts()) == ([], {"successes": (2, 2)})


def test_erasing_one_user_of_a_shared_id_spares_the_others(chats):
    chats.decide(*(chats.turn("prod", number, user=f"u{number}") for number in (1, 2, 3)))
    assert chats.erase(user="u1") == [trace_id(("prod", 1))]


def test_a_resumed_conversation_is_masked_once(chats):
    for number in (1, 2, 3):
        chats.say("c", number, user=MIA, answer=f"Write to {MIA}, password=hunter2secret9, card 4242424242424242.")
        chats.wait(IDLE)
    transcript = chats.revisions("c")[-1].trace.transcript
    assert {step.text for step in transcript.steps if getattr(step, "role", "") == "assistant"} == {transcript.answer}
    assert MIA not in stored_text(chats)


def test_text_that_a_later_transcript_repeats_expires_with_the_first_one(chats):
    chats.say("c", 1, 2)
    chats.wait(IDLE)
    chats.wait(29 * DAY)
    chats.say("c", 3)
    chats.wait(IDLE)
    judge(chats, "c", (1, 2, 3))
    expire(chats)
    assert "c question 1" in repr(chats.revisions("c")[-1]) and "c question 1" in repr(chats.sample(trace_id(("c", 3))))
    chats.wait(2 * DAY)
    expire(chats)
    assert "c question 1" not in stored_text(chats)
    assert len(chats.verdicts()) == 4

    chats.wait(400 * DAY)
    expire(chats)
    assert chats.verdicts(with_replaced=True) == [] and chats.record("c")
    chats.wait(7 * DAY)
    expire(chats)
    assert (chats.record("c"), chats.read(turns.keys_of, [trace_id(("c", 1))])) == (None, set())


def test_the_record_of_an_unsampled_conversation_expires_with_the_decisions(database):
    chats = Chats(database, sampling={"successes": 0})
    chats.say("c", 1, 2)
    for days, kept in ((6, 1), (2, 0)):
        chats.wait(days * DAY)
        expire(chats)
        assert len(chats.read(conversations.with_id, ["c"])) == kept
