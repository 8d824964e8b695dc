"""Follows a NaN back from the instruction that is undefined for it, such as a clamp, to the one that made it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gpuval.base.errors import GpuvalError
from gpuval.commands.audit.setups import TrialSetup
from gpuval.commands.audit.trial import AuditTrial
from gpuval.compare.arrays import Array
from gpuval.instrument.departure.history import Execution, list_value_operands
from gpuval.instrument.departure.search import LOG_DEPTHS
from gpuval.instrument.departure.sides import ComparedSide
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction

# The instructions that are undefined for a NaN, by their mnemonic, each in the words of a message.
_MEET_NAN = {
    "FClamp": "a clamp",
    "FMin": "a min",
    "FMax": "a max",
    "FSign": "a sign",
    "FrexpStruct": "a frexp",
    **dict.fromkeys(("OpConvertFToU", "OpConvertFToS"), "a conversion to an integer"),
    **dict.fromkeys(("PackUnorm4x8", "PackSnorm4x8", "PackUnorm2x16", "PackSnorm2x16"), "a packing"),
}
_OF_INFINITY = {
    **dict.fromkeys(("OpFSub", "OpFAdd"), "infinity less infinity"),
    **dict.fromkeys(("OpFMul", "OpVectorTimesScalar"), "zero times infinity"),
    "OpFDiv": "infinity over infinity",
}
_COMPUTING = ("Arithmetic", "Conversion", "Derivative", "Extension")


class NanOrigin(NamedTuple):
    """The instruction at which a NaN first appears, and what to tell the shader's author."""

    at: Instruction
    text: str
    fix: str


class NanTracer:
    """Logs single invocations of a shader as it is, with no stand-ins. It keeps the copy of each dispatch or draw."""

    def __init__(self) -> None:
        self._sides: dict[TrialSetup, ComparedSide] = {}

    def find_origin(self, trial: AuditTrial, meets: Instruction, lane: int) -> NanOrigin | None:
        """Return where the NaN comes from that an instruction meets in one lane, or None if it meets none there."""
        flow, setup = trial.flow, trial.setup
        if flow.ctx.mnemonic(meets) not in _MEET_NAN:
            return None
        side = self._sides.setdefault(setup, ComparedSide(flow, setup.launch, setup.runner.run_jobs))
        with suppress(GpuvalError):
            history, _outputs = side.log_values(trial.inputs, lane, LOG_DEPTHS[-1], probes=None)
            executions = history.describe_all()
            if origin := _walk_back(flow, executions, meets):
                return _describe(flow, executions[origin], origin, meets)
        return None


def _has_nan(*values: Array | None) -> bool:
    return any(value is not None and value.dtype.kind == "f" and np.isnan(value).any() for value in values)


def _walk_back(flow: Flow, executions: Mapping[Execution, Instruction], meets: Instruction) -> Execution | None:
    """Return the run of an instruction that made or loaded the first NaN which `meets` took."""
    with_nan = [each for each in executions if _has_nan(*each.operands, each.result)]
    first = next((each for each in with_nan if executions[each] is meets and _has_nan(*each.operands)), None)
    if not first:
        return None
    origin, feeding = first, _find_feeders(flow, meets, first)
    for earlier in reversed(with_nan[: with_nan.index(first)]):
        if executions[earlier] in feeding and _has_nan(earlier.result):
            origin, feeding = earlier, _find_feeders(flow, executions[earlier], earlier)
    return None if origin is first else origin


def _find_feeders(flow: Flow, instruction: Instruction, execution: Execution) -> set[Instruction]:
    """Return the instructions from which this run of an instruction may have had its NaN. It has none if it made it."""
    if OP_CLASSES[instruction.opcode] not in _COMPUTING:  # it hands on a value, perhaps through memory or a call
        return flow.behind([instruction], by_control=False)
    operands = zip(list_value_operands(instruction), execution.operands, strict=True)
    return {flow.ctx.definition(id) for id, value in operands if _has_nan(value)}


def _describe(flow: Flow, instruction: Instruction, execution: Execution, meets: Instruction) -> NanOrigin:
    reaches = f"which reaches {_MEET_NAN[flow.ctx.mnemonic(meets)]} at {flow.where(meets)}"
    if OP_CLASSES[instruction.opcode] not in _COMPUTING:
        return NanOrigin(instruction, f"a NaN is read, {reaches}", "keep NaN out of the input, or test it with isnan")
    if any(each is not None and np.isinf(each).any() for each in execution.operands):
        how = _OF_INFINITY.get(execution.name, f"{execution.name} of infinity")
        return NanOrigin(instruction, f"{how} makes NaN, {reaches}", "keep its operands from overflowing")
    return NanOrigin(instruction, f"{execution.name} makes NaN, {reaches}", "keep its operands within its domain")
