"""Brings a database to the schema of this version."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from sqlalchemy import Table

import judgecore.store
from judgecore.store.sql import hold_lock, metadata

if TYPE_CHECKING:
    from judgecore.store.database import Database


def all_tables() -> list[Table]:
    for module in pkgutil.iter_modules(judgecore.store.__path__, "judgecore.store."):
        importlib.import_module(module.name)
    return metadata.sorted_tables


def bring_up_to_date(database: "Database") -> None:
    all_tables()
    with database.write() as connection:
        hold_lock(connection, "schema")
        metadata.create_all(connection)
