"""Rates of a conversation rubric count conversations, and are not shown where there are none."""

import pytest

from rubrics.config import Config
from tests.support.console import recent, running_console, store_judged, words_of
from tests.support.conversations import ALL_CONVERSATIONS, IDLE, Chats
from tests.support.service import judges, reply
from tracejudge.commands.runs.doctor_checks import run_checks
from tracejudge.demo.simulated_provider import SimulatedProvider
from tracejudge.queries.rates.report import gather_report

NO_PORTS = {"http": None, "grpc": None, "console": None}
RUBRICS = ["task_success", "conversation_success"]


@pytest.fixture
def console(database):
    with running_console(database, rubrics=RUBRICS) as client:
        yield client


def doctor(cli, database_url):
    cli.configure(database=database_url, listen=NO_PORTS, rubrics=RUBRICS)
    return {each.check: each for each in run_checks(cli.folder / "tracejudge.yaml")}


def test_a_conversation_rubric_counts_conversations_and_not_their_turns(database, console):
    with SimulatedProvider(lambda call: reply()) as provider:
        chats = Chats(database, sampling=ALL_CONVERSATIONS, judges={"cheap": judges(provider)["cheap"]})
        for name in ("chat-one", "chat-two"):
            chats.say(name, 1, 2, 3)
        chats.wait(IDLE)
        chats.judge([sample.subject_id for name in ("chat-one", "chat-two") for sample in chats.revisions(name)])
    report = gather_report(database, Config.of(chats.settings), None, None, None, chats.now)
    counts = {each.evaluator_version.rubric: (each.judged, each.traffic) for each in report.rates}
    assert counts == {"conversation_success": (2, 2), "task_success": (0, 6)}
    assert "Judged 2 of 2 conversations" in words_of(console.get("/"))
    assert 'pass_rate_verdicts{rubric="conversation_success",window="7d"} 2.0' in console.get("/metrics").text


def test_traffic_without_conversation_ids_shows_no_conversation_rubric(database, database_url, console, cli):
    store_judged(database, [recent(True)])
    assert "conversation_success" not in str(doctor(cli, database_url)) + words_of(console.get("/"))
    assert "conversation_success" not in cli.run("report").stdout + cli.run("drift").stdout


def test_doctor_names_a_constant_conversation_id(database, database_url, cli):
    Chats(database).say("default", 1, 2)
    assert "conversations: 'default'" in doctor(cli, database_url)["traffic"].detail
