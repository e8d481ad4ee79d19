"""A simulated day of agent traffic under the default rubrics, models and cap: what is judged, and the bill.

    python -m benchmarks.budget_day DATA_FOLDER [--traces 100000] [--failed-share 0.04] [--cap 50] [--days 1]

The traces are tau-bench's recorded runs. The clock and the provider are simulated; thinning, prompts, escalation,
the SDKs, prices and the cap are the product's own. The provider's habits are the constants below.
"""

import argparse
import asyncio
import math
import os
import random
import re
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

from judgecore.draw import draw
from judgecore.prompt import JudgePaused, JudgeUnavailable
from judgecore.settings import Settings
from judgecore.settings.budget import Budget
from judgecore.settings.sampling import FAILED_TOOLS
from judgecore.store import alerts
from judgecore.store.database import Database
from judgecore.store.ingest import demand
from judgecore.store.queues import jobs
from judgecore.store.verdicts import verdicts
from judgecore.times import DAY
from judgecore.trace import JudgedSpan, Sample, Trace
from rubrics.config import Config
from sampler.decide.strata import is_sampled, sampling_rate_of
from tests.sampler.reading.spans import Otel, read, replay
from tests.support.tau_bench import tau_runs
from tracejudge.demo.simulated_provider import KEY, Answer, SimulatedProvider
from worker.budget.prices import TYPICAL_OUTPUT_TOKENS
from worker.budget.spending import spending
from worker.budget.thinning import current_thinning
from worker.judging.sample_judge import SampleJudge
from worker.providers.client import ProviderClient

UNSURE_SHARE = 0.05
START = 1_798_848_000
STEP = 60
SUBJECT = re.compile(r"\(subject (\w+)\)")


def transcript_of(run):
    messages = [{key: value for key, value in message.items() if key != "tool_calls" or value} for message in run]
    return replace(read(replay(messages, Otel)).transcript, model="gpt-4o")


def respond(call):
    """The verdict depends on the subject's id alone, so a change to the prompt's text does not change it."""
    subject = SUBJECT.search(call.user)[1]
    unsure = draw("unsure", subject) < UNSURE_SHARE
    verdict = "pass" if draw("verdict", subject) < 0.42 else "fail"
    return Answer(
        {"justification": "Simulated.", "verdict": verdict, "confidence": 0.6 if unsure else 0.9},
        output_tokens=TYPICAL_OUTPUT_TOKENS,
    )


class Simulation:
    def __init__(self, settings, database, providers, transcripts, failed_share):
        self.settings, self.database, self.failed_share = settings, database, failed_share
        self.cascades = [
            SampleJudge(database, settings, each, providers) for each in Config.of(settings).rubrics.values()
        ]
        self.runs = {
            failed: [each for each in transcripts if any(call.failed for call in each.tool_calls) == failed]
            for failed in (True, False)
        }
        self.random, self.counts, self.waiting = random.Random(1), Counter(), []

    async def step(self, now, traces):
        thinning, wanted = current_thinning(self.database, self.settings, now), Counter()
        for _ in range(traces):
            trace_id, failed = f"{self.random.getrandbits(128):032x}", self.random.random() < self.failed_share
            run = self.random.choice(self.runs[failed])
            chance = sampling_rate_of(self.settings.sampling, failed)
            wanted[failed] += chance.rate
            chance = chance.thinned(thinning)
            self.counts[chance.stratum] += 1
            if is_sampled(self.settings.sampling, trace_id, chance.rate):
                # No two prompts may be the same, or they would be paid for once.
                unique = replace(run, request=f"{run.request} (subject {trace_id[:8]})")
                trace = Trace(trace_id, 1, JudgedSpan("0" * 16, 0, 0), unique)
                sample = Sample(trace, now, chance.stratum, chance.probability)
                self.waiting += [(cascade, sample) for cascade in self.cascades]
        tried, self.waiting = self.waiting, []
        done = [verdict for verdict in await asyncio.gather(*(self.judge(*job) for job in tried)) if verdict]
        self.counts.update(f"judged {verdict.stratum}" for verdict in done)
        self.counts["escalated"] += sum(verdict.strong is not None for verdict in done)
        with self.database.write() as connection:
            demand.add(connection, now, wanted[True], wanted[False])
            verdicts.save(connection, done)
            connection.execute(jobs.jobs.delete())
            for cascade, sample in self.waiting:
                jobs.add(connection, [sample.trace.trace_id], [cascade.rubric.name], now)
        return thinning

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
        print(f"  failed-tool traces judged: {counts[f'judged {FAILED_TOOLS}']:,} of {counts[FAILED_TOOLS]:,}")
        print(f"  other traces judged: {counts['judged successes']:,} of {counts['successes']:,}")
        print(f"  escalated: {counts['escalated']:,}; still waiting: {len(self.waiting):,}; alerts: {firing}")
        for (tier, model), tally in bill.by_model.items():
            tokens = tally.input_tokens // max(tally.calls, 1)
            print(f"  {tier} {model}: {tally.calls:,} calls of {tokens:,} tokens, ${tally.usd:.2f}")
        cap = self.settings.budget.usd_per_day
        print(f"  bill: ${bill.usd:.2f} of ${cap:g}; the strong judge alone: ${bill.strong_alone_usd:.2f}")
        for kind in ("failed_tools", "others"):
            shown = " ".join(f"{getattr(each, kind):.2f}" for each in factors[7200 // STEP - 1 :: 7200 // STEP])
            print(f"  factor for {kind}, every two hours: {shown}")
        counts.clear()


async def simulate(settings, transcripts, options):
    database = Database.open(settings)
    # Four times as busy at 15:00 as at 03:00.
    shape = [1 - 0.6 * math.cos(2 * math.pi * (second - 3 * 3600) / DAY) for second in range(0, DAY, STEP)]
    due = [round(options.traces * sum(shape[:step]) / sum(shape)) for step in range(len(shape) + 1)]
    now = START
    with mock.patch("time.time", lambda: now):
        async with ProviderClient(settings, database) as providers:
            simulation = Simulation(settings, database, providers, transcripts, options.failed_share)
            for day in range(options.days):
                midnight, factors = START + day * DAY, []
                for step in range(len(shape)):
                    now = midnight + step * STEP
                    factors.append(await simulation.step(now, due[step + 1] - due[step]))
                print(f"Day {day + 1}: {options.traces:,} traces, {options.failed_share:.0%} with a failed tool call")
                simulation.report(midnight, factors)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="a folder with trajectories/tau_bench_airline_gpt4o.json.gz")
    parser.add_argument("--traces", type=int, default=100_000)
    parser.add_argument("--failed-share", type=float, default=0.04, help="in tau-bench itself it is 0.18")
    parser.add_argument("--keys", nargs="+", choices=["anthropic", "openai"], default=["anthropic", "openai"])
    parser.add_argument("--days", type=int, default=1)
    parser.add_argument("--cap", type=float, default=Budget().usd_per_day)
    options = parser.parse_args()
    transcripts = [transcript_of(run) for run in tau_runs(options.data)]
    with SimulatedProvider(respond, record=False) as provider, tempfile.TemporaryDirectory() as folder:
        for name in ("anthropic", "openai"):
            os.environ[f"{name.upper()}_API_KEY"] = KEY if name in options.keys else ""
            os.environ[f"{name.upper()}_BASE_URL"] = provider.judge(name, "")["base_url"]
        settings = Settings(database=f"sqlite:///{folder}/day.db", budget={"usd_per_day": options.cap})
        asyncio.run(simulate(settings, transcripts, options))


if __name__ == "__main__":
    main()
