"""Counts how often an epsilon flips each compare on ordinary inputs.

The input in which a flip was first seen proves nothing: gpuval may have steered it inside the epsilon. So the inputs
that the compare's operand comes from are drawn again, many times, with ordinary values. All other inputs stay as they
are, so that the compare is still reached. What the user fixed stays too, and a range of theirs is drawn from again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice

import numpy as np

from gpuval.engine.scenario import Scenario
from gpuval.harness.inputs.values import Dice, InputGenerator, Style
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.pins import fit
from gpuval.instrument.definedness import DefinednessCheck
from gpuval.instrument.launch import Inputs
from gpuval.instrument.trace import Trace
from gpuval.instrument.tracer import Controls
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.module import Instruction

MAX_ORDINARY_SHARE = 0.01  # of executions that an epsilon may flip
_ORDINARY_STYLES = (Style("unit", "any"), Style("signed", "any"), Style("mixed", "any"))
_BUDGET = 256  # for all draws of one count, in runs of a small shader
_STYLE_SEED, _DICE_SEED = 1, 2  # fixed, so that a count repeats
_FEWEST_DRAWS, _MOST_DRAWS = 4, 128
_MAX_KEPT_BYTES = 64 << 20  # of the inputs on which one compare flipped


@dataclass(eq=False)
class FlipCount:
    """How one compare fared on the inputs that were drawn."""

    compare: Instruction
    from_user: bool  # its operand comes from values that the user gave, at least in part
    draws: int = 0
    draws_with_flips: int = 0
    invocations: int = 0
    invocations_with_flips: int = 0
    executions: int = 0
    flips: int = 0
    inputs: list[Inputs] = field(default_factory=list)  # on which it flipped

    def add(self, trace: Trace, inputs: Inputs) -> None:
        watch = trace.tracer.probes.watches[self.compare]
        assert watch.flips is not None  # only a compare that has flipped is counted
        flips = int(trace.records[:, watch.flips].sum())
        self.draws += 1
        self.invocations += trace.tracer.launch.lanes
        self.invocations_with_flips += int(np.count_nonzero(trace.records[:, watch.flips]))
        self.executions += int(trace.records[:, watch.executions].sum())
        self.flips += flips
        if flips:
            self.draws_with_flips += 1
            if len(self.inputs) * sum(map(len, inputs.values())) < _MAX_KEPT_BYTES:
                self.inputs.append(inputs)

    @property
    def flips_users_values(self) -> bool:
        """Tell whether the user's own values flip it, whatever the other inputs are."""
        return self.from_user and 0 < self.draws == self.draws_with_flips

    @property
    def flips_in_most_invocations(self) -> bool:
        return 2 * self.invocations_with_flips > self.invocations

    @property
    def flips_ordinary_values(self) -> bool:
        """Tell whether it flips more often than chance would put an ordinary value inside the epsilon."""
        if self.draws_with_flips < min(2, self.draws):  # one unlucky uniform flips every invocation of its draw
            return False
        if self.flips_in_most_invocations:  # as in a helper function that serves many harmless calls too
            return True
        # A compare that few invocations reach may be guarded by a test for small values, so it takes more to accuse.
        mostly_flips = 2 * self.flips > self.executions
        return mostly_flips or self.flips > MAX_ORDINARY_SHARE * max(self.executions, self.invocations)


def count_flips(
    scenario: Scenario, check: DefinednessCheck, first: Trace, compares: Sequence[Instruction]
) -> list[FlipCount]:
    """Count the flips of these compares. `first` is the trace of the scenario's own input, by the copy of `check`."""
    builder, flow = scenario.workload.builder, first.tracer.flow
    if not builder:  # all of a script's values are the user's
        counts = [FlipCount(compare, from_user=True) for compare in compares]
        for count in counts:
            count.add(first, scenario.inputs)
        return counts
    given = [member for member, _ in builder.pinned if member.field.name not in builder.pins.ranges]
    counts = [FlipCount(compare, bool(_find_feeding(flow, [compare], given))) for compare in compares]
    draws = min(max(int(_BUDGET / first.cost), _FEWEST_DRAWS), _MOST_DRAWS)
    for inputs in islice(_draw_inputs(builder, flow, compares, scenario.inputs), draws):
        ((trace, _),) = check.runs(inputs, [Controls()])
        if not trace.tripped:
            for count in counts:
                count.add(trace, inputs)
    return counts


def _find_feeding(flow: Flow, users: Sequence[Instruction], among: Sequence[InputField]) -> list[InputField]:
    """Return those of some inputs that the operands of these instructions come from."""
    sources = flow.graph.source_set(operand for user in users for operand in user.operand_ids())
    return [member for member in among if any(map(member.is_part_of, sources))]


def _draw_inputs(builder: JobBuilder, flow: Flow, compares: Sequence[Instruction], start: Inputs) -> Iterator[Inputs]:
    """Yield `start` with ever new values behind the compares. If there is nothing to draw, yield it once as it is."""
    # Three kinds of input are drawn: free ones, those with a range of the user's, and integers that hold floats.
    # Specialisation constants stay, as each new value would cost a compile.
    ranges = builder.pins.ranges
    free = [member for member in _find_feeding(flow, compares, builder.free) if member.role != "spec"]
    ranged = _find_feeding(flow, compares, [member for member, _ in builder.pinned if member.field.name in ranges])
    ranged = [member for member in ranged if _holds_floats(member) and member.role != "spec"]
    packed = _find_packed_floats(flow, compares, [member for member in free if not _holds_floats(member)])
    # Beside floats, integers are mostly indices and extents, which must keep the values that fit together.
    if ranged or packed or any(map(_holds_floats, free)):
        free = list(filter(_holds_floats, free))
    if not (free or ranged or packed):
        yield start
        return
    generator, dice = InputGenerator(builder, seed=_STYLE_SEED, finite=True, epsilon=0), Dice(_DICE_SEED)
    for style in cycle(_ORDINARY_STYLES):
        inputs = generator.make(style, keep=start, change=free)
        for member in ranged:
            low, high = ranges[member.field.name]
            values = np.asarray(low + dice.unit(member.field.shape) * (high - low))
            inputs = member.set(inputs, fit(member.field.name, values, member))
        for member, float_bytes in packed.items():
            floats_per_word = member.field.itemsize // float_bytes
            floats = dice.unit((*member.field.shape, floats_per_word)) * 2 - 1  # from -1 to 1
            inputs = member.set(inputs, floats.astype(f"f{float_bytes}").view(member.field.dtype)[..., 0])
        yield inputs


def _find_packed_floats(
    flow: Flow, compares: Sequence[Instruction], integers: Sequence[InputField]
) -> dict[InputField, int]:
    """Return those integer inputs whose bits the shader takes for floats, each with the size of such a float.

    An ordinary small integer would be a denormal there, as in the words of a ByteAddressBuffer.
    """
    packed: dict[InputField, int] = {}
    behind = flow.behind(compares, by_control=False) if integers else set()
    for instruction in flow.code:
        if instruction in behind and (float_bytes := _measure_unpacked_float(flow, instruction)):
            feeding = _find_feeding(flow, [instruction], integers)
            # Beside an array, a single integer is more likely the index into it.
            for member in [each for each in feeding if each.in_array] or feeding:
                if member.field.itemsize >= float_bytes:
                    packed[member] = min(float_bytes, packed.get(member, float_bytes))
    return packed


def _measure_unpacked_float(flow: Flow, instruction: Instruction) -> int:
    """Return the size in bytes of the floats that an instruction makes from bits, or 0 if it does no such thing."""
    if flow.ctx.extended(instruction) == (GLSL, Glsl.UnpackHalf2x16):
        return 2
    if instruction.opcode != Op.Bitcast:
        return 0
    made = flow.ctx.types.scalar(instruction.type)
    return made.width // 8 if made.opcode == Op.TypeFloat and made.width >= 16 else 0


def _holds_floats(member: InputField) -> bool:
    """Tell whether the shader reads an input as floats, as it does a normalised or packed image."""
    return member.is_float or member.block.format.endswith(("NORM", "SRGB", "UFLOAT_PACK32"))
