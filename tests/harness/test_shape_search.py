"""The search for a kernel's shapes, on the real probe."""

import pytest

from gpuval.harness.shapes.roles import Roles
from gpuval.harness.shapes.search import ShapeSearch
from gpuval.harness.shapes.shape import Shape, ShapeTrials
from gpuval.harness.shapes.variations import Variations
from tests.harness.kernels import builder_for, kernel

MAX_BYTES = 1 << 20
# The parameters are the width, the height, the row pitch and a mode.
IMAGE = kernel("if (x < a && y < b) { dst[y * c + x] = 1.0; if (d == 11u) dst[y * c + x] = src[x]; }")


def search_in(source, run):
    builder = builder_for(source)
    return ShapeSearch(ShapeTrials(builder, Roles(builder.flow, builder.free), run, False), MAX_BYTES)


@pytest.fixture(scope="module")
def search(run):
    return search_in(IMAGE, run)


def test_the_best_shape_has_distinct_extents_rows_that_do_not_overlap_and_the_mode_that_runs_more(search):
    width, height, pitch, mode = search.best.shape.values
    assert len({1, width, height}) == 3
    assert pitch > min(width, 8 * search.best.shape.groups[0])
    assert mode == 11
    assert search.best.spans[0] > 1 and search.best.spans[1] > 1
    assert search.trials.count_races(search.best.shape) == 0


def test_a_shape_whose_rows_overlap_gets_a_wider_pitch_and_nothing_else(search):
    racing = Shape((2, 2, 1), (13, 6, 4, 0))
    assert search.trials.count_races(racing) > 0
    assert search.fitting.try_as_is(racing) is None
    fitted = search.fitting.fit(racing).shape
    width, height, pitch, mode = fitted.values
    assert (fitted.groups, width, height, mode) == ((2, 2, 1), 13, 6, 0)
    assert pitch > width and pitch % 4 == 0  # aligned, as the old pitch was


def test_a_shape_that_needs_too_much_memory_does_not_fit(search):
    assert search.fitting.fit(Shape((2, 2, 1), (13, 6, MAX_BYTES, 0))) is None


def test_every_variation_fits_and_a_seed_gives_the_same_ones(run):
    def variations(seed):
        search = search_in(IMAGE, run)
        found = list(Variations(search, search.best, [], seed).find_others())
        assert all(each.reading.writes and search.fitting.try_as_is(each.shape) for each in found)
        return [each.shape for each in found]

    first = variations(0)
    assert len({shape.values for shape in first}) >= 4
    assert variations(0) == first != variations(1)


def test_a_workgroup_may_share_one_store_only_as_a_last_resort(search, run):
    shared = search_in(kernel("if (x < a) dst[0] = 1.0;"), run)
    assert shared.best and search.best
    assert (shared.trials.lenient, search.trials.lenient) == (True, False)


def test_a_kernel_that_races_in_every_shape_has_none(run):
    assert search_in(kernel("dst[0] = float(x + a); dst[y] = 2.0;"), run).best is None
