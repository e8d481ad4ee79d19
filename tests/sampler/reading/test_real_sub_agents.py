"""Fresh traces of a team of agents from the newest releases of real frameworks, around a scripted model."""

import subprocess
from pathlib import Path

import pytest

from judgecore.trace import Skip
from tests.sampler.reading.order_desk import order_desk
from tests.sampler.reading.spans import by_trace, read
from tests.sampler.reading.support_team import ANSWERS, TeamHandler, outline
from tests.sampler.reading.test_instrumentations import COMMON, CURRENT, OLDER
from tests.support.programs import python_environment

pytestmark = [pytest.mark.backends, pytest.mark.timeout(900)]

SMOLAGENTS = ("smolagents", *COMMON, "smolagents[openai]", "openinference-instrumentation-smolagents")
CREWAI = ("crewai", "crewai", "openinference-instrumentation-crewai", "openinference-instrumentation-openai")
WITH_HANDOFFS = {
    **{f"{name}_langgraph": CURRENT for name in ("openinference", "openllmetry", "langfuse", "langsmith", "mlflow")},
    **dict.fromkeys(("openinference_openai_agents", "adk", "adk_schema_1"), OLDER),
}
TEAMS = WITH_HANDOFFS | dict.fromkeys(("pydantic_ai", "strands", "strands_latest"), CURRENT)
REFUNDS = ["support: refunds", "  refunds: ledger", "    ledger: read_payment", "  refunds: issue_refund"]
SHIPPING = ["support: shipping", "  shipping: track_parcel"]


def record(name, environment, folder):
    with order_desk() as desk:
        desk.RequestHandlerClass = TeamHandler
        command = [python_environment(*environment) / "python", Path(__file__).with_name("team_app.py")]
        subprocess.run([*command, name, desk.url], check=True, cwd=folder, timeout=300, stdin=subprocess.DEVNULL)
    traces = (
        read(spans, [record for record in desk.logs if record.trace_id == trace_id])
        for trace_id, spans in by_trace(desk.spans).items()
    )
    return [trace.transcript for trace in traces if trace is not Skip.NOT_LLM]


def check_team(transcript, steps):
    """The two sub-agents run at the same time, so either may come first."""
    assert steps in (REFUNDS + SHIPPING, SHIPPING + REFUNDS)
    assert (transcript.agent, transcript.answered_by) == ("support", "support")
    assert transcript.answer.strip() == ANSWERS["support"]
    assert sorted(agent.name for agent in transcript.agents) == sorted(ANSWERS)
    for agent in transcript.agents:
        assert [name for name in ANSWERS if f"You are the {name} agent." in agent.system] == [agent.name]


@pytest.mark.parametrize("name", TEAMS)
def test_parallel_nested_and_failed_sub_agents_and_handoffs_are_read(name, tmp_path):
    whole, broken, *handed_off = record(name, TEAMS[name], tmp_path)
    check_team(whole, [line.replace("ask_", "") for line in outline(whole)])
    # This instrumentation records no tools on the Chat Completions API, and Strands by default only their names.
    if name != "openinference_openai_agents":
        [escalate] = (tool for tool in whole.tools if tool.name == "escalate_to_human")
        assert name == "strands" or (escalate.description[:4], escalate.parameters[:14]) == ("MUST", "reason: string")

    [failed] = (call for call in broken.tool_calls if call.failed)
    inside = broken.steps[broken.steps.index(failed) + 1]
    assert (failed.name.removeprefix("ask_"), inside.agent, inside.depth) == ("shipping", "shipping", 1)
    assert "the shipping model is retired" in inside.text

    assert len(handed_off) == (name in WITH_HANDOFFS)
    for transcript in handed_off:
        assert [(step.agent, step.depth) for step in transcript.steps] == [("support", 0), ("refunds", 0)]
        assert [agent.system.split()[3] for agent in transcript.agents] == ["support", "refunds"]
        assert (transcript.answered_by, transcript.answer) == ("refunds", ANSWERS["refunds"])


def test_smolagents_managed_agents_are_read(tmp_path):
    [transcript] = record("smolagents", SMOLAGENTS, tmp_path)
    check_team(transcript, [line for line in outline(transcript) if not line.endswith(("prompt", "final_answer"))])


def test_crewais_delegation_is_read(tmp_path):
    [transcript] = record("crewai", CREWAI, tmp_path)
    delegation, refund = transcript.tool_calls
    assert (delegation.agent, delegation.result) == ("support", ANSWERS["refunds"])
    assert (refund.name, refund.depth, refund.agent) == ("issue_refund", 1, transcript.other_agents[0].name)
    assert "You are the refunds agent." in transcript.other_agents[0].system
