import asyncio
import random
from dataclasses import replace

import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from judgecore.errors import UserError
from judgecore.store import alerts
from judgecore.store.calibration import labels
from judgecore.store.calibration.distilled import distilled
from judgecore.store.ingest import samples
from judgecore.store.verdicts import verdicts
from judgecore.trace import JudgedSpan, Sample, Trace, Transcript
from judgecore.verdict import Escalation
from tests.support import evals
from tests.support.replay import recorded
from tests.support.verdict_history import DAY, NOW, judgment, verdict
from tracejudge.cli import app
from worker.judging.distilled.examples import gather
from worker.judging.distilled.judge import load_distilled
from worker.judging.distilled.review import review_distilled, switch_off
from worker.judging.distilled.training import run_distillation
from worker.judging.sample_judge import SampleJudge
from worker.providers.client import ProviderClient

workspace = evals.workspace
SHIPPED = Transcript("Where is my lamp?", "Your lamp has shipped and arrives on day 3.")
REFUSED = Transcript("Where is my lamp?", "Sorry, I cannot look up your lamp at workspace 3.")
UNCLEAR = Transcript("Where is my lamp?", "The lamp should be near depot 3.")


def shop_traffic(count):
    """Two kinds of answer show their outcome in their words, and the third does not."""
    draws = random.Random(0)
    for number in range(count):
        thing = draws.choice(["lamp", "desk", "chair", "rug"])
        kind, passed = draws.choices([(SHIPPED, True), (REFUSED, False), (UNCLEAR, draws.random() < 0.5)], [5, 3, 2])[0]
        answer = kind.answer.replace("lamp", thing).replace("3", str(number))
        yield Transcript(f"Where is my {thing}?", answer), passed


def sample_of(trace_id, transcript):
    return Sample(Trace(trace_id, 1, JudgedSpan("01", 0, 1), transcript), NOW - 60, "successes", 1.0)


def teach(opened, traffic, escalation=Escalation.AUDIT, first=None):
    """Stores each transcript with a strong verdict, or with only a cheap one if there is no `escalation`."""
    new = {}
    for transcript, passed in traffic:
        second = {"escalation": escalation, "strong": judgment(passed, "strong")} if escalation else {}
        made = verdict(passed, rubric_version=opened.rubric.version, **second)
        new[made.trace_id] = replace(made, first=first or made.first), sample_of(made.trace_id, transcript)
    with opened.database.write() as connection:
        samples.add(connection, [sample for _, sample in new.values()], NOW)
        verdicts.save(connection, [made for made, _ in new.values()])
    return [sample for _, sample in new.values()]


def distil(opened):
    return run_distillation(opened.database, opened.settings, opened.rubric, NOW)


def in_use(opened, **changes):
    return load_distilled(opened.database, opened.rubric, opened.settings.judges.changed(**changes))


@pytest.fixture
def opened(workspace):
    with workspace.dataset_judge() as opened:
        yield opened


@pytest.fixture
def trained(workspace, opened):
    teach(opened, shop_traffic(1000))
    said = CliRunner().invoke(app, ["distill", "--rubric", "task_success", "--config", str(workspace.config)]).output
    assert "Accepted distilled-" in said, said
    return in_use(opened)


def test_it_answers_only_where_held_out_traces_showed_it_right_and_keeps_no_text(workspace, database_url):
    workspace.configure(sections={"database": database_url})
    with workspace.dataset_judge() as opened:
        assert in_use(opened) is None
        teach(opened, shop_traffic(1000))
        result = distil(opened)
        judge = in_use(opened)
        with opened.database.read() as connection:
            assert "shipped" not in repr(connection.execute(select(distilled)).all())
    assert result.answered == pytest.approx(0.8, abs=0.06)
    assert [judge.judgment(each).label for each in (SHIPPED, REFUSED)] == ["pass", "fail"]
    unfamiliar = replace(SHIPPED, answer=f"{SHIPPED.answer} Also we charged the card twice.")
    assert [judge.judgment(each) for each in (UNCLEAR, unfamiliar, replace(SHIPPED, answer=" "))] == [None] * 3


def test_it_is_refused_with_too_few_distinct_traces(opened):
    teach(opened, list(shop_traffic(100)) * 4)
    assert "300 distinct traces with a strong verdict, and there are 100" in distil(opened).refusal
    assert in_use(opened) is None


def test_it_is_refused_when_only_doubted_traces_reached_the_strong_tier(opened):
    teach(opened, shop_traffic(400), Escalation.LOW_CONFIDENCE)
    teach(opened, shop_traffic(10), None)
    assert "100 audited traces" in distil(opened).refusal


def test_passing_everything_is_refused_however_rare_failures_are(opened):
    teach(opened, [(transcript, number % 50 > 0) for number, (transcript, _) in enumerate(shop_traffic(2000))])
    assert "right on 0% of the traffic" in distil(opened).refusal


def test_it_is_refused_on_nq301_where_words_do_not_show_the_outcome(opened, shared_data):
    rows = [row for row in recorded(shared_data, "pointwise_nq301") if row["recorded"]["gpt-4"] is not None]
    transcripts = [Transcript(row["input"], row["output"], retrieved=(row["context"],)) for row in rows]
    teach(opened, zip(transcripts, (bool(row["recorded"]["gpt-4"]) for row in rows), strict=True))
    assert "Held-out traces show" in distil(opened).refusal


def test_audited_traces_stand_for_the_unescalated_and_people_overrule_the_strong_tier(opened):
    [audited] = teach(opened, [(SHIPPED, True)])
    teach(opened, [(REFUSED, False)], Escalation.LOW_CONFIDENCE)
    unescalated = teach(opened, [(SHIPPED, True)] * 49, None)
    with opened.database.write() as connection:
        for sample in audited, unescalated[0]:
            labels.save(
                connection, labels.Label(sample.trace.trace_id, "task_success", "v", "fail", 0, False, "", 0), sample
            )
    examples = gather(opened.database, opened.rubric).examples
    assert sorted((example.weight, example.label) for example in examples) == [(0, "fail"), (1, "fail"), (50, "fail")]


def test_it_never_runs_without_an_audit_or_for_another_rubric_version(workspace, opened, trained):
    assert in_use(opened, strong=()) is None
    assert in_use(opened, escalate=opened.settings.judges.escalate.changed(audit_share=0)) is None
    assert in_use(replace(opened, rubric=replace(opened.rubric, version="edited"))) is None
    workspace.configure(strong=None)
    with workspace.dataset_judge() as unaudited, pytest.raises(UserError, match="under audit"):
        distil(unaudited)


def test_in_the_cascade_it_spares_the_cheap_call_is_audited_and_changes_the_judge_version(workspace, opened, trained):
    workspace.configure(escalate={"audit_share": 1, "bottom_share": 0})

    async def first_verdicts():
        with workspace.dataset_judge() as live:
            async with ProviderClient(live.settings, live.database) as providers:
                cascade = SampleJudge(live.database, live.settings, live.rubric, providers)
                return [await cascade.first(sample_of("ab", each), False) for each in (SHIPPED, UNCLEAR)]

    answered, passed_on = asyncio.run(first_verdicts())
    assert (answered.first.model, answered.first.cost_usd, answered.escalation) == (trained.name, 0, "audit")
    assert (passed_on.first.model, len(workspace.provider.calls)) == ("cheap", 1)
    assert switch_off(opened.database, opened.settings, "task_success", NOW) == trained.name
    without, _ = asyncio.run(first_verdicts())
    assert answered.judge_version == passed_on.judge_version != without.judge_version


def test_it_is_withdrawn_with_an_alert_once_the_audit_shows_it_wrong(opened, trained):
    def review_after(right, wrong, now=NOW):
        teach(opened, [(SHIPPED, True)] * right + [(SHIPPED, False)] * wrong, first=trained.judgment(SHIPPED))
        review_distilled(opened.database, opened.settings, now)
        with opened.database.read() as connection:
            return bool(in_use(opened)), alerts.open_with_key(connection, "distilled/task_success")

    assert review_after(right=95, wrong=5) == (True, None)
    running, alert = review_after(right=0, wrong=10)
    assert not running
    assert "overruled 15 of the last 110" in alert.detail
    assert review_after(0, 0, NOW + 2 * DAY) == (False, None)
