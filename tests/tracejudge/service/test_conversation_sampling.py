import random
import time

from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.ingest import samples
from tests.support.conversations import IDLE, Chats
from tests.support.otlp_sink import OtlpSink
from tests.support.programs import wait_for
from tests.support.service import Deployment
from tracejudge.queries.stalls import STALL_SECONDS, find_stalls

RUBRIC = "name: whole\ndescription: The answer is short.\nscope: conversation\ncheck: {not_regex: never}\n"


def test_turns_out_of_order_twice_and_across_a_kill_give_one_verdict_and_are_forwarded_at_once(cli, postgres):
    (cli.folder / "whole.yaml").write_text(RUBRIC)
    url, names = postgres.new_database(), [f"c{number}" for number in range(20)]
    chats = Chats(Database.open(Settings(database=url)))
    sent = [chats.turn(name, number) for name in names for number in (1, 2, 3)]
    random.Random(1).shuffle(sent)
    with OtlpSink() as sink:
        waiting = {"successes": 1, "conversation_idle_seconds": IDLE}
        deployment = Deployment(
            cli, database=url, rubrics=["whole.yaml"], sampling=waiting, export=[sink.export(inline=True)]
        )
        with deployment.serve() as first:
            for request in sent[:40]:
                deployment.post(request)
            status = deployment.settled(40)
            assert (status.held_in_line, status.verdicts) == (0, 0) and status.conversations_waiting
            for request in sent[30:50]:
                deployment.post(request)
            first.kill()
        deployment.configure(sampling=deployment.sections["sampling"] | {"conversation_idle_seconds": 2})
        with deployment.serve():
            for request in sent[45:] + [chats.turn(name, 4) for name in names]:
                deployment.post(request)
            wait_for(lambda: time.sleep(0.2) or not deployment.status().conversations_waiting, "the conversations")
            deployment.settled(80)
    verdicts = chats.verdicts()
    assert sorted(verdict.conversation_id for verdict in verdicts) == sorted(names)
    latest = chats.read(samples.get, [verdict.subject_id for verdict in verdicts]).values()
    assert {(each.trace.transcript.turn_count, each.trace.transcript.has_missing_turns) for each in latest} == {
        (4, False)
    }
    assert chats.conversation_counts() == {"successes": (20, 20)}
    chats.database.close()


def test_conversations_that_nobody_decides_are_a_stall(database):
    chats = Chats(database, sampling={"successes": 0})
    chats.say("c", 1, 2)

    def stalled_after(seconds):
        return "conversations" in [
            each.queue for each in find_stalls(database, chats.settings, {}, chats.now + seconds)
        ]

    assert (stalled_after(IDLE + STALL_SECONDS - 60), stalled_after(IDLE + STALL_SECONDS)) == (False, True)
    chats.wait(IDLE)
    assert not stalled_after(IDLE + STALL_SECONDS)
