"""Puts a new entry function around a shader's own, which numbers the invocation and can make it wait its turn."""

from collections.abc import Sequence
from math import prod

from gpuval.instrument.emit import Emitter, WordBuffer
from gpuval.instrument.flow import Flow
from gpuval.instrument.launch import Launch
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import BuiltIn, Op
from gpuval.spirv.ir import Instruction, Module, encode_string
from gpuval.spirv.ir.binary import write_module

TURN = 0  # the word of the control buffer that says which invocation runs


def entry_alone(flow: Flow) -> Module:
    """A copy of the flow's module that keeps only its entry point."""
    module, entry = flow.ctx.module.copy(), flow.interface.entry
    key = [entry.model, entry.function]
    module.entry_points[:] = [i for i in module.entry_points if i.args[:2] == key and i.string(2) == entry.name]
    module.modes[:] = [mode for mode in module.modes if mode.args[0] == entry.function]
    return module


class Wrapper:
    """A copy of a module with one entry point, whose function is new and calls the shader's own."""

    def __init__(self, flow: Flow, launch: Launch) -> None:
        self.launch, self.entry = launch, flow.interface.entry
        self.ctx = Context(entry_alone(flow))
        self.emit = Emitter(self.ctx)
        self.control = WordBuffer(self.emit, launch.control_binding)
        # Before any code changes: this may build analyses of the functions.
        place = (
            (BuiltIn.GlobalInvocationId, self.emit.uint, 3)
            if launch.compute
            else (BuiltIn.FragCoord, self.emit.float, 4)
        )
        self._position = self.ctx.builtin_input(place[0], self.emit.vector(*place[1:]))
        self._position_type = self.ctx.type_of(self._position).element
        if launch.compute:
            self._groups = self.ctx.builtin_input(BuiltIn.NumWorkgroups, self.emit.vector(self.emit.uint, 3))
        self._local_size = flow.interface.local_size
        self._main = self.ctx.fresh_id()
        self._after_turn = 0

    def position(self) -> list[int]:
        """The invocation's global id as three unsigned words, or its pixel as two."""
        emit = self.emit
        parts = emit.components(emit(Op.Load, self._position_type, self._position), self._position_type)
        if self.launch.compute:
            return [emit.to_uint(part, self.ctx.types[self._position_type].element) for part in parts]
        return [emit(Op.ConvertFToU, emit.uint, part) for part in parts[:2]]

    def groups(self) -> list[int]:
        """The number of workgroups along each axis."""
        emit, type_id = self.emit, self.ctx.type_of(self._groups).element
        parts = emit.components(emit(Op.Load, type_id, self._groups), type_id)
        return [emit.to_uint(part, self.ctx.types[type_id].element) for part in parts]

    def _numbered(self, place: Sequence[int], extents: Sequence[int]) -> int:
        """Counts along the first axis first."""
        emit, number = self.emit, place[-1]
        for at, extent in zip(place[-2::-1], extents[len(place) - 2 :: -1], strict=True):
            number = emit(Op.IAdd, emit.uint, at, emit(Op.IMul, emit.uint, number, extent))
        return number

    def _by_local_size(self, opcode: int, values: Sequence[int]) -> list[int]:
        emit = self.emit
        return [emit(opcode, emit.uint, value, emit.word(n)) for value, n in zip(values, self._local_size, strict=True)]

    def group(self) -> int:
        """The workgroup's number."""
        return self._numbered(self._by_local_size(Op.UDiv, self.position()), self.groups())

    def place_by_group(self, lane: int) -> int:
        """The invocation's number when they are counted workgroup by workgroup."""
        if not self.launch.compute:
            return lane
        return self._numbered([self.place_in_group(), self.group()], [self.emit.word(prod(self._local_size))])

    def place_in_group(self) -> int:
        inside = self._by_local_size(Op.UMod, self.position())
        return self._numbered(inside, [self.emit.word(n) for n in self._local_size])

    def begin(self) -> int:
        """Starts the new entry function, and returns the invocation's number: its lane."""
        emit, launch = self.emit, self.launch
        emit.begin_function(self._main)
        extents = self._by_local_size(Op.IMul, self.groups()) if launch.compute else [emit.word(launch.grid[0])]
        lane = self._numbered(self.position(), extents)
        if self.launch.serial:
            self._after_turn = emit.begin_if(emit(Op.IEqual, emit.bool, lane, self.control.load(TURN)))
        return lane

    def call(self, function: int) -> None:
        self.emit(Op.FunctionCall, self.emit.void, function)

    def finish(self) -> bytes:
        emit, module = self.emit, self.ctx.module
        if self._after_turn:
            emit.end_if(self._after_turn)
        emit.end_function()
        for mode in module.modes:
            mode.args[0] = self._main
        listed = module.entry_points[0].operand_ids()[1:] + (emit.globals if module.version >= (1, 4) else [])
        operands = [self.entry.model, self._main, *encode_string(self.entry.name), *listed]
        module.entry_points[:] = [Instruction(Op.EntryPoint, 0, 0, operands)]
        return write_module(module, big_endian=False)


def take_turns(flow: Flow, launch: Launch) -> bytes:
    """The module as it runs when invocations take turns. Its own code and its built-ins are untouched."""
    wrapper = Wrapper(flow, launch)
    wrapper.begin()
    wrapper.call(flow.interface.entry.function)
    return wrapper.finish()
