"""Pulls traces from the backends that teams already have, into the same buffer as pushed ones."""

import logging
import threading
import time

from judgecore.errors import DatabaseUnavailable
from judgecore.settings import Settings
from judgecore.settings.pull import PullSource
from judgecore.store.database import Database
from sampler.pull.backend_types import check_source
from sampler.pull.progress import PullState, pull_states
from sampler.pull.puller import Puller

__all__ = ["PullState", "check_source", "pull_all", "pull_states"]

log = logging.getLogger(__name__)

# A source starts no new page after TURN_SECONDS, and is waited for a little longer.
TURN_SECONDS = 4.0
WAIT_SECONDS = 4.8


def pull_all(database: Database, settings: Settings, now: float) -> None:
    """Pulls from each source in its own thread. A source whose last turn is still running is left out."""
    running = {thread.name for thread in threading.enumerate()}
    turns = [
        threading.Thread(target=_take_turn, args=(database, settings, source, now), name=name, daemon=True)
        for source in settings.pull
        if (name := f"pull {source.name} into {database}") not in running
    ]
    deadline = time.monotonic() + WAIT_SECONDS
    for turn in turns:
        turn.start()
    for turn in turns:
        turn.join(max(deadline - time.monotonic(), 0))


def _take_turn(database: Database, settings: Settings, source: PullSource, now: float) -> None:
    try:
        Puller(database, settings, source, now).run(TURN_SECONDS)
    except DatabaseUnavailable as error:
        log.warning("Cannot pull from %s: %s", source.name, error)
