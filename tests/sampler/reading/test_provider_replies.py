"""Fresh traces of streams, hosted tools, speech and images, from real SDKs under real tracing libraries."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from judgecore.trace import Skip
from tests.sampler.reading.order_desk import order_desk
from tests.sampler.reading.provider_replies import ANSWER, FOUND, QUESTION, TROUBLE, reply_to
from tests.sampler.reading.spans import by_trace, prescan, read
from tests.sampler.reading.test_instrumentations import CURRENT
from tests.support.programs import python_environment

pytestmark = [pytest.mark.backends, pytest.mark.timeout(900)]

RUNS = [
    *(
        (library, scope)
        for library in ("langfuse", "mlflow", "openinference")
        for scope in ("handler", "model", "both")
    ),
    ("openinference_langchain", "model"),
]


def is_recorded(library, scope, source, form):
    """Whether any span holds the reply, going by what each library's source says that it records."""
    if form == "whole":
        return True
    by_model = {
        "langfuse": source not in ("anthropic", "gemini"),
        "mlflow": source != "anthropic",
        "openinference": source != "langchain_anthropic",
    }.get(library, True)
    by_handler = {
        "langfuse": form != "returned" or source in ("gemini", "langchain"),
        "mlflow": form != "returned",
    }.get(library, False)
    return (scope != "handler" and by_model) or (scope != "model" and by_handler)


def check(library, scope, case, spans):
    source, model, form = case.split("/")
    trace = read(spans)
    assert not isinstance(trace, Skip)
    transcript, calls = trace.transcript, trace.transcript.tool_calls
    assert transcript.request == f"{QUESTION} {case}"
    if model == "image" or not is_recorded(library, scope, source, form):
        assert (trace.flaw or "").startswith("not_recorded: ")
        return
    assert trace.flaw is None
    assert bool(prescan(spans).failed_tools) == model.endswith("failed")
    if model == "Hours":
        assert json.loads(transcript.answer) == {"pool": "Harbour"}
        return
    assert transcript.answer == ("" if model == "call" else ANSWER)
    if model in ("plain", "audio"):
        assert transcript.steps == ()
        return
    [call] = calls
    assert call.failed == model.endswith("failed")
    assert "Harbour" in call.arguments
    if model in ("mcp", "code", "files", "mcp-failed"):
        assert (TROUBLE if call.failed else FOUND) in call.result


def cases_in(spans):
    """A model that is called after its handler has returned is a later trace under MLflow, and that one counts."""
    asked = re.compile(rf"{QUESTION} ([\w/-]+)")
    traces = by_trace(spans).values()
    return {found[1]: trace for trace in traces if (found := asked.search(str([span.attributes for span in trace])))}


@pytest.mark.parametrize(("library", "scope"), RUNS)
def test_every_kind_of_reply_is_read(library, scope, tmp_path, subtests):
    with order_desk(reply_to) as desk:
        command = [python_environment(*CURRENT) / "python", Path(__file__).with_name("provider_app.py")]
        subprocess.run([*command, library, scope, desk.url], check=True, cwd=tmp_path, timeout=600)
    cases = cases_in(desk.spans)
    assert len(cases) > 25
    for case, spans in cases.items():
        with subtests.test(case):
            check(library, scope, case, spans)
