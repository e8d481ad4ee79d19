"""Runs code checks in helper processes.

A thread would not do: a regular expression holds the interpreter's lock while it runs, and no thread can be stopped.
Nor would a pool such as pebble's: its processes run the main script again, which breaks scripts that call `gate`.
"""

import asyncio
import atexit
import os
import select
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import orjson
from pydantic import TypeAdapter

from judgecore.trace import Transcript
from rubrics.checks.methods import CheckResult, CodeCheck, prepare

TIME_LIMIT_SECONDS = 10
HELPERS_A_CHECK = 4
# A helper ends itself at the time limit. One that has not answered this much later is killed.
_GRACE_SECONDS = 20
_LONGEST_REASON = 2000

_idle: list["subprocess.Popen[bytes]"] = []


async def run_check(
    check: CodeCheck, transcript: Transcript | None, seconds: float = TIME_LIMIT_SECONDS
) -> CheckResult:
    """Without a transcript, this only finds out whether the check can be prepared."""
    request = orjson.dumps((check, transcript, seconds), option=orjson.OPT_APPEND_NEWLINE)
    return await asyncio.get_running_loop().run_in_executor(_threads(check), _exchange, request, seconds)


@cache
def _threads(_check: CodeCheck) -> ThreadPoolExecutor:
    """Each check has its own threads, so that one that hangs holds up no other."""
    return ThreadPoolExecutor(HELPERS_A_CHECK, thread_name_prefix="check")


def _exchange(request: bytes, seconds: float) -> CheckResult:
    helper = _take_helper()
    assert helper.stdin and helper.stdout
    with suppress(BrokenPipeError):
        helper.stdin.write(request)
        helper.stdin.flush()
    replies = select.poll()
    replies.register(helper.stdout, select.POLLIN)
    # A check can ignore the alarm, or leave a child that keeps the pipe open.
    is_overdue = not replies.poll((seconds + _GRACE_SECONDS) * 1000)
    if is_overdue:
        with suppress(ProcessLookupError):
            os.killpg(helper.pid, signal.SIGKILL)
    elif line := helper.stdout.readline():
        _idle.append(helper)
        return CheckResult(*orjson.loads(line))
    helper.communicate()
    if is_overdue or helper.returncode == -signal.SIGALRM:
        return CheckResult(None, f"check_timeout: the check ran for more than {seconds:g} s")
    return CheckResult(None, f"check_failed: the check ended its process with status {helper.returncode}")


def _take_helper() -> "subprocess.Popen[bytes]":
    with suppress(IndexError):
        while (helper := _idle.pop()).poll() is not None:
            helper.communicate()
        return helper
    # -P keeps a user's own rubrics/ folder from hiding this package. In its own session, Ctrl-C lets it finish.
    command = [sys.executable, "-P", "-m", "rubrics.checks.process"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)


@atexit.register
def _stop_helpers() -> None:
    for helper in _idle:
        helper.kill()
        helper.communicate()


def _serve() -> None:
    """Reads a request a line and writes a result a line, until the parent closes the pipe or is killed."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # A check that prints or reads must not touch the exchange.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    reader = TypeAdapter(tuple[CodeCheck, Transcript | None, float])
    for line in requests:
        check, transcript, seconds = reader.validate_json(line)
        # Unhandled, the alarm ends the process whatever the check is doing.
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            checker = prepare(check)
            passed, reason = checker(transcript) if transcript else (True, "")
        except Exception as error:
            passed, reason = None, f"check_failed: {type(error).__name__}: {error}"
        signal.setitimer(signal.ITIMER_REAL, 0)
        reason = reason[:_LONGEST_REASON].encode(errors="replace").decode()
        replies.write(orjson.dumps((passed, reason), option=orjson.OPT_APPEND_NEWLINE))
        replies.flush()


if __name__ == "__main__":
    _serve()
