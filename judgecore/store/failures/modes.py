"""Stores each rubric's catalogue of failure modes, which all versions of the rubric share."""

import unicodedata
from collections.abc import Collection, Sequence
from typing import Literal

from sqlalchemy import (
    Boolean,
    Column,
    Connection,
    Double,
    Integer,
    Table,
    Text,
    delete,
    exists,
    insert,
    or_,
    select,
    update,
)

from judgecore.errors import UserError
from judgecore.failure_mode import LONGEST_NAME, FailureMode
from judgecore.store import alerts
from judgecore.store.failures.failures import failures
from judgecore.store.sql import AnyText, among, hold_lock, metadata

modes = Table(
    "failure_modes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("rubric", Text, nullable=False, index=True),
    Column("name", AnyText, nullable=False),
    Column("definition", AnyText, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("initial", Boolean, nullable=False),
    Column("state", Text, nullable=False),
    Column("changed_at", Double, nullable=False),
    Column("merged_into", Integer),
    sqlite_autoincrement=True,
)
_LARGEST_ID = 2**31 - 1


def lock(connection: Connection) -> None:
    """Keeps others from changing a catalogue, or sorting failures into it, until this transaction ends."""
    hold_lock(connection, "failure modes")


def catalogue(connection: Connection, rubric: str | None = None) -> list[FailureMode]:
    """Returns the modes of one rubric or of all, oldest first and including merged ones."""
    query = select(modes).order_by(modes.c.id)
    rows = connection.execute(query if rubric is None else query.where(modes.c.rubric == rubric))
    return [FailureMode(*row) for row in rows]


def unmerged(connection: Connection, rubric: str) -> list[FailureMode]:
    return [mode for mode in catalogue(connection, rubric) if mode.state != "merged"]


def get(connection: Connection, mode_id: int) -> FailureMode:
    row = connection.execute(select(modes).where(modes.c.id == mode_id)).first() if 0 < mode_id <= _LARGEST_ID else None
    if row is None:
        raise UserError(f"There is no failure mode with the id {mode_id}. `tracejudge failures` lists the ids.")
    return FailureMode(*row)


def add(connection: Connection, rubric: str, named: Sequence[tuple[str, str]], now: float) -> list[FailureMode]:
    """Adds an open mode for each pair of a name and a definition, and returns the new modes."""
    lock(connection)
    shared = {"rubric": rubric, "created_at": now, "initial": not catalogue(connection, rubric), "changed_at": now}
    statement = insert(modes).values(**shared, state="open").returning(modes.c.id)
    ids = [connection.execute(statement, {"name": name, "definition": text}).scalar_one() for name, text in named]
    return [get(connection, mode_id) for mode_id in ids]


def rename(connection: Connection, mode_id: int, name: str) -> FailureMode:
    """The definition stays, so the mode goes on taking the same failures."""
    mode, name = _changeable(connection, mode_id), " ".join(name.split())
    if not 0 < len(name) <= LONGEST_NAME:
        raise UserError(f"The name of a failure mode must have 1 to {LONGEST_NAME} characters, not {len(name)}.")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise UserError("The name of a failure mode must be UTF-8 text without control characters.")
    for other in unmerged(connection, mode.rubric):
        if other.id != mode_id and other.name.casefold() == name.casefold():
            raise UserError(f"Failure mode {other.id} already has that name. Merge the two, or choose another name.")
    connection.execute(update(modes).where(modes.c.id == mode_id).values(name=name))
    return get(connection, mode_id)


def set_state(
    connection: Connection, mode_id: int, state: Literal["open", "ignored", "resolved"], now: float
) -> FailureMode:
    """Reopens, ignores or resolves a mode. Resolving it again moves the time from which a failure is a return."""
    _changeable(connection, mode_id)
    connection.execute(update(modes).where(modes.c.id == mode_id).values(state=state, changed_at=now))
    return get(connection, mode_id)


def merge(connection: Connection, mode_id: int, into_id: int, now: float) -> FailureMode:
    """Moves a mode's past and future failures to another mode, and returns that one."""
    mode, target = _changeable(connection, mode_id), _changeable(connection, into_id)
    if mode.id == target.id:
        raise UserError(f"Failure mode {mode.id} cannot be merged into itself. Name two different modes.")
    if mode.rubric != target.rubric:
        raise UserError(
            f"Failure mode {mode.id} belongs to the rubric {mode.rubric}, and {target.id} to {target.rubric}. "
            "Only modes of one rubric can be merged."
        )
    merged = update(modes).where(or_(modes.c.id == mode.id, modes.c.merged_into == mode.id))
    connection.execute(merged.values(state="merged", changed_at=now, merged_into=target.id))
    connection.execute(update(failures).filter_by(rubric=mode.rubric, mode_id=mode.id).values(mode_id=target.id))
    return target


def erase(connection: Connection, trace_ids: Collection[str]) -> None:
    """Deletes the modes that have no failures but those of these traces, since their names may describe the traces."""
    lock(connection)
    is_erased = among(connection, failures.c.trace_id, trace_ids)
    erased = connection.execute(select(*failures.c["rubric", "mode_id", "examined"]).where(is_erased).distinct()).all()
    # A failure that was shown to the judge for naming, and is not sorted yet, may be behind any of its rubric's modes.
    unsorted_in = {row.rubric for row in erased if row.examined and not row.mode_id}
    is_touched = modes.c.id.in_({row.mode_id for row in erased}) | (
        modes.c.rubric.in_(unsorted_in) & modes.c.merged_into.is_(None)
    )
    has_others = exists().where(failures.c.rubric == modes.c.rubric, failures.c.mode_id == modes.c.id, ~is_erased)
    if gone := connection.scalars(select(modes.c.id).where(is_touched, ~has_others)).all():
        statement = delete(modes).where(or_(modes.c.id.in_(gone), modes.c.merged_into.in_(gone)))
        alerts.erase_modes(connection, connection.scalars(statement.returning(modes.c.id)).all())


def _changeable(connection: Connection, mode_id: int) -> FailureMode:
    lock(connection)
    mode = get(connection, mode_id)
    if mode.merged_into:
        raise UserError(f"Failure mode {mode.id} was merged into mode {mode.merged_into}. Use that one instead.")
    return mode
