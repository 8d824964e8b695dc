"""Declares the buffers that gpuval adds to a shader. All are in descriptor set 0."""

from gpuval.spirv.edit.emitter import Emitter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Decoration, Op, StorageClass
from gpuval.spirv.ir.types import Type


class ArrayBuffer:
    """A storage buffer that holds one runtime array, by default of unsigned words."""

    def __init__(self, emit: Emitter, binding: int, element: Type | None = None, writable: bool = True) -> None:
        self._emit, ctx = emit, emit.ctx
        element = element or emit.uint
        array = ctx.declare(Op.TypeRuntimeArray, 0, element.id)
        ctx.decorate(array, Decoration.ArrayStride, emit.scalar_of(element).width // 8 * (element.count or 1))
        block = ctx.declare(Op.TypeStruct, 0, array)
        if ctx.module.version >= (1, 3):
            storage, kind = StorageClass.StorageBuffer, Decoration.Block
        else:
            storage, kind = StorageClass.Uniform, Decoration.BufferBlock
        ctx.decorate(block, kind)
        ctx.decorate(block, Decoration.Offset, 0, member=0)
        if not writable:
            ctx.decorate(block, Decoration.NonWritable, member=0)
        self.variable = _bind(emit, storage, block, binding)

    def point_at(self, index: Value | int) -> Value:
        """Emit a pointer to one element."""
        return self._emit.access(self.variable, 0, index)

    def load(self, index: Value | int) -> Value:
        return self._emit.load(self.point_at(index))

    def store(self, index: Value | int, value: Value) -> None:
        self._emit.store(self.point_at(index), value)


class UniformWords:
    """A uniform buffer that holds a few unsigned words."""

    def __init__(self, emit: Emitter, binding: int, count: int) -> None:
        self._emit, ctx = emit, emit.ctx
        block = ctx.declare(Op.TypeStruct, 0, *[emit.uint.id] * count)
        ctx.decorate(block, Decoration.Block)
        for member in range(count):
            ctx.decorate(block, Decoration.Offset, 4 * member, member=member)
        self.variable = _bind(emit, StorageClass.Uniform, block, binding)

    def load(self, index: int) -> Value:
        return self._emit.load(self._emit.access(self.variable, index))


def _bind(emit: Emitter, storage: int, block: int, binding: int) -> Value:
    """Declare the variable of a buffer whose struct type has the id `block`."""
    variable = emit.global_variable(storage, emit.type_by_id(block))
    emit.ctx.decorate(variable.id, Decoration.DescriptorSet, 0)
    emit.ctx.decorate(variable.id, Decoration.Binding, binding)
    return variable
