import json
import re

import pytest

from judgecore.masking import Masker
from judgecore.settings.privacy import Privacy
from judgecore.trace import JudgedSpan, Message, ToolCall, Trace, Transcript

mask = Masker(Privacy(), b"key").text
# Put together here, so that no scanner takes this file for a leak.
RANDOM = "a1B2c3D4" * 4


@pytest.mark.parametrize(
    ("template", "secret", "kind"),
    [
        ("write to {}.", "mia.li+shop@mail.example.com", "email"),
        ("请联系{}谢谢", "josé@example.es", "email"),
        ("my card is {}, thanks", "4111 1111 1111 1111", "card"),
        ("card {} 123", "5555-5555-5555-4444", "card"),
        ("exp 12/2027 {}", "4111 1111 1111 1111", "card"),
        ('{{"password": "{}", "n": 1}}', "it's-my-s3cret", "credential"),
        ('{{"password": "{}", "n": 1}}', "\\u00e4Hunter22", "credential"),
        ("password   = {}", "hunter22x", "credential"),
        ("pay with {}", "378282246310005", "card"),
        ("use {} please", f"sk-ant-api03-{RANDOM}", "credential"),
        ("{}", f"ghp_{RANDOM}", "credential"),
        ("id {}", "AKIA" + "ABCDEFGH12345678", "credential"),
        ("jwt {}", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}", "credential"),
        ("Authorization: Bearer {}", RANDOM, "credential"),
        ("Authorization: Basic {}", "dXNlcjpwYXNzd29yZA==", "credential"),
        ("postgresql://app:{}@db/shop", "s3cret!", "credential"),
        ('{{"password": "{}", "n": 1}}', "correct horse", "credential"),
        ("AWS_SECRET_ACCESS_KEY={}", f"{RANDOM}/+x", "credential"),
        ("https://example.com/?token={}&page=2", RANDOM, "credential"),
        ("{}", f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM}\n{RANDOM}\n-----END RSA PRIVATE KEY-----", "credential"),
    ],
)
def test_a_secret_is_replaced_and_the_text_around_it_kept(template, secret, kind):
    masked = mask(template.format(secret))
    assert re.sub(rf"\[{kind}:[0-9a-f]{{8}}( ending \d{{4}})?\]", "X", masked) == template.format("X")
    assert mask(masked) == masked
    in_json = mask(json.dumps({"text": "line\n" + template.format(secret)}, ensure_ascii=False))
    assert re.sub(rf"\[{kind}:[0-9a-f]{{8}}( ending \d{{4}})?\]", "X", json.loads(in_json)["text"]) == "line\n" + template.format("X")


@pytest.mark.parametrize(
    "text",
    [
        "order 4111111111111112 at 1767225600000000000",
        "pi is 3.4111111111111111",
        "credit_card_4421486 pays for HAT170",
        "Use Bearer authentication with a task-specific-configuration-file",
        '{"password": null, "max_tokens": 4096, "next_token": "page2"}',
        "install left-pad@1.3.0 and ping @support",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


def test_a_value_keeps_its_placeholder_within_a_deployment_only():
    assert mask("Mia@Example.com") == mask("mia@example.com") != mask("lee@example.com")
    assert mask("4111-1111-1111-1111") == mask("4111111111111111")
    assert mask("mia@example.com") != Masker(Privacy(), b"other").text("mia@example.com")


def test_users_add_patterns():
    masker = Masker(Privacy(patterns={"ssn": r"\d{3}-\d\d-\d{4}"}), b"key")
    assert re.fullmatch(r"is \[ssn:\w{8}\]", masker.text("is 078-05-1120"))


def test_every_text_of_a_trace_is_masked():
    secret = "mia@example.com"
    steps = (ToolCall(secret, secret, secret, False), Message("user", secret))
    transcript = Transcript(secret, secret, secret, (Message("user", secret),), steps, (secret,), secret, secret)
    span = JudgedSpan("a1", 1, 2, {"args": [secret], "db.password": "hunter2", "raw": b"\xff"})
    masked = Masker(Privacy(), b"key").trace(Trace("t", 1, span, transcript, None, secret, secret))
    assert secret not in repr(masked)
    assert "hunter2" not in repr(masked)
    assert masked.transcript.tool_calls[0].result == mask(secret)


@pytest.mark.timeout(30)
@pytest.mark.parametrize("unit", ["a", "a@", "a.", "@a.", "4", "://a:", "eyJ", "sk-", "password=", "Bearer ", "\\n"])
def test_repetitive_text_does_not_stall_it(unit):
    text = unit * (300_000 // len(unit)) + " mia@example.com"
    assert "mia@" not in mask(text)
