"""The line that is blamed for a wrong element."""

import pytest

from gpuval.findings.bundle import load, save
from gpuval.findings.reducing.tidying import optimise
from gpuval.pairs.modules import paired
from gpuval.report.describe import witness_facts
from tests.check.pairs import binary, compute, diff, examine, pool_for, sides


def test_a_site_whose_value_is_nan_is_blamed_and_one_that_cannot_reach_the_element_is_not(lavapipe):
    source = compute("""float nan = uintBitsToFloat(0x7FC00000u | (p.mode & 1u));
        if (i == 0u) dst[1] = <<x + x|x * 2.0>>;
        float shade = <<nan + x|fract(x)>>;
        if (i == 0u) dst[0] = isnan(shade) ? 2.0 : 3.0;""")
    with pool_for(lavapipe) as pool:
        assert diff(source, pool).witness.location == line_with(source, "nan + x")


def line_with(source, text):
    (line,) = (number for number, each in enumerate(source.text.splitlines(), 1) if text in each)
    return f"shader.{source.stage}:{line}"


def against_optimised(source, pool):
    original, rewrite = map(binary, sides(source))
    optimised = optimise(rewrite, ["-O", "--strip-debug"])
    return examine(paired("shader", original, optimised, ("original", "rewrite")), pool)[0].witness


def test_the_edit_is_named_and_not_where_the_rewrite_turns_undefined(pool):
    source = compute("float base = abs(x) <<+|->> 0.5;\nfloat y = base;\ndst[i] = sqrt(y);")
    result = diff(source, pool)
    assert line_with(source, "sqrt") in result.reason
    assert (result.witness.location, result.witness.location_is_guess) == (line_with(source, "abs(x)"), False)


@pytest.mark.parametrize(
    ("declarations", "body"),
    [
        ("#define GAIN <<2.0|3.0>>\n#define TWICE (2.0 * GAIN)", "float y = x * GAIN;\ndst[i] = y + TWICE;"),
        ("const float GAIN = <<2.0|3.0>>;", "dst[i] = x * GAIN;"),
        ("", "dst[i] = mix(x,\n<<2.0|3.0>>,\n0.25);"),
    ],
    ids=["macro", "constant", "long statement"],
)
def test_an_edit_that_has_no_code_of_its_own_is_named(pool, declarations, body):
    source = compute(body, declarations)
    witness = diff(source, pool).witness
    assert (witness.location, witness.location_is_guess) == (line_with(source, "<<"), False)


@pytest.mark.parametrize(
    "edit", ["<<|if (p.level == 3) y = 9.0;>>", "<<if (p.level == 3) y = 9.0;|>>", "<<|y *= 2.0;>>"]
)
def test_a_line_that_was_added_or_removed_is_named(pool, edit):
    source = compute(f"float y = x * 3.0;\n{edit}\ny *= p.bias;\ndst[i] = x == 0.0 ? 1.0 : y;")
    witness = diff(source, pool).witness
    assert (witness.location, witness.location_is_guess) == (line_with(source, "<<"), False)


def test_a_site_that_only_adds_code_has_the_line_of_that_code(pool):
    source = compute("float y = x * 3.0;\n<<|y *= 2.0;>>\ndst[i] = y;")
    assert [site.location for site in diff(source, pool).sites] == [line_with(source, "<<")]


def test_an_edit_that_acts_from_afar_is_a_guess(pool):
    source = compute("#if FAST\ndst[i] = x * 2.0;\n#else\ndst[i] = x * 3.0;\n#endif", "#define FAST <<0|1>>")
    witness = diff(source, pool).witness
    assert (witness.location, witness.location_is_guess) == (line_with(source, "#define"), True)


def test_a_harmless_edit_that_changes_a_value_on_the_way_is_passed_over(pool):
    source = compute("float y = x * <<2.0|4.0>>;\nfloat z = y * <<4.0|2.0>>;\ndst[i] = z <<+|->> 3.0;")
    witness = diff(source, pool).witness
    assert (witness.location, witness.location_is_guess) == (line_with(source, "3.0"), False)
    assert witness.departure.location == witness.location


SHADE = "float shade(float v) {\nfloat lit = sin(v) * <<1.5|1.25>>;\nreturn lit + 0.25;\n}"
SUM = "float sum = 0.0;\nfor (int k = 0; k < 5; k++)\n sum = sum * 0.5 + shade(x + float(k));\ndst[i] = sum;"


def test_after_an_optimiser_the_line_is_confirmed_and_the_departure_pairs_related_instructions(pool):
    source = compute(SUM, SHADE)
    witness = against_optimised(source, pool)
    assert (witness.location, witness.location_is_guess) == (line_with(source, "float lit"), False)
    departure = witness.departure
    assert (departure.location, departure.instruction, departure.operands[1]) == (witness.location, "OpFMul", "1.5")


def test_a_compare_that_the_optimiser_folded_away_is_only_guessed_at(pool):
    source = compute(SUM.replace("k < 5", "<<k < 5|k > 5>>"), SHADE.replace("1.25", "1.5"))
    witness = against_optimised(source, pool)
    assert (witness.location, witness.location_is_guess) == (line_with(source, "for ("), True)
    assert not witness.departure.instruction
    assert "a guess" in dict(witness_facts(witness))["source"]


PLAIN_SHADE = SHADE.replace("<<1.5|1.25>>", "1.5")


@pytest.mark.slow
def test_of_two_lines_that_an_optimiser_merges_neither_is_confirmed(pool):
    source = compute(
        """float v = fract(x);
        float first = v <<-|+>> 2.5;
        float second = v <<-|+>> 2.5;
        dst[i] = shade(second) + shade(v * 0.7) + step(9.0, first);""",
        PLAIN_SHADE,
    )
    witness = against_optimised(source, pool)
    assert witness.location in (line_with(source, "float first"), line_with(source, "float second"))
    assert witness.location_is_guess


@pytest.mark.slow
def test_a_bystander_that_works_on_ones_is_not_confirmed(pool):
    source = compute(
        """float gate = step(-1.0, fract(x));
        float hit = step(-2.0, fract(x));
        for (int k = 0; <<k < 3|k > 3>>; k++)
            hit = step(9.0, shade(fract(x) + float(k)));
        float clear = gate - hit;
        float both = clear * gate;
        dst[i] = both * shade(fract(x));""",
        PLAIN_SHADE,
    )
    witness = against_optimised(source, pool)
    assert witness.location_is_guess or witness.location == line_with(source, "<<")


@pytest.mark.parametrize(
    "edit",
    [
        "float near = fract(x * 1.7);\nfloat far = fract(x * 3.1);\nfloat y = far * 0.3;\ny += exp(<<near|far>>);",
        pytest.param(
            "float y = 0.5;\nif (fract(x) > 0.3) {\ndst[i] = 1.0;\ny = <<0.75|0.875>>;\nfloat unused = 1.0;\n}",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "bool wide = true;\nfloat gain = wide <<? 1.3 : 2.7|? 2.7 : 1.3>>;\nfloat y = fract(x) * gain;",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["another variable", "a store that became a phi", "code that became a constant"],
)
def test_an_edit_that_left_no_counterpart_after_an_optimiser_is_guessed(pool, edit):
    source = compute(f"{edit}\ndst[i] = shade(y) + shade(y * 0.7);", PLAIN_SHADE)
    witness = against_optimised(source, pool)
    assert (witness.location, witness.location_is_guess) == (line_with(source, "<<"), True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("definition", "use", "is_guess"),
    [
        ("const float GAIN = <<2.5|3.5>>;", "x * GAIN", True),
        ("#define BLEND(a) (a <<*|+>> 2.5)", "BLEND(x)", True),
        ("const float GAIN = 2.5;", "x <<*|+>> GAIN", False),
    ],
)
def test_a_line_is_only_a_guess_if_the_edit_may_be_in_a_definition_that_it_uses(pool, definition, use, is_guess):
    source = compute(f"float y = {use};\ndst[i] = shade(y) + shade(y * 0.7);", f"{definition}\n{PLAIN_SHADE}")
    witness = against_optimised(source, pool)
    assert (witness.location, witness.location_is_guess) == (line_with(source, "float y"), is_guess)


@pytest.mark.slow
def test_a_rewrite_that_hangs_gets_a_line_an_input_and_a_bundle(lavapipe, tmp_path):
    source = compute(
        "float y = x;\nfor (uint k = 0u; k < (p.count & 7u); k += <<1u|p.mode & 0u>>)\n y *= 0.5;\ndst[i] = y;"
    )
    with pool_for(lavapipe, timeout=3) as pool:
        result = diff(source, pool)
    witness = result.witness
    assert (result.verdict, witness.location, witness.location_is_guess) == (
        "timeout",
        line_with(source, "for ("),
        False,
    )
    assert int(witness.inputs["p.count"]) & 7
    assert load(save(result.bundle, "hang", tmp_path)).witness == witness
