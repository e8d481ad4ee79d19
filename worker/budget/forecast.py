"""How much traffic the rest of the day will bring. Pure functions over counts by ten-minute slot."""

from collections.abc import Mapping
from statistics import median_low

from judgecore.store.ingest.demand import SLOT, slot_of
from judgecore.times import DAY

HISTORY_DAYS = 3
# A rise counts as lasting once it has filled this many slots. A shorter one is a burst, and predicts nothing.
_LASTING_SLOTS = 3
_LULL_SLOTS = 36


def expected(counts: Mapping[int, float], now: float, until: float) -> float:
    """Follows the shape of the last few days, moved up by a lasting rise or down by a lasting lull."""
    if not counts:
        return 0.0
    first, current = min(counts), slot_of(now)

    def usual(slot: int) -> float | None:
        around = range(-_LASTING_SLOTS * SLOT, (_LASTING_SLOTS + 1) * SLOT, SLOT)
        days = [slot - back * DAY for back in range(1, HISTORY_DAYS + 1) if slot - back * DAY >= first]
        if not days:
            return None
        return median_low(median_low(counts.get(day + step, 0.0) for step in around) for day in days)

    past = [(counts.get(slot, 0.0), usual(slot)) for slot in range(current - _LULL_SLOTS * SLOT, current, SLOT)]
    latest = past[-_LASTING_SLOTS:]
    level = min(seen for seen, _ in latest)
    rise = max(min(0.0 if norm is None else seen - norm for seen, norm in latest), 0.0)
    known = [(seen, norm) for seen, norm in past if norm is not None]
    lull = min((sum(seen for seen, _ in known) + 1) / (sum(norm for _, norm in known) + 1), 1.0)

    total = 0.0
    for slot in range(current, int(until), SLOT):
        norm = usual(slot)
        total += (level if norm is None else norm * lull + rise) * min((slot + SLOT - now) / SLOT, 1)
    return total
