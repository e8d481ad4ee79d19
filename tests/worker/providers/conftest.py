import shutil
import time

import pytest

from judgecore.settings import Settings
from judgecore.store.database import Database
from tests.support.batch_provider import BatchProvider
from tests.worker.providers.asking import GOOD
from tracejudge.demo.simulated_provider import SimulatedProvider
from worker.providers import prompt_cache


class Clock:
    """Runs on from noon, so that no test meets midnight unless it means to."""

    def __init__(self):
        self._real = time.time
        self._offset = 43200 - self._real() % 86400

    def __call__(self):
        return self._real() + self._offset

    def skip(self, seconds):
        self._offset += seconds


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    running = Clock()
    monkeypatch.setattr(time, "time", running)
    return running


@pytest.fixture
def provider():
    with SimulatedProvider(lambda call: GOOD) as server:
        yield server


@pytest.fixture
def batch_provider():
    with BatchProvider(lambda call: GOOD) as server:
        yield server


@pytest.fixture
def sqlite(tmp_path, migrated_sqlite):
    """For behaviour that has nothing to do with the kind of database."""
    file = shutil.copy(migrated_sqlite, tmp_path / "calls.db")
    opened = Database.open(Settings(database=f"sqlite:///{file}"))
    yield opened
    opened.close()


@pytest.fixture(params=[("openai", "gpt-6-luna"), ("anthropic", "claude-haiku-5-5")], ids=lambda pair: pair[0])
def model(request):
    return request.param


@pytest.fixture
def every_prefix_recurs(monkeypatch):
    """Marks a prefix for caching from its first call, as if it had been seen many times before."""
    for name, value in ("_LEAST_SAVING", -1e9), ("_WRITE_SECONDS", 0), ("LEAST_IN_A_BATCH", 1):
        monkeypatch.setattr(prompt_cache, name, value)
