import json

import pytest

from judgecore.trace import JUDGE_PROMPT_MARK, OWN_SCOPE, Skip
from tests.sampler.reading.errand import ERRAND, chain, text
from tests.sampler.reading.spans import (
    OpenInference,
    Otel,
    assistant,
    outlook,
    read,
    replay,
    span,
    system,
    user,
)

VERDICT = span(9, {"gen_ai.evaluation.name": "task_success", "input.value": "x"}, scope=OWN_SCOPE)


def test_verdicts_alone_are_ours():
    assert read([VERDICT]) is outlook([VERDICT]).skip is Skip.OWN


def test_a_verdict_inside_a_trace_changes_nothing():
    assert read([*replay(ERRAND), VERDICT]) == read(replay(ERRAND))


@pytest.mark.parametrize("dialect", [Otel, OpenInference])
@pytest.mark.parametrize(("role", "skip"), [(system, Skip.OWN), (user, None), (assistant, None)])
def test_the_mark_counts_only_in_a_system_prompt(dialect, role, skip):
    assert outlook(replay([role(f"{JUDGE_PROMPT_MARK} Go"), user("Go"), assistant("Done")], dialect)).skip is skip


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
    assert outlook(spans).skip is None
