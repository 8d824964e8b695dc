import math

import pytest

from gpuval.base.errors import InputError
from gpuval.spirv.enums import Decoration, Op
from tests.spirv.modules import Named, module

HEAD = "OpCapability Int8; OpCapability Int16; OpCapability Int64; OpCapability Float16; OpCapability Float64"
DECLARATIONS = """
%i8 = OpTypeInt 8 1; %u16 = OpTypeInt 16 0; %i64 = OpTypeInt 64 1; %half = OpTypeFloat 16; %double = OpTypeFloat 64
%two = OpConstant %int 2; %mat2 = OpTypeMatrix %vec2 2; %pair = OpTypeArray %int %two
%record = OpTypeStruct %pair %vec2
%minus = OpConstant %i8 -2; %big = OpConstant %u16 65535; %wide = OpConstant %i64 -4294967296
%third = OpConstant %half 0.25; %fine = OpConstant %double 1.0; %negative_zero = OpConstant %float -0.0
%zeros = OpConstantComposite %vec2 %zero %negative_zero; %nothing = OpConstantNull %record; %again = OpConstant %int 2
%spec = OpSpecConstant %float 0; %half_known = OpSpecConstantComposite %vec2 %spec %zero
"""


@pytest.fixture(scope="module")
def binary():
    return module(declarations=DECLARATIONS, head=HEAD)


@pytest.fixture
def ctx(binary):
    return Named.of(binary)


@pytest.mark.parametrize(
    ("name", "value", "bits", "signed"),
    [
        ("true", True, 1, 1),
        ("minus", -2, 0xFE, -2),
        ("big", 65535, 0xFFFF, -1),
        ("wide", -(2**32), 0xFFFFFFFF << 32, -(2**32)),
        ("third", 0.25, 0x3400, 0x3400),
        ("fine", 1.0, 0x3FF << 52, 0x3FF << 52),
    ],
)
def test_typed_reads(ctx, name, value, bits, signed):
    constant = ctx.constants.get(ctx[name])
    assert (constant.value, constant.bits, constant.signed, constant.is_zero) == (value, bits, signed, False)
    assert ctx.constants.id_of(constant.type.id, value) == ctx[name]


def test_zeros_and_the_components_of_a_null(ctx):
    assert all(ctx.constants.get(ctx[name]).is_zero for name in ("zero", "negative_zero", "zeros", "nothing"))
    assert ctx.constants.get(ctx["nothing"]).value == ((0, 0), (0.0, 0.0))


def test_equal_constants_are_one_object(ctx):
    get = ctx.constants.get
    assert get(ctx["two"]) is get(ctx["again"]) is ctx.constants.from_words(ctx["int"], [2])
    assert get(ctx["zeros"]) is ctx.constants.from_ids(ctx["vec2"], [ctx["zero"], ctx["negative_zero"]])
    assert get(ctx["zero"]) is not get(ctx["negative_zero"])


def test_specialisation_constants_are_not_known(ctx):
    assert ctx.constants.operands(ctx.inst("half_known")) == [None, ctx.constants.get(ctx["zero"])]
    assert ctx.constants.get(ctx["half_known"]) is None


@pytest.mark.parametrize(
    ("type", "given", "value"),
    [
        ("bool", False, False),
        ("i8", 200, -56),
        ("i64", -1, -1),
        ("half", 1e9, math.inf),
        ("vec2", 1.5, (1.5, 1.5)),
        ("mat2", [[1, 2], 3], ((1, 2), (3, 3))),
        ("record", [[7, 8], 0.5], ((7, 8), (0.5, 0.5))),
    ],
)
def test_a_new_constant_is_declared_once_and_is_valid(ctx, type, given, value):
    id = ctx.constants.id_of(ctx[type], given)
    assert ctx.constants.id_of(ctx[type], given) == id
    assert ctx.constants.get(id).value == value
    assert ctx.definition(ctx.constants.null(ctx[type])).opcode == Op.ConstantNull
    ctx.assert_sound()


@pytest.mark.parametrize(("type", "given"), [("vec2", [1, 2, 3]), ("float", [1]), ("private", 0)])
def test_a_value_that_does_not_fit_is_refused(ctx, type, given):
    with pytest.raises(InputError, match="does not fit"):
        ctx.constants.id_of(ctx[type], given)


def test_killed_and_decorated_ids_are_not_handed_out(ctx):
    dead, again = ctx["big"], ctx["again"]
    assert ctx.constants.get(dead)
    ctx.kill(ctx.inst("big"))
    assert ctx.constants.get(dead) is None
    assert ctx.constants.id_of(ctx["u16"], 65535) != dead
    ctx.decorate(ctx["two"], Decoration.RelaxedPrecision)
    assert ctx.constants.id_of(ctx["int"], 2) == again
    ctx.assert_sound()


def test_a_new_constant_moves_up_to_a_declaration_that_comes_to_use_it(ctx):
    assert ctx.constants.get(ctx["nothing"]).value[0] == (0, 0)
    ctx.replace_uses(ctx["two"], ctx.constants.id_of(ctx["int"], 3))
    assert ctx.constants.get(ctx["nothing"]).value[0] == (0, 0, 0)
    ctx.assert_sound()


def test_types_are_found_unless_decorated(ctx):
    assert ctx.types.get(Op.TypeArray, ctx["int"], ctx["two"]) == ctx["pair"]
    assert ctx.types.scalar(ctx["mat2"]).id == ctx["float"]
    ctx.decorate(ctx["record"], Decoration.RelaxedPrecision, member=1)
    assert ctx.types.get(Op.TypeStruct, ctx["pair"], ctx["vec2"]) != ctx["record"]
    ctx.assert_sound()
