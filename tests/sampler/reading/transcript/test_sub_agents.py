import gzip
import json
from dataclasses import replace

import pytest

from judgecore.trace import Message, ToolCall
from rubrics.prompt.rendering import render
from sampler.otlp.records import TraceRequest, spans_in
from tests.sampler.reading.errand import chain
from tests.sampler.reading.spans import (
    OpenInference,
    Otel,
    assistant,
    by_trace,
    calls,
    read,
    returns,
    span,
    system,
    user,
)
from tests.sampler.reading.support_team import outline

BOSS = [system("Lead."), user("Refund it"), calls("1", "ask", '{"task": "Pay back"}'), returns("1", "Paid")]
CLERK = [system("Pay."), user("Pay back"), calls("2", "refund"), returns("2", "ok")]


def agent(name):
    return Otel.agent() | {"gen_ai.agent.name": name}


def turns(shared_data, name):
    request = TraceRequest.FromString(gzip.decompress((shared_data / "conversations" / f"{name}.pb.gz").read_bytes()))
    return [read(spans).transcript for spans in by_trace(spans_in(request)).values()]


def test_a_recorded_sub_agents_refund_is_inside_the_call_that_asked_for_it(shared_data):
    _, policy, refund, _ = turns(shared_data, "langgraph_sub_agent")
    assert outline(refund) == ["support: refund_specialist", "  refunds: get_order", "  refunds: issue_refund"]
    support, refunds = refund.agents
    assert support.system.startswith("You are ShopCo") and refunds.system.startswith("REFUND-SPECIALIST")
    assert [tool.name for tool in refunds.tools] == ["get_order", "issue_refund"]
    shown = render(refund, 50_000).text
    assert shown.index("MUST be used for legal threats") < shown.index('{"refunded"') < shown.index("Refund issued")
    assert render(policy, 50_000).text.count(policy.retrieved[0]) == 1


def test_after_a_recorded_handoff_each_agent_has_its_own_instructions(shared_data):
    lookup, _, refund, _ = turns(shared_data, "openai_agents_handoff")
    assert outline(refund) == ["support: handoff to refunds", "refunds: get_order", "refunds: issue_refund"]
    assert [(one.name, one.system[:7]) for one in refund.agents] == [("support", "You are"), ("refunds", "REFUND-")]
    assert (refund.answered_by, lookup.answered_by, outline(lookup)) == ("refunds", "", [": lookup_customer"])


def test_turns_whose_history_the_provider_keeps_are_read_alone(shared_data):
    read_turns = turns(shared_data, "openai_previous_response")
    assert [(turn.history, turn.steps, turn.other_agents) for turn in read_turns] == [((), (), ())] * 3
    assert (read_turns[-1].request, read_turns[-1].answer) == ("Thanks!", "You're welcome!")


def test_a_sub_agent_is_found_where_only_model_calls_are_traced():
    prompts = [(BOSS[:2], BOSS[2]), (CLERK[:2], CLERK[2]), (CLERK, assistant("Paid")), (BOSS, assistant("Done"))]
    transcript = read([span(1, {}), *(span(n, Otel.model(*call)) for n, call in enumerate(prompts, 2))]).transcript
    assert transcript.steps == (
        ToolCall("ask", '{"task": "Pay back"}', "Paid", False, "agent"),
        ToolCall("refund", "{}", "ok", False, "ask", depth=1),
    )
    assert [one.system for one in transcript.agents] == ["Lead.", "Pay."]


def test_a_later_stage_that_repeats_an_argument_is_no_sub_agent():
    prompts = [(BOSS[:2], BOSS[2]), (BOSS, assistant("Found")), (CLERK[:2], assistant("Done"))]
    transcript = read([span(1, {}), *(span(n, Otel.model(*call)) for n, call in enumerate(prompts, 2))]).transcript
    assert (transcript.answer, {step.depth for step in transcript.steps}) == ("Done", {0})


def test_parallel_agents_recorded_beside_their_tools_each_find_their_own():
    spans = [chain("Go", "Done")]
    for number, name, agent_end, tool_end in ((2, "east", 50, 70), (5, "west", 55, 60)):
        spans += [
            span(number, Otel.tool(f"ask_{name}", "{}", "fine"), start=10 + number, end=tool_end),
            span(number + 1, agent(name), start=20, end=agent_end),
            # Local models number their calls from zero in every conversation.
            span(number + 2, Otel.tool("search", "{}", name, "call_0"), parent=number + 1, start=30, end=40),
        ]
    transcript = read(spans).transcript
    assert outline(transcript) == ["agent: ask_east", "  east: search", "agent: ask_west", "  west: search"]
    assert [call.result for call in transcript.tool_calls[1::2]] == ["east", "west"]


def test_an_agent_that_is_called_twice_is_described_once_and_its_reply_is_not_repeated():
    spans = [span(1, agent("lead")), span(2, Otel.model(BOSS[:2], assistant("Done")), start=900)]
    for number in (3, 6):
        spans += [
            span(number, Otel.tool("ask", "Pay back", "Paid in full")),
            span(number + 1, agent("clerk"), parent=number),
            span(number + 2, Otel.model(CLERK[:2], assistant("Paid in full")), parent=number + 1),
        ]
    transcript = read(spans).transcript
    assert outline(transcript) == ["lead: ask", "  clerk: outcome"] * 2
    assert [one.name for one in transcript.agents] == ["lead", "clerk"]
    assert render(transcript, 50_000).text.count("Paid in full") == 2


def test_a_sub_agent_that_is_handed_the_whole_conversation_shows_only_its_own_work():
    handed = [CLERK[0], BOSS[1], calls("0"), returns("0", "old")]
    spans = [chain("Refund it", "Done"), span(2, Otel.tool("ask", "Refund it", "Sent"))]
    transcript = read([*spans, span(3, Otel.model(handed, assistant("I did not pay")), parent=2)]).transcript
    assert transcript.steps[1:] == (Message("assistant", "I did not pay", "ask", depth=1),)


def test_a_workers_report_in_the_users_role_is_not_taken_for_the_users_words():
    talk = [user("Go"), user("Oslo is cold")]
    spans = [
        span(1, {}),
        span(2, Otel.model([system("Research."), talk[0]], assistant("Oslo is cold")) | {"agent.name": "worker"}),
        span(3, Otel.model([system("Lead."), *talk], assistant("Done")) | {"agent.name": "lead"}),
    ]
    assert read(spans).transcript.steps == (Message("assistant", "Oslo is cold", "worker"),)


@pytest.mark.parametrize(("prompts", "names"), [(2, ["agent", "agent (2)"]), (30, [""])])
def test_unnamed_prompts_are_agents_only_while_they_are_few(prompts, names):
    models = [span(n, Otel.model([system(f"At {n}."), user("Go")], assistant("Hm"))) for n in range(2, prompts + 2)]
    assert [one.name for one in read([span(1, {}), *models]).transcript.agents] == names


def test_agents_nested_a_thousand_deep_are_read_and_shown_within_the_room():
    spans = [chain("Go", "Done")]
    for number in range(2, 2002, 2):
        spans += [
            span(number, Otel.tool(f"ask {number}.", "{}", "fine"), parent=number - 1),
            span(number + 1, agent(f"agent {number}"), parent=number),
        ]
    transcript = read(spans).transcript
    assert [call.depth for call in transcript.tool_calls] == list(range(1000))
    assert len(render(transcript, 4000).text) <= 10_000


def test_a_tool_whose_clock_puts_it_around_its_own_agent_is_still_shown():
    inner = [
        span(2, agent("clerk"), start=20, end=30),
        span(3, Otel.tool("pay", "{}", "ok"), parent=2, start=5, end=40),
    ]
    assert [call.name for call in read([chain("Go", "Done"), *inner]).transcript.tool_calls] == ["pay"]


def test_a_handoff_keeps_the_arguments_that_the_model_gave():
    arguments = json.dumps({"reason": "refund"})
    talk = [user("Go"), calls("1", "transfer_to_clerk", arguments), returns("1", "ok")]
    handoff = replace(span(3, {"openinference.span.kind": "TOOL"}), name="handoff to clerk")
    models = [span(2, Otel.model(talk[:1], talk[1])), span(4, Otel.model(talk, assistant("Done")))]
    [call] = read([span(1, {}), handoff, *models]).transcript.tool_calls
    assert (call.name, call.arguments) == ("handoff to clerk", arguments)


def test_prompts_too_deep_to_compare_are_still_read():
    deep = f'[{{"role": "user", "content": "Go", "extra": {"[" * 1000}{"]" * 1000}}}]'
    models = [span(n, Otel.model([], assistant("Done")) | {"gen_ai.input.messages": deep}) for n in (2, 3)]
    assert read([span(1, {}), *models]).transcript.request == "Go"


def test_a_claude_agent_sdk_task_holds_its_calls_though_no_model_has_a_span():
    """The spans are shaped as the source of its OpenInference instrumentation writes them."""
    root = OpenInference.agent() | {"input.value": "Go", "output.value": "Done"}
    spans = [
        replace(span(1, root), name="ClaudeAgentSDK.query"),
        span(2, OpenInference.tool("Task", '{"prompt": "Count"}', "Three"), end=100),
        span(3, OpenInference.agent() | {"agent.name": "Task"}, parent=2, end=200),
        span(4, OpenInference.tool("Bash", '{"command": "ls"}', "a b c"), parent=3),
    ]
    assert outline(read(spans).transcript) == ["ClaudeAgentSDK.query: Task", "  Task: Bash"]
