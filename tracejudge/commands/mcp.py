import logging
from contextlib import closing
from importlib.util import find_spec

from judgecore.errors import UserError, how_to_install
from tracejudge.commands.options import ConfigFile
from tracejudge.output.terminal import log_to_terminal


def mcp(config: ConfigFile = None) -> None:
    """Serve read-only MCP tools to a coding agent. They use standard input and output."""
    if not find_spec("mcp"):
        raise UserError(f"This command needs the extra tracejudge[mcp]. {how_to_install('mcp')}")
    from judgecore.store.database import Database
    from judgecore.store.schema import is_up_to_date
    from rubrics.config import Config
    from tracejudge.mcp_server.tools import serve_tools

    loaded = Config.load(config)
    with closing(Database(loaded.settings.database.get_secret_value())) as database:
        # An agent starts this command in a folder of its choice, where an empty database would say that nothing fails.
        if database.file and not database.file.exists():
            raise UserError(f"There is no database at {database}. Give your tracejudge.yaml's full path with --config.")
        # Migrating would break the older `serve` that may still be using the database.
        if not is_up_to_date(database):
            raise UserError(
                f"The database {database} is empty or belongs to another version of tracejudge, and this command "
                "changes nothing in it. Use the same version as `serve`, or first start `serve` of this version."
            )
        log_to_terminal(logging.WARNING)
        serve_tools(database, loaded)
