import asyncio
import json
import re
from dataclasses import replace
from functools import partial

import pytest

from judgecore.prompt import JudgeUnavailable, Reply
from judgecore.settings.judges import Escalate, Judges
from judgecore.trace import Message, ToolCall, Transcript
from judgecore.verdict import Escalation
from rubrics.loader import load_rubric
from tests.rubrics.written import LEVELS, rubric_from
from worker.judging.escalation import reason_for_doubt
from worker.judging.families import family_of
from worker.judging.tiers import judge_pair, judge_transcript, tier_version

TASK, PREFERENCE = load_rubric("task_success"), load_rubric("preference")
ASKED = Transcript("What is the capital of France?", "Paris.")


def judges_of(*cheap, panel=1, **each):
    models = [{"provider": "openai", "model": name} | each for name in cheap or ["small"]]
    return Judges(cheap=models, strong=[{"provider": "openai", "model": "large"}], panel={"cheap": panel})


def says(verdict, confidence=0.9, **more):
    text = json.dumps({"justification": f"Found {verdict}.", "verdict": verdict, "confidence": confidence} | more)
    return Reply(text, input_tokens=100, output_tokens=10, cost_usd=0.25)


class Scripted:
    """An `ask` that answers with `respond(model, user text)`."""

    def __init__(self, respond):
        self.respond = respond
        self.calls = []

    async def __call__(self, judge, prompt, tier):
        self.calls.append((judge.model, prompt))
        return self.respond(judge.model, prompt.user)


def first(rubric, transcript, respond, judges=None):
    return asyncio.run(judge_transcript(rubric, transcript, judges or judges_of(), Scripted(respond)))


def pair(a, b, respond, tier="cheap", judges=None):
    return asyncio.run(judge_pair(PREFERENCE, ASKED, a, b, tier, judges or judges_of(), Scripted(respond)))


def prefers(word):
    return lambda _, user: says("first" if word in re.search("first_answer>(.*?)</", user, re.DOTALL)[1] else "second")


def test_a_reply_becomes_a_judgment():
    judgment = first(TASK, ASKED, lambda *_: says("pass"))
    assert (judgment.tier, judgment.model, judgment.score, judgment.passed) == ("cheap", "small", 1, True)
    assert (judgment.reasoning, judgment.confidence, judgment.flags) == ("Found pass.", 0.9, ())


@pytest.mark.parametrize(
    "fault, code", [({"text": "Looks fine!"}, "malformed: "), ({"error": "refusal: no"}, "refusal: ")]
)
def test_a_bad_reply_has_no_score_but_keeps_its_cost(fault, code):
    judgment = first(TASK, ASKED, lambda *_: replace(says("pass"), **fault))
    assert (judgment.label, judgment.score, judgment.passed) == (None, None, None)
    assert (judgment.input_tokens, judgment.output_tokens, judgment.cost_usd) == (100, 10, 0.25)
    assert judgment.error.startswith(code)


def test_a_disqualifier_scores_zero_whatever_the_verdict(tmp_path):
    rubric = rubric_from(tmp_path, LEVELS | {"disqualifiers": {"rude": "Swears."}})
    judgment = first(rubric, ASKED, lambda *_: says("clear", disqualifier="rude"))
    assert (judgment.label, judgment.score, judgment.passed) == ("murky", 0, False)
    assert judgment.flags == ("disqualified:rude",)


@pytest.mark.parametrize("judge", [judge_transcript, partial(judge_transcript, tier="strong")])
def test_no_model_is_given_the_chance_to_pass_an_empty_answer(judge):
    ask = Scripted(lambda *_: says("pass"))
    crashed = replace(ASKED, answer=" . ", steps=(Message("outcome", "The run ended with an error: boom"),))
    judgment = asyncio.run(judge(TASK, crashed, judges_of(), ask))
    assert (judgment.tier, judgment.label, judgment.flags, ask.calls) == ("code", "fail", ("empty_answer",), [])
    assert "boom" in judgment.reasoning


def test_a_run_that_hands_over_is_judged_though_it_has_no_answer():
    steps = (ToolCall("transfer_to_human", "{}", "ok", False), Message("handover", "The run was handed over."))
    assert first(TASK, replace(ASKED, answer="", steps=steps), lambda *_: says("pass")).passed


def test_both_tiers_get_the_same_prompt_so_neither_hears_of_the_other():
    ask = Scripted(lambda *_: says("fail"))
    for judge in (judge_transcript, partial(judge_transcript, tier="strong")):
        asyncio.run(judge(TASK, ASKED, judges_of(), ask))
    assert [model for model, _ in ask.calls] == ["small", "large"]
    assert ask.calls[0][1] == ask.calls[1][1]


def test_a_prompt_that_overflows_is_sent_once_more_at_half_the_length():
    long = replace(ASKED, steps=(ToolCall("read", "{}", "7f" * 20_000, False),))
    overflow = Reply(error="overflow: too long", cost_usd=0.5)
    judgment = first(TASK, long, lambda _, user: overflow if len(user) > 21_000 else says("pass"))
    assert (judgment.label, judgment.flags, judgment.cost_usd) == ("pass", ("trace_cut",), 0.75)
    assert first(TASK, long, lambda *_: overflow).cost_usd == 1.0


def test_a_context_too_small_for_the_rubric_is_named():
    assert "context_tokens" in first(TASK, ASKED, None, judges_of(context_tokens=1000)).error


@pytest.mark.parametrize(
    "generator, chosen",
    [("gpt-4o-2024-08-06", "claude-haiku-5-5"), ("us.anthropic.claude-x", "gpt-6-luna"), (None, "gpt-6-luna")],
)
def test_the_first_judge_of_another_family_is_used(generator, chosen):
    judges = judges_of("gpt-6-luna", "claude-haiku-5-5")
    judgment = first(TASK, replace(ASKED, model=generator), lambda *_: says("pass"), judges)
    assert (judgment.model, judgment.flags) == (chosen, ())


@pytest.mark.parametrize("judges", [judges_of("gpt-6-luna"), judges_of("our-deployment", family="OpenAI")])
def test_a_verdict_by_the_same_family_is_marked(judges):
    assert first(TASK, replace(ASKED, model="o3-mini"), lambda *_: says("pass"), judges).flags == ("same_family",)


@pytest.mark.parametrize(
    "model, family",
    [
        ("openai/claude-sonnet-5-6", "anthropic"),
        ("ft:gpt-4.1:acme::abc", "openai"),
        ("models/gemini-2.5-pro", "google"),
        ("meta-llama/Llama-3.3-70B", "meta"),
        ("DeepSeek-R1-Distill-Qwen-7B", "deepseek"),
        ("qwen2.5:7b", "alibaba"),
        ("us.amazon.nova-pro-v1:0", "amazon"),
        ("HuggingFaceTB/SmolLM2-135M", "smollm"),
    ],
)
def test_a_family_is_the_maker_whoever_serves_the_model(model, family):
    assert family_of(model) == family


def test_a_judge_that_always_picks_the_first_answer_yields_only_ties(shared_data):
    rows = map(json.loads, (shared_data / "labels/pairwise_llmbar_natural.jsonl").read_text().splitlines())
    results = [pair(row["output_a"], row["output_b"], lambda *_: says("first", 1)) for row in rows]
    assert len(results) == 100
    assert {(judgment.label, ab, ba) for judgment, ab, ba in results} == {("tie", "a", "b")}
    assert {reason_for_doubt(result.judgment, Escalate()) for result in results} == {Escalation.ORDERS_DISAGREE}


def test_disagreement_that_remains_in_the_strong_tier_is_a_tie():
    judgment = pair("Paris", "Rome", lambda *_: says("second"), "strong").judgment
    assert (judgment.model, judgment.label, judgment.score) == ("large", "tie", 0.5)


def test_a_winner_is_named_by_its_own_letter_and_both_orders_are_paid_for():
    judgment, ab, ba = pair("Rome.", "Paris", prefers("Paris"))
    assert (judgment.label, judgment.score, ab, ba, judgment.cost_usd, judgment.flags) == ("b", 0, "b", "b", 0.5, ())


@pytest.mark.parametrize(
    "a, b, flagged",
    [
        ("Paris, of course", "Rome", True),
        ("Rome", "Paris, of course", True),
        ("Paris!", "Rome", False),
        ("Paris", "Rome" * 9, False),
    ],
)
def test_a_win_by_a_much_longer_answer_is_flagged(a, b, flagged):
    assert ("longer_answer_won" in pair(a, b, prefers("Paris")).judgment.flags) == flagged


def test_one_unusable_order_leaves_the_pair_unscored():
    judgment, ab, ba = pair(
        "Paris", "Rome", lambda _, user: says("first") if "first_answer>\nP" in user else Reply("?")
    )
    assert (judgment.label, judgment.score, ab, ba, judgment.cost_usd) == (None, None, "a", None, 0.25)


@pytest.mark.parametrize(
    "a, b, winner", [("", "Rome", "b"), ("Rome", "...", "a"), ("", " ", "tie"), ("Rome", "Rome\n", "tie")]
)
def test_empty_and_identical_answers_need_no_model(a, b, winner):
    assert pair(a, b, respond=None)[1:] == (winner, winner)


@pytest.mark.parametrize("favourite, label, passed", [("Paris", "win", True), ("Lutetia", "loss", False)])
def test_live_answers_are_compared_blind_with_the_fixed_reference(tmp_path, favourite, label, passed):
    rubric = rubric_from(tmp_path, {"question": "Which?", "prefer": "The right one.", "reference": "Lutetia."})
    ask = Scripted(prefers(favourite))
    judgment = asyncio.run(judge_transcript(rubric, ASKED, judges_of(), ask))
    assert (judgment.label, judgment.passed, len(ask.calls)) == (label, passed, 2)
    assert all((prompt.system + prompt.user).count("Lutetia") == 1 for _, prompt in ask.calls)


def test_an_outage_in_one_order_is_raised_after_the_other_has_finished():
    finished = []

    async def ask(judge, prompt, tier):
        if "first_answer>\nParis" in prompt.user:
            raise JudgeUnavailable("overloaded", 1)
        await asyncio.sleep(0.01)
        finished.append(prompt)
        return says("first")

    with pytest.raises(JudgeUnavailable):
        asyncio.run(judge_pair(PREFERENCE, ASKED, "Paris", "Rome", "cheap", judges_of(), ask))
    assert len(finished) == 1


@pytest.mark.parametrize(
    "votes, label, escalation",
    [
        ([says("fair"), says("fair"), says("fair")], "fair", None),
        ([says("murky", 1), says("clear"), says("clear")], "clear", Escalation.LOW_CONFIDENCE),
        ([says("clear"), says("murky"), says("fair")], "fair", Escalation.LOW_CONFIDENCE),
        ([says("clear", 0.8), says("murky", 1)], "murky", Escalation.LOW_CONFIDENCE),
        ([Reply("?", cost_usd=0.25), says("clear"), says("clear")], "clear", None),
        ([Reply("?", cost_usd=0.25), says("clear")], None, Escalation.UNUSABLE_REPLY),
    ],
)
def test_a_panel_votes_and_dissent_escalates(tmp_path, votes, label, escalation):
    names = "xyz"[: len(votes)]
    judges = judges_of(*names, "spare", panel=len(votes))
    judgment = first(rubric_from(tmp_path, LEVELS), ASKED, lambda model, _: votes[names.index(model)], judges)
    assert (judgment.label, reason_for_doubt(judgment, Escalate())) == (label, escalation)
    assert (judgment.model, judgment.cost_usd) == ("+".join(names), 0.25 * len(votes))
    assert ("panel_split" in judgment.flags) == (escalation == Escalation.LOW_CONFIDENCE)


def test_a_panel_outvotes_a_member_with_position_bias():
    def respond(model, user):
        return says("first") if model == "x" else prefers("Paris")(model, user)

    assert pair("Rome.", "Paris", respond, judges=judges_of(*"xyz", panel=3)).judgment.label == "b"


def test_the_judge_version_follows_the_models_and_not_their_keys():
    same = {tier_version(TASK, judges_of("x", "y", **each)) for each in ({}, {"api_key": "new"})}
    others = [judges_of("y", "x"), judges_of("x", "y", panel=2), judges_of("x", "y", effort="high")]
    assert len(same) == 1
    assert len(same | {tier_version(TASK, judges) for judges in others}) == 4
