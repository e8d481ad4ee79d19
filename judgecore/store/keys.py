"""The deployment's masking key, made on first use."""

import secrets

from judgecore.masking import Masker
from judgecore.settings import Settings
from judgecore.store import state
from judgecore.store.database import Database
from judgecore.store.sql import hold_lock

_NAME = "masking_key"


def masker(database: Database, settings: Settings) -> Masker:
    with database.write() as connection:
        hold_lock(connection, _NAME)
        if not (key := state.get(connection, _NAME)):
            key = secrets.token_hex(32)
            state.put(connection, _NAME, key)
    return Masker(settings.privacy, bytes.fromhex(key))
