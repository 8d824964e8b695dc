"""Assembles the rounding copy: an entry point whose results are moved at random within what Vulkan allows.

To *move* a result is to add a random error to it. `Spread` runs the copy many times, to see which values each output
can take. The settings of each run reach it through its *control buffer*, a storage buffer that the copy adds.
"""

from collections.abc import Callable

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.guards import Guards
from gpuval.instrument.launch import Launch
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.rounding.cooperative import CooperativeMatrices
from gpuval.instrument.rounding.interpolation import Interpolation
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.operations import FloatOperations
from gpuval.instrument.rounding.outputs import TexelWrites
from gpuval.instrument.rounding.positions import PositionSnapping
from gpuval.instrument.rounding.precision import FloatControls
from gpuval.instrument.rounding.sampling import ImageReads
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Capability, Decoration, ExecutionMode, Op
from gpuval.spirv.ir.binary import write_module
from gpuval.spirv.ir.module import Instruction

_IMITATED_CAPABILITIES = (Capability.DenormFlushToZero, Capability.FMAKHR)


class RoundingCopy(InstrumentedCopy):
    """A copy with all the rounding instruments. One compile serves every run, as parameters say how to move."""

    def __init__(
        self, flow: Flow, launch: Launch, make_observer: Callable[[InstrumentedCopy], Instrument] | None = None
    ) -> None:
        """`make_observer` adds a last instrument, which sees a moved value for every instruction."""
        super().__init__(flow, launch)
        self.float_controls = controls = FloatControls(flow)
        mover, stage = Mover(self.control_block), flow.interface.entry.stage
        fixed = mover.for_fixed_function()
        instruments: list[Instrument] = [Guards(self)]  # a moved value may make a loop endless or an index too large
        interpolation = Interpolation(self, fixed) if stage == "fragment" else None
        if interpolation:
            instruments.append(interpolation)
        instruments += [
            ImageReads(self, fixed, controls, interpolation),
            TexelWrites(self, fixed, controls),
            FloatOperations(self, mover, controls, moves_inner_sums=make_observer is not None),
            CooperativeMatrices(self, mover, controls),
            _ImitatedFeatures(self),
        ]
        if stage == "vertex":
            instruments.append(PositionSnapping(self, fixed))
        if make_observer:
            instruments.append(make_observer(self))
        else:  # so that a fragment or vertex shader needs no feature for stores
            self.emit.ctx.decorate(self.control_block.buffer.variable.id, Decoration.NonWritable)
        self.build(instruments)
        self.own_bounds = mover.own_bounds | fixed.own_bounds  # those of its operations that Vulkan does not bound
        self._one_device_id = mover.is_one_device.id
        self._binaries = {(launch.control_binding, False): self.binary}

    def specialise(self, control_binding: int, one_device: bool) -> bytes:
        """Return the copy's module with its control buffer at this binding.

        With `one_device`, it keeps the texels and the interpolated inputs that the device gives it.
        """
        if (control_binding, one_device) not in self._binaries:
            # The module is edited in place, as a copy of a large one takes a second. Each call sets both words.
            module, variable = self.emit.ctx.module, self.control_block.buffer.variable.id
            for annotation in module.annotations:
                if _is_decoration(annotation, Decoration.Binding) and annotation.operand_ids() == [variable]:
                    annotation.args[-1] = control_binding  # OpDecorate %variable Binding <binding>
            switch = next(each for each in module.declarations if each.id == self._one_device_id)
            switch.opcode = Op.SpecConstantTrue if one_device else Op.SpecConstantFalse
            self._binaries[control_binding, one_device] = write_module(module, big_endian=False)
        return self._binaries[control_binding, one_device]


class _ImitatedFeatures(Instrument):
    """The instrument that strips RelaxedPrecision, DenormFlushToZero and the capability for OpFmaKHR.

    The copy imitates these. A device's own would blur the moves, and the device that runs the copy may lack them.
    """

    def finish_module(self) -> None:
        module = self.emit.ctx.module
        module.annotations[:] = [
            each for each in module.annotations if not _is_decoration(each, Decoration.RelaxedPrecision)
        ]
        module.modes[:] = [each for each in module.modes if not _is_flushing_mode(each)]
        module.capabilities[:] = [each for each in module.capabilities if each.args[0] not in _IMITATED_CAPABILITIES]
        self.emit.ctx.remove_extension("SPV_KHR_fma")


def _is_flushing_mode(declaration: Instruction) -> bool:
    _function, mode, *_ = declaration.args
    return mode == ExecutionMode.DenormFlushToZero


def _is_decoration(annotation: Instruction, kind: int) -> bool:
    """Tell whether an annotation is an OpDecorate of this kind."""
    if annotation.opcode != Op.Decorate:
        return False
    _target, its_kind, *_ = annotation.args
    return its_kind == kind
