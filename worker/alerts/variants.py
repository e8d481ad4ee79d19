"""Alerts when a new version or model does worse than the one that runs beside it in a service and environment."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import orjson
from sqlalchemy import Connection

from judgecore.alert import Alert, VariantChange
from judgecore.breakdown import Breakdown
from judgecore.settings import Settings
from judgecore.settings.alerts import Drift
from judgecore.settings.sampling import DEPLOYMENT_SEGMENTS, OTHER_VALUE, VARIANT_SEGMENTS
from judgecore.store import alerts, state
from judgecore.store.database import Database
from judgecore.store.verdicts.sums import crossed_sums
from judgecore.store.verdicts.sums.crossed_sums import Lifetime
from judgecore.store.verdicts.sums.rollups import Extent
from judgecore.tally import OVERALL, EvaluatorVersion, Series, Tally, total
from judgecore.times import DAY, HOUR, hour_of
from worker.alerts.alerting import end_alert, start_alert
from worker.alerts.themes import differing_modes
from worker.reporting.rates import rates_in_window
from worker.reporting.variants import ALPHA, MARGIN, LikeTraffic, VariantComparison
from worker.reporting.window import RateWindow

# Variant alerts get this share of `drift.false_alerts_per_year`.
_BUDGET_SHARE = 0.3
_FEWEST_VARIANTS_A_YEAR = 52
_REMEMBERED_DAYS = 28
_NEW_DAYS = 14
_SMALLEST_FALL = 0.02
_EVERY_SECONDS = 300
# A variant is gone once it lacks this many verdicts that its share of the traffic should have given it.
_MISSING_VERDICTS = 10
_SILENT_DAYS = 3

TimeSpan = tuple[float, float]


@dataclass(frozen=True)
class DeployedVariant:
    """One `value` of `segment`, in the service and environment that `deployment` names."""

    deployment: Mapping[str, str]
    segment: str
    value: str
    lifetime: Lifetime

    @property
    def segments(self) -> dict[str, str]:
        return {**self.deployment, self.segment: self.value}

    def follows(self, other: "DeployedVariant") -> bool:
        """Whether this one came later and ran beside the other. Of two that came together, the smaller is new."""
        mine, theirs = self.lifetime, other.lifetime
        if (self.deployment, self.segment) != (other.deployment, other.segment) or theirs.last_hour < mine.first_hour:
            return False
        gap = mine.first_hour - theirs.first_hour
        return gap > 0 if abs(gap) > HOUR else (mine.weight, other.value) < (theirs.weight, self.value)


def alert_alpha(settings: Drift, rubrics: int, variants_a_year: float) -> float:
    """Shares the budget among the year's comparisons. It is doubled because only one end of the interval alerts."""
    each = _BUDGET_SHARE * settings.false_alerts_per_year / rubrics / max(variants_a_year, _FEWEST_VARIANTS_A_YEAR)
    return min(2 * each, ALPHA)


def is_worth_an_alert(comparison: VariantComparison) -> bool:
    return bool(
        comparison.difference and comparison.difference.high < 0 and comparison.difference.value <= -_SMALLEST_FALL
    )


def check_variants(database: Database, settings: Settings, extent: Extent, rubrics: int, now: float) -> None:
    """Starts and ends one rubric's variant alerts. The test is valid however often it runs, so it only saves work."""
    evaluator = extent.evaluator_version
    name, inputs = f"variants.checked.{evaluator.rubric}", [now // _EVERY_SECONDS, extent.growth_step]
    with database.read() as connection:
        if state.get(connection, name) == inputs:
            return
        check = _VariantCheck(connection, evaluator, now)
        ended, started = list(check.ended()), list(check.started(settings.drift, rubrics))
    with database.write() as connection:
        for alert in ended:
            end_alert(connection, settings, alert, "recovered", now)
        for alert in started:
            start_alert(connection, settings, alert)
        state.put(connection, name, inputs)


def is_due_to_variants(
    connection: Connection, evaluator: EvaluatorVersion, series: Series, spans: Sequence[TimeSpan], change: float
) -> bool:
    """Whether variants that have had an alert account for at least half of a series' fall between two `spans`."""
    within = {} if series == OVERALL else dict([series])

    def weight(segments: Mapping[str, str], since: float, until: float) -> float:
        return crossed_sums.totals(connection, evaluator, Breakdown("", segments), since, until).get("", Tally()).all_w

    def share(alert: Alert, since: float, until: float) -> float:
        recovered_at = alert.ended_at if alert.ending == "recovered" else None
        own = weight(_segments_of(alert) | within, since, min(until, recovered_at or until))
        return own and own / weight(within, since, until)

    explained = {
        alert.key: (alert.variant.rate - alert.variant.baseline_rate)
        * (share(alert, *spans[1]) - share(alert, *spans[0]))
        for alert in reversed(_variant_alerts(connection, evaluator.rubric, spans[0][0]))
        if alert.variant and _segments_of(alert).get(series[0], series[1]) == series[1]
    }
    return sum(explained.values()) <= change / 2 < 0


class _VariantCheck:
    def __init__(self, connection: Connection, evaluator: EvaluatorVersion, now: float) -> None:
        self._connection, self._evaluator, self._now = connection, evaluator, now
        self._until = hour_of(now) + HOUR
        self._known = _variant_alerts(connection, evaluator.rubric, now - _REMEMBERED_DAYS * DAY)
        self._variants = _deployed_variants(connection, evaluator.rubric, now - _REMEMBERED_DAYS * DAY)

    def ended(self) -> Iterator[Alert]:
        by_key = {self._key(each): each for each in self._variants}
        for alert in self._known:
            variant = by_key.get(alert.key)
            if not alert.ending and (not variant or self._is_gone(variant) or self._has_recovered(variant, alert)):
                yield alert

    def started(self, settings: Drift, rubrics: int) -> Iterator[Alert]:
        pairs = [(each, [other.value for other in self._variants if each.follows(other)]) for each in self._variants]
        tested = [(variant, baselines) for variant, baselines in pairs if baselines]
        alpha, known = alert_alpha(settings, rubrics, len(tested) * 365 / _REMEMBERED_DAYS), list(self._known)
        for variant, baselines in tested:
            is_new = variant.lifetime.first_hour > self._now - _NEW_DAYS * DAY
            if not is_new or any(self._covers(alert, variant) for alert in known) or self._is_gone(variant):
                continue
            # The verdicts behind an alert that has ended must not raise it again.
            ends = [hour_of(alert.ended_at or 0) + HOUR for alert in known if alert.key == self._key(variant)]
            since = max([variant.lifetime.first_hour, *ends])
            found = max(self._compare(variant, baselines, [since], alpha), key=lambda each: each.size, default=None)
            if found and is_worth_an_alert(found):
                known.append(self._alert(variant, found, since))
                yield known[-1]

    def _key(self, variant: DeployedVariant) -> str:
        return f"variant/{self._evaluator.rubric}/{orjson.dumps(variant.segments).decode()}"

    def _covers(self, alert: Alert, variant: DeployedVariant) -> bool:
        """Whether an open or accepted alert is about this variant, or about the version or model that came with it."""
        if alert.ending == "recovered" or not alert.variant:
            return False
        if alert.variant.segment == variant.segment:
            return alert.key == self._key(variant)
        if not variant.deployment.items() <= _segments_of(alert).items():
            return False
        by_value = self._sums(Breakdown(alert.variant.segment, variant.segments), None, None)
        return by_value.get(alert.variant.value, Tally()).all_w > total(by_value.values()).all_w / 2

    def _is_gone(self, variant: DeployedVariant) -> bool:
        end, breakdown = variant.lifetime.last_hour + HOUR, Breakdown(variant.segment, variant.deployment)
        if not self._now - _SILENT_DAYS * DAY < end < self._until:
            return end < self._until
        last_day = self._sums(breakdown, max(end - DAY, variant.lifetime.first_hour), end)
        since = total(self._sums(breakdown, end, self._until).values())
        own, everyone = last_day.get(variant.value, Tally()), total(last_day.values())
        return own.all_w * since.verdicts > _MISSING_VERDICTS * everyone.all_w

    def _has_recovered(self, variant: DeployedVariant, alert: Alert) -> bool:
        """Whether the last day, three days or week since the alert is near the baseline, and unlike the fall."""
        if not (change := alert.variant):
            return False
        starts = {max(self._until - days * DAY, hour_of(alert.started_at) + HOUR) for days in (1, 3, 7)}
        fall = change.rate - change.baseline_rate
        return any(
            each.difference and each.difference.low > fall / 2 and each.difference.value > max(fall / 4, -MARGIN / 2)
            for each in self._compare(variant, [change.baseline], sorted(starts), ALPHA)
        )

    def _compare(
        self, variant: DeployedVariant, baselines: Sequence[str], starts: Sequence[int], alpha: float
    ) -> list[VariantComparison]:
        """Compares the variant with each baseline, from each of `starts` until now."""
        connection, evaluator, window = self._connection, self._evaluator, RateWindow(min(starts), self._until)
        found = rates_in_window(connection, *window, variant.segment, evaluator.rubric, segments=variant.deployment)
        rates = {each.segment: each for each in found if each.evaluator_version == evaluator}
        if variant.value not in rates:
            return []
        traffic = LikeTraffic(connection, evaluator, variant.segment, [variant.value], variant.deployment, window)
        return [
            traffic.compare(rates[variant.value], rates[baseline], self._now, alpha, since)
            for baseline in baselines
            for since in starts
            if baseline in rates
        ]

    def _sums(self, breakdown: Breakdown, since: float | None, until: float | None) -> dict[str, Tally]:
        return crossed_sums.totals(self._connection, self._evaluator, breakdown, since, until)

    def _alert(self, variant: DeployedVariant, found: VariantComparison, since: int) -> Alert:
        assert found.difference and found.rate is not None and found.baseline_rate is not None
        rubric, (fall, low, high) = self._evaluator.rubric, found.difference
        change = VariantChange(
            variant.segment, variant.value, found.baseline, found.baseline_rate, found.rate, low, high
        )
        place = f" in {', '.join(variant.deployment.values())}" if variant.deployment else ""
        title = (
            f"{rubric}: {variant.segment} {variant.value} passes {found.rate:.0%}{place}, "
            f"against {found.baseline_rate:.0%} for {found.baseline}"
        )
        detail = (
            f"It is {-fall * 100:.1f} points worse ({-high * 100:.1f} to {-low * 100:.1f}), on the same features and "
            f"in the same hours, {RateWindow(since, self._until)}.\n"
            f"This alert ends when {variant.segment} {variant.value} no longer has traffic, or has recovered."
        )
        segments: dict[str, tuple[str, ...]] = {name: (value,) for name, value in variant.segments.items()}
        baseline = variant.segments | {variant.segment: found.baseline}
        themes, examples = differing_modes(self._connection, rubric, since, self._until, baseline, variant.segments)
        alert = Alert(self._key(variant), "variant", title, detail, self._now, rubric)
        return replace(alert, examples=examples, segments=segments, themes=themes, variant=change)


def _variant_alerts(connection: Connection, rubric: str, ended_since: float) -> list[Alert]:
    return [each for each in alerts.listed(connection, ended_since) if each.variant and each.rubric == rubric]


def _segments_of(alert: Alert) -> dict[str, str]:
    return {name: values[0] for name, values in alert.segments.items()}


def _deployed_variants(connection: Connection, rubric: str, since: float) -> list[DeployedVariant]:
    """Versions come before models, so that a version which brings a new model is named in the alert."""
    combinations = crossed_sums.lifetimes(connection, rubric, since)
    parts: dict[tuple[tuple[Series, ...], str, str], list[Lifetime]] = defaultdict(list)
    for segment in VARIANT_SEGMENTS:
        for values, lifetime in combinations:
            if values.get(segment, OTHER_VALUE) != OTHER_VALUE:
                deployment = tuple((name, values[name]) for name in DEPLOYMENT_SEGMENTS if name in values)
                parts[deployment, segment, values[segment]].append(lifetime)
    return [
        DeployedVariant(dict(deployment), segment, value, _joined(lifetimes))
        for (deployment, segment, value), lifetimes in parts.items()
    ]


def _joined(lifetimes: Sequence[Lifetime]) -> Lifetime:
    firsts, lasts, weights = zip(*lifetimes, strict=True)
    return Lifetime(min(firsts), max(lasts), sum(weights))
