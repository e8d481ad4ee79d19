"""The records behind what the console's pages show."""

import time
from dataclasses import replace

import orjson

from judgecore.settings import Settings
from judgecore.store import alerts, erasure
from judgecore.store.verdicts.search_index.browse import VerdictSearch
from judgecore.trace import ToolCall
from rubrics.config import Config
from tests.support.console import EXCHANGE, drift_alert, recent, store_judged
from tests.support.verdict_history import DAY
from tracejudge.queries.alerts import alert_evidence
from tracejudge.queries.verdicts import verdict_search
from tracejudge.queries.verdicts.transcripts import judged_subject


def as_json(found):
    return orjson.loads(orjson.dumps(found.record()))


def test_a_transcript_has_its_blocks_until_it_expires(database):
    call = ToolCall("find", "{}", "<b> & " * 30, False)
    (stored,) = store_judged(database, [recent(True)], replace(EXCHANGE, steps=(call, call)))
    record = as_json(judged_subject(database, Config.of(Settings()), stored.trace_id))
    results = [(block["text"], block["repeat"]) for block in record["blocks"] if block["tag"] == "tool_result"]
    assert (results, record["cut"]) == ([(call.result, False), ("", True)], False)
    with database.write() as connection:
        erasure.expire_transcripts(connection, time.time() + 1, 10)
    record = as_json(judged_subject(database, Config.of(Settings()), stored.trace_id))
    assert (record["blocks"], [each["label"] for each in record["verdicts"]]) == (None, ["pass"])


def test_an_alert_has_its_trend_and_examples(database):
    failed, _ = store_judged(database, [recent(False, DAY), recent(True, 3 * DAY)])
    alert = drift_alert([failed])
    with database.write() as connection:
        alerts.start(connection, alert)
    found = alert_evidence(database, alert.id, time.time())
    assert (found.alert.id, [day.pass_rate.value for day in found.trend if day.pass_rate]) == (alert.id, [1, 0])
    assert [each.trace_id for each in found.examples.values()] == [failed.trace_id]


def test_a_listing_has_the_same_capped_count_on_each_page(database, monkeypatch):
    monkeypatch.setattr(verdict_search, "MOST_COUNTED", 4)
    store_judged(database, [recent(True) for _ in range(5)])
    first = verdict_search.list_verdicts(database, VerdictSearch(), 3)
    last = verdict_search.list_verdicts(database, VerdictSearch(), 3, first.older)
    assert [(len(each.verdicts), each.count, each.is_count_capped) for each in (first, last)] == [
        (3, 5, True),
        (2, 5, True),
    ]
    assert last.older is None
