"""Says whether a rubric's judges have been calibrated, and whether that calibration has gone stale."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection

from judgecore.settings.judges import Judges
from judgecore.store.calibration import calibrations
from judgecore.store.calibration.calibrations import Calibrated
from judgecore.store.database import Database
from judgecore.store.ingest.counts import traffic_windows
from judgecore.tally import STRATUM
from judgecore.times import WEEK
from rubrics.rubric import Rubric
from worker.judging.tiers import cascade_version

ENOUGH_LABELS = 200
_MAX_AGE_WEEKS = 6
_MOVED_SHARE = 0.25
_FEWEST_TRACES = 1000
# These segments change with the clock and with every release, even if users ask the same things.
_IGNORED_SEGMENTS = {"time_of_day", "version"}


@dataclass(frozen=True, slots=True)
class CalibrationState:
    """`kappa` and `reading` are the cascade's. `why` says what made the calibration stale."""

    state: Literal["never", "current", "stale"]
    why: str | None = None
    kappa: float | None = None
    reading: str | None = None
    labels: int | None = None
    calibrated_at: float | None = None

    def summary(self, rubric: str) -> str:
        if self.state == "never":
            return f"never calibrated; give labels in the console, then run `tracejudge calibrate --rubric {rubric}`"
        result = f"kappa {self.kappa:.2f} on {self.labels} labels: {self.reading}"
        return f"stale, since {self.why}; was {result}" if self.why else result


def calibration_state(database: Database, rubric: Rubric, judges: Judges, now: float) -> CalibrationState:
    version = cascade_version(rubric, judges)
    with database.read() as connection:
        if not (stored := calibrations.of_rubric(connection, rubric.name)):
            return CalibrationState("never")
        best = max(stored, key=lambda run: (run.rubric_version == rubric.version, run.judges_version == version))
        why: str | None
        if best.rubric_version != rubric.version:
            why = "the rubric has changed"
        elif judges.cheap and not rubric.check and best.judges_version != version:
            same_models = best.judges_version.split("/")[:2] == version.split("/")[:2]
            why = "`confidence_below` has changed" if same_models else "the judge models have changed"
        elif now - best.calibrated_at > _MAX_AGE_WEEKS * WEEK:
            why = f"it is over {_MAX_AGE_WEEKS} weeks old"
        else:
            why = _traffic_shift(connection, best, now)
    reading = best.reading if best.labels >= ENOUGH_LABELS else f"{best.reading}, but on too few labels to be sure"
    return CalibrationState("stale" if why else "current", why, best.kappa, reading, best.labels, best.calibrated_at)


def _traffic_shift(connection: Connection, run: Calibrated, now: float) -> str | None:
    """Compares the last week with the week before the run or, if that had little traffic, the week after it."""
    then = traffic_windows.mix(connection, run.calibrated_at - WEEK, run.calibrated_at)
    if then[STRATUM].total() < _FEWEST_TRACES:
        then = traffic_windows.mix(connection, run.calibrated_at, run.calibrated_at + WEEK)
    lately = traffic_windows.mix(connection, max(now - WEEK, run.calibrated_at), now)
    total_then, total_lately = then[STRATUM].total(), lately[STRATUM].total()
    if min(total_then, total_lately) < _FEWEST_TRACES:
        return None
    for name in sorted((then.keys() & lately.keys()) - _IGNORED_SEGMENTS):
        values = then[name].keys() | lately[name].keys()
        changes = [lately[name][value] / total_lately - then[name][value] / total_then for value in values]
        # The last term is the change in traces that have no value for this segment.
        moved = (sum(map(abs, changes)) + abs(sum(changes))) / 2
        if moved > _MOVED_SHARE:
            return f"{moved:.0%} of the traffic has moved to another {name}"
    return None
