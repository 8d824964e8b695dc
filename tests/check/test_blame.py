"""The line that is blamed for a wrong element."""

from tests.check.pairs import compute, diff, pool_for


def test_a_site_whose_value_is_nan_is_blamed_and_one_that_cannot_reach_the_element_is_not(lavapipe):
    source = compute("""float nan = uintBitsToFloat(0x7FC00000u | (p.mode & 1u));
        if (i == 0u) dst[1] = <<x + x|x * 2.0>>;
        float shade = <<nan + x|fract(x)>>;
        if (i == 0u) dst[0] = isnan(shade) ? 2.0 : 3.0;""")
    (line,) = (number for number, text in enumerate(source.text.splitlines(), 1) if "nan + x" in text)
    with pool_for(lavapipe) as pool:
        assert diff(source, pool).witness.location == f"shader.comp:{line}"
