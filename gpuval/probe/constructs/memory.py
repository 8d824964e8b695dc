"""Writes the terms that ask how values get into a shader, out of it, or between its invocations."""

import numpy as np

from gpuval.probe.constructs.shader import SAMPLES, AskedTerm, ConstructShader, Operand, Values
from gpuval.probe.stages import GROUP
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Capability, Decoration, Op, Scope, StorageClass

UNIFORMS = 2  # the binding
_ELEMENTS = 32  # of a uniform array
_RELEASING, _BOTH_WAYS = 0x104, 0x108  # memory semantics: Release and AcquireRelease, of workgroup memory


def atomic_store(shader: ConstructShader) -> None:
    """Ask each invocation to overwrite a slot with an atomic store, and to read its neighbour's."""
    emit, own = shader.emit, shader.index % GROUP
    beside, neighbours = (own + 1) % GROUP, np.arange(SAMPLES)
    neighbours = neighbours - neighbours % GROUP + (neighbours + 1) % GROUP
    if shader.width == 64:
        shader.emit.ctx.add_capability(Capability.Int64Atomics)
        shader.features = ("shaderSharedInt64Atomics",)
    for dtype in shader.dtypes:
        old, new = (shader.load(shader.draw_numbers(dtype)) for _ in range(2))
        type_, zero = new.value.type, shader.make_constant(0, new.values)
        array = emit.type(Op.TypeArray, type_, emit.word(GROUP).id)
        for stored, scope, order in (
            (new, Scope.Workgroup, 0),
            (new, Scope.Device, _RELEASING),
            (zero, Scope.Device, 0),
        ):
            slots = emit.global_variable(StorageClass.Workgroup, array)
            mine, theirs = emit.access(slots, own), emit.access(slots, beside)
            emit.store(mine, old.value)
            _emit_barrier(shader)
            emit(Op.AtomicStore, mine, emit.word(scope), emit.word(order), stored.value)
            _emit_barrier(shader)
            shader.expect(emit.load(theirs), AskedTerm("OpAtomicStore to an array", stored.values[neighbours]))
        # As compilers zero a workgroup's memory: one invocation stores, and all read.
        lone = emit.global_variable(StorageClass.Workgroup, type_)
        first_in_group = neighbours - neighbours % GROUP
        for stored in (new, zero):
            with emit.if_(own < 1):
                emit(Op.AtomicStore, lone, emit.word(Scope.Workgroup), emit.word(0), stored.value)
            _emit_barrier(shader)
            seen = emit(Op.AtomicLoad, lone, emit.word(Scope.Workgroup), emit.word(0))
            shader.expect(seen, AskedTerm("OpAtomicStore to a variable", stored.values[first_in_group]))
            _emit_barrier(shader)


def _emit_barrier(shader: ConstructShader) -> None:
    shader.emit(Op.ControlBarrier, *map(shader.emit.word, (Scope.Workgroup, Scope.Workgroup, _BOTH_WAYS)))


def uniform_vector(shader: ConstructShader) -> None:
    """Ask for each component of uniform vectors that are members, elements of an array, and columns of a matrix."""
    ctx, members, data = shader.emit.ctx, list[tuple[int, Values]](), bytearray()
    stride = shader.width // 2  # of four components
    for dtype, count in ((dtype, count) for dtype in shader.dtypes for count in shader.sizes):
        vector = shader.declare_type(dtype, count).id
        array = ctx.declare(Op.TypeArray, 0, vector, shader.emit.word(_ELEMENTS).id)
        ctx.decorate(array, Decoration.ArrayStride, stride)
        holders = [(vector, 1), (array, _ELEMENTS)]
        if dtype.kind == "f" and count == 4:
            holders.append((ctx.types.get(Op.TypeMatrix, vector, 4), 4))
        members += [(type_id, shader.draw_numbers(dtype, count, length)) for type_id, length in holders]
    block = ctx.declare(Op.TypeStruct, 0, *(type_id for type_id, _ in members))
    ctx.decorate(block, Decoration.Block)
    variable = shader.emit.global_variable(StorageClass.Uniform, shader.emit.type_by_id(block))
    ctx.decorate(variable.id, Decoration.DescriptorSet, 0)
    ctx.decorate(variable.id, Decoration.Binding, UNIFORMS)
    for member, (type_id, values) in enumerate(members):
        ctx.decorate(block, Decoration.Offset, len(data), member=member)
        if ctx.types[type_id].opcode == Op.TypeMatrix:
            ctx.decorate(block, Decoration.ColMajor, member=member)
            ctx.decorate(block, Decoration.MatrixStride, stride, member=member)
        data += np.pad(values, ((0, 0), (0, 4 - values.shape[1]))).tobytes()
        _load_components(shader, variable, member, values)
    shader.uniforms = bytes(data)


def _load_components(shader: ConstructShader, variable: Value, member: int, values: Values) -> None:
    """Ask for each component of a member's vectors by a constant index, and then for one by a varying index."""
    emit, (length, count), samples = shader.emit, values.shape, np.arange(SAMPLES)
    element = shader.sample % length
    path: list[Value | int] = [member, element] if length > 1 else [member]
    varying = shader.sample // length % count
    components = [(emit.word(at), np.full(SAMPLES, at), f"component {at}") for at in range(count)]
    components.append((varying, samples // length % count, "a varying component"))
    for index, index_by_sample, name in components:
        term = AskedTerm(f"{name} of {count}", values[samples % length, index_by_sample][:, None])
        shader.expect(emit.load(emit.access(variable, *path, index)), term)


def specialisation(shader: ConstructShader) -> None:
    """Ask for constants of each type: alone, in a vector, in expressions, as a condition and as a loop's bound."""
    emit, ctx, size = shader.emit, shader.emit.ctx, shader.width // 8
    for dtype in (np.dtype(f"{kind}{size}") for kind in "fiu"):
        numbers = np.array([[3, 1000], [-7, 2]] if dtype.kind != "u" else [[3, 1000], [40_000, 2]]) / 4
        x, y = (_constant(shader, *(each if dtype.kind == "f" else 4 * each).astype(dtype)) for each in numbers)
        both = np.concatenate([x.values, y.values], axis=1)
        vector = ctx.declare(Op.SpecConstantComposite, shader.declare_type_like(both).id, x.value.id, y.value.id)
        shader.expect(x.value, AskedTerm("OpSpecConstant", x.values))
        shader.expect(emit.value(vector), AskedTerm("OpSpecConstantComposite", both))
        if dtype.kind != "f":
            for opcode, values in ((Op.IAdd, x.values + y.values), (Op.IMul, x.values * y.values)):
                result = ctx.declare(Op.SpecConstantOp, x.value.type.id, opcode, x.value.id, y.value.id)
                shader.expect(emit.value(result), AskedTerm("OpSpecConstantOp", values, (x.values, y.values)))
    for default in (False, True):
        flag = _constant(shader, np.bool_(default), np.bool_(not default))
        shader.expect(flag.value, AskedTerm("a condition", flag.values))
    trips, total = _constant(shader, np.uint32(3), np.uint32(5)), emit.local(emit.uint, 0)
    x = shader.load(shader.draw_numbers(np.dtype("u4")))
    with shader.repeat(trips.value):
        emit.store(total, emit.load(total) + x.value)
    shader.expect(emit.load(total), AskedTerm("a loop's bound", x.values * trips.values, (x.values,)))


def _constant(shader: ConstructShader, default: np.generic, other: np.generic) -> Operand:
    """Declare a specialisation constant. The variant with given values sets it to `other`."""
    ctx, type_id, number = shader.emit.ctx, shader.declare_type(default.dtype).id, shader.spec_ids
    if default.dtype.kind == "b":
        id = ctx.declare(Op.SpecConstantTrue if default else Op.SpecConstantFalse, type_id)
    else:
        id = ctx.declare(Op.SpecConstant, type_id, *shader.encode_literal(default))
    ctx.decorate(id, Decoration.SpecId, number)
    shader.spec_ids += 1
    if given := shader.question.variant == "given values":
        shader.spec[number] = (np.uint32(bool(other)) if other.dtype.kind == "b" else other).tobytes()
    return Operand(shader.emit.value(id), np.full((SAMPLES, 1), other if given else default))


def position(shader: ConstructShader) -> None:
    """Ask for a depth from exact arithmetic, which no compiler may change even if the position is not Invariant."""
    where, how = shader.question.variant.split(", ")
    x, y, z = (shader.load((shader.dice.integers(1, 20, (SAMPLES, 1)) / 32).astype(np.float32)) for _ in range(3))
    depth = x.value * y.value + z.value
    depths, shader.by_depth = x.values * y.values + z.values, how == "rasterised"
    pointer = shader.set_position(1 if shader.by_depth else 4, depth, where == "block", invariant=False)
    if shader.by_depth:
        shader.expect(depth, AskedTerm("the depth", depths, error=2.0**-14))
        return
    # Each row of points delivers one component, and y is that of the second row.
    across = (np.arange(SAMPLES)[:, None] + 0.5) * 2 / SAMPLES - 1
    expected = np.concatenate(np.broadcast_arrays(across, -0.25, depths, 1), axis=1).astype(np.float32)
    shader.expect(shader.emit.load(pointer), AskedTerm("the position", expected))
