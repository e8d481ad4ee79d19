"""Has the cheap judge sort waiting failures into their rubric's modes, in batches and within the allowance."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from judgecore.chunks import chunks
from judgecore.draw import draw
from judgecore.failure_mode import FailureMode
from judgecore.prompt import Prompt, is_flagged
from judgecore.store.failures import modes, sorting
from judgecore.store.failures.sorting import StoredFailure
from rubrics.prompt.reply import MalformedReply
from rubrics.rubric import Rubric
from worker.failures.allowance import highest_cost, likely_cost
from worker.failures.calls import FailureNote, ModeCalls, retry_seconds
from worker.failures.prompts import read_sorted, sorting_prompt
from worker.judging.panel import gather_all

log = logging.getLogger(__name__)

# Each unusable reply puts its failures in smaller batches, so that one note cannot hold up the others for good.
_BATCH_SIZES = (50, 25, 10, 3, 1, 1)
_READ_AT_ONCE = 400
_CALLS_AT_ONCE = 8
# A small batch costs more for each failure, so without money to spare it waits to fill, for this part of the
# allowance's day or week.
_WAIT_TO_FILL = 1 / 12


class _Batch(NamedTuple):
    known: list[FailureMode]
    notes: list[FailureNote]
    prompt: Prompt
    likely_cost: float

    @property
    def failures(self) -> list[StoredFailure]:
        return [failure for note in self.notes for failure in note.failures]


async def sort_waiting(calls: ModeCalls, rubrics: Sequence[Rubric], now: float, at_once: bool) -> None:
    """The failures of the allowance's own day or week come first. Spare money goes to older ones and small batches."""
    seconds = calls.allowance().seconds
    recent, older = (now - seconds, now), (0, now - seconds)

    async def sort_all(rubric: Rubric, period: tuple[float, float], only_spare: bool) -> bool:
        while batches := _next_batches(calls, rubric, period):
            if not (only_spare or at_once) and _may_wait_to_fill(batches, now, seconds * _WAIT_TO_FILL):
                break
            if not await _sort(calls, batches, now, only_spare):
                return False
        return True

    _thin(calls, rubrics, recent)
    for rubric in rubrics:
        await sort_all(rubric, recent, only_spare=False)
    if all([await sort_all(rubric, older, only_spare=True) for rubric in rubrics]) and not at_once:
        for rubric in rubrics:
            await sort_all(rubric, recent, only_spare=True)


def _may_wait_to_fill(batches: Sequence[_Batch], now: float, longest_wait: float) -> bool:
    waited = [now - (failure.due_at or 0) for batch in batches for failure in batch.failures]
    return len(waited) < _BATCH_SIZES[0] and max(waited) < longest_wait


def _thin(calls: ModeCalls, rubrics: Sequence[Rubric], period: tuple[float, float]) -> None:
    """If the allowance does not cover all the failures that are due, draws a random share that it does cover."""
    needed = one_batch = 0.0
    priced = []
    for rubric in rubrics:
        if batches := _next_batches(calls, rubric, period):
            with calls.database.read() as connection:
                count = sorting.count_due(connection, rubric.name, *period)
            needed += count * sum(each.likely_cost for each in batches) / sum(len(each.failures) for each in batches)
            one_batch = max(one_batch, batches[0].likely_cost)
            priced.append(rubric)
    # With less than a batch's price, the failures wait for the allowance to grow.
    if not priced or not one_batch <= (left := calls.allowance().left) < needed:
        return
    for rubric in priced:
        with calls.database.read() as connection:
            due = sorting.due(connection, rubric.name, *period)
        for chunk in chunks(due):
            with calls.database.write() as connection:
                drawn = [_drawn(failure, left / needed) for failure in chunk]
                sorting.save(connection, drawn, "sort_probability", "due_at", "mode_id")


def _drawn(failure: StoredFailure, share: float) -> StoredFailure:
    """A failure has one random number for all its draws, so it is still in with the product of their shares."""
    probability = (failure.sort_probability or 1) * share
    failure = failure._replace(sort_probability=probability)
    return failure if draw("sort", *failure.identity) < probability else failure._replace(due_at=None, mode_id=None)


def _next_batches(calls: ModeCalls, rubric: Rubric, period: tuple[float, float]) -> list[_Batch]:
    """Returns batches of the newest failures that came due in the period. Those with no reasoning stay unsorted."""
    while not calls.is_out_of_time:
        with calls.database.read() as connection:
            known = modes.catalogue(connection, rubric.name)
            due = sorting.due(connection, rubric.name, *period, _READ_AT_ONCE) if known else []
        if not due:
            break
        notes = calls.notes(due)
        if unexplained := set(due).difference(*(note.failures for note in notes)):
            with calls.database.write() as connection:
                sorting.save(connection, [each._replace(due_at=None) for each in unexplained], "due_at")
        if notes:
            return [
                batch
                for tries, group in groupby(sorted(notes, key=_tries), _tries)
                for chunk in chunks(group, _BATCH_SIZES[tries])
                for batch in _fitting(calls, calls.masker.text(rubric.description), known, chunk)
            ]
    return []


def _tries(note: FailureNote) -> int:
    return max(failure.tries for failure in note.failures)


def _fitting(calls: ModeCalls, question: str, known: list[FailureMode], notes: list[FailureNote]) -> Iterator[_Batch]:
    prompt = sorting_prompt(question, known, [note.text for note in notes])
    if len(notes) == 1 or calls.fits_context(prompt):
        yield _Batch(known, notes, prompt, likely_cost(calls.judge, prompt, len(notes)))
    else:
        for half in chunks(notes, math.ceil(len(notes) / 2)):
            yield from _fitting(calls, question, known, half)


async def _sort(calls: ModeCalls, batches: list[_Batch], now: float, only_spare: bool) -> bool:
    """Returns False if it stopped for lack of money or time, or because no reply of a round was of any use."""
    while batches:
        allowance = calls.allowance()
        money = allowance.spare if only_spare else allowance.left
        if batches[0].likely_cost > money or calls.is_out_of_time:
            return False
        # Calls go out together only if their highest cost is covered, so that at most one can exceed the allowance.
        costs = accumulate(highest_cost(calls.judge, batch.prompt) for batch in batches[:_CALLS_AT_ONCE])
        count = max(sum(cost <= money for cost in costs), 1)
        if not any(await gather_all(_sort_batch(calls, batch, now) for batch in batches[:count])):
            return False
        batches = batches[count:]
    return True


async def _sort_batch(calls: ModeCalls, batch: _Batch, now: float) -> bool:
    """Returns whether the reply sorted any note."""
    reply, rubric = await calls.ask(batch.prompt), batch.known[0].rubric
    try:
        mode_ids = read_sorted("" if reply.error else reply.text, len(batch.notes), batch.known)
    except MalformedReply as error:
        log.warning("The cheap judge did not sort a batch of the failures of %s: %s", rubric, reply.error or error)
        mode_ids = {}
    answered = {each: mode_id for position, mode_id in mode_ids.items() for each in batch.notes[position].failures}
    # Sending text that the provider's safety filter stopped over and over can suspend the account.
    step = len(_BATCH_SIZES) - 2 if is_flagged(reply.error) else 1
    unanswered = [_postponed(each, each.tries + step, now) for each in batch.failures if each not in answered]
    with calls.database.write() as connection:
        sorting.store_modes(connection, rubric, answered)
        sorting.save(connection, unanswered, "tries", "due_at")
    return bool(answered)


def _postponed(failure: StoredFailure, tries: int, now: float) -> StoredFailure:
    """After the last try the failure stays as it is, and still counts among the failures."""
    return failure._replace(tries=tries, due_at=now + retry_seconds(tries) if tries < len(_BATCH_SIZES) else None)
