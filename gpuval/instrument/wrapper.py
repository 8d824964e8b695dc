"""Puts a new entry function around a shader's own, which numbers the invocation and can make it wait its turn."""

from gpuval.instrument.emit import IdEmitter, WordBuffer
from gpuval.instrument.launch import Header, Launch
from gpuval.instrument.numbering import LoadWord, numbering_for
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Decoration, Op, StorageClass
from gpuval.spirv.ir.binary import write_module
from gpuval.spirv.ir.module import Instruction, Module, encode_string
from gpuval.spirv.reflect.interface import EntryPoint


def entry_alone(ctx: Context, entry: EntryPoint) -> Module:
    """A copy of the module that keeps only this entry point."""
    module, key = ctx.module.copy(), [entry.model, entry.function]
    module.entry_points[:] = [i for i in module.entry_points if i.args[:2] == key and i.string(2) == entry.name]
    module.modes[:] = [mode for mode in module.modes if mode.args[0] == entry.function]
    return module


def with_entry_function(emit: IdEmitter, entry: EntryPoint, function: int) -> bytes:
    """The emitter's module, whose one entry point now starts at this function and lists the new variables."""
    module = emit.ctx.module
    for mode in module.modes:
        mode.args[0] = function
    variables = [*module.entry_points[0].operand_ids()[1:], *emit.globals]
    storage = {i.id: i.args[0] for i in module.declarations if i.opcode == Op.Variable}
    listed = (
        id
        for id in variables
        if module.version >= (1, 4) or storage.get(id) in (StorageClass.Input, StorageClass.Output)
    )
    module.entry_points[:] = [
        Instruction(Op.EntryPoint, 0, 0, [entry.model, function, *encode_string(entry.name), *listed])
    ]
    return write_module(module, big_endian=False)


class Wrapper:
    """A copy of a module with one entry point, whose function is new and calls the shader's own."""

    def __init__(self, flow: Flow, launch: Launch) -> None:
        self.launch, self.entry = launch, flow.interface.entry
        self.ctx = Context(entry_alone(flow.ctx, self.entry))
        self.emit = IdEmitter(self.ctx)
        self._header = self._declare_header()
        self.numbering = numbering_for(self.emit, flow, launch.multiview)
        self._main = self.ctx.fresh_id()
        self._after_turn = 0

    def _declare_header(self) -> LoadWord:
        self.control = WordBuffer(self.emit, self.launch.control_binding)
        return self.control.load

    def begin(self) -> int:
        """Starts the new entry function, and returns the invocation's number: its lane."""
        emit = self.emit
        emit.begin_function(self._main)
        lane = self.numbering.lane(self._header)
        if self.launch.serial:
            turn = self._header(Header._fields.index("turn"))
            self._after_turn = emit.begin_if(emit(Op.IEqual, emit.bool, lane, turn))
        return lane

    def call(self, function: int) -> None:
        self.emit(Op.FunctionCall, self.emit.void, function)

    def finish(self) -> bytes:
        if self._after_turn:
            self.emit.end_if(self._after_turn)
        self.emit.end_function()
        return with_entry_function(self.emit, self.entry, self._main)


class _TurnWrapper(Wrapper):
    """Takes the turn from a uniform buffer, as a phone may have no storage buffer to spare. Only kernels take turns."""

    def _declare_header(self) -> LoadWord:
        emit, ctx = self.emit, self.ctx
        block = ctx.declare(Op.TypeStruct, 0, emit.uint)
        ctx.decorate(block, Decoration.Block)
        ctx.decorate(block, Decoration.Offset, 0, member=0)
        variable, word = emit.variable(StorageClass.Uniform, block), emit.pointer(StorageClass.Uniform, emit.uint)
        ctx.decorate(variable, Decoration.DescriptorSet, 0)
        ctx.decorate(variable, Decoration.Binding, self.launch.control_binding)
        return lambda member: emit(Op.Load, emit.uint, emit(Op.AccessChain, word, variable, emit.word(member)))


def take_turns(flow: Flow, launch: Launch) -> bytes:
    """The module as it runs when invocations take turns. Its own code and its built-ins are untouched."""
    wrapper = _TurnWrapper(flow, launch)
    wrapper.begin()
    wrapper.call(flow.interface.entry.function)
    return wrapper.finish()
