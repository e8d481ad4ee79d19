"""Prints the demo's results, which it reads back from the database and the simulated sinks."""

import textwrap
import time

from judgecore.store.calibration import labels
from judgecore.store.database import Database
from judgecore.store.verdicts import verdicts
from judgecore.tally import FAILED_TOOL
from judgecore.times import WEEK
from judgecore.trace import Message
from judgecore.verdict import Verdict
from judgecore.wording import rate_with_interval
from rubrics.config import Config
from tracejudge.demo.simulated_sinks import SimulatedSinks
from tracejudge.output.terminal import heading, say
from tracejudge.queries.rates.failures import gather_failures
from tracejudge.queries.rates.report import gather_report
from tracejudge.queries.status import PipelineStatus

_WIDTH = 100
_RUBRIC = "task_success"
_STRATA = {"failed_tools": "with a failed tool call", "thumbs_down": "with a thumbs-down", "successes": "others"}
_LINES_LEFT_OUT = ("Pass rate:", "Failure mode", "This alert ends")


def show_results(database: Database, config: Config, status: PipelineStatus, sinks: SimulatedSinks) -> None:
    with database.read() as connection:
        found = list(verdicts.find(connection, verdicts.Filter()))
    _show_sampling(database, config, status, sinks)
    _show_escalation(found)
    _show_failure_modes(database, config)
    _show_conversation(database, found)
    _show_alerts(sinks)
    heading("Try it on your own application")
    _line("Set ANTHROPIC_API_KEY or OPENAI_API_KEY, and run `tracejudge doctor && tracejudge serve`.")
    _line('Send a copy of your traces to http://127.0.0.1:4318/v1/traces. See "Use it" in the README.')


def _show_sampling(database: Database, config: Config, status: PipelineStatus, sinks: SimulatedSinks) -> None:
    heading(f"{status.traces_sampled:,} of {status.traces_received:,} traces were judged")
    strata = [(status.strata[name], words) for name, words in _STRATA.items() if name in status.strata]
    _line(", ".join(f"{count.sampled:,} of {count.traces:,} {words}" for count, words in strata) + ".")
    share = config.settings.sampling.successes
    _line(f"The others are sampled at {share:.0%} here (`sampling.successes`), and weighted to stand for the rest.")
    _line(f"{len(sinks.spans):,} verdicts, on traces and conversations, went back to the tracing backend as spans.")
    now = time.time()
    for rate in gather_report(database, config, now - WEEK, None, None, now).rates:
        if rate.pass_rate:
            rubric = rate.evaluator_version.rubric
            _line(f"{rubric}: {rate_with_interval(rate.pass_rate)} of all traffic passed in the last 7 days.")


def _show_escalation(found: list[Verdict]) -> None:
    if escalated := [verdict for verdict in found if verdict.strong and not verdict.conversation]:
        shown = max(escalated, key=lambda verdict: verdict.first.label != verdict.final.label)
        heading(f"The strong judge checks the cheap one (this verdict was escalated for {shown.escalation})")
        for judgment in filter(None, [shown.first, shown.strong]):
            _line(f"{judgment.model}: {judgment.label or 'unscored'}. {judgment.error or judgment.reasoning}")


def _show_failure_modes(database: Database, config: Config) -> None:
    heading(f"Why {_RUBRIC} fails, as shares of the last 7 days' traffic")
    modes = gather_failures(database, config, time.time(), rubric=_RUBRIC).top_modes
    for mode in modes:
        change = mode.change_in_words if mode.change in ("up", "down") else None
        places = [each.segment for each in mode.concentrations if not each.segment.startswith(FAILED_TOOL)]
        remarks = ", ".join(filter(None, [change, *places]))
        _line(f"{mode.share.value:>5.1%}  {mode.name:<46}{remarks}")
    if not modes:
        _line("Too few verdicts have failed for failure modes to be named.")


def _show_conversation(database: Database, found: list[Verdict]) -> None:
    if not (judged := [verdict for verdict in found if verdict.conversation]):
        return
    shown = max(judged, key=lambda verdict: verdict.final.failing_turn or 0)
    with database.read() as connection:
        sample = labels.sample_of(connection, shown.subject_id)
    heading(f"Conversation {shown.conversation_id}, judged as a whole")
    if sample:
        transcript = sample.trace.transcript
        said = [step.text for step in transcript.steps if isinstance(step, Message)]
        texts = [transcript.request, *said, transcript.answer]
        for number, (request, answer) in enumerate(zip(texts[::2], texts[1::2], strict=True), 1):
            _line(f"{number}. User:  {request}")
            _line(f"   Agent: {answer}")
    turn = f" in turn {shown.final.failing_turn}" if shown.final.failing_turn else ""
    _line(f"Verdict: {shown.final.label or 'unscored'}{turn}. {shown.final.error or shown.final.reasoning}")


def _show_alerts(sinks: SimulatedSinks) -> None:
    shown = sorted((alert for alert in sinks.alerts if alert["rubric"] == _RUBRIC), key=lambda alert: alert["kind"])
    for alert in shown:
        heading(
            f"{'Canary' if alert['kind'] == 'variant' else 'Drift'} alert, shortened from what the webhook received"
        )
        for line in alert["text"].splitlines():
            if not line.startswith(_LINES_LEFT_OUT):
                _line(line)
    if not shown:
        heading("No alert")
        _line("So few traces cannot tell a fall from chance, and tracejudge does not guess.")


def _line(text: str) -> None:
    say(textwrap.fill(text, _WIDTH, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False))
