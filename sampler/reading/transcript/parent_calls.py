"""Finds the tool call that each span ran inside, also where the links between the spans do not show it."""

from bisect import bisect_right
from dataclasses import replace
from typing import Any

from judgecore.settings.reading import ReadingSettings
from sampler.otlp.records import Span
from sampler.reading.content.messages import CallPart, Result
from sampler.reading.content.payload import data_in, first
from sampler.reading.spans.agent_names import agent_name
from sampler.reading.spans.dialects import AGENT, MODEL, TOOL
from sampler.reading.spans.observation import observe
from sampler.reading.spans.pauses import is_handoff_tool
from sampler.reading.transcript.tree import Node

# Only this many of the calls nearest to an agent are considered, which keeps the search linear.
_MOST_CANDIDATES = 64


def link_callers(nodes: list[Node], reading: ReadingSettings) -> list[Node]:
    """Sets `caller` and `agent` on the nodes, which come parents first, and adds one for each call that had no span."""
    tools = sorted((node for node in nodes if node.kind is TOOL), key=lambda node: node.span.end_ns)
    claimed: set[Node] = set()
    enclosing_agent: dict[Node | None, Node | None] = {None: None}
    requested: dict[Node | None, list[CallPart]] = {}
    linked = []
    for node in nodes:
        parent = node.parent
        node.caller = parent if parent is None or parent.kind is TOOL else parent.caller
        agent = enclosing_agent[parent]
        is_under_its_tool = node.caller and (agent is None or agent.caller is not node.caller)
        name = agent_name(node.observation)
        if node.kind is MODEL and node.output.items:
            requested[agent] = _calls_of(node)
        elif node.kind is AGENT and not node.is_background and not is_under_its_tool:
            tool = _tool_around(node, name, tools, claimed)
            if not tool and agent and (tool := _call_by_name(node, name, requested.get(agent, []), reading)):
                linked.append(tool)
            node.caller = tool or node.caller
        node.is_internal = node.is_background or node.caller is not None
        node.agent = _agent_of(node, name)
        enclosing_agent[node] = node if node.kind is AGENT else agent
        linked.append(node)
    return linked if tools else linked + _calls_by_task(linked, reading)


def _calls_of(model: Node) -> list[CallPart]:
    return [item for item in model.output.items if isinstance(item, CallPart) and not is_handoff_tool(item.name)]


def _agent_of(node: Node, stated: str) -> str:
    """A name passes down to the spans beneath, but not into a tool, whose work may be another agent's."""
    parent = node.parent
    if parent is None or parent.caller is not node.caller:
        return stated
    is_part_of_parent = node.kind is TOOL or node.kind is parent.kind is MODEL
    return (parent.agent or stated) if is_part_of_parent else (stated or parent.agent)


def _tool_around(agent: Node, name: str, by_end: list[Node], claimed: set[Node]) -> Node | None:
    """Some instrumentations record an agent beside the tool that ran it, so only names and times tell."""
    span = agent.span
    start = bisect_right(by_end, span.end_ns, key=lambda tool: tool.span.end_ns)
    around = [tool for tool in by_end[start : start + _MOST_CANDIDATES] if tool.span.start_ns < span.start_ns]
    if agent.caller:
        # It must then be a tool of the same sub-agent, and not one that happens to run at the same time.
        around = [tool for tool in around if tool.caller is agent.caller]

    def rank(tool: Node) -> tuple[bool, bool]:
        return name.casefold() not in tool.observation.tool_name().casefold(), tool in claimed

    if tool := min(around, key=rank, default=None):
        claimed.add(tool)
    return tool


def _call_by_name(agent: Node, name: str, requested: list[CallPart], reading: ReadingSettings) -> Node | None:
    """In smolagents a model calls a managed agent like a tool, and the agent's span is the only one of that call."""
    for index, call in enumerate(requested[:_MOST_CANDIDATES] if name else ()):
        if name.casefold() in call.name.casefold():
            del requested[index]
            result = first(agent.observation.attributes, agent.observation.output_keys)
            return _call_node(call, result, agent.span, agent, reading)
    return None


def _calls_by_task(nodes: list[Node], reading: ReadingSettings) -> list[Node]:
    """Where only the model's client is traced, a sub-agent shows as a conversation under other instructions.

    It opens with an argument of a call, and takes place before any prompt holds that call's result.
    """
    prompted = (node for node in nodes if node.kind is MODEL and node.input.items and not node.is_internal)
    models = sorted(prompted, key=lambda model: model.span.start_ns)
    systems = {model: tuple(model.input.texts_by("system")) for model in models}
    if len(set(systems.values())) < 2:
        return []
    answered_at = {
        item.id: model.span.start_ns
        for model in reversed(models)
        for item in model.input.items
        if isinstance(item, Result) and item.id
    }
    asked: dict[str, tuple[Node, CallPart] | None] = {}
    made: dict[str, Node | None] = {}
    for model in models:
        if opening := asked.get("".join(model.input.texts_by("user")[:1]).strip()):
            asker, call = opening
            if systems[asker] != systems[model] and model.span.end_ns <= answered_at.get(call.id, -1):
                span = Span(asker.span.trace_id, call.id, start_ns=asker.span.end_ns, end_ns=answered_at[call.id])
                model.caller = made[call.id] = made.get(call.id) or _call_node(call, None, span, asker, reading)
                model.is_internal = True
        tasks: dict[str, tuple[Node, CallPart] | None] = {}
        for call in _calls_of(model):
            # A task that is given to two calls at once tells neither from the other.
            tasks |= {task: None if task in tasks else (model, call) for task in _texts_in(call)}
        asked |= tasks
    return list(filter(None, made.values()))


def _texts_in(call: CallPart) -> set[str]:
    arguments = data_in(call.arguments)
    values = arguments.values() if isinstance(arguments, dict) else ()
    return {value.strip() for value in values if isinstance(value, str)} - {""}


def _call_node(call: CallPart, result: Any, span: Span, beside: Node, reading: ReadingSettings) -> Node | None:
    """Makes a node for a tool call that has no span of its own."""
    attributes = {
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.call.arguments": call.arguments,
        "gen_ai.tool.call.result": result,
    }
    observation = observe(replace(span, attributes=attributes), reading)
    return Node(observation, beside.parent, beside.is_internal, caller=beside.caller) if observation else None
