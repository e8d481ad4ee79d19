import random
from dataclasses import replace

import pytest
from sklearn.metrics import cohen_kappa_score

from judgecore.store.calibration import labels
from tests.support.console import RUBRIC, recent, store_judged, words_of
from tests.support.verdict_history import judgment, store
from tracejudge.queries.agreement import stored_agreement
from worker.evals.drafts.subjects import labelled_subjects


def give(database, verdict, name, offered=1.0, labeller="Ana", note=""):
    score, passed = RUBRIC.grades[name][:2] if name else (None, None)
    label = labels.Label(verdict.trace_id, RUBRIC.name, verdict.rubric_version, name, score, passed, note, 0, offered)
    with database.write() as connection:
        labels.save(connection, label, labels.sample_of(connection, verdict.trace_id), labeller)


def agreement(database, version=None):
    with database.read() as connection:
        return stored_agreement(connection, RUBRIC, version)


@pytest.mark.parametrize("database_kind", ["sqlite", "postgresql"], indirect=True)
def test_kappa_is_weighted_follows_from_the_matrix_and_ignores_hand_picked_labels(database):
    draws = random.Random(0)
    stored = store_judged(database, [recent(n % 2 == 0, probability=draws.choice([0.1, 1])) for n in range(75)])
    people, judge, weights = [], [], []
    for each in stored[:35]:
        offered = 0.2 if each.first.passed else 1
        people.append(each.first.label if draws.random() < 0.8 else draws.choice(["pass", "fail"]))
        judge.append(each.first.label)
        weights.append(1 / offered / each.sampling_probability)
        give(database, each, people[-1], offered)
    before = agreement(database)
    assert before.judge.kappa.value == pytest.approx(cohen_kappa_score(people, judge, sample_weight=weights))
    assert before.judge.kappa.value != pytest.approx(cohen_kappa_score(people, judge), abs=0.01)
    cells = [(person, said, share) for person, row in before.judge.shares.items() for said, share in row.items()]
    rows, columns, shares = zip(*cells, strict=True)
    assert before.judge.kappa.value == pytest.approx(cohen_kappa_score(rows, columns, sample_weight=shares))

    for each in stored[35:]:
        give(database, each, "fail" if each.first.passed else "pass", None)
    after = agreement(database)
    assert after.judge == replace(before.judge, left_out=40)
    assert len(after.disagreements) == len(before.disagreements) + 40


def test_hand_picked_labels_alone_are_counted_with_a_warning(database, console):
    assert "Nothing to compare yet" in words_of(console.get("/labelling/task_success/agreement"))
    give(database, store_judged(database, [recent(True)])[0], "pass", None)
    page = words_of(console.get("/labelling/task_success/agreement"))
    assert "1 of these labels was picked by hand" in page and "There is no kappa yet" in page


def test_another_label_from_the_queue_never_shrinks_a_small_set(database):
    stored = store_judged(database, [recent(True) for _ in range(5)])
    for each, offered in zip(stored, [None, None, 1, 1, 1], strict=True):
        give(database, each, "pass", offered)
    assert (agreement(database).judge.n, agreement(database).judge.hand_picked) == (5, 2)


def test_judges_are_never_blended_and_people_are_compared_whoever_judged(database, console):
    old = [recent(True, ago=900, judge_version="old") for _ in range(3)]
    new = [recent(False, judge_version="new") for _ in range(2)]
    for each in store_judged(database, old + new):
        give(database, each, "fail")
        give(database, each, "fail", labeller="Bo")
    newest = agreement(database)
    assert (newest.judge.n, newest.judge.agreed, newest.without_verdict, newest.people.n) == (2, 1, 3, 5)
    assert [each.labels for each in newest.judges.values()] == [2, 3]
    assert "3 disagreements" in words_of(console.get("/labelling/task_success/agreement?judge=old"))


def test_versions_of_a_rubric_are_never_blended(database, console):
    old = store_judged(database, [recent(passed, rubric_version="old") for passed in (True, False)])
    for each in old:
        give(database, each, "fail", note="Rude.")
    assert "from another version of the rubric" in words_of(console.get("/labelling/task_success/agreement"))
    (new,) = store(database, [replace(old[0], rubric_version=RUBRIC.version, first=judgment(False))])
    present, earlier = agreement(database), agreement(database, "old")
    assert (present.judge.n, present.without_verdict, present.disagreements) == (1, 1, [])
    assert (earlier.judge.n, len(earlier.disagreements)) == (2, 1)
    with database.read() as connection:
        found = {(each.verdict and each.verdict.identity, each.note) for each in labelled_subjects(connection, RUBRIC)}
    assert found == {(new.identity, "Rude."), (None, "Rude.")}


def test_long_lists_are_paged_and_a_change_leads_back_to_its_page(database, console):
    stored = store_judged(database, [recent(True) for _ in range(27)])
    for each in stored:
        give(database, each, "fail")
    for path in "agreement", "labels":
        pages = [words_of(console.get(f"/labelling/task_success/{path}?page={page}")) for page in (1, 2, "x")]
        assert [page.count("Add my label") for page in pages] == [25, 2, 2]
    form = f"/labelling/task_success/{stored[0].trace_id}"
    console.cookies["tracejudge_labeller"] = "Ana"
    for back, leads_to in ("labels?label=fail&page=2",) * 2, ("//elsewhere.example", f"after={stored[0].trace_id}"):
        assert console.post(form, params={"back": back}, data={"label": "pass"}).headers["Location"].endswith(leads_to)
