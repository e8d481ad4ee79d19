"""Finds the tool call that each span ran inside, also where the links between the spans do not show it."""

from bisect import bisect_right
from dataclasses import replace

from judgecore.settings.reading import Reading
from sampler.reading.agent_names import agent_name
from sampler.reading.dialects import Kind
from sampler.reading.messages import Call
from sampler.reading.observation import observe
from sampler.reading.pauses import is_handoff_tool
from sampler.reading.payload import first
from sampler.reading.tree import Node

# Only this many of the calls nearest to an agent are considered, which keeps the search linear.
_MOST_CANDIDATES = 64


def link_callers(nodes: list[Node], reading: Reading) -> list[Node]:
    """Sets `caller` and `agent` on the nodes, which come parents first, and adds one for each call that had no span."""
    tools = sorted((node for node in nodes if node.kind is Kind.TOOL), key=lambda node: node.span.end_ns)
    claimed: set[Node] = set()
    enclosing_agent: dict[Node | None, Node | None] = {None: None}
    requested: dict[Node | None, list[Call]] = {}
    linked = []
    for node in nodes:
        parent = node.parent
        node.caller = parent if parent is None or parent.kind is Kind.TOOL else parent.caller
        agent = enclosing_agent[parent]
        is_under_its_tool = node.caller and (agent is None or agent.caller is not node.caller)
        name = agent_name(node.observation)
        if node.kind is Kind.MODEL and node.output.items:
            requested[agent] = [item for item in node.output.items if isinstance(item, Call)]
        elif node.kind is Kind.AGENT and not node.is_background and not is_under_its_tool:
            tool = _tool_around(node, name, tools, claimed)
            if not tool and agent and (tool := _unrecorded_call(node, name, requested.get(agent, []), reading)):
                linked.append(tool)
            node.caller = tool or node.caller
        node.is_aside = node.is_background or node.caller is not None
        node.agent = _agent_of(node, name)
        enclosing_agent[node] = node if node.kind is Kind.AGENT else agent
        linked.append(node)
    return linked


def _agent_of(node: Node, stated: str) -> str:
    """A name passes down to the spans beneath, but not into a tool, whose work may be another agent's."""
    parent = node.parent
    if parent is None or parent.caller is not node.caller:
        return stated
    is_part_of_parent = node.kind is Kind.TOOL or node.kind is parent.kind is Kind.MODEL
    return (parent.agent or stated) if is_part_of_parent else (stated or parent.agent)


def _tool_around(agent: Node, name: str, by_end: list[Node], claimed: set[Node]) -> Node | None:
    """Some instrumentations record an agent beside the tool that ran it, so only names and times tell."""
    span = agent.span
    start = bisect_right(by_end, span.end_ns, key=lambda tool: tool.span.end_ns)
    around = [tool for tool in by_end[start : start + _MOST_CANDIDATES] if tool.span.start_ns < span.start_ns]
    if agent.caller:
        # It must then be a tool of the same sub-agent, and not one that happens to run at the same time.
        around = [tool for tool in around if tool.caller is agent.caller]

    def doubt(tool: Node) -> tuple[bool, bool]:
        return name.casefold() not in tool.observation.tool_name().casefold(), tool in claimed

    if tool := min(around, key=doubt, default=None):
        claimed.add(tool)
    return tool


def _unrecorded_call(agent: Node, name: str, requested: list[Call], reading: Reading) -> Node | None:
    """In smolagents a model calls a managed agent like a tool, and the agent's span is the only one of that call."""
    for index, call in enumerate(requested[:_MOST_CANDIDATES] if name else ()):
        if name.casefold() in call.name.casefold() and not is_handoff_tool(call.name):
            del requested[index]
            attributes = {
                "gen_ai.tool.name": call.name,
                "gen_ai.tool.call.id": call.id,
                "gen_ai.tool.call.arguments": call.arguments,
                "gen_ai.tool.call.result": first(agent.observation.attributes, agent.observation.output_keys),
            }
            observation = observe(replace(agent.span, attributes=attributes), reading)
            return observation and Node(observation, agent.parent, agent.is_aside, caller=agent.caller)
    return None
