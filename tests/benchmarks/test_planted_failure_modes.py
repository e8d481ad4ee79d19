from benchmarks import failure_modes


def test_the_recorded_replies_recover_every_planted_cause_of_three_percent():
    rows = failure_modes.planted()
    replies = failure_modes.read_replies(failure_modes.REPLIES)
    names, _, unanswered = failure_modes.replayed(rows, replies)
    assert not unanswered, "The prompts have changed. Record new replies with benchmarks/failure_modes.py."
    result = failure_modes.recovery([row["cause"] for row in rows], names)
    assert result["adjusted_rand_index"] >= 0.75
    assert [each["found"] for each in result["causes"] if each["share"] >= 0.03] == [True] * 8


def test_a_cause_is_not_found_if_it_is_in_other_or_shares_a_mode_with_a_larger_one():
    result = failure_modes.recovery([*"aaabbcc"], ["x"] * 5 + [None] * 2)
    assert [each["found"] for each in result["causes"]] == [True, False, False]
