import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from judgecore.trace import OfferedTool
from sampler.reading.spans.tool_parameters import signature
from tests.sampler.reading.spans import Otel, assistant, read, span, user

SCHEMA = {"type": "object", "properties": {"reason": {"type": "string"}}, "required": ["reason"]}
NAMED = {"name": "escalate", "description": "MUST be used\n  for legal threats."}
OPENAI = {"type": "function", "function": NAMED | {"parameters": SCHEMA}}
ESCALATE = OfferedTool("escalate", "MUST be used for legal threats.", "reason: string")
ASKED = {"model": "desk-1", "messages": [user("Go")]}


def body(**fields):
    return {"input.value": json.dumps(ASKED | fields)}


def tools_read(attributes):
    return read([span(1, Otel.model([user("Go")], assistant("Done")) | attributes)]).transcript.tools


PLACES = {
    "otel": {"gen_ai.tool.definitions": json.dumps([{"type": "function", **OPENAI["function"]}])},
    "otel as nested values": {"gen_ai.tool.definitions": [OPENAI]},
    "openinference": {"llm.tools.0.tool.json_schema": json.dumps(OPENAI)},
    "openinference settings": {"llm.invocation_parameters": json.dumps({"tools": [OPENAI]})},
    "older openllmetry": {
        f"llm.request.functions.0.{key}": value for key, value in (NAMED | {"parameters": json.dumps(SCHEMA)}).items()
    },
    "vercel": {"ai.prompt.tools": [json.dumps({"type": "function", **NAMED, "inputSchema": SCHEMA})]},
    "pydantic ai": {
        "model_request_parameters": json.dumps({"function_tools": [NAMED | {"parameters_json_schema": SCHEMA}]})
    },
    "langfuse": {"langfuse.observation.input": json.dumps([user("Go"), {"role": "tool", "content": OPENAI}])},
    "mlflow": {"mlflow.chat.tools": json.dumps([OPENAI])},
    "openai": body(tools=[OPENAI]),
    "openai functions": body(functions=[OPENAI["function"]]),
    "openai responses": {"output.value": json.dumps({"model": "desk-1", "tools": [OPENAI["function"]]})},
    "anthropic": body(tools=[NAMED | {"input_schema": SCHEMA}]),
    "gemini": body(tools=[{"functionDeclarations": [OPENAI["function"]]}]),
    "google-genai": body(config={"tools": [{"function_declarations": [OPENAI["function"]]}]}),
    "bedrock": body(toolConfig={"tools": [{"toolSpec": NAMED | {"inputSchema": {"json": SCHEMA}}}]}),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_definition_is_read_wherever_it_is_kept(place):
    assert tools_read(PLACES[place]) == (ESCALATE,)


def test_tools_that_the_provider_runs_are_named_without_their_settings():
    server = {"type": "mcp", "server_label": "stock", "authorization": "hunter2"}
    listed = [{"type": "web_search"}, server, {"google_search": {}}, {"type": "bash_20250124", "name": "bash"}]
    assert tools_read(body(tools=listed)) == tuple(map(OfferedTool, ("web_search", "stock", "google_search", "bash")))


def test_json_that_a_model_wrote_or_a_user_typed_offers_no_tools():
    typed = json.dumps({"tools": ["hammer"]})
    assert tools_read({"input.value": typed, "output.value": typed}) == ()


def test_a_signature_is_short_and_spells_out_each_definition_once():
    line = {"type": "object", "properties": {"sku": {"type": "STRING"}, "part": {"$ref": "#/$defs/Line"}}}
    properties = {
        "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}, "description": "What to send.", "title": "Lines"},
        "speed": {"enum": ["slow", "fast"], "default": "slow"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
    }
    assert signature({"$defs": {"Line": line}, "properties": properties, "required": ["lines"]}) == (
        'lines: Line {sku?: string, part?: Line}[] (What to send), speed?: "slow"|"fast" = "slow", note?: string|null'
    )


KEYS = st.sampled_from(
    [
        *("name", "type", "function", "tools", "config", "description", "parameters", "json", "properties", "required"),
        *("items", "$ref", "$defs", "enum", "const", "anyOf", "default", "\ud800"),
    ]
)
DATA = st.recursive(
    KEYS | st.sampled_from([None, True, 7, ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@given(DATA)
def test_any_data_in_place_of_a_definition_is_survived(data):
    odd = [data, {"name": "odd", "parameters": data}, {"name": "odder", "parameters": {"properties": {"field": data}}}]
    assert ESCALATE in tools_read({"gen_ai.tool.definitions": json.dumps([OPENAI, *odd])})
