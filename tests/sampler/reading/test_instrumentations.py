"""Fresh traces from the newest releases of real instrumentations, around a scripted model."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from judgecore.trace import Skip
from tests.sampler.reading.order_desk import ANSWER, order_desk
from tests.sampler.reading.spans import by_trace, prescan, read
from tests.support.programs import TOOLS, python_environment

pytestmark = [pytest.mark.backends, pytest.mark.timeout(900)]

# Not every package below takes the newest SDK, and without these pins pip searches for many minutes.
COMMON = (
    *("opentelemetry-sdk==1.45.*", "opentelemetry-exporter-otlp-proto-http==1.45.*"),
    *("opentelemetry-instrumentation==0.66b2", "openai"),
)
CURRENT = (
    *("instrumentations", *COMMON, "anthropic", "langchain", "langchain-openai", "pydantic-ai-slim[openai]"),
    *("langchain-anthropic", "google-genai"),
    *("strands-agents", "langfuse", "mlflow-tracing", "opentelemetry-instrumentation-genai-openai"),
    *("opentelemetry-instrumentation-openai", "opentelemetry-instrumentation-langchain"),
    *(f"openinference-instrumentation-{name}" for name in ("openai", "anthropic", "langchain", "google-genai")),
)
# The instrumentation that logs a record for each message needs an older util-genai than its successor.
OLDER = (
    *("older-instrumentations", *COMMON, "opentelemetry-instrumentation-openai-v2", "opentelemetry-util-genai==0.4b0"),
    *("google-adk>=2.17", "openai-agents", "openinference-instrumentation-openai-agents"),
)
PLAIN = {
    **dict.fromkeys(("otel_openai", "openinference_openai", "openllmetry_openai"), CURRENT),
    **dict.fromkeys(("anthropic_sdk", "anthropic_twice"), CURRENT),
    **dict.fromkeys(("otel_openai_v2", "openinference_openai_agents"), OLDER),
}
WITH_APPROVAL = {
    **{f"{name}_langgraph": CURRENT for name in ("openinference", "openllmetry", "langfuse", "langsmith", "mlflow")},
    **dict.fromkeys(("pydantic_ai", "strands", "strands_latest"), CURRENT),
    **dict.fromkeys(("adk", "adk_schema_1"), OLDER),
}
EXPORTER = "opentelemetry-exporter-otlp-proto-http"
VOICE = {
    "livekit": ("livekit", "livekit-agents", "livekit-plugins-openai", EXPORTER),
    "pipecat": ("pipecat", "pipecat-ai[openai,tracing]", EXPORTER),
}
MASTRA = ("@mastra/core@1", "@mastra/observability@1", "@mastra/otel-exporter@1", "zod")


def record(name, environment, folder, app="instrumented_app.py"):
    return readings_from([python_environment(*environment) / "python", Path(__file__).with_name(app), name], folder)


def readings_from(command, folder):
    """The reading of each trace in which a model took part, in order."""
    with order_desk() as desk:
        subprocess.run([*command, desk.url], check=True, cwd=folder, timeout=300)
    readings = []
    for trace_id, spans in by_trace(desk.spans).items():
        logs = [record for record in desk.logs if record.trace_id == trace_id]
        trace, seen = read(spans, logs), prescan(spans, logs)
        assert seen.skip is (trace if isinstance(trace, Skip) else None)
        assert bool(seen.failed_tools) == (not seen.skip and trace.transcript.tool_calls[0].failed)
        readings += [] if trace is Skip.NOT_LLM else [trace]
    return readings


def check(trace, order, result, *, failed):
    transcript = trace.transcript
    [call] = transcript.tool_calls
    assert (trace.flaw, transcript.request, transcript.model) == (None, f"Where is order {order}", "desk-1")
    assert transcript.system.startswith("You work at the order desk.")
    assert (call.name, call.failed) == ("find_order", failed)
    assert order in call.arguments
    assert result in call.result
    # Some frameworks show an exception to the model, and in others it ends the run.
    if order != "raised" or transcript.answer:
        assert (transcript.answer.strip(), transcript.steps) == (ANSWER, (call,))
    else:
        assert "ended with an error" in transcript.steps[-1].text


@pytest.mark.parametrize("name", PLAIN | WITH_APPROVAL)
def test_a_real_instrumentation_is_read(name, tmp_path):
    found, returned, raised, *others = record(name, (PLAIN | WITH_APPROVAL)[name], tmp_path)
    check(found, "found", "Shipped, with no errors.", failed=False)
    check(returned, "returned", "Error: no such order", failed=True)
    check(raised, "raised", "error occurred" if name.endswith("agents") else "the order book is locked", failed=True)
    if name in PLAIN:
        assert others == []
        return
    paused, resumed, after_a_failure = others
    if name == "adk":
        # Its spans do not say that a tool asked for confirmation.
        assert paused.transcript.steps[-1].role == "stopped"
    else:
        assert paused is Skip.PAUSED
    check(resumed, "approved", "Shipped", failed=False)
    check(after_a_failure, "found", "Shipped", failed=False)
    assert any("no such order" in message.text for message in after_a_failure.transcript.history)


def test_adks_retry_plugin_and_output_tool(tmp_path):
    [trace] = record("adk_plugin_and_schema", OLDER, tmp_path)
    call = trace.transcript.tool_calls[0]
    assert (trace.flaw, call.name, call.failed) == (None, "find_order", True)
    assert "the order book is locked" in call.result
    assert json.loads(trace.transcript.answer) == {"reply": ANSWER}


def check_three_orders(found, returned, raised):
    check(found, "found", "Shipped, with no errors.", failed=False)
    check(returned, "returned", "Error: no such order", failed=True)
    check(raised, "raised", "the order book is locked", failed=True)
    assert raised.transcript.answer == ANSWER


@pytest.mark.parametrize("name", VOICE)
def test_a_real_voice_framework_is_read(name, tmp_path):
    *single_turns, two_turns = record(name, VOICE[name], tmp_path, "voice_app.py")
    check_three_orders(*single_turns)
    failed, answered, asked, found = two_turns.transcript.steps
    assert (failed.failed, answered.text, asked.text, found.failed) == (True, ANSWER, "Where is order found", False)
    assert (two_turns.transcript.request, two_turns.transcript.answer) == ("Where is order returned", ANSWER)


def test_real_mastra_is_read(tmp_path, monkeypatch):
    # Mastra needs a newer Node.js than many systems have, so that comes from npm too.
    folder = TOOLS / "mastra"
    packages = (*MASTRA, "@opentelemetry/exporter-trace-otlp-proto", "node@24")
    subprocess.run(["npm", "install", "--prefix", folder, "--no-audit", "--no-fund", *packages], check=True)
    monkeypatch.setenv("MASTRA_TELEMETRY_DISABLED", "1")
    app = shutil.copy(Path(__file__).with_name("mastra_app.mjs"), folder)
    *generated, streamed = readings_from([folder / "node_modules/.bin/node", app], tmp_path)
    check_three_orders(*generated)
    check(streamed, "found", "Shipped", failed=False)
