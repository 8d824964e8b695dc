import sys

import msgspec
import numpy as np
import pytest

from gpuval.base.errors import InputError
from gpuval.compare.arrays import Tolerance, max_ulp, mismatches, unequal_bits

LOOSE = [Tolerance(ulp=2**40), Tolerance(atol=1e38), Tolerance(rtol=1e9)]
LOOSE_IMAGES = [Tolerance(threshold=1e38), Tolerance(outliers=10**6), Tolerance(flip=0.99)]


def floats(*values):
    return np.array(values, np.float32)


def grey(level=0.5):
    return np.full((16, 16, 4), level, np.float32)


def test_exact_tells_the_zeros_apart_but_not_two_nans():
    other_nan = np.array([0xFFC00001], np.uint32).view(np.float32)[0]
    a, b = floats(0.0, np.nan, 1), floats(-0.0, other_nan, 1)
    assert mismatches(a, b).tolist() == [True, False, False]
    assert mismatches(a, b, Tolerance(nan_bits=True)).tolist() == [True, True, False]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_ulp_counts_steps_across_zero(dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    a, b = np.array([tiny], dtype), np.array([-tiny], dtype)
    assert max_ulp(a, b, np.array([True])) == 2
    assert [mismatches(a, b, Tolerance(ulp=n))[0] for n in (1, 2)] == [True, False]


def test_absolute_and_relative_bounds():
    a, b = floats(100, 0.001), floats(101, 0.002)
    assert mismatches(a, b, Tolerance(atol=0.01)).tolist() == [True, False]
    assert mismatches(a, b, Tolerance(rtol=0.01)).tolist() == [False, True]


@pytest.mark.parametrize("tolerance", LOOSE + LOOSE_IMAGES)
@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_no_tolerance_lets_a_nan_or_infinity_pass(tolerance, odd):
    spoilt = grey()
    spoilt[3, 4, 1] = odd
    for pair in ((grey(), spoilt), (spoilt, grey())):
        assert np.argwhere(mismatches(*pair, tolerance)).tolist() == [[3, 4, 1]]


def test_threshold_is_in_levels_and_does_not_wrap():
    a = np.array([[[0, 10, 255, 7]]], np.uint8)
    b = np.array([[[255, 12, 252, 5]]], np.uint8)
    assert mismatches(a, b, Tolerance(threshold=2)).ravel().tolist() == [True, False, True, False]


def test_outliers_count_pixels_not_channels():
    spoilt = grey()
    spoilt[0, :2] = 1
    assert [mismatches(grey(), spoilt, Tolerance(outliers=n)).sum() for n in (1, 2)] == [8, 0]


def test_flip_excuses_the_faint_but_not_the_plain_nor_what_it_cannot_see():
    def missed(channel, expected, actual):
        a, b = grey(), grey()
        a[..., channel], b[..., channel] = expected, actual
        return bool(mismatches(a, b, Tolerance(flip=0.05)).any())

    assert not missed(0, 0.5, 0.502)
    assert missed(0, 0.5, 0.9)
    assert missed(3, 0.5, 0.502)
    assert missed(0, 2.0, 90.0)


def test_flip_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "flip_evaluator", None)
    with pytest.raises(InputError, match=r"gpuval\[flip\]"):
        mismatches(grey(), grey(0.6), Tolerance(flip=0.1))


def test_a_tolerance_survives_json():
    tolerance = Tolerance(ulp=1, threshold=2, outliers=3, flip=0.5)
    assert msgspec.json.decode(msgspec.json.encode(tolerance), type=Tolerance) == tolerance


@pytest.mark.parametrize("part", [np.s_[...], np.s_[..., 2::-1], np.s_[..., 3], np.s_[0, 0, ::2]])
def test_unequal_bits_marks_each_element_of_any_view(part):
    a, b, wanted = np.full((2, 3, 4), np.nan, "f4"), np.full((2, 3, 4), np.nan, "f4"), np.zeros((2, 3, 4), bool)
    a[0, 0, 0], b[0, 0, 0], b[1, 2, 1], b[1, 0, 3] = 0.0, -0.0, 1.0, 2.0
    wanted[0, 0, 0] = wanted[1, 2, 1] = wanted[1, 0, 3] = True
    assert unequal_bits(a[part], b[part]).tolist() == wanted[part].tolist()
