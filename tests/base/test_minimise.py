import random

import pytest

from gpuval.base.minimise import TryBudget, minimise, take_most


@pytest.mark.parametrize("seed", range(20))
def test_just_what_is_needed_stays_and_no_part_is_tried_twice(seed):
    dice = random.Random(seed)
    items = range(dice.randint(1, 300))
    needed, tried = set(dice.sample(items, min(len(items), dice.randint(0, 5)))), []

    def holds(part):
        tried.append(part)
        return needed <= set(part)

    assert minimise(items, holds) == tuple(sorted(needed))
    assert len(set(tried)) == len(tried) <= 1 + 20 * len(needed)


@pytest.mark.parametrize("tries", range(8))
def test_a_search_that_runs_out_of_tries_gives_the_last_part_that_held(tries):
    tried = []

    def holds(part):
        tried.append(part)
        return 37 in part

    kept = minimise(range(100), holds, TryBudget(tries))
    assert len(tried) == tries
    assert kept == [tuple(range(100)), *(part for part in tried if 37 in part)][-1]


def test_items_need_not_be_hashable_or_distinct():
    assert minimise([[1], [2], [1]], lambda part: part.count([1]) == 2) == ([1], [1])
    assert minimise([], lambda part: True) == ()


def test_one_item_stays_where_the_part_may_not_be_empty():
    assert minimise("abc", lambda part: True, may_be_empty=False) == ("a",)


def test_all_is_taken_but_what_must_be_spared():
    offered = []

    def can_take(part):
        offered.append(part)
        return not {"b", "e"} & set(part)

    assert take_most("abcdef", can_take) == ["b", "e"]
    assert offered[0] == list("abcdef")
    assert list("acdf") in offered
