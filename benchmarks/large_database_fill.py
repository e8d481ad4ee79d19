"""Fills a database with made-up verdicts, failure modes, labels and users' feedback."""

import itertools
import random
import string
import time

from judgecore.draw import draw
from judgecore.feedback import Feedback
from judgecore.store import alerts
from judgecore.store.calibration import label_queue, labels
from judgecore.store.ingest import decisions, feedback
from judgecore.store.ingest.counts import segments
from judgecore.store.ingest.decisions import SamplingDecision
from judgecore.trace import Message, ToolCall, Transcript
from judgecore.verdict import Escalation
from rubrics.loader import load_rubric
from tests.support.console import drift_alert, store_judged
from tests.support.failure_history import sort_at_random
from tests.support.verdict_history import DAY, judgment, verdict
from worker.drift.bursts import update_bursts

RUBRICS = [load_rubric(name) for name in ("task_success", "tool_use", "safety")]
DAYS = 28
LABELS = 200
RARE_WORD = "quagga"
TRANSCRIPT = Transcript(
    request="Move my flight to Friday, and refund the seat.",
    answer="Your flight is now on Friday.",
    steps=(Message("assistant", "Looking."), ToolCall("find_booking", '{"id": 7}', '{"day": "Monday"}', False)),
)


def made_up(traces):
    """Oldest first, with reasoning drawn from 20,000 words by Zipf's law, and a release half-way through.

    That release is a canary for a tenth of the traffic, and the first of all ended after a week.
    """
    rng, now = random.Random(1), time.time()
    vocabulary = ["refund", *("".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 9))) for _ in range(20_000))]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(vocabulary) + 1)))

    def reasoning(number):
        return " ".join(rng.choices(vocabulary, cum_weights=weights, k=40) + [RARE_WORD] * (number == 5))

    for number in range(traces):
        failed, is_canary = rng.random() < 0.3, number > traces / 2 and rng.random() < 0.1
        shared = {
            "trace_id": f"{rng.getrandbits(128):032x}",
            "at": now - DAYS * DAY * (1 - number / traces),
            "probability": 1.0 if failed else 0.1,
            "failed_tools": ("find_booking",) * failed,
            "segments": {
                "service": "support",
                "feature": f"feature-{int(rng.expovariate(0.4)) % 10}",
                "environment": "staging" if rng.random() < 0.05 else "production",
                "version": "1.0" if number < traces / 4 else "3.0" if is_canary else "2.0",
            },
            "user_id": f"user-{rng.randrange(50_000)}",
            "request_fingerprint": f"{rng.getrandbits(64):016x}",
        }
        for rubric in RUBRICS:
            passed, escalated = rng.random() < (0.45 if failed else 0.9), rng.random() < 0.15
            yield verdict(
                passed,
                reasoning=reasoning(number),
                rubric=rubric.name,
                rubric_version=rubric.version,
                escalation=Escalation.LOW_CONFIDENCE if escalated else None,
                strong=judgment(passed, "strong", reasoning(number)) if escalated else None,
                **shared,
            )


def fill(database, count):
    stream = made_up(-(-count // len(RUBRICS)))
    while batch := list(itertools.islice(stream, 3000)):
        last = store_judged(database, batch, TRANSCRIPT)
        seen = {(int(each.traced_at // DAY), *pair): 1 for each in batch for pair in each.segments.items()}
        with database.write() as connection:
            segments.add(connection, seen)
            _add_feedback(connection, batch[:: 20 * len(RUBRICS)])
    now = time.time()
    sort_at_random(database, [rubric.name for rubric in RUBRICS], now)
    update_bursts(database, now)
    with database.write() as connection:
        alerts.start(connection, drift_alert(last[:30:3]))
        for rubric in RUBRICS:
            for trace_id, probability in label_queue.next_offers(connection, rubric.name, rubric.version, LABELS):
                name = "pass" if draw("label", trace_id) < 0.5 else "fail"
                given = (name, *rubric.grades[name][:2], "", now, probability)
                label = labels.Label(trace_id, rubric.name, rubric.version, *given)
                labels.save(connection, label, labels.sample_of(connection, trace_id))


def _add_feedback(connection, rated):
    drawn = [
        SamplingDecision(
            each.trace_id,
            each.traced_at,
            each.traced_at,
            "",
            each.stratum,
            rate=each.sampling_probability,
            sampled=True,
        )
        for each in rated
    ]
    decisions.save(connection, drawn)
    thumbs = ("down" if draw("thumb", each.trace_id) < 0.3 else "up" for each in rated)
    given = [
        Feedback(each.trace_id, "", thumb, received_at=each.traced_at)
        for each, thumb in zip(rated, thumbs, strict=True)
    ]
    feedback.add(connection, given)
