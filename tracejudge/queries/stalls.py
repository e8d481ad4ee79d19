"""Finds work that cannot move. Alerts, `status`, `doctor` and the console all show what `find_stalls` returns."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection

from exporters.delivery.orphaned_queues import STALL_PREFIX, missing_before, queues_without_sink
from judgecore.settings import Settings
from judgecore.store import alerts
from judgecore.store.database import Database
from judgecore.store.ingest import buffer_space, conversations, refusals
from judgecore.store.providers import batches, circuit_breakers
from judgecore.store.queues import jobs, movement, outbox, overdue, schedule, workers
from judgecore.store.queues.jobs import JobQueue
from judgecore.times import timestamp
from rubrics.rubric import Rubric
from worker.providers.admission.circuit_breaker import CircuitBreaker
from worker.queue.schedule import scheduled_jobs

if TYPE_CHECKING:
    from sampler.pull import PullState

# This is longer than a deployment, a judge's slowest call or a scheduled job's longest run.
STALL_SECONDS = 20 * 60
# Senders retry through a short refusal, but drop spans during a longer one.
_REFUSED_SECONDS = 5 * 60
# A running `serve` writes its heartbeat to the database far more often than this.
_RUNNING_SECONDS = 60
_CAUSE_ALERT_PREFIXES = ("budget_spent", "judge_paused:")


class Stall(NamedTuple):
    """`queue` names what cannot move. `has_other_alert` means that its cause is announced by another alert."""

    queue: str
    title: str
    detail: str
    has_other_alert: bool = False


class _StuckJobs(NamedTuple):
    jobs: overdue.OldJobs
    cause: str
    has_other_alert: bool = False


def find_stalls(database: Database, settings: Settings, rubrics: Mapping[str, Rubric], now: float) -> list[Stall]:
    with database.snapshot() as connection:
        search = _StallSearch(connection, settings, now)
        judging, deliveries = list(search.judging(rubrics)), list(search.deliveries())
        scheduled = [*search.pulling(), *search.scheduled()]
        # Every process delivers alerts, and samplers forward spans, but only workers export verdicts.
        exports = [stall for stall in deliveries if stall.queue.startswith("export.")]
        held_up_by = {"workers": judging + scheduled + exports, "broker": judging + scheduled, "scheduler": scheduled}
        missing = list(search.dispatch(is_work_waiting=bool(held_up_by["workers"])))
        stalls = [*search.ingest(database), *search.sampler(), *missing, *judging, *scheduled, *deliveries]
    explained = [stall for cause in missing for stall in held_up_by[cause.queue]]
    return [stall._replace(has_other_alert=True) if stall in explained else stall for stall in stalls]


def is_serving(connection: Connection, now: float) -> bool:
    """Returns whether any `serve` is running. Each one records the queues' progress as it checks for stalls."""
    return movement.load(connection).watched_at > now - _RUNNING_SECONDS


def pull_progress(connection: Connection, settings: Settings) -> "list[PullState]":
    if not settings.pull:
        return []
    # This package imports an HTTP client and every trace reader, which would slow the start of `status`.
    from sampler.pull import pull_states

    return pull_states(connection, settings)


class _StallSearch:
    def __init__(self, connection: Connection, settings: Settings, now: float) -> None:
        self._connection = connection
        self._settings = settings
        self._now = now
        self._before = now - STALL_SECONDS
        self._movement = movement.current(connection, now)
        self._has_workers = workers.alive(connection, now) > 0
        self._is_serving = is_serving(connection, now)

    def _moved_at(self, queue: str) -> float:
        return self._movement.queues.get(queue, (0, 0))[1]

    def _has_stopped(self, queue: str) -> bool:
        return self._moved_at(queue) < self._before

    def ingest(self, database: Database) -> Iterator[Stall]:
        refused = refusals.recent(self._connection, self._now)
        if refused and refused.last_at - refused.first_at >= _REFUSED_SECONDS:
            detail = f"Spans were refused from {timestamp(refused.first_at)} to {timestamp(refused.last_at)}."
            yield Stall("ingest", "Spans are being refused", f"{detail} {refused.cause}")
        elif cause := buffer_space.measure(self._connection, database, self._settings).refusal():
            yield Stall("ingest", "Spans are being refused", cause)

    def sampler(self) -> Iterator[Stall]:
        """A missing sampler stops sampling and forwarding alike, so only the first stall here raises an alert."""
        advice = "Check that a `tracejudge serve` with the sampler role is running, and see its log."
        undecided = overdue.OldItems(0, None)
        if self._has_stopped(movement.DECIDING):
            root_wait = self._settings.sampling.root_wait_seconds
            undecided = overdue.traces(self._connection, self._before, root_wait, self._now)
        if undecided.since is not None:
            waiting = _waiting(undecided.items, "traces", undecided.since)
            yield Stall("deciding", "Traces are not being sampled", f"{waiting} {advice}")
        idle_before = self._before - self._settings.sampling.conversation_idle_seconds
        # One that fails again and again is leased each time, and so is due a little later than now.
        count, since = conversations.overdue(self._connection, idle_before, self._now + _RUNNING_SECONDS)
        if since is not None:
            detail = f"{_waiting(count, 'conversations', since)} {advice}"
            yield Stall("conversations", "Conversations are not being sampled", detail, undecided.items > 0)
        if (held := overdue.held_traces(self._connection, self._before)).since is not None:
            waiting = _waiting(held.items, "traces", held.since)
            yield Stall("in-line", "Spans are not being forwarded", f"{waiting} {advice}", undecided.items + count > 0)

    def judging(self, rubrics: Mapping[str, Rubric]) -> Iterator[Stall]:
        """Yields at most one stall for each tier, however many rubrics and judges it has."""
        connection = self._connection
        taken = {JobQueue(each.rubric, each.escalated) for each in workers.queue_capacities(connection, self._now)}
        models = {name for name, rubric in rubrics.items() if not rubric.check}
        batched = [name for name in models if not rubrics[name].urgent]
        known = jobs.with_those_of_workers(connection, rubrics, self._now)
        # Checks in code go on while a judge is down, so a queue that moves does not prove that its judge works.
        failing = [
            breaker
            for breaker in (CircuitBreaker(**state) for state in circuit_breakers.load(connection).values())
            if breaker.failing_since is not None and breaker.failing_since < self._before and breaker.paused_at is None
        ]
        is_announced = any(alert.key.startswith(_CAUSE_ALERT_PREFIXES) for alert in alerts.listed(connection))
        batch_failure = batches.failure_since(connection, self._before)
        stuck: list[_StuckJobs] = []
        for old in overdue.judging_jobs(connection, known, batched, self._before):
            has_stopped = not old.may_wait and self._has_stopped(movement.judging(old.rubric))
            tiers_taken = {queue.escalated for queue in taken if queue.rubric == old.rubric}
            # With no worker for either tier, a command such as `backfill` may be doing the work.
            if old.escalated not in tiers_taken and (tiers_taken or has_stopped):
                stuck.append(_StuckJobs(old, self._why_not_taken(old.rubric)))
            elif breaker := next(
                (breaker for breaker in failing if f"judge {breaker.name} " in (old.error or "")), None
            ):
                stuck.append(_StuckJobs(old, breaker.explanation))
            elif old.may_wait and batch_failure:
                stuck.append(_StuckJobs(old, batch_failure))
            elif has_stopped:
                cause = old.error or f"No job of {old.rubric} has finished for a long time. See the workers' logs."
                stuck.append(_StuckJobs(old, cause, is_announced and old.rubric in models))
        cheap = [each for each in stuck if not each.jobs.escalated]
        if cheap:
            yield _tier_stall("judging", "Judging has stopped", cheap)
        causes = {each.cause for each in cheap}
        if escalated := [each for each in stuck if each.jobs.escalated]:
            escalated = [each._replace(has_other_alert=True) if each.cause in causes else each for each in escalated]
            yield _tier_stall("escalation", "The strong tier has stopped", escalated)

    def _why_not_taken(self, rubric: str) -> str:
        if not self._has_workers:
            return "No worker is running."
        return self._settings.judges.missing or f"No running worker has both the rubric {rubric} and its judges' keys."

    def deliveries(self) -> Iterator[Stall]:
        connection = self._connection
        without_sink = queues_without_sink(connection, self._settings)
        for queue in sorted(without_sink.keys() & missing_before(connection, self._before)):
            left = without_sink[queue]
            detail = f"{_waiting(left.items, 'items', left.oldest_at)} {left.error}"
            yield Stall(STALL_PREFIX + queue, f"The items of {queue} will be deleted", detail)
        for queue in sorted(outbox.queues(connection) - without_sink.keys()):
            if self._has_stopped(queue):
                old = overdue.deliveries(connection, queue, self._before, self._moved_at(queue))
                if old.since is not None:
                    cause = (
                        f"The last error was: {old.error}"
                        if old.error
                        else "No running process has tried to send them."
                    )
                    yield Stall(
                        queue, f"Nothing is reaching {queue}", f"{_waiting(old.items, 'items', old.since)} {cause}"
                    )

    def pulling(self) -> Iterator[Stall]:
        for source in pull_progress(self._connection, self._settings):
            unfetched = overdue.unfetched_traces(self._connection, source.name, self._before)
            since = min(source.cursor_at or self._now, unfetched.since or self._now)
            # A source that is behind but takes steps without an error is catching up.
            is_idle = self._is_serving and self._has_stopped(f"pull:{source.name}")
            if since < self._before and (source.error or is_idle):
                cause = f"The last error was: {source.error}" if source.error else "See the workers' logs."
                detail = f"Traces from {timestamp(since)} on are missing. {cause}"
                yield Stall(f"pull.{source.name}", f"Pulling from {source.name} has stopped", detail)

    def scheduled(self) -> Iterator[Stall]:
        for name in scheduled_jobs(self._settings):
            if (run := schedule.unfinished(self._connection, name)) and run.since < self._before and self._is_serving:
                detail = f"It has not succeeded since {timestamp(run.since)}. {run.error or 'It is still running.'}"
                yield Stall(f"schedule.{name}", f"The scheduled job {name} keeps failing", detail)

    def dispatch(self, is_work_waiting: bool) -> Iterator[Stall]:
        """Finds a missing worker, broker or scheduler: scheduled jobs need all three, and run every few seconds."""
        is_silent = self._is_serving and self._has_stopped(movement.SCHEDULE)
        is_sending = schedule.any_unclaimed(self._connection, self._now - _RUNNING_SECONDS)
        if not self._has_workers:
            if is_work_waiting or (is_silent and is_sending):
                detail = "Nothing is judged, exported, pulled or expired without one. Start `tracejudge serve`."
                yield Stall("workers", "No worker is running", detail)
        elif is_silent and is_sending:
            detail = "Work is being sent, but none reaches a worker. `tracejudge doctor` checks the broker."
            yield Stall("broker", "The broker is not passing work on", detail)
        elif is_silent:
            detail = (
                "Drift checks, pulls, batches and retention wait for one. Start `tracejudge serve --role scheduler`."
            )
            yield Stall("scheduler", "No scheduler is running", detail)


def _tier_stall(queue: str, title: str, stuck: list[_StuckJobs]) -> Stall:
    """Names the cause that holds up the most jobs, among those that no other alert announces."""
    main = min(stuck, key=lambda each: (each.has_other_alert, -each.jobs.items))
    waiting = _waiting(sum(each.jobs.items for each in stuck), "jobs", min(each.jobs.since for each in stuck))
    return Stall(queue, title, f"{waiting} {main.cause}", main.has_other_alert)


def _waiting(count: int, things: str, since: float) -> str:
    return f"Overdue {things}: {count:,}, the oldest since {timestamp(since)}."
