import csv
import io
import math
import re

import pytest

from judgecore.store import erasure
from judgecore.store.calibration import labels
from judgecore.store.ingest import conversations
from tests.support.browser import chromium
from tests.support.console import recent, running_console, store_judged, words_of
from tests.support.judged_chats import RUBRICS, JudgedChats, judge_chats
from tests.support.traces import trace_id
from tracejudge.demo.simulated_provider import SimulatedProvider


@pytest.fixture
def chats(database):
    with SimulatedProvider(judge_chats) as provider:
        yield JudgedChats(database, provider)


@pytest.fixture
def console(database):
    with running_console(database, rubrics=RUBRICS, trace_url="https://traces.example/{trace_id}") as client:
        yield client


def follow(console, response, pattern):
    [path, *_] = re.findall(rf'href="[./]*({pattern}[^"]*)"', response.text)
    return console.get("/" + path.replace("&amp;", "&"), follow_redirects=True)


def test_the_list_leads_to_the_transcript_the_failing_turn_and_each_turns_verdicts(chats, console):
    chats.finish(*chats.failing("chat-1"))
    listed = console.get("/verdicts", params={"rubric": "conversation_success"})
    assert "Conversation chat-1 , 3 turns went wrong in turn 2" in words_of(listed)
    page = follow(console, listed, "verdicts/")
    words = words_of(page)
    assert "Turn 1 User chat-1 question 1" in words
    assert "Turn 2 went wrong here User chat-1 question 2" in words
    assert "Turn 3 User chat-1 question 3" in words
    assert "so it counts for one conversation" in words
    assert re.search("Turn 1 not judged alone .* Turn 2 fail task_success .* Turn 3 not judged alone", words)
    for number in (1, 2, 3):
        assert f'href="https://traces.example/{trace_id(("chat-1", number))}"' in page.text
    for number in (1, 2):
        of_turn = console.get(f"/verdicts/{trace_id(('chat-1', number))}")
        assert words_of(follow(console, of_turn, "conversations/")) == words


def test_a_replaced_verdict_can_still_be_read_with_its_own_transcript(chats, console):
    chats.finish(*chats.failing("chat-1"))
    chats.finish(chats.turn("chat-1", 4))
    newest = follow(console, console.get("/verdicts?q=chat-1"), "conversations/")
    assert "Replaced verdicts conversation_success, after 3 turns fail" in words_of(newest)
    assert "chat-1 question 4" in newest.text
    older = follow(console, newest, r"conversations/\w+\?revision=1")
    assert "counts in no rate" in words_of(older)
    assert "chat-1 question 3" in older.text
    assert "chat-1 question 4" not in older.text
    assert "Later not judged alone" in words_of(older)


def test_a_conversation_without_a_verdict_says_why(chats, console):
    chats.decide(chats.turn("calm", 1), chats.turn("calm", 2))
    page = follow(console, console.get("/verdicts?q=calm"), "conversations/")
    assert "Not decided yet" in words_of(page)
    chats.finish()
    assert "Not sampled: as a conversation without a failed tool call" in words_of(console.get(page.url))
    assert console.get(f"/conversations/{'0' * 32}").status_code == 404


@pytest.mark.parametrize("database_kind", ["sqlite", "postgresql"], indirect=True)
def test_search_finds_ids_as_the_application_knows_them_beside_words(database, chats, console):
    like_a_trace_id = "ab" * 16
    chats.finish(*chats.failing("refund"), *chats.failing(like_a_trace_id, user="cd" * 16))
    store_judged(database, [recent(True, reasoning="A refund was issued.")])

    def found(**query):
        assert console.get("/verdicts", params=query).status_code == 200
        rows = csv.DictReader(io.StringIO(console.get("/verdicts.csv", params=query).text))
        return sorted((row["conversation_id"], row["scope"]) for row in rows)

    both = [("refund", "conversation"), ("refund", "trace")]
    assert found(q="refund") == [("", "trace"), *both]
    assert found(q="ann@shop.example") == both
    assert found(q="ann@shop.example", rubric="task_success") == both[1:]
    assert found(q="bob@shop.example") == []
    assert found(q=like_a_trace_id) == found(q="cd" * 16) == [(like_a_trace_id, scope) for _, scope in both]


def test_conversations_are_labelled_whole_and_only_under_their_own_rubrics(database, chats, console):
    assert "conversation_success" not in console.get("/labelling").text
    chats.finish(*chats.failing("chat-1"))
    assert "conversation_success" in console.get("/labelling").text
    [verdict] = chats.verdicts(rubric="conversation_success")
    form = console.post("/labelling/conversation_success/name", data={"labeller": "Ana"}, follow_redirects=True)
    assert "Turn 2 User chat-1 question 2" in words_of(form)
    assert f'/{verdict.subject_id}"' in form.text
    address = f"/labelling/conversation_success/{verdict.subject_id}?back=verdict"
    page = console.post(address, data={"label": "pass"}, follow_redirects=True)
    assert "Labelled by a person pass" in words_of(page)
    assert console.post(f"/labelling/task_success/{verdict.subject_id}", data={"label": "pass"}).status_code == 400
    assert chats.read(labels.count, "task_success") == {}


def test_a_labelled_conversation_keeps_its_page_after_its_record_has_expired(database, chats, console):
    chats.finish(*chats.failing("chat-1"))
    [verdict] = chats.verdicts(rubric="conversation_success")
    console.post(f"/labelling/conversation_success/{verdict.subject_id}", data={"label": "pass", "labeller": "Ana"})
    with database.write() as connection:
        erasure.expire_transcripts(connection, math.inf, 100)
        assert sum(conversations.expire(kind, connection, math.inf, 100) for kind in conversations.Retention) == 1
    for address in f"/verdicts/{verdict.subject_id}", f"/conversations/{verdict.conversation.key}":
        page = words_of(console.get(address, follow_redirects=True))
        assert "Conversation chat-1" in page and "chat-1 question 2" in page and "Labelled by a person pass" in page


def test_ids_stay_text_and_never_widen_the_page(chats, console):
    hostile = """x"'></title><img id=injected src=x>\u202e""" + "W" * 150
    chats.finish(*chats.failing(hostile, user=hostile, service=hostile))
    with chromium() as browser:
        page = browser.new_page(base_url=str(console.base_url), viewport={"width": 360, "height": 800})
        page.goto("/verdicts")
        page.get_by_role("searchbox").fill(hostile)
        for step in (page.get_by_role("button", name="Search"), page.locator("p.card a"), page.locator(".turns .row")):
            step.click()
            page.wait_for_load_state()
            assert "<img id=injected src=x>\ufffd" in page.inner_text("main")
            assert not page.locator("#injected").count()
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
