import json
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.masking import read_cases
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
    assert re.sub(
        rf"\[{kind}:[0-9a-f]{{8}}( ending \d{{4}})?\]", "X", json.loads(in_json)["text"]
    ) == "line\n" + template.format("X")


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


def test_every_tuned_case_is_right_alone_and_inside_json():
    wrong = []
    for case in read_cases("tuned"):
        masked, nested = mask(case.text), mask(json.dumps({"a": json.dumps([case.text])}))
        if case.is_wrong(masked) or mask(masked) != masked or json.loads(json.loads(nested)["a"]) != [masked]:
            wrong.append((case.text, masked, nested))
    assert wrong == []


def test_a_card_keeps_its_last_four_digits():
    assert re.fullmatch(r"\[card:\w{8} ending 4444\]", mask("5555 5555 5555 4444"))


def test_an_encoded_address_gets_the_placeholder_of_the_plain_one():
    assert mask("?to=ann%2Bshop%40example.com") == "?to=" + mask("ann+shop@example.com")


def test_a_credential_is_also_masked_where_it_is_repeated_without_its_name():
    call = ToolCall("sign_in", '{"password": "hunter22", "secret": "sunshine"}', '{"tried": "hunter22"}', False)
    masked = Masker(Privacy(), b"key").transcript(Transcript("Try hunter22.", "Enjoy the sunshine", steps=(call,)))
    placeholder = json.loads(masked.tool_calls[0].arguments)["password"]
    assert (masked.request, masked.answer) == (f"Try {placeholder}.", "Enjoy the sunshine")
    assert json.loads(masked.tool_calls[0].result) == {"tried": placeholder}


def test_allowed_values_stay():
    allowing = Masker(Privacy(allow=["*@Shop.example", "4242424242424242"]), b"key").text
    kept = "Write to Help@shop.example about 4242 4242 4242 4242, "
    assert allowing(kept + "not a@shop.example.org") == kept + mask("not a@shop.example.org")


def test_a_users_pattern_may_take_in_the_json_around_its_value():
    masker = Masker(Privacy(mask=False, patterns={"account": r'"account": "?(?P<secret>\d+)'}), b"key")
    masked = masker.text(json.dumps([{"account": "123"}, {"account": 456, "total": 123}]))
    assert json.loads(re.sub(r":\w{8}", "", masked)) == [
        {"account": "[account]"},
        {"account": "[account] (a number)", "total": 123},
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        ["app", "--password", "marzipan", "--port", "80"],
        ["app", "--api-key=marzipan"],
        ["/usr/bin/curl", "-s", "-u", "ann:marzipan"],
        ["mysql", "-h", "db", "-pmarzipan"],
        ["sh", "-c", "DB_PASS=marzipan app"],
    ],
)
def test_a_password_on_the_command_line_is_masked_in_the_resource(arguments):
    resource = {"process.command_args": arguments, "process.command_line": " ".join(arguments), "session.id": RANDOM}
    masked = Masker(Privacy(), b"key").trace(Trace("t", 1, JudgedSpan("a1", 1, 2, resource), Transcript()))
    assert re.sub(r"\[credential:\w{8}\]", "marzipan", repr(masked.span.resource)) == repr(resource)
    assert "marzipan" not in repr(masked)


PIECES = [
    *("é", "\u201c", "😀", "\n", "\\", '"', "'", " ", "/", "{", "]", ",", ":", "1", "u00e9", "ann@example.com"),
    *("4111111111111111", "password=", "token: ", "Bearer ", "://a:b@", "--password", f"sk-{RANDOM}", "<secret>", "</"),
    *("Cookie: a=", "-----BEGIN PRIVATE KEY-----", "curl -u a:", "password", "name", "value", "DB_PASS"),
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
NUMBERS = st.sampled_from([4111111111111111, -4111111111111111, 4111111111111111.0, 1e-7, 0, 123456])
DOCUMENTS = st.recursive(
    TEXTS | NUMBERS | st.none() | st.booleans(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
    max_leaves=8,
)


def shape(text):
    return re.sub(r'"(?:[^"\\]|\\.)*"|-?\d[\d.e+-]*', "x", text)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(DOCUMENTS, st.booleans(), st.sampled_from([None, 1]), st.sampled_from([{}, {"own": r'\d{2}|e":'}]))
def test_valid_json_stays_valid_at_every_depth(document, ensure_ascii, indent, patterns):
    masker = Masker(Privacy(patterns=patterns), b"key")
    inner = json.dumps([document], ensure_ascii=ensure_ascii, indent=indent)
    masked = masker.text(inner)
    json.loads(masked)
    assert shape(masked) == shape(inner)
    assert "ann@example.com" not in masked
    assert masker.text(f"Here:\n```json\n{inner}\n```") == f"Here:\n```json\n{masked}\n```"
    assert json.loads(masker.text(json.dumps([inner], ensure_ascii=ensure_ascii))) == [masked]


HOSTILE = [
    *(
        "a",
        "a@",
        "a.",
        "@a.",
        "4",
        "4111 ",
        "://a:",
        "eyJ",
        "sk-",
        "Bearer ",
        "\\n",
        "\\",
        "%40",
        "a%2B",
        "curl -",
        "[1",
    ),
    *(
        "password=",
        "password:(",
        "a,password\n",
        "into t (pin) values (",
        "password: a b ",
        'token="',
        "key ",
        "key={",
        "<token>",
        "pass",
        "cookie:",
        '{"a":',
        '["',
        '["-p",',
    ),
]


@pytest.mark.parametrize("unit", HOSTILE)
def test_time_is_linear_on_repetitive_text(unit):
    def cpu_seconds(size):
        started = time.thread_time()
        assert "mia@" not in mask(unit * (size // len(unit)) + " mia@example.com")
        return time.thread_time() - started

    # Eight times the text would take 64 times as long if time were quadratic.
    assert cpu_seconds(64_000) < 24 * cpu_seconds(8_000) + 0.02
