"""Stored verdicts whose failures are already sorted into modes, for tests and benchmarks of what is shown of them."""

import random

from sqlalchemy import bindparam, case, func, update

from judgecore.failure_mode import OTHER_MODE
from judgecore.store.failures import modes
from judgecore.store.failures.failures import failures
from tests.support.verdict_history import DAY, NOW, store, verdict

PASSING = "The request was met."


def traffic(count, rates, days_ago, days=7, now=NOW, **fields):
    """`rates` has each reason's share of the `count` verdicts, which are spread evenly over the days."""
    reasons = [reason for reason, rate in rates.items() for _ in range(round(count * rate))]
    reasons += [PASSING] * (count - len(reasons))
    random.Random(count).shuffle(reasons)
    start = now - days_ago * DAY
    return [
        verdict(reason == PASSING, start + (n + 0.5) / count * days * DAY, reasoning=reason, **fields)
        for n, reason in enumerate(reasons)
    ]


def name_modes(database, *names, at=NOW - 28 * DAY, rubric="task_success"):
    """Returns the ids of the new modes."""
    with database.write() as connection:
        added = modes.add(connection, rubric, [(name, f"The judge says: {name}.") for name in names], at)
    return [mode.id for mode in added]


def sort_into(database, sorted_verdicts, probability=1.0):
    """Takes pairs of a verdict and its mode's id. None stands for a failure that was not drawn for sorting."""
    statement = update(failures).where(
        failures.c.trace_id == bindparam("id"), failures.c.rubric + "" == bindparam("of")
    )
    rows = [{"id": each.subject_id, "of": each.rubric, "mode_id": mode_id} for each, mode_id in sorted_verdicts]
    if rows:
        with database.write() as connection:
            connection.execute(statement.values(sort_probability=probability, due_at=None), rows)


def store_sorted(database, *groups):
    """Stores the verdicts. Each failure goes to the mode whose name is its reasoning, or else to "other"."""
    stored = store(database, *groups)
    with database.read() as connection:
        ids = {(mode.rubric, mode.name): mode.id for mode in modes.catalogue(connection)}
    failing = (each for each in stored if each.final.passed is False)
    sort_into(database, [(each, ids.get((each.rubric, each.final.reasoning), OTHER_MODE)) for each in failing])
    return stored


def sort_at_random(database, rubrics, now):
    """Gives each rubric twelve modes of unequal size, and sorts all stored failures into them with one statement."""
    for rubric in rubrics:
        ids = name_modes(database, *(f"Mode {number}" for number in range(12)), at=now - 28 * DAY, rubric=rubric)
        digit = func.substr(failures.c.trace_id, 32)
        by_digit = dict(zip("0123456789abcde", [ids[0], ids[0], ids[1], *ids], strict=True))
        chosen = case(by_digit, value=digit, else_=OTHER_MODE)
        with database.write() as connection:
            values = {"mode_id": chosen, "sort_probability": 1.0, "due_at": None}
            connection.execute(update(failures).filter_by(rubric=rubric).values(values))
