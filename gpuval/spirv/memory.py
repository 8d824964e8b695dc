"""The one table of what each SPIR-V instruction does to memory.

Ask it, and keep no list of opcodes elsewhere:

    effect_of(ctx, instruction)      NONE, ACCESS, BARRIER, CALL or UNKNOWN
    accesses_of(ctx, instruction)    each read, write or atomic update that it makes, with its operands by name
    barrier_of(instruction)          the scopes and semantics of a barrier

An instruction that the table does not know is UNKNOWN, never NONE. It may read, write or order any memory, so its empty
list of accesses proves nothing. An instruction that makes a pointer which gpuval cannot follow is UNKNOWN too.
"""

from enum import Enum, auto
from typing import NamedTuple

from gpuval.spirv.edit.context import GLSL, Context
from gpuval.spirv.enums import Glsl, ImageOperands, Op
from gpuval.spirv.ir.debug import EXTENDED_OPS, is_non_semantic_set
from gpuval.spirv.ir.grammar import OP_CLASSES, OP_NAMES
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory_bits import MemoryOperands


class MemoryEffect(Enum):
    """The kinds of thing that an instruction can do to memory."""

    NONE = auto()  # it may still branch, end the invocation, or exchange values within a subgroup
    ACCESS = auto()  # it reads or writes: see `accesses_of`
    BARRIER = auto()  # it orders other accesses: see `barrier_of`
    CALL = auto()  # it does what the called function does
    UNKNOWN = auto()


class Footprint(Enum):
    """The part of its target that an access touches."""

    POINTEE = auto()  # exactly what the pointer points to
    TEXEL = auto()  # the one texel at `coordinate`
    FILTERED = auto()  # whichever texels a sampler picks around `coordinate`
    MATRIX = auto()  # a cooperative matrix: rows or columns that start at the pointer, `stride` pointees apart
    VECTOR = auto()  # a cooperative vector that starts `offset` bytes after the pointer
    BYTES = auto()  # `size` bytes that start at the pointer


class MemoryAccess(NamedTuple):
    """One read, write or atomic update by one instruction. Operands are ids, and 0 where there is none."""

    instruction: Instruction
    target: int  # the pointer, or with `through_image` the image or sampled image
    reads: bool = False
    writes: bool = False
    atomic: bool = False
    through_image: bool = False  # an atomic on a texel goes through a pointer, but has a `coordinate` too
    footprint: Footprint = Footprint.POINTEE
    value: int = 0  # what is stored, or what an atomic combines with memory. A copy, modf and frexp have none.
    comparator: int = 0  # of a compare-and-exchange
    coordinate: int = 0
    stride: int = 0
    layout: int = 0  # a constant: 0 or false for row-major, 1 or true for column-major, and others from vendors
    offset: int = 0
    size: int = 0
    scope: int = 0  # of an atomic
    semantics: int = 0  # of an atomic
    mask: int = 0  # no id, but the bits of the memory operands or image operands

    @property
    def is_private(self) -> bool:
        """Whether the Vulkan memory model, if the module declares it, keeps this access from other invocations."""
        non_private = ImageOperands.NonPrivateTexel if self.through_image else MemoryOperands.NonPrivatePointer
        return not (self.atomic or self.mask & non_private)

    @property
    def stored_ids(self) -> list[int]:
        """The ids that a write makes the stored value from."""
        if self.value:
            return [self.value]
        if self.atomic:
            return []  # an increment or the like
        return [operand for operand in self.instruction.operand_ids() if operand != self.target]


class Barrier(NamedTuple):
    """The operands of a barrier, as ids of constants."""

    execution_scope: int  # the invocations that wait for each other, and 0 for a barrier on memory alone
    memory_scope: int
    semantics: int


class _Row(NamedTuple):
    """One access in the table. `operands` names the words of `Instruction.args` in order, with `_` for any other."""

    operands: str
    reads: bool = False
    writes: bool = False
    atomic: bool = False
    through_image: bool = False
    footprint: Footprint = Footprint.POINTEE


def _load(operands: str, footprint: Footprint = Footprint.POINTEE) -> _Row:
    return _Row(operands, reads=True, footprint=footprint)


def _store(operands: str, footprint: Footprint = Footprint.POINTEE) -> _Row:
    return _Row(operands, writes=True, footprint=footprint)


def _atomic(more_operands: str = "", reads: bool = True, writes: bool = True) -> _Row:
    return _Row(f"target scope semantics {more_operands}", reads, writes, atomic=True)


def _image_read(operands: str, footprint: Footprint) -> _Row:
    return _Row(operands, reads=True, through_image=True, footprint=footprint)


def _opcodes(names: str) -> list[int]:
    """Return the opcodes with these names, which are separated by white space and lack their `Op`."""
    return [getattr(Op, name) for name in names.split()]


_COMBINING_ATOMICS = _opcodes("""
    AtomicExchange AtomicIAdd AtomicISub AtomicSMin AtomicUMin AtomicSMax AtomicUMax AtomicAnd AtomicOr AtomicXor
    AtomicFAddEXT AtomicFMinEXT AtomicFMaxEXT
""")
_TEXEL_READS = _opcodes("ImageRead ImageFetch ImageSparseRead ImageSparseFetch")
_PLAIN_SAMPLES = _opcodes("""
    ImageSampleImplicitLod ImageSampleExplicitLod ImageSampleProjImplicitLod ImageSampleProjExplicitLod
    ImageSparseSampleImplicitLod ImageSparseSampleExplicitLod
    ImageSparseSampleProjImplicitLod ImageSparseSampleProjExplicitLod
""")
# These have a depth to compare with, or a component to gather, after the coordinate.
_LONGER_SAMPLES = _opcodes("""
    ImageSampleDrefImplicitLod ImageSampleDrefExplicitLod ImageSampleProjDrefImplicitLod ImageSampleProjDrefExplicitLod
    ImageSparseSampleDrefImplicitLod ImageSparseSampleDrefExplicitLod
    ImageSparseSampleProjDrefImplicitLod ImageSparseSampleProjDrefExplicitLod
    ImageGather ImageDrefGather ImageSparseGather ImageSparseDrefGather
""")

_ACCESSES: dict[int, tuple[_Row, ...]] = {
    Op.Load: (_load("target mask"),),
    Op.Store: (_store("target value mask"),),
    Op.CopyMemory: (_load("_ target mask"), _store("target _ mask")),
    Op.CopyMemorySized: (_load("_ target size mask", Footprint.BYTES), _store("target _ size mask", Footprint.BYTES)),
    Op.AtomicLoad: (_atomic(writes=False),),
    Op.AtomicStore: (_atomic("value", reads=False),),
    Op.AtomicIIncrement: (_atomic(),),
    Op.AtomicIDecrement: (_atomic(),),
    Op.AtomicFlagTestAndSet: (_atomic(),),
    Op.AtomicFlagClear: (_atomic(reads=False),),
    Op.AtomicCompareExchange: (_atomic("_ value comparator"),),
    Op.AtomicCompareExchangeWeak: (_atomic("_ value comparator"),),
    **dict.fromkeys(_COMBINING_ATOMICS, (_atomic("value"),)),
    Op.ImageWrite: (_Row("target coordinate value mask", writes=True, through_image=True, footprint=Footprint.TEXEL),),
    **dict.fromkeys(_TEXEL_READS, (_image_read("target coordinate mask", Footprint.TEXEL),)),
    **dict.fromkeys(_PLAIN_SAMPLES, (_image_read("target coordinate mask", Footprint.FILTERED),)),
    **dict.fromkeys(_LONGER_SAMPLES, (_image_read("target coordinate _ mask", Footprint.FILTERED),)),
    Op.CooperativeMatrixLoadKHR: (_load("target layout stride mask", Footprint.MATRIX),),
    Op.CooperativeMatrixStoreKHR: (_store("target value layout stride mask", Footprint.MATRIX),),
    Op.CooperativeMatrixLoadNV: (_load("target stride layout mask", Footprint.MATRIX),),
    Op.CooperativeMatrixStoreNV: (_store("target value stride layout mask", Footprint.MATRIX),),
    Op.CooperativeVectorLoadNV: (_load("target offset mask", Footprint.VECTOR),),
    Op.CooperativeVectorStoreNV: (_store("target offset value mask", Footprint.VECTOR),),
}
# The first two words of an extended instruction are its set and its number.
_GLSL_ACCESSES: dict[int, tuple[_Row, ...]] = {
    Glsl.Modf: (_store("_ _ _ target"),),
    Glsl.Frexp: (_store("_ _ _ target"),),
    Glsl.InterpolateAtCentroid: (_load("_ _ target"),),
    Glsl.InterpolateAtSample: (_load("_ _ target"),),
    Glsl.InterpolateAtOffset: (_load("_ _ target"),),
}
# How many words each optional operand of an image instruction takes, in their order, as far as any is asked for.
_IMAGE_OPERAND_WORDS = {
    ImageOperands.Bias: 1,
    ImageOperands.Lod: 1,
    ImageOperands.Grad: 2,
    ImageOperands.ConstOffset: 1,
    ImageOperands.Offset: 1,
    ImageOperands.ConstOffsets: 1,
    ImageOperands.Sample: 1,
}
_SETS_WITHOUT_ACCESSES = ("SPV_AMD_shader_trinary_minmax", "SPV_AMD_shader_ballot", "SPV_AMD_gcn_shader")

# Classes of Khronos's grammar. Nothing in the first list is executed. The second is trusted for Khronos's own opcodes.
_DECLARING_CLASSES = ("Annotation", "Constant-Creation", "Debug", "Mode-Setting", "Type-Declaration")
_COMPUTING_CLASSES = (
    "Arithmetic",
    "Bit",
    "Composite",
    "Conversion",
    "Derivative",
    "Non-Uniform",
    "Relational_and_Logical",
)
# The opcodes that leave memory alone, of the classes in which others do not.
_OTHERS_WITHOUT_EFFECT = _opcodes("""
    Nop Undef SizeOf AssumeTrueKHR ExpectKHR ArithmeticFenceEXT Extension ExtInstImport
    Function FunctionParameter FunctionEnd
    Label Phi LoopMerge SelectionMerge Branch BranchConditional Switch Return ReturnValue Unreachable
    Kill TerminateInvocation DemoteToHelperInvocation IsHelperInvocationEXT ReadClockKHR
    Variable AccessChain InBoundsAccessChain PtrAccessChain InBoundsPtrAccessChain ImageTexelPointer
    ArrayLength PtrEqual PtrNotEqual PtrDiff
    SampledImage Image ImageSparseTexelsResident
    ImageQueryFormat ImageQueryOrder ImageQuerySizeLod ImageQuerySize ImageQueryLod ImageQueryLevels ImageQuerySamples
    GroupAll GroupAny GroupBroadcast GroupIAdd GroupFAdd GroupFMin GroupUMin GroupSMin GroupFMax GroupUMax GroupSMax
    GroupIMulKHR GroupFMulKHR GroupBitwiseAndKHR GroupBitwiseOrKHR GroupBitwiseXorKHR
    GroupLogicalAndKHR GroupLogicalOrKHR GroupLogicalXorKHR GroupNonUniformRotateKHR
    GroupIAddNonUniformAMD GroupFAddNonUniformAMD GroupFMinNonUniformAMD GroupUMinNonUniformAMD
    GroupSMinNonUniformAMD GroupFMaxNonUniformAMD GroupUMaxNonUniformAMD GroupSMaxNonUniformAMD
    SubgroupBallotKHR SubgroupFirstInvocationKHR SubgroupReadInvocationKHR
    SubgroupAllKHR SubgroupAnyKHR SubgroupAllEqualKHR
    CooperativeMatrixLengthKHR CooperativeMatrixLengthNV CooperativeMatrixMulAddNV
    CooperativeMatrixConvertNV CooperativeMatrixTransposeNV
""")


def _is_vendor_opcode(opcode: int) -> bool:
    """Tell whether the opcode's name ends in a vendor's tag, such as NV or INTEL."""
    name = OP_NAMES[opcode]
    return name[-2:].isupper() and not name.endswith(("KHR", "EXT", "FindLSB", "FindMSB"))


def _build_effects() -> dict[int, MemoryEffect]:
    """Return the effect of each opcode that the table knows."""
    effects = dict.fromkeys(_OTHERS_WITHOUT_EFFECT, MemoryEffect.NONE)
    for opcode, class_name in OP_CLASSES.items():
        if class_name in _DECLARING_CLASSES or (class_name in _COMPUTING_CLASSES and not _is_vendor_opcode(opcode)):
            effects[opcode] = MemoryEffect.NONE
    effects |= dict.fromkeys(_ACCESSES, MemoryEffect.ACCESS)
    effects |= dict.fromkeys((Op.ControlBarrier, Op.MemoryBarrier), MemoryEffect.BARRIER)
    effects[Op.FunctionCall] = MemoryEffect.CALL
    return effects


_EFFECTS = _build_effects()
_GLSL_NUMBERS = frozenset(number for name, number in vars(Glsl).items() if not name.startswith("_"))


def effect_of(ctx: Context, instruction: Instruction) -> MemoryEffect:
    """Return the kind of thing that the instruction does to memory."""
    extended = ctx.extended(instruction)
    if not extended:
        return _EFFECTS.get(instruction.opcode, MemoryEffect.UNKNOWN)
    set_name, number = extended
    if set_name == GLSL and number in _GLSL_NUMBERS:
        return MemoryEffect.ACCESS if number in _GLSL_ACCESSES else MemoryEffect.NONE
    if is_non_semantic_set(set_name) or set_name in _SETS_WITHOUT_ACCESSES:
        return MemoryEffect.NONE
    return MemoryEffect.UNKNOWN


def accesses_of(ctx: Context, instruction: Instruction) -> list[MemoryAccess]:
    """Return the accesses that the instruction is known to make. Only a copy has two: its read, then its write."""
    rows = _ACCESSES.get(instruction.opcode, ())
    if instruction.opcode in EXTENDED_OPS and (extended := ctx.extended(instruction)):
        set_name, number = extended
        if set_name == GLSL:
            rows = _GLSL_ACCESSES.get(number, ())
    return [_fill_in(ctx, row, instruction) for row in rows]


def _fill_in(ctx: Context, row: _Row, instruction: Instruction) -> MemoryAccess:
    """Return the access that a row of the table describes, with the operands of this instruction."""
    operands = dict(zip(row.operands.split(), instruction.args, strict=False))  # optional operands may be missing
    operands.pop("_", None)
    target, footprint = operands.pop("target"), row.footprint
    if row.atomic and (pointer := ctx.definition(target)).opcode == Op.ImageTexelPointer:
        _image, operands["coordinate"], _sample = pointer.args
        footprint = Footprint.TEXEL
    return MemoryAccess(
        instruction, target, row.reads, row.writes, row.atomic, row.through_image, footprint, **operands
    )


def read_by(ctx: Context, instruction: Instruction) -> MemoryAccess | None:
    """Return the access by which the instruction reads memory, if it is known to."""
    return next((access for access in accesses_of(ctx, instruction) if access.reads), None)


def write_by(ctx: Context, instruction: Instruction) -> MemoryAccess | None:
    """Return the access by which the instruction writes memory, if it is known to."""
    return next((access for access in accesses_of(ctx, instruction) if access.writes), None)


def operand_position(instruction: Instruction, name: str) -> int | None:
    """Return where an operand, named as in MemoryAccess, lies in `args`, for code that replaces it.

    Return None if the instruction has no such operand. It is for core instructions that make one access.
    """
    for row in _ACCESSES.get(instruction.opcode, ()):
        names = row.operands.split()[: len(instruction.args)]
        if name in names:
            return names.index(name)
    return None


def find_image_operands(instruction: Instruction) -> dict[int, int]:
    """Return the position in `args` of an image instruction's optional operands, by their bit of ImageOperands."""
    is_on_image = any(row.through_image for row in _ACCESSES.get(instruction.opcode, ()))
    position = operand_position(instruction, "mask") if is_on_image else None
    if position is None:
        return {}
    mask, positions = instruction.args[position], {}
    for bit, words in _IMAGE_OPERAND_WORDS.items():
        if mask & bit:
            positions[bit] = position + 1
            position += words
    return positions


def barrier_of(instruction: Instruction) -> Barrier | None:
    """Return the operands of a barrier, or None for any other instruction."""
    if instruction.opcode == Op.ControlBarrier:
        return Barrier(*instruction.args)
    if instruction.opcode == Op.MemoryBarrier:
        return Barrier(0, *instruction.args)
    return None
