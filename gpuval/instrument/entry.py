"""The instrumented copies of one entry point, in the original and in the rewrite."""

from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from gpuval.base.errors import UnsupportedError
from gpuval.instrument.arithmetic import CHOOSING
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.launch import Launch
from gpuval.instrument.probes import BINARY_WRAPPING, REMAINDERS, sides_of
from gpuval.instrument.tracer import Tracer
from gpuval.instrument.undefined_values import computes_with
from gpuval.spirv.analysis.dependence import Source
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import Type
from gpuval.spirv.tools.validation import validate

if TYPE_CHECKING:
    from gpuval.instrument.rounding.copy import RoundingCopy

# A rewrite of these can be wrong only at the ends of the integers. `-a / -b` is `a / b` for all but the least int.
_WRAPPING = (*BINARY_WRAPPING, *REMAINDERS, Op.SNegate, Op.UConvert, Op.SConvert, Op.ShiftLeftLogical)
_AIMED_FUNCTIONS = {(GLSL, number) for number in (*CHOOSING, Glsl.FMin, Glsl.FMax, Glsl.FClamp, Glsl.SAbs)}
Copy = TypeVar("Copy", bound=InstrumentedCopy)


@dataclass(frozen=True)
class EntryVersion:
    """An entry point in one of the two modules, with what to look for in it."""

    flow: Flow
    # For each site, the origins of some instructions. The site counts as reached when any of them runs.
    anchors: Sequence[Sequence[int]] = ()
    # The rewritten compares, whose outcomes a Tracer records: the epsilon of each, by its origin.
    watched: Mapping[int, float] = field(default_factory=dict)
    # Where blocks stand in for the sites as anchors: the origins of the instructions that changed.
    rewritten: Set[int] = frozenset()
    _tracers: dict[Hashable, Tracer] = field(default_factory=dict, init=False, compare=False)
    _rounding: "dict[Hashable, RoundingCopy]" = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def changed(self) -> list[Instruction]:
        """The instructions that belong to a site."""
        origins = {origin for site in self.anchors for origin in site}
        return [each for each in self.flow.code if each.origin in origins]

    @property
    def changed_sources(self) -> set[Source]:
        """The inputs that changed code computes with."""
        return self.flow.graph.source_set(id for each in self.changed for id in each.operand_ids())

    @cached_property
    def integer_sites(self) -> bool:
        """Whether changed code may compute with integers or indices. Where blocks stand in for sites, it may."""
        return any(map(self._is_integer_arithmetic, self.changed)) or bool(self.anchors and not self.changed)

    def _find_operand_scalar(self, instruction: Instruction) -> Type:
        """Return the scalar type of an instruction's first operand."""
        ctx = self.flow.ctx
        return ctx.types.scalar(ctx.type_of(sides_of(instruction)[0]).id)

    def _is_integer_arithmetic(self, instruction: Instruction) -> bool:
        computes = OP_CLASSES[instruction.opcode] in ("Arithmetic", "Bit", "Conversion")
        return computes and self._find_operand_scalar(instruction).opcode == Op.TypeInt

    @cached_property
    def _worth_aiming_at(self) -> list[Instruction]:
        """The changed code whose operands steering should push to extremes.

        That is all that can wrap, compares of integers, and min, max and clamp. Where blocks stand in for the sites,
        only what computes with integers is taken, as steering already tries each outcome of the rest.
        """
        at_sites = set(self.changed)
        changed = (each for each in self.flow.code if each in at_sites or each.origin in self.rewritten)
        found = []
        for instruction in filter(self._has_extremes, changed):
            scalar = self._find_operand_scalar(instruction)
            if computes_with(self.flow.ctx, scalar) and (instruction in at_sites or scalar.opcode == Op.TypeInt):
                found.append(instruction)
        return found

    def _has_extremes(self, instruction: Instruction) -> bool:
        if instruction.opcode in COMPARES:
            return not COMPARES[instruction.opcode].floating
        return instruction.opcode in _WRAPPING or self.flow.ctx.extended(instruction) in _AIMED_FUNCTIONS

    def tracer(self, launch: Launch, steering: bool) -> Tracer:
        """Return a Tracer for this launch, built only if none that serves it has been."""
        if (key := (steering, Tracer.built_in(launch))) not in self._tracers:
            aimed_at = self._worth_aiming_at if steering else []
            self._tracers[key] = validated(Tracer(self.flow, launch, self.watched, steering, aimed_at=aimed_at))
        return self._tracers[key].on(launch)

    def rounding_copy(self, launch: Launch) -> "RoundingCopy":
        """Return the copy that finds what Vulkan allows, built only if none that serves this launch has been."""
        from gpuval.instrument.rounding.copy import RoundingCopy  # a run with no difference starts sooner without

        if (key := Tracer.built_in(launch)) not in self._rounding:
            self._rounding[key] = validated(RoundingCopy(self.flow, launch))
        return self._rounding[key]


class InstrumentedEntry:
    """The Tracers of an original and its rewrite. Each is built when it is first needed, as it costs a compile."""

    def __init__(
        self, original: EntryVersion, rewrite: EntryVersion | None, launches: tuple[Launch, Launch], steering: bool
    ) -> None:
        self.original, self.rewrite, self._launches, self.steering = original, rewrite, launches, steering
        self.of_stages: dict[tuple[bytes, ...], Tracer] = {}  # of versions between the two

    @cached_property
    def tracer(self) -> Tracer:
        return self.original.tracer(self._launches[0], self.steering)

    @cached_property
    def rewrite_tracer(self) -> Tracer:
        assert self.rewrite
        return self.rewrite.tracer(self._launches[1], self.steering)


def validated(copy: Copy) -> Copy:
    """Return a copy, or raise UnsupportedError if it is not valid. Drivers run such a module silently, or crash."""
    if complaint := validate(copy.binary, like=copy.flow.ctx.module):
        raise UnsupportedError(f"gpuval cannot instrument this module ({complaint})")
    return copy
