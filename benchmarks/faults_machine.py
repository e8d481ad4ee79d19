"""Faults of the machine, confined to the processes under test: their clock, their disk and their side processes."""

import os
import signal
import struct
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

DISK_MIB = 768
HAS_PROC = Path("/proc/self/wchan").exists()


class SteppedClock:
    """Processes that are started with `environment` see its steps. The machine's own clock is never touched."""

    def __init__(self, folder):
        self._file, self._offset = folder / "clock-offset", 0
        self._file.write_bytes(struct.pack("q", 0))
        hook = Path(__file__).with_name("faults_clock")
        self.environment = os.environ | {"PYTHONPATH": str(hook), "FAULTS_CLOCK_FILE": str(self._file)}

    def step(self, seconds):
        self._offset += seconds
        with self._file.open("r+b") as file:
            file.write(struct.pack("q", self._offset))


@contextmanager
def small_disk():
    """Yields the folder of a new tmpfs, or None where this user may not mount one."""
    with tempfile.TemporaryDirectory(prefix="tracejudge-disk-") as folder:
        mount = ["mount", "-t", "tmpfs", "-o", f"size={DISK_MIB}m", "tmpfs", folder]
        if subprocess.run(mount, capture_output=True).returncode:
            yield None
            return
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk, free_mib=0):
    filler, room = disk / "filler", os.statvfs(disk)
    # The database is growing meanwhile, so the last few mebibytes are written until the disk itself refuses.
    with filler.open("wb", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, room.f_bavail * room.f_frsize - max(free_mib, 16) * 2**20)
        file.seek(0, os.SEEK_END)
        with suppress(OSError):
            while not free_mib:
                file.write(bytes(2**16))
    try:
        yield
    finally:
        filler.unlink()


def side_processes(process):
    """Returns the ids of a started process's children, less multiprocessing's resource tracker, which does no work."""
    found = []
    for task in Path(f"/proc/{process.popen.pid}/task").iterdir():
        with suppress(OSError):
            found += map(int, (task / "children").read_text().split())
    return [pid for pid in found if (command := _read(pid, "cmdline")) and "resource_tracker" not in command]


def kill_side_process_that_is_writing(process):
    """Pauses the parent for a moment, so that a child with a large result blocks halfway through writing it."""
    process.popen.send_signal(signal.SIGSTOP)
    try:
        time.sleep(0.15)
        places = {pid: _read(pid, "wchan") for pid in side_processes(process)}
        writing = [pid for pid, place in places.items() if "pipe_write" in place or "sock_alloc_send" in place]
        kill_all(writing)
    finally:
        process.popen.send_signal(signal.SIGCONT)
    return bool(writing)


def kill_all(pids):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def _read(pid, name):
    with suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_text()
    return ""
