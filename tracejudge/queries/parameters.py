"""Declares each query's parameters once, for its command, the read API, the OpenAPI document and the MCP tool.

Every command imports this module as it starts, so the queries themselves are imported only when they run.
"""

# The fields are made by functions that return `dataclasses.field`, which ruff takes for shared defaults.
# ruff: noqa: RUF009

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import MISSING, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from judgecore.errors import NotFound, UserError
from judgecore.times import read_time
from tracejudge.queries.paging import LARGEST_PAGE, ItemPage, page_of

if TYPE_CHECKING:
    from judgecore.alert import Alert
    from judgecore.settings import Settings
    from judgecore.store.database import Database
    from rubrics.config import Config
    from tracejudge.queries.rates.drift import DriftReview
    from tracejudge.queries.rates.failures import FailureReport
    from tracejudge.queries.rates.report import Report
    from tracejudge.queries.verdicts.explanation import ConversationExplanation, Explanation
    from tracejudge.queries.verdicts.transcripts import JudgedSubject
    from tracejudge.queries.verdicts.verdict_pages import ListedVerdict

_LATEST_TIME = read_time("9999-12-31", 0)
# A record's time ends in +00:00, and the plus becomes a space when it is pasted into an address.
_SPACE_BEFORE_ZONE = re.compile(r"(T[0-9:.]+) (?=[0-9]{2}:[0-9]{2}$)")


def parameter(description: str, metavar: str | None = None, default: Any = None) -> Any:
    """Returns a field that both typer's options and pydantic's schemas are made from."""
    return field(default=default, metadata={"description": description, "metavar": metavar})


def _time(purpose: str) -> Any:
    return parameter(f"{purpose} Such as 7d, 12h or 2027-01-02T09:00 (UTC).", "TIME")


def _segments() -> Any:
    return parameter("Only traffic in this segment, such as service=checkout. May be repeated.", "NAME=VALUE")


def _read_time(text: str | None, now: float) -> float | None:
    try:
        moment = None if text is None else read_time(_SPACE_BEFORE_ZONE.sub(r"\1+", text), now)
    except ValueError as error:
        raise UserError(str(error)) from None
    # A window is rounded to whole hours, whose ends must still be dates.
    return moment and min(max(moment, 0), _LATEST_TIME)


def _read_segments(pairs: list[str] | None) -> dict[str, str]:
    segments: dict[str, str] = {}
    for name, equals, value in (pair.partition("=") for pair in pairs or ()):
        if not (name and equals):
            raise UserError("`segment` takes NAME=VALUE, such as service=checkout.")
        if segments.setdefault(name, value) != value:
            raise UserError(f"`segment` gives {name} two values, but a trace has only one. Leave one of them out.")
    return segments


@dataclass(frozen=True)
class VerdictQuery:
    """Stored verdicts, each with its judge's reasoning."""

    rubric: str | None = parameter("Only this rubric.")
    label: str | None = parameter("Only this label, such as fail.")
    status: Literal["scored", "unscored"] | None = parameter("Only verdicts with a score, or only those without.")
    tier: Literal["code", "cheap", "strong"] | None = parameter("Only verdicts that this tier settled.")
    stratum: str | None = parameter("Only this stratum, such as failed_tools or successes.")
    segment: list[str] | None = _segments()
    trace: str | None = parameter("Only this trace.", "TRACE_ID")
    conversation: str | None = parameter("Only this conversation.", "ID")
    user: str | None = parameter("Only this user.", "ID")
    mode: int | None = parameter("Only the failures of this failure mode.", "ID")
    since: str | None = _time("Only traces from this time on.")
    until: str | None = _time("Only traces before this time.")
    feedback: Literal["up", "down", "disagrees"] | None = parameter("Only with this feedback from a user.")
    order: Literal["newest", "judged"] = parameter(
        "The newest trace first, or the order of judging, in which a changed verdict comes again.", default="newest"
    )

    def run(
        self, database: "Database", settings: "Settings", now: float, after: str | None = None, size: int = LARGEST_PAGE
    ) -> "Iterator[tuple[list[ListedVerdict], str | None]]":
        """Yields each page of at most `size` verdicts, with the cursor of the next."""
        from judgecore.store import keys
        from judgecore.store.failures import modes
        from judgecore.store.verdicts.verdicts import Filter
        from tracejudge.queries.verdicts.trace_ids import find_trace_id
        from tracejudge.queries.verdicts.verdict_pages import judged_page, newest_page

        if self.order == "judged" and (self.mode is not None or self.feedback):
            raise UserError(
                "A verdict's failure mode and feedback change after it is judged, so a load under that filter would "
                "miss some changes. Leave out that filter, or the order."
            )

        def spellings(given: str | None) -> Any:
            return keys.masker(database, settings).stored_spellings(given) if given else None

        with database.read() as connection:
            mode = None if self.mode is None else modes.get(connection, self.mode)
        wanted = Filter(
            trace_ids=[find_trace_id(database, self.trace)] if self.trace else None,
            conversation_ids=spellings(self.conversation),
            user_ids=spellings(self.user),
            rubric=self.rubric,
            status=self.status,
            label=self.label,
            tier=self.tier,
            stratum=self.stratum,
            segments=_read_segments(self.segment),
            since=_read_time(self.since, now),
            until=_read_time(self.until, now),
            mode=mode,
            in_pages=True,
        )
        while True:
            with database.read() as connection:
                if self.order == "judged":
                    listed, after = judged_page(connection, wanted, after, size)
                else:
                    listed, after = newest_page(connection, wanted, self.feedback, after, size)
            yield listed, after
            if after is None:
                return

    def page(self, database: "Database", config: "Config", now: float, after: str | None, limit: int) -> ItemPage:
        # A reader would take an empty page to mean that nothing more matches.
        pages = self.run(database, config.settings, now, after, limit)
        listed, following = next((page for page in pages if page[0]), ([], None))
        return ItemPage([each.record() for each in listed], [each.cursor for each in listed], following)


class _RecordsQuery(ABC):
    """A query whose result is worked out whole, and then paged by its records."""

    @abstractmethod
    def run(self, database: "Database", config: "Config", now: float) -> "Report | FailureReport | DriftReview": ...

    def page(self, database: "Database", config: "Config", now: float, after: str | None, limit: int) -> ItemPage:
        return page_of(self.run(database, config, now).records(), after, limit)


@dataclass(frozen=True)
class ReportQuery(_RecordsQuery):
    """Weighted pass rates with their intervals, and spend."""

    since: str | None = _time("Only traces from this time on.")
    until: str | None = _time("Only traces before this time.")
    by: list[str] | None = parameter("A line for each value of a segment, or of `stratum`. May be repeated.", "SEGMENT")
    segment: list[str] | None = _segments()
    baseline: str | None = parameter("Compare each value of the last `by` with this one.", "VALUE")

    def run(self, database: "Database", config: "Config", now: float) -> "Report":
        from tracejudge.queries.rates.report import gather_report

        since, until, by = _read_time(self.since, now), _read_time(self.until, now), ",".join(self.by or ()) or None
        return gather_report(database, config, since, until, by, now, _read_segments(self.segment), self.baseline)


@dataclass(frozen=True)
class FailureQuery(_RecordsQuery):
    """Why verdicts fail: each failure mode, its share of the traffic, its change, and examples."""

    since: str | None = _time("Only traces from this time on. The default is 7d.")
    rubric: str | None = parameter("Only this rubric.")
    segment: list[str] | None = _segments()

    def run(self, database: "Database", config: "Config", now: float) -> "FailureReport":
        from tracejudge.queries.rates.failures import gather_failures

        since, segments = _read_time(self.since, now), _read_segments(self.segment)
        return gather_failures(database, config, now, since, self.rubric, segments)


@dataclass(frozen=True)
class DriftQuery(_RecordsQuery):
    """A week compared with the week before, for each rubric and segment."""

    at: str | None = _time("The end of the week to compare (default: now).")

    def run(self, database: "Database", config: "Config", now: float) -> "DriftReview":
        from tracejudge.queries.rates.drift import gather_drift

        at = _read_time(self.at, now)
        return gather_drift(database, config, now if at is None else at)


@dataclass(frozen=True)
class AlertQuery:
    """The open alerts, newest first, with their causes and example traces."""

    all: bool = parameter("Include the alerts that have ended.", default=False)

    def run(self, database: "Database") -> "list[Alert]":
        from tracejudge.queries.alerts import find_alerts

        return find_alerts(database, ended_since=0 if self.all else None, with_examples=True)

    def page(self, database: "Database", config: "Config", now: float, after: str | None, limit: int) -> ItemPage:
        return page_of((alert.record() for alert in self.run(database)), after, limit)


@dataclass(frozen=True)
class ExplanationQuery:
    """Why a trace or a conversation was or was not judged."""

    id: str = parameter("A trace id or its first eight or more digits, or a conversation id.", "ID", MISSING)

    def run(
        self, database: "Database", config: "Config", now: float
    ) -> "Sequence[Explanation | ConversationExplanation]":
        from tracejudge.queries.verdicts.explanation import explain_id

        return explain_id(database, config, self.id, now)

    def page(self, database: "Database", config: "Config", now: float, after: str | None, limit: int) -> ItemPage:
        return page_of((each.record() for each in self.run(database, config, now)), after, limit)


@dataclass(frozen=True)
class TranscriptQuery:
    """The masked transcript of a trace or a conversation as its judge saw it, with its verdicts."""

    id: str = parameter("A verdict's `subject_id`, or the `trace_id` of an example.", "ID", MISSING)
    rubric: str | None = parameter("Show the transcript as the judge of this rubric saw it.")

    def run(self, database: "Database", config: "Config") -> "JudgedSubject":
        from tracejudge.queries.verdicts.trace_ids import find_trace_id, traces_named
        from tracejudge.queries.verdicts.transcripts import judged_subject

        if not traces_named(database, self.id):
            raise NotFound(
                f"No trace has the id {self.id!r}. For a conversation, give the `subject_id` of its verdict, "
                "which `verdicts` lists."
            )
        found = judged_subject(database, config, find_trace_id(database, self.id), self.rubric)
        if not found.verdicts and not found.sample:
            raise NotFound(f"No transcript or verdict is stored for {found.subject_id}. `explain` says why.")
        return found
