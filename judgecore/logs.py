"""Rate-limited logging, for problems that can repeat many times a second."""

import logging
import time

_INTERVAL_SECONDS = 60


class ThrottledLog:
    """Logs at most one message a minute."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._next_at = 0.0

    def warning(self, message: str, with_traceback: bool = False) -> None:
        if time.monotonic() >= self._next_at:
            self._next_at = time.monotonic() + _INTERVAL_SECONDS
            self._log.warning("%s", message, exc_info=with_traceback)
