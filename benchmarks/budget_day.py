"""A simulated day of agent traffic under the default rubrics, models and cap: what is judged, and the bill.

    python -m benchmarks.budget_day DATA_FOLDER [--traces 100000] [--failed-share 0.04] [--cap 50] [--days 1]
                                    [--rubrics NAME ...] [--conversations]

The traces are tau-bench's recorded runs, each as one trace or, with --conversations, as a trace for each turn.
The clock and the provider, with its prompt cache, are simulated; thinning, prompts, escalation,
the SDKs, prices and the cap are the product's own. The provider's habits are the constants below.
"""

import argparse
import asyncio
import json
import math
import os
import random
import re
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from unittest import mock

from judgecore.draw import draw
from judgecore.prompt import JudgePaused, JudgeUnavailable
from judgecore.settings import Settings
from judgecore.settings.budget import Budget
from judgecore.settings.sampling import FAILED_TOOLS
from judgecore.store import alerts
from judgecore.store.database import Database
from judgecore.store.ingest.counts import demand
from judgecore.store.queues import jobs
from judgecore.store.verdicts import verdicts
from judgecore.times import DAY
from judgecore.trace import Conversation, JudgedSpan, OfferedTool, Sample, Trace
from rubrics.config import Config
from sampler.decide.strata import is_sampled, sampling_rate_of
from sampler.reading.conversation import stitch
from tests.sampler.reading.spans import Otel, read, replay
from tests.support.tau_bench import tau_runs
from tests.support.tau_turns import turns_of
from tracejudge.demo.simulated_provider import KEY, Answer, SimulatedProvider
from worker.budget.prices import TYPICAL_OUTPUT_TOKENS
from worker.budget.spending import spending
from worker.budget.thinning import current_thinning
from worker.judging.sample_judge import SampleJudge, is_skipped
from worker.providers.client import ProviderClient

UNSURE_SHARE = 0.05
START = 1_798_848_000
STEP = 60
REFRESH = 300
# The recordings hold no tool definitions, so each tool that they call gets a description of this length.
DESCRIPTION_BYTES = 200
SUBJECT = re.compile(r"\(subject (\w+)\)")


def trace_of(run, since=0, tools=()):
    messages = [{key: value for key, value in message.items() if key != "tool_calls" or value} for message in run]
    transcript = replace(read(replay(messages, Otel, since=since)).transcript, model="gpt-4o", tools=tools)
    return Trace(f"{since:032x}", 1, JudgedSpan("0" * 16, since, since), transcript)


def tools_called_in(runs):
    calls = (call["function"] for run in runs for message in run for call in message.get("tool_calls") or ())
    parameters = {call["name"]: json.loads(call["arguments"]) for call in calls}
    return tuple(
        OfferedTool(name, "x" * DESCRIPTION_BYTES, ", ".join(f"{key}: string" for key in keys))
        for name, keys in parameters.items()
    )


def subjects_of(run, tools):
    """Returns a trace for each turn, with the history resent, and then the whole conversation if it has several."""
    turns = [trace_of(run[:end], start, tools) for start, end in turns_of(run)]
    return [*turns, stitch(turns)] if len(turns) > 1 else turns


def has_failed_tool(trace):
    return any(call.failed for call in trace.transcript.tool_calls)


def respond(call):
    """The verdict depends on the subject's id alone, so a change to the prompt's text does not change it."""
    subject = SUBJECT.search(call.user)[1]
    unsure = draw("unsure", subject) < UNSURE_SHARE
    verdict = "pass" if draw("verdict", subject) < 0.42 else "fail"
    content = {"justification": "Simulated.", "verdict": verdict, "confidence": 0.6 if unsure else 0.9}
    if "failing_turn" in call.schema["properties"]:
        content["failing_turn"] = int(verdict == "fail")
    return Answer(content, output_tokens=TYPICAL_OUTPUT_TOKENS)


class Simulation:
    def __init__(self, settings, database, providers, runs, failed_share):
        """Each of `runs` lists what could be judged of one run, with the whole run last."""
        self.settings, self.database, self.failed_share = settings, database, failed_share
        self.cascades = [
            SampleJudge(database, settings, each, providers) for each in Config.of(settings).rubrics.values()
        ]
        self.runs = {failed: [run for run in runs if has_failed_tool(run[-1]) == failed] for failed in (True, False)}
        self.traces_per_run = sum(
            share * fmean(max(len(run) - 1, 1) for run in self.runs[failed])
            for failed, share in ((True, failed_share), (False, 1 - failed_share))
        )
        self.random, self.counts, self.waiting = random.Random(1), Counter(), []

    def arrive(self, trace, subject_id, now, wanted):
        failed = has_failed_tool(trace)
        chance = sampling_rate_of(self.settings.sampling, failed)
        wanted[failed] += chance.rate
        chance = chance.thinned(self.thinning)
        conversation = Conversation(subject_id, 1, (subject_id,)) if trace.transcript.turn_starts else None
        self.counts["conversation" if conversation else "trace", chance.stratum] += 1
        if is_sampled(self.settings.sampling, subject_id, chance.rate):
            # No two prompts may be the same, or they would be paid for once.
            unique = replace(trace.transcript, request=f"{trace.transcript.request} (subject {subject_id[:8]})")
            trace = replace(trace, trace_id=subject_id, transcript=unique)
            sample = Sample(trace, now, chance.stratum, chance.probability, conversation=conversation)
            self.waiting += [(cascade, sample) for cascade in self.cascades if not is_skipped(cascade.rubric, sample)]

    async def step(self, now, runs):
        if now % REFRESH == 0:
            self.thinning = current_thinning(self.database, self.settings, now)
            for cascade in self.cascades:
                cascade.refresh()
        wanted = Counter()
        for _ in range(runs):
            subject_id, failed = self.random.getrandbits(128), self.random.random() < self.failed_share
            for number, trace in enumerate(self.random.choice(self.runs[failed])):
                self.arrive(trace, f"{subject_id ^ number << 96:032x}", now, wanted)
        tried, self.waiting = self.waiting, []
        done = [verdict for verdict in await asyncio.gather(*(self.judge(*job) for job in tried)) if verdict]
        self.counts.update(("judged", verdict.scope, verdict.stratum) for verdict in done)
        self.counts["escalated"] += sum(verdict.strong is not None for verdict in done)
        with self.database.write() as connection:
            demand.add(connection, now, [(demand.REST, demand.Demand(wanted[True], wanted[False]))])
            verdicts.save(connection, done)
            connection.execute(jobs.jobs.delete())
            for cascade, sample in self.waiting:
                jobs.add(connection, [sample.subject_id], [cascade.rubric.name], now)
        return self.thinning

    async def judge(self, cascade, sample):
        while True:
            try:
                return await cascade.judge(sample)
            except JudgePaused:
                self.waiting.append((cascade, sample))
                return None
            except JudgeUnavailable as wait:
                await asyncio.sleep(wait.retry_after)

    def report(self, midnight, factors):
        bill, counts = spending(self.database, midnight, midnight + DAY - 1), self.counts
        with self.database.read() as connection:
            firing = [alert.title for alert in alerts.listed(connection, ended_since=midnight)]
        for scope in ("trace", "conversation"):
            for stratum in (FAILED_TOOLS, "successes"):
                if seen := counts[scope, stratum]:
                    print(f"  {scope}s, {stratum}: {counts['judged', scope, stratum]:,} verdicts on {seen:,}")
        print(f"  escalated: {counts['escalated']:,}; still waiting: {len(self.waiting):,}; alerts: {firing}")
        for (tier, model), tally in bill.by_model.items():
            tokens = tally.input_tokens // max(tally.calls, 1)
            print(f"  {tier} {model}: {tally.calls:,} calls of {tokens:,} tokens, ${tally.usd:.3f}")
        cap = self.settings.budget.usd_per_day
        print(f"  bill: ${bill.usd:.3f} of ${cap:g}; the strong judge alone: ${bill.strong_alone_usd:.2f}")
        for kind in ("failed_tools", "others"):
            shown = " ".join(f"{getattr(each, kind):.2f}" for each in factors[7200 // STEP - 1 :: 7200 // STEP])
            print(f"  factor for {kind}, every two hours: {shown}")
        counts.clear()


async def simulate(settings, runs, options):
    database = Database.open(settings)
    # Four times as busy at 15:00 as at 03:00.
    shape = [1 - 0.6 * math.cos(2 * math.pi * (second - 3 * 3600) / DAY) for second in range(0, DAY, STEP)]
    now = START
    with mock.patch("time.time", lambda: now):
        async with ProviderClient(settings, database) as providers:
            simulation = Simulation(settings, database, providers, runs, options.failed_share)
            runs_a_day = options.traces / simulation.traces_per_run
            due = [round(runs_a_day * sum(shape[:step]) / sum(shape)) for step in range(len(shape) + 1)]
            for day in range(options.days):
                midnight, factors = START + day * DAY, []
                for step in range(len(shape)):
                    now = midnight + step * STEP
                    factors.append(await simulation.step(now, due[step + 1] - due[step]))
                print(f"Day {day + 1}: {options.traces:,} traces; a tool fails in {options.failed_share:.0%} of runs")
                simulation.report(midnight, factors)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="a folder with trajectories/tau_bench_airline_gpt4o.json.gz")
    parser.add_argument("--traces", type=int, default=100_000)
    parser.add_argument("--failed-share", type=float, default=0.04, help="in tau-bench itself it is 0.18")
    parser.add_argument("--keys", nargs="+", choices=["anthropic", "openai"], default=["anthropic", "openai"])
    parser.add_argument("--days", type=int, default=1)
    parser.add_argument("--cap", type=float, default=Budget().usd_per_day)
    parser.add_argument("--rubrics", nargs="+", default=Settings.model_fields["rubrics"].default)
    parser.add_argument("--conversations", action="store_true", help="a trace for each turn, with tool definitions")
    options = parser.parse_args()
    recorded = tau_runs(options.data)
    tools = tools_called_in(recorded)
    runs = [subjects_of(run, tools) if options.conversations else [trace_of(run)] for run in recorded]
    with SimulatedProvider(respond, record=False) as provider, tempfile.TemporaryDirectory() as folder:
        for name in ("anthropic", "openai"):
            os.environ[f"{name.upper()}_API_KEY"] = KEY if name in options.keys else ""
            os.environ[f"{name.upper()}_BASE_URL"] = provider.judge(name, "")["base_url"]
        settings = Settings(
            database=f"sqlite:///{folder}/day.db", budget={"usd_per_day": options.cap}, rubrics=options.rubrics
        )
        asyncio.run(simulate(settings, runs, options))


if __name__ == "__main__":
    main()
