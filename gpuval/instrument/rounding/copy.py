"""Builds the copy of an entry point whose results are moved within what Vulkan allows."""

from collections.abc import Callable, Sequence

from gpuval.instrument.launch import Launch
from gpuval.instrument.rounding.images import image_facts
from gpuval.instrument.rounding.interpolation import Interpolation
from gpuval.instrument.rounding.modes import Moves
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.operations import FloatOperations
from gpuval.instrument.rounding.position import snap_position
from gpuval.instrument.rounding.precision import FloatControls, PrecisionBits
from gpuval.instrument.rounding.sampling import ImageAccesses
from gpuval.instrument.undefined_values import computes_with
from gpuval.instrument.untraced import Renamed, UntracedCopy
from gpuval.runtime.job import Dispatch, Draw, Job
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Decoration, ExecutionModel, Op, StorageClass
from gpuval.spirv.ir.binary import write_module
from gpuval.spirv.ir.module import Block, Instruction


class RoundingCopy(UntracedCopy):
    """One compile serves every run, as the control buffer says how to move."""

    _moves_all = False  # even the parts of a sum, which nothing but the sum sees

    def __init__(self, flow: Flow, launch: Launch) -> None:
        super().__init__(flow, launch, guarded=True)
        self.controls, self._mover = FloatControls(flow), Mover(self._emit)
        self._operations = FloatOperations(self._mover, flow, self.controls, self._moves_all)
        self._interpolation = Interpolation(self._mover, flow)
        self._images = ImageAccesses(self._mover, flow, self._interpolation, self.controls)
        self._instrument_all()
        self.binary = self._finish()
        self._binaries = {launch.control_binding: self.binary}

    def _instruction(self, original: Instruction, copy: Instruction, block: Block, renamed: Renamed) -> None:
        for instrument in (self._interpolation, self._images, self._operations):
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
            self._interpolation.begin()
        wrapper.call(self.flow.interface.entry.function)
        for output in self.flow.interface.outputs if fragment else ():
            self._round_output(output.variable, output.type, output.location, output.component)
        if self.flow.interface.entry.model == ExecutionModel.Vertex:
            snap_position(self._mover, self.flow)
        emit.end_function()
        self._begin_run(list(self._mover.asked.values()))
        wrapper.call(shader)
        # The copy allows for RelaxedPrecision itself, and a device that took it up would blur the moves.
        annotations = emit.ctx.module.annotations
        annotations[:] = [i for i in annotations if i.opcode != Op.Decorate or i.args[1] != Decoration.RelaxedPrecision]
        return wrapper.finish()

    def _begin_run(self, asked: list[int]) -> None:
        self._begin_entry(asked)
        self._emit.ctx.decorate(self._wrapper.control.variable, Decoration.NonWritable)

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

    def bound_at(self, binding: int) -> bytes:
        """The module, with its control buffer at this binding."""
        if binding not in self._binaries:
            module, about = self._emit.ctx.module.copy(), [self._wrapper.control.variable, Decoration.Binding]
            next(i for i in module.annotations if i.opcode == Op.Decorate and i.args[:2] == about).args[2] = binding
            self._binaries[binding] = write_module(module, big_endian=False)
        return self._binaries[binding]

    def controller(
        self, launch: Launch, job: Job, steps: Sequence[Dispatch | Draw], bits: PrecisionBits
    ) -> Callable[[Moves], bytes]:
        """What makes the control buffer of each run, for these steps of a Job."""
        asked = self._mover.asked
        facts = {about: image_facts(job, steps, about, bits) for _, about in asked if about is not None}
        return lambda moves: self._packed(
            launch, (getattr(moves if about is None else facts[about], name) for name, about in asked)
        )
