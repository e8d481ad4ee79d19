import re

from judgecore.feedback import Feedback
from judgecore.settings import load_settings
from judgecore.store.database import Database
from tests.support.console import running_console, words_of
from tests.support.pipeline import Pipeline
from tests.support.service import judges, reply
from tests.support.traces import agent_spans, request_of, trace_id
from tracejudge.demo.simulated_provider import SimulatedProvider

COMPLAINT = {"name": "user_feedback", "label": "down", "explanation": "<b>Wrong</b> order", "annotator_kind": "HUMAN"}


def test_feedback_in_a_file_is_shown_by_the_commands_and_the_console(cli):
    annotated = agent_spans(1, attributes={f"annotations.0.annotation.{key}": text for key, text in COMPLAINT.items()})
    (cli.folder / "traces.pb").write_bytes(request_of([*annotated, *agent_spans(2)]).SerializeToString())
    with SimulatedProvider(lambda _: reply()) as provider:
        cli.configure(judges=judges(provider, bottom_share=0, audit_share=0))
        cli.run("judge", "traces.pb")
    database = Database.open(load_settings(cli.folder / "tracejudge.yaml"))
    Pipeline(database, is_new=True).give(Feedback(trace_id(2), "", "up"))
    [case] = cli.json("verdicts", "--feedback", "disagrees")
    assert (case["stratum"], case["feedback"]["comment"]) == ("thumbs_down", "<b>Wrong</b> order")
    [rate] = cli.json("report")
    assert (rate["feedback"]["verdicts"], rate["feedback"]["disagreement"]["value"]) == (2, 0.5)
    with running_console(database) as console:
        assert "The first 20 traces are all judged (18 to go)" in words_of(console.get("/"))
        assert "<b>Wrong</b> order" in words_of(console.get(f"/verdicts/{trace_id(1)}"))
        page = console.get("/feedback")
        assert "task_success 50.0%" in words_of(page)
        [link] = re.findall(r'href="\./(labelling/[^"]+)"', page.text)
        assert trace_id(1) in link
        assert console.get(link, follow_redirects=True).status_code == 200
    database.close()
