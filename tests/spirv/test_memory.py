"""The table of what each instruction does to memory."""

import pytest

from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.grammar import OP_CLASSES, OP_NAMES, signature
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import Footprint, MemoryEffect, accesses_of, barrier_of, effect_of, operand_position
from tests.spirv.modules import module

# Classes of the grammar that no Vulkan shader which gpuval can run has a use for.
UNKNOWN_CLASSES = {"Pipe", "Device-Side_Enqueue", "Tensor", "Graph", "Primitive", "@exclude"}
VENDORS = ("INTEL", "QCOM", "NV", "AMD", "AMDX", "VALVE")
RAY_TRACING = ("Ray", "HitObject", "Callable", "Intersection", "AccelerationStructure", "ReorderThread")
UNKNOWN_NAMES = """
    PoisonKHR FreezeKHR AbortKHR GenericPtrMemSemantics BufferPointerEXT LifetimeStart LifetimeStop
    ColorAttachmentReadEXT DepthAttachmentReadEXT StencilAttachmentReadEXT NamedBarrierInitialize MemoryNamedBarrier
    GroupAsyncCopy GroupWaitEvents EmitMeshTasksEXT SetMeshOutputsEXT
    BeginInvocationInterlockEXT EndInvocationInterlockEXT
"""


def context(*parts, **named):
    return Context(read_module(module(*parts, **named)))


def bare(opcode, args=()):
    return Instruction(opcode, 0, 0, list(args), ())


def test_each_opcode_is_classed_or_is_meant_to_be_unknown():
    """An opcode that a new grammar brings fails here until someone has thought about it."""
    ctx = context()
    for opcode in OP_NAMES.keys() - {Op.ExtInst, Op.ExtInstWithForwardRefsKHR}:
        name = OP_NAMES[opcode].removeprefix("Op")
        unknown = effect_of(ctx, bare(opcode)) is MemoryEffect.UNKNOWN
        if OP_CLASSES[opcode] in UNKNOWN_CLASSES or name in UNKNOWN_NAMES.split():
            assert unknown, name
        elif unknown:
            assert name.endswith(VENDORS) or name.startswith("Untyped") or any(map(name.count, RAY_TRACING)), name
    assert effect_of(ctx, bare(0xFFFF)) is MemoryEffect.UNKNOWN


def test_what_the_grammar_shows_to_touch_memory_is_never_without_effect():
    ctx = context()
    for opcode, name in OP_NAMES.items():
        kinds = {kind.rstrip("?") for kind in signature(opcode)[2]}
        if kinds & {"MemoryAccess", "ImageOperands"} or OP_CLASSES[opcode] in ("Atomic", "Barrier"):
            assert effect_of(ctx, bare(opcode)) is not MemoryEffect.NONE, name


def test_each_row_agrees_with_the_grammar_on_where_the_ids_and_the_mask_lie():
    ctx = context()
    for opcode in OP_NAMES.keys() - {Op.ExtInst, Op.ExtInstWithForwardRefsKHR}:
        kinds = [kind.rstrip("?") for kind in signature(opcode)[2]]
        instruction = bare(opcode, range(len(kinds)))
        if effect_of(ctx, instruction) is MemoryEffect.ACCESS:
            assert kinds[operand_position(instruction, "target")] == "id"
            masks = [at for at, kind in enumerate(kinds) if kind != "id"]
            assert operand_position(instruction, "mask") == min(masks, default=None), OP_NAMES[opcode]


def described(ctx):
    """Return each access after the template's own load, as its kind and its operands by name."""
    found = []
    for instruction in ctx.module.functions[0].instructions():
        for access in accesses_of(ctx, instruction):
            flags = [flag for flag in ("reads", "writes", "atomic", "through_image") if getattr(access, flag)]
            operands = ("target", "value", "comparator", "coordinate", "stride", "layout")
            names = [f"{each}={ctx.name(getattr(access, each))}" for each in operands if getattr(access, each)]
            found.append((" ".join(flags + names), access.footprint))
    return found[1:]


DECLARATIONS = """
%two = OpConstant %int 2; %eight = OpConstant %int 8; %other = OpVariable %private Private
%image = OpTypeImage %int 1D 0 0 0 2 R32i; %handle = OpTypePointer UniformConstant %image
%picture = OpVariable %handle UniformConstant; %texel = OpTypePointer Image %int
"""
ROWS = {
    "OpStore %other %x": [("writes target=other value=x", Footprint.POINTEE)],
    "OpCopyMemory %other %cell": [("reads target=cell", Footprint.POINTEE), ("writes target=other", Footprint.POINTEE)],
    "%r = OpExtInst %float %glsl Modf %x %other": [("writes target=other", Footprint.POINTEE)],
    "%r = OpExtInst %float %glsl InterpolateAtSample %other %one": [("reads target=other", Footprint.POINTEE)],
    "%r = OpExtInst %float %glsl Sin %x": [],
    "%i = OpUndef %image; OpImageWrite %i %one %two": [
        ("writes through_image target=i value=two coordinate=one", Footprint.TEXEL)
    ],
    "%p = OpImageTexelPointer %texel %picture %two %one;"
    "%r = OpAtomicCompareExchange %int %p %one %one %one %eight %two": [
        ("reads writes atomic target=p value=eight comparator=two coordinate=two", Footprint.TEXEL)
    ],
    "%r = OpCooperativeMatrixLoadKHR %float %other %one %eight": [
        ("reads target=other stride=eight layout=one", Footprint.MATRIX)
    ],
    "OpCooperativeMatrixStoreNV %other %x %eight %true": [
        ("writes target=other value=x stride=eight layout=true", Footprint.MATRIX)
    ],
}


@pytest.mark.parametrize("body", ROWS)
def test_operands_have_names(body):
    assert described(context(body, DECLARATIONS, head='%glsl = OpExtInstImport "GLSL.std.450"')) == ROWS[body]


def test_an_extended_instruction_of_a_strange_set_is_unknown_unless_it_is_non_semantic():
    ctx = context(head='%a = OpExtInstImport "NonSemantic.Things"; %b = OpExtInstImport "OpenCL.std"')
    effects = [effect_of(ctx, bare(Op.ExtInst, [imported.id, 1])) for imported in ctx.module.imports]
    assert effects == [MemoryEffect.NONE, MemoryEffect.UNKNOWN]


def test_a_barrier_on_memory_alone_has_no_execution_scope():
    assert barrier_of(bare(Op.ControlBarrier, [7, 8, 9]))._asdict() == {
        "execution_scope": 7,
        "memory_scope": 8,
        "semantics": 9,
    }
    assert barrier_of(bare(Op.MemoryBarrier, [8, 9])) == (0, 8, 9)
    assert barrier_of(bare(Op.Nop)) is None
