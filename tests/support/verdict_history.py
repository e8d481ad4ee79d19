"""Stored verdicts to order, for tests of figures and alerts."""

import itertools
import random

import orjson

from judgecore.store.ingest import samples
from judgecore.store.ingest.counts import traffic
from judgecore.store.verdicts import verdicts
from judgecore.times import hour_of
from judgecore.trace import JudgedSpan, Sample, Trace, Transcript
from judgecore.verdict import Judgment, Verdict

DAY = 86400
NOW = 1_800_000_000
_numbers = itertools.count(1)


def judgment(passed, tier="cheap", reasoning="The request was met."):
    if passed is None:
        return Judgment(tier, error="malformed: not JSON")
    return Judgment(tier, "judge", "pass" if passed else "fail", float(passed), passed, reasoning, 0.9)


def verdict(passed, at=NOW - 60, probability=1.0, reasoning="The request was met.", **fields):
    defaults = {
        "trace_id": f"{next(_numbers):032x}",
        "span": JudgedSpan("00f067aa0ba902b7", 0, 1),
        "rubric": "task_success",
        "rubric_version": "v1",
        "judge_version": "j1",
        "judged_at": at,
        "stratum": "failed_tools" if fields.get("failed_tools") else "successes",
        "first": judgment(passed, reasoning=reasoning),
    }
    return Verdict(traced_at=at, sampling_probability=probability, **defaults | fields)


def spread(count, rate, days_ago, days=7, **fields):
    """`count` verdicts over the `days` from `days_ago`, with the passes spread as evenly as the verdicts."""
    start = NOW - days_ago * DAY
    phase = random.Random(count).random()
    return [
        verdict(int((n + 1) * rate + phase) > int(n * rate + phase), start + (n + 0.5) / count * days * DAY, **fields)
        for n in range(count)
    ]


def store(database, *groups):
    """Stores the verdicts, and counts the traffic that they stand for."""
    new = [each for group in groups for each in group]
    counts = {}
    for each in new:
        segments = orjson.dumps(each.segments, option=orjson.OPT_SORT_KEYS).decode()
        count = counts.setdefault(
            traffic.TrafficKey(hour_of(each.traced_at), "", each.stratum, segments), traffic.Count()
        )
        count.traces += round(1 / each.sampling_probability)
        count.weight += 1 / each.sampling_probability
        count.sampled += 1
    with database.write() as connection:
        traffic.add(connection, counts)
        verdicts.save(connection, new)
    return new


def store_samples(database, judged):
    """A transcript for each verdict, with a "good answer" if it passed."""

    def sample(each):
        transcript = Transcript(f"Request {each.trace_id}", f"A {'good' if each.first.passed else 'poor'} answer")
        return Sample(Trace(each.trace_id, 1, each.span, transcript), each.traced_at, each.stratum, 1)

    with database.write() as connection:
        samples.add(connection, [sample(each) for each in judged], NOW)
