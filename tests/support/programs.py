"""Finds, installs, starts and stops the real servers that tests run against."""

import fcntl
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"
_handed_out = set()


def free_port():
    """Below the range that the system gives to outgoing connections, and apart for each test process."""
    first = 10000 + os.getpid() % 100 * 200
    for port in [*range(first, 30000), *range(10000, first)]:
        if port not in _handed_out:
            with socket.socket() as probe:
                try:
                    probe.bind(("127.0.0.1", port))
                except OSError:
                    continue
            _handed_out.add(port)
            return port
    raise RuntimeError("no free port")


def wait_for(condition, what, seconds=60):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _installing(name):
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def program(name, *, apt=None, conda=None, brew=None):
    """The path of a program, installed from the first package manager here that has it."""
    prefix = TOOLS / f"conda-{conda}"

    def find():
        postgresql = [*Path("/usr/lib/postgresql").glob("*/bin"), *Path("/opt/homebrew/opt").glob("postgresql*/bin")]
        folders = [*map(str, postgresql), os.environ["PATH"], str(prefix / "bin")]
        return shutil.which(name, path=os.pathsep.join(folders))

    if found := find():
        return found
    conda_client = conda and next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    is_root = os.geteuid() == 0
    # As root Debian's package comes first: PostgreSQL then runs as another user, who may not read this checkout.
    if apt and shutil.which("apt-get") and (is_root or not conda_client):
        apt_get = [*([] if is_root else ["sudo"]), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-y"]
        lock, commands = "apt", [[*apt_get, "update"], [*apt_get, "install", "--no-install-recommends", apt]]
    elif conda_client:
        lock, commands = "conda", [[conda_client, "create", "-qy", "-p", prefix, "-c", "conda-forge", conda]]
    elif brew and shutil.which("brew"):
        lock, commands = "brew", [["brew", "install", brew]]
    else:
        raise RuntimeError(f"Install {name}, or micromamba so that the tests can.")
    with _installing(lock):
        if not find():
            for command in commands:
                subprocess.run(command, check=True)
    return find()


def python_environment(name, *requirements):
    """The bin folder of an environment of its own, for packages whose pins clash with ours."""
    folder = TOOLS / f"venv-{name}"
    stamp = folder / "requirements.txt"
    with _installing(name):
        if not stamp.exists() or stamp.read_text() != "\n".join(requirements):
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([folder / "bin/pip", "install", "--quiet", "--no-compile", *requirements], check=True)
            stamp.write_text("\n".join(requirements))
    return folder / "bin"


class Process:
    """A child process with its output in a file. As a context manager it is started, then stopped."""

    def __init__(self, command, log, *, port=None, seconds=60, **options):
        self.command, self.log, self.port, self.seconds, self.options = command, Path(log), port, seconds, options

    def start(self):
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(
                [str(part) for part in self.command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self.options,
            )
        try:
            wait_for(lambda: self.popen.poll() is not None or self.is_ready(), f"{self.command[0]}", self.seconds)
            assert self.popen.poll() is None, f"{self.command[0]} exited"
        except AssertionError as error:
            self.kill()
            raise AssertionError(f"{error}:\n{self.output()}") from None
        return self

    def is_ready(self):
        return self.port is None or is_listening(self.port)

    def output(self):
        return self.log.read_text(errors="replace")

    def stop(self, signal=15):
        """Returns the exit status."""
        self.popen.send_signal(signal)
        try:
            return self.popen.wait(40)
        finally:
            self.kill()

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, 9)
        self.popen.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
