from collections import Counter

import pytest
from playwright.sync_api import expect

from judgecore.store.calibration import labels
from tests.support.console import recent, running_console, store_judged
from tracejudge.console.authentication import COOKIE

QUEUE = "/labelling/task_success"
END_PAUSE = "document.getAnimations().forEach(each => each.finish())"


def start(page, name):
    page.goto(QUEUE)
    page.get_by_label("Your name").fill(name)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    return page


def press(page, key):
    page.evaluate(END_PAUSE)
    with page.expect_navigation():
        page.keyboard.press(key)


def subject(page):
    return page.url.partition("?")[0][-32:]


def given(database):
    with database.read() as connection:
        people = labels.by_people(connection, "task_success")
    return [(each.trace_id, each.labeller, each.label, each.note) for each in people]


def test_labelling_is_blind_and_takes_one_key_a_trace(database, visitor):
    store_judged(database, [recent(False, reasoning="A telling remark.") for _ in range(3)])
    page = start(visitor(), "Ana")
    first = subject(page)
    assert "telling remark" not in page.content()
    page.keyboard.type("nOff by 1 or 2 days\n")
    press(page, "2")
    assert given(database) == [(first, "Ana", "pass", "Off by 1 or 2 days")]
    press(page, "b")
    expect(page.get_by_role("textbox")).to_have_value("Off by 1 or 2 days")
    press(page, "1")
    press(page, "0")
    expect(page.get_by_text("1 of 200 labelled")).to_be_visible()
    press(page, "2")
    expect(page.get_by_text("Nothing to label just now")).to_be_visible()
    with database.read() as connection:
        found = [(each.label, each.offer_probability) for each in labels.combined(connection, "task_success")]
    assert found == [("fail", 1), (None, 1), ("pass", 1)]


def test_a_trace_is_labelled_from_its_verdict_with_a_name_and_no_weight(database, visitor):
    (stored,) = store_judged(database, [recent(True)])
    page = visitor()
    page.goto(f"/verdicts/{stored.trace_id}")
    page.get_by_role("link", name="Label this trace").click()
    page.wait_for_load_state()
    page.evaluate(END_PAUSE)
    page.get_by_label("Your name").press_sequentially("Zoë 李\n")
    page.locator("button[value=pass]").click()
    expect(page.locator(".judgment", has_text="Labelled by a person")).to_contain_text("pass")
    with database.read() as connection:
        [label] = labels.by_people(connection, "task_success")
    assert (label.labeller, label.offer_probability) == ("Zoë 李", None)
    page.goto(QUEUE)
    expect(page.get_by_text("labelling as Zoë 李")).to_be_visible()


def test_two_people_at_once_share_the_work_lose_nothing_and_see_where_they_differ(database, visitor):
    store_judged(database, [recent(False, trace_id=f"{number:032x}") for number in range(1, 11)])
    pages = {"Ana": start(visitor(), "Ana"), "Bo": start(visitor(), "Bo")}
    sent = []
    while working := [name for name, page in pages.items() if page.locator("#label-form").count()]:
        for name in working:
            page, (key, label) = pages[name], {"Ana": ("1", "fail"), "Bo": ("2", "pass")}[name]
            assert "note by" not in page.content()
            sent.append((subject(page), name, label, f"note by {name}"))
            page.keyboard.type(f"nnote by {name}\n")
            press(page, key)
    assert given(database) == sent
    times = Counter(Counter(trace_id for trace_id, *_ in sent).values())
    assert times.total() == 10 and 0 < times[2] < 5

    page = pages["Bo"]
    page.get_by_role("link", name="Agreement").click()
    expect(page.get_by_role("region", name="Between people")).to_contain_text(f"same label on 0 of {times[2]}")
    page.get_by_role("link", name="disputed").click()
    disputed = page.locator(".past-labels li")
    expect(disputed).to_have_count(times[2])
    expect(disputed.first.locator(".prose")).to_have_count(2)
    disputed.first.get_by_role("link", name="Change my label").click()
    page.wait_for_load_state()
    settled = subject(page)
    press(page, "0")
    expect(disputed).to_have_count(times[2] - 1)
    with database.read() as connection:
        label = labels.of_trace(connection, settled)["task_success"]
    assert (label.label, label.note) == ("fail", "note by Ana")


def test_back_and_reload_keep_the_trace_and_the_note(database, visitor):
    store_judged(database, [recent(False) for _ in range(12)])
    page = start(visitor(), "Ana")
    first, note = subject(page), page.get_by_role("textbox")
    page.keyboard.type("nHalf a thought\n")
    page.reload()
    assert subject(page) == first
    expect(note).to_have_value("Half a thought")
    press(page, "2")
    second = subject(page)
    expect(note).to_have_value("")
    page.keyboard.type("nNot sent yet\n")
    page.go_back()
    expect(page.get_by_text("You labelled this pass")).to_be_visible()
    press(page, "1")
    assert given(database) == [(first, "Ana", "fail", "Half a thought")]
    assert subject(page) == second != first
    expect(note).to_have_value("Not sent yet")


@pytest.mark.parametrize("device", ["keys", "touch", "mouse without scripts"])
def test_the_second_tap_of_a_double_tap_labels_nothing(database, visitor, device):
    store_judged(database, [recent(False) for _ in range(3)])
    page = start(visitor(has_touch=True, java_script_enabled="scripts" not in device), "Ana")
    first, button = subject(page), page.locator("button[value=pass]")
    expect(button).to_have_css("pointer-events", "auto")
    # The pages' clocks of animation stand still, so that the second tap comes in time however slow this machine is.
    page.context.new_cdp_session(page).send("Animation.setPlaybackRate", {"playbackRate": 0})

    def tap():
        box = button.bounding_box()
        pointer = page.touchscreen.tap if device == "touch" else page.mouse.click
        page.keyboard.press("2") if device == "keys" else pointer(box["x"] + 20, box["y"] + 10)

    with page.expect_navigation():
        tap()
    posts = []
    page.on("request", lambda sent: sent.method == "POST" and posts.append(sent))
    tap()
    page.wait_for_timeout(150)
    assert (posts, given(database)) == ([], [(first, "Ana", "pass", "")])


def test_a_label_sent_after_the_sign_in_ended_is_shown_and_then_saved(database, visitor):
    def sign_in(token):
        page.get_by_label("Token").fill(token)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    store_judged(database, [recent(False) for _ in range(2)])
    with running_console(database, listen={"console_token": "secret"}) as guarded:
        page = visitor(guarded)
        assert page.goto("/sign-in").status == 200
        sign_in("secret")
        page.goto("/sign-in")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        first = subject(start(page, "Ana"))
        page.get_by_role("textbox").fill('Two "lines"\n<b>here</b>')
        page.keyboard.press("Escape")
        page.context.clear_cookies(name=COOKIE)
        press(page, "1")
        for token in "mistake", "secret":
            expect(page.get_by_role("status")).to_contain_text("your label is not saved yet")
            assert given(database) == []
            sign_in(token)
        expect(page.get_by_role("status")).to_contain_text("The last one was saved as fail")
        assert given(database) == [(first, "Ana", "fail", 'Two "lines"\n<b>here</b>')]

        copy = visitor(guarded)
        copy.context.add_cookies(page.context.cookies())
        assert copy.goto("/alerts").status == 200
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert copy.reload().status == 401


def test_a_disagreement_shows_both_reasons_and_past_labels_can_be_found_and_changed(database, visitor):
    stored = store_judged(database, [recent(number < 2, reasoning="The date is right.") for number in range(5)])
    keys = dict(zip((each.trace_id for each in stored), "21110", strict=True))
    page = start(visitor(), "Ana")
    for _ in stored:
        page.keyboard.type("nNo tool gave it.\n" if subject(page) == stored[1].trace_id else "")
        press(page, keys[subject(page)])
    page.get_by_role("link", name="Agreement").click()
    expect(page.locator(".headline")).to_have_text("0.50")
    expect(page.get_by_text("95% interval")).to_be_visible()
    expect(page.get_by_text("Percentages and kappa are weighted")).to_be_visible()
    expect(page.locator(".matrix tbody strong")).to_have_text(["50.0%", "25.0%", "0.0%", "25.0%"])
    expect(page.locator("article .prose")).to_have_text(["No tool gave it.", "The date is right."])

    page = start(visitor(), " ana ")
    page.get_by_role("link", name="Past labels").click()
    expect(page.locator(".past-labels li")).to_have_count(5)
    page.locator("select[name=label]").select_option(label="can\u2019t tell")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(".past-labels li")).to_have_count(1)
    page.get_by_role("link", name="Change my label").click()
    page.wait_for_load_state()
    press(page, "1")
    expect(page.get_by_text("No label matches")).to_be_visible()
    page.get_by_role("link", name="Agreement").click()
    expect(page.locator(".headline")).to_have_text("0.55")
