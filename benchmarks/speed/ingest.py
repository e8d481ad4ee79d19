"""Spans a second, from OTLP request to stored (the peers) or to decided (tracejudge)."""

import sqlite3
import time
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

QUIET_SECONDS = 10


def tracejudge(folder, seconds, send=protobuf, **sections):
    """The whole `serve`, with no judge. The grace period is cut so that deleting the buffer falls within the run."""
    deployment = Deployment(Cli(folder), sampling={"quiet_seconds": QUIET_SECONDS, "grace_seconds": 5}, **sections)
    with deployment.serve() as process:
        traces, spans = send(deployment, seconds)
        # A sender first takes a moment to make its requests.
        began = time.monotonic() - seconds

        def decided():
            time.sleep(0.25)
            return not (status := deployment.status()).undecided + status.held_in_line + len(status.delivering)

        wait_for(decided, "the decisions", 600)
        elapsed = time.monotonic() - began - QUIET_SECONDS
        assert deployment.status().traces_received >= traces * 0.999
        return {"spans/s": spans / elapsed, "peak MB": megabytes(process, "VmHWM")}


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
