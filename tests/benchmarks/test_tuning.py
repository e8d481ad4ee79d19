from benchmarks import tuning_noise


def test_noise_is_seldom_called_a_gain_and_a_house_rule_mostly_is():
    *noise, house_rule = tuning_noise.SCENARIOS
    assert max(tuning_noise.share_of_gains(scenario, 100) for scenario in noise) <= 0.03
    assert tuning_noise.share_of_gains(house_rule, 5) >= 0.8
