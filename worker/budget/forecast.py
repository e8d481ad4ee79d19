"""Forecasts the traffic of the rest of the day from counts of traces in ten-minute intervals."""

from collections.abc import Mapping
from statistics import median_low

from judgecore.store.ingest.counts.demand import SLOT, slot_of
from judgecore.times import DAY

HISTORY_DAYS = 3
# A rise counts as lasting once it has filled this many intervals. A shorter one is a burst, and predicts nothing.
_RISE_INTERVALS = 3
_FALL_INTERVALS = 36


def expected_traffic(counts: Mapping[int, float], now: float, until: float) -> float:
    """Follows the daily pattern of the last few days, adjusted for a lasting rise or fall in traffic."""
    if not counts:
        return 0.0
    first, current = min(counts), slot_of(now)

    def usual(slot: int) -> float | None:
        around = range(-_RISE_INTERVALS * SLOT, (_RISE_INTERVALS + 1) * SLOT, SLOT)
        days = [slot - back * DAY for back in range(1, HISTORY_DAYS + 1) if slot - back * DAY >= first]
        if not days:
            return None
        return median_low(median_low(counts.get(day + step, 0.0) for step in around) for day in days)

    past = [(counts.get(slot, 0.0), usual(slot)) for slot in range(current - _FALL_INTERVALS * SLOT, current, SLOT)]
    latest = past[-_RISE_INTERVALS:]
    level = min(seen for seen, _ in latest)
    rise = max(min(0.0 if typical is None else seen - typical for seen, typical in latest), 0.0)
    known = [(seen, typical) for seen, typical in past if typical is not None]
    fall = min((sum(seen for seen, _ in known) + 1) / (sum(typical for _, typical in known) + 1), 1.0)

    total = 0.0
    for slot in range(current, int(until), SLOT):
        typical = usual(slot)
        total += (level if typical is None else typical * fall + rise) * min((slot + SLOT - now) / SLOT, 1)
    return total
