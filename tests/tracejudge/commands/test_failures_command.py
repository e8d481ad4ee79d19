import time

from pytest import approx

from judgecore.settings import Settings
from judgecore.store.database import Database
from tests.support.failure_history import name_modes, store_sorted, traffic

ESCAPES = "\x1b[2J[bold]loops[/bold]"


def test_modes_are_listed_as_text_changed_and_followed_to_their_verdicts(cli, tmp_path):
    cli.configure(database=(url := f"sqlite:///{tmp_path}/tracejudge.db"))
    database = Database.open(Settings(database=url))
    rude, loops, curt = name_modes(database, "rude", ESCAPES, "curt", at=time.time())
    rates = {"rude": 0.2, ESCAPES: 0.1, "curt": 0.05, "odd": 0.05}
    store_sorted(database, traffic(100, rates, 3, days=2, now=time.time()))
    database.close()
    text = cli.run("failures").stdout
    assert "40.0%" in text and "[2J[bold]loops[/bold]" in text and "\x1b" not in text
    cli.run("failures", "merge", curt, rude)
    assert "Ignored mode" in cli.run("failures", "ignore", loops).stdout
    assert "no failure mode with the id 99" in cli.run("failures", "rename", 99, "x", status=2).stderr
    listed = cli.json("failures", "--since", "7d", "--rubric", "task_success")
    assert [(each["id"], each["state"], each["share"]) for each in listed] == [
        (rude, "open", approx(0.25)),
        (loops, "ignored", approx(0.1)),
        (None, None, approx(0.05)),
    ]
    found = cli.json("verdicts", "--mode", rude)
    assert len(found) == 25 and found[0]["trace_id"] == listed[0]["examples"][0]["trace_id"]
