import time
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from judgecore.alert import Alert, Theme
from judgecore.store import alerts
from tests.support.console import RUBRIC, words_of
from tests.support.failure_history import name_modes, store_sorted, traffic
from tests.support.verdict_history import DAY, store
from worker.drift.bursts import update_bursts

MARKUP = "</option></title><img id=injected src=x>"


def recent_traffic(*arguments, **options):
    return traffic(*arguments, now=time.time(), rubric_version=RUBRIC.version, **options)


@pytest.fixture
def mode_ids(database):
    ids = name_modes(database, "Rude reply", "Curt reply", MARKUP, at=time.time() - 20 * DAY)
    usual = {"Rude reply": 0.1, "Curt reply": 0.05, "odd": 0.05}
    store_sorted(
        database, recent_traffic(300, usual, 13, days=5), recent_traffic(300, usual | {MARKUP: 0.2}, 6, days=5)
    )
    return ids


def test_a_mode_is_followed_from_the_overview_to_a_verdict_and_back(mode_ids, page):
    page.goto("/")
    page.get_by_role("link", name="Rude reply").click()
    expect(page.locator(".headline")).to_have_text("10.0%")
    expect(page.locator(".verdicts tbody tr")).to_have_count(25)
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".verdicts tbody tr")).to_have_count(5)
    page.locator(".verdicts a").first.click()
    page.locator("p", has_text="Failure mode:").get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Rude reply")


def test_a_mode_is_renamed_merged_resolved_and_ignored(mode_ids, page):
    rude, curt, _ = mode_ids
    page.goto(f"/failures/{curt}")
    page.get_by_label("Merge into").select_option(label="Rude reply")
    page.get_by_role("button", name="Merge").click()
    expect(page.locator(".headline")).to_have_text("15.0%")
    page.get_by_label("Name", exact=True).fill("Bad manners")
    page.get_by_role("button", name="Rename").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Bad manners")
    for button in ("Resolve", "Reopen", "Ignore"):
        page.get_by_role("button", name=button).click()
    expect(page.get_by_role("button", name="Reopen")).to_be_visible()
    page.goto(f"/failures/{curt}")
    assert page.url.endswith(f"/failures/{rude}")
    page.goto("/")
    expect(page.locator(".top-modes li")).to_have_count(1)


def test_a_modes_name_stays_text_and_no_page_is_wider_than_a_phone(mode_ids, page):
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("/", f"/failures/{mode_ids[0]}", f"/failures/{mode_ids[2]}", "/failures"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("#injected").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.get_by_role("row").filter(has_text=MARKUP)).to_contain_text("up from 0.0%")


def test_the_empty_pages_say_what_will_happen(database, console):
    assert "No verdicts in this period" in words_of(console.get("/failures"))
    store(database, recent_traffic(10, {"The date was wrong.": 0.2}, 1, days=0.5))
    assert all("needs about 20 verdicts" in words_of(console.get(path)) for path in ("/", "/failures"))
    assert "The date was wrong." in words_of(console.get("/failures"))


def test_a_burst_is_shown_on_the_overview_and_with_the_failures(database, console):
    usual = [replace(each, user_id=f"u{n}") for n, each in enumerate(recent_traffic(900, {"odd": 0.1}, 6, days=6))]
    store(database, usual, recent_traffic(40, {"odd": 1}, 2, days=0.0001, user_id="bot"))
    update_bursts(database, time.time())
    assert all("User 'bot' sent about" in words_of(console.get(path)) for path in ("/", "/failures"))


def test_an_alerts_theme_leads_to_its_mode_or_else_to_a_search_for_its_words(database, console, mode_ids):
    themes = Theme("Its name before a rename", 0, 0.5, mode_ids[0]), Theme("old words", 0, 0.5)
    alert = Alert("key", "failure_mode", "New", "", time.time(), RUBRIC.name, themes=themes)
    with database.write() as connection:
        alerts.start(connection, alert)
    page = console.get(f"/alerts/{alert.id}").text
    assert f'failures/{mode_ids[0]}"' in page
    assert 'verdicts?rubric=task_success&amp;q=old+words"' in page


def test_bad_input_is_explained_and_a_merge_may_be_sent_twice(console, mode_ids):
    rude, curt, _ = mode_ids
    assert console.get("/failures/99").status_code == 404
    assert console.get("/failures/other?rubric=task_success").status_code == 200
    for query in ("since=soon", "segment=colour%3Dred", "rubric=nope"):
        assert console.get(f"/failures?{query}").status_code == 400
    for form in ({"action": "rename", "name": " "}, {"action": "merge", "into": "x"}, {"action": "merge"}, {}):
        assert console.post(f"/failures/{rude}", data=form).status_code == 400
    for _ in range(2):
        assert console.post(f"/failures/{curt}", data={"action": "merge", "into": rude}).status_code == 303
