from dataclasses import replace

import pytest
from sqlalchemy import select, update

from judgecore.errors import UserError
from judgecore.store import erasure
from judgecore.store.failures import modes
from judgecore.store.failures.failures import failures
from judgecore.store.verdicts import verdicts
from judgecore.verdict import Escalation
from tests.support.conversation_verdicts import as_conversation
from tests.support.verdict_history import NOW, judgment, store, verdict


def failing(database):
    with database.read() as connection:
        return {row.trace_id: row for row in connection.execute(select(failures))}


def test_failures_follow_verdicts_that_are_overturned_replaced_withdrawn_or_erased(database):
    kept = verdict(False, probability=0.25, user_id="ann", failed_tools=("search",), segments={"feature": "faq"})
    withdrawn, erased = verdict(False), verdict(False)
    acquitted = verdict(False, escalation=Escalation.LOW_CONFIDENCE)
    convicted = verdict(True, escalation=Escalation.AUDIT, review_probability=0.1)
    revised = as_conversation(verdict(False), "chat")
    store(database, [kept, withdrawn, erased, acquitted, convicted, revised, verdict(True), verdict(None)])
    assert set(failing(database)) == {each.subject_id for each in (kept, withdrawn, erased, acquitted, revised)}

    finished = [replace(each, strong=judgment(not each.first.passed, "strong")) for each in (acquitted, convicted)]
    store(database, finished, [as_conversation(verdict(True), "chat", revision=2)])
    with database.write() as connection:
        verdicts.withdraw(connection, verdicts.Filter([withdrawn.trace_id]))
        erasure.erase(connection, [erased.trace_id])

    rows = failing(database)
    assert {key: row.review_probability for key, row in rows.items()} == {kept.trace_id: 1, convicted.trace_id: 0.1}
    row = rows[kept.trace_id]
    assert (row.weight, row.user_id, row.failed_tools, row.segments) == (4, "ann", ("search",), {"feature": "faq"})


def test_modes_keep_their_ids_through_renaming_merging_and_resolving(database):
    store(database, [verdict(False)])
    with database.write() as connection:
        first, second = modes.add(connection, "task_success", [("Gives up", "It stops."), ("Quits", "It ends.")], NOW)
        [third] = modes.add(connection, "task_success", [("Wrong sum", "It miscounts.")], NOW + 1)
        connection.execute(update(failures).values(mode_id=first.id))
        modes.merge(connection, first.id, second.id, NOW + 2)
        modes.merge(connection, second.id, third.id, NOW + 3)
        modes.rename(connection, third.id, " Gives\nup ")
        modes.set_state(connection, third.id, "resolved", NOW + 4)
        found = modes.catalogue(connection, "task_success")
    assert [(each.id, each.initial, each.state, each.merged_into, each.resolved_at) for each in found] == [
        (first.id, True, "merged", third.id, None),
        (second.id, True, "merged", third.id, None),
        (third.id, False, "resolved", None, NOW + 4),
    ]
    assert found[2].name == "Gives up"
    assert [row.mode_id for row in failing(database).values()] == [third.id]


def test_a_change_that_makes_no_sense_is_refused_with_its_reason(database):
    with database.write() as connection:
        first, second, merged = modes.add(connection, "task_success", [("A", "a"), ("B", "b"), ("C", "c")], NOW)
        [foreign] = modes.add(connection, "safety", [("A", "a")], NOW)
        modes.merge(connection, merged.id, first.id, NOW)
        for reason, change, *arguments in [
            ("no failure mode with the id", modes.rename, 10**20, "D"),
            ("1 to 80 characters", modes.rename, first.id, " "),
            ("already has that name", modes.rename, second.id, "a"),
            ("into itself", modes.merge, first.id, first.id, NOW),
            ("one rubric", modes.merge, first.id, foreign.id, NOW),
            ("was merged into", modes.merge, first.id, merged.id, NOW),
        ]:
            with pytest.raises(UserError, match=reason):
                change(connection, *arguments)


def test_a_name_with_control_characters_or_broken_bytes_is_refused(database):
    with database.write() as connection:
        [mode] = modes.add(connection, "task_success", [("Is rude", "It is rude.")], 0)
        for name in ("red\x1b[31m", "caf\udce9"):
            with pytest.raises(UserError, match="UTF-8 text without control characters"):
                modes.rename(connection, mode.id, name)
