import random

import pytest

from gpuval.commands.cost.ratios import cost_from


def noisy(ratio, noise, seed, count=24):
    dice = random.Random(seed)
    return [(1e6 * dice.lognormvariate(0, noise), ratio * 1e6 * dice.lognormvariate(0, noise)) for _ in range(count)]


def test_the_interval_is_the_sign_tests():
    cost = cost_from([(100, 100 * n) for n in range(1, 25)])
    assert (cost.ratio, cost.low, cost.high, cost.significant) == (12.5, 6, 19, True)
    assert cost.text == "12.5 times the original's time (6.00 to 19.0)"


@pytest.mark.parametrize("ratio", [0.1, 0.5, 2, 10])
def test_a_real_difference_is_told_through_stalls(ratio):
    cost = cost_from([(1e9, 1e6), (1e6, 1e9), *noisy(ratio, 0.1, 0, 22)])
    assert cost.significant
    assert cost.low < ratio < cost.high


def test_noise_alone_is_seldom_taken_for_a_difference():
    costs = [cost_from(noisy(1, 0.5, seed)) for seed in range(500)]
    assert sum(cost.significant for cost in costs) <= 5
    assert costs[0].text.startswith("cannot be told from noise")


def test_a_steady_but_slight_difference_is_not_claimed():
    assert not cost_from([(100, 103)] * 24).significant


@pytest.mark.parametrize("pairs", [[], [(1, 2)] * 7, [(0, 0)] * 12 + [(1, 2)] * 12])
def test_too_few_times_give_no_ratio(pairs):
    cost = cost_from(pairs)
    assert (cost.ratio, cost.significant, cost.text.startswith("not measured")) == (None, False, True)
