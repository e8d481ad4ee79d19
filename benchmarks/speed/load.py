"""What measurements share: a folder of their own, a flood of requests, and readings from Linux's /proc."""

import asyncio
import os
import re
import tempfile
import time
from pathlib import Path

import aiohttp

PROTOBUF = {"content-type": "application/x-protobuf"}


def in_new_folder(measure, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        return measure(Path(folder), *arguments)


def flood(url, bodies, seconds, headers=PROTOBUF, connections=8, per_second=None, on_acknowledged=None):
    """Starts requests for `seconds` and returns how many were acknowledged. A body may be a list of (path, body)."""
    began, started, acknowledged = time.monotonic(), 0, 0
    bodies = iter(bodies)

    async def post(session, path, body):
        while True:
            async with session.post(url + path, data=body, headers=headers) as response:
                if response.status != 503:
                    response.raise_for_status()
                    return True
            if time.monotonic() > began + seconds:
                return False
            await asyncio.sleep(0.5)

    async def send(session):
        nonlocal started, acknowledged
        for body in bodies:
            started += 1
            await asyncio.sleep(began + started / per_second - time.monotonic() if per_second else 0)
            taken = [await post(session, *part) for part in (body if isinstance(body, list) else [("", body)])]
            acknowledged += all(taken)
            if on_acknowledged and all(taken):
                on_acknowledged(body)
            if time.monotonic() > began + seconds:
                return

    async def send_all():
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(send(session) for _ in range(connections)))

    asyncio.run(send_all())
    return acknowledged


def megabytes(process, field="VmRSS"):
    """Of a process and its children, each counting the libraries that they share. VmHWM is each one's peak."""
    return sum(int(re.search(rf"{field}:\s+(\d+)", status)[1]) for status in _read_for_family(process, "status")) / 1024


def cpu_seconds(process):
    ticks = (stat.rpartition(")")[2].split()[11:15] for stat in _read_for_family(process, "stat"))
    return sum(int(count) for counts in ticks for count in counts) / os.sysconf("SC_CLK_TCK")


def _read_for_family(process, name):
    pid = process.popen.pid
    children = [child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]
    return [Path(f"/proc/{each}/{name}").read_text() for each in [pid, *children]]
