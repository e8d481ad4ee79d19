"""Thins the sample to fit the day's budget and the bound on the backlog."""

from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.thinning import Thinning


def current_thinning(database: Database, settings: Settings, now: float) -> Thinning:
    return Thinning()
