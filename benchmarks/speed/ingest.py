"""Spans a second, from OTLP request to stored (the peers) or to decided (tracejudge)."""

import operator
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from benchmarks.speed.load import PROTOBUF, flood, megabytes
from benchmarks.speed.ways_in import protobuf
from benchmarks.speed.workload import Requests
from tests.support.cli import Cli
from tests.support.mlflow import Mlflow
from tests.support.phoenix import Phoenix
from tests.support.programs import wait_for
from tests.support.service import Deployment

_GRACE_SECONDS = 5


def tracejudge(folder, seconds, send=protobuf, quiet_seconds=10, **sections):
    """The whole `serve`, with no judge. The waits after a decision are cut so that deleting falls within the run.

    The `seconds` that are timed begin when every stage is at work, and the slowest stage gives the rate.
    """
    sampling = {
        "quiet_seconds": quiet_seconds,
        "grace_seconds": _GRACE_SECONDS,
        "conversation_idle_seconds": quiet_seconds + _GRACE_SECONDS,
    }
    deployment = Deployment(Cli(folder), sampling=sampling, **sections)
    warm_up = quiet_seconds + _GRACE_SECONDS + 1

    def progress():
        moment, status = time.monotonic(), deployment.status()
        on_their_way = status.held_in_line + sum(queue.items for queue in status.delivering.values())
        return moment, status.traces_received, status.traces_received - max(status.undecided, on_their_way)

    with deployment.serve() as process, ThreadPoolExecutor(1) as thread:
        sending = thread.submit(send, deployment, warm_up + seconds + 1)
        wait_for(lambda: deployment.status().traces_received, "the first request")
        time.sleep(warm_up)
        before = progress()
        time.sleep(seconds)
        elapsed, *through = map(operator.sub, progress(), before)
        traces, spans = sending.result()
        assert deployment.status().traces_received >= traces * 0.999
        assert " ERROR " not in process.output() and " WARNING Trace " not in process.output(), process.output()
        return {"spans/s": min(through) * spans / traces / elapsed, "peak MB": megabytes(process, "VmHWM")}


def phoenix(folder, seconds):
    with Phoenix(folder) as server:
        return _stored(server, folder / "phoenix.db", seconds, PROTOBUF)


def mlflow(folder, seconds):
    with Mlflow(folder) as server:
        return _stored(server, folder / "mlflow.db", seconds, PROTOBUF | server.headers)


def stored_spans(file):
    with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True, timeout=60)) as connection:
        return connection.execute("SELECT count(*) FROM spans").fetchone()[0]


def _stored(server, file, seconds, headers):
    count = partial(stored_spans, file)
    url, requests = f"{server.url}/v1/traces", Requests()
    flood(url, [next(requests)], 60, headers)
    wait_for(count, "the warm-up request")
    before, began = count(), time.monotonic()
    flood(url, requests, seconds, headers, connections=2)
    rate = (count() - before) / (time.monotonic() - began)
    # Phoenix would first work off what it has acknowledged but not stored.
    server.kill()
    return {"spans/s": rate}
