"""Conversations that are sampled and judged in this process, for tests of the commands and the console."""

from tests.support.conversations import IDLE, Chats
from tests.support.service import reply

RUBRICS = ["task_success", "conversation_success"]
_SECONDS_BEHIND = 10 * IDLE


def judge_chats(call):
    """Fails whatever has a failed tool call, and blames the second turn of a conversation."""
    failed = "<trace:failed_tool_result>" in call.user
    answer = reply("fail" if failed else "pass")
    return answer | {"failing_turn": 2 * failed} if "failing_turn" in call.schema["properties"] else answer


class JudgedChats(Chats):
    """Samples only what has a failed tool call."""

    def __init__(self, database, provider):
        judges = {"cheap": [provider.judge("openai", "small")], "strong": []}
        self.sections = {"rubrics": RUBRICS, "judges": judges, "sampling": {"successes": 0}}
        super().__init__(database, **self.sections)
        # Jobs are claimed by the real clock, so the test's clock must stay behind it.
        self.now -= _SECONDS_BEHIND
        self._began_at -= _SECONDS_BEHIND
        self.restart()

    def failing(self, name, user="ann@shop.example", **options):
        """Returns three turns, of which the second has a failed tool call."""
        return [self.turn(name, number, user=user, failed=number == 2, **options) for number in (1, 2, 3)]

    def finish(self, *requests):
        """Receives the turns, lets their conversations go idle, and judges what was sampled."""
        self.decide(*requests)
        self.wait(IDLE)
        with self.database.read() as connection:
            waiting = connection.exec_driver_sql("SELECT trace_id FROM jobs").scalars().all()
        self.judge(waiting)
