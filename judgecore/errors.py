"""Errors that a person can act on, shown as one message and never as a traceback."""


def how_to_install(extra: str) -> str:
    return (
        f"In tracejudge's folder, run `pipx install --force '.[{extra}]'`, naming every extra that you use, "
        f"or `pip install '.[{extra}]'` if you installed with pip."
    )


class UserError(Exception):
    """Bad usage or input. The message says what was wrong, where, and what to do about it."""


class NotFound(UserError):
    """What was asked for is not stored. The message says what is missing and why that may be."""


class DatabaseUnavailable(UserError):
    """The database cannot be reached or written to just now; the same work may succeed later."""
