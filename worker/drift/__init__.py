"""Watches the figures, and alerts when they really move."""

from judgecore.settings import Settings
from judgecore.store.database import Database


def check_drift(database: Database, settings: Settings, now: float) -> None:
    # Imported here, so that the `drift` command does not wait for the judges' code to load.
    from worker.drift.check import check

    check(database, settings, now)
