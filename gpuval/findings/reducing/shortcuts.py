"""Sends a value straight to the outputs, so that all the code between the two is dead.

A *tap* leaves the value where it is computed. A *lift* copies the few instructions that compute it to where the output
is written, with constants for their operands, and so escapes the loops, branches and calls around it too.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

from gpuval.base.errors import UnsupportedError
from gpuval.compare.arrays import Array
from gpuval.findings.reducing.cuts import index_by_origin
from gpuval.findings.reducing.draft import open_module
from gpuval.findings.reducing.values import declare_constant
from gpuval.spirv.analysis.flow import ENDS_INVOCATION
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.emitter import Emitter
from gpuval.spirv.edit.stage_variables import emitting_before
from gpuval.spirv.edit.values import Value
from gpuval.spirv.effects import base_pointer, is_removable
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.binary import write_module
from gpuval.spirv.ir.indexes import DECORATE_OPS
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import SCALAR_TYPES, Type
from gpuval.spirv.memory import operand_position

_MAX_LIFTED = 64  # instructions


def is_scalar_or_vector(ctx: Context, type_id: int) -> bool:
    return bool(type_id) and ctx.types[type_id].opcode in (*SCALAR_TYPES, Op.TypeVector)


def can_be_fed(ctx: Context, sink: Instruction) -> bool:
    """Tell whether a sink takes a scalar or a vector of numbers."""
    place = operand_position(sink, "value") if not ctx.extended(sink) else None
    return place is not None and is_scalar_or_vector(ctx, ctx.type_of(sink.args[place]).id)


def _can_be_moved(ctx: Context, instruction: Instruction) -> bool:
    """Tell whether an instruction computes its result from its operands, or from memory outside the invocation."""
    if instruction.opcode == Op.Load:
        variable = base_pointer(ctx, instruction.args[0])
        is_own = ctx.types[variable.type].storage in (StorageClass.Function, StorageClass.Private)
        return not is_own and is_removable(ctx, instruction)
    return instruction.opcode != Op.Phi and is_removable(ctx, instruction)


def plan_lift(
    ctx: Context, root: Instruction, depth: int, can_freeze: Callable[[Instruction], bool]
) -> tuple[list[Instruction], set[int]] | None:
    """Return the instructions to lift, each after its operands, and the ids of the operands to freeze.

    An operand is frozen if it is more than `depth` steps from the root, or cannot be moved. Return None if one that
    cannot be frozen cannot be moved either, or if there are too many.
    """
    lifted: dict[Instruction, None] = {}
    frozen: set[int] = set()

    def visit(instruction: Instruction, steps: int) -> bool:
        if instruction in lifted or instruction.id in frozen or not ctx.function_of(instruction):
            return True
        can_move = _can_be_moved(ctx, instruction)
        if steps and can_freeze(instruction) and (steps > depth or not can_move):
            frozen.add(instruction.id)
            return True
        if not can_move or steps + len(lifted) > _MAX_LIFTED:
            return False
        operands_are_there = all(visit(ctx.definition(id), steps + 1) for id in instruction.operand_ids())
        lifted[instruction] = None
        return operands_are_there

    return (list(lifted), frozen) if visit(root, 0) else None


def lift(binary: bytes, origins: Sequence[int], values: Mapping[int, Array], sinks: Collection[int]) -> bytes:
    """Give some sinks the result of the last of these instructions. `values` are their frozen operands, by id."""
    ctx = open_module(binary)
    by_origin = index_by_origin(ctx)
    constants = {id: declare_constant(ctx, ctx.type_of(id).id, value) for id, value in values.items()}

    def copy_instructions(emit: Emitter) -> Value:
        new_ids = dict(constants)
        for old in (by_origin[origin] for origin in origins):
            args = old.translate_args(lambda id: new_ids.get(id, id))
            copy = emit.append(old.opcode, ctx.types[old.type], *args, ids=old.id_positions)
            new_ids[old.id] = copy.id
            for decoration, _ in list(ctx.decorations.of(old.id)):
                if decoration.opcode in DECORATE_OPS:
                    ctx.decorate(copy.id, *decoration.args[1:])
        return copy

    for origin in sinks:
        _feed(ctx, by_origin[origin], copy_instructions)
    _avoid_discards(ctx)
    return write_module(ctx.module)


def tap(binary: bytes, origin: int, sinks: Collection[int]) -> bytes:
    """Give some sinks the last result of an instruction, or zeros where it has not run."""
    ctx = open_module(binary)
    by_origin = index_by_origin(ctx)
    source, emit = by_origin[origin], Emitter(ctx)
    type_ = ctx.types[source.type]
    variable = emit.global_variable(StorageClass.Private, type_, emit.null(type_))
    for entry in ctx.entry_points():
        ctx.update(entry, entry.opcode, *entry.args, *emit.list_interface([variable]))
    block = ctx.block_of(source)
    assert block
    following = next(each for each in block.body[block.body.index(source) + 1 :] if each.opcode != Op.Phi)
    ctx.insert(ctx.make(Op.Store, 0, variable.id, source.id), block, following)
    for sink in sinks:
        _feed(ctx, by_origin[sink], lambda emit: emit.load(emit.value(variable.id)))
    _avoid_discards(ctx)
    return write_module(ctx.module)


def _avoid_discards(ctx: Context) -> None:
    """Let no branch go to a discard, which would hide the value and keep the code of its condition alive."""
    blocks = [block for function in ctx.module.functions for block in function.blocks]
    discarding = {block.id for block in blocks if any(each.opcode in ENDS_INVOCATION for each in block.body)}
    for branch in (block.terminator for block in blocks if block.terminator.opcode == Op.BranchConditional):
        condition, if_true, if_false, *weights = branch.args
        if (if_true in discarding) != (if_false in discarding):
            avoiding = ctx.constants.id_of(ctx.type_of(condition).id, if_false in discarding)
            ctx.update(branch, branch.opcode, avoiding, if_true, if_false, *weights)


def _feed(ctx: Context, sink: Instruction, make_value: Callable[[Emitter], Value]) -> None:
    """Emit a value just before a sink, and have the sink store that."""
    place = operand_position(sink, "value")
    assert place is not None
    with emitting_before(ctx, sink) as emit:
        fitted = _fit(emit, make_value(emit), ctx.type_of(sink.args[place]))
    ctx.update(sink, sink.opcode, *sink.args[:place], fitted.id, *sink.args[place + 1 :])


def _fit(emit: Emitter, value: Value, wanted: Type) -> Value:
    """Convert a scalar or a vector to another such type, so that a change in any component is likely to show."""
    value = _convert(emit, value, emit.scalar_of(wanted))
    has, needs = value.type.count or 1, wanted.count or 1
    if has == needs:
        return value
    if has == 1:
        return emit.splat(value, wanted)
    if has < needs:
        return emit.append(Op.VectorShuffle, wanted, value.id, value.id, *(at % has for at in range(needs)), ids=(0, 1))
    parts = emit.components(value)
    for extra in parts[needs:]:
        parts[0] = parts[0] + extra + parts[0]  # a plain sum would hide two components that changed places
    return emit.join(parts[:needs])


def _convert(emit: Emitter, value: Value, wanted: Type) -> Value:
    scalar = emit.scalar_of(value.type)
    if wanted.opcode == Op.TypeBool:
        raise UnsupportedError("no output holds a bool")
    if scalar.opcode == Op.TypeBool:
        shape = emit.like(wanted, value.type)
        return emit.select(value, emit.constant(shape, 1), emit.constant(shape, 0))
    if wanted.opcode == Op.TypeFloat:
        from_integer = Op.ConvertSToF if scalar.signed else Op.ConvertUToF
        return emit.convert(Op.FConvert if scalar.opcode == Op.TypeFloat else from_integer, value, wanted)
    if scalar.width == wanted.width:
        return emit.bitcast(value, wanted)
    return emit.convert(Op.ConvertFToS if scalar.opcode == Op.TypeFloat else Op.SConvert, value, wanted)
