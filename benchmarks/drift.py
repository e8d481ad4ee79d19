"""Measures false alerts, detection, causes and the life of an alert on seeded simulated traffic.

    python -m benchmarks.drift [false_alerts] [real_traffic] [all_kinds] [detection] [onsets] [causes] [lifecycle]

Exits with status 1 if a target is missed.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator, default_rng

from benchmarks.support.drift_callers import Caller, heavy_users, weekly_script, with_callers
from benchmarks.support.drift_monitors import RUBRICS, Monitor, episodes
from benchmarks.support.drift_other_alerts import failure_mode_alerts, variant_alerts, verdict_counts
from benchmarks.support.drift_traffic import SHARES, Outcome, Traffic, in_bulk, judged, one_by_one, steady
from judgecore.alert import Cause
from judgecore.times import HOUR
from judgestats.estimates import Floats
from tracejudge.output.terminal import print_table
from worker.drift.causes import explain
from worker.drift.history import COLUMNS

Engine = Callable[[Generator, Traffic, Sequence[str]], Outcome]
Event = Callable[[Traffic, int], None]
Callers = Callable[[Generator, int], list[Caller]]
HISTORY_DAYS = 56
SEED = 2


class Row(NamedTuple):
    case: str
    cells: list[str]
    met: bool | None


def fall(traffic: Traffic, at: int, points: float, segment: int | slice = slice(None)) -> None:
    traffic.judged_rate[:, segment, at:] -= points / 100


def more_tool_failures(traffic: Traffic, at: int) -> None:
    traffic.tool_failures[at:] = 0.19


def harder_mix(traffic: Traffic, at: int) -> None:
    """Two segments always pass less often than the rest, and go from 8 to 31% of the traffic."""
    traffic.judged_rate[0] += np.where(np.arange(len(SHARES)) >= 8, -0.21, 0.018)[:, None]
    traffic.shares[:, at:] *= 0.75
    traffic.shares[8:, at:] += 0.125


def changing_sampling(traffic: Traffic, _: int) -> None:
    """Every ten days, so on each weekday in turn."""
    traffic.successes_sampled[:] = np.array([0.1, 0.02, 0.5])[np.arange(len(traffic.traces)) // 245 % 3]


def strong_outages(traffic: Traffic, _: int) -> None:
    traffic.strong_tier_out[:] = np.arange(len(traffic.traces)) // 48 % 5 == 0


def weekly_cycle(traffic: Traffic, _: int) -> None:
    """Two days a week pass six points less often, and one of them has three times the traffic."""
    weekday = np.arange(len(traffic.traces)) // 24 % 7
    traffic.judged_rate[..., weekday < 2] -= 0.06
    traffic.traces[weekday == 0] *= 3


def _monitor(
    random: Generator, traffic: Traffic, callers: Callers | None, engine: Engine = in_bulk, has_rule: bool = True
) -> Monitor:
    sums = engine(random, traffic, COLUMNS).sums
    if not callers:
        return Monitor(sums)
    return Monitor(*with_callers(random, traffic, sums, callers(random, len(traffic.traces)), has_rule))


def false_alert_rates(
    traces_a_day: int,
    deployments: int,
    days: int = 365,
    history: int = HISTORY_DAYS,
    event: Event | None = None,
    noise: float = 0.01,
    engine: Engine = in_bulk,
    lasting: float = 0,
    callers: Callers | None = None,
    has_rule: bool = True,
) -> Floats:
    """Ours, the fixed line's and the z-test's, a year for a deployment. Each case has seeds of its own."""
    counts, hours = np.zeros(3), (history * 24, (history + days) * 24)
    for run in range(deployments * RUBRICS):
        random = default_rng([SEED, traces_a_day, days, deployments, run])
        traffic = steady(random, traces_a_day, history + days, noise, lasting)
        if event:
            event(traffic, 0)
        monitor = _monitor(random, traffic, callers, engine, has_rule)
        counts += (
            sum(not alert.ending for alert in monitor.ours(*hours)),
            episodes(monitor.fixed_line(*hours)),
            episodes(monitor.z_test(*hours)),
        )
    return counts / deployments * 365 / days


def false_alerts_by_kind(deployments: int, lasting: float, callers: Callers | None, days: int = 364) -> Floats:
    """Drift, variant and failure mode alerts a year, on the same 10,000 traces a day."""
    counts, hours = np.zeros(3), (HISTORY_DAYS * 24, (HISTORY_DAYS + days) * 24)
    for run in range(deployments * RUBRICS):
        random = default_rng([SEED, deployments, run])
        monitor = _monitor(random, steady(random, 10_000, HISTORY_DAYS + days, lasting=lasting), callers)
        counts[0] += sum(not alert.ending for alert in monitor.ours(*hours))
        if run % RUBRICS == 0:
            verdicts = verdict_counts(monitor.sums)
            counts[1:] += variant_alerts(random, verdicts, *hours), failure_mode_alerts(random, verdicts, *hours)
    return counts / deployments * 365 / days


def _after(event: Event, run: int, callers: Callers | None = None) -> tuple[Generator, Monitor]:
    random = default_rng([SEED, run])
    traffic = steady(random, 10_000, HISTORY_DAYS + 7)
    event(traffic, HISTORY_DAYS * 24)
    return random, _monitor(random, traffic, callers)


def detection_rates(event: Event, within_hours: int, runs: int, callers: Callers | None = None) -> Floats:
    """Ours, the fixed line's and the z-test's."""
    caught, hours = np.zeros(3), (HISTORY_DAYS * 24, HISTORY_DAYS * 24 + within_hours)
    for run in range(runs):
        _, monitor = _after(event, run, callers)
        ours = any(alert.change and alert.change.size < 0 for alert in monitor.ours(*hours))
        caught += ours, monitor.fixed_line(*hours).any(), monitor.z_test(*hours).any()
    return caught / runs


def onset_errors(event: Event, runs: int) -> Floats:
    """The median error and width of the range in hours, and how often the range holds the true start."""
    began, found = HISTORY_DAYS * 24, []
    for run in range(runs):
        alert = next(_after(event, run)[1].ours(began, began + 168), None)
        if alert and alert.change and alert.change.began_between:
            earliest, latest = (moment / HOUR for moment in alert.change.began_between)
            found.append((abs(alert.change.began_at / HOUR - began), latest - earliest, earliest <= began <= latest))
    return np.append(np.median(found, axis=0)[:2], np.mean(found, axis=0)[2])


CAUSES: dict[Cause, Event] = {
    "quality": partial(fall, points=5),
    "traffic_mix": harder_mix,
    "tool_failures": more_tool_failures,
    "judge": partial(fall, points=5),
}


def right_cause_rate(cause: Cause, runs: int) -> float:
    """Each cause takes about five points off. The judge tosses a coin over 15% of the 1,000 regression items."""
    right = []
    for run in range(runs):
        random, monitor = _after(CAUSES[cause], run)
        alert = next(monitor.ours(HISTORY_DAYS * 24, (HISTORY_DAYS + 7) * 24), None)
        if alert and alert.change:
            chances = random.choice([0, 0.5, 1], 1000, p=[0.145, 0.15, 0.705])
            kept = 1 - 0.05 / judged(np.array(0.882)) if cause == "judge" else 1
            moves = random.binomial(1, chances * kept) - random.binomial(4, chances) / 4
            history = monitor.history(round(alert.started_at / HOUR))
            right.append(explain(history, [], alert.change, moves.tolist()).cause == cause)
    return float(np.mean(right))


def lifecycle_rates(points: float, segment: int | slice, runs: int) -> Floats:
    """Of a fall that is put right after three weeks: alerts, and whether the first ended early, or within ten days."""
    counts, began, fixed = np.zeros(3), HISTORY_DAYS * 24, (HISTORY_DAYS + 21) * 24
    for run in range(runs):
        random = default_rng([SEED, run])
        traffic = steady(random, 10_000, HISTORY_DAYS + 35)
        fall(traffic, began, points, segment)
        fall(traffic, fixed, -points, segment)
        news = list(Monitor(in_bulk(random, traffic, COLUMNS).sums).ours(began, len(traffic.traces)))
        end = next((alert.ended_at / HOUR for alert in news if alert.ended_at and alert.id == news[0].id), np.inf)
        counts += sum(not alert.ending for alert in news), end <= fixed, fixed < end <= fixed + 240
    return counts / runs


def false_alerts() -> Iterator[Row]:
    def row(case: str, rates: Floats, years: float, has_target: bool = True) -> Row:
        cells = [f"{years:.0f}", f"{rates[0]:.2f}", *(f"{rate:.0f}" for rate in rates[1:])]
        return Row(case, cells, bool(rates[0] <= 1) if has_target else None)

    yield Row("False alerts a year", ["years", "ours", "fixed line", "z-test"], None)
    for volume in (1000, 10_000, 100_000):
        yield row(f"{volume:,} a day", false_alert_rates(volume, 20), 20)
    for volume in (1000, 10_000, 100_000):
        yield row(f"first month, {volume:,} a day", false_alert_rates(volume, 122, days=30, history=0), 10)
    yield row("sampling rate keeps changing", false_alert_rates(10_000, 15, event=changing_sampling), 15)
    yield row("strong tier out 2 days in 10", false_alert_rates(10_000, 16, event=strong_outages), 16)
    yield row("1,000 a day, one by one", false_alert_rates(1000, 3, engine=one_by_one), 3, has_target=False)
    yield row("two points of daily noise", false_alert_rates(100_000, 10, noise=0.02), 10, has_target=False)


FEW_HEAVY_USERS = partial(heavy_users, shares=[0.15, 0.1, 0.05])
SCRIPT = partial(weekly_script, user="script", request="same")


def real_traffic() -> Iterator[Row]:
    any_day = partial(SCRIPT, any_day=True)
    cases: list[tuple[str, int, dict[str, Any]]] = [
        ("a weekly script", 10_000, {"callers": SCRIPT}),
        ("a script on any day", 10_000, {"callers": any_day}),
        ("the same, with varied requests", 10_000, {"callers": partial(any_day, request=None)}),
        ("the same, with no user id", 10_000, {"callers": partial(any_day, user=None)}),
        ("the same, in a 4% segment", 10_000, {"callers": partial(any_day, segment=9)}),
        ("the same, in a 4% segment", 1000, {"callers": partial(any_day, segment=9)}),
        ("three heavy users", 10_000, {"callers": FEW_HEAVY_USERS}),
        ("a strong weekly cycle", 10_000, {"event": weekly_cycle}),
        ("noise that lasts for days", 10_000, {"lasting": 0.7}),
        ("noise that lasts for days", 100_000, {"lasting": 0.7}),
    ]
    yield Row("False drift alerts a year", ["traces a day", "years", "ours"], None)
    for case, volume, options in cases:
        rate = false_alert_rates(volume, 15, **options)[0]
        yield Row(case, [f"{volume:,}", "15", f"{rate:.2f}"], bool(rate <= 0.9))
    rate = false_alert_rates(10_000, 1, callers=partial(any_day, segment=9), has_rule=False)[0]
    yield Row("a script in a 4% segment, if bursts counted", ["10,000", "1", f"{rate:.0f}"], None)


def all_kinds() -> Iterator[Row]:
    yield Row("False alerts a year", ["years", "drift", "variant", "failure mode", "together"], None)
    for case, lasting, callers in [
        ("a weekly script", 0, SCRIPT),
        ("three heavy users", 0, FEW_HEAVY_USERS),
        ("noise that lasts for days", 0.7, None),
    ]:
        rates = false_alerts_by_kind(10, lasting, callers)
        yield Row(case, ["10", *(f"{rate:.2f}" for rate in (*rates, rates.sum()))], bool(rates.sum() <= 1.5))


def onsets() -> Iterator[Row]:
    yield Row("Start of a fall", ["median error", "median range", "range holds it"], None)
    for case, event in [
        ("5 points", partial(fall, points=5)),
        ("20 points in a 5% segment", partial(fall, points=20, segment=6)),
        ("60 points in a 5% segment", partial(fall, points=60, segment=6)),
    ]:
        error, width, held = onset_errors(event, 200)
        yield Row(case, [f"{error:.0f} h", f"{width:.0f} h", f"{held:.0%}"], None)


def detection() -> Iterator[Row]:
    yield Row("Caught at 10,000 a day", ["ours", "fixed line", "z-test"], None)
    for case, event, hours, runs, target in [
        ("5 points, in a week", partial(fall, points=5), 168, 500, 0.99),
        ("3 points, in a week", partial(fall, points=3), 168, 500, 0.6),
        ("10 points, in 24 hours", partial(fall, points=10), 24, 2000, 0.95),
        ("20 points in a 5% segment, in a week", partial(fall, points=20, segment=6), 168, 500, 0.9),
    ]:
        rates = detection_rates(event, hours, runs)
        yield Row(case, [f"{rate:.1%}" for rate in rates], bool(rates[0] >= target))
    for case, callers in [("a weekly script", SCRIPT), ("three heavy users", FEW_HEAVY_USERS)]:
        rates = detection_rates(partial(fall, points=10), 24, 300, callers)
        yield Row(f"10 points, in 24 hours, with {case}", [f"{rate:.1%}" for rate in rates], None)


def causes() -> Iterator[Row]:
    yield Row("Cause", ["named rightly"], None)
    for cause in CAUSES:
        rate = right_cause_rate(cause, 400)
        yield Row(cause, [f"{rate:.1%}"], rate >= 0.9)


def lifecycle() -> Iterator[Row]:
    yield Row("A fall that lasts three weeks", ["alerts", "ended too early", "ended within 10 days of the fix"], None)
    for case, points, segment in [
        ("5 points", 5, slice(None)),
        ("10 points", 10, slice(None)),
        ("20 in a segment", 20, 6),
    ]:
        alerts, early, in_time = lifecycle_rates(points, segment, 100)
        yield Row(case, [f"{alerts:.2f}", f"{early:.0%}", f"{in_time:.0%}"], None)


def run_parts(*every_part: Callable[[], Iterator[Row]]) -> None:
    """Prints the table of each part that the command line names, or of all of them."""
    parts = {part.__name__: part for part in every_part}
    missed = False
    for name in sys.argv[1:] or parts:
        heading, *rows = parts[name]()
        verdicts = {True: "met", False: "MISSED", None: ""}
        print_table(
            [heading.case, *heading.cells, "target"], [[row.case, *row.cells, verdicts[row.met]] for row in rows]
        )
        missed |= any(row.met is False for row in rows)
    sys.exit(missed)


if __name__ == "__main__":
    run_parts(false_alerts, real_traffic, all_kinds, detection, onsets, causes, lifecycle)
