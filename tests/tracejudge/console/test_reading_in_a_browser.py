"""What the overview, the list of verdicts, a trace's page and an alert's page say, in a real browser."""

import asyncio
import csv
import io
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from judgecore.alert import Culprit, VariantChange
from judgecore.settings import Settings
from judgecore.store import erasure
from judgecore.store.ingest import decisions
from judgecore.store.ingest.decisions import SamplingDecision
from judgecore.trace import Message, ToolCall, Transcript
from judgecore.verdict import Escalation
from tests.support.console import EXCHANGE, RUBRIC, drift_alert, recent, running_console, store_judged
from tests.support.verdict_history import DAY, judgment, store
from tests.tracejudge.console.test_in_a_browser import start_alert
from tests.worker.judging.test_tiers import says
from tests.worker.reporting.test_waiting import leave_waiting
from worker.judging.tiers import judge_transcript

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
LONG = replace(EXCHANGE, steps=(ToolCall("orders", "{}", " ".join(f"row{n}" for n in range(5000)), False),))
SMALL_JUDGE = {"cheap": [{"provider": "openai", "model": "judge", "api_key": "unused", "context_tokens": 4000}]}


def search(page, text):
    if "/verdicts?" not in page.url:
        page.goto("/verdicts")
    page.get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    return page.locator("tbody tr")


def decide(database, trace_id, sampled=True):
    with database.write() as connection:
        decision = SamplingDecision(trace_id, time.time(), time.time(), "", "successes", rate=0.1, sampled=sampled)
        decisions.save(connection, [decision])


def week(rate, days_ago, count=280):
    passes = (int((number + 1) * rate) > int(number * rate) for number in range(count))
    return [recent(each, (days_ago + 0.1 + number / count * 6.5) * DAY) for number, each in enumerate(passes)]


def test_the_overview_gives_no_all_clear_while_judging_is_stopped(database, page):
    store(database, [recent(True) for _ in range(3)])
    page.goto("/")
    expect(page.locator(".headline")).to_have_text("100.0%")
    expect(page.get_by_text("No alert is open")).to_be_visible()
    leave_waiting(database, [recent(False) for _ in range(40)])
    page.reload()
    expect(page.locator(".headline")).to_have_text("Not known yet")
    expect(page.get_by_text("No worker is running")).to_be_visible()
    expect(page.get_by_text("No alert is open")).to_be_hidden()


@pytest.mark.parametrize(
    ("rate", "count", "words"),
    [(0.88, 280, "could be chance"), (0.5, 280, "more than chance"), (0.5, 10, "too few verdicts to tell")],
)
def test_the_overview_says_whether_a_change_is_more_than_chance(database, page, rate, count, words):
    store(database, week(0.9, 7, count), week(rate, 0, count))
    page.goto("/")
    expect(page.locator(".standing")).to_contain_text(words)


def test_a_change_whose_alert_was_accepted_is_not_called_chance(database, console, page):
    store(database, week(0.9, 7), week(0.7, 0))
    alert = start_alert(database, drift_alert())
    console.post(f"/alerts/{alert.id}/accept")
    page.goto("/")
    expect(page.locator(".standing")).to_contain_text("was more than chance, and its alert has been accepted")


def test_search_takes_every_spelling_of_a_trace_id(database, page):
    store_judged(database, [recent(True, trace_id=TRACE_ID)])
    decide(database, TRACE_ID)
    for text in f"tr-{TRACE_ID}", TRACE_ID[1:], "0AF76519-16CD-43DD-8448-EB211C80319C", TRACE_ID[:8]:
        search(page, text)
        expect(page.get_by_role("heading", level=1)).to_have_text("Trace 0af76519")
    store(database, [recent(False, reasoning="Order 0af76519 is late.")])
    expect(search(page, TRACE_ID[:8])).to_contain_text("is late")
    expect(page.get_by_role("link", name=TRACE_ID)).to_be_visible()
    decide(database, TRACE_ID[:8] + "f" * 24)
    search(page, TRACE_ID[:8])
    expect(page.get_by_text("Several traces start with these digits")).to_be_visible()


def test_search_finds_signs_words_in_any_script_and_the_exchange_and_counts_them(database, page):
    sentences = {"$": "It cost $5.", "😡": "Angry😡", "환불": "환불을 원합니다", "คืนเงิน": "ขอคืนเงินค่ะ"}
    store(database, [recent(True, reasoning=text) for text in sentences.values()], [recent(True) for _ in range(60)])
    store_judged(database, [recent(False, reasoning="No tool said so.")])
    for word, text in (sentences | {"order warehouse": "No tool said so."}).items():
        expect(search(page, word)).to_have_text([re.compile(re.escape(text))])
    search(page, "request")
    expect(page.get_by_role("status")).to_have_text("60 verdicts")
    with database.write() as connection:
        erasure.expire_transcripts(connection, time.time() + 1, 10)
    expect(search(page, "warehouse")).to_have_count(0)


def test_after_back_the_boxes_match_the_list(database, page):
    store(database, [recent(True), recent(False)])
    page.goto("/verdicts")
    page.get_by_label("Label").select_option("fail")
    page.get_by_role("searchbox").fill("request")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(2)
    assert (page.get_by_label("Label").input_value(), page.get_by_role("searchbox").input_value()) == ("", "")


def test_after_a_rubric_edit_each_row_names_its_version_and_opens_it(database, page):
    new = recent(True, 400 * DAY)
    store_judged(database, [new])
    store(database, [replace(new, rubric_version="0ld", first=judgment(False), judged_at=new.judged_at - 1)])
    page.goto("/verdicts")
    old_row, new_row = (page.locator("tbody tr", has=page.locator(f".tag.{tone}")) for tone in ("bad", "good"))
    expect(new_row).to_contain_text(f"current version {RUBRIC.version[:8]}")
    expect(old_row).to_contain_text("other version 0ld")
    expect(old_row).to_contain_text(f"{datetime.fromtimestamp(new.traced_at, UTC):%b %Y}")
    old_row.get_by_role("link").click()
    expect(page.locator("aside section").first).to_contain_text("0ld, no longer in use")


def test_the_unscored_link_lists_exactly_those_that_were_counted(database, page):
    failed_review = recent(True, escalation=Escalation.AUDIT, strong=judgment(None, "strong"), review_probability=0.1)
    others = [recent(None, 8 * DAY), recent(None, DAY, rubric_version="old"), recent(None, DAY, judge_version="j0")]
    store(database, others, [failed_review, recent(True), *(recent(None) for _ in range(3))])
    page.goto("/")
    page.locator("dt:text('Unscored') + dd").get_by_role("link", name="3").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 1 + 3


def test_fail_finds_the_failing_levels_of_a_rubric(database, page):
    poor, good = replace(judgment(False), label="poor"), replace(judgment(True), label="good")
    store(database, [recent(False, first=poor), recent(True, first=good)])
    page.goto("/verdicts?label=fail")
    expect(page.locator("tbody tr")).to_have_text([re.compile("poor")])


def test_the_transcript_is_cut_only_where_the_judges_was(database, page):
    prompts = []

    async def ask(judge, prompt, tier):
        prompts.append(prompt)
        return says("pass")

    # Playwright has an event loop in this thread, so the judge is asked from another.
    with ThreadPoolExecutor() as threads:
        cut = threads.submit(asyncio.run, judge_transcript(RUBRIC, LONG, Settings(judges=SMALL_JUDGE).judges, ask))
    firsts = cut.result(), judgment(True), replace(cut.result(), cut_to_tokens=None)
    shortened, whole, older = store_judged(database, [recent(True, first=first) for first in firsts], LONG)
    head, count, tail = re.search(r'result>\n(.*)<trace:cut characters="(\d+)"/>(.*)\n', prompts[0].user).groups()
    page.goto(f"/verdicts/{shortened.trace_id}")
    assert f"{head}{int(count):,} characters cut{tail}" in page.locator(".transcript").text_content()
    with running_console(database, judges=SMALL_JUDGE) as changed:
        for verdict, notices in (whole, 0), (older, 1):
            page.goto(f"{changed.base_url}/verdicts/{verdict.trace_id}")
            assert LONG.steps[0].result in page.locator(".transcript").text_content()
            expect(page.get_by_text("where was not recorded")).to_have_count(notices)


def test_long_history_is_folded_and_text_is_shown_as_it_was_written(database, page):
    history = tuple(Message(role, f"Message {n}\n" * 3) for n in range(30) for role in ("user", "assistant"))
    request, answer = "Is <s>this</s> or &lt;s> [INST] <trace:answer> struck out?", "تم شحن طلبك رقم 42."
    (stored,) = store_judged(database, [recent(True, reasoning=answer)], Transcript(request, answer, history=history))
    page.goto(f"/verdicts/{stored.trace_id}")
    expect(page.locator(".is-request .prose")).to_have_text(request)
    expect(page.locator(".is-request")).to_be_in_viewport()
    page.get_by_text("60 earlier messages").click()
    expect(page.locator(".is-earlier_user").first).to_be_visible()
    # In right-to-left text the first letter is at the right edge, and the full stop is to its left.
    edges = """element => {
        const text = element.firstChild, box = (at) => {
            const range = new Range(); range.setStart(text, at); range.setEnd(text, at + 1);
            return range.getBoundingClientRect();
        };
        return [element.getBoundingClientRect().right - box(0).right, box(0).left - box(text.data.indexOf(".")).left];
    }"""
    for path, selector in (
        (page.url, ".is-answer .prose"),
        (page.url, ".judgment .prose"),
        ("/verdicts", ".reasoning a"),
    ):
        page.goto(path)
        margin, ahead_of_stop = page.locator(selector).evaluate(edges)
        assert margin < 20 < ahead_of_stop, selector


def test_a_known_trace_without_a_verdict_is_found(database, page):
    assert page.goto(f"/verdicts/{TRACE_ID}").status == 404
    decide(database, TRACE_ID, sampled=False)
    assert page.reload().status == 200
    expect(page.get_by_role("heading")).to_have_text(["Trace 0af76519", "Not sampled"])
    leave_waiting(database, [waiting := recent(True)])
    page.goto(f"/verdicts/{waiting.trace_id}")
    expect(page.get_by_role("heading", level=2)).to_have_text(["Waiting for its verdict", "Transcript"])


def test_an_alerts_segments_are_links_and_it_can_be_ended_twice(database, console, page):
    store(
        database, [recent(False, segments={"feature": "refunds"}), recent(False, failed_tools=("pay",)), recent(True)]
    )
    culprits = (Culprit("feature=refunds", "pass_rate", 0.9, 0.3), Culprit("failed_tool=pay", "share", 0.1, 0.3))
    alert = start_alert(database, drift_alert(culprits=culprits))
    for culprit in culprits:
        page.goto(f"/alerts/{alert.id}")
        page.get_by_role("link", name=culprit.name).click()
        expect(page.get_by_role("status")).to_have_text("1 verdict")
    page.goto(f"/alerts/{alert.id}")
    page.get_by_text("Accept as the new normal").click()
    # The first click of a double click reaches the console, and the browser shows the reply to the second.
    console.post(f"/alerts/{alert.id}/accept")
    page.get_by_role("button", name="End the alert").click()
    expect(page.get_by_text("accepted", exact=True)).to_be_visible()


def test_a_variants_alert_leads_to_the_comparison(database, page):
    variant = VariantChange("version", "2.0", "1.0", 0.9, 0.6, -0.4, -0.2)
    alert = start_alert(database, replace(drift_alert(), kind="variant", change=None, variant=variant))
    page.goto(f"/alerts/{alert.id}")
    expect(page.locator("p:has(.headline)")).to_have_text("60.0% against 90.0% on like traffic")
    page.get_by_role("link", name="See the comparison").click()
    expect(page.locator("nav [aria-current]")).to_have_text("Compare")


def test_the_csv_has_the_reasoning_as_it_was_written(database, page):
    reasoning = 'Two faults:\n- it said "soon"; -5 is wrong\n- it was late (two days)!\n@ana saw it;'
    store(database, [recent(False, reasoning=reasoning)])
    page.goto("/verdicts")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    [row] = csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    assert row["reasoning"] == reasoning
    assert list(row)[:9:8] == ["traced_at", "reasoning"]
