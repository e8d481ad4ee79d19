"""Real Redis and PostgreSQL on free loopback ports."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.support.programs import Process, free_port, program


class Redis(Process):
    def __init__(self, folder):
        port = free_port()
        server = program("redis-server", apt="redis-server", conda="redis-server", brew="redis")
        super().__init__([server, "--port", port, "--bind", "127.0.0.1", "--save", ""], folder / "redis.log", port=port)
        self.url = f"redis://127.0.0.1:{port}/0"


class Postgres(Process):
    """Syncs to disk only when `durable`, as benchmarks need. A killed server loses nothing without it."""

    def __init__(self, durable=False, within=None):
        initdb = Path(program("initdb", apt="postgresql", conda="postgresql", brew="postgresql@17"))
        self.bin = initdb.resolve().parent
        self.folder = Path(tempfile.mkdtemp(prefix="tracejudge-postgres-", dir=within))
        # PostgreSQL refuses to run as root.
        options = {"cwd": self.folder, "user": "nobody" if os.geteuid() == 0 else None}
        if options["user"]:
            shutil.chown(self.folder, options["user"])
        data = self.folder / "data"
        setup = [initdb, "-D", data, "-U", "tracejudge", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(setup, check=True, stdout=subprocess.DEVNULL, **options)
        port = free_port()
        command = [self.bin / "postgres", "-D", data, "-p", port, "-h", "127.0.0.1", "-k", self.folder]
        command += [] if durable else ["-F"]
        super().__init__(command, self.folder / "postgres.log", port=port, **options)

    def url(self, name):
        return f"postgresql://tracejudge@127.0.0.1:{self.port}/{name}"

    def is_ready(self):
        return subprocess.run([self.bin / "pg_isready", "-q", "-d", self.url("postgres")]).returncode == 0

    def new_database(self, copy_of="template1"):
        name = f"test_{uuid.uuid4().hex}"
        self._execute(f"CREATE DATABASE {name} TEMPLATE {copy_of.rpartition('/')[2]}")
        return self.url(name)

    def drop_database(self, url):
        self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def stop(self, signal=signal.SIGINT):
        """SIGINT is PostgreSQL's fast shutdown; SIGTERM would wait for clients to leave."""
        return super().stop(signal)

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)
