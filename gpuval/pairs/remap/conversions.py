"""Turns the numbers that one module declares into those that the other does.

Numbers of one width keep their bits. Floats or integers of another width keep their value, as far as it fits. Wide
numbers that one module packs into narrow integers keep their bytes.
"""

from collections.abc import Sequence

from gpuval.base.errors import InputError
from gpuval.pairs.remap.workbench import NoBridgeError
from gpuval.spirv.edit.emitter import Emitter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.types import Type


def convert_scalars(emit: Emitter, values: Sequence[Value], types: Sequence[Type]) -> list[Value]:
    """Emit the values as these types. Return fewer values than types if there are not enough."""
    source, target = values[0].type, types[0]
    if is_packed(source, len(values), target, len(types)):
        values = _repack(emit, values, target)
    return [_convert(emit, value, type_) for value, type_ in zip(values, types, strict=False)]


def is_packed(first: Type, first_count: int, second: Type, second_count: int) -> bool:
    """Tell whether two lists of scalars of different widths are meant to have the same bytes, not the same values."""
    if first.width == second.width or first.opcode == second.opcode == Op.TypeFloat:
        return False
    if first.opcode != second.opcode:
        return True
    return first.width * first_count == second.width * second_count


def _repack(emit: Emitter, values: Sequence[Value], target: Type) -> list[Value]:
    source = values[0].type
    ratio = max(source.width, target.width) // min(source.width, target.width)
    if ratio > 4:
        raise NoBridgeError(f"it packs numbers of {source.width} and {target.width} bits into each other")
    if source.width > target.width:
        vectors = (emit(Op.Bitcast, value, type=emit.vector(target, ratio)) for value in values)
        return [part for vector in vectors for part in emit.components(vector)]
    padded = [*values, *[emit.null(source)] * (-len(values) % ratio)]
    groups = (padded[first : first + ratio] for first in range(0, len(padded), ratio))
    return [emit(Op.Bitcast, emit.join(group), type=target) for group in groups]


def _convert(emit: Emitter, value: Value, target: Type) -> Value:
    source = value.type
    if source.width == target.width:
        return emit.bitcast(value, target)
    if source.opcode != target.opcode:
        raise NoBridgeError("it mixes floats and integers of different widths")
    if source.opcode == Op.TypeFloat:
        return emit.convert(Op.FConvert, value, target)
    if source.signed:
        return emit.convert(Op.SConvert, value, target)
    return emit.bitcast(emit.convert(Op.UConvert, value, emit.type(Op.TypeInt, target.width, 0)), target)


def convert_value(emit: Emitter, value: Value, target: Type, transpose: bool = False) -> Value:
    """Emit a scalar, vector or matrix as another. Components that it lacks are undefined."""
    if transpose:
        column = emit.element_of(value.type)
        turned = emit.type(Op.TypeMatrix, emit.vector(value.scalar, value.type.count), column.count)
        value = emit(Op.Transpose, value, type=turned)
    if value.type.id == target.id:
        return value
    if target.opcode == Op.TypeMatrix:
        part = emit.element_of(target)
        parts = [convert_value(emit, column, part) for column in emit.components(value)[: target.count]]
    else:
        part = emit.scalar_of(target)
        parts = convert_scalars(emit, emit.components(value), [part] * (target.count or 1))
    lacking = [make_undefined(emit, part) for _ in range(len(parts), target.count or 1)]
    return emit.construct(target, parts + lacking)


def make_undefined(emit: Emitter, type_: Type) -> Value:
    """Emit a value that the screening knows to be undefined, so that any use of it shows."""
    return emit.append(Op.Undef, type_)


def make_constants(emit: Emitter, name: str, numbers: Sequence[float], types: Sequence[Type]) -> list[Value]:
    """Return the numbers that the user gave for a new input as constants. One number fills all of it."""
    if len(numbers) not in (1, len(types)):
        raise InputError(f"remap: {name!r} takes one number or {len(types)}, not {len(numbers)}")
    constants, numbers = [], list(numbers) * (len(types) // len(numbers))
    for number, type_ in zip(numbers, types, strict=True):
        if type_.opcode == Op.TypeFloat:
            constants.append(emit.constant(type_, float(number)))
            continue
        lowest = -(2 ** (type_.width - 1)) if type_.signed else 0
        if not (lowest <= number < lowest + 2**type_.width and number == int(number)):
            raise InputError(f"remap: {name!r} is an integer of {type_.width} bits, which cannot hold {number}")
        constants.append(emit.constant(type_, int(number)))
    return constants
