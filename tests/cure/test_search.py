import random

import pytest

from gpuval.commands.cure.search import chain_all, find_combinations, find_fewest


@pytest.mark.parametrize("seed", range(20))
def test_fewest_keeps_just_what_is_needed(seed):
    dice = random.Random(seed)
    items = range(dice.randint(1, 200))
    needed, tries = set(dice.sample(items, min(len(items), dice.randint(1, 3)))), []

    def works(part):
        tries.append(part)
        return needed <= set(part)

    assert find_fewest(items, works) == tuple(sorted(needed))
    assert len(tries) <= 50


@pytest.mark.parametrize("count", [100, 1000])
def test_a_long_list_that_is_all_needed_takes_few_tries(count):
    tries = []
    assert find_fewest(range(count), lambda part: bool(tries.append(part))) == tuple(range(count))
    assert len(tries) <= 16


def test_a_pass_that_is_needed_only_for_another_goes_with_it():
    assert find_fewest("abc", lambda part: "c" in part and ("a" not in part or "b" in part)) == ("c",)


def test_a_pass_comes_again_where_a_later_one_makes_work_for_it():
    def apply(spec, text):
        return text.replace(*{"scalarize": ("clamp", "c c"), "expand": ("pack", "clamp"), "idle": ("x", "y")}[spec])

    assert chain_all(("scalarize", "expand", "idle"), "clamp pack", apply) == ("scalarize", "expand", "scalarize")


@pytest.mark.parametrize("spoilers", ["", "c", "cf"])
def test_a_combination_is_found_though_other_passes_spoil_it(spoilers):
    def works(specs):
        return {"a", "d", "e"} <= set(specs) and set(spoilers).isdisjoint(specs)

    assert next(find_combinations(tuple("abcdef"), works)) == ("a", "d", "e")
