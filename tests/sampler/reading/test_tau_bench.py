"""tau-bench's airline conversations, replayed as traces. Their tools report failure only in their results."""

import gzip
import json

import pytest

from judgecore.trace import Message
from tests.sampler.reading.spans import OpenInference, Otel, prescan, read, replay


@pytest.fixture(scope="module")
def conversations(shared_data):
    runs = json.loads(gzip.decompress((shared_data / "trajectories/tau_bench_airline_gpt4o.json.gz").read_bytes()))
    return [
        [{key: value for key, value in m.items() if key != "tool_calls" or value} for m in run["traj"]] for run in runs
    ]


@pytest.mark.parametrize("tool_spans", [True, False])
@pytest.mark.parametrize("dialect", [Otel, OpenInference])
def test_each_conversation_is_read_whole_with_its_failures(conversations, dialect, tool_spans):
    failures = []
    for messages in conversations:
        spans = replay(messages, dialect, tool_spans=tool_spans)
        trace = read(spans)
        transcript = trace.transcript
        last_reply = max(index for index, message in enumerate(messages) if message["role"] == "assistant")
        turns = [message["content"] for message in messages[:last_reply] if message["role"] == "user"]
        results = [message for message in messages if message["role"] == "tool"]

        assert (trace.flaw, transcript.system, transcript.history) == (None, messages[0]["content"], ())
        later_turns = [step.text for step in transcript.steps if isinstance(step, Message) and step.role == "user"]
        assert [transcript.request, *later_turns] == turns
        assert transcript.answer == ("" if "tool_calls" in messages[last_reply] else messages[last_reply]["content"])
        assert [call.name for call in transcript.tool_calls] == [result["name"] for result in results]
        failed = [call for call in transcript.tool_calls if call.failed]
        assert [call.result for call in failed] == [r["content"] for r in results if r["content"].startswith("Error")]
        assert prescan(spans).failed_tools == tuple(sorted({call.name for call in failed}))
        failures.append(len(failed))
    assert (sum(map(bool, failures)), sum(failures)) == (36, 73)
