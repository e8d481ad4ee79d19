from benchmarks import tuning, tuning_noise
from benchmarks.support import tuning_cases
from tracejudge.demo.simulated_provider import SimulatedProvider


def test_a_models_replayed_proposals_halve_the_held_out_errors_on_a_house_rule(tmp_path):
    labelled, _ = tuning_cases.house_rule_cases()
    with SimulatedProvider(replay := tuning.Replay()) as provider:
        result = tuning.tune(tmp_path / "shop", provider, labelled)
    assert not replay.unanswered, "A prompt has changed, so benchmarks.tuning needs new replies."
    assert result["held_out"]["after"]["errors"] <= result["held_out"]["before"]["errors"] / 2
    assert (tmp_path / "shop" / result["file"]).exists()
    assert 0 < result["spent_usd"] < result["estimated_usd"]


def test_noise_is_seldom_called_a_gain_and_a_house_rule_mostly_is():
    *noise, house_rule = tuning_noise.SCENARIOS
    assert max(tuning_noise.share_of_gains(scenario, 100) for scenario in noise) <= 0.03
    assert tuning_noise.share_of_gains(house_rule, 5) >= 0.8
