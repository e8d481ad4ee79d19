"""Stores the judges' agreement with human labels, as last measured for each rubric version and set of judges."""

from typing import NamedTuple

from sqlalchemy import Column, Connection, Double, Integer, Table, Text, select

from judgecore.store.sql import metadata, put_rows

calibrations = Table(
    "calibrations",
    metadata,
    Column("rubric", Text, primary_key=True),
    Column("rubric_version", Text, primary_key=True),
    Column("judges_version", Text, primary_key=True),
    Column("calibrated_at", Double, nullable=False),
    Column("labels", Integer, nullable=False),
    Column("kappa", Double, nullable=False),
    Column("reading", Text, nullable=False),
)


class Calibrated(NamedTuple):
    rubric: str
    rubric_version: str
    judges_version: str
    calibrated_at: float
    labels: int
    kappa: float
    reading: str


def save(connection: Connection, calibrated: Calibrated) -> None:
    put_rows(connection, calibrations, [calibrated])


def of_rubric(connection: Connection, rubric: str) -> list[Calibrated]:
    """Returns the rubric's calibrations, newest first."""
    query = select(calibrations).where(calibrations.c.rubric == rubric).order_by(calibrations.c.calibrated_at.desc())
    return [Calibrated(*row) for row in connection.execute(query)]
