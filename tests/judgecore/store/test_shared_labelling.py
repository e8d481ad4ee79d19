import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from judgecore.store import erasure
from judgecore.store.calibration import label_queue, labels
from judgecore.store.calibration.label_queue import ASSIGNED_SECONDS, QueueRequest
from tests.support.console import store_judged
from tests.support.verdict_history import NOW, verdict

RUBRIC = "task_success"
_moments = count(NOW)


def assign(database, labeller, now=NOW):
    return label_queue.assign(database, QueueRequest(RUBRIC, "v1", labeller, now))


def answer(database, trace_id, labeller, name="pass", note=""):
    with database.write() as connection:
        offered = label_queue.assigned_probability(connection, QueueRequest(RUBRIC, "v1", labeller, NOW), trace_id)
        label = labels.Label(trace_id, RUBRIC, "v1", name, name and 1.0, name and True, note, next(_moments), offered)
        labels.save(connection, label, labels.sample_of(connection, trace_id), labeller)


def stored(database):
    with database.read() as connection:
        return labels.combined(connection, RUBRIC), labels.by_people(connection, RUBRIC)


def traffic(database, size):
    week = [verdict(number % 10 > 0, NOW - number * 60, trace_id=f"{number:032x}") for number in range(size)]
    store_judged(database, week)
    with database.read() as connection:
        return label_queue.next_offers(connection, RUBRIC, "v1", size)


@pytest.mark.parametrize("database_kind", ["sqlite"], indirect=True)
def test_people_together_label_what_one_would_with_the_same_probabilities_and_a_fifth_twice(database):
    alone = traffic(database, 600)
    turns, held = random.Random(1), {}
    for _ in range(150):
        name = turns.choice(["Ana", "Ana", "Bo", "Cy"])
        if name in held:
            answer(database, held[name], name)
        held[name] = assign(database, name)
    for name, trace_id in held.items():
        answer(database, trace_id, name)
    combined, people = stored(database)
    assert {(each.trace_id, each.offer_probability) for each in combined} == set(alone[: len(combined)])
    assert len({each.offer_probability for each in combined}) == 2
    times = Counter(Counter(each.trace_id for each in people).values())
    assert set(times) == {1, 2} and 0.12 < times[2] / len(combined) < 0.28


def test_people_who_ask_and_save_at_the_same_moment_lose_nothing(database):
    offered = traffic(database, 30)

    def work(name):
        done = []
        while trace_id := assign(database, name):
            answer(database, trace_id, name, note=name)
            done.append((trace_id, name))
        return done

    with ThreadPoolExecutor(4) as threads:
        given = [each for done in threads.map(work, "ABCD") for each in done]
    combined, people = stored(database)
    assert sorted((each.trace_id, each.note) for each in people) == sorted(given)
    assert sorted((each.trace_id, name) for each in combined for name in each.note.split()) == sorted(given)
    assert len(combined) == len(offered) and max(Counter(trace_id for trace_id, _ in given).values()) == 2


def test_an_unanswered_assignment_returns_to_the_queue_and_a_late_answer_still_counts(database):
    first = traffic(database, 20)[0].trace_id
    assert assign(database, "Ana") == assign(database, "Ana", NOW + 60) == first
    assign(database, "Bo")
    assert assign(database, "Cy") != first
    assert assign(database, "Di", NOW + ASSIGNED_SECONDS + 1) == first
    answer(database, first, "Ana")
    assert stored(database)[0][0].offer_probability == 1


def test_the_majority_counts_a_tie_goes_to_the_first_and_cannot_tell_has_no_vote(database):
    (judged,) = store_judged(database, [verdict(True)])
    steps = [
        ("Ana", None, "Unclear.", (None, "Unclear.")),
        ("Bo", "fail", "Wrong day.", ("fail", "Wrong day.")),
        ("Cy", None, "", ("fail", "Wrong day.")),
        ("Di", "pass", "Fine.", ("fail", "Wrong day.")),
        ("Bo", "fail", "Wrong date.", ("fail", "Wrong date.")),
        ("Cy", "pass", "Good.", ("pass", "Good.\nFine.")),
    ]
    for labeller, name, note, expected in steps:
        answer(database, judged.trace_id, labeller, name, note)
        [combined], people = stored(database)
        assert (combined.label, combined.note) == expected
    assert [each.note for each in people] == ["Unclear.", "Wrong date.", "Good.", "Fine."]
    assign(database, "Ed")
    with database.write() as connection:
        erasure.erase(connection, [judged.trace_id])
        assert connection.execute(labels.assignments.select()).all() == []
    assert stored(database) == ([], [])
