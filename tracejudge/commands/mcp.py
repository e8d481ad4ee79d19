import logging
from contextlib import closing
from importlib.util import find_spec

from judgecore.errors import UserError, how_to_install
from tracejudge.commands.options import ConfigFile
from tracejudge.output.terminal import log_to_terminal


def mcp(config: ConfigFile = None) -> None:
    """Serve read-only MCP tools to a coding agent, on standard input and output."""
    if not find_spec("mcp"):
        raise UserError(f"This command needs the extra tracejudge[mcp]. {how_to_install('mcp')}")
    from judgecore.store.database import Database
    from rubrics.config import Config
    from tracejudge.mcp_server.tools import serve_tools

    loaded = Config.load(config)
    # An agent starts this command in a folder of its own choice, where an empty database would say that nothing fails.
    file = Database(loaded.settings.database.get_secret_value()).file
    if file and not file.exists():
        raise UserError(f"There is no database at {file}. Give the full path of your tracejudge.yaml with --config.")
    log_to_terminal(logging.WARNING)
    with closing(Database.open(loaded.settings)) as database:
        serve_tools(database, loaded)
