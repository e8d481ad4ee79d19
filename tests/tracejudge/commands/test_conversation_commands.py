"""The commands run in this process, since starting one for each would take most of a minute."""

import json
import re

import pytest
from typer.testing import CliRunner

from judgecore.errors import UserError
from judgecore.settings import load_settings
from judgecore.store import keys
from judgecore.store.database import Database
from tests.support.judged_chats import JudgedChats, judge_chats
from tests.support.traces import agent_traces, trace_id
from tracejudge.cli import app
from tracejudge.demo.simulated_provider import SimulatedProvider

# This id is stored masked, and has a dot as a file name does.
CHAT = "bob@shop.example"


@pytest.fixture
def provider():
    with SimulatedProvider(judge_chats) as running:
        yield running


@pytest.fixture
def chats(cli, provider, monkeypatch):
    monkeypatch.chdir(cli.folder)
    cli.configure()
    database = Database.open(load_settings(cli.folder / "tracejudge.yaml"))
    pipeline = JudgedChats(database, provider)
    cli.configure(**pipeline.sections)
    yield pipeline
    database.close()


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def records(*arguments):
    return [json.loads(line) for line in run(*arguments, "--json").stdout.splitlines()]


def test_verdicts_are_found_by_ids_that_are_stored_masked(chats):
    chats.finish(*chats.failing(CHAT), *chats.failing("other", user="eve"))
    found = records("verdicts", "--conversation", CHAT)
    assert sorted((each["scope"], each["failing_turn"]) for each in found) == [("conversation", 2), ("trace", None)]
    assert records("verdicts", "--user", "ann@shop.example") == found
    assert "@" not in json.dumps(found)
    assert records("verdicts", "--user", "eve", "--conversation", CHAT) == []
    assert re.search("other .* conversation_success +fail in turn 2", run("verdicts", "--user", "eve").stdout)


def test_explain_follows_a_conversation_from_its_first_turn_to_its_erasure(chats):
    def explained():
        [found] = records("explain", CHAT)
        assert records("explain", trace_id((CHAT, 1)))[0]["conversation"]["fate"] == found["fate"]
        return found

    chats.decide(chats.turn(CHAT, 1))
    assert explained()["fate"] == "waiting"
    chats.finish()
    assert "only one turn" in explained()["detail"]
    chats.finish(chats.turn(CHAT, 2))
    assert explained()["fate"] == "not_sampled"
    chats.finish(chats.turn(CHAT, 3, failed=True))
    assert "conversation_success: fail in turn 2." in explained()["detail"]
    assert "task_success" not in explained()["detail"]
    assert "conversation_success" not in records("explain", trace_id((CHAT, 3)))[0]["detail"]
    chats.decide(chats.turn(CHAT, 4))
    assert explained()["detail"].startswith("It has resumed.")
    chats.finish()
    found = explained()
    assert (found["fate"], [each["replaced"] for each in found["verdicts"]]) == ("judged", [False, True])
    assert found["trace_ids"] == [trace_id((CHAT, number)) for number in (1, 2, 3, 4)]
    assert records("explain", found["verdicts"][0]["subject_id"]) == [found]
    assert "after 3 turns, since replaced" in run("explain", trace_id((CHAT, 1))).stdout

    chats.finish(*chats.failing("other"))
    assert {each["trace_id"] for each in records("erase", "--conversation", CHAT)} == set(found["trace_ids"])
    assert {each["conversation_id"] for each in records("verdicts")} == {"other"}
    with pytest.raises(UserError, match="No stored conversation has this id"):
        run("explain", CHAT)


def test_a_conversation_id_may_look_like_a_trace_id_and_be_used_by_two_services(chats):
    chat = "123e4567-e89b-12d3-a456-426614174000"
    chats.finish(chats.turn(chat, 1), chats.turn(chat, 2, service="bank"))
    assert {each["service"] for each in records("explain", chat)} == {"shop", "bank"}


def test_the_prompt_shown_for_a_conversation_is_the_prompt_sent(chats, provider, cli):
    requests = [*reversed(chats.failing(CHAT, answer="Mailed to ann@shop.example.")), agent_traces([1])]
    (cli.folder / "chat.pb").write_bytes(b"".join(request.SerializeToString() for request in requests))
    [from_file] = records("rubrics", "prompt", "conversation_success", "chat.pb")
    assert not provider.calls
    first = records("judge", "chat.pb")
    assert [each["scope"] for each in first] == ["trace", "conversation"]
    [sent] = [call for call in provider.calls if "failing_turn" in call.schema["properties"]]
    for given in (CHAT, trace_id((CHAT, 1))):
        assert records("rubrics", "prompt", "conversation_success", given) == [from_file]
    assert from_file["user"] == sent.user
    [of_turn] = records("rubrics", "prompt", "task_success", CHAT)
    assert of_turn in records("rubrics", "prompt", "task_success", "chat.pb")
    assert "question 1" in of_turn["user"]
    assert (records("judge", "chat.pb"), len(provider.calls)) == (first, 2)


def test_inspect_groups_the_turns_of_a_file_in_order(chats, cli):
    requests = [chats.turn(CHAT, 2, failed=True), agent_traces([1]), chats.turn("lone", 1), chats.turn(CHAT, 1)]
    (cli.folder / "chat.pb").write_bytes(b"".join(request.SerializeToString() for request in requests))
    first, second, plain, lone = records("inspect", "chat.pb")
    assert [(each["turn"], each["input"]) for each in (first, second)] == [(n, f"{CHAT} question {n}") for n in (1, 2)]
    assert (first["stratum"], first["conversation"]["stratum"]) == ("successes", "failed_tools")
    assert (plain["conversation"], lone["conversation"]["reason"][:8]) == (None, "one_turn")
    assert f"Conversation {CHAT} of shop: 2 turns, stratum failed_tools at 1" in run("inspect", "chat.pb").stdout


@pytest.mark.parametrize(
    ("name", "turns"), [("langgraph_sub_agent", 4), ("openai_agents_handoff", 4), ("openai_previous_response", 3)]
)
def test_a_recorded_conversation_is_inspected_and_judged_as_one(chats, provider, shared_data, name, turns):
    file = shared_data / "conversations" / f"{name}.pb.gz"
    inspected = records("inspect", file)
    assert [each["turn"] for each in inspected] == list(range(1, turns + 1))
    [verdict] = [each for each in records("judge", "--all", file) if each["scope"] == "conversation"]
    assert (verdict["status"], verdict["trace_ids"]) == ("scored", [each["trace_id"] for each in inspected])
    assert "turns_missing" not in verdict["flags"]
    [sent] = [call for call in provider.calls if "failing_turn" in call.schema["properties"]]
    masker = keys.masker(chats.database, chats.settings)
    for number, each in enumerate(inspected, 1):
        assert f'turn="{number}">\n{masker.text(each["input"])}\n' in sent.user
        assert sent.user.count(masker.text(each["output"])) == 1


def test_traffic_without_conversation_ids_shows_no_conversation_rubric(chats):
    chats.finish(agent_traces(range(3), failed=True))
    for command in (
        ["report"],
        ["drift"],
        ["status"],
        ["estimate", "--traces-per-day", 1000],
        ["alerts", "list"],
        ["explain", trace_id(0)],
    ):
        assert "conversation" not in run(*command).output.lower(), command
