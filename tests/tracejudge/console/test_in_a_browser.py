import functools
import threading
import time
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from judgecore.alert import Culprit, Theme
from judgecore.store import alerts
from judgecore.store.calibration import labels
from judgecore.store.ingest.counts import traffic
from judgecore.times import hour_of
from judgecore.trace import Message, Skip, ToolCall, Transcript
from judgecore.verdict import Escalation
from tests.support.console import drift_alert, recent, running_console, store_judged
from tests.support.verdict_history import DAY, judgment

SCRIPT = (
    """"'></textarea></title></svg><script>window.ran = 1</script><img id=injected src=x onerror="window.ran = 1">"""
)
# Stands for any font that a machine may have: every letter becomes about half as wide again.
WIDEN_LETTERS = "document.querySelectorAll('*').forEach(element => element.style.letterSpacing = '0.25em')"


def start_alert(database, alert):
    with database.write() as connection:
        alerts.start(connection, alert)
    return alert


def given_labels(database):
    with database.read() as connection:
        return [label for label, _ in labels.gold(connection, "task_success")]


def test_the_empty_overview_shows_how_to_send_a_trace_and_what_has_arrived(database, page):
    page.goto("/")
    expect(page.locator("pre").first).to_contain_text("OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318")
    expect(page.get_by_text("Nothing so far.")).to_be_visible()
    with database.write() as connection:
        traffic.add(
            connection, {traffic.TrafficKey(hour_of(time.time()), Skip.NO_CONTENT, "", "{}"): traffic.Count(7, 7, 0)}
        )
    page.reload()
    expect(page.get_by_role("row").filter(has_text="Switch content capture on")).to_contain_text("7")


def test_an_alert_leads_from_the_overview_to_its_evidence_and_can_be_accepted(database, page):
    before = store_judged(database, [recent(False, 9 * DAY, reasoning="The day is wrong.")])
    after = store_judged(database, [recent(False, ago * DAY, reasoning="The refund is invented.") for ago in (1, 2)])
    culprits, themes = (Culprit("feature=refunds", "pass_rate", 0.9, 0.3),), (Theme("refund invented", 0.1, 0.8),)
    alert = start_alert(database, drift_alert(before + after[:1], culprits=culprits, themes=themes))
    page.goto("/")
    expect(page.locator(".chart circle")).to_have_count(3)
    page.locator(".chart a").first.click()
    expect(page.locator("tbody tr")).to_contain_text("The day is wrong.")
    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name=alert.title).click()
    expect(page.locator(".chart")).to_contain_text("fall began")
    expect(page.get_by_role("row").filter(has_text="feature=refunds")).to_contain_text("30%")
    expect(page.locator("section", has_text="Failures before")).to_contain_text("The day is wrong.")
    expect(page.locator("section", has_text="Failures after")).to_contain_text("The refund is invented.")
    page.get_by_role("link", name="refund invented").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.go_back()
    page.get_by_text("Accept as the new normal").click()
    page.get_by_role("button", name="End the alert").click()
    expect(page.get_by_text("accepted", exact=True)).to_be_visible()
    page.get_by_role("link", name="Alerts").click()
    expect(page.get_by_text("No alert is open")).to_be_visible()
    expect(page.get_by_role("link", name=alert.title)).to_be_visible()


def test_verdicts_are_searched_paged_exported_and_opened_by_keyboard(database, page):
    strong = judgment(False, "strong", "No tool gave that date.")
    doubted = recent(True, DAY, reasoning="The date looks right.", escalation=Escalation.LOW_CONFIDENCE, strong=strong)
    store_judged(database, [doubted, *(recent(True, segments={"feature": "search"}) for _ in range(60))])
    page.goto("/verdicts")
    page.get_by_label("Segment").select_option("feature=search")
    page.get_by_role("button", name="Search").click()
    page.wait_for_url("**feature%3Dsearch**")
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(10)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 61
    page.goto("/verdicts")
    page.keyboard.type("/dates\n")
    expect(page.locator("tbody tr")).to_have_count(1)
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.locator("tbody :focus").count():
            break
    page.keyboard.press("Enter")
    for text in "The date looks right.", "not confident enough", "No tool gave that date.", "Where is my order?":
        expect(page.get_by_text(text)).to_be_visible()
    backend = page.get_by_role("link", name="Open in your tracing backend")
    expect(backend).to_have_attribute("href", f"https://traces.example/{doubted.trace_id}")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_script_stays_text_and_long_words_fit_on_every_page(database, console, page, width, scheme):
    text = SCRIPT + "W" * 700
    steps = (Message(text, text), ToolCall(text, text, text, True), ToolCall("tool", text, text, False))
    first = replace(judgment(False, reasoning=text), model=text, flags=(text,))
    hostile = recent(False, first=first, segments={text: text}, failed_tools=(text,), conversation_id=text)
    store_judged(database, [hostile], Transcript(text, text, text, (Message("user", text),), steps, (text,), text))
    change = {"segment": text, "culprits": (Culprit(text, "share", 0, 1),), "themes": (Theme(text, 0, 1),)}
    alert = start_alert(database, replace(drift_alert([hostile], text, **change), detail=text))
    form = f"/labelling/task_success/{hostile.trace_id}"
    console.post(form, data={"label": "pass", "note": text, "labeller": SCRIPT[:60]})
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    search = console.build_request("GET", "/verdicts", params={"q": SCRIPT, "segment": f"{text}={text}"}).url
    pages = ["/", str(search), f"/verdicts/{hostile.trace_id}", "/alerts", f"/alerts/{alert.id}", form]
    for path in [*pages, "/labelling/task_success/agreement", "/labelling/task_success/labels"]:
        page.goto(path)
        assert SCRIPT in page.locator("main").text_content(), path
        assert page.evaluate("[window.ran, document.querySelector('#injected')]") == [None, None], path
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        page.evaluate(WIDEN_LETTERS)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, f"{path} in a wide font"
    red = page.evaluate(r"+getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]")
    assert (red < 128) == (scheme == "dark")


def test_signing_in_leads_on_to_the_page_that_was_asked_for(database, page):
    (stored,) = store_judged(database, [recent(False)])
    with running_console(database, listen={"console_token": "secret"}) as guarded:
        wanted = f"{guarded.base_url}/labelling/task_success/{stored.trace_id}?after=a%20b"
        page.goto(wanted)
        for token in "mistake", "secret":
            expect(page.get_by_text("Where is my order?")).to_be_hidden()
            page.get_by_label("Token").fill(token)
            with page.expect_navigation():
                page.keyboard.press("Enter")
        assert page.url == wanted
        expect(page.get_by_text("Where is my order?")).to_be_visible()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()


def test_a_form_on_another_site_cannot_label(database, console, page, tmp_path):
    (stored,) = store_judged(database, [recent(False)])
    site = tmp_path / "site"
    site.mkdir()
    action = f"{console.base_url}/labelling/task_success/{stored.trace_id}"
    (site / "index.html").write_text(f'<form method=post action="{action}"><button name=label value=pass>Go</button>')
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()
    page.get_by_role("button").click()
    expect(page.get_by_text("takes no requests from other sites")).to_be_visible()
    assert given_labels(database) == []
