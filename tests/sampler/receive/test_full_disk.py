"""Ingest stops before the disk is full, and starts again by itself."""

import asyncio
import resource
import shutil
import time
from itertools import count
from random import Random
from types import SimpleNamespace

import pytest

from judgecore.errors import DatabaseUnavailable
from judgecore.settings import Settings
from judgecore.store import state
from judgecore.store.database import Database
from judgecore.store.ingest import buffer, buffer_space, refusals
from sampler.receive import refusal_reports
from sampler.receive.intake import Intake, Overloaded
from sampler.receive.unpack import Upload
from sampler.side_processes import SideProcesses
from tests.support.pipeline import Pipeline
from tests.support.traces import agent_spans, agent_traces, request_of

MEBIBYTE = 2**20


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    """The files are real. The size of their disk is simulated, since mounting a small one needs privileges."""

    def usage(_):
        return SimpleNamespace(free=262 * MEBIBYTE - sum(file.stat().st_size for file in tmp_path.iterdir()))

    monkeypatch.setattr(shutil, "disk_usage", usage)


def test_once_the_buffer_has_drained_the_room_inside_the_files_is_used(tmp_path, small_disk):
    pipeline = Pipeline(Database.scratch(tmp_path), sampling={"successes": 0})

    def refusal():
        return pipeline.read(buffer_space.measure, pipeline.database, pipeline.settings).refusal(["shop"])

    keys = count()
    for _ in range(2):
        assert not refusal()
        while not refusal():
            pipeline.receive(agent_traces([next(keys)], answer=Random(1).randbytes(200_000).hex()))
            with pipeline.database.read() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")
        assert "disk" in refusal()
        pipeline.wait(10)
        pipeline.wait(100)
        assert pipeline.read(buffer.size) == 0
        assert shutil.disk_usage(tmp_path).free < 256 * MEBIBYTE


def test_waiting_traces_that_have_filled_the_disk_are_cleared(tmp_path, small_disk):
    pipeline = Pipeline(Database.scratch(tmp_path))
    query = {"attributes": {"db.query.text": Random(1).randbytes(200_000).hex()}}
    pipeline.receive(request_of([agent_spans(key)[1] | query for key in range(40)]))
    assert pipeline.read(buffer_space.measure, pipeline.database, pipeline.settings).refusal()
    pipeline.wait(10)
    assert not pipeline.read(buffer_space.measure, pipeline.database, pipeline.settings).refusal()


def test_a_log_that_cannot_grow_is_written_from_its_start_again(tmp_path):
    database = Database.scratch(tmp_path)
    failures = []
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 * MEBIBYTE, before[1]))
    try:
        for number in range(60):
            try:
                with database.write() as connection:
                    state.put(connection, "large", str(number % 10) * 200_000)
            except DatabaseUnavailable:
                failures.append(number)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert failures
    assert not {number + 1 for number in failures} & set(failures)


def test_a_read_only_postgresql_asks_for_a_retry_and_the_refusal_is_recorded_afterwards(postgres, monkeypatch):
    monkeypatch.setattr(refusal_reports, "_RECORD_EVERY_SECONDS", 0.05)
    database = Database.open(Settings(database=postgres.new_database()))
    intake = Intake(database, Settings(), SideProcesses())

    def set_read_only(value):
        with database.write() as connection:
            connection.exec_driver_sql("SET TRANSACTION READ WRITE")
            name = connection.engine.url.database
            connection.exec_driver_sql(f'ALTER DATABASE "{name}" SET default_transaction_read_only = {value}')
        database.close()

    async def send():
        set_read_only("on")
        with pytest.raises(Overloaded):
            await intake.accept(Upload("traces", agent_traces([1]).SerializeToString()))
        await asyncio.sleep(0.2)
        assert not intake.can_accept()
        set_read_only("off")
        async with asyncio.timeout(30):
            while not intake.can_accept():
                await asyncio.sleep(0.05)

    asyncio.run(send())
    with database.read() as connection:
        assert "read-only" in refusals.recent(connection, time.time()).cause
    database.close()
