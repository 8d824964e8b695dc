"""Order, filters, keys and links."""

import pytest
from msgspec.structs import replace

from gpuval.results.result import DifferenceClass, Witness
from tests.report.reading import names, shown
from tests.report.samples import PIPE, SWIFT, cured, differs, doubted, result


def classed(name, kind, device=PIPE, **fields):
    witness = Witness(**{"element": "x", "original": "1", "rewrite": "2", "difference": kind, **fields})
    return result("differs", name, device, witness=witness)


EVERY_KIND = [
    result("same", "a"),
    classed("b", DifferenceClass.ROUNDING),
    result("unexercised", "c"),
    replace(cured(), name="d", device=PIPE),
    result("crash", "e", known="ticket"),
    replace(doubted(), name="f"),
    classed("g", DifferenceClass.BEYOND),
]


def test_beyond_rounding_comes_first_and_then_doubts(report):
    page = report(EVERY_KIND)
    assert names(page) == list("gcfbeda")
    chips = ["beyond rounding 1", "doubts 2", "allowed by Vulkan 1", "known failures 1", "cured 1"]
    assert page.locator("#concerns button").all_inner_texts() == chips
    assert page.locator("#matrix td small").all_inner_texts() == ["doubt", "rounding"]
    page.click("text=doubts 2")
    assert names(page) == ["c", "f"]
    assert page.inner_text("#detail h2 .badge:text('unexercised') + span") == "c"
    page.click("text=Clear filters")
    page.select_option("#sort", "By name")
    assert names(page) == list("abcdefg")


def test_devices_disagree_by_verdict_by_value_or_all_against_each_other(report):
    both = (PIPE, SWIFT)
    page = report(
        [
            *(classed("each-other", None, device, between_devices=True) for device in both),
            *(classed("values", None, device, rewrite=device) for device in both),
            *(classed("wrong-alike", None, device) for device in both),
            *(result(verdict, "verdicts", device) for verdict, device in zip(("crash", "same"), both, strict=True)),
        ]
    )
    page.check("#disagree")
    assert names(page) == ["each-other", "values", "verdicts"]


def test_a_device_that_fits_the_golden_just_recorded_does_not_disagree(report):
    actions = {"fits": ("changed", "kept"), "override": ("kept", "recorded")}
    page = report(
        [
            result("same", name, device, action=action)
            for name, each in actions.items()
            for action, device in zip(each, (PIPE, SWIFT), strict=True)
        ]
    )
    page.check("#disagree")
    assert names(page) == ["override"]


def test_keys_work_at_once_and_keep_to_what_is_shown(report):
    verdicts = {"one": "crash crash", "two": "same crash", "three": "same same", "four": "timeout same"}
    results = [
        result(verdict, name, device)
        for name, pair in verdicts.items()
        for verdict, device in zip(pair.split(), (PIPE, SWIFT), strict=True)
    ]
    page = report(results, "#concern=beyond+rounding")
    steps = [("ArrowDown", "two", SWIFT), ("j", "four", PIPE), ("ArrowRight", "four", PIPE), ("j", "four", PIPE)]
    for key, name, device in [*steps, ("k", "two", SWIFT), ("ArrowUp", "one", SWIFT), ("ArrowLeft", "one", PIPE)]:
        page.keyboard.press(key)
        shown(page, name, device)
    page.locator("#search").press_sequentially("jk")
    assert page.input_value("#search") == "jk"
    page.get_by_text("No result matches these filters.").wait_for()


def test_filters_survive_a_reload(report):
    page = report([differs("a & b=c"), result("same", "a & b=c", SWIFT), differs("other"), result("same", "a & d")])
    page.fill("#search", "a & ")
    page.select_option("#device", PIPE)
    page.select_option("#sort", "By name")
    page.click("#concerns button")
    page.click("#verdicts >> text=differs")
    page.check("#disagree")
    page.reload()
    shown(page, "a & b=c")
    assert names(page) == ["a & b=c"]
    assert [page.input_value(each) for each in ("#search", "#device", "#sort")] == ["a & ", PIPE, "name"]
    assert page.locator("[aria-pressed=true]").all_inner_texts() == ["beyond rounding 1", "differs 1"]
    assert page.is_checked("#disagree")


def test_a_link_opens_its_result_and_scrolls_to_it_past_filters_and_pages(report):
    results = [result("same", f"{number}.comp") for number in range(700)] + [result("crash")]
    page = report(results, "#shader=650.comp&verdict=crash")
    shown(page, "650.comp")
    box = page.locator("#matrix [aria-current=true]").bounding_box()
    assert page.inner_text("#matrix tr:has([aria-current=true]) th") == "650.comp"
    assert 0 < box["y"] < page.viewport_size["height"] - box["height"]
    page.set_viewport_size({"width": 390, "height": 800})
    page.evaluate("location.hash = 'shader=17.comp'")
    shown(page, "17.comp")
    assert 0 <= page.locator("#detail h2").bounding_box()["y"] < 100


def test_a_link_says_that_its_result_is_gone(report):
    page = report([differs(), result("same")], "#shader=glow.frag&device=phone")
    assert page.inner_text("#detail") == "The linked result is gone: this report has none for glow.frag on phone."
    page.keyboard.press("ArrowDown")
    assert "gone" not in shown(page, "glow.frag")


def test_two_results_of_one_name_and_device_have_a_link_each(report):
    page = report([result("crash", "a", reason="the first"), result("same", "a", reason="the second")])
    page.click("#matrix >> text=same")
    page.reload()
    assert page.inner_text(".reason") == "the second"


def wait_for_scroll(page, condition):
    """A browser may scroll smoothly. `condition` is about `top`, which is how far the details are scrolled."""
    for _ in range(400):
        if page.evaluate(f"((top) => {condition})(document.getElementById('detail').scrollTop)"):
            return
        page.wait_for_timeout(50)
    pytest.fail(f"the details did not scroll to {condition}")


def test_the_details_scroll_after_moving_by_keyboard(report):
    page = report([differs(name, disassembly_diff="+a\n" * 300) for name in ("one", "two", "three")])
    page.keyboard.press("ArrowDown")
    shown(page, "two")
    for key, condition in [("PageDown", "top > 500"), ("Home", "top == 0"), ("Space", "top > 500"), ("PageUp", "!top")]:
        page.keyboard.press(key)
        wait_for_scroll(page, condition)
    page.keyboard.press("Enter")
    page.keyboard.press("ArrowDown")
    wait_for_scroll(page, "top > 0")
    assert page.inner_text("#matrix tr:has([aria-current=true]) th") == "two"
    page.keyboard.press("Escape")
    page.keyboard.press("ArrowDown")
    shown(page, "three")


def test_on_a_phone_back_returns_to_the_list_as_it_was_left(report):
    from playwright.sync_api import expect

    page = report([result("same", f"{number}.comp") for number in range(300)], "#search=comp")
    page.set_viewport_size({"width": 390, "height": 800})
    page.click("text=Show more")
    steps = page.evaluate("history.length")
    for name, go_back in [("250.comp", page.go_back), ("251.comp", page.locator("#back").click)]:
        page.get_by_text(name).first.click()
        shown(page, name)
        expect(page.locator("#search")).not_to_be_in_viewport()
        go_back()
        expect(page.locator("#search")).to_be_in_viewport()
        expect(page.locator("#matrix").get_by_text(name)).to_be_in_viewport()
        assert page.url.endswith("index.html#search=comp")
    page.go_forward()
    expect(page.locator("#detail h2")).to_be_in_viewport()
    assert page.evaluate("history.length") == steps + 1


def test_search_takes_words_in_any_order_and_finds_what_the_rows_show(report):
    results = [
        result("crash", "post/bloom.frag"),
        result("same", "bloom blur.comp", SWIFT),
        classed("cafe\N{COMBINING ACUTE ACCENT}.frag", DifferenceClass.ROUNDING),
    ]
    page = report(results)
    bloom, blur, cafe = (each.name for each in results)
    searches = {"bloom ": [bloom, blur], " FRAG  bloom": [bloom], "crash": [bloom], "swiftshader": [blur]}
    for text, found in (searches | {"rounding": [cafe], "caf\xe9": [cafe], "bloom rounding": []}).items():
        page.fill("#search", text)
        assert names(page) == found


def test_a_filter_counts_what_the_other_filters_let_through(report):
    page = report([differs("a"), differs("b"), result("crash", "a", SWIFT), result("unexercised", "c")])
    counts = page.locator(".chips button").all_inner_texts
    assert counts() == ["beyond rounding 3", "doubts 1", "differs 2", "crash 1", "unexercised 1"]
    page.click("text=differs 2")
    assert counts() == ["beyond rounding 2", "doubts 0", "differs 2", "crash 1", "unexercised 1"]
    page.select_option("#device", SWIFT)
    assert counts() == ["beyond rounding 0", "doubts 0", "differs 0", "crash 1", "unexercised 0"]
    page.click("text=Clear filters")
    page.check("#disagree")
    assert counts() == ["beyond rounding 2", "doubts 0", "differs 1", "crash 1", "unexercised 0"]
