"""Lengths of time in seconds, whole hours, and times as people write them."""

import re
from datetime import UTC, datetime

HOUR = 3600
DAY = 24 * HOUR
WEEK = 7 * DAY

# Not a capital M, which elsewhere means months.
_AGO = re.compile(r"(\d+(?:\.\d+)?) ?([mhdwHDW])")
_UNIT_SECONDS = {"m": 60, "h": HOUR, "d": DAY, "w": WEEK}


def read_time(text: str, now: float) -> float:
    """Seconds since the epoch, from an age or a date. A date that names no zone is in UTC."""
    if ago := _AGO.fullmatch(text.strip()):
        return now - float(ago[1]) * _UNIT_SECONDS[ago[2].lower()]
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ValueError(
            f"{text!r} is not a time. Give an age such as 30m, 12h, 7d or 2w, or a date such as 2027-01-02T09:00."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def hour_of(moment: float) -> int:
    return int(moment // HOUR) * HOUR


def hour_rounded_up(moment: float) -> int:
    return -hour_of(-moment)


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")
