"""The alert record. Sinks are notified once when an alert starts and once when it ends."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Literal

from judgecore.times import timestamp

AlertKind = Literal["drift", "variant", "failure_mode", "unscored", "no_traffic", "audit", "operational", "test"]
Cause = Literal["quality", "traffic_mix", "tool_failures", "judge"]
Period = Literal["previous", "current"]
AlertEnding = Literal["recovered", "accepted"]

RECORD_VERSION = 1


@dataclass(frozen=True, slots=True)
class Culprit:
    """A segment or tool, such as `feature=search`, with its pass rate or its share of traffic before and after."""

    name: str
    measure: Literal["pass_rate", "share"]
    previous: float
    current: float


@dataclass(frozen=True, slots=True)
class Theme:
    """A failure mode's name, with its share of the failures before and after. Older alerts have a common phrase."""

    phrase: str
    previous: float
    current: float
    mode_id: int | None = None


@dataclass(frozen=True, slots=True)
class Example:
    """A failing trace from before or after the change. `theme` is the phrase of its theme, if that grew."""

    trace_id: str
    period: Period
    theme: str | None = None


@dataclass(frozen=True, slots=True)
class HeadlineChange:
    """The pass rates that `report` gives for two windows. `margin` is half the 95% interval of their difference."""

    previous: float
    current: float
    margin: float

    @property
    def size(self) -> float:
        return self.current - self.previous


@dataclass(frozen=True, slots=True)
class RateChange:
    """A change in the cheap tier's weighted pass rate. `margin` is half the 95% interval of the difference.

    The change is over when the rate is back at `normal`, its level during `baseline`, a span of the traces' time.
    `waiting` counts the sampled traces that had no verdict yet when the change was found. `headline` has the
    pass rates of `baseline` and of `window`, the span that was tested. `began_between` is a 95% interval for
    `began_at`. Alerts of earlier releases have none of these three.
    """

    rubric_version: str
    judge_version: str
    segment: str | None
    test: str
    previous: float
    current: float
    margin: float
    began_at: float
    normal: float
    baseline: tuple[float, float]
    cause: Cause = "quality"
    judge_checked: bool = False
    culprits: tuple[Culprit, ...] = ()
    themes: tuple[Theme, ...] = ()
    waiting: int = 0
    window: tuple[float, float] | None = None
    headline: HeadlineChange | None = None
    began_between: tuple[float, float] | None = None

    @property
    def size(self) -> float:
        return self.current - self.previous

    @property
    def shown(self) -> HeadlineChange:
        """The rates that people are told."""
        return self.headline or HeadlineChange(self.previous, self.current, self.margin)


@dataclass(frozen=True, slots=True)
class VariantChange:
    """How a new `value` of `segment` did against the `baseline` value beside it, on like traffic.

    `low` and `high` bound the difference.
    """

    segment: str
    value: str
    baseline: str
    baseline_rate: float
    rate: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Alert:
    """At most one alert is open for a `key`. `title` and `detail` may quote trace text, so they are untrusted.

    `settled_at` is, by the traces' own time, when an ended change was back to normal or became the new normal.
    `segments` has, for each segment name, the values in whose traffic the change lies, such as `service: (shop,)`.
    """

    key: str
    kind: AlertKind
    title: str
    detail: str
    started_at: float
    rubric: str | None = None
    change: RateChange | None = None
    examples: tuple[Example, ...] = ()
    ended_at: float | None = None
    ending: AlertEnding | None = None
    settled_at: float | None = None
    segments: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # A drift alert has its themes in `change`.
    themes: tuple[Theme, ...] = ()
    variant: VariantChange | None = None
    # These sinks were sent the start. An alert of an earlier release has None, and went to every sink.
    sinks: tuple[str, ...] | None = None

    @property
    def id(self) -> str:
        return hashlib.blake2b(f"{self.key}@{self.started_at:.6f}".encode(), digest_size=6).hexdigest()

    @property
    def status(self) -> Literal["firing", "resolved"]:
        return "resolved" if self.ending else "firing"

    def record(self) -> dict[str, Any]:
        """Returns the public form, which the webhook sends and `--json` prints."""
        change = self.change
        return {
            "version": RECORD_VERSION,
            "id": self.id,
            "status": self.status,
            "kind": self.kind,
            "title": self.title,
            "detail": self.detail,
            "started_at": timestamp(self.started_at),
            "ended_at": self.ended_at and timestamp(self.ended_at),
            "ending": self.ending,
            "rubric": self.rubric,
            "rubric_version": change and change.rubric_version,
            "segment": change and change.segment,
            "segments": self.segments,
            "variant": self.variant,
            "test": change and change.test,
            "previous": change and change.shown.previous,
            "current": change and change.shown.current,
            "margin": change and change.shown.margin,
            "previous_window": change and _span(change.baseline),
            "current_window": change and change.window and _span(change.window),
            "first_tier": change and {"previous": change.previous, "current": change.current, "margin": change.margin},
            "began_at": change and timestamp(change.began_at),
            "began_between": change and change.began_between and _span(change.began_between),
            "cause": change and change.cause,
            "judge_checked": change and change.judge_checked,
            "waiting": change and change.waiting,
            "culprits": change.culprits if change else (),
            "themes": change.themes if change else self.themes,
            "examples": self.examples,
        }


@dataclass(frozen=True, slots=True)
class Notice:
    """An alert as it is queued for an alert sink. `console` is the address that its links start with."""

    alert: Alert
    console: str | None


def _span(ends: tuple[float, float]) -> dict[str, str]:
    return {"since": timestamp(ends[0]), "until": timestamp(ends[1])}
