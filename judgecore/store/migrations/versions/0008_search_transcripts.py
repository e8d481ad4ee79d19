"""Indexes every verdict again, with its request and answer, and with signs and scripts that have no spaces."""

from collections.abc import Iterator, Sequence
from typing import Any

from alembic import op
from pydantic import TypeAdapter
from sqlalchemy import Connection, column, table, text, update

from judgecore.store.verdicts.search_index.search import entry_texts, terms_value
from judgecore.store.verdicts.search_index.search_words import exchange_words
from judgecore.trace import Sample
from judgecore.verdict import Verdict

revision = "0008"
down_revision = "0007"

# Building the index once at the end is much quicker than updating it for each row.
_BEFORE = {
    "sqlite": (),
    # A search reads the terms of the newest entries, which is slow if long ones are compressed or stored apart.
    "postgresql": ("DROP INDEX verdict_terms", "ALTER TABLE verdict_search SET (toast_tuple_target = 8160)"),
}
_AFTER = {
    "sqlite": (
        "INSERT INTO verdict_terms(verdict_terms) VALUES ('rebuild')",
        "CREATE TRIGGER verdict_terms_change AFTER UPDATE OF terms ON verdict_search BEGIN "
        "INSERT INTO verdict_terms(verdict_terms, rowid, terms) VALUES ('delete', old.id, old.terms); "
        "INSERT INTO verdict_terms(rowid, terms) VALUES (new.id, new.terms); END",
    ),
    "postgresql": ("CREATE INDEX verdict_terms ON verdict_search USING gin (terms)",),
}


def upgrade() -> None:
    connection = op.get_bind()
    for statement in _BEFORE[connection.dialect.name]:
        op.execute(statement)
    read_verdict, read_sample = TypeAdapter(Verdict).validate_json, TypeAdapter(Sample).validate_json
    change = update(table("verdict_search", column("terms"))).where(text("id = :entry"))

    def texts(row: Any) -> dict[str, Any]:
        exchange = exchange_words(read_sample(row.sample).trace.transcript) if row.sample else set()
        return {"entry": row.id, **entry_texts(read_verdict(row.verdict), exchange)}

    for rows in _entries(connection):
        connection.execute(change.values(terms=terms_value(connection)), [texts(row) for row in rows])
    for statement in _AFTER[connection.dialect.name]:
        op.execute(statement)


def _entries(connection: Connection) -> Iterator[Sequence[Any]]:
    query = text(
        "SELECT id, verdict, sample FROM (SELECT * FROM verdict_search WHERE id > :last ORDER BY id LIMIT 200) entries "
        "LEFT JOIN verdicts USING (trace_id, rubric, rubric_version) LEFT JOIN samples USING (trace_id) ORDER BY id"
    )
    last = -1
    while rows := connection.execute(query, {"last": last}).all():
        yield rows
        last = rows[-1].id
