import asyncio
import threading
import time

import httpx2

from judgecore import watchdog
from judgecore.errors import DatabaseUnavailable
from judgecore.settings import Settings
from judgecore.store.database import Database
from tests.support.console import running_console
from tests.support.programs import free_port, wait_for
from tests.support.servers import Postgres
from tests.support.service import Deployment
from tracejudge.service.loops import repeating


def test_a_worker_stays_alive_without_its_database_and_shows_nothing_else(cli):
    address = f"127.0.0.1:{free_port()}"

    def probes():
        return [httpx2.get(f"http://{address}{path}", timeout=30).status_code for path in ("/healthz", "/readyz")]

    with Postgres() as postgres:
        worker = Deployment(cli, database=postgres.new_database()).serve("worker")
        worker.command += ["--health", address]
        with worker:
            assert probes() == [200, 200]
            assert {httpx2.get(f"http://{address}{path}").status_code for path in ("/", "/metrics")} == {404}
            assert "its own with --health" in cli.run("serve", "--role", "worker", "--health", address, status=2).stderr
            postgres.stop()
            assert probes() == [200, 503]
            postgres.start()
            wait_for(lambda: probes() == [200, 200], "readiness")


def test_an_address_without_a_port_is_refused(cli):
    assert "expected HOST:PORT" in cli.run("serve", "--health", "localhost", status=2).stderr


def test_liveness_fails_for_a_loop_that_hangs_unless_the_database_is_away(tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog, "STUCK_SECONDS", 0.5)
    database = Database.open(Settings(database=f"sqlite:///{tmp_path}/tracejudge.db"))
    unreachable = Database(f"postgresql+psycopg://nobody@127.0.0.1:{free_port()}/none")
    released = threading.Event()

    def fail(_now):
        raise DatabaseUnavailable("The database is down.")

    async def run(console, console_without_database):
        async with repeating("failing", fail, time.time), repeating("idle", lambda _: False, time.time, 60):
            async with repeating("hanging", lambda _: not released.wait(), time.time):
                wait_for(lambda: console.get("/healthz").status_code == 503, "liveness to fail")
                assert console_without_database.get("/healthz").status_code == 200
                released.set()
            assert console.get("/healthz").status_code == 200

    with running_console(database) as console, running_console(unreachable) as console_without_database:
        asyncio.run(run(console, console_without_database))
    database.close()
