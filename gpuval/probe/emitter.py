"""A shader of one block, made without any outside tool."""

from gpuval.spirv.edit.builder import Builder
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Capability, Decoration, ExecutionMode, ExecutionModel, Op, StorageClass
from gpuval.spirv.ir import Block, Function, Instruction, Module, encode_string

GROUP = 64  # invocations in a workgroup
_LOGICAL, _GLSL450 = 0, 1


class ProbeEmitter(Builder):
    """A builder of a shader with one basic block, in SPIR-V 1.0, which every device takes."""

    def __init__(self, model: int) -> None:
        ctx = Context(Module(memory_model=[Instruction(Op.MemoryModel, 0, 0, [_LOGICAL, _GLSL450])]))
        ctx.add_capability(Capability.Shader)
        void = ctx.types.get(Op.TypeVoid)
        main = ctx.make(Op.Function, void, 0, ctx.types.get(Op.TypeFunction, void))
        super().__init__(ctx, Block(ctx.make(Op.Label, 0)))
        ctx.module.functions.append(Function([main], [self.block], [ctx.make(Op.FunctionEnd, 0)]))
        self._entry = [model, main.id, *encode_string("main")]
        modes = {
            ExecutionModel.GLCompute: [ExecutionMode.LocalSize, GROUP, 1, 1],
            ExecutionModel.Fragment: [ExecutionMode.OriginUpperLeft],
        }
        if model in modes:
            ctx.module.modes.append(Instruction(Op.ExecutionMode, 0, 0, [main.id, *modes[model]]))
        ctx.keep_only(())
        self.boolean = ctx.types.get(Op.TypeBool)
        self.uint = ctx.types.get(Op.TypeInt, 32, 0)

    def real(self, width: int) -> int:
        if width != 32:
            self.ctx.add_capability(Capability.Float16 if width == 16 else Capability.Float64)
        return self.ctx.types.get(Op.TypeFloat, width)

    def vector(self, component: int, count: int) -> int:
        return self.ctx.types.get(Op.TypeVector, component, count)

    def word(self, value: int) -> int:
        return self.ctx.constants.id_of(self.uint, value)

    def integer(self, opcode: int, value: int, constant: int) -> int:
        return self.emit(opcode, self.uint, value, self.word(constant))

    def _variable(self, storage: int, type_id: int) -> int:
        return self.ctx.declare(Op.Variable, self.ctx.types.get(Op.TypePointer, storage, type_id), storage)

    def interface(self, storage: int, type_id: int, *decoration: int) -> int:
        variable = self._variable(storage, type_id)
        self.ctx.decorate(variable, *decoration)
        self._entry.append(variable)
        return variable

    def builtin(self, which: int, type_id: int) -> int:
        return self.emit(Op.Load, type_id, self.interface(StorageClass.Input, type_id, Decoration.BuiltIn, which))

    def buffer(self, binding: int, element: int, writable: bool) -> int:
        ctx = self.ctx
        array = ctx.declare(Op.TypeRuntimeArray, 0, element)
        ctx.decorate(array, Decoration.ArrayStride, ctx.types[element].width // 8)
        block = ctx.declare(Op.TypeStruct, 0, array)
        ctx.decorate(block, Decoration.BufferBlock)
        ctx.decorate(block, Decoration.Offset, 0, member=0)
        if not writable:
            ctx.decorate(block, Decoration.NonWritable, member=0)
        variable = self._variable(StorageClass.Uniform, block)
        ctx.decorate(variable, Decoration.DescriptorSet, 0)
        ctx.decorate(variable, Decoration.Binding, binding)
        return variable

    def element(self, buffer: int, element: int, index: int) -> int:
        pointer = self.ctx.types.get(Op.TypePointer, StorageClass.Uniform, element)
        return self.emit(Op.AccessChain, pointer, buffer, self.word(0), index)

    def finish(self) -> Module:
        self.emit(Op.Return, 0)
        self.ctx.module.entry_points.append(Instruction(Op.EntryPoint, 0, 0, self._entry))
        return self.ctx.module
