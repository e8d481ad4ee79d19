"""A running console, and judged traces to show in it."""

import asyncio
import html
import re
import threading
import time
from contextlib import contextmanager

import httpx2

from judgecore.alert import Alert, Example, RateChange
from judgecore.settings import Settings
from judgecore.settings.listen import HostPort
from judgecore.store.ingest import samples
from judgecore.trace import Sample, Trace, Transcript
from rubrics.config import Config
from rubrics.loader import load_rubric
from tests.support import verdict_history
from tests.support.verdict_history import DAY
from tracejudge.console.app import console_app
from tracejudge.service.listeners import http_listener

RUBRIC = load_rubric("task_success")
EXCHANGE = Transcript(request="Where is my order?", answer="It left the warehouse today.")


@contextmanager
def running_console(database, **sections):
    """Yields a client whose `base_url` is the console's. It has a thread of its own, as Playwright needs."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    app = console_app(database, Config.of(Settings(**sections)))
    listener = http_listener("console", app, HostPort("127.0.0.1", 0), None)
    thread.start()
    try:
        url = asyncio.run_coroutine_threadsafe(listener.__aenter__(), loop).result()
        with httpx2.Client(base_url=url, trust_env=False, timeout=60) as client:
            yield client
    finally:
        asyncio.run_coroutine_threadsafe(listener.__aexit__(None, None, None), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def recent(passed, ago=60, **fields):
    """A verdict under the rubric that the console is set up with."""
    return verdict_history.verdict(passed, time.time() - ago, **{"rubric_version": RUBRIC.version} | fields)


def store_judged(database, verdicts, transcript=EXCHANGE):
    """Stores the verdicts with the transcript that each was given."""
    stored = [
        Sample(Trace(each.trace_id, 1, each.span, transcript), each.traced_at, each.stratum, each.sampling_probability)
        for each in verdicts
    ]
    with database.write() as connection:
        samples.add(connection, stored, time.time())
    return verdict_history.store(database, verdicts)


def drift_alert(examples=(), title="task_success fell from 90.0% to 70.0%", **change):
    """`examples` are verdicts, of which those over a week old are from before the change."""
    now = time.time()
    defaults = {
        "rubric_version": RUBRIC.version,
        "judge_version": "j1",
        "segment": None,
        "test": "week",
        "previous": 0.9,
        "current": 0.7,
        "margin": 0.03,
        "began_at": now - 7 * DAY,
        "normal": 0.9,
        "baseline": (now - 14 * DAY, now - 7 * DAY),
    }
    linked = tuple(
        Example(each.trace_id, "previous" if each.traced_at < now - 7 * DAY else "current") for each in examples
    )
    return Alert(title, "drift", title, "Week on week.", now, RUBRIC.name, RateChange(**defaults | change), linked)


def words_of(response):
    """A page's text without its tags, on one line."""
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())
