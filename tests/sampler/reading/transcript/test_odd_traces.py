import json
from dataclasses import replace

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from judgecore.trace import Skip
from sampler.reading import prescan_part
from sampler.reading.spans.dialects import DIALECTS
from tests.sampler.reading.errand import ERRAND, chain
from tests.sampler.reading.spans import (
    DEFAULTS,
    Otel,
    prescan,
    read,
    replay,
    span,
)


def test_a_cycle_of_parents_is_read():
    root, *rest = replay(ERRAND)
    assert read([replace(root, parent_id=rest[0].span_id), *rest]).transcript == read([root, *rest]).transcript


def test_order_repeats_and_missing_times_change_nothing():
    timeless = [replace(one, start_ns=0, end_ns=0) for one in replay(ERRAND)]
    assert read(timeless[::-1] * 3).transcript == read(replay(ERRAND)).transcript


@pytest.mark.parametrize("key", ["error", "role", "type"])
def test_a_deeply_nested_result_is_read(key):
    tool = span(2, Otel.tool("lookup", "{}", f'{{"{key}": {"[" * 1015}{"]" * 1015}}}'))
    assert read([chain("Go", "Done"), tool]).transcript.tool_calls[0].failed == (key == "error")


def test_thousands_of_nested_spans_are_read():
    tools = [span(n, Otel.tool(f"tool {n}.", "{}", "fine"), parent=n - 1) for n in range(2, 5001)]
    trace = read([chain("Go", "Done"), *tools])
    assert (trace.span_count, len(trace.transcript.tool_calls)) == (5000, 4999)


@pytest.mark.parametrize("value", ['[{"role": "user", "content": "\\ud800"}]', '{"input":' * 5000, "[" * 5000])
def test_awkward_json_gives_text_that_can_be_stored(value):
    assert orjson.loads(orjson.dumps(read([chain(value, value)])))["transcript"]["request"]


WORDS = st.sampled_from(
    [
        *("role", "content", "parts", "type", "text", "user", "assistant", "tool", "system", "messages", "id", "name"),
        *("tool_calls", "function", "tool_call", "tool_result", "kwargs", "args", "lc", "data", "inputs", "error"),
        *("chat", "LLM", "AGENT", "retriever", "Error: no", "\ud800", "", '[{"text": "cu', "expected_output"),
    ]
)
DATA = st.recursive(
    WORDS | st.sampled_from([None, True, 7, 0.5]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)
KEYS = st.sampled_from(
    [
        key + "0.message.content" * key.endswith(".")
        for dialect in DIALECTS
        for name, keys in vars(dialect).items()
        for key in keys
        if name != "kinds"
    ]
)
VALUES = DATA | DATA.map(json.dumps) | st.fixed_dictionaries({"role": WORDS, "content": DATA}).map(lambda m: [m])
KINDS = st.sampled_from(["LLM", "TOOL", "AGENT", "RETRIEVER"])


@settings(max_examples=200)
@given(st.lists(st.tuples(KINDS, VALUES, VALUES, st.dictionaries(KEYS, VALUES, max_size=2)), min_size=1, max_size=3))
def test_any_values_under_known_keys_are_survived(parts):
    spans = [
        span(number, {"openinference.span.kind": kind, "input.value": given, "output.value": returned, **others})
        for number, (kind, given, returned, others) in enumerate(parts, 1)
    ]
    trace = read(spans)
    orjson.dumps([trace, prescan_part(spans, [], DEFAULTS)])
    if not isinstance(trace, Skip):
        assert bool(prescan(spans).failed_tools) == any(call.failed for call in trace.transcript.tool_calls)
