"""A hazard is reported where it starts, and once."""

import pytest

FRAGMENT = """#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform sampler2D image;
float saturate(float x) { return clamp(x, 0.0, 1.0); }
void main() {
%s
}
"""
KERNEL = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer B { float v[]; };
shared float a[64], b[64];
void main() {
uint i = gl_LocalInvocationID.x, g = gl_GlobalInvocationID.x;
%s
}
"""


@pytest.fixture
def hazards(audit, tmp_path):
    def find(body, template=FRAGMENT):
        """The body starts on line 7."""
        (path := tmp_path / ("a.frag" if template is FRAGMENT else "a.comp")).write_text(template % body)
        return [hazard for hazard in audit(path).hazards if not hazard.extreme]

    return find


def lines_of(hazard):
    return [int(place.split(":")[1]) for place in (hazard.location, *hazard.also)]


def test_a_nan_is_reported_where_it_is_made(hazards):
    (hazard,) = hazards("""float a = exp(400.0 * uv.x), b = exp(400.0 * uv.y);
        vec2 gap = vec2(1.0, a - b);
        colour = vec4(saturate(gap.y * 2.0), max(gap.y, 0.0), 0.0, 1.0);""")
    assert (hazard.location, hazard.fix.partition(";")[0]) == ("a.frag:8", "keep its operands from overflowing")
    reached = {
        text.partition("infinity less infinity makes NaN, which reaches ")[2] for text in (hazard.text, *hazard.also)
    }
    assert reached == {"a clamp at a.frag:5", "a max at a.frag:9"}


def test_reversed_bounds_are_still_reported_at_the_clamp(hazards):
    (hazard,) = hazards("colour = vec4(clamp(uv.x, 1.0, 0.5));")
    assert (hazard.location, hazard.fix) == ("a.frag:7", "put the lower bound first")


def test_the_uses_of_one_bad_value_are_one_hazard_and_another_value_is_another(hazards):
    found = hazards("""float d = uv.x - 0.5;
        colour.r = sqrt(d);
        colour.g = pow(d, 2.5);
        colour.b = log(uv.x - 0.5);
        colour.a = sqrt(uv.y - 0.5);""")
    assert list(map(lines_of, found)) == [[8, 9, 10], [11]]


def test_the_samples_under_one_divergent_branch_are_one_hazard(hazards):
    (hazard,) = hazards("""colour = vec4(0.0);
        if (fract(gl_FragCoord.x * 0.5) < 0.5) {
            colour += texture(image, uv);
            colour += texture(image, uv * 2.0);
        }""")
    assert (hazard.kind, lines_of(hazard)) == ("derivative", [9, 10])


def test_the_races_of_one_missing_barrier_are_one_hazard(hazards):
    (hazard,) = hazards("a[i] = v[g];\nb[i] = v[g] * 2.0;\nv[g] = a[63u - i] + b[63u - i];", KERNEL)
    assert (hazard.kind, lines_of(hazard)) == ("race", [7, 8])
