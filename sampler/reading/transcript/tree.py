"""Builds a tree of a trace's spans and log records, and marks those that the user never sees."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from judgecore.settings.reading import ReadingSettings
from sampler.otlp.records import Event, LogRecord, Span
from sampler.reading.content.messages import MessagePart, Turn
from sampler.reading.content.payload import as_text
from sampler.reading.spans.dialects import CHAIN, MODEL, SpanKind
from sampler.reading.spans.events import as_event
from sampler.reading.spans.observation import BACKGROUND, RUNS, Content, Observation, observe

_IN_CONVERSATION = (*RUNS, MODEL)


class Parsed:
    """The input or the output of a span, with its messages split into turns, tool calls and results."""

    __slots__ = ("content", "exists", "items")

    def __init__(self, content: Content, items: list[MessagePart]) -> None:
        self.content, self.items = content, items
        self.exists = bool(items or content.unrecognised or content.is_cut)

    def texts_by(self, role: str) -> list[str]:
        return [item.text for item in self.items if isinstance(item, Turn) and item.role == role]


_UNREAD = Parsed(Content(), [])


@dataclass(slots=True, eq=False)
class Node:
    """A span in the tree. `is_internal` marks work inside a tool, retriever or check, which the user never sees."""

    observation: Observation
    parent: "Node | None"
    is_internal: bool
    # The outermost agent or chain around this span, or the span itself, that recorded an input or output.
    run: "Node | None" = None
    input: Parsed = _UNREAD
    output: Parsed = _UNREAD
    # Whether the span is inside a retriever or a check, where no model counts as one of the agents.
    is_background: bool = False
    # The innermost tool call that the span ran inside, and what the trace calls the agent whose span it is.
    caller: "Node | None" = None
    agent: str = ""
    # Whether it is a model call that recorded a prompt or a reply.
    is_recorded_call: bool = False
    # Copied from the observation, since every pass over the nodes asks for them.
    span: Span = field(init=False)
    kind: SpanKind = field(init=False)

    def __post_init__(self) -> None:
        self.span, self.kind = self.observation.span, self.observation.kind


def _read_prompt(content: Content, previous: Parsed) -> Parsed:
    """A prompt mostly repeats the previous one, and the messages that it repeats are not read again."""
    known = previous.content.messages
    with suppress(RecursionError):
        if content.messages[: len(known)] == known:
            return Parsed(content, previous.items + content.items("user", len(known)))
    return parse(content, "user")


def nodes_of(spans: dict[str, Span], logs: Sequence[LogRecord], reading: ReadingSettings) -> list[Node]:
    """Returns a node for each span that concerns models, with parents before their children."""
    logged = _logged_calls(spans, logs)
    children = defaultdict(list)
    for span in spans.values():
        children[span.parent_id].append(span)
    tops = [span for span in spans.values() if span.parent_id not in spans]
    nodes = []
    prompt = _UNREAD
    visited: set[str] = set()
    # Spans that no root leads to are in a cycle of parents, which is entered at its earliest span.
    starts = [*tops, *sorted(spans.values(), key=lambda span: span.start_ns)]
    pending: list[tuple[Span, Node | None]] = [(span, None) for span in reversed(starts)]
    while len(visited) < len(spans):
        span, parent = pending.pop()
        if span.span_id in visited:
            continue
        visited.add(span.span_id)
        for source in (span, logged.pop(span.span_id, None)):
            if source and (observation := observe(source, reading)):
                nodes.append(parent := _node(observation, parent, prompt))
                prompt = parent.input if parent.kind is MODEL else prompt
        if span.span_id in children:
            pending += [(child, parent) for child in reversed(children[span.span_id])]
    orphans = (observe(span, reading) for span in logged.values())
    return nodes + [_node(observation, None, prompt) for observation in orphans if observation]


def arrange(nodes: list[Node]) -> list[Node]:
    """Sorts the nodes by start time, and settles which of them belong to the conversation with the user."""
    # Where times tie, the call with the longer conversation came later.
    nodes.sort(key=lambda node: (node.span.start_ns, len(node.input.items) if node.kind is MODEL else 0))
    # A chain beside the model calls, such as one that saves a record, has an input and output that no user sees.
    if with_models := {node.run for node in nodes if node.kind is MODEL and node.input.exists}:
        for node in nodes:
            if (run := node.run) and run.kind is CHAIN and run.span.parent_id and run not in with_models:
                node.run = None
    if not any(node.input.exists or node.output.exists for node in nodes if not node.is_internal):
        # The whole service is a tool, such as an MCP server, and what its model says is its answer.
        for node in nodes:
            node.is_internal, node.is_background, node.caller = False, False, None
    return nodes


def _node(observation: Observation, parent: Node | None, previous_prompt: Parsed) -> Node:
    is_internal = parent is not None and (parent.is_internal or parent.kind not in _IN_CONVERSATION)
    node = Node(observation, parent, is_internal, parent.run if parent else None)
    node.is_background = parent is not None and (parent.is_background or parent.kind in BACKGROUND)
    is_run = node.kind in RUNS and not is_internal and (node.run is None or not node.run.input.texts_by("user"))
    if node.kind is MODEL:
        node.input = _read_prompt(observation.input(), previous_prompt)
        node.output = parse(observation.output(), "assistant")
        node.is_recorded_call = node.input.exists or node.output.exists
    elif is_run:
        node.input, node.output = parse(observation.input(), "user"), parse(observation.output(), "assistant")
        if node.run is None and (node.input.exists or node.output.exists):
            node.run = node
    return node


def parse(content: Content, default_role: str) -> Parsed:
    return Parsed(content, content.items(default_role))


def _logged_calls(spans: dict[str, Span], logs: Sequence[LogRecord]) -> dict[str, Span]:
    """For each span that has log records, returns a copy that carries those records as its events."""
    events: dict[str, dict[tuple[int, str, str], Event]] = defaultdict(dict)
    for record in sorted(logs, key=lambda record: record.time_ns):
        if event := as_event(record):
            events[record.span_id].setdefault((event.time_ns, event.name, as_text(event.attributes)), event)
    stand_ins = {}
    for span_id, distinct in events.items():
        ordered = list(distinct.values())
        span = spans.get(span_id) or Span(logs[0].trace_id, span_id, "", "", ordered[0].time_ns, ordered[-1].time_ns)
        stand_ins[span_id] = replace(span, attributes={}, events=ordered)
    return stand_ins
