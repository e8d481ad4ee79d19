import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from judgecore.chunks import chunks
from judgecore.settings.sampling import Sampling
from judgecore.store.ingest import buffer, buffer_space, conversations, shared_ids
from judgecore.store.ingest.counts import traffic
from judgecore.store.queues import due_times
from judgecore.times import DAY
from sampler.decide import masked_reading
from sampler.decide.conversations import conversation_draw
from sampler.decide.decider import Decider
from sampler.decide.sampled_traces import TranscriptBuilder
from sampler.decide.strata import is_sampled
from tests.support.conversations import ALL_CONVERSATIONS, IDLE, Chats, key_of
from tests.support.traces import agent_spans, request_of, trace_id

DRAWN = next(f"c{n}" for n in itertools.count() if is_sampled(Sampling(), key_of(f"c{n}"), 0.1))
PASSED_OVER = next(f"c{n}" for n in itertools.count() if not is_sampled(Sampling(), key_of(f"c{n}"), 0.1))


def test_every_conversation_with_a_failed_tool_and_a_tenth_of_the_rest_are_sampled(database):
    chats = Chats(database)
    chats.decide(*(chats.turn(f"c{n}", k, failed=n < 20 and k == 1) for n in range(300) for k in (1, 2)))
    chats.wait(IDLE)
    counts = chats.conversation_counts()
    assert counts["failed_tools"] == (20, 20)
    assert counts["successes"] == (280, pytest.approx(28, abs=12))
    assert chats.queued("conversation_success") == 20 + counts["successes"][1]
    assert chats.queued("task_success") == sum(sampled for _, sampled in chats.counts().values())
    assert chats.revisions("c0")[0].failed_tools == ("find_order",)
    assert chats.read(buffer.size) == 0


def test_turns_are_held_until_the_conversation_is_idle_and_then_stitched_in_order(database):
    chats = Chats(database)
    for numbers in ([3], [1, 1], [2, 3]):
        chats.say(DRAWN, *numbers)
        chats.wait(IDLE - 30)
    assert chats.revisions(DRAWN) == []
    chats.wait(30)
    [sample] = chats.revisions(DRAWN)
    assert sample.conversation.trace_ids == tuple(trace_id((DRAWN, number)) for number in (1, 2, 3))
    assert (sample.probability, sample.trace.trace_id) == (0.1, trace_id((DRAWN, 3)))
    assert not sample.trace.transcript.has_missing_turns
    chats.decide(chats.turn(DRAWN, 2))
    chats.wait(IDLE)
    assert len(chats.revisions(DRAWN)) == 1
    assert chats.conversation_counts() == {"successes": (1, 1)}


def test_without_a_rubric_that_uses_them_turns_are_not_held(database):
    chats = Chats(database, rubrics=["task_success"], sampling=ALL_CONVERSATIONS)
    chats.say("c", 1, 2)
    chats.wait(60)
    assert chats.read(buffer.size) == 0
    chats.wait(IDLE)
    assert chats.revisions("c") == []


def test_an_id_counts_within_its_service(database):
    chats = Chats(database, sampling=ALL_CONVERSATIONS)
    chats.decide(chats.turn("c", 1), chats.turn("c", 2, service="bank"))
    chats.wait(IDLE)
    assert chats.conversation_counts() == {}


def test_one_turn_is_not_judged_but_is_there_when_the_second_comes_a_day_later(database):
    chats = Chats(database)
    chats.say(DRAWN, 1)
    chats.wait(DAY)
    assert (chats.record(DRAWN).outcome.reason, chats.read(buffer.size)) == ("one_turn", 0)
    assert chats.queued("conversation_success") == 0
    chats.say(DRAWN, 2)
    chats.wait(IDLE)
    [sample] = chats.revisions(DRAWN)
    assert (sample.conversation.revision, sample.trace.transcript.turn_count) == (1, 2)
    assert not sample.trace.transcript.has_missing_turns


def test_a_resumed_conversation_is_a_new_revision_with_the_higher_probability_and_counts_once(database):
    chats = Chats(database)
    for name in (DRAWN, PASSED_OVER):
        chats.say(name, 1, 2)
    chats.wait(DAY)
    chats.decide(chats.turn(DRAWN, 3, failed=True), chats.turn(PASSED_OVER, 3, failed=True))
    chats.wait(IDLE)
    first, second = chats.revisions(DRAWN)
    assert (first.probability, second.probability, second.traced_at) == (0.1, 1, first.traced_at)
    assert (second.trace.transcript.turn_count, second.trace.transcript.has_missing_turns) == (3, False)
    [late] = chats.revisions(PASSED_OVER)
    assert (late.probability, late.trace.transcript.turn_count, late.trace.transcript.has_missing_turns) == (1, 3, True)
    assert chats.conversation_counts() == {"failed_tools": (2, 2)}


def test_revisions_are_bounded_but_a_first_failed_tool_is_still_judged(database, monkeypatch):
    monkeypatch.setattr(conversation_draw, "MOST_DECISIONS", 2)
    chats = Chats(database)
    for number in range(1, 9):
        chats.decide(chats.turn(DRAWN, number, failed=number in (6, 7)))
        chats.wait(IDLE)
    assert [len(sample.conversation.trace_ids) for sample in chats.revisions(DRAWN)] == [2, 3, 6]
    assert (chats.record(DRAWN).outcome.reason, chats.read(buffer.size)) == ("revision_limit", 0)


def test_a_failed_tool_that_arrives_late_for_a_held_turn_makes_the_conversation_certain(database):
    chats = Chats(database)
    root, tool, chat = chats.spans(PASSED_OVER, 1, failed=True)
    chats.decide(request_of([root, chat]), chats.turn(PASSED_OVER, 2))
    chats.wait(300)
    chats.decide(request_of([tool]))
    chats.wait(IDLE)
    assert [(each.probability, len(each.conversation.trace_ids)) for each in chats.revisions(PASSED_OVER)] == [(1, 2)]


def test_rules_and_upstream_rates_apply_and_an_excluded_turn_is_not_shown(database):
    rules = [
        {"name": "gold", "when": {"user.tier": "gold"}, "rate": 1},
        {"name": "private", "when": {"private": True}, "rate": 0, "failed_tools": 0},
    ]
    chats = Chats(database, sampling={"rules": rules})
    gold = chats.turn(PASSED_OVER, 2, attributes={"user.tier": "gold"}, state="ot=th:8")
    chats.decide(chats.turn(PASSED_OVER, 1, attributes={"private": True}), gold)
    chats.wait(IDLE)
    [sample] = chats.revisions(PASSED_OVER)
    assert (sample.stratum, sample.probability) == ("gold", 0.5)
    assert "question 1" not in repr(sample) + repr(chats.sample(trace_id((PASSED_OVER, 2))))


def test_a_turn_judged_alone_gets_the_earlier_turns(database):
    chats = Chats(database, sampling={"successes": 0})
    chats.say("c", 1)
    chats.decide(chats.turn("c", 2), chats.turn("c", 3, failed=True), chats.turn("c", 4))
    transcript = chats.sample(trace_id(("c", 3))).trace.transcript
    assert [each.text for each in transcript.history if each.role == "user"] == ["c question 1", "c question 2"]
    assert not transcript.has_missing_turns
    chats.wait(DAY)
    chats.decide(chats.turn("c", 5, failed=True))
    assert "c question 4" in repr(chats.sample(trace_id(("c", 5))).trace.transcript.history)


def test_turns_sampled_in_one_round_share_one_reading_of_their_earlier_turns(database, monkeypatch):
    chats, readings, read_bodies = Chats(database, sampling={"successes": 0}), [], masked_reading.read_bodies
    monkeypatch.setattr(masked_reading, "read_bodies", lambda *given: readings.append(1) or read_bodies(*given))
    chats.decide(*(chats.turn(name, n, failed=n > 3) for n in (5, 1, 2, 3, 4) for name in "ab"))
    for name, last in itertools.product("ab", (4, 5)):
        history = chats.sample(trace_id((name, last))).trace.transcript.history
        asked = [each.text for each in history if each.role == "user"]
        assert asked == [f"{name} question {n}" for n in range(1, last)]
    # Each conversation has four earlier turns, and two sampled ones that are read alone and then with their history.
    assert len(readings) == 2 * (4 + 2 * 2)


def test_a_turn_whose_earlier_turns_are_gone_says_so(database):
    chats = Chats(database, sampling={"successes": 0})
    chats.say("c", 1, 2)
    chats.wait(DAY)
    chats.decide(chats.turn("c", 3, failed=True))
    assert chats.sample(trace_id(("c", 3))).trace.transcript.has_missing_turns


def test_constant_and_shared_ids_join_nobody_and_are_reported(database):
    chats = Chats(database, sampling=ALL_CONVERSATIONS)
    at_once = [
        request_of(agent_spans(("busy", n), at=chats.now - 5, attributes={"gen_ai.conversation.id": "busy"}))
        for n in range(12)
    ]
    chats.decide(*at_once, *(chats.turn(name, n, user=f"u{n}") for name in ("default", "prod") for n in (1, 2)))
    chats.wait(IDLE)
    chats.decide(chats.turn("prod", 3, user="u3"))
    chats.wait(60)
    assert (chats.conversation_counts(), chats.read(buffer.size)) == ({}, 0)
    for turn in [("default", 2), ("prod", 2), ("prod", 3), ("busy", 0), ("busy", 11)]:
        assert chats.sample(trace_id(turn)).trace.transcript.history == ()
    assert [text.split()[0] for text in chats.read(shared_ids.seen_since, 0)] == ["'busy'", "'default'", "'prod'"]


@pytest.mark.parametrize(
    ("limit", "value"), [("MOST_HELD_TURNS", 3), ("MOST_HELD_BYTES", 2500), ("LONGEST_HOLD_SECONDS", 600)]
)
def test_a_conversation_that_never_goes_idle_is_decided_at_a_limit(database, monkeypatch, limit, value):
    monkeypatch.setattr(conversations, limit, value)
    chats = Chats(database, sampling=ALL_CONVERSATIONS)
    for number in range(1, 8):
        chats.say("c", number)
        chats.wait(300)
    chats.wait(IDLE)
    revisions = chats.revisions("c")
    assert len(revisions) >= 3
    assert (revisions[-1].trace.transcript.turn_count, revisions[-1].trace.transcript.has_missing_turns) == (7, False)


def test_held_turns_never_cause_a_refusal_and_give_way_without_loss(database):
    chats = Chats(database, sampling=ALL_CONVERSATIONS, listen={"max_buffer_mb": 1})
    for name in range(12):
        chats.decide(*(chats.turn(f"c{name}", number, answer="x" * 40_000) for number in (1, 2)))
        assert not chats.read(buffer_space.measure, database, chats.settings).refusal(["shop"])
        chats.wait(2)
        assert chats.read(buffer.size) <= 0.8 * 2**20
    chats.wait(IDLE)
    assert chats.conversation_counts() == {"successes": (12, 12)}
    assert not any(chats.revisions(f"c{name}")[0].trace.transcript.has_missing_turns for name in range(12))


def test_a_sampler_that_dies_while_deciding_loses_nothing(database, monkeypatch):
    chats = Chats(database)
    chats.say(DRAWN, 1, 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(traffic, "add", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        chats.wait(IDLE)
    chats.now += DAY
    chats.restart()
    chats.say(DRAWN, 3)
    chats.wait(IDLE)
    assert [each.trace.transcript.turn_count for each in chats.revisions(DRAWN)] == [3]


def during_stitching(monkeypatch, act):
    build = TranscriptBuilder.build_conversations

    def interrupted(*arguments):
        monkeypatch.setattr(TranscriptBuilder, "build_conversations", build)
        built = build(*arguments)
        thread = threading.Thread(target=act)
        thread.start()
        thread.join()
        return built

    monkeypatch.setattr(TranscriptBuilder, "build_conversations", interrupted)


def test_two_samplers_that_take_the_same_conversation_decide_it_once(database, monkeypatch):
    chats = Chats(database)
    other = Decider(database, chats.settings, chats.rubrics)
    other.decide_due(chats.now)
    chats.say(DRAWN, 1, 2)
    during_stitching(monkeypatch, lambda: other.decide_due(chats.now + 20))
    chats.wait(IDLE)
    assert (len(chats.revisions(DRAWN)), chats.conversation_counts()) == (1, {"successes": (1, 1)})


def test_a_turn_that_arrives_while_its_conversation_is_decided_is_in_the_next_revision(database, monkeypatch):
    chats = Chats(database)
    chats.say(DRAWN, 1, 2)
    during_stitching(monkeypatch, lambda: chats.say(DRAWN, 3))
    chats.wait(IDLE)
    chats.wait(IDLE)
    assert [each.trace.transcript.turn_count for each in chats.revisions(DRAWN)] == [2, 3]
    assert chats.read(buffer.size) == 0


def test_a_turn_erased_while_its_conversation_is_decided_is_not_stored(database, monkeypatch):
    chats = Chats(database)
    chats.say(DRAWN, 1, 2, 3)
    during_stitching(monkeypatch, lambda: chats.erase([trace_id((DRAWN, 3))]))
    chats.wait(IDLE)
    chats.wait(IDLE)
    [sample] = chats.revisions(DRAWN)
    assert "question 2" in repr(sample)
    assert "question 3" not in repr(sample)


@pytest.mark.parametrize("step", [-DAY, DAY])
def test_a_stepped_clock_neither_splits_nor_strands_a_conversation(database, step):
    chats = Chats(database)
    chats.say(DRAWN, 1, 2)
    with database.write() as connection:
        if step < 0:
            due_times.after_step_back(connection, chats.settings, chats.now + step)
        else:
            due_times.after_step_forward(connection, chats.settings, chats.now, chats.now + step)
    chats.wait(step)
    chats.wait(IDLE - 1)
    assert chats.revisions(DRAWN) == []
    chats.wait(1)
    assert not chats.revisions(DRAWN)[0].trace.transcript.has_missing_turns


def test_conversations_in_files_are_decided_at_once_and_only_once(database):
    chats = Chats(database)
    ids = [trace_id((name, number)) for name in (DRAWN, PASSED_OVER) for number in (1, 2)]

    def read_file(everything=False):
        chats.receive(*(chats.turn(name, number) for name in (DRAWN, PASSED_OVER) for number in (1, 2)))
        return chats.decider.decide_now(ids, chats.now, everything)

    assert read_file() == read_file() == chats.record(DRAWN).subject_ids
    assert len(read_file(everything=True)) == 2
    for name in (DRAWN, PASSED_OVER):
        latest = chats.revisions(name)[-1]
        assert (latest.probability, latest.trace.transcript.has_missing_turns) == (1, False)
    assert (chats.conversation_counts(), chats.read(buffer.size)) == ({"successes": (2, 2)}, 0)


def test_samplers_that_race_over_shuffled_and_repeated_turns_lose_and_double_nothing(database, caplog):
    sampling = ALL_CONVERSATIONS | {"conversation_idle_seconds": 0, "quiet_seconds": 0}
    chats, names, stop = Chats(database, sampling=sampling), [f"c{n}" for n in range(15)], threading.Event()
    sent = [chats.turn(name, number, failed=number == 3) for name in names for number in (1, 2, 3, 4)] * 2
    random.Random(1).shuffle(sent)

    def sample():
        decider = Decider(database, chats.settings, chats.rubrics)
        while not stop.is_set():
            decider.decide_due(chats.now)

    with ThreadPoolExecutor(2) as pool:
        samplers = [pool.submit(sample) for _ in range(2)]
        for batch in chunks(sent, 4):
            chats.receive(*batch)
            chats.wait(1)
        stop.set()
        assert [sampler.result() for sampler in samplers] == [None, None]
    chats.wait(IDLE)
    assert (chats.conversation_counts(), chats.read(buffer.size)) == ({"failed_tools": (15, 15)}, 0)
    for name in names:
        counts = [each.trace.transcript.turn_count for each in chats.revisions(name)]
        assert counts == sorted(set(counts)) and counts[-1] == 4
        assert not chats.revisions(name)[-1].trace.transcript.has_missing_turns
    assert "will be tried again" not in caplog.text
