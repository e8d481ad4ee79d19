"""Reads a sampled trace into the one transcript that judges are shown."""

from collections.abc import Iterable, Sequence

from judgecore.settings.reading import Reading
from judgecore.trace import OWN_SCOPE, JudgedSpan, Skip, Trace, Transcript
from sampler.otlp import LogRecord, Span
from sampler.reading import cuts, wording
from sampler.reading.dialects import Kind
from sampler.reading.dialogue import Dialogue
from sampler.reading.ends import End, answer_of, find_answer, find_request, request_of
from sampler.reading.observation import RUNS
from sampler.reading.outlook import combine, glance
from sampler.reading.payload import encodable, presentable
from sampler.reading.steps import Said, Step, Used, left_waiting, merge, tool_spans
from sampler.reading.tree import Node, arrange

_UNFINISHED = (
    "unfinished: the trace's root span never arrived and no span holds a finished answer. Check that the "
    "application flushes its spans before it exits, and that every service exports to tracejudge"
)


def read_trace(spans: Sequence[Span], logs: Sequence[LogRecord], reading: Reading) -> Trace | Skip:
    outlook = combine([glance(spans, logs, reading)])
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

    dialogue = Dialogue(outlook.failed_tools, reading)
    _follow(dialogue, nodes, runs, request)
    steps = merge(tool_spans(nodes, reading), dialogue.steps)
    answer = find_answer(runs, models, steps)
    if steps and isinstance(last := steps[-1], Said) and last.text.strip() == answer.text.strip():
        steps.pop()
    if models and not answer.text:
        steps += left_waiting(models[-1], steps)
    _show_failure(steps, outlook.failed_tools)

    judged = _span_to_judge(answer.node or request.node)
    speakers = [model for model in models if answer.text and answer_of(model).text == answer.text][-1:] or models[-1:]
    # A call recorded in log records has its model's name on the span above them.
    speakers += [model.parent for model in speakers if model.parent and model.parent.kind is Kind.MODEL]
    retrieved = wording.retrieved(nodes)
    transcript = Transcript(
        request=presentable(request.text),
        answer=presentable(answer.text),
        system=wording.system([*models[:1], *speakers[:1]]) or wording.system(runs[:1]),
        history=wording.history(request.before),
        steps=(*wording.steps(steps, request.text, retrieved), *wording.ending(main, judged, bool(answer.text))),
        retrieved=retrieved,
        model=_label(speakers, "model") or outlook.model,
    )
    span = judged.span
    # A root in another service never comes, but an agent's own span shows just as well that its work is over.
    has_ended = judged.kind is Kind.AGENT and judged.parent is None and judged.span.is_error
    is_whole = answer.text or has_ended or any(not span.parent_id for span in distinct.values())
    return Trace(
        trace_id=span.trace_id,
        span_count=len(distinct),
        span=JudgedSpan(span.span_id, span.start_ns, span.end_ns, span.resource, _label(speakers, "response_id")),
        transcript=transcript,
        flaw=_cut(request, answer, list(distinct.values())) or (None if is_whole else _UNFINISHED),
        conversation_id=_label(nodes, "conversation"),
        user_id=_label(nodes, "user"),
    )


def _follow(dialogue: Dialogue, nodes: list[Node], runs: list[Node], request: End) -> None:
    dialogue.begin(request.before, request.text)
    told = {node.run for node in nodes if node.kind is Kind.MODEL and node.input.items}
    later_runs = {run for run in runs if run.run is run}
    for node in nodes:
        if node.kind is Kind.MODEL:
            dialogue.hear(node)
        elif node in later_runs:
            dialogue.say(node.span.start_ns, "user", request_of(node).text)
            if node not in told:
                dialogue.hear(node)


def _show_failure(steps: list[Step], failed_tools: tuple[str, ...]) -> None:
    """A failure that only an agent's own record holds, and no model call, must still be seen."""
    if not any(isinstance(step, Used) and step.failed for step in steps):
        steps += [Used((0, 0), "", name, "", None, failed=True) for name in failed_tools]


def _span_to_judge(node: Node) -> Node:
    """The outermost agent around a span, else the outermost chain with content, else the model call itself."""
    line = [node]
    while line[-1].parent:
        line.append(line[-1].parent)
    outermost_first = line[::-1]
    enclosing = (above for above in outermost_first if above.kind in (Kind.AGENT, Kind.MODEL) or above.run is above)
    return next(enclosing, node)


def _cut(request: End, answer: End, spans: list[Span]) -> str | None:
    for name, end in (("request", request), ("answer", answer)):
        if end.is_cut or cuts.looks_cut(end.text, spans):
            return f"truncated: the {name} was cut short before it reached tracejudge. {cuts.ADVICE}"
    return None


def _label(nodes: Iterable[Node], field: str) -> str | None:
    labels = (node.observation.label(getattr(node.observation.layout.keys, field)) for node in nodes)
    return next(map(encodable, filter(None, labels)), None)
