"""Real processes that are killed, stopped or stuck at the worst moment."""

import asyncio
import multiprocessing
import os
import signal
import time
from multiprocessing.connection import Connection

import pytest

from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.ingest import refusals
from sampler import side_processes
from sampler.decide import sampled_traces
from sampler.decide.decider import Decider
from sampler.decide.masked_reading import read_masked
from sampler.receive import intake
from sampler.receive.unpack import Upload
from sampler.side_processes import SideProcesses, SideProcessFailed
from tests.support.pipeline import Pipeline
from tests.support.programs import wait_for
from tests.support.traces import agent_traces, trace_id


@pytest.fixture
def processes(monkeypatch):
    yield SideProcesses()
    monkeypatch.setattr(side_processes, "_IDLE_SECONDS", 0)
    wait_for(lambda: not multiprocessing.active_children(), "the side processes to end")


def signal_while_writing(number):
    """Its process gets the signal with half of the result in the pipe."""
    send = Connection._send

    def send_half(self, data):
        send(self, data[: len(data) // 2] if len(data) > 2**20 else data)
        if len(data) > 2**20:
            os.kill(os.getpid(), number)

    Connection._send = send_half
    return bytes(2**21)


def killed_while_writing(*_):
    return signal_while_writing(signal.SIGKILL)


def test_a_process_stopped_while_writing_misses_its_deadline_and_is_replaced(processes, monkeypatch):
    first = processes.submit(0, os.getpid).result()
    with monkeypatch.context() as patch:
        patch.setattr(side_processes, "DEADLINE_SECONDS", 0.5)
        with pytest.raises(SideProcessFailed):
            processes.submit(0, signal_while_writing, signal.SIGSTOP).result(30)
    assert processes.submit(0, os.getpid).result(30) != first


def test_after_a_kill_while_writing_the_request_is_refused_and_its_retry_is_taken(processes, tmp_path, monkeypatch):
    database = Database.scratch(tmp_path)
    receiver = intake.Intake(database, Settings(), processes)
    upload = Upload("traces", agent_traces(range(200)).SerializeToString())

    async def send():
        with monkeypatch.context() as patch:
            patch.setattr(intake, "unpack", killed_while_writing)
            with pytest.raises(intake.Overloaded):
                await receiver.accept(upload)
        assert not receiver.can_accept()
        await receiver.accept(upload)
        assert receiver.can_accept()

    asyncio.run(send())
    with database.read() as connection:
        assert "killed" in refusals.recent(connection, time.time()).cause


def hang_on_the_word(traces, settings, masker):
    readings = read_masked(traces, settings, masker)
    if any(reading.transcript.answer.startswith("Hang") for reading in readings):
        time.sleep(600)
    return readings


def test_a_trace_on_which_reading_hangs_is_unscored_and_holds_up_no_other(processes, tmp_path, monkeypatch):
    class ImpatientWithTheLargeTrace:
        def submit(self, size, *work):
            processes.submit(0, hang_on_the_word, [], None, None).result()
            with monkeypatch.context() as patch:
                if size > 2**17:
                    patch.setattr(side_processes, "DEADLINE_SECONDS", 0)
                return processes.submit(size, *work)

    monkeypatch.setattr(sampled_traces, "read_masked", hang_on_the_word)
    pipeline = Pipeline(Database.scratch(tmp_path), sampling={"successes": 1})
    pipeline.decider = Decider(pipeline.database, pipeline.settings, {}, processes=ImpatientWithTheLargeTrace())
    pipeline.wait(0)
    pipeline.decide(agent_traces([1]), agent_traces([2], answer="Hang " * 20_000))
    assert pipeline.sample(trace_id(1)).trace.transcript.answer == "It ships today."
    assert "did not finish in time" in pipeline.sample(trace_id(2)).trace.flaw
