"""A reader that goes on from its last position misses no verdict, however it came to be stored."""

import random
import threading
from contextlib import ExitStack
from dataclasses import replace

import pytest

from judgecore.errors import UserError
from judgecore.feedback import Feedback
from judgecore.settings import Settings
from judgecore.store import state
from judgecore.store.database import Database
from judgecore.store.to_postgresql import copy_to_postgresql
from judgecore.store.verdicts import paging, verdicts
from judgecore.trace import Conversation
from judgecore.verdict import Escalation
from rubrics.config import Config
from sampler.feedback.recording import record_feedback
from tests.support.verdict_history import DAY, NOW, judgment, store, verdict
from tracejudge.queries.parameters import VerdictQuery

on_postgresql = pytest.mark.parametrize("database_kind", ["postgresql"], indirect=True)


class Warehouse:
    """Upserts by id, and goes on from the highest position that it holds."""

    def __init__(self, database, **filters):
        self.database, self.rows, self.query = database, {}, VerdictQuery(order="judged", **filters)

    def load(self):
        after = str(max((row["position"] for row in self.rows.values()), default=0))
        new = [each for listed, _ in self.query.run(self.database, Settings(), NOW, after, 3) for each in listed]
        self.rows |= {each.verdict.id: each.record() for each in new}
        return [each.verdict for each in new]


def test_late_escalated_and_reweighted_verdicts_come_after_the_end_of_the_list(database):
    warehouse = Warehouse(database)
    pending, first = store(database, [verdict(False, escalation=Escalation.AUDIT), verdict(True, probability=0.1)])
    assert (warehouse.load(), warehouse.load()) == ([first], [])
    # The highest position is deleted here, and must not be given out again.
    with database.write() as connection:
        verdicts.withdraw(connection, verdicts.Filter([first.trace_id]))
        reweighted = verdicts.save(connection, [replace(first, sampling_probability=1.0)])
    assert warehouse.load() == reweighted
    late = store(database, [verdict(True, NOW - 90 * DAY)])
    finished = store(database, [replace(pending, strong=judgment(True, "strong"))])
    store(database, late)
    assert warehouse.load() == late + finished
    assert [row["sampling_probability"] for row in warehouse.rows.values()] == [1, 1, 1]


def test_a_replaced_verdict_comes_again(database):
    first, second = (verdict(True, conversation=Conversation("k" * 32, n, ("a", "b"))) for n in (1, 2))
    warehouse = Warehouse(database)
    store(database, [first])
    assert warehouse.load() == [first]
    store(database, [second])
    assert warehouse.load() == [replace(first, replaced=True), second]


def test_a_verdict_comes_again_with_later_feedback(database):
    whole = verdict(True, conversation=Conversation("k" * 32, 1, ("a", "b")), conversation_id="chat")
    _, rated, _ = store(database, [whole, verdict(True), verdict(True, conversation_id="chat")])
    warehouse = Warehouse(database)
    warehouse.load()
    given = [Feedback(rated.trace_id, "", "down", None, None), Feedback("", "chat", "up", None, None)]
    with database.write() as connection:
        record_feedback(connection, given, Settings().sampling, NOW)
    assert [(each.id, each.feedback.value) for each in warehouse.load()] == [(rated.id, "down"), (whole.id, "up")]


@on_postgresql
def test_a_verdict_that_commits_after_a_later_one_is_not_missed(database):
    # Verdicts of one rubric and hour would wait for each other's hourly sums.
    early, slow, quick, undone, last = (verdict(True, rubric=name) for name in "abcde")
    warehouse = Warehouse(database)
    store(database, [early])
    with database.write() as connection:
        verdicts.save(connection, [slow])
        store(database, [quick])
        assert (warehouse.load(), warehouse.load()) == ([early], [])
    assert warehouse.load() == [slow, quick]
    with database.read() as never_committed:
        verdicts.save(never_committed, [undone])
        store(database, [last])
        assert warehouse.load() == []
    assert warehouse.load() == [last]


@on_postgresql
def test_other_transactions_and_other_databases_hold_nothing_back(database, postgres):
    other = Database.open(Settings(database=postgres.new_database()))
    with ExitStack() as open_transactions:
        state.put(open_transactions.enter_context(database.write()), "unrelated", 1)
        verdicts.save(open_transactions.enter_context(other.write()), [verdict(True)])
        stored = store(database, [verdict(True)])
        assert Warehouse(database).load() == stored
    other.close()


def test_loads_during_the_writes_of_several_workers_get_each_verdict_once(database):
    def work(rubric):
        chance = random.Random(rubric)
        for _ in range(15):
            with database.write() as connection:
                verdicts.save(connection, [verdict(True, rubric=rubric) for _ in range(2)])
                threading.Event().wait(chance.random() / 100)

    workers = [threading.Thread(target=work, args=[name]) for name in "abcd"]
    warehouse, loaded = Warehouse(database), []
    for worker in workers:
        worker.start()
    while any(worker.is_alive() for worker in workers):
        loaded += warehouse.load()
    loaded += warehouse.load()
    assert len(loaded) == len(warehouse.rows) == 120


@pytest.mark.parametrize("order", ["newest", "judged"])
def test_a_page_stops_early_under_a_rare_filter_and_the_next_goes_on(database, monkeypatch, order):
    monkeypatch.setattr(paging, "MOST_EXAMINED", 4)
    stored = store(database, [verdict(n not in (0, 1, 2, 17, 29), NOW - n // 3) for n in range(30)])
    query, config = VerdictQuery(label="fail", order=order), Config.of(Settings())
    pages = [listed for listed, _ in query.run(database, config.settings, NOW, size=2)]
    assert [] in pages
    served = [query.page(database, config, NOW, None, 2)]
    while served[-1].next:
        assert served[-1].items
        served.append(query.page(database, config, NOW, served[-1].next, 2))
    assert [item for page in served for item in page.items] == [each.record() for page in pages for each in page]
    assert sorted(each.verdict.id for page in pages for each in page) == sorted(
        each.id for each in stored if not each.final.passed
    )


def test_a_load_goes_on_after_a_copy_to_postgresql(tmp_path, postgres):
    source, url = Database.scratch(tmp_path), postgres.new_database()
    warehouse, stored = Warehouse(source), store(source, [verdict(True), verdict(False)])
    assert warehouse.load() == stored
    source.close()
    copy_to_postgresql(source.file, Settings(database=url).database.get_secret_value(), lambda *_: None)
    warehouse.database = Database.open(Settings(database=url))
    new = store(warehouse.database, [verdict(True)])
    assert warehouse.load() == new
    warehouse.database.close()


def test_a_position_of_another_database_is_refused(database):
    store(database, [verdict(True)])
    with pytest.raises(UserError, match="has not reached position 2"):
        next(VerdictQuery(order="judged").run(database, Settings(), NOW, "2"))
