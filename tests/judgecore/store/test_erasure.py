import subprocess
import sys

from sqlalchemy import MetaData, select

from judgecore.store import erasure
from judgecore.store.schema import VERSION_TABLE


def migrated_tables(connection):
    """Reads the tables from the database, so that a table is found even if no list in the source has it."""
    found = MetaData()
    found.reflect(connection, only=lambda name, _: name != VERSION_TABLE and not name.startswith("verdict_terms"))
    return found.sorted_tables


def row_about(trace_id, number, table):
    required = [column for column in table.c if not column.nullable and column.name != "terms"]
    row = {column.name: column.type.python_type(number) for column in required}
    parsed = {"terms": "word", "details": '{"first_span": [0, 0, ""]}'}
    return row | {"trace_id": trace_id} | {name: value for name, value in parsed.items() if name in table.c}


def test_erasure_reaches_every_table_that_holds_a_trace_id(database):
    with database.write() as connection:
        tables = [table for table in migrated_tables(connection) if "trace_id" in table.c]
        for table in tables:
            connection.execute(table.insert(), [row_about("erased", 1, table), row_about("kept", 2, table)])

        assert erasure.erase(connection, ["erased", "unknown"]) == {"erased"}
        left = {table.name: set(connection.scalars(select(table.c.trace_id))) for table in tables}
    # These two hold no text, and keep an erased trace from being read in again.
    assert {name for name, ids in left.items() if "erased" in ids} == {"decisions", "pulled"}
    assert all("kept" in ids for ids in left.values())


def test_all_tables_lists_every_table_in_a_new_process(database):
    program = "from judgecore.store.schema import all_tables; print(*all_tables())"
    listed = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    with database.read() as connection:
        assert set(listed) == {table.name for table in migrated_tables(connection)}
