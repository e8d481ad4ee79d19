"""Adapts the size of a batch in bytes to what the sink has shown that it can accept."""

import math
from dataclasses import dataclass

TIMEOUT_SECONDS = 10
# This is under gRPC's default limit of 4 MiB, and bounds the memory that a batch takes.
MOST_BATCH_BYTES = 3 * 2**20
# A backend may store a request that timed out, and then gets it twice. So batches start small, and stop growing well
# before they could time out, even if two are sent at once.
_FIRST_BYTES = 64 * 2**10
_TARGET_SECONDS = 0.4 * TIMEOUT_SECONDS


@dataclass
class BatchLimit:
    """`was_reached` says whether the last batch left items behind because of the limit."""

    bytes: int = _FIRST_BYTES
    was_reached: bool = False
    _growth: float = 2

    def adjust(self, sent_bytes: int, seconds: float) -> None:
        """Adapts to a batch that was delivered in `seconds`. Only a full batch can raise the limit."""
        in_time = math.ceil(sent_bytes * _TARGET_SECONDS / max(seconds, 0.001))
        if seconds > _TARGET_SECONDS:
            self.bytes = min(self.bytes, max(in_time, _FIRST_BYTES))
        elif self.was_reached:
            self.bytes = max(self.bytes, min(math.ceil(self.bytes * self._growth), in_time, MOST_BATCH_BYTES))

    def restart(self) -> None:
        """Returns to small batches after an outage, since a sink that has just come back is often slow."""
        self.bytes = min(self.bytes, _FIRST_BYTES)

    def shrink(self, failed_bytes: int) -> None:
        """Halves the limit and slows its growth, so that few requests fail in finding the sink's own limit again."""
        self.bytes, self._growth = min(self.bytes, failed_bytes // 2 + 1), 1.1
