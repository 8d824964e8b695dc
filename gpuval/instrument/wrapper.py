"""Puts a new entry function around a shader's own, which numbers the invocation and can make it wait its turn."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuval.base.errors import UnsupportedError
from gpuval.instrument.launch import Header, Launch
from gpuval.instrument.numbering import LoadHeaderWord, choose_numbering
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.buffers import UniformWords
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.emitter import Callee, Emitter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import ExecutionMode, Op
from gpuval.spirv.ir.binary import write_module
from gpuval.spirv.ir.module import Instruction, Module, encode_string
from gpuval.spirv.reflect.interface import EntryPoint


def copy_with_one_entry(ctx: Context, entry: EntryPoint) -> Module:
    """Return a copy of the module that keeps only this entry point and its execution modes."""
    module = ctx.module.copy()
    module.entry_points[:] = [each for each in module.entry_points if _declares(each, entry)]
    module.modes[:] = [mode for mode in module.modes if mode.operand_ids()[0] == entry.function]
    return module


def _declares(declaration: Instruction, entry: EntryPoint) -> bool:
    model, function = declaration.args[:2]
    return (model, function) == (entry.model, entry.function) and declaration.string(2) == entry.name


def write_with_entry_function(emit: Emitter, entry: EntryPoint, function: Callee) -> bytes:
    """Return the emitter's module, with its one entry point starting at this function and listing the new variables."""
    module = emit.ctx.module
    for mode in module.modes:
        mode.args[0] = function.id  # the function that the mode applies to
    _, *old_variables = module.entry_points[0].operand_ids()
    interface = emit.list_interface([*map(emit.value, old_variables), *emit.globals])
    operands = [entry.model, function.id, *encode_string(entry.name), *interface]
    module.entry_points[:] = [Instruction(Op.EntryPoint, 0, 0, operands)]
    return write_module(module, big_endian=False)


class Wrapper:
    """A copy of a module with one entry point, whose function is new and calls the shader's own."""

    def __init__(self, flow: Flow, launch: Launch) -> None:
        self._entry, self._takes_turns = flow.interface.entry, launch.serial
        if self._takes_turns and Op.ControlBarrier in flow.opcodes:
            raise UnsupportedError("invocations must run one at a time here, which a barrier does not let them")
        self.emit = Emitter(Context(copy_with_one_entry(flow.ctx, self._entry)))
        self.numbering = choose_numbering(self.emit, flow, launch.multiview)
        modes = self.emit.ctx.module.modes
        if launch.tests_early and all(mode.args[1] != ExecutionMode.EarlyFragmentTests for mode in modes):
            modes.append(Instruction(Op.ExecutionMode, 0, 0, [self._entry.function, ExecutionMode.EarlyFragmentTests]))
        self.shader = Callee(self._entry.function, self.emit.void)
        self._main = self.emit.declare_function()

    @contextmanager
    def define_entry_function(self, load_header_word: LoadHeaderWord) -> Iterator[Value]:
        """Make what is emitted inside the new entry function, and give the invocation's number: its lane."""
        with self.emit.define(self._main):
            lane = self.numbering.emit_lane(load_header_word)
            if self._takes_turns:
                with self.emit.if_(lane.equals(load_header_word(Header._fields.index("turn")))):
                    yield lane
            else:
                yield lane

    def write(self) -> bytes:
        return write_with_entry_function(self.emit, self._entry, self._main)


def take_turns(flow: Flow, launch: Launch) -> bytes:
    """Return the kernel as it runs when invocations take turns. Its own code and its built-ins are untouched."""
    wrapper = Wrapper(flow, launch)
    turn = UniformWords(wrapper.emit, launch.control_binding, 1)  # a phone may have no storage buffer to spare
    with wrapper.define_entry_function(turn.load):
        wrapper.emit.call(wrapper.shader)
    return wrapper.write()
