"""Four workers against a small cap, with far more traffic than it pays for, while workers are killed.

python -m benchmarks.budget_workers [--traces 12000] [--cap 2] [--kills 3] [--foretold 0.5]

`serve`, Redis and PostgreSQL are real. The provider is simulated, and keeps its own bill. The half hour before the
run is written into the database as traffic that foretells a share of what then comes. With --foretold 0
it all comes as a surprise, and the workers run into the cap itself.
"""

import argparse
import re
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

from judgecore.chunks import chunks
from judgecore.draw import draw
from judgecore.store import alerts
from judgecore.store.database import Database
from judgecore.store.ingest.counts import demand
from judgecore.times import DAY
from tests.support.cli import Cli
from tests.support.programs import wait_for
from tests.support.servers import Postgres, Redis
from tests.support.service import Deployment, reply
from tests.support.traces import agent_spans, request_of
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider
from worker.budget.spending import spending_today

PRICES = {"cheap": {"input": 1, "output": 5}, "strong": {"input": 4, "output": 20}}
INPUT_TOKENS, OUTPUT_TOKENS = 900, 100
FAILED_SHARE, SUCCESSES = 0.1, 0.5
TRACES_A_SECOND = 100


def has_failed_tool(key):
    return draw("tool", str(key)) < FAILED_SHARE


def passes(key):
    return draw("pass", str(key)) < (0.3 if has_failed_tool(key) else 0.9)


class Judge:
    """Always right. It bills each call as it arrives, whether or not the caller lives to read the reply."""

    def __init__(self):
        self.usd = 0.0

    def __call__(self, call):
        price = PRICES[call.model]
        self.usd += (INPUT_TOKENS * price["input"] + OUTPUT_TOKENS * price["output"]) / 1e6
        verdict = "pass" if passes(re.search(r"order (\d+)", call.user)[1]) else "fail"
        return Answer(reply(verdict), input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS, delay=0.5)


def foretell(database, traces):
    now = time.time()
    in_a_slot = traces * demand.SLOT / (DAY - now % DAY)
    with database.write() as connection:
        for back in (1, 2, 3):
            failed, others = in_a_slot * FAILED_SHARE, in_a_slot * (1 - FAILED_SHARE) * SUCCESSES
            demand.add(connection, now - back * demand.SLOT, [(demand.REST, demand.Demand(failed, others))])


def capped_run(folder, traces, cap, kills, foretold):
    judge = Judge()
    with ExitStack() as stack:
        provider = stack.enter_context(SimulatedProvider(judge, record=False))
        deployment = Deployment(
            Cli(folder),
            database=stack.enter_context(Postgres()).new_database(),
            broker=stack.enter_context(Redis(folder)).url,
            judges={
                tier: [provider.judge("openai", tier, price=PRICES[tier], max_output_tokens=200)] for tier in PRICES
            },
            sampling={"successes": SUCCESSES},
            budget={"usd_per_day": cap},
        )
        database = Database.open(deployment.settings)
        stack.callback(database.close)
        foretell(database, traces * foretold)
        stack.enter_context(deployment.serve("sampler", "scheduler"))
        workers = [stack.enter_context(deployment.serve("worker", name=f"worker-{n}")) for n in range(4)]
        seconds = list(chunks(range(traces), TRACES_A_SECOND))
        victims = {(n + 1) * len(seconds) // (2 * kills + 2): workers[n % 4] for n in range(kills)}
        for second, keys in enumerate(seconds):
            spans = [span for key in keys for span in agent_spans(key, failed=has_failed_tool(key))]
            deployment.post(request_of(spans)).raise_for_status()
            time.sleep(1)
            if second in victims:
                victims[second].kill()
                victims[second].start()

        def is_over():
            before = judge.usd
            time.sleep(20)
            return judge.usd == before and not deployment.status().undecided

        wait_for(is_over, "the calls to end", 900)
        (figure,), judged = deployment.cli.json("report"), deployment.cli.json("verdicts")
        with database.read() as connection:
            raised = [alert.title for alert in alerts.listed(connection, ended_since=0)]
        status, books = deployment.status(), spending_today(database, time.time())
    chances = sorted(verdict["sampling_probability"] for verdict in judged)
    return {
        "cap": cap,
        "provider's bill": round(judge.usd, 4),
        "our books": books.record(),
        "verdicts": len(judged),
        "jobs kept for tomorrow": status.judging.jobs,
        "sampling probabilities": f"{chances[0]:.3g} to {chances[-1]:.3g}",
        "true pass rate": fmean(map(passes, range(traces))),
        "weighted pass rate": figure["pass_rate"],
        "interval": (figure["low"], figure["high"]),
        "plain mean of the verdicts": fmean(verdict["score"] for verdict in judged),
        "alerts": raised,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=12_000)
    parser.add_argument("--cap", type=float, default=2)
    parser.add_argument("--kills", type=int, default=3)
    parser.add_argument("--foretold", type=float, default=0.5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measured = capped_run(Path(scratch), options.traces, options.cap, options.kills, options.foretold)
    for heading, value in measured.items():
        print(f"{heading}: {value}")
    if measured["provider's bill"] > options.cap:
        raise SystemExit("The cap was passed.")
    if not measured["interval"][0] <= measured["true pass rate"] <= measured["interval"][1]:
        raise SystemExit("The true pass rate is outside the interval, as it should be in about one run of twenty.")
