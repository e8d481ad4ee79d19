"""What conversation ids cost at ingest: processor time, and room in the buffer."""

import time
from contextlib import closing

from benchmarks.speed.workload import Requests
from judgecore.runtime import collect_garbage_rarely
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.ingest import buffer
from judgecore.times import DAY
from sampler.otlp.records import TraceRequest
from tests.support.pipeline import Pipeline

TURNS = 8
_RUBRICS = ["task_success", "conversation_success"]
_SECONDS_BETWEEN_TURNS = 30
# With nothing sampled, what is left is the cost that every trace pays.
_NOTHING = {"successes": 1e-9, "failed_tools": 1e-9}
CASES = {
    "no ids": {"turns": 0},
    "8 turns each": {"turns": TURNS},
    "1 turn each": {"turns": 1},
    "no ids, none sampled": {"turns": 0, "sampling": _NOTHING},
    "8 turns each, none sampled": {"turns": TURNS, "sampling": _NOTHING},
}


def _database(folder):
    return closing(Database.open(Settings(database=f"sqlite:///{folder}/tracejudge.db")))


def cpu_time(folder, turns, sampling=None, requests=40):
    """Times decoding, storing, deciding, stitching and deleting in one process, on a simulated clock."""
    supply = Requests(turns=turns)
    bodies = [next(supply) for _ in range(requests)]
    with _database(folder) as database:
        pipeline = Pipeline(database, rubrics=_RUBRICS, sampling=sampling or {})
        collect_garbage_rarely()
        began = time.process_time()
        for start in range(0, requests, 10):
            pipeline.decide(*map(TraceRequest.FromString, bodies[start : start + 10]))
        pipeline.wait(pipeline.settings.sampling.conversation_idle_seconds)
        seconds = time.process_time() - began
        assert pipeline.read(buffer.size) == 0
    return {"µs of CPU a span": seconds * 1e6 / (requests * supply.traces_a_request * supply.spans_a_trace)}


def buffer_size(folder, requests=20):
    """Measures a held turn, and multiplies by how many are held at once when traffic is even over the day."""
    supply = Requests(turns=TURNS)
    with _database(folder) as database:
        pipeline = Pipeline(database, rubrics=_RUBRICS, sampling=_NOTHING)
        pipeline.decide(*(TraceRequest.FromString(next(supply)) for _ in range(requests)))
        pipeline.wait(120)
        traces = requests * supply.traces_a_request
        counted = pipeline.read(buffer.size) / traces
    on_disk = (folder / "tracejudge.db").stat().st_size / traces
    mean_seconds = pipeline.settings.sampling.conversation_idle_seconds + _SECONDS_BETWEEN_TURNS * (TURNS - 1) / 2
    return {
        f"MB {name} at {daily:,} traces a day": size * mean_seconds * daily / DAY / 2**20
        for daily in (100_000, 10_000_000)
        for name, size in (("counted", counted), ("on disk", on_disk))
    }
