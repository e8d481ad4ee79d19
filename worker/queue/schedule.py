"""Lists the jobs that run on a timer, and how often. `scheduled_run` runs them."""

from typing import NamedTuple

from judgecore.settings import Settings


class ScheduledJob(NamedTuple):
    """A job that `uses_judges` goes to a worker that has the judges' API keys, if one is running."""

    every_seconds: float
    uses_judges: bool = False


def scheduled_jobs(settings: Settings) -> dict[str, ScheduledJob]:
    jobs = {
        "drift": ScheduledJob(settings.drift.every_seconds, uses_judges=True),
        "repeat_alerts": ScheduledJob(60),
        "batches": ScheduledJob(30, uses_judges=True),
        "distilled": ScheduledJob(600, uses_judges=True),
        "rejudge": ScheduledJob(15, uses_judges=True),
        "failure_modes": ScheduledJob(300, uses_judges=True),
        "metrics": ScheduledJob(60),
        "retention": ScheduledJob(600),
    }
    return jobs | {"pull": ScheduledJob(2)} if settings.pull else jobs
