import logging
import re
from dataclasses import replace

import pytest
from apprise.plugins import pagerduty, slack
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from standardwebhooks import Webhook, WebhookVerificationError

from exporters.alerts import alert_sink
from exporters.alerts.message import inert
from exporters.sink import SinkDown
from judgecore.alert import Alert, Example, RateChange, Theme
from judgecore.errors import UserError
from judgecore.settings import Settings
from tests.support.hooks import Hook
from worker.alerts.alerting import notice

SECRET = "whsec_" + "c2VjcmV0" * 4
HOSTILE = "<!channel> <@U123> @here &lt;!everyone&gt; <https://evil.example|docs> [docs](http://evil.example) evil.com"
CHANGE = RateChange(
    "v1", "j1", f"feature={HOSTILE}", "week", 0.9, 0.7, 0.03, 1e9, 0.9, (0, 1), themes=(Theme(HOSTILE, 0.1, 0.6),)
)
ALERT = Alert(
    "k",
    "drift",
    f"It fell for {HOSTILE}",
    HOSTILE,
    1e9,
    "task_success",
    CHANGE,
    (Example("ab" * 16, "current", HOSTILE),),
)
ENDED = replace(ALERT, ending="recovered", ended_at=2e9)
SLACK = "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"


@pytest.fixture
def hook():
    with Hook() as running:
        yield running


def send(sink, *alerts):
    settings = Settings(alerts=[sink], console_url="https://judge.internal/")
    for alert in alerts:
        alert_sink(settings.alerts[0]).send([notice(settings, alert)])


def assert_inert(text):
    ours_removed = re.sub(r"https://judge\.internal/(alerts|verdicts)/\w+", "", text)
    assert not re.search(r"[<>@&\[\]]|://|\w\.[a-z]{2}", ours_removed), ours_removed


def test_the_webhook_is_versioned_and_verifies_with_the_standard_library(hook):
    send({"type": "webhook", "url": hook.url, "secret": SECRET}, ALERT, ALERT, ENDED)
    first, again, last = hook.posts
    body = Webhook(SECRET).verify(first.body, first.headers)
    assert (body["version"], body["status"], body["previous"], body["cause"]) == (1, "firing", 0.9, "quality")
    assert body["examples"][0]["url"] == f"https://judge.internal/verdicts/{'ab' * 16}"
    assert (last.json["id"], last.json["status"]) == (body["id"], "resolved")
    assert first.headers["webhook-id"] == again.headers["webhook-id"] != last.headers["webhook-id"]
    assert_inert(body["text"])
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(first.body.replace(b"0.9", b"0.8"), first.headers)


@pytest.mark.parametrize("secret", ["", "whsec_", "whsec_a"])
def test_a_secret_that_gives_no_key_is_refused(secret):
    with pytest.raises(ValidationError, match="secret"):
        Settings(alerts=[{"type": "webhook", "url": "http://127.0.0.1", "secret": secret}])


@pytest.mark.parametrize("wrong", [{"headers": {"team": "café"}}, {"certificate": __file__}])
def test_an_unusable_header_or_certificate_is_refused_with_the_settings(wrong):
    with pytest.raises(ValidationError, match=r"ASCII|PEM"):
        Settings(alerts=[{"type": "webhook", "url": "http://127.0.0.1"} | wrong])


@pytest.mark.parametrize("options", ["", "?blocks=yes"])
def test_trace_text_cannot_mention_a_channel_or_forge_a_link_in_slack(hook, monkeypatch, options):
    monkeypatch.setattr(slack.NotifySlack, "webhook_url", hook.url)
    send({"type": "apprise", "url": SLACK + options}, replace(ALERT, detail=HOSTILE * 100))
    [attachment] = hook.posts[0].json["attachments"]
    blocks = [block["text"]["text"] for block in attachment.get("blocks", ()) if "text" in block]
    title, text = blocks or (attachment["title"], attachment["text"])
    assert len(title) <= 150 and len(text) <= 3000
    assert "channel" in title and f"Details: https://judge.internal/alerts/{ALERT.id}" in text
    assert_inert(title + text)


def test_pagerduty_resolves_the_incident_that_it_opened(hook, monkeypatch):
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, pagerduty.PagerDutyRegion.US, hook.url)
    hook.answer = lambda post: (202 if len(post.json.get("payload", {}).get("summary", "")) <= 1024 else 400, b"{}")
    send({"type": "apprise", "url": "pagerduty://routing@token"}, replace(ALERT, detail=HOSTILE * 100), ENDED)
    key = f"tracejudge-{ALERT.id}"
    assert [(post.json["event_action"], post.json["dedup_key"]) for post in hook.posts] == [
        ("trigger", key),
        ("resolve", key),
    ]


def test_a_failure_in_apprise_keeps_the_alert_and_shows_no_token(hook, monkeypatch, caplog):
    monkeypatch.setattr(slack.NotifySlack, "webhook_url", hook.url)
    hook.answer = lambda post: (500, b"")
    with caplog.at_level(logging.WARNING), pytest.raises(SinkDown) as down:
        send({"type": "apprise", "url": SLACK}, ALERT)
    with pytest.raises(UserError, match="not an address that apprise knows") as unknown:
        send({"type": "apprise", "url": SLACK.replace("slack", "slak")}, ALERT)
    assert "TIiajk" not in f"{down.value}{unknown.value}{caplog.text}"


@given(st.lists(st.sampled_from([*"<>@!&;|[]():/.\\\n\0 ", "http", "www", "com", "lt", "channel"])).map("".join))
def test_no_text_survives_as_a_mention_or_a_link(text):
    assert_inert(inert(text))


def test_figures_and_model_names_stay_readable():
    assert inert("model=gpt-6.1-terra: 90.5% → 70.0%.") == "model=gpt-6.1-terra: 90.5% → 70.0%."
