"""Builds the copy of an entry point whose results are moved within what Vulkan allows."""

import struct
from collections.abc import Iterable, Iterator

from gpuval.instrument.copies import InstrumentedCopy, Renamed
from gpuval.instrument.flow import Flow
from gpuval.instrument.guards import Guards
from gpuval.instrument.launch import Inputs, Launch
from gpuval.instrument.rounding.images import image_facts
from gpuval.instrument.rounding.interpolation import Interpolation
from gpuval.instrument.rounding.modes import Moves
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.operations import FloatOperations
from gpuval.instrument.rounding.precision import FloatControls, PrecisionBits
from gpuval.instrument.rounding.sampling import ImageAccesses
from gpuval.instrument.undefined_values import UndefinedValues, computes_with
from gpuval.runtime.job import Job
from gpuval.spirv.enums import Decoration, ExecutionModel, Op, StorageClass
from gpuval.spirv.ir import Block, Function, Instruction

_RESERVED_WORDS = 8  # at the start of the control buffer, for the launch


class RoundingCopy(InstrumentedCopy):
    """One compile serves every run, as the control buffer says how to move. The copy only reads that buffer.

    A moved value may tip a loop's condition or an index, so it has the guards of any instrumented copy.
    """

    def __init__(self, flow: Flow, launch: Launch) -> None:
        super().__init__(flow, launch)
        self.launch, self.controls = launch, FloatControls(flow)
        self.guards = Guards(self._emit, flow, launch, UndefinedValues(self._emit, flow))
        self._mover = Mover(self._emit)
        self._operations = FloatOperations(self._mover, flow, self.controls)
        self._interpolation = Interpolation(self._mover, flow)
        self._images = ImageAccesses(self._mover, flow, self._interpolation)
        self._instrument_all()
        self.binary = self._finish()

    def _begin_function(self, function: Function, renamed: Renamed) -> None:
        """Nothing is kept for each function."""

    def _block(self, function: Function, block: Block, twin: Block, renamed: Renamed) -> None:
        """Unlike other copies, it records no coverage."""
        start = max((at + 1 for at, i in enumerate(block.body) if i.opcode in (Op.Phi, Op.Variable)), default=0)
        self._emit.code += twin.body[:start]
        if (merge := block.merge) and merge.opcode == Op.LoopMerge:
            self.guards.loop(block, merge, function)
        for original, copy in zip(block.body[start:], twin.body[start:], strict=True):
            for at in copy.id_positions:
                copy.args[at] = renamed.get(copy.args[at], copy.args[at])
            if original.opcode != Op.LoopMerge:
                self._instruction(original, copy, block, renamed)

    def _instruction(self, original: Instruction, copy: Instruction, block: Block, renamed: Renamed) -> None:
        for instrument in (self.guards, self._interpolation, self._images, self._operations):
            instrument.before(original, copy)
        self._emit.code.append(copy)
        if original.id:
            result = self._interpolation.after(original, copy) or self._images.after(original, copy) or original.id
            renamed[original.id] = self._operations.after(original, result, renamed)

    def _finish(self) -> bytes:
        emit, wrapper = self._emit, self._wrapper
        fragment = self.flow.interface.entry.model == ExecutionModel.Fragment
        # The shader's call comes first, as only then is it known which words the entry function must load.
        emit.begin_function(shader := emit.ctx.fresh_id())
        if fragment:
            self._interpolation.begin(wrapper.position())
        wrapper.call(self.flow.interface.entry.function)
        for output in self.flow.interface.outputs if fragment else ():
            self._round_output(output.variable, output.type, output.location, output.component)
        emit.end_function()
        wrapper.begin()
        for at, variable in enumerate([*self._mover.asked.values(), *self.guards.limits.values()]):
            emit(Op.Store, 0, variable, wrapper.control.load(_RESERVED_WORDS + at))
        wrapper.call(shader)
        emit.ctx.decorate(wrapper.control.variable, Decoration.NonWritable)
        # The copy allows for RelaxedPrecision itself, and a device that took it up would blur the moves.
        annotations = emit.ctx.module.annotations
        annotations[:] = [i for i in annotations if i.opcode != Op.Decorate or i.args[1] != Decoration.RelaxedPrecision]
        return wrapper.finish()

    def _round_output(self, pointer: int, type_id: int, location: int, component: int) -> None:
        emit, types = self._emit, self.flow.ctx.types
        type_, scalar = types[type_id], types.scalar(type_id)
        if type_.length or type_.members:
            for at, part in enumerate(type_.members or [type_.element] * self.flow.layout.length(type_id)):
                inner = emit(Op.AccessChain, emit.pointer(StorageClass.Output, part), pointer, emit.word(at))
                self._round_output(inner, part, location + at, component)
        elif scalar.opcode == Op.TypeFloat and computes_with(self.flow.ctx, scalar):
            value, target = self._mover.writer.op(Op.Load, type_id, pointer), frozenset({("output", location, 0)})
            emit(Op.Store, 0, pointer, self._images.before_writing(value, target, component).id)

    def plain_job(self, inputs: Inputs, launch: Launch) -> Job:
        """For what it tells of the resources."""
        return launch.job(self.binary, inputs, bytes(4 * _RESERVED_WORDS))

    def jobs(self, inputs: Inputs, runs: Iterable[Moves], launch: Launch, bits: PrecisionBits) -> Iterator[Job]:
        job, asked = self.plain_job(inputs, launch), self._mover.asked
        facts = {about: image_facts(job, about, bits) for _, about in asked if about is not None}
        limits = list(map(launch.length_of, self.guards.limits))
        for moves in runs:
            words = [getattr(moves if about is None else facts[about], name) for name, about in asked]
            yield launch.job(self.binary, inputs, _control_bytes([*words, *limits]))


def _control_bytes(words: list[float]) -> bytes:
    packed = (struct.pack("<f" if isinstance(word, float) else "<I", word) for word in words)
    return bytes(4 * _RESERVED_WORDS) + b"".join(packed)
