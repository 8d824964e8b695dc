"""What gpuval does not model keeps its order."""

import pytest

from gpuval.passes.pipeline import apply_passes, parse_passes
from gpuval.passes.registry import BUILT_IN
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.ir.grammar import OP_NAMES, signature
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.tools.programs import assemble
from gpuval.spirv.tools.validation import validate
from tests.spirv.modules import module
from tests.support import DATA

GRAPH = (DATA / "faults" / "files" / "graph.spvasm").read_text()
FUNCTION = """%void = OpTypeVoid
%fn = OpTypeFunction %void
%f = OpFunction %void None %fn
%l = OpLabel
%sum = OpIAdd %uint %one %one_again
OpReturn
OpFunctionEnd
"""
TWINS = "%a = OpConstant %float 2; %b = OpConstant %float 2; %pair = OpConstantComposite %vec2 %b %b"


def after(binary, spec):
    return apply_passes(binary, parse_passes([spec])).binary


@pytest.mark.parametrize("before", ["", FUNCTION], ids=["alone", "behind a function"])
@pytest.mark.parametrize("spec", BUILT_IN)
def test_a_graph_stays_valid(spec, before):
    binary = assemble(GRAPH.replace("OpGraphEntryPointARM", f"{before}OpGraphEntryPointARM"), "vulkan1.3")
    assert validate(binary) is None and write_module(read_module(binary)) == binary
    assert validate(after(binary, spec)) is None


def test_a_new_declaration_goes_before_a_graph():
    ctx = Context(read_module(assemble(GRAPH, "vulkan1.3")))
    ctx.constants.id_of(ctx.types.get(Op.TypeInt, 32, 0), 77)
    assert validate(write_module(ctx.module)) is None


def test_no_instruction_that_defines_nothing_moves_what_it_names():
    ctx = Context(read_module(module(declarations=TWINS)))
    declarations, (a, b, pair) = ctx.module.declarations, ctx.module.declarations[-3:]
    plain = [op for op in OP_NAMES if not signature(op)[1] and "Continued" not in OP_NAMES[op]]
    declarations[1:1] = [Instruction(op, 0, 0, [pair.id], (0,)) for op in plain]
    before = list(declarations)
    ctx.replace_uses(b.id, a.id)
    assert declarations == before


def test_a_continued_constant_is_not_taken_for_its_head():
    long = "%{} = OpConstantComposite %vec2 %a; OpConstantCompositeContinuedINTEL %{}"
    binary = module(declarations=f"{TWINS}; {long.format('c', 'b')}; {long.format('d', 'zero')}")
    opcodes = [inst.opcode for inst in read_module(after(binary, "unify-const")).declarations]
    assert opcodes[-4:] == [Op.ConstantComposite, Op.ConstantCompositeContinuedINTEL] * 2


def test_decorations_behind_an_alias_domain_are_still_decorations():
    binary = module(annotations="%domain = OpAliasDomainDeclINTEL; OpDecorate %b RelaxedPrecision", declarations=TWINS)
    assert after(binary, "unify-const") == binary
