"""Gathers the steps inside each tool call, and lists them after that call."""

from collections import defaultdict
from collections.abc import Iterator

from sampler.reading.content.payload import as_text
from sampler.reading.spans.dialects import AGENT
from sampler.reading.transcript import formatting
from sampler.reading.transcript.agents import Agents
from sampler.reading.transcript.dialogue import Dialogue
from sampler.reading.transcript.request_and_answer import request_of
from sampler.reading.transcript.steps import MessageStep, Step, ToolStep, merge, pending_calls
from sampler.reading.transcript.tree import Node

_REPLY_IS_THE_RESULT = "The sub-agent called no tool. Its reply is the result below."


def by_call(nodes: list[Node], calls: dict[Node, ToolStep]) -> dict[ToolStep | None, list[Node]]:
    """Groups the nodes by the tool call that they ran directly inside, with None for those inside no call."""
    inside = defaultdict(list)
    # Only the first record of a call counts. A second, such as an MCP server's, may lie inside the first.
    firsts = {call: node for node, call in reversed(calls.items())}
    for node in nodes:
        if node not in calls or firsts[calls[node]] is node:
            inside[calls.get(node.caller) if node.caller else None].append(node)
    return inside


def own_calls(nodes: list[Node], calls: dict[Node, ToolStep]) -> list[ToolStep]:
    return [calls[node] for node in nodes if node in calls]


def sub_agent_steps(
    call: ToolStep, nodes: list[Node], calls: dict[Node, ToolStep], dialogue: Dialogue, agents: Agents
) -> list[Step]:
    """Returns the steps inside `call`, without the task and the reply if they only repeat its arguments and result."""
    models = [node for node in nodes if node.is_recorded_call]
    # A sub-agent may be handed its caller's whole conversation, none of which is its own work.
    dialogue.mark_seen(models[0].input.items if models else [])
    for model in models:
        dialogue.add_messages(model)
    made = own_calls(nodes, calls)
    steps = merge(made, dialogue.steps)
    speakers = [model for model in models if not model.is_background]
    if speakers and not made:
        steps += pending_calls(speakers[-1], steps)
    has_calls = any(isinstance(step, ToolStep) for step in steps)
    if not has_calls and not any(map(agents.name_of, nodes)):
        return []
    if has_calls and speakers and not _is_in(task := request_of(speakers[0]).text, call.arguments):
        steps.insert(0, MessageStep((0, 0), "prompt", task, speakers[0]))
    if steps and isinstance(last := steps[-1], MessageStep) and _is_in(last.text, call.result or ""):
        steps[-1:] = [] if has_calls else [MessageStep(last.position, "outcome", _REPLY_IS_THE_RESULT, last.by)]
    runs = [node for node in nodes if node.kind is AGENT and not node.is_background]
    if failure := formatting.failure([*runs[-1:], *speakers[-1:]], "The sub-agent"):
        steps.append(MessageStep((0, 0), "outcome", failure, (speakers or runs)[-1]))
    return steps


def _is_in(text: str, data: str) -> bool:
    return text.strip() in data or as_text([text.strip()])[2:-2] in data


def flattened(steps: list[Step], inner: dict[ToolStep, list[Step]]) -> Iterator[tuple[Step, int]]:
    """Yields each step with its depth, and empties `inner` as it goes."""
    pending = [(step, 0) for step in reversed(steps)]
    while pending or inner:
        if not pending:
            # Wrong clocks or parents can put calls inside one another in a ring, which no outer step leads to.
            pending = [(step, 0) for step in reversed(inner.popitem()[1])]
            continue
        step, depth = pending.pop()
        yield step, depth
        if isinstance(step, ToolStep):
            pending += [(nested, depth + 1) for nested in reversed(inner.pop(step, []))]
