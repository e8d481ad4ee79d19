import asyncio

import pytest

import tracejudge
from tests.support import evals
from tests.support.evals import by_the_answer, rows_of
from tests.support.programs import free_port
from tests.support.replay import reply, shown
from tracejudge.demo.simulated_provider import Answer
from worker.judging import retry
from worker.providers import endpoint

workspace = evals.workspace


def gate(workspace, *answers, **options):
    return tracejudge.gate(rows_of(*answers), "task_success", config=workspace.config, **options)


def test_only_doubted_items_reach_the_strong_tier(workspace):
    result = gate(workspace, "right", "wrong", "maybe wrong")
    assert [(said.tier, said.label) for said in result.judgments.values()] == [
        ("cheap", "pass"),
        ("cheap", "fail"),
        ("strong", "fail"),
    ]
    assert [shown(call)["answer"] for call in workspace.provider.calls if call.model == "strong"] == ["maybe wrong"]


def test_text_is_masked_before_a_judge_sees_it(workspace):
    workspace.provider.respond = lambda call: reply("tie")
    pair = {"input": "Mail ann@example.com", "output_a": "Sent to bo@example.com", "output_b": "To cy@example.com"}
    tracejudge.compare([pair], config=workspace.config)
    assert [(call.user.count("[email:"), "@" in call.user) for call in workspace.provider.calls] == [(3, False)] * 2


def test_a_busy_judge_is_waited_for(workspace):
    refusals = [Answer("Slow down.", status=429, headers={"retry-after": "0.05"}), Answer("Oops.", status=500)]
    workspace.provider.respond = lambda call: refusals.pop() if refusals else by_the_answer(call)
    assert gate(workspace, "right", "also right").pass_rate == 1


def test_a_slow_judge_is_not_taken_for_an_absent_one(workspace, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_ANSWER_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(endpoint, "MAX_WAIT_SECONDS", 0.05)
    workspace.configure(concurrency=1)
    workspace.provider.respond = lambda call: Answer(reply("tie").content, delay=0.3)
    assert tracejudge.compare([{"input": "q", "output_a": "one", "output_b": "other"}], config=workspace.config).passed


def test_a_strong_tier_that_stays_down_gives_an_error_and_no_pass_rate(workspace, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_ANSWER_TIMEOUT_SECONDS", 0)
    cheap, strong = workspace.provider.judge("openai", "cheap"), workspace.provider.judge("openai", "strong")
    away = strong | {"base_url": f"http://127.0.0.1:{free_port()}/v1"}
    workspace.configure(sections={"judges": {"cheap": cheap, "strong": away}})
    with pytest.raises(tracejudge.UserError, match=r"The judge strong .* of 2 items, with no result"):
        gate(workspace, "right", "maybe wrong")


def test_a_bad_key_stops_the_run_at_once(workspace):
    workspace.configure(
        sections={"judges": {"cheap": workspace.provider.judge("openai", "cheap", api_key="not-the-key")}}
    )
    with pytest.raises(tracejudge.UserError, match="401") as raised:
        gate(workspace, "right")
    assert "not-the-key" not in str(raised.value)


def test_with_no_judge_it_says_what_to_set(workspace):
    workspace.config.write_text("")
    with pytest.raises(tracejudge.UserError, match="ANTHROPIC_API_KEY"):
        gate(workspace, "right")


def test_it_can_be_called_from_a_running_event_loop(workspace):
    async def in_a_notebook():
        return gate(workspace, "right")

    assert asyncio.run(in_a_notebook()).pass_rate == 1
