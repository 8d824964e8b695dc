"""The two copies that log values: one that changes none, and one that moves them as the rounding copy does."""

from collections.abc import Collection
from functools import cached_property

from gpuval.instrument.departure.log import ValueLog
from gpuval.instrument.departure.slots import LogSlots
from gpuval.instrument.launch import Launch
from gpuval.instrument.rounding.copy import RoundingCopy
from gpuval.instrument.untraced import Renamed, UntracedCopy
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Instruction


class _WithLog(UntracedCopy):
    """What both add at the ends of each block."""

    _slots: LogSlots
    _probes: Collection[int] | None = None

    @cached_property
    def _log(self) -> ValueLog:
        return ValueLog(self._emit, self._slots, self._probes)

    def _begin_block(self, block: Block) -> None:
        self._log.begin_block(block)

    def _end_block(self, block: Block, renamed: Renamed) -> None:
        self._log.end_block(block, renamed)

    def _instrument_all(self) -> None:
        """Unset values become zeros first: two drivers would differ in them, though no defined output does."""
        ctx, module = self._emit.ctx, self._emit.ctx.module
        for i in (i for function in module.functions for block in function.blocks for i in block.body):
            if i.opcode == Op.Variable and not i.args[1:] and self._slots.form(held := ctx.types[i.type].element):
                i.args.append(ctx.constants.null(held))
            elif i.opcode == Op.Undef and self._slots.form(i.type):
                i.opcode, i.args = Op.CopyObject, [ctx.constants.null(i.type)]
        for i in module.declarations:
            if i.opcode == Op.Undef and self._slots.form(i.type):
                i.opcode = Op.ConstantNull
        super()._instrument_all()


class LoggingCopy(_WithLog):
    """It has no guards, so that as little as possible changes. The shader must be defined on its input."""

    def __init__(self, slots: LogSlots, launch: Launch, probes: Collection[int] | None = None) -> None:
        """`probes` are the origins of the instructions to log, if not all."""
        self._slots, self._probes = slots, probes
        super().__init__(slots.flow, launch, guarded=False)
        self._instrument_all()
        self._log.finish(self._wrapper.control, self._begin_entry)
        self._wrapper.call(slots.flow.interface.entry.function)
        self.binary = self._wrapper.finish()

    def _instruction(self, original: Instruction, copy: Instruction, block: Block, renamed: Renamed) -> None:
        if copy.opcode == Op.LoopMerge:  # unrolled with its probes, a long loop would take minutes to compile
            copy.args[2:] = [0]
        self._emit.code.append(copy)
        self._log.after(original, copy, renamed)

    def control_bytes(self, launch: Launch) -> bytes:
        return self._packed(launch, ())


class LoggedRounding(_WithLog, RoundingCopy):
    """Its logs show what Vulkan allows for each value."""

    _moves_all = True

    def __init__(self, slots: LogSlots, launch: Launch) -> None:
        self._slots = slots
        RoundingCopy.__init__(self, slots.flow, launch)

    def _instruction(self, original: Instruction, copy: Instruction, block: Block, renamed: Renamed) -> None:
        super()._instruction(original, copy, block, renamed)
        self._log.after(original, copy, renamed)

    def _begin_run(self, asked: list[int]) -> None:
        self._log.finish(self._wrapper.control, lambda own: self._begin_entry(asked + own))
