"""python -m benchmarks.budget_shares [--runs 10] [--hours 24]

Floods one of two services with fifty times its traffic, with and without shares of the budget. The sampler, thinning
and the rates are the product's own. The clock, the traffic and a faultless judge with a fixed price are simulated. No
reservation stops a call, so thinning alone has to keep the bill under the cap.
"""

import argparse
import random
import tempfile
from collections import defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from judgecore.store.database import Database
from judgecore.store.ingest import samples
from judgecore.store.providers import spend
from judgecore.store.queues import jobs
from judgecore.store.verdicts import verdicts
from judgecore.times import DAY, HOUR
from judgecore.verdict import Judgment, Verdict
from judgestats.estimates import Interval
from sampler.decide.decider import Decider
from tests.support.pipeline import Pipeline
from tests.support.traces import agent_spans, request_of, trace_id
from worker.budget.thinning import current_thinning
from worker.reporting.rates import rates_in_window

_MIDNIGHT = 21_000 * DAY
_STEP_SECONDS = 120
_PRICE = 0.01
_RATE = 0.5
_FLOOD = 50


class ServiceOutcome(NamedTuple):
    """`actual` is the pass rate of all the service's traces, and `lowest` the lowest probability in its sample."""

    actual: float
    estimate: Interval
    unweighted: float
    lowest: float


def simulate(seed: int, hours: int, shares: dict[str, float]) -> tuple[dict[str, ServiceOutcome], float]:
    """Runs the last `hours` of a day, and returns each service's outcome and the share of the cap that was spent.

    Each service sends a trace a minute. In the second quarter of the time the shop floods, and both pass less often.
    """
    chance, steps = random.Random(seed), hours * HOUR // _STEP_SECONDS
    budget = {"usd_per_day": 4 * hours * 60 * _RATE * _PRICE, "service_shares": shares}
    passes, sampled = defaultdict(dict), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, closing(Database.scratch(Path(folder))) as database:
        pipeline = Pipeline(database, rubrics=["task_success"], sampling={"successes": _RATE}, budget=budget)
        thinning = partial(current_thinning, database, pipeline.settings)
        pipeline.decider = Decider(database, pipeline.settings, pipeline.rubrics, thinning)
        for step in range(steps):
            pipeline.now = _MIDNIGHT - (steps - step) * _STEP_SECONDS
            pipeline.wait(0)
            is_flood, new = steps // 4 <= step < steps // 2, {}
            for service in "shop", "bank":
                keys = [chance.getrandbits(64) for _ in range(2 * (_FLOOD if is_flood and service == "shop" else 1))]
                pipeline.receive(request_of([agent_spans(key, at=pipeline.now - 5)[0] for key in keys], service))
                its = {trace_id(key): chance.random() < (0.6 if is_flood else 0.9) for key in keys}
                passes[service] |= its
                new |= its
            pipeline.wait(10)
            for verdict in _judge(pipeline, new):
                sampled[verdict.segments["service"]].append(verdict)
        rates = {each.segment: each.pass_rate for each in pipeline.read(rates_in_window, None, None, "service")}
        spent = pipeline.read(spend.day_so_far, pipeline.now).gone_usd
    outcomes = {
        service: ServiceOutcome(
            fmean(passes[service].values()),
            rates[service],
            fmean(each.first.passed for each in its),
            min(each.sampling_probability for each in its),
        )
        for service, its in sampled.items()
    }
    return outcomes, spent / budget["usd_per_day"]


def _judge(pipeline: Pipeline, passes: dict[str, bool]) -> list[Verdict]:
    judged = []
    for each, sample in pipeline.read(samples.get, passes).items():
        judgment = Judgment("cheap", score=float(passes[each]), passed=passes[each], cost_usd=_PRICE)
        times, drawn = (sample.traced_at, pipeline.now), (sample.stratum, sample.probability, judgment)
        judged.append(
            Verdict(each, sample.trace.span, "task_success", "v", "j", *times, *drawn, segments=sample.segments)
        )
    with pipeline.database.write() as connection:
        verdicts.save(connection, judged)
        connection.execute(jobs.jobs.delete())
        key = spend.SpendKey(spend.slot_of(pipeline.now), "cheap", "judge", False)
        spend.add(connection, {key: spend.SpendTotals(calls=len(judged), usd=len(judged) * _PRICE)})
    return judged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--hours", type=int, default=24)
    options = parser.parse_args()
    for shares in {}, {"shop": 0.5, "bank": 0.5}:
        runs = [simulate(seed, options.hours, shares) for seed in range(options.runs)]
        print(f"Shares {shares}: the highest bill was {max(bill for _, bill in runs):.0%} of the cap.")
        for service in "shop", "bank":
            its = [outcomes[service] for outcomes, _ in runs]
            errors = [each.estimate.value - each.actual for each in its]
            print(
                f"  {service}: lowest sampling rate {min(each.lowest for each in its):.1%}, "
                f"error {fmean(errors):+.1%} ± {1.96 * stdev(errors) / len(errors) ** 0.5:.1%}, "
                f"unweighted {fmean(each.unweighted - each.actual for each in its):+.1%}"
            )


if __name__ == "__main__":
    main()
