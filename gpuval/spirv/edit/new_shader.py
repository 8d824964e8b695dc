"""Builds a whole shader from nothing, with no outside compiler."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.emitter import Emitter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Capability, ExecutionMode, ExecutionModel, Op
from gpuval.spirv.ir.module import Instruction, Module, encode_string
from gpuval.spirv.ir.types import Type

_LOGICAL_ADDRESSING, _GLSL450_MEMORY_MODEL = 0, 1


class NewShader(Emitter):
    """An emitter with an empty module of SPIR-V 1.0, which every device takes. The module is `ctx.module`."""

    def __init__(self) -> None:
        memory_model = Instruction(Op.MemoryModel, 0, 0, [_LOGICAL_ADDRESSING, _GLSL450_MEMORY_MODEL])
        super().__init__(Context(Module(memory_model=[memory_model])))
        self.ctx.add_capability(Capability.Shader)

    def stage_variable(self, storage: int, type: Type, *decoration: int) -> Value:
        """Declare an input or an output, with a decoration such as `Decoration.Location, 0`."""
        variable = self.global_variable(storage, type)
        if decoration:
            self.ctx.decorate(variable.id, *decoration)
        return variable

    @contextmanager
    def define_main(self, model: int, local_size: tuple[int, int, int] = (1, 1, 1)) -> Iterator[None]:
        """Make what is emitted inside the entry point `main` of this ExecutionModel."""
        main, module = self.declare_function(), self.ctx.module
        with self.define(main):
            yield
        interface = self.list_interface(self.globals)
        module.entry_points.append(
            Instruction(Op.EntryPoint, 0, 0, [model, main.id, *encode_string("main"), *interface])
        )
        if model == ExecutionModel.GLCompute:
            module.modes.append(Instruction(Op.ExecutionMode, 0, 0, [main.id, ExecutionMode.LocalSize, *local_size]))
        elif model == ExecutionModel.Fragment:
            module.modes.append(Instruction(Op.ExecutionMode, 0, 0, [main.id, ExecutionMode.OriginUpperLeft]))
