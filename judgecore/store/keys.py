"""The deployment's masking key, made on first use."""

import secrets

from judgecore.masking import Masker
from judgecore.settings import Settings
from judgecore.store import state
from judgecore.store.database import Database
from judgecore.store.sql import hold_lock

_NAME = "masking_key"


def masker(database: Database, settings: Settings) -> Masker:
    return Masker(settings.privacy, bytes.fromhex(_key(database)))


def copy(source: Database, target: Database) -> None:
    """Makes a temporary database mask values with the same placeholders as the deployment's own."""
    key = _key(source)
    with target.write() as connection:
        state.put(connection, _NAME, key)


def _key(database: Database) -> str:
    # Reading first spares a command that only looks up an id the wait for other writers.
    with database.read() as connection:
        if key := state.get(connection, _NAME):
            return str(key)
    with database.write() as connection:
        hold_lock(connection, _NAME)
        if not (key := state.get(connection, _NAME)):
            key = secrets.token_hex(32)
            state.put(connection, _NAME, key)
    return str(key)
