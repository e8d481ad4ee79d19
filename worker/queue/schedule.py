"""Lists the jobs that run on a timer, and how often. `scheduled_run` runs them."""

from typing import NamedTuple

from judgecore.settings import Settings


class Scheduled(NamedTuple):
    """A job that `uses_judges` goes to a worker that has the judges' API keys, if one is running."""

    every_seconds: float
    uses_judges: bool = False


def scheduled_jobs(settings: Settings) -> dict[str, Scheduled]:
    jobs = {
        "drift": Scheduled(settings.drift.every_seconds, uses_judges=True),
        "repeat_alerts": Scheduled(60),
        "batches": Scheduled(30, uses_judges=True),
        "distilled": Scheduled(600, uses_judges=True),
        "rejudge": Scheduled(15, uses_judges=True),
        "metrics": Scheduled(60),
        "retention": Scheduled(600),
    }
    return jobs | {"pull": Scheduled(2)} if settings.pull else jobs
