import re

from judgecore.trace import Agent, OfferedTool, ToolCall, Transcript
from tests.support.console import recent, store_judged, words_of


def test_a_sub_agents_steps_are_nested_between_the_call_and_its_result(database, console):
    steps = (ToolCall("ask", "{}", "Paid back", False, "lead"), ToolCall("pay", "{}", "Sent", False, "clerk", depth=1))
    clerk = Agent("clerk", "Check first.", (OfferedTool("pay", "<b>Pays</b>"),))
    [verdict] = store_judged(database, [recent(True)], Transcript("Ask", "Done", steps=steps, other_agents=(clerk,)))
    page = console.get(f"/verdicts/{verdict.trace_id}")
    [inside, after] = re.findall(r'class="is-sub_agent">(.*?)</ol>(.*)', page.text, re.DOTALL)[0]
    assert ("Sent" in inside, "Paid back" in inside, "Paid back" in after) == (True, False, True)
    assert "Offered tools clerk pay(): <b>Pays</b> System instructions clerk Check first." in words_of(page)
