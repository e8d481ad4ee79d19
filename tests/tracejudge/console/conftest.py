import pytest

from tests.support.console import running_console


@pytest.fixture
def database_url(request, tmp_path):
    """SQLite, unless a test asks for PostgreSQL as well: the store's own tests run every query on both."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return f"sqlite:///{tmp_path}/tracejudge.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def console(database):
    with running_console(database, trace_url="https://traces.example/{trace_id}") as client:
        yield client
