import csv
import io
import time
from dataclasses import replace

import pytest

from judgecore.settings import Settings
from judgecore.store import alerts, erasure
from judgecore.store.calibration import calibrations
from judgecore.store.calibration.calibrations import Calibrated
from judgecore.store.ingest.counts.demand import slot_of
from judgecore.store.providers import spend
from judgecore.verdict import Escalation
from tests.support.console import RUBRIC, drift_alert, recent, store_judged, words_of
from tests.support.verdict_history import DAY, judgment, store
from tracejudge.queries.verdicts import verdict_export
from worker.alerts.alerting import raise_alert
from worker.evals.calibration.state import cascade_version


def rows_of(response):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"), newline="")))


def test_the_overview_weights_each_week_by_sampling_probability(database, console):
    failures = [recent(False, DAY, failed_tools=("search",)) for _ in range(20)]
    passes = [recent(True, DAY, probability=0.1) for _ in range(8)]
    store(database, failures, passes, [recent(number > 0, 8 * DAY) for number in range(10)], [recent(None)])
    page = words_of(console.get("/"))
    assert "80.0% \u221210.0 points" in page
    assert "90.0% the week before" in page
    assert "Judged 28 of 101 traces Unscored 1" in page


def test_weeks_under_different_versions_of_a_rubric_are_not_compared(database, console):
    store(database, [recent(True)], [recent(False, ago, rubric_version="old") for ago in (2 * DAY, 8 * DAY)])
    page = words_of(console.get("/"))
    assert "100.0% passed" in page
    assert "week before" not in page
    assert "Left out, from before the rubric or its judge changed: 1." in page


def test_the_overview_shows_spend_and_calibration(database, console):
    now = time.time()
    store(database, [recent(True, 100 * DAY)])
    assert "not calibrated" in words_of(console.get("/"))
    run = Calibrated(RUBRIC.name, RUBRIC.version, cascade_version(RUBRIC, Settings().judges), now, 210, 0.71, "fit")
    with database.write() as connection:
        for ago, usd in (0, 12.5), (2 * DAY, 30):
            spend.add(
                connection, {spend.SpendKey(slot_of(now - ago), "cheap", "judge", False): spend.SpendTotals(usd=usd)}
            )
        calibrations.save(connection, run)
    page = words_of(console.get("/"))
    assert "$12.50 of $50.00 spent today $42.50 in 7 days" in page
    assert "calibrated Kappa 0.71 on 210 labels" in page
    assert "Nothing was scored in the last 7 days" in page
    with database.write() as connection:
        calibrations.save(connection, run._replace(calibrated_at=now - 50 * DAY))
    assert "calibration stale" in words_of(console.get("/"))


@pytest.mark.parametrize("reason", Escalation)
def test_a_verdict_says_why_it_was_sampled_and_escalated(database, console, reason):
    (pending,) = store_judged(database, [recent(False, probability=0.04, escalation=reason)])
    page = words_of(console.get(f"/verdicts/{pending.trace_id}"))
    assert "with a 4% chance, so it counts for 25 traces" in page
    assert "Escalated because " in page
    assert "Waiting for the strong judge" in page


def test_a_verdict_outlasts_its_transcript_and_its_rubric(database, console):
    (stored,) = store_judged(database, [recent(True, rubric="retired")])
    assert "no longer in use" in words_of(console.get(f"/verdicts/{stored.trace_id}"))
    with database.write() as connection:
        erasure.expire_transcripts(connection, time.time() + 1, 10)
    page = words_of(console.get(f"/verdicts/{stored.trace_id}"))
    assert "The request was met." in page
    assert "The transcript is no longer stored" in page


def test_a_trace_id_in_the_search_box_leads_to_its_verdict_or_to_why_it_has_none(console):
    response = console.get("/verdicts", params={"q": " " + "AB" * 16}, follow_redirects=True)
    assert (response.status_code, response.url.path) == (404, "/verdicts/" + "ab" * 16)
    assert "No span of this trace has arrived" in response.text


def test_an_alert_that_ends_with_its_cause_cannot_be_accepted(database, console):
    with database.write() as connection:
        raise_alert(connection, Settings(), "key", "The judge is paused", "Its key was refused.", time.time())
        (alert,) = alerts.listed(connection)
    page = words_of(console.get(f"/alerts/{alert.id}"))
    assert "Its key was refused." in page
    assert "Accept" not in page
    assert console.post(f"/alerts/{alert.id}/accept").status_code == 400


def test_an_alert_shows_without_its_verdicts(database, console):
    alert = drift_alert([recent(False)])
    with database.write() as connection:
        alerts.start(connection, alert)
    assert "90.0% → 70.0%" in words_of(console.get(f"/alerts/{alert.id}"))


def test_the_csv_holds_every_match_and_not_one_page(database, console, monkeypatch):
    monkeypatch.setattr(verdict_export, "_ROWS_AT_ONCE", 7)
    stored = store(database, [recent(ago % 2 == 0, ago, reasoning='Said "café",\nthen left.') for ago in range(120)])
    rows = rows_of(console.get("/verdicts.csv?label=fail&q=caf%C3%A9"))
    assert [row["trace_id"] for row in rows] == [each.trace_id for each in stored[1::2]]
    assert (rows[0]["reasoning"], rows[0]["score"]) == ('Said "café",\nthen left.', "0.0")


@pytest.mark.parametrize(
    "formula",
    [
        *("=1+1", "+1+1", "-1+1", "@SUM(1)", "\t=1+1", "  =1+1", "a;=1+1", 'a\n"=1+1"', "=1;=2;", '-1;"'),
        *("a;-1+1", "a\n- app|topic", "a; @SUM(1)", 'a\n- LEN ("b")', "a\n-[b.xlsx]c!A1"),
    ],
)
def test_a_formula_stays_text_in_the_csv(database, console, formula):
    strong = replace(judgment(True, "strong", formula), model=formula)
    fields = {"escalation": Escalation.AUDIT, "strong": strong, "segments": {formula: formula}, "user_id": formula}
    store(database, [recent(True, **fields) for _ in range(2)])
    response = console.get("/verdicts.csv")
    for delimiter in ",;\t":
        cells = [
            cell
            for row in csv.reader(io.StringIO(response.content.decode("utf-8-sig")), delimiter=delimiter)
            for cell in row
        ]
        assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]
    assert rows_of(response)[0]["reasoning"].replace("'", "") == formula


@pytest.mark.parametrize("database_kind", ["sqlite", "postgresql"], indirect=True)
def test_a_mistyped_address_gets_a_message_and_never_an_error(database, console):
    store_judged(database, [recent(True)])
    expected = {
        "/verdicts?from=31/01/2027": (400, "such as 2027-01-31"),
        "/verdicts.csv?to=soon": (400, "is not a date"),
        "/verdicts?since=99999999999w": (400, "is not a time"),
        "/verdicts?before=-1": (400, "Start again"),
        "/verdicts?q=" + "a" * 201: (400, "at most 200 characters"),
        "/verdicts?before=" + "9" * 19 + "&from=0001-01-01&to=9999-12-31": (200, "The request was met"),
        "/verdicts?q=%00%ff&rubric=%00x&segment=%ed%a0%80": (200, "No verdict matches"),
        "/verdicts/not-an-id": (404, "no page at this address"),
        "/alerts/abc": (404, "no such alert"),
        "/labelling/nonesuch": (404, "are task_success"),
        "/labelling/task_success?after=%00": (200, "Who is labelling?"),
        "/labelling/task_success/agreement?version=%00&page=-1": (200, "Nothing to compare"),
        "/labelling/task_success/labels?by=%00&page=x": (200, "No labels yet"),
        "/labelling/task_success/" + "f" * 32: (404, "cannot be labelled"),
        "/": (200, "100.0%"),
    }
    for path, (status, message) in expected.items():
        response = console.get(path)
        assert (response.status_code, message in words_of(response)) == (status, True), path


@pytest.mark.parametrize("database_kind", ["postgresql"], indirect=True)
def test_a_page_says_so_while_the_database_is_away(postgres, console):
    postgres.stop()
    try:
        response = console.get("/verdicts")
    finally:
        postgres.start()
    assert (response.status_code, "is unavailable" in response.text) == (503, True)
    assert console.get("/verdicts").status_code == 200
