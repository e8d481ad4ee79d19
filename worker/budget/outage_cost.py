"""Limits what one judge's outage can cost. All amounts are shares of the daily cap.

A call that is cut off without an answer may still be billed. So the calls in flight and those that were cut off,
together the judge's exposure, may reach only a small share of the cap. Beyond it, one extra call is made at a time, and
less often while those are cut off too. The cost of each answered call is subtracted from the exposure.
"""

import math
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

from sqlalchemy import Connection

from judgecore.store import state

MOST_AT_RISK = 0.05
LONGEST_PAUSE_SECONDS = 1800
_STATE = "money_at_risk"
_ROUNDING = 1e-9


@dataclass(slots=True)
class Exposure:
    # The key is the minute by which the calls must end. Any amount left after it belongs to a killed worker.
    in_flight: dict[str, float] = field(default_factory=dict)
    cut_off: float = 0.0
    next_extra_call_at: float = 0.0
    extra_calls_cut_off: int = 0

    @property
    def is_full(self) -> bool:
        return self.cut_off + sum(self.in_flight.values()) >= MOST_AT_RISK - _ROUNDING

    def wait(self, now: float) -> float:
        seconds = self.next_extra_call_at - now
        # A wait beyond the longest pause means that the clock was set back.
        return seconds if self.is_full and 0 < seconds <= LONGEST_PAUSE_SECONDS + 1 else 0.0

    def start_call(self, reserved: float, deadline: float, now: float) -> bool:
        """Returns whether this is an extra call. One counts as cut off until it ends, in case its worker is killed."""
        if extra := self.is_full:
            self.extra_calls_cut_off += 1
            self.next_extra_call_at = max(deadline, now + self._pause())
        self.in_flight[_minute(deadline)] = self.in_flight.get(_minute(deadline), 0.0) + reserved
        return extra

    def end_call(self, reserved: float, deadline: float, paid: float, cut_off: float) -> None:
        if (left := self.in_flight.pop(_minute(deadline), 0.0) - reserved) > _ROUNDING:
            self.in_flight[_minute(deadline)] = left
        self._add_cut_off(cut_off - paid)

    def end_extra_call(self, paid: float, cut_off: float, now: float) -> None:
        if not cut_off:
            self.extra_calls_cut_off = self.extra_calls_cut_off // 2 if paid else max(self.extra_calls_cut_off - 1, 0)
        self.next_extra_call_at = now + self._pause() if cut_off else 0.0

    def write_off_overdue_calls(self, now: float) -> None:
        for minute in [each for each in self.in_flight if int(each) * 60 < now]:
            self._add_cut_off(self.in_flight.pop(minute))

    def _add_cut_off(self, share: float) -> None:
        self.cut_off = min(max(self.cut_off + share, 0.0), MOST_AT_RISK)

    def _pause(self) -> float:
        return min(2.0 ** min(self.extra_calls_cut_off, 30), LONGEST_PAUSE_SECONDS)


def _minute(deadline: float) -> str:
    return str(math.ceil(deadline / 60))


class Exposures:
    """Loads and saves every judge's exposure, within one transaction that holds `spend.LOCK`."""

    def __init__(self, connection: Connection, now: float) -> None:
        self._connection = connection
        self._stored: dict[str, Any] = state.get(connection, _STATE) or {}
        self._by_judge: dict[str, Exposure] = defaultdict(Exposure)
        for judge, fields in self._stored.items():
            self._by_judge[judge] = Exposure(**fields | {"in_flight": dict(fields["in_flight"])})
            self._by_judge[judge].write_off_overdue_calls(now)

    def __getitem__(self, judge: str) -> Exposure:
        return self._by_judge[judge]

    def save(self) -> None:
        current = {judge: asdict(each) for judge, each in self._by_judge.items() if each.in_flight or each.cut_off}
        if current != self._stored:
            state.put(self._connection, _STATE, current)
