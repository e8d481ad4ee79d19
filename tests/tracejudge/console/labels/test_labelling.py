import json
import re
from dataclasses import replace

import pytest

from judgecore.store.calibration import labels
from judgecore.trace import Message, ToolCall
from tests.support.console import EXCHANGE, recent, store_judged, words_of
from worker.evals.datasets import read_items


def label_next(console, passes):
    """Labels the trace that the queue offers, as a browser without scripts would."""
    trace_id = console.get("/labelling/task_success").headers["Location"][-32:]
    fields = {"label": "pass" if passes(trace_id) else "fail"}
    assert console.post(f"/labelling/task_success/{trace_id}", data=fields).status_code == 303
    return trace_id


def test_labels_correct_the_rate_of_a_lenient_judge_by_what_each_stands_for(database, console):
    stored = store_judged(database, [recent(number % 10 > 0, number * 60) for number in range(1500)])
    passed = {each.trace_id for each in stored if each.first.passed}
    truly_good = {each.trace_id for number, each in enumerate(stored) if number % 10 > 2}
    console.post("/labelling/task_success/name", data={"labeller": "Ana"})
    labelled = {label_next(console, truly_good.__contains__) for _ in range(80)}
    # Nine of ten pass, so one pass in nine is offered.
    overrated = 9 * len(labelled & passed - truly_good) / (9 * len(labelled & passed) + len(labelled - passed))
    page = words_of(console.get("/"))
    assert len(labelled) == 80
    assert "Cheap tier alone 90.0%" in page
    assert f"{0.9 - overrated:.1%} passed" in page
    assert float(re.search(r"Corrected by labels (\S+)%", page)[1]) == pytest.approx(90 - 100 * overrated, abs=0.06)


def test_calibrate_reads_back_the_transcript_that_was_labelled(database, database_url, console, cli):
    steps = (Message("assistant", "Looking."), ToolCall("find", "{}", "Error", True))
    transcript = replace(EXCHANGE, system="Be brief.", history=(Message("user", "Hello"),), steps=steps)
    store_judged(database, [recent(True, probability=0.1) for _ in range(400)], transcript)
    cli.configure(database=database_url)
    assert "No trace has been labelled" in cli.run("labels", "--rubric", "task_success", status=2).stderr
    console.post("/labelling/task_success/name", data={"labeller": "Ana"})
    # Of 400 passes, the queue offers every second one.
    trace_id = console.get("/labelling/task_success").headers["Location"][-32:]
    fields = {"label": "fail", "note": "Hid the\r\nerror."}
    console.post(f"/labelling/task_success/{trace_id}", data=fields)
    printed = cli.run("labels", "--rubric", "task_success").stdout
    assert json.loads(printed) == console.get("/labelling/task_success/gold.jsonl").json()
    (cli.folder / "gold.jsonl").write_text(printed)
    (item,) = read_items(cli.folder / "gold.jsonl")
    assert (item.transcript, item.human, item.note) == (transcript, "fail", "Hid the\nerror.")
    assert (item.trace_id, item.weight) == (trace_id, pytest.approx(20))
    assert json.loads(printed)["people"] == [{"name": "Ana", "label": "fail", "note": "Hid the\nerror."}]


def test_a_damaged_form_is_refused_and_stores_nothing(database, console):
    (stored,) = store_judged(database, [recent(True)])
    form = f"/labelling/task_success/{stored.trace_id}"
    damaged = [({}, "fail, pass"), ({"label": "good"}, "fail, pass"), ({"label": "pass", "note": "x" * 2001}, "2,000")]
    damaged += [({"label": "pass", "labeller": "x" * 61}, "60 characters")]
    console.cookies["tracejudge_labeller"] = "Ana"
    for fields, message in damaged:
        response = console.post(form, data=fields)
        assert (response.status_code, message in response.text) == (400, True), fields
    unreadable = console.post(form, content=b"note=\xff", headers={"Content-Type": "application/x-www-form-urlencoded"})
    assert unreadable.status_code == 400
    with database.read() as connection:
        assert labels.count(connection, "task_success") == {}


def test_a_label_without_a_name_is_refused_and_leaves_an_unnamed_one_as_it_was(database, console):
    (stored,) = store_judged(database, [recent(True)])
    unnamed = labels.Label(stored.trace_id, "task_success", stored.rubric_version, "fail", 0, False, "Rude.", 0)
    with database.write() as connection:
        labels.save(connection, unnamed, labels.sample_of(connection, stored.trace_id))
    for name in {}, {"labeller": " \u200b"}:
        response = console.post(f"/labelling/task_success/{stored.trace_id}", data={"label": ""} | name)
        assert (response.status_code, "enter a name" in response.text) == (400, True)
    with database.read() as connection:
        assert labels.combined(connection, "task_success") == [unnamed]


@pytest.mark.parametrize("database_kind", ["sqlite", "postgresql"], indirect=True)
def test_letter_case_makes_no_second_person_even_before_the_first_label(database, console):
    store_judged(database, [recent(True), recent(False)])
    for name in "Ana", "ANA":
        console.cookies.clear()
        page = console.post("/labelling/task_success/name", data={"labeller": name}, follow_redirects=True)
        assert 'name="labeller" value="Ana"' in page.text
