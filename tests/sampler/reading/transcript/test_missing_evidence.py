import json
import time
from contextlib import closing
from dataclasses import replace

import pytest

from judgecore.settings import Settings
from judgecore.settings.reading import ReadingSettings
from judgecore.store.database import Database
from judgecore.store.ingest import unread_keys
from judgecore.trace import Skip
from sampler.decide.decider import Decider
from sampler.otlp.records import Event
from sampler.reading.spans.unknown_keys import no_content_explanation
from tests.sampler.reading import provider_replies as replies
from tests.sampler.reading.errand import ERRAND, chain
from tests.sampler.reading.provider_replies import ANSWER
from tests.sampler.reading.spans import OpenInference, Otel, assistant, prescan, read, replay, span, user
from tracejudge.files.trace_files import TraceFileLoader

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps([user("Go")])}


def replying(reply, **more):
    return [span(1, CHAT | {"output.value": json.dumps(reply)} | more)]


def long_chat():
    """An SDK that keeps the first 128 attributes loses the reply and the last questions."""
    prompt = [say(f"Turn {turn}") for turn in range(40) for say in (user, assistant)]
    attributes = list(OpenInference.model([*prompt, user("Go")], assistant(ANSWER)).items())
    return span(2, dict(attributes[:128]), dropped_attributes=len(attributes) - 128)


@pytest.mark.parametrize(
    "spans",
    [
        [span(1, {}), long_chat()],
        [span(1, OpenInference.agent() | {"output.value": ANSWER}), long_chat()],
        [span(1, CHAT, dropped_attributes=3)],
        [
            span(
                1,
                {"gen_ai.operation.name": "chat"},
                events=[Event("gen_ai.user.message", 0, user("Go"))],
                dropped_events=1,
            )
        ],
    ],
)
def test_what_an_sdk_dropped_gets_no_score_and_its_limit_is_named(spans):
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in read(spans).flaw


def test_dropped_attributes_do_not_matter_where_request_and_answer_are_whole():
    trace = read([chain("Go", ANSWER), long_chat()])
    assert (trace.flaw, trace.transcript.request, trace.transcript.answer) == (None, "Go", ANSWER)
    assert read([replace(one, dropped_attributes=9) for one in replay(ERRAND, OpenInference)]).flaw is None


@pytest.mark.parametrize(
    "reply",
    [
        replies.chat("audio"),
        {"type": "ai", "content": "", "additional_kwargs": {"audio": {"transcript": ANSWER}}},
        assistant([{"type": "output_audio", "transcript": ANSWER}]),
        {"output_transcription": {"text": ANSWER}},
    ],
)
def test_a_spoken_replys_transcript_is_the_answer(reply):
    trace = read(replying(reply))
    assert (trace.flaw, trace.transcript.answer) == (None, ANSWER)


@pytest.mark.parametrize(
    "spans",
    [
        replying(assistant(None) | {"audio": {"id": "a1", "data": "AAAA"}}),
        replying(assistant(None) | {"images": [{"type": "image_url"}]}),
        replying(replies.responses("image")),
        replying(replies.gemini("image")),
        replying(assistant(""), **{"gen_ai.output.type": "speech"}),
        replying(assistant(""), **{"llm.invocation_parameters": '{"modalities": ["text", "audio"]}'}),
    ],
)
def test_a_reply_with_no_text_gets_no_score(spans):
    assert read(spans).flaw.startswith("not_recorded: the reply was speech, an image")


@pytest.mark.parametrize("spans", [[span(1, CHAT)], [chain("Go", "null")], [chain("Go", "{}")]])
def test_a_reply_that_no_span_holds_gets_no_score(spans):
    assert read(spans).flaw.startswith("not_recorded: the trace holds the request")


@pytest.mark.parametrize(
    ("written", "reasoning", "finish", "is_judged"),
    [(70, 0, "stop", False), (2, 0, "stop", True), (70, 70, "stop", True), (70, 0, "length", True)],
)
def test_a_reply_with_no_parts_is_empty_only_if_its_tokens_agree(written, reasoning, finish, is_judged):
    reply = {"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [], "finish_reason": finish}])}
    usage = {"gen_ai.usage.output_tokens": written, "gen_ai.usage.reasoning.output_tokens": reasoning}
    assert (read([span(1, CHAT | reply | usage)]).flaw is None) == is_judged


def test_an_answer_that_may_have_followed_the_last_tool_gets_no_score():
    _, *steps = replay(ERRAND[:-1])
    assert read([chain("Go", "<generator object reply at 0x7f00>"), *steps]).flaw.startswith("not_recorded: ")


@pytest.mark.parametrize(
    "spans",
    [
        [chain("Go", "")],
        [chain("Go", '{"text": "", "files": []}')],
        replying(assistant("")),
        replying(assistant([{"type": "thinking", "thinking": "Hm"}])),
        replay([user("Go"), assistant("")], Otel),
        replay([user("Go"), assistant("")], OpenInference),
        [span(1, CHAT, is_error=True)],
    ],
)
def test_an_answer_that_the_trace_shows_to_be_empty_is_judged(spans):
    trace = read(spans)
    assert (trace.flaw, trace.transcript.answer) == (None, "")


def test_a_services_own_top_span_shows_that_its_run_is_over():
    root, *rest = replay(ERRAND[:-1])
    elsewhere = replace(root, parent_id="f" * 16)
    assert read([elsewhere, *rest]).flaw.startswith("unfinished: ")
    assert read([replace(elsewhere, flags=0x300), *rest]).flaw is None


IN_HOUSE = {"gen_ai.operation.name": "chat", "shop.question": "Open?", "shop.said": ANSWER, "shop.branch": "north"}


def test_unknown_keys_that_hold_text_are_named():
    spans = [span(1, IN_HOUSE), span(2, {"db.query.text": "SELECT a FROM b WHERE c"})]
    keys = prescan(spans).unread_keys
    assert (read(spans), keys) == (Skip.NO_CONTENT, ("shop.question", "shop.said"))
    assert "reading.input_keys" in no_content_explanation(keys)
    assert "capture" not in no_content_explanation(keys)
    assert read(spans, reading=ReadingSettings(input_keys=keys[:1], output_keys=keys[1:])).transcript.answer == ANSWER


def test_an_unknown_key_that_may_hold_the_missing_reply_is_named():
    assert "shop.said. List" in read([span(1, CHAT | {"shop.said": ANSWER})]).flaw


def test_spans_with_no_text_still_get_advice_about_capture():
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.tool.description": "Looks an order up for a customer."}
    assert "capture" in no_content_explanation(prescan([span(1, attributes)]).unread_keys)


def test_the_latest_unknown_keys_are_kept(database):
    with database.write() as connection:
        unread_keys.note(connection, [f"old.{letter}" for letter in "abcdefghijkl"], 100)
        unread_keys.note(connection, ["shop.said"], 200)
        assert unread_keys.seen_since(connection, 150) == ["shop.said"]
        assert len(unread_keys.seen_since(connection, 0)) == 12


def test_inspect_and_doctor_name_the_unknown_keys(cli):
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in IN_HOUSE.items()]
    recorded = {"traceId": "ab" * 16, "spanId": "cd" * 8, "attributes": attributes}
    (cli.folder / "trace.json").write_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [recorded]}]}]}))
    settings = Settings(database=f"sqlite:///{cli.folder}/tracejudge.db")
    with closing(Database.open(settings)) as database:
        loader = TraceFileLoader(database, settings)
        loader.load([cli.folder / "trace.json"])
        Decider(database, settings, {}).decide_now(loader.trace_ids, time.time())
    for printed in (cli.run("inspect", "trace.json"), cli.run("doctor", status=1)):
        said = " ".join(printed.stdout.split())
        assert "shop.question, shop.said" in said
        assert "`reading.output_keys`" in said
