"""Builds the steps between request and answer, by merging tool spans with the tool calls seen in messages."""

from collections import defaultdict, deque
from dataclasses import dataclass
from math import inf

from judgecore.settings.reading import ReadingSettings
from sampler.reading.content.envelopes import result_layers, result_text, tool_arguments
from sampler.reading.content.messages import CallPart, Result
from sampler.reading.content.payload import WITHHELD
from sampler.reading.spans.dialects import ANSWERING_TOOLS, MODEL, TOOL
from sampler.reading.spans.pauses import HANDOFF_SPAN, is_handoff_tool, is_pause
from sampler.reading.spans.tool_failure import tool_span_failed
from sampler.reading.transcript.tree import Node

StepPosition = tuple[int, float]
# A tool span and a message are matched on these fields, with the most reliable combination first.
_MATCHES = (
    *(("id", "name", "result"), ("id", "name"), ("id",), ("name", "arguments", "result"), ("name", "arguments")),
    *(("name", "result"), ("name",), ("result",), ("arguments",)),
)


@dataclass(slots=True, eq=False)
class MessageStep:
    """A message. `by` is a span of the agent that wrote it or was prompted with it."""

    position: StepPosition
    role: str
    text: str
    by: Node | None = None


@dataclass(slots=True, eq=False)
class ToolStep:
    """A tool call. `result` is None where none was recorded, and `by` is a span of the agent that made the call."""

    position: StepPosition
    id: str
    name: str
    arguments: str
    result: str | None
    failed: bool = False
    by: Node | None = None
    # Whether `result` is only the name of a kind of error, which any recorded text improves on.
    is_bare_error: bool = False

    def merge_in(self, duplicate: "ToolStep") -> None:
        """Merges another record of the same call into this one."""
        self.position = min(self.position, duplicate.position)
        self.id = self.id or duplicate.id
        # LangChain records a lone argument without its name.
        if self.arguments in duplicate.arguments:
            self.arguments = duplicate.arguments
        if not self.result or (duplicate.failed and not self.failed and duplicate.result):
            self.result = self.result if duplicate.result is None else duplicate.result
        elif self.is_bare_error and duplicate.result:
            self.result, self.is_bare_error = duplicate.result, duplicate.is_bare_error
        self.failed = self.failed or duplicate.failed
        # The model call that asked for a tool tells its agent more surely than the place of the tool's span does.
        if duplicate.by and duplicate.by.kind is MODEL:
            self.by = duplicate.by


Step = MessageStep | ToolStep


def tool_spans(nodes: list[Node], reading: ReadingSettings) -> dict[Node, ToolStep]:
    """Maps each tool span to its call. A framework, an MCP client and its server may all record the same call."""
    steps: dict[Node, ToolStep] = {}
    latest: dict[tuple[str, str], Node] = {}
    for node in nodes:
        if node.kind is not TOOL:
            continue
        step = _read_tool_span(node, reading)
        by_id, by_arguments = (step.name, step.id), (step.name, step.arguments)
        for other in (node.parent, latest.get(by_id), latest.get(by_arguments)):
            if other and other in steps and _is_duplicate(node, step, other, steps):
                steps[other].merge_in(step)
                step = steps[other]
                break
        steps[node] = step
        latest[by_id] = latest[by_arguments] = node
    return steps


def _is_duplicate(node: Node, step: ToolStep, earlier: Node, steps: dict[Node, ToolStep]) -> bool:
    earlier_step = steps[earlier]
    if earlier is node.parent:
        # Frameworks put the server's name before an MCP tool's.
        return earlier_step.name.endswith(step.name) or step.name.endswith(earlier_step.name)
    if node.span.start_ns >= earlier.span.end_ns:
        return False
    # Sub-agents that run at the same time may make calls that look the same.
    if node.caller and earlier.caller and steps.get(node.caller) is not steps.get(earlier.caller):
        return False
    if step.id and earlier_step.id:
        return step.id == earlier_step.id
    same_arguments = step.arguments == earlier_step.arguments or not (step.arguments and earlier_step.arguments)
    return same_arguments and earlier.span.scope != node.span.scope


def _read_tool_span(node: Node, reading: ReadingSettings) -> ToolStep:
    observation = node.observation
    layers = result_layers(observation.result())
    failed = tool_span_failed(observation, layers, reading)
    result = None if layers[0] is None else result_text(layers)
    is_bare_error = False
    if is_pause(observation):
        result = "[paused for a person's approval]"
    elif failed and result in (*WITHHELD, "{}"):
        error = observation.error_text()
        result, is_bare_error = without_traceback(error) or None, " " not in error
    call_id = observation.label(observation.layout.keys.call_id)
    # At equal times a tool runs after the model call that asked for it.
    position = (node.span.start_ns, inf)
    arguments = tool_arguments(observation.arguments())
    return ToolStep(position, call_id, observation.tool_name(), arguments, result, failed, node, is_bare_error)


def without_traceback(error: str) -> str:
    """Removes a stack trace that follows the error message."""
    return error.partition("Traceback (most recent call last)")[0].strip() or error


def merge(from_spans: list[ToolStep], from_messages: list[Step]) -> list[Step]:
    """Returns all steps in order. A call that both a span and a message show appears once."""
    unmatched = dict.fromkeys(step for step in from_messages if isinstance(step, ToolStep))
    free = dict.fromkeys(from_spans)
    for fields in _MATCHES if unmatched and free else ():
        waiting: dict[tuple[str, ...], deque[ToolStep]] = defaultdict(deque)
        for step in free:
            waiting[tuple(getattr(step, name) for name in fields)].append(step)
        for step in list(unmatched):
            key = tuple(getattr(step, name) for name in fields)
            if all(key) and waiting[key]:
                duplicate = waiting[key].popleft()
                duplicate.merge_in(step)
                del free[duplicate], unmatched[step]
    # A handoff's span and message have different names, and a code agent reports its tools' output without any.
    handoffs = [step for step in from_spans if step.name.startswith(HANDOFF_SPAN)]
    transfers = [step for step in unmatched if handoffs and is_handoff_tool(step.name) and not step.failed]
    for handoff, transfer in zip(handoffs, transfers, strict=False):
        handoff.arguments = transfer.arguments
    for step in [*transfers, *(step for step in unmatched if from_spans and not step.name and not step.failed)]:
        del unmatched[step]
    kept = [step for step in from_messages if isinstance(step, MessageStep) or step in unmatched]
    return sorted([*kept, *from_spans], key=lambda step: step.position)


def pending_calls(model: Node, steps: list[Step], output_tool: str = "") -> list[Step]:
    """Returns the last model's tool calls that never ran, and fills in missing arguments of those that did."""
    ran: dict[str, deque[ToolStep]] = defaultdict(deque)
    for step in steps:
        if isinstance(step, ToolStep) and step.position >= (model.span.start_ns, inf):
            ran[step.name].append(step)
    waiting: list[Step] = []
    # A tool that the provider runs has its result in the same reply.
    answered = {item.id for item in model.output.items if isinstance(item, Result)}
    for call in model.output.items:
        if isinstance(call, CallPart) and call.name not in (*ANSWERING_TOOLS, output_tool) and call.id not in answered:
            arguments = tool_arguments(call.arguments)
            if ran[call.name]:
                done = ran[call.name].popleft()
                done.arguments = done.arguments or arguments
            else:
                waiting.append(ToolStep((model.span.end_ns, inf), call.id, call.name, arguments, None, by=model))
    return waiting
