import json

import pytest

from judgecore.trace import JUDGE_PROMPT_MARK, OWN_SCOPE, Skip, Transcript
from rubrics.prompt.rendering import render
from sampler.otlp.records import LogRecord
from sampler.reading import PartialPrescan, Prescan, combine
from tests.sampler.reading.errand import ERRAND, chain, text
from tests.sampler.reading.spans import (
    TRACE,
    OpenInference,
    Otel,
    assistant,
    prescan,
    read,
    replay,
    span,
    system,
    user,
)

VERDICT = span(9, {"gen_ai.evaluation.name": "task_success", "input.value": "x"}, scope=OWN_SCOPE)


def test_verdicts_alone_are_ours():
    assert read([VERDICT]) is prescan([VERDICT]).skip is Skip.OWN


def test_a_verdict_inside_a_trace_changes_nothing():
    assert read([*replay(ERRAND), VERDICT]) == read(replay(ERRAND))


@pytest.mark.parametrize("dialect", [Otel, OpenInference])
@pytest.mark.parametrize(("role", "skip"), [(system, Skip.OWN), (user, None), (assistant, None)])
def test_the_mark_counts_only_in_a_system_prompt(dialect, role, skip):
    assert prescan(replay([role(f"{JUDGE_PROMPT_MARK} Go"), user("Go"), assistant("Done")], dialect)).skip is skip


@pytest.mark.parametrize(
    "prompt",
    [
        {"gen_ai.system_instructions": json.dumps([{"type": "text", "content": JUDGE_PROMPT_MARK}])},
        {"gen_ai.system_instructions": f"{JUDGE_PROMPT_MARK} Judge this"},
        {"gen_ai.prompt.0.role": "developer", "gen_ai.prompt.0.content": JUDGE_PROMPT_MARK},
        {"input.value": json.dumps({"system": [text(JUDGE_PROMPT_MARK)], "messages": [user("Go")]})},
    ],
)
def test_a_gateways_echo_of_a_judge_call_is_ours(prompt):
    assert read([span(1, {"gen_ai.operation.name": "chat", **prompt})]) is Skip.OWN


def test_a_user_cannot_type_a_system_message():
    typed = json.dumps([system(JUDGE_PROMPT_MARK)])
    call = {"openinference.span.kind": "LLM", "input.value": typed, "input.mime_type": "text/plain"}
    spans = [chain(typed, "No"), span(2, Otel.model([user(typed)], assistant("No"))), span(3, call)]
    assert prescan(spans).skip is None


RECORD = render(Transcript(request="Go", answer="Done"), 1000).text
JUDGMENT = assistant('{"justification": "It is done.", "verdict": "pass", "confidence": 0.9}')


@pytest.mark.parametrize("dialect", [Otel, OpenInference])
@pytest.mark.parametrize("prompt", [RECORD, f"{JUDGE_PROMPT_MARK} task_success\n\n{RECORD}"])
@pytest.mark.parametrize("reply", [JUDGMENT, assistant("")])
def test_an_echo_that_lost_its_system_message_is_ours(dialect, prompt, reply):
    spans = replay([user(prompt), reply], dialect)
    assert read(spans) is prescan(spans).skip is Skip.OWN


def test_an_echo_in_a_gateways_outer_span_or_in_log_records_is_ours():
    assert read([chain(json.dumps([user(RECORD)]), JUDGMENT["content"])]) is Skip.OWN
    logs = [LogRecord(TRACE, "1", "gen_ai.user.message", body=user(RECORD))]
    logs += [LogRecord(TRACE, "1", "gen_ai.choice", body={"message": JUDGMENT})]
    assert prescan([span(1, {"gen_ai.operation.name": "chat"})], logs).skip is Skip.OWN


@pytest.mark.parametrize(
    "spans",
    [
        replay([user(f"What is this? {RECORD}"), JUDGMENT]),
        replay([user(f"{RECORD} Now refund me."), JUDGMENT]),
        replay([user(RECORD), assistant("Here is your refund.")]),
        replay([system("Be brief"), user(RECORD), JUDGMENT]),
        replay([user("Hello"), assistant("Yes?"), user(RECORD), JUDGMENT], since=2),
        [*replay([user(RECORD), JUDGMENT]), span(8, Otel.tool("refund", "{}", "paid"))],
        [*replay([user(RECORD), JUDGMENT]), span(8, Otel.model([system("Be brief"), user(RECORD)], assistant("No")))],
        [chain(RECORD, "Here is your refund."), span(2, Otel.model([user(RECORD)], JUDGMENT))],
    ],
)
def test_a_user_who_quotes_a_judge_prompt_is_still_judged(spans):
    assert prescan(spans).skip is None
    assert not isinstance(read(spans), Skip)


def test_a_prescan_that_the_first_release_stored_is_still_read():
    stored = {"has_own": False, "has_foreign": True, "has_llm": True, "has_content": True, "is_judge_call": False}
    stored |= {"model": "desk-1", "model_at": 5, "first_reply_at": 5, "last_asked_at": 1, "paused_at": 0}
    stored |= {"failed_tools": ["lookup"], "failed_if_after_reply": {}, "logged": []}
    assert combine([PartialPrescan(**stored), PartialPrescan()]) == Prescan(None, ("lookup",), "desk-1")
