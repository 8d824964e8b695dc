"""A shader made without any outside tool."""

from gpuval.spirv.edit.builder import CodeBuilder
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel, Op, StorageClass
from gpuval.spirv.ir.module import Instruction, Module, encode_string

GROUP = 64  # invocations in a workgroup
ROW = 256  # pixels across
_LOGICAL, _GLSL450 = 0, 1


class ProbeEmitter(CodeBuilder):
    """A builder of a shader in SPIR-V 1.0, which every device takes."""

    def __init__(self, model: int) -> None:
        ctx = Context(Module(memory_model=[Instruction(Op.MemoryModel, 0, 0, [_LOGICAL, _GLSL450])]))
        ctx.add_capability(Capability.Shader)
        super().__init__(ctx)
        self.begin_function(main := ctx.fresh_id())
        self._entry = [model, main, *encode_string("main")]
        modes = {
            ExecutionModel.GLCompute: [ExecutionMode.LocalSize, GROUP, 1, 1],
            ExecutionModel.Fragment: [ExecutionMode.OriginUpperLeft],
        }
        if model in modes:
            ctx.module.modes.append(Instruction(Op.ExecutionMode, 0, 0, [main, *modes[model]]))
        ctx.keep_only(())
        self.boolean = ctx.types.get(Op.TypeBool)
        self.uint = ctx.types.get(Op.TypeInt, 32, 0)

    def real(self, width: int) -> int:
        if width != 32:
            self.ctx.add_capability(Capability.Float16 if width == 16 else Capability.Float64)
        return self.ctx.types.get(Op.TypeFloat, width)

    def integer(self, opcode: int, value: int, constant: int) -> int:
        return self.emit(opcode, self.uint, value, self.word(constant))

    def variable(self, storage: int, type_id: int) -> int:
        return self.ctx.declare(Op.Variable, self.pointer(storage, type_id), storage)

    def interface(self, storage: int, type_id: int, *decoration: int) -> int:
        variable = self.variable(storage, type_id)
        if decoration:
            self.ctx.decorate(variable, *decoration)
        self._entry.append(variable)
        return variable

    def builtin(self, which: int, type_id: int) -> int:
        return self.emit(Op.Load, type_id, self.interface(StorageClass.Input, type_id, Decoration.BuiltIn, which))

    def invocation(self) -> int:
        """Its number among all. Pixels count by rows."""
        if self._entry[0] == ExecutionModel.Vertex:
            return self.builtin(BuiltIn.VertexIndex, self.uint)
        if self._entry[0] == ExecutionModel.GLCompute:
            ids = self.builtin(BuiltIn.GlobalInvocationId, self.vector(self.uint, 3))
            return self.emit(Op.CompositeExtract, self.uint, ids, 0)
        real = self.real(32)
        place = self.builtin(BuiltIn.FragCoord, self.vector(real, 4))
        x, y = (self.emit(Op.ConvertFToU, self.uint, self.emit(Op.CompositeExtract, real, place, at)) for at in (0, 1))
        return self.emit(Op.IAdd, self.uint, self.integer(Op.IMul, y, ROW), x)

    def scaled(self, number: int, factor: float, offset: float) -> int:
        """An unsigned number as a float, times `factor`, plus `offset`."""
        real = self.real(32)
        product = self.emit(Op.FMul, real, self.emit(Op.ConvertUToF, real, number), self.constant(real, factor))
        return self.emit(Op.FAdd, real, product, self.constant(real, offset))

    def buffer(self, binding: int, element: int, writable: bool) -> int:
        ctx = self.ctx
        array = ctx.declare(Op.TypeRuntimeArray, 0, element)
        ctx.decorate(
            array, Decoration.ArrayStride, ctx.types.scalar(element).width // 8 * (ctx.types[element].count or 1)
        )
        block = ctx.declare(Op.TypeStruct, 0, array)
        ctx.decorate(block, Decoration.BufferBlock)
        ctx.decorate(block, Decoration.Offset, 0, member=0)
        if not writable:
            ctx.decorate(block, Decoration.NonWritable, member=0)
        variable = self.variable(StorageClass.Uniform, block)
        ctx.decorate(variable, Decoration.DescriptorSet, 0)
        ctx.decorate(variable, Decoration.Binding, binding)
        return variable

    def element(self, buffer: int, element: int, index: int) -> int:
        return self.emit(Op.AccessChain, self.pointer(StorageClass.Uniform, element), buffer, self.word(0), index)

    def finish(self) -> Module:
        self.end_function()
        self.ctx.module.entry_points.append(Instruction(Op.EntryPoint, 0, 0, self._entry))
        return self.ctx.module
