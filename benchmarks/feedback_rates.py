"""python -m benchmarks.feedback_rates [--traces 400] [--runs 200]

Checks that the weighted pass rate stays unbiased when failures get more thumbs-downs, which come at any time. The
traffic, the users and a faultless judge are simulated. The sampler and the interval are the product's own.
"""

import argparse
import random
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from judgecore.feedback import Feedback
from judgecore.store.database import Database
from judgecore.store.ingest import samples
from judgecore.tally import Tally, tally
from judgecore.thinning import Thinning
from judgecore.verdict import Judgment, Verdict
from judgestats.estimates import Interval
from sampler.decide.decider import Decider
from tests.support.pipeline import Pipeline
from tests.support.traces import agent_spans, request_of, trace_id
from worker.reporting.rate_estimates import pass_rate

TRUE_RATE = 0.8
# These are the chances of a thumbs-down on a trace that passes, and on one that fails.
_COMPLAINS = {True: 0.03, False: 0.5}
_MOMENTS = ("before the trace", "while it waits", "in the grace period", "too late")


class Outcome(NamedTuple):
    """`bias` is the mean error against each run's own traffic, and `coverage` is of the true rate."""

    bias: float
    standard_error: float
    coverage: float
    unweighted: float


def one_run(pipeline: Pipeline, chance: random.Random, traces: int) -> tuple[float, Interval, float]:
    """Returns the traffic's own pass rate, the product's estimate, and the plain mean of the sample."""
    keys = [chance.getrandbits(64) for _ in range(traces)]
    passes = {trace_id(key): chance.random() < TRUE_RATE for key in keys}
    given = {moment: [] for moment in _MOMENTS}
    for each, passed in passes.items():
        if chance.random() < _COMPLAINS[passed]:
            given[chance.choice(_MOMENTS)].append(Feedback(each, "", "down"))
        if chance.random() < 0.2 * passed:
            given[chance.choice(_MOMENTS)].append(Feedback(each, "", "up"))
    pipeline.give(*given["before the trace"])
    pipeline.receive(request_of([agent_spans(key, at=pipeline.now)[0] for key in keys]))
    for moment, waits in zip(_MOMENTS[1:], ((10, 30), (1, 70), (1,)), strict=True):
        pipeline.give(*given[moment])
        for seconds in waits:
            pipeline.wait(seconds)
    sampled = pipeline.read(samples.get, passes)
    tallies = []
    for each, sample in sampled.items():
        judgment = Judgment("cheap", score=float(passes[each]), passed=passes[each])
        drawn = (sample.stratum, sample.probability, judgment)
        tallies.append(tally(Verdict(each, sample.trace.span, "r", "v", "j", 0, 0, *drawn, review_probability=0.0)))
    estimate = pass_rate(Tally(*map(sum, zip(*tallies, strict=True))))
    return fmean(passes.values()), estimate, fmean(passes[each] for each in sampled)


def simulate(traces: int, runs: int, is_thinned: bool) -> Outcome:
    chance, budget = random.Random(17), random.Random(18)
    with tempfile.TemporaryDirectory() as folder, closing(Database.scratch(Path(folder))) as database:
        pipeline = Pipeline(database, is_new=True)
        if is_thinned:
            pipeline.decider = Decider(
                database, pipeline.settings, pipeline.rubrics, lambda _: Thinning(1, budget.uniform(0.5, 1))
            )
            pipeline.wait(0)
        results = [one_run(pipeline, chance, traces) for _ in range(runs)]
    errors = [estimate.value - actual for actual, estimate, _ in results]
    coverage = fmean(estimate.low <= TRUE_RATE <= estimate.high for _, estimate, _ in results)
    return Outcome(fmean(errors), stdev(errors) / runs**0.5, coverage, fmean(plain for *_, plain in results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=400)
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args()
    for name, is_thinned in (("within the budget", False), ("thinned differently at each decision", True)):
        bias, error, coverage, unweighted = simulate(options.traces, options.runs, is_thinned)
        print(f"{name}: bias {bias:+.2%} ± {1.96 * error:.2%}, coverage {coverage:.1%}, unweighted {unweighted:.1%}")


if __name__ == "__main__":
    main()
