"""Has the cheap judge name a rubric's first failure modes, and later ones among the failures that fit none."""

import logging
import math
from collections import Counter
from collections.abc import Sequence

from judgecore.draw import draw
from judgecore.failure_mode import FAILURES_FOR_FIRST_MODES, OTHER_MODE, FailureMode
from judgecore.prompt import Prompt, is_flagged
from judgecore.store import state
from judgecore.store.failures import modes, sorting
from judgecore.store.failures.sorting import StoredFailure
from rubrics.prompt.reply import MalformedReply
from rubrics.rubric import Rubric
from worker.failures.allowance import likely_cost
from worker.failures.calls import FailureNote, ModeCalls, retry_seconds
from worker.failures.prompts import ProposedMode, naming_prompt, read_proposals

log = logging.getLogger(__name__)

MOST_MODES = 30
# New modes are looked for among so many of a rubric's latest failures.
_LATEST = 2000
# The judge is asked again once the unexamined failures in "other" reach this number, and this share of the latest.
_FEWEST_NEW, _LEAST_NEW_SHARE = 6, 0.01
# A group earns a mode with this number of failures, and this share of the latest.
_FEWEST_IN_A_MODE, _LEAST_MODE_SHARE = 3, 0.005
_MOST_NOTES = 200
_NOTES_A_USER = 5
# After so many unusable replies in a row, the wait stays at 18 hours and only new failures cause another try.
_MOST_TRIES = 4


async def name_modes(calls: ModeCalls, rubric: Rubric, now: float) -> bool:
    """Asks the judge if enough unexamined failures fit no mode. Returns whether the catalogue has grown."""
    retry_key = f"failure_modes.retry.{rubric.name}"
    with calls.database.read() as connection:
        known = modes.catalogue(connection, rubric.name)
        tries, retry_at = state.get(connection, retry_key) or (0, 0)
        if now < retry_at or not _room(known):
            return False
        latest = sorting.latest(connection, rubric.name, _LATEST, only_sorted=bool(known))
    # A failure that waits to be sorted again may yet turn out to fit a mode.
    unfitted = [each for each in latest if not known or (each.mode_id == OTHER_MODE and each.due_at is None)]
    unexamined = [each for each in unfitted if not each.examined]
    if len(unexamined) < (max(_FEWEST_NEW, _LEAST_NEW_SHARE * len(latest)) if known else FAILURES_FOR_FIRST_MODES):
        return False
    notes = calls.notes(_varied_order(unfitted, tries))[:_MOST_NOTES]
    notes, prompt = _affordable(calls, rubric, known, notes)
    if not notes:
        return False
    reply = await calls.ask(prompt)
    try:
        proposals, tries = read_proposals("" if reply.error else reply.text, len(notes), calls.masker.text), 0
    except MalformedReply as error:
        log.warning(
            "The cheap judge named no failure modes for %s, and will be asked again later: %s",
            rubric.name,
            reply.error or error,
        )
        # Text that the provider's safety filter stopped is not sent again soon, since that can suspend the account.
        proposals, tries = [], _MOST_TRIES if is_flagged(reply.error) else min(tries + 1, _MOST_TRIES)
    earned = _earned(proposals, notes, known, _weight(unfitted) / _weight(latest))
    with calls.database.write() as connection:
        modes.lock(connection)
        state.put(connection, retry_key, (tries, now + retry_seconds(tries)) if tries else None)
        # Another process may have named the same modes in the meantime.
        if len(modes.catalogue(connection, rubric.name)) != len(known):
            return False
        if tries in (0, _MOST_TRIES):
            # Where the sample held new modes, the failures that were left out of it may hold smaller ones.
            examined = [each for note in notes for each in note.failures] if earned else unexamined
            sorting.save(connection, [each._replace(examined=True) for each in examined], "examined")
        if earned:
            modes.add(connection, rubric.name, [(each.name, each.definition) for each in earned], now)
            sorting.sort_others_again(connection, rubric.name)
    return bool(earned)


def _room(known: Sequence[FailureMode]) -> int:
    return max(MOST_MODES - sum(mode.state != "merged" for mode in known), 0)


def _stands_for(failure: StoredFailure) -> float:
    return failure.weight / (failure.sort_probability or 1)


def _weight(failures: Sequence[StoredFailure]) -> float:
    return sum(map(_stands_for, failures))


def _varied_order(failures: Sequence[StoredFailure], tries: int) -> list[StoredFailure]:
    """Shuffles by weight, so that any opening stands for all traffic, and lets no user have more than a few in it."""
    shuffled = sorted(failures, key=lambda f: -math.log1p(-draw("name", str(tries), *f.identity)) / _stands_for(f))
    seen: Counter[str] = Counter()
    turns = {}
    for failure in shuffled:
        user = failure.user_id or failure.trace_id
        turns[failure] = seen[user] // _NOTES_A_USER
        seen[user] += 1
    return sorted(shuffled, key=turns.__getitem__)


def _affordable(
    calls: ModeCalls, rubric: Rubric, known: Sequence[FailureMode], notes: list[FailureNote]
) -> tuple[list[FailureNote], Prompt]:
    """Shortens the list until its prompt fits the context and the allowance. It is empty if too few would be left."""
    left, question = calls.allowance().left, calls.masker.text(rubric.description)
    while True:
        prompt = naming_prompt(question, known, [(note.text, len(note.failures)) for note in notes])
        if calls.fits_context(prompt) and likely_cost(calls.judge, prompt, len(notes)) <= left:
            return notes, prompt
        if len(notes) <= _FEWEST_NEW or (calls.fits_context(prompt) and len(notes) <= FAILURES_FOR_FIRST_MODES):
            return [], prompt
        notes = notes[: len(notes) * 3 // 4]


def _earned(
    proposals: Sequence[ProposedMode], notes: Sequence[FailureNote], known: Sequence[FailureMode], unfitted_share: float
) -> list[ProposedMode]:
    """Keeps the proposals that have a new name and enough failures. A note supports only the first that lists it."""
    shown = sum(len(note.failures) for note in notes)
    taken_names, taken_notes = {mode.name.casefold() for mode in known}, set[int]()
    earned = []
    for proposal in proposals:
        members = sum(len(notes[position].failures) for position in proposal.notes - taken_notes)
        is_large_enough = members >= _FEWEST_IN_A_MODE and members / shown * unfitted_share >= _LEAST_MODE_SHARE
        if is_large_enough and proposal.name.casefold() not in taken_names:
            earned.append(proposal)
            taken_names.add(proposal.name.casefold())
            taken_notes |= proposal.notes
    return earned[: _room(known)]
