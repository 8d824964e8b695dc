"""What a kernel's code says of its integer inputs. No device is needed."""

import pytest

from gpuval.harness.shapes.roles import Role, Roles
from tests.check.pairs import compile_all
from tests.harness.kernels import builder_for, kernel

BOUND, STRIDE = Role.BOUND | Role.COMPARED, Role.STRIDE | Role.INDEX
EXPECTED = {
    "if (x < a && y < b) dst[y * c + x + d] = 1.0;": {"a": BOUND, "b": BOUND, "c": STRIDE, "d": Role.INDEX},
    "for (uint n = 0u; n < a; n++) dst[x] += 1.0;": {"a": BOUND},
    "dst[x] = src[min(x, a)];": {"a": BOUND | Role.INDEX},
    "dst[x / a] = 1.0;": {"a": Role.DIVISOR | Role.INDEX},
    "dst[x - y * a] = 1.0;": {"a": STRIDE | Role.DIVISOR},
    "dst[y * a * b + x] = 1.0;": {"a": STRIDE | Role.FACTOR, "b": STRIDE},
    "uint high, low; umulExtended(x, a, high, low); dst[x] = float(high >> b);": {"a": Role.MAGIC, "b": Role.SHIFT},
    "if (a == 3u) dst[x] = 1.0;": {"a": Role.MODE},
    "if (a < b) dst[x] = 1.0;": {"a": Role.COMPARED, "b": Role.COMPARED},
    "dst[x] = float(a * b);": {},
}
THROUGH_A_CALL = kernel("dst[place(x, y, a)] = 1.0;", "uint place(uint x, uint y, uint row) { return y * row + x; }")
MODES = kernel("switch (a) { case 2u: dst[x] = 1.0; break; case 7u: dst[x] = 2.0; } if (x < b / 32u) dst[x] = 3.0;")
REPLACED = kernel("if (x < (FIXED == 0u ? a : FIXED)) dst[x] = 1.0;", "layout(constant_id = 4) const uint FIXED = 0u;")
SPARSE = kernel("for (uint n = starts[x]; n < starts[x + 1u]; n++) dst[x] += src[n];")


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all([*map(kernel, EXPECTED), THROUGH_A_CALL, MODES, REPLACED, SPARSE])


def roles_in(source):
    builder = builder_for(source)
    return Roles(builder.flow, builder.free)


def parameters_in(source):
    return {parameter.input.field.name: parameter for parameter in roles_in(source).parameters}


@pytest.mark.parametrize("body", EXPECTED)
def test_each_use_gives_its_role(body):
    assert {name: parameter.roles for name, parameter in parameters_in(kernel(body)).items()} == EXPECTED[body]


def test_a_role_is_found_through_a_call_with_the_buffer_that_it_indexes():
    stride = parameters_in(THROUGH_A_CALL)["a"]
    assert (stride.is_stride, stride.places) == (True, {("binding", 0, 1)})


def test_modes_are_the_tested_constants_with_one_more_and_zero():
    parameters = parameters_in(MODES)
    assert parameters["a"].modes == [2, 7, 8, 0]
    assert parameters["b"].granule == 32


def test_a_constant_of_zero_leaves_its_value_to_an_input():
    parameters = parameters_in(REPLACED)
    assert parameters["FIXED"].replaces is parameters["a"]
    assert parameters["a"].replaces is None


def test_an_array_that_bounds_a_loop_is_data_and_no_parameter():
    roles = roles_in(SPARSE)
    assert (roles.parameters, roles.has_extents) == ([], False)
    assert [each.block.place for each in roles.loop_data] == [("binding", 0, 2)]
    assert roles.index_data == roles.loop_data
