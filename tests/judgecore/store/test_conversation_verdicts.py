from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import permutations
from threading import Barrier

import pytest
from sqlalchemy import select

from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.verdicts import verdicts
from judgecore.store.verdicts.search_index import browse
from judgecore.store.verdicts.sums import rollups
from judgecore.store.verdicts.verdicts import Filter
from judgecore.tally import Tally, evaluator_version_of, tally
from judgecore.verdict import Escalation
from tests.support.conversation_verdicts import as_conversation
from tests.support.verdict_history import DAY, NOW, judgment, verdict


def save(database, *new, only_counted=()):
    with database.write() as connection:
        return verdicts.save(connection, new, only_counted)


def find(database, **wanted):
    with database.read() as connection:
        return list(verdicts.find(connection, Filter(**wanted)))


def sums(database, example):
    with database.read() as connection:
        return pytest.approx(rollups.overall(connection, evaluator_version_of(example), None, None), abs=1e-6)


def listed(database):
    with database.read() as connection:
        return browse.page(connection, browse.VerdictSearch(), 100).verdicts


def test_only_the_latest_revision_counts_in_whatever_order_both_tiers_finish(database):
    for number, order in enumerate(permutations(range(4))):
        rubric = f"rubric {number}"
        older, newer = (
            as_conversation(verdict(passed, at, probability, rubric=rubric), "chat", revision)
            for revision, passed, at, probability in ((1, True, NOW - DAY, 0.1), (2, False, NOW, 1))
        )
        pending = [replace(each, escalation=Escalation.LOW_CONFIDENCE) for each in (older, newer)]
        steps = [*pending, *(replace(each, strong=judgment(each.first.passed, "strong")) for each in pending)]
        for step in order:
            save(database, steps[step])
        assert sums(database, newer) == tally(steps[3])
        assert find(database, rubric=rubric) == [steps[3]]
        assert find(database, rubric=rubric, with_replaced=True) == [steps[3], replace(steps[2], replaced=True)]
    assert [each.conversation.revision for each in listed(database)] == [2] * 24


def test_revisions_saved_together_and_other_rubrics_and_conversations(database):
    first, second, third = (as_conversation(verdict(n < 3, NOW + n), "chat", n) for n in (1, 2, 3))
    others = [replace(first, rubric="other"), as_conversation(verdict(True, rubric="other"), "elsewhere", 2)]
    save(database, *others, second)
    save(database, third, first)
    assert sums(database, third) == tally(third)
    assert find(database) == listed(database) == [third, *others]
    assert [each.replaced for each in find(database, trace_ids=[second.subject_id])] == [True]
    with database.write() as connection:
        verdicts.withdraw(connection, Filter([second.subject_id]))
    assert sums(database, third) == tally(third)


def test_a_verdict_that_is_only_in_the_sums_is_replaced_too(database):
    first, second = (as_conversation(verdict(True), "chat", revision) for revision in (1, 2))
    by_another_judge = replace(first, judge_version="j2")
    save(database, first)
    save(database, only_counted=[by_another_judge])
    assert sums(database, by_another_judge) == tally(by_another_judge)
    save(database, second)
    assert sums(database, by_another_judge) == Tally()
    save(database, only_counted=[by_another_judge])
    assert sums(database, by_another_judge) == Tally()


def test_two_workers_that_each_finish_one_revision_count_one(database, database_url):
    together = Barrier(2)

    def work(revision):
        own = Database.open(Settings(database=database_url))
        for number in range(20):
            together.wait(30)
            save(own, as_conversation(verdict(revision == 2), f"chat {number}", revision))
        own.close()

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(work, (1, 2)))
    assert [each.conversation.revision for each in find(database)] == [2] * 20
    assert sums(database, verdict(True)) == [20 * amount for amount in tally(verdict(True))]


def test_filters_find_turns_and_whole_conversations_by_ids_of_any_length(database):
    name, user = "".join(f"{n}é" for n in range(3000)), "ann\0"
    turn = verdict(True, NOW - 9, conversation_id=name, user_id=user)
    whole = as_conversation(verdict(False, user_id=user), name)
    save(database, turn, whole, verdict(True, conversation_id="other", user_id="bob"), verdict(True))
    assert find(database, conversation_ids=[name]) == find(database, user_ids=[user, "nobody"]) == [turn, whole]
    assert find(database, user_ids=[user], scope="trace") == [turn]
    assert find(database, scope="conversation") == [whole]
    assert find(database, conversation_ids=[]) == []
    record = whole.record()
    assert (record["scope"], record["conversation_id"], record["user_id"]) == ("conversation", name, user)


@pytest.mark.parametrize("more", [{}, {"rubric": "r"}, {"rubric": "r", "rubric_version": "v", "since": 1}])
@pytest.mark.parametrize("ids", ["conversation_ids", "user_ids"])
def test_sqlite_starts_from_the_id_whatever_else_is_asked(tmp_path, ids, more):
    wanted = Filter(**{ids: ["a", "b"]}, **more)
    query = select(verdicts.verdicts).where(*wanted.conditions()).order_by(verdicts.verdicts.c.traced_at.desc())
    with Database.scratch(tmp_path).read() as connection:
        sql = query.limit(20).compile(connection, compile_kwargs={"literal_binds": True})
        plan = [row.detail for row in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}")]
    reads = [step for step in plan if step.startswith(("SCAN", "SEARCH"))]
    assert reads and all("_id=?" in step for step in reads), plan
