import os
import shutil

import pytest
from hypothesis import settings as hypothesis_settings

from judgecore.settings import Settings
from judgecore.store.database import Database
from tests.support.cli import Cli
from tests.support.programs import ROOT
from tests.support.servers import Postgres, Redis

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
hypothesis_settings.load_profile("seeded")


def pytest_configure():
    """A developer's own keys and endpoints must never be spent or written to by a test."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "OTEL_", "TRACEJUDGE_", "AWS_", "AZURE_", "GOOGLE_", "CLOUD_ML_")):
            del os.environ[name]
    # Without these, a cloud's library that finds no credentials asks the machine's metadata server for some.
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", AZURE_TOKEN_CREDENTIALS="EnvironmentCredential"
    )
    # Hundreds of tests start the command, which would otherwise compile the whole source each time.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the recorded traces and labels in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def redis(tmp_path):
    with Redis(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    """Copying a migrated database is several times quicker than migrating a new one for each test."""
    database = Database.scratch(tmp_path_factory.mktemp("migrated"))
    database.close()
    return database.file


@pytest.fixture(scope="session")
def migrated_postgresql(postgres):
    url = postgres.new_database()
    Database.open(Settings(database=url)).close()
    return url


@pytest.fixture(params=["sqlite", "postgresql"])
def database_kind(request):
    return request.param


@pytest.fixture
def database_url(request, database_kind, tmp_path):
    """It has no tables, unless the test also asks for `database`."""
    has_tables = "database" in request.fixturenames
    if database_kind == "sqlite":
        if has_tables:
            shutil.copy(request.getfixturevalue("migrated_sqlite"), tmp_path / "tracejudge.db")
        yield f"sqlite:///{tmp_path}/tracejudge.db"
        return
    postgres = request.getfixturevalue("postgres")
    url = postgres.new_database(request.getfixturevalue("migrated_postgresql") if has_tables else "template1")
    yield url
    postgres.drop_database(url)


@pytest.fixture
def database(database_url):
    """An empty database, once on SQLite and once on PostgreSQL."""
    opened = Database.open(Settings(database=database_url))
    yield opened
    opened.close()


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)
