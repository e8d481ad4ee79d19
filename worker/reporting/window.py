"""Turns a time range into whole clock hours, in one way for every command, page, metric and alert."""

from datetime import UTC, datetime
from typing import NamedTuple, Self

from judgecore.times import HOUR, WEEK, hour_of, hour_rounded_up, timestamp

_SHORT_SECONDS = 11.5 * HOUR


class RateWindow(NamedTuple):
    """The whole hours from `since` up to `until`, by the traces' own time. None leaves that end open."""

    since: float | None = None
    until: float | None = None

    @classmethod
    def between(cls, since: float | None, until: float | None) -> Self:
        """Rounds both ends up, so that seven days are 168 hours and share no hour with the seven days before.

        A range of a few hours keeps the hour in which it starts, since it would otherwise lose much of its length.
        """
        if since is not None:
            since = hour_of(since) if until is not None and until - since < _SHORT_SECONDS else hour_rounded_up(since)
        return cls(since, None if until is None else hour_rounded_up(until))

    @classmethod
    def last(cls, seconds: float, now: float) -> Self:
        return cls.between(now - seconds, now)

    def record(self) -> dict[str, str | None]:
        return {name: None if end is None else timestamp(end) for name, end in self._asdict().items()}

    def __str__(self) -> str:
        ends = [f"{word} {_hour(end)}" for word, end in zip(("from", "to"), self, strict=True) if end is not None]
        return f"{' '.join(ends)} UTC" if ends else "of all time"


def weeks_ending(at: float) -> tuple[RateWindow, RateWindow]:
    """Returns the week before, and the week that ends with the hour of `at`."""
    return RateWindow.last(WEEK, at - WEEK), RateWindow.last(WEEK, at)


def _hour(moment: float) -> str:
    return "{0.day} {0:%b %Y %H:%M}".format(datetime.fromtimestamp(moment, UTC))
