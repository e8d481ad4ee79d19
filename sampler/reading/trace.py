"""Reads a sampled trace into the one transcript that judges are shown."""

from collections.abc import Iterable, Sequence

from judgecore.settings.reading import Reading
from judgecore.trace import OWN_SCOPE, JudgedSpan, Skip, Trace, Transcript
from sampler.otlp import LogRecord, Span
from sampler.reading import cuts, wording
from sampler.reading.dialects import Kind
from sampler.reading.dialogue import Dialogue
from sampler.reading.ends import End, answer_of, find_answer, find_request, request_of
from sampler.reading.messages import Turn
from sampler.reading.observation import RUNS
from sampler.reading.outlook import Outlook, combine, glance
from sampler.reading.payload import as_text, encodable, first, presentable
from sampler.reading.steps import Said, Step, Used, left_waiting, merge, tool_spans
from sampler.reading.tree import Node, arrange

_OUTPUT_TOKENS = ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion")
_UNFINISHED = (
    "unfinished: the trace's root span never arrived and no span holds a finished answer. Check that the "
    "application flushes its spans before it exits, and that every service exports to tracejudge"
)


def read_trace(
    spans: Sequence[Span], logs: Sequence[LogRecord], reading: Reading, outlook: Outlook | None = None
) -> Trace | Skip:
    """`outlook` spares a second glance at spans that have had one."""
    outlook = outlook or combine([glance(spans, logs, reading)])
    if outlook.skip:
        return outlook.skip
    # Of a span that was sent twice, the fuller copy is kept.
    ordered = sorted(spans, key=lambda span: (span.start_ns, span.end_ns, len(span.attributes)))
    distinct = {span.span_id: span for span in ordered if span.scope != OWN_SCOPE}
    nodes = arrange(distinct, logs, reading)
    main = [node for node in nodes if not node.is_aside]
    runs = [node for node in main if node.kind in RUNS and node.run]
    models = [node for node in main if node.kind is Kind.MODEL and (node.input.exists or node.output.exists)]
    request = find_request(runs, models)
    if not request.node:
        return Skip.NO_CONTENT

    tool_steps = tool_spans(nodes, reading)
    steps = merge(tool_steps, _follow(Dialogue(outlook.failed_tools, reading), nodes, request))
    answer = find_answer(runs, models, steps)
    if models and not (answer.text or answer.is_cut) and _is_withheld(models[-1]):
        return Skip.NO_CONTENT
    if steps and isinstance(last := steps[-1], Said) and last.text.strip() == answer.text.strip():
        steps.pop()
    # Where tools have spans, a call that has none is a model's way to give structured output.
    if models and not (answer.text and tool_steps):
        steps += left_waiting(models[-1], steps)
    _show_failure(steps, outlook.failed_tools)

    judged = _span_to_judge(answer.node or request.node, main)
    ending = wording.ending(main, judged, steps, has_answer=bool(answer.text))
    speakers = [model for model in models if answer.text and answer_of(model).text == answer.text][-1:] or models[-1:]
    # A call recorded in log records has its model's name on the span above them.
    speakers += [model.parent for model in speakers if model.parent and model.parent.kind is Kind.MODEL]
    retrieved = wording.retrieved(nodes)
    transcript = Transcript(
        request=presentable(request.text),
        answer=presentable(answer.text),
        system=wording.system([*models[:1], *speakers[:1]]) or wording.system(runs[:1]),
        history=wording.history(request.before),
        steps=(*wording.steps(steps, request.text, retrieved), *ending),
        retrieved=retrieved,
        reference=_reference(distinct.values(), reading),
        model=_label(speakers, "model") or outlook.model,
    )
    span = judged.span
    is_whole = answer.text or any(not span.parent_id for span in distinct.values())
    return Trace(
        trace_id=span.trace_id,
        span_count=len(distinct),
        span=JudgedSpan(span.span_id, span.start_ns, span.end_ns, span.resource, _label(speakers, "response_id")),
        transcript=transcript,
        flaw=_cut(request, answer, list(distinct.values())) or (None if is_whole else _UNFINISHED),
        conversation_id=_label(nodes, "conversation"),
        user_id=_label(nodes, "user"),
    )


def _follow(dialogue: Dialogue, nodes: list[Node], request: End) -> list[Step]:
    models = [node for node in nodes if node.kind is Kind.MODEL and node.input.items]
    dialogue.recall([*request.before, Turn("user", request.text)])
    for model in models[:1]:
        dialogue.recall(request_of(model).before)
    told = {model.run for model in models}
    first_run = next((node for node in nodes if node.run), None)
    for node in nodes:
        if node.kind is Kind.MODEL:
            dialogue.hear(node)
        elif node.run is node and not node.is_aside:
            if node is not first_run:
                dialogue.say(node.span.start_ns, "user", request_of(node).text)
            if node not in told:
                dialogue.hear(node)
    if models and models[-1].run:
        dialogue.hear_closing_results(models[-1].run)
    return dialogue.steps


def _is_withheld(model: Node) -> bool:
    """Whether a model replied, but its instrumentation recorded only the prompt."""
    attributes = model.observation.attributes
    counted = first(attributes, _OUTPUT_TOKENS) not in (None, 0, "0")
    is_redacted = attributes.get("output.value") == "__REDACTED__"
    return is_redacted or (counted and not model.observation.output_keys and not model.output.content.messages)


def _show_failure(steps: list[Step], failed_tools: tuple[str, ...]) -> None:
    """A failure that only an agent's own record holds, and no model call, must still be seen."""
    if not any(isinstance(step, Used) and step.failed for step in steps):
        steps += [Used((0, 0), "", name, "", None, failed=True) for name in failed_tools]


def _span_to_judge(node: Node, main: list[Node]) -> Node:
    """The outermost agent, chain with content, or model call around a span."""
    judged = node
    while node.parent:
        node = node.parent
        if node.kind in (Kind.AGENT, Kind.MODEL) or node.run is node:
            judged = node
    # Where the links between spans are broken, the times still show which agent made a call.
    span = judged.span
    around = (n for n in main if n.kind is Kind.AGENT and n.span.start_ns < span.start_ns < span.end_ns < n.span.end_ns)
    return next(around, judged) if judged.kind is Kind.MODEL else judged


def _cut(request: End, answer: End, spans: list[Span]) -> str | None:
    if any(span.resource.get(cuts.PARTIAL) for span in spans):
        return "truncated: Tempo returned only part of the trace. Raise its `max_bytes_per_trace`"
    for name, end in (("request", request), ("answer", answer)):
        if end.is_cut or cuts.looks_cut(end.text, spans):
            return f"truncated: the {name} was cut short before it reached tracejudge. {cuts.ADVICE}"
    return None


def _reference(spans: Iterable[Span], reading: Reading) -> str | None:
    values = (first(span.attributes, reading.reference_keys) for span in spans)
    return next((presentable(as_text(value)) for value in values if value is not None), None)


def _label(nodes: Iterable[Node], field: str) -> str | None:
    labels = (node.observation.label(getattr(node.observation.layout.keys, field)) for node in nodes)
    return next(map(encodable, filter(None, labels)), None)
