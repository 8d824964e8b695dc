"""Constructs that get values into a shader, out of it, or between its invocations."""

import numpy as np

from gpuval.probe.constructs.shader import SAMPLES, AskedTerm, ConstructShader, Operand, Values
from gpuval.probe.emitter import GROUP
from gpuval.spirv.enums import Capability, Decoration, Op, Scope, StorageClass

UNIFORMS = 2  # the binding
_ELEMENTS = 32  # of a uniform array
_RELEASING, _BOTH_WAYS = 0x104, 0x108  # memory semantics: Release and AcquireRelease, of workgroup memory


def atomic_store(shader: ConstructShader) -> None:
    """Each invocation overwrites a slot with an atomic store, and reads its neighbour's."""
    own = shader.integer(Op.UMod, shader.index, GROUP)
    beside, neighbours = shader.integer(Op.UMod, shader.integer(Op.IAdd, own, 1), GROUP), np.arange(SAMPLES)
    neighbours = neighbours - neighbours % GROUP + (neighbours + 1) % GROUP
    if shader.width == 64:
        shader.ctx.add_capability(Capability.Int64Atomics)
        shader.features = ("shaderSharedInt64Atomics",)
    for dtype in shader.dtypes:
        type_id, (old, new) = shader.type_for(dtype), (shader.operand(shader.numbers(dtype)) for _ in range(2))
        array = shader.ctx.types.get(Op.TypeArray, type_id, shader.word(GROUP))
        pointer, zero = shader.pointer(StorageClass.Workgroup, type_id), shader.literal(0, new.values)
        for value, scope, order in (
            (new, Scope.Workgroup, 0),
            (new, Scope.Device, _RELEASING),
            (zero, Scope.Device, 0),
        ):
            slots = shader.variable(StorageClass.Workgroup, array)
            mine, theirs = (shader.emit(Op.AccessChain, pointer, slots, at) for at in (own, beside))
            shader.emit(Op.Store, 0, mine, old.id)
            _barrier(shader)
            shader.emit(Op.AtomicStore, 0, mine, shader.word(scope), shader.word(order), value.id)
            _barrier(shader)
            term = AskedTerm("OpAtomicStore to an array", value.values[neighbours])
            shader.expect(shader.emit(Op.Load, type_id, theirs), term)
        # As compilers zero a workgroup's memory: one invocation stores, and all read.
        lone = shader.variable(StorageClass.Workgroup, type_id)
        for value in (new, zero):
            with shader.when(shader.emit(Op.ULessThan, shader.boolean, own, shader.word(1))):
                shader.emit(Op.AtomicStore, 0, lone, shader.word(Scope.Workgroup), shader.word(0), value.id)
            _barrier(shader)
            seen = shader.emit(Op.AtomicLoad, type_id, lone, shader.word(Scope.Workgroup), shader.word(0))
            shader.expect(seen, AskedTerm("OpAtomicStore to a variable", value.values[neighbours - neighbours % GROUP]))
            _barrier(shader)


def _barrier(shader: ConstructShader) -> None:
    shader.emit(Op.ControlBarrier, 0, *map(shader.word, (Scope.Workgroup, Scope.Workgroup, _BOTH_WAYS)))


def uniform_vector(shader: ConstructShader) -> None:
    """Each component of vectors that are members, elements of an array, and columns of a matrix."""
    ctx, members, data = shader.ctx, list[tuple[int, Values]](), bytearray()
    stride = shader.width // 2  # of four components
    for dtype, count in ((dtype, count) for dtype in shader.dtypes for count in shader.sizes):
        vector = shader.type_for(dtype, count)
        array = ctx.declare(Op.TypeArray, 0, vector, shader.word(_ELEMENTS))
        ctx.decorate(array, Decoration.ArrayStride, stride)
        holders = [(vector, 1), (array, _ELEMENTS)]
        if dtype.kind == "f" and count == 4:
            holders.append((ctx.types.get(Op.TypeMatrix, vector, 4), 4))
        members += [(type_id, shader.numbers(dtype, count, length)) for type_id, length in holders]
    block = ctx.declare(Op.TypeStruct, 0, *(type_id for type_id, _ in members))
    ctx.decorate(block, Decoration.Block)
    variable = shader.variable(StorageClass.Uniform, block)
    ctx.decorate(variable, Decoration.DescriptorSet, 0)
    ctx.decorate(variable, Decoration.Binding, UNIFORMS)
    for member, (type_id, values) in enumerate(members):
        ctx.decorate(block, Decoration.Offset, len(data), member=member)
        if ctx.types[type_id].opcode == Op.TypeMatrix:
            ctx.decorate(block, Decoration.ColMajor, member=member)
            ctx.decorate(block, Decoration.MatrixStride, stride, member=member)
        data += np.pad(values, ((0, 0), (0, 4 - values.shape[1]))).tobytes()
        _load_components(shader, variable, member, values)
    shader.uniforms = bytes(data)


def _load_components(shader: ConstructShader, variable: int, member: int, values: Values) -> None:
    (length, count), samples, scalar = values.shape, np.arange(SAMPLES), shader.type_for(values.dtype)
    path = [shader.word(member), *[shader.integer(Op.UMod, shader.sample, length)] * (length > 1)]
    varying = shader.integer(Op.UMod, shader.integer(Op.UDiv, shader.sample, length), count)
    components = [(shader.word(at), np.full(SAMPLES, at), f"component {at}") for at in range(count)]
    for index, at, name in (*components, (varying, samples // length % count, "a varying component")):
        chain = shader.emit(Op.AccessChain, shader.pointer(StorageClass.Uniform, scalar), variable, *path, index)
        term = AskedTerm(f"{name} of {count}", values[samples % length, at][:, None])
        shader.expect(shader.emit(Op.Load, scalar, chain), term)


def specialisation(shader: ConstructShader) -> None:
    """Constants of each type: by themselves, in a vector, in expressions, as a condition and as a loop's bound."""
    ctx, size = shader.ctx, shader.width // 8
    for dtype in (np.dtype(f"{kind}{size}") for kind in "fiu"):
        numbers = np.array([[3, 1000], [-7, 2]] if dtype.kind != "u" else [[3, 1000], [40_000, 2]]) / 4
        x, y = (_constant(shader, *(each if dtype.kind == "f" else 4 * each).astype(dtype)) for each in numbers)
        both = np.concatenate([x.values, y.values], axis=1)
        vector = ctx.declare(Op.SpecConstantComposite, shader.type_like(both), x.id, y.id)
        shader.expect(x.id, AskedTerm("OpSpecConstant", x.values))
        shader.expect(vector, AskedTerm("OpSpecConstantComposite", both))
        for opcode, values in ((Op.IAdd, x.values + y.values), (Op.IMul, x.values * y.values)) * (dtype.kind != "f"):
            made = ctx.declare(Op.SpecConstantOp, shader.type_like(values), opcode, x.id, y.id)
            shader.expect(made, AskedTerm("OpSpecConstantOp", values, (x.values, y.values)))
    for default in (False, True):
        flag = _constant(shader, np.bool_(default), np.bool_(not default))
        shader.expect(flag.id, AskedTerm("a condition", flag.values))
    trips, total = _constant(shader, np.uint32(3), np.uint32(5)), shader.cell(shader.word(0))
    x = shader.operand(shader.numbers(np.dtype("u4")))
    with shader.repeated(trips.id):
        shader.emit(
            Op.Store, 0, total, shader.emit(Op.IAdd, shader.uint, shader.emit(Op.Load, shader.uint, total), x.id)
        )
    shader.expect(
        shader.emit(Op.Load, shader.uint, total), AskedTerm("a loop's bound", x.values * trips.values, (x.values,))
    )


def _constant(shader: ConstructShader, default: np.generic, other: np.generic) -> Operand:
    ctx, type_id, number = shader.ctx, shader.type_for(default.dtype), shader.spec_ids
    if default.dtype.kind == "b":
        id = ctx.declare(Op.SpecConstantTrue if default else Op.SpecConstantFalse, type_id)
    else:
        id = ctx.declare(Op.SpecConstant, type_id, *shader.literal_words(default))
    ctx.decorate(id, Decoration.SpecId, number)
    shader.spec_ids += 1
    if given := shader.question.variant == "given values":
        shader.spec[number] = (np.uint32(bool(other)) if other.dtype.kind == "b" else other).tobytes()
    return Operand(id, np.full((SAMPLES, 1), other if given else default))


def position(shader: ConstructShader) -> None:
    """A depth from exact arithmetic, which no compiler may change whether or not the position is Invariant."""
    (where, how), real = shader.question.variant.split(", "), shader.real(32)
    x, y, z = (shader.operand((shader.dice.integers(1, 20, (SAMPLES, 1)) / 32).astype(np.float32)) for _ in range(3))
    depth = shader.emit(Op.FAdd, real, shader.emit(Op.FMul, real, x.id, y.id), z.id)
    depths, shader.by_depth = x.values * y.values + z.values, how == "rasterised"
    pointer = shader.place(1 if shader.by_depth else 4, depth, where == "block", invariant=False)
    if shader.by_depth:
        shader.expect(depth, AskedTerm("the depth", depths, error=2.0**-14))
        return
    # Each row of points delivers one component, and y is that of the second row.
    across = (np.arange(SAMPLES)[:, None] + 0.5) * 2 / SAMPLES - 1
    expected = np.concatenate(np.broadcast_arrays(across, -0.25, depths, 1), axis=1).astype(np.float32)
    shader.expect(shader.emit(Op.Load, shader.vector(real, 4), pointer), AskedTerm("the position", expected))
