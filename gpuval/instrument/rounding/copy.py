"""Assembles the rounding copy: an entry point whose results are moved at random within what Vulkan allows.

To *move* a result is to add a random error to it. `Spread` runs the copy many times, to see which values each output
can take. The settings of each run reach it through its *control buffer*, a storage buffer that the copy adds.
"""

from collections.abc import Callable

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.guards import Guards
from gpuval.instrument.launch import Launch
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.rounding.interpolation import Interpolation
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.operations import FloatOperations
from gpuval.instrument.rounding.outputs import PositionSnapping, TexelWrites
from gpuval.instrument.rounding.precision import FloatControls
from gpuval.instrument.rounding.sampling import ImageReads
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Decoration, Op
from gpuval.spirv.ir.binary import write_module
from gpuval.spirv.ir.module import Instruction


class RoundingCopy(InstrumentedCopy):
    """A copy with all the rounding instruments. One compile serves every run, as parameters say how to move."""

    def __init__(
        self, flow: Flow, launch: Launch, make_observer: Callable[[InstrumentedCopy], Instrument] | None = None
    ) -> None:
        """`make_observer` adds a last instrument, which sees a moved value for every instruction."""
        super().__init__(flow, launch)
        self.float_controls = controls = FloatControls(flow)
        mover, stage = Mover(self.control_block), flow.interface.entry.stage
        instruments: list[Instrument] = [Guards(self)]  # a moved value may make a loop endless or an index too large
        interpolation = Interpolation(self, mover) if stage == "fragment" else None
        if interpolation:
            instruments.append(interpolation)
        instruments += [
            ImageReads(self, mover, interpolation),
            TexelWrites(self, mover, controls),
            FloatOperations(self, mover, controls, moves_inner_sums=make_observer is not None),
            _FullPrecision(self),
        ]
        if stage == "vertex":
            instruments.append(PositionSnapping(self, mover))
        if make_observer:
            instruments.append(make_observer(self))
        else:  # so that a fragment or vertex shader needs no feature for stores
            self.emit.ctx.decorate(self.control_block.buffer.variable.id, Decoration.NonWritable)
        self.build(instruments)
        self._binaries = {launch.control_binding: self.binary}

    def rebind_control(self, binding: int) -> bytes:
        """Return the copy's module with its control buffer at this binding."""
        if binding not in self._binaries:
            module, variable = self.emit.ctx.module.copy(), self.control_block.buffer.variable.id
            for annotation in module.annotations:
                if _is_decoration(annotation, Decoration.Binding) and annotation.operand_ids() == [variable]:
                    annotation.args[-1] = binding  # OpDecorate %variable Binding <binding>
            self._binaries[binding] = write_module(module, big_endian=False)
        return self._binaries[binding]


class _FullPrecision(Instrument):
    """The instrument that strips RelaxedPrecision. The copy allows for it, and a device's own would blur the moves."""

    def finish_module(self) -> None:
        annotations = self.emit.ctx.module.annotations
        annotations[:] = [each for each in annotations if not _is_decoration(each, Decoration.RelaxedPrecision)]


def _is_decoration(annotation: Instruction, kind: int) -> bool:
    """Tell whether an annotation is an OpDecorate of this kind."""
    if annotation.opcode != Op.Decorate:
        return False
    _target, its_kind, *_ = annotation.args
    return its_kind == kind
