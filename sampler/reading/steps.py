"""What happened between the request and the answer: tool spans, merged with what the messages show."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from math import inf

from judgecore.settings.reading import Reading
from sampler.reading.dialects import Kind
from sampler.reading.envelopes import tool_arguments, tool_result
from sampler.reading.failure import is_pause, tool_span_failed
from sampler.reading.messages import Call
from sampler.reading.tree import Node

Place = tuple[int, float]


@dataclass(slots=True, eq=False)
class Said:
    place: Place
    role: str
    text: str


@dataclass(slots=True, eq=False)
class Used:
    """A tool call. `result` is None where none was recorded."""

    place: Place
    id: str
    name: str
    arguments: str
    result: str | None
    failed: bool = False

    def absorb(self, twin: "Used") -> None:
        """Takes in another record of the same call."""
        self.place = min(self.place, twin.place)
        self.id = self.id or twin.id
        self.arguments = self.arguments or twin.arguments
        if not self.result or (twin.failed and not self.failed and twin.result):
            self.result = self.result if twin.result is None else twin.result
        self.failed = self.failed or twin.failed


Step = Said | Used


def tool_spans(nodes: list[Node], reading: Reading) -> list[Used]:
    """One step for each call, though a framework, an MCP client and its server may each have recorded it."""
    steps: dict[Node, Used] = {}
    latest: dict[tuple[str, str], Node] = {}
    for node in nodes:
        if node.kind is not Kind.TOOL:
            continue
        step = _read_tool_span(node, reading)
        keys = [(step.name, step.id), (step.name, step.arguments)]
        outer = steps.get(node.parent) if node.parent else None
        twin = outer if outer and (outer.name.endswith(step.name) or step.name.endswith(outer.name)) else None
        for key in keys:
            if not twin and (other := latest.get(key)) and node.span.start_ns < other.span.end_ns:
                ids = {step.id, steps[other].id}
                if (len(ids) == 1 and step.id) or (
                    "" in ids and key == keys[1] and other.span.scope != node.span.scope
                ):
                    twin = steps[other]
            latest[key] = node
        if twin:
            twin.absorb(step)
        steps[node] = twin or step
    return list(dict.fromkeys(steps.values()))


def _read_tool_span(node: Node, reading: Reading) -> Used:
    observation = node.observation
    error, value = observation.error(), observation.result()
    failed = tool_span_failed(observation, error, reading)
    result = None if value is None else tool_result(value)
    if is_pause(observation, error):
        result = "[paused for a person's approval]"
    elif failed and error and not result:
        result = None if error == "error" else error
    call_id = observation.label(observation.layout.keys.call_id)
    # At equal times a tool runs after the model call that asked for it.
    place = (node.span.start_ns, inf)
    return Used(place, call_id, observation.tool_name(), tool_arguments(observation.arguments()), result, failed)


def merge(from_spans: list[Used], from_messages: list[Step]) -> list[Step]:
    """All steps in order, with a call that both a span and a message show appearing once."""
    unmatched = dict.fromkeys(step for step in from_messages if isinstance(step, Used))
    free = dict.fromkeys(from_spans)
    for fields in (("id", "name"), ("id",), ("name", "arguments"), ("name",), ("result",), ("arguments",)):
        waiting = defaultdict(deque[Used])
        for step in free:
            waiting[tuple(getattr(step, name) for name in fields)].append(step)
        for step in list(unmatched):
            key = tuple(getattr(step, name) for name in fields)
            if all(key) and waiting[key]:
                twin = waiting[key].popleft()
                twin.absorb(step)
                del free[twin], unmatched[step]
    # A handoff's span is named after the agent that takes over, and its message after a made-up tool.
    if any(step.name.startswith("handoff to ") for step in from_spans):
        unmatched = {step: None for step in unmatched if step.failed or not step.name.startswith("transfer_to_")}
    kept = [step for step in from_messages if isinstance(step, Said) or step in unmatched]
    return sorted([*kept, *from_spans], key=lambda step: step.place)


def left_waiting(model: Node, steps: list[Step]) -> list[Step]:
    """The calls that the last model asked for and that nothing shows to have run."""
    ran = Counter(step.name for step in steps if isinstance(step, Used) and step.place >= (model.span.start_ns, inf))
    waiting: list[Step] = []
    for item in model.output.items:
        if isinstance(item, Call):
            ran[item.name] -= 1
            if ran[item.name] < 0:
                waiting.append(Used((model.span.end_ns, inf), item.id, item.name, tool_arguments(item.arguments), None))
    return waiting
