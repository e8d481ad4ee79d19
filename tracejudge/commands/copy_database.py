from pathlib import Path
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile
from tracejudge.output.terminal import complain, print_json, say


def copy_database(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The SQLite database. It is not changed.")],
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Copy an SQLite database into the empty PostgreSQL database that `database` names."""
    from judgecore.settings import load_settings
    from judgecore.store.to_postgresql import copy_to_postgresql

    def show_progress(table: str, rows: int) -> None:
        if rows:
            complain(f"{table}: {rows:,}")

    counts = copy_to_postgresql(file, load_settings(config).database.get_secret_value(), show_progress)
    if as_json:
        print_json({"table": table, "rows": rows} for table, rows in counts.items())
    else:
        say(f"Copied {sum(counts.values()):,} rows in {len(counts)} tables. Each table's count matches {file}.")
