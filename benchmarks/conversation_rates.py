"""python -m benchmarks.conversation_rates [--conversations 1000] [--runs 1000]

Checks that the weighted pass rate of conversations covers the true one. The traffic and a faultless judge are
simulated; the sampling decisions and the interval are the product's own.
"""

import argparse
import random
from collections import Counter
from typing import NamedTuple

from judgecore.settings.sampling import Sampling
from judgecore.store.ingest.conversations import ConversationOutcome
from judgecore.store.ingest.turns import TurnDetails, TurnRecord
from judgecore.tally import Tally, tally
from judgecore.thinning import Thinning
from judgecore.trace import JudgedSpan
from judgecore.verdict import Judgment, Verdict
from sampler.decide.conversations.conversation_draw import next_outcome
from worker.reporting.rate_estimates import pass_rate


class Traffic(NamedTuple):
    """The chances, for a sound and then for a failed conversation, of another turn and of a long pause before it."""

    goes_on: tuple[float, float]
    pauses: tuple[float, float]
    is_thinned: bool = False


SCENARIOS = {
    "failures change nothing": Traffic((0.7, 0.7), (0.05, 0.05)),
    "failures make conversations longer": Traffic((0.6, 0.88), (0.05, 0.05)),
    "failures make them longer and resume more": Traffic((0.6, 0.85), (0.03, 0.3)),
    "the same, thinned differently at each decision": Traffic((0.6, 0.85), (0.03, 0.3), is_thinned=True),
}


def conversation(chance, traffic, sampling):
    """Returns whether it passes in the end, and the probability and result of its latest verdict, if it has one."""
    key, outcome, turns, failed, latest = chance.randbytes(16).hex(), ConversationOutcome(), [], False, None
    while True:
        number, tool_failed = len(turns), chance.random() < 0.03
        failed = failed or chance.random() < (0.5 if tool_failed else 0.04)
        details = TurnDetails((2 * number, 2 * number + 1, ""), ("tool",) * tool_failed)
        turns.append(TurnRecord(str(number), key, number, None, details))
        is_over = number > 0 and chance.random() > traffic.goes_on[failed]
        if is_over or chance.random() < traffic.pauses[failed]:
            thinning = Thinning(chance.uniform(0.5, 1), chance.uniform(0.3, 1)) if traffic.is_thinned else None
            earlier, outcome = outcome, next_outcome(sampling, outcome, turns, number, thinning)
            if outcome.revision > earlier.revision:
                latest = outcome.rate * outcome.upstream, not failed
        if is_over:
            return not failed, latest


def _tally(probability, passed):
    judgment = Judgment("cheap", score=float(passed), passed=passed)
    return tally(Verdict("", JudgedSpan("", 0, 0), "", "", "", 0, 0, "", probability, judgment, review_probability=0))


def simulate(traffic, conversations, runs, seed=1):
    """The truth is the pass rate of all the runs together, which stands in for that of endless traffic."""
    chance, sampling, passes, rates = random.Random(seed), Sampling(), 0, []
    for _ in range(runs):
        results = [conversation(chance, traffic, sampling) for _ in range(conversations)]
        passes += sum(passed for passed, _ in results)
        verdicts = Counter(latest for _, latest in results if latest)
        rows = [[count * value for value in _tally(*verdict)] for verdict, count in verdicts.items()]
        rates.append(pass_rate(Tally._make(map(sum, zip(*rows, strict=True)))))
    truth = passes / (conversations * runs)
    covered = sum(rate.low <= truth <= rate.high for rate in rates) / runs
    return {"truth": truth, "bias": sum(rate[0] for rate in rates) / runs - truth, "covered": covered}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--conversations", type=int, default=1000, help="in each run")
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    for name, traffic in SCENARIOS.items():
        figures = simulate(traffic, options.conversations, options.runs)
        print(f"{name}: {', '.join(f'{label} {value:.2%}' for label, value in figures.items())}", flush=True)
