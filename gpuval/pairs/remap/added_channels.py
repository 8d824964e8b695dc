"""Finds where a rewrite could read back what it stored in the channels or bits that a wider format adds.

The bridge runs it on the original's format, which rounds the values, and reads the channels that it lacks as 0, 0
and 1. So no run can show it.
"""

from collections.abc import Iterator, Sequence

from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.reflect.interface import Resource
from gpuval.spirv.reflect.places import resource_place

_DEFAULTS = (0, 0, 0, 1)  # what a read gives for the channels that a format lacks


def doubt_added_channels(flow: Flow, image: Resource, added: Sequence[int]) -> Iterator[str]:
    """Yield a doubt if the rewrite uses an added channel, and also stores something other than its default there."""
    reads, writes = (_list_accesses(flow, image, opcode) for opcode in (Op.ImageRead, Op.ImageWrite))
    for channel in added:
        read = next((each for each in reads if flow.components_used.get(each, 0) >> channel & 1), None)
        if read and any(_find_number(flow.ctx, each.args[2], channel) != _DEFAULTS[channel] for each in writes):
            yield (
                f"at {flow.where(read)}, the rewrite reads a channel of {image.name} that the original's format lacks,"
                " and it also writes that channel, which these runs cannot test"
            )
            return


def doubt_finer_channels(flow: Flow, image: Resource) -> Iterator[str]:
    """Yield a doubt if the rewrite reads an image that it also writes, as it would get back unrounded values."""
    reads, writes = (_list_accesses(flow, image, opcode) for opcode in (Op.ImageRead, Op.ImageWrite))
    if reads and writes:
        yield (
            f"at {flow.where(reads[0])}, the rewrite may read back from {image.name} what the original's format"
            " would round or clamp, which these runs cannot test"
        )


def _list_accesses(flow: Flow, image: Resource, opcode: int) -> list[Instruction]:
    accesses = (each for each in flow.code if each.opcode == opcode)
    return [each for each in accesses if resource_place(image) in flow.places_of(each.args[0])]


def _find_number(ctx: Context, value: int, component: int) -> float | None:
    """Return one component of a scalar or vector, or None unless it is put together from a constant."""
    while not (constant := ctx.constants.get(value)):
        made = ctx.definition(value)
        if made.opcode == Op.CompositeInsert:
            part, whole, index = made.args
            value, component = (part, 0) if index == component else (whole, component)
            continue
        if made.opcode == Op.CompositeConstruct:
            sources = _list_components(ctx, made.args)
        elif made.opcode == Op.VectorShuffle:
            offered = _list_components(ctx, made.args[:2])
            sources = [offered[pick] if pick < len(offered) else None for pick in made.args[2:]]
        else:
            return None
        source = sources[component] if component < len(sources) else None
        if not source:
            return None
        value, component = source
    numbers = [each.value for each in constant.components or (constant,)]
    return numbers[component] if component < len(numbers) else None


def _list_components(ctx: Context, values: Sequence[int]) -> list[tuple[int, int] | None]:
    return [(value, component) for value in values for component in range(ctx.type_of(value).count or 1)]
