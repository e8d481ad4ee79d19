"""Computes how long to wait before a retry."""

import random
import time
from email.utils import parsedate_to_datetime


def retry_after_seconds(header: str | None) -> float | None:
    """Reads a Retry-After header, which holds either seconds or an HTTP date."""
    if not header:
        return None
    try:
        seconds = float(header) if header[0].isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return None
    return max(seconds, 0.0)


def backoff_seconds(failures: int, first: float, longest: float) -> float:
    """Doubles with each failure after the first, with jitter so that processes do not return in step."""
    return min(first * 2.0 ** min(failures - 1, 30), longest) * random.uniform(0.75, 1.0)
