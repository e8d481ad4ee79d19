"""Prints the demo's results, which it reads back from the database and the simulated sinks."""

import textwrap

from judgecore.store.database import Database
from judgecore.store.verdicts import verdicts
from judgecore.verdict import Verdict
from tracejudge.demo.simulated_sinks import SimulatedSinks
from tracejudge.output.terminal import heading, say, shorten
from tracejudge.output.verdicts import print_judgments, print_verdicts
from tracejudge.queries.status import PipelineStatus

_NEXT_STEPS = """\
Install tracejudge, give it ANTHROPIC_API_KEY or OPENAI_API_KEY, and run `tracejudge doctor && tracejudge serve`.
Then send a copy of your traces to http://127.0.0.1:4318/v1/traces. The README has each step, under "Use it"."""


def show_results(database: Database, status: PipelineStatus, sinks: SimulatedSinks) -> None:
    with database.read() as connection:
        found = list(verdicts.find(connection, verdicts.Filter()))
    heading("Sampling")
    for stratum, count in sorted(status.strata.items()):
        say(f"  {stratum:<14}{count.sampled:>5,} of {count.traces:,} traces judged")
    heading("Verdicts")
    print_verdicts(_varied(found), as_json=False)
    _show_escalation(found)
    if sinks.spans:
        span = sinks.spans[-1]
        heading(f"On the trace ({len(sinks.spans):,} verdict spans reached the simulated backend)")
        say(f"  {span.name}, a child of span {span.parent_id} in trace {span.trace_id}")
        for key, value in span.attributes.items():
            if key.startswith("gen_ai.") or key.endswith(("judge_model", "probability")):
                say(f"    {key} = {shorten(str(value), 90)}")
    heading("Drift alert, as the webhook received it")
    for alert in sinks.alerts:
        say(textwrap.indent(alert["text"], "  "))
    if not sinks.alerts:
        say("  None: so few traces cannot tell a fall from chance, and tracejudge does not guess.")
    heading("Point your own application at it")
    say(textwrap.indent(_NEXT_STEPS, "  "))


def _varied(found: list[Verdict]) -> list[Verdict]:
    """Picks the newest verdict for each combination of stratum, label and feature."""
    kinds = {(each.stratum, each.final.label, each.segments.get("feature")): each for each in reversed(found)}
    return sorted(kinds.values(), key=lambda verdict: verdict.final.label or "", reverse=True)


def _show_escalation(found: list[Verdict]) -> None:
    if escalated := [verdict for verdict in found if verdict.strong]:
        overturned = max(escalated, key=lambda verdict: verdict.first.label != verdict.final.label)
        heading(f"An escalation ({len(escalated):,} of {len(found):,} verdicts went to the strong tier)")
        say(f"  Trace {overturned.trace_id}, escalated for {overturned.escalation}")
        print_judgments(overturned)
