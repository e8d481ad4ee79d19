from pathlib import Path
from typing import Annotated

import typer

from judgecore.errors import UserError
from tracejudge.commands.options import AsJson, ConfigFile
from tracejudge.output.terminal import complain, print_json, say


def copy_database(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The SQLite database. It is not changed.")],
    url: Annotated[
        str | None, typer.Argument(metavar="URL", help="The PostgreSQL database. Default: the setting `database`.")
    ] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Copy an SQLite database into an empty PostgreSQL database."""
    from pydantic import SecretStr

    from judgecore.settings import Settings, load_settings
    from judgecore.store.to_postgresql import copy_to_postgresql

    def show_progress(table: str, rows: int) -> None:
        if rows:
            complain(f"{table}: {rows:,}")

    if url and not url.startswith(("postgresql://", "postgres://")):
        raise UserError("After the SQLite file, give the target as postgresql://USER:PASSWORD@HOST/NAME.")
    settings = Settings(database=SecretStr(url), export=()) if url else load_settings(config)
    counts = copy_to_postgresql(file, settings.database.get_secret_value(), show_progress)
    if as_json:
        print_json({"table": table, "rows": rows} for table, rows in counts.items())
    else:
        say(f"Copied {sum(counts.values()):,} rows in {len(counts)} tables. Each table's count matches {file}.")
