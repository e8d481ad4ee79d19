"""Reads a sampled trace into the one transcript that judges are shown."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

from judgecore.settings.reading import ReadingSettings
from judgecore.trace import OWN_SCOPE, Agent, JudgedSpan, Skip, Trace, Transcript
from sampler.otlp.records import LogRecord, Span
from sampler.reading.content.messages import Turn
from sampler.reading.content.payload import as_text, encodable, first, presentable
from sampler.reading.prescan import Prescan, combine, prescan_part
from sampler.reading.spans.dialects import AGENT, MODEL
from sampler.reading.spans.ids import continues_response, stated_ids, trace_ids
from sampler.reading.spans.observation import RUNS
from sampler.reading.transcript import formatting
from sampler.reading.transcript.agents import Agents, instructions
from sampler.reading.transcript.dialogue import Dialogue
from sampler.reading.transcript.evidence import missing_evidence
from sampler.reading.transcript.nesting import by_call, flattened, own_calls, sub_agent_steps
from sampler.reading.transcript.parent_calls import link_callers
from sampler.reading.transcript.request_and_answer import (
    Utterance,
    answer_of,
    find_answer,
    find_request,
    last_reply,
    request_of,
)
from sampler.reading.transcript.steps import MessageStep, Step, ToolStep, merge, pending_calls, tool_spans
from sampler.reading.transcript.tree import Node, arrange, nodes_of


def read_trace(
    spans: Sequence[Span], logs: Sequence[LogRecord], reading: ReadingSettings, prescan: Prescan | None = None
) -> Trace | Skip:
    """Pass `prescan` if the spans have been pre-scanned already, so that the work is not repeated."""
    prescan = prescan or combine([prescan_part(spans, logs, reading)])
    if prescan.skip:
        return prescan.skip
    # Of a span that was sent twice, the fuller copy is kept.
    ordered = sorted(spans, key=lambda span: (span.start_ns, span.end_ns, len(span.attributes)))
    distinct = {span.span_id: span for span in ordered if span.scope != OWN_SCOPE}
    nodes = arrange(link_callers(nodes_of(distinct, logs, reading), reading))
    main = [node for node in nodes if not node.is_internal]
    runs = [node for node in main if node.kind in RUNS and node.run]
    models = [node for node in main if node.is_recorded_call]
    request = find_request(runs, models)
    if not request.node:
        return Skip.NO_CONTENT

    calls = tool_spans(nodes, reading)
    inside = by_call(nodes, calls)
    outermost = inside.pop(None, [])
    tool_steps = own_calls(outermost, calls)
    steps = merge(tool_steps, _message_steps(Dialogue(prescan.failed_tools, reading), outermost, request))
    answer = find_answer(runs, models, steps)
    missing = missing_evidence(request, answer, main, list(distinct.values()))
    if isinstance(missing, Skip):
        return missing
    if steps and isinstance(last := steps[-1], MessageStep) and last.text.strip() == answer.text.strip():
        steps.pop()
    # Where tools have spans, a call that has none is a model's way to give structured output.
    if (replier := last_reply(runs, models)) and not (answer.text and (tool_steps or replier.kind is not MODEL)):
        steps += pending_calls(replier, steps, answer.tool)

    matching = (model for model in reversed(models) if answer.text and answer_of(model).text == answer.text)
    speakers = list(islice(matching, 1)) or models[-1:]
    # A call recorded in log records has its model's name on the span above them.
    speakers += [model.parent for model in speakers if model.parent and model.parent.kind is MODEL]
    agents = Agents(nodes, speakers[0] if speakers else None)
    inner = {
        call: sub_agent_steps(call, held, calls, Dialogue(prescan.failed_tools, reading), agents)
        for call, held in inside.items()
        if call
    }
    # A failure that only an agent's own record holds, and no model call, must still be shown to the judge.
    if not any(isinstance(step, ToolStep) and step.failed for step in chain(steps, *inner.values())):
        steps += [ToolStep((0, 0), "", name, "", None, failed=True) for name in prescan.failed_tools]

    judged = _span_to_judge(answer.node or request.node, main)
    ending = formatting.ending(main, judged, steps, has_answer=bool(answer.text))
    retrieved = formatting.retrieved(nodes)
    agent, *other_agents = agents.all or [Agent("")]
    transcript = Transcript(
        request=presentable(request.text),
        answer=presentable(answer.text),
        system=agent.system or instructions([run.input for run in runs[:1]]),
        history=formatting.history(request.before),
        steps=(*formatting.steps(flattened(steps, inner), agents.name_of, request.text, retrieved), *ending),
        retrieved=retrieved,
        reference=_reference(distinct.values(), reading),
        model=_label(speakers, "model") or prescan.model,
        tools=agent.tools,
        agent=agent.name,
        other_agents=tuple(other_agents),
        answered_by=agents.name_of(speakers[0]) if speakers and answer.text else "",
    )
    span = judged.span
    ids = trace_ids(*stated_ids(spans, logs, reading))
    return Trace(
        trace_id=span.trace_id,
        span_count=len(distinct),
        span=JudgedSpan(span.span_id, span.start_ns, span.end_ns, span.resource, _label(speakers, "response_id")),
        transcript=transcript,
        flaw=missing,
        conversation_id=ids.conversation_id,
        user_id=ids.user_id,
        continues_response=bool(models) and continues_response(models[0].observation.attributes),
    )


def _message_steps(dialogue: Dialogue, nodes: list[Node], request: Utterance) -> list[Step]:
    models = [node for node in nodes if node.kind is MODEL and node.input.items]
    dialogue.mark_seen([*request.before, Turn("user", request.text)])
    dialogue.mark_seen(request_of(models[0]).before if models else [])
    runs_with_replies = {model.run for model in models if model.output.items}
    first_run = next((node for node in nodes if node.run), None)
    for node in nodes:
        if node.kind is MODEL:
            dialogue.add_messages(node)
        elif node.run is node and not node.is_internal:
            if node is not first_run:
                dialogue.add_message(node.span.start_ns, "user", request_of(node).text)
            if node not in runs_with_replies:
                dialogue.add_messages(node)
    if models and models[-1].run:
        dialogue.add_closing_results(models[-1].run)
    return dialogue.steps


def _span_to_judge(node: Node, main: list[Node]) -> Node:
    """Returns the outermost agent, chain with content, or model call around a span."""
    judged = node
    while node.parent:
        node = node.parent
        if node.kind in (AGENT, MODEL) or node.run is node:
            judged = node
    # Where the links between spans are broken, the times still show which agent made a call.
    span = judged.span
    around = (n for n in main if n.kind is AGENT and n.span.start_ns < span.start_ns < span.end_ns < n.span.end_ns)
    return next(around, judged) if judged.kind is MODEL else judged


def _reference(spans: Iterable[Span], reading: ReadingSettings) -> str | None:
    values = (first(span.attributes, reading.reference_keys) for span in spans)
    return next((presentable(as_text(value)) for value in values if value is not None), None)


def _label(nodes: Iterable[Node], field: str) -> str | None:
    for node in nodes:
        if (keys := getattr(node.observation.layout.keys, field)) and (label := node.observation.label(keys)):
            return encodable(label)
    return None
