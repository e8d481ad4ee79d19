"""Verdicts of variants that run side by side."""

from judgecore.times import HOUR
from tests.support.verdict_history import NOW, verdict

SHOP = {"service": "shop", "environment": "production"}


def hourly_verdicts(first, last, per_hour, rate, probability=1.0, end=NOW, **segments):
    """Verdicts from `first` up to `last` hours after `end`, which pass at exactly this rate."""
    count = (last - first) * per_hour
    outcomes = [int((n + 1) * rate) > int(n * rate) for n in range(count)]
    times = [end + (first + (n + 0.5) / per_hour) * HOUR for n in range(count)]
    return [verdict(*each, probability, segments=SHOP | segments) for each in zip(outcomes, times, strict=True)]
