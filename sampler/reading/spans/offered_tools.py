"""Reads the definitions of the tools that a model or an agent was offered, in any dialect or provider's shape."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from judgecore.trace import OfferedTool
from sampler.reading.content.envelopes import unwrap
from sampler.reading.content.payload import as_text, data_in, first, presentable
from sampler.reading.spans.dialects import MODEL
from sampler.reading.spans.observation import Observation
from sampler.reading.spans.tool_parameters import signature

# Each of these attributes holds a list of tool definitions, or only of tool names.
_LIST_KEYS = (
    *("gen_ai.tool.definitions", "ai.prompt.tools", "mlflow.chat.tools", "langfuse.observation.metadata.tools"),
    *("tools.definitions", "tools", "gen_ai.agent.tools", "smolagents.tools_names", "lk.function_tools"),
    "spring.ai.model.request.tool.names",
)
# Each of these attributes holds the settings of a request, which may include its tools.
_SETTINGS_KEYS = (
    *("model_request_parameters", "llm.invocation_parameters", "invocation_params"),
    "langfuse.observation.model.parameters",
)
# A request's body has one of these, which sets it apart from other JSON that has a key called `tools`.
_SIGNS_OF_A_BODY = ("model", "modelId", "messages", "contents", "input", "prompt")
_LISTS = (
    *("tools", "functions", "function_declarations", "functionDeclarations", "function_tools", "builtin_tools"),
    *("output_tools", "config", "toolConfig"),
)
_WRAPPERS = ("function", "toolSpec", "custom", "json_schema")
_SCHEMAS = ("parameters", "parameters_json_schema", "parametersJsonSchema", "input_schema", "inputSchema", "arguments")
_FORCES_A_CALL = re.compile(r'"tool_choice": ?(?:"required"|"any"|\{(?!"type": ?"(?:auto|none|allowed_tools)"))')
_CLASS_NAME = re.compile(r"[A-Z][a-z][A-Za-z0-9]*")
_DEEPEST = 10
_LONGEST_CACHED = 64_000


def offered_tools(offers: Iterable[Observation], calls: Iterable[Observation]) -> tuple[OfferedTool, ...]:
    """Returns the tools that `offers` list. If only a name is listed, the span of a call may describe the tool."""
    tools: dict[str, OfferedTool] = {}
    for observation in offers:
        for tool in _listed_tools(observation):
            known = tools.get(tool.name, tool)
            description, parameters = known.description or tool.description, known.parameters or tool.parameters
            tools[tool.name] = OfferedTool(tool.name, description, parameters)
    for call in calls if tools else ():
        if tools.get(name := call.tool_name()) == OfferedTool(name):
            description = first(call.attributes, ("gen_ai.tool.description", "tool.description"))
            tools[name] = _tool(name, description, call.attributes.get("gen_ai.tool.json_schema"))
    return tuple(tools.values())


def is_output_tool(model: Observation, name: str) -> bool:
    """LangChain and Instructor get a structured answer by forcing a call to a tool that is named after a class."""
    if not _CLASS_NAME.fullmatch(name):
        return False
    requests = (model.attributes.get(key) for key in _SETTINGS_KEYS + model.input_keys)
    return any(_FORCES_A_CALL.search(as_text(request)) for request in requests)


def _listed_tools(observation: Observation) -> list[OfferedTool]:
    """Returns the tools from the first place on the span that lists any, trying the cheapest to read first."""
    attributes = observation.attributes
    places = [attributes[key] for key in _LIST_KEYS if key in attributes]
    listed = [{name: attributes[key] for name, key in tool.items()} for tool in observation.layout.tools]
    # Definitions are turned into text, here and below, because the reading of text is cached.
    flattened = as_text(listed) if listed else ""
    # An SDK's limit on attributes may have dropped flattened tools, and a complete copy is then preferred.
    if not observation.layout.may_be_incomplete:
        places.append(flattened)
    for place in chain(filter(None, places), _in_the_request(observation), filter(None, [flattened])):
        if tools := list(_tools_in(place)):
            return tools
    return []


def _in_the_request(observation: Observation) -> Iterator[str]:
    """Yields definitions from a model call's settings and body."""
    attributes = observation.attributes
    if observation.kind is MODEL:
        for key in filter(attributes.__contains__, _SETTINGS_KEYS):
            yield as_text(_lists_in(data_in(attributes[key])))
        # A reply of OpenAI's Responses API repeats the tools of its request.
        for key in observation.input_keys + observation.output_keys:
            if listed := _in_a_body(attributes.get(key)):
                yield as_text(listed)


def _in_a_body(value: Any) -> list[Any]:
    if isinstance(value, str) and not ('tools"' in value or '"parameters"' in value or '"input_schema"' in value):
        return []
    body = unwrap(data_in(value))
    if isinstance(body, list):
        # Langfuse adds each definition to the messages, in the role of a tool.
        added = (one.get("content") for one in body if isinstance(one, dict) and one.keys() == {"role", "content"})
        return [one for one in added if isinstance(one, dict) and ("function" in one or "input_schema" in one)]
    return _lists_in(body) if isinstance(body, dict) and first(body, _SIGNS_OF_A_BODY) else []


def _lists_in(holder: Any) -> list[Any]:
    if not isinstance(holder, dict):
        return []
    values = (data_in(holder[key]) for key in _LISTS if holder.get(key))
    return [{"tools": value.get("tools")} if isinstance(value, dict) else value for value in values]


def _tools_in(value: Any, depth: int = 0) -> Iterator[OfferedTool]:
    if depth > _DEEPEST:
        return
    if isinstance(value, str):
        yield from (_tools_in_text if len(value) <= _LONGEST_CACHED else _tools_in_text.__wrapped__)(value, depth)
    elif isinstance(value, list):
        for member in value:
            yield from _tools_in(member, depth + 1)
    elif isinstance(value, dict):
        if inner := first(value, _WRAPPERS) or _lists_in(value):
            yield from _tools_in(inner, depth + 1)
        elif name := first(value, ("name", "server_label", "type")):
            yield _tool(name, first(value, ("description", "server_description")), first(value, _SCHEMAS))
        else:
            # Gemini names a tool that it runs itself by a key, as in {"google_search": {}}.
            yield from (_tool(key) for key, held in value.items() if isinstance(held, dict) and key != "cachePoint")


@lru_cache(maxsize=256)
def _tools_in_text(text: str, depth: int) -> tuple[OfferedTool, ...]:
    """The result is cached, since every trace of an agent repeats the same definitions."""
    if not isinstance(data := data_in(text), str):
        return tuple(_tools_in(data, depth + 1))
    is_a_name = len(data.split()) == 1 and not data.startswith(("{", "["))
    return (_tool(data),) if is_a_name else ()


def _tool(name: Any, description: Any = None, schema: Any = None) -> OfferedTool:
    if isinstance(schema := data_in(schema), dict) and schema.keys() == {"json"}:
        schema = data_in(schema["json"])  # Bedrock and Strands wrap the schema.
    texts = (as_text(name), as_text(description), signature(schema))
    return OfferedTool(*(presentable(" ".join(text.split())) for text in texts))
