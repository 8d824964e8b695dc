"""Makes the code of a rewrite use the original's image, where it declares a row of a 2D image or a wider format."""

from collections.abc import Mapping

from gpuval.harness.resources.formats import declared_format, texel
from gpuval.pairs.remap.workbench import NoBridgeError, Workbench
from gpuval.spirv.edit.emitter import Emitter
from gpuval.spirv.edit.loose_uniforms import uses_in_code
from gpuval.spirv.edit.stage_variables import (
    emitting_before,
    retype,
)
from gpuval.spirv.edit.values import Value
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Dim, ImageFormat, ImageOperands, Op
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import ImageType
from gpuval.spirv.memory import find_image_operands

_HANDS_ON = (*CHAIN_OPS, Op.Load, Op.CopyObject, Op.SampledImage, Op.Image)  # each gives its first operand's image
_TAKES_NO_COORDINATE = (Op.ImageQueryLevels, Op.ImageQuerySamples)
_GIVES_SIZE = (Op.ImageQuerySize, Op.ImageQuerySizeLod)
_DIM, _FORMAT = 1, 6  # among the operands of OpTypeImage
_OUTSIDE = 1 << 30  # a column that no image has
_PACKED_CHANNELS = {
    ImageFormat.R11fG11fB10f: ("<f2", 3),
    ImageFormat.Rgb10A2: ("<u2", 4),
    ImageFormat.Rgb10a2ui: ("<u2", 4),
}


def can_bridge_image(old: ImageType, new: ImageType) -> bool:
    """Tell whether the rewrite's image can hold all that the original's does."""
    fits_dim = old.dim == new.dim or (old.dim, new.dim) == (Dim._1D, Dim._2D)
    return fits_dim and (old.arrayed, old.multisampled) == (new.arrayed, new.multisampled) and _is_wider(old, new)


def count_channels(image: ImageType) -> int:
    return _describe_texel(image)[1]


def has_finer_channels(old: ImageType, new: ImageType) -> bool:
    """Tell whether the rewrite's format keeps values that the original's rounds or clamps."""
    return old.format != new.format and (
        old.format in _PACKED_CHANNELS or _describe_texel(old)[0] != _describe_texel(new)[0]
    )


def _describe_texel(image: ImageType) -> tuple[str, int]:
    """Return a dtype that holds each channel, and their number."""
    declared = declared_format(image.format)
    return _PACKED_CHANNELS.get(image.format) or (texel(declared) if declared else ("<f4", 4))


def _is_wider(old: ImageType, new: ImageType) -> bool:
    before, after = declared_format(old.format), declared_format(new.format)
    if not after or before == after:
        return True
    if new.format in _PACKED_CHANNELS:
        return False
    old_type, old_channels = _describe_texel(old)
    new_type, new_channels = texel(after)
    old_bytes, new_bytes = int(old_type[2:]), int(new_type[2:])
    # A float holds the steps of a normalised number that has fewer bits.
    holds_values = (
        new_bytes >= old_bytes if new_type[1] == old_type[1] else new_type[1] == "f" and new_bytes > old_bytes
    )
    return new_channels >= old_channels and (holds_values or (not before and new_bytes == 4))


class ImageBridge:
    """Gives some images of the rewrite the dimensions and formats of the original's."""

    def __init__(self, bench: Workbench, wanted: Mapping[int, ImageType]) -> None:
        """`wanted` has the original's type of image for each variable that is to change."""
        self._bench, self._ctx = bench, bench.new
        self._handles = dict(wanted)  # all that stands for such an image, by id
        self._users: list[tuple[Instruction, ImageType]] = []
        self._calls: list[Instruction] = []

    def build(self) -> None:
        bench, ctx = self._bench, self._ctx
        bench.take_capabilities()
        self._follow_handles()
        rows = [user for user, image in self._users if self._get_image(user.args[0])[_DIM] != image.dim]
        for id, image in self._handles.items():
            retype(ctx, ctx.definition(id), self._convert_type(ctx.definition(id).type, image))
        for function in map(ctx.function, {call.args[0] for call in self._calls}):
            head, types = function.head[0], [each.type for each in function.parameters]
            ctx.update(head, head.opcode, head.args[0], ctx.types.get(Op.TypeFunction, head.type, *types))
        for user in rows:
            self._drop_second_axis(user)
        bench.is_edited = True

    def _follow_handles(self) -> None:
        ctx, pending = self._ctx, list(self._handles)
        for id in pending:
            for user in dict.fromkeys(uses_in_code(ctx, id)):
                onward = [user.id] if user.opcode in _HANDS_ON else []
                if user.opcode == Op.FunctionCall:
                    self._calls.append(user)
                    parameters = ctx.function(user.args[0]).parameters
                    onward = [each.id for each, value in zip(parameters, user.args[1:], strict=True) if value == id]
                elif not onward and user.name.startswith("OpImage") and "Gather" not in user.name:
                    self._users.append((user, self._handles[id]))
                elif not onward:
                    raise NoBridgeError(f"it uses {user.name} on an image of another type")
                pending += (each for each in onward if each not in self._handles)
                self._handles |= {each: self._handles.get(each, self._handles[id]) for each in onward}
        for function in map(ctx.function, {call.args[0] for call in self._calls}):
            for call in (each for each in uses_in_code(ctx, function.id) if each.opcode == Op.FunctionCall):
                passed = zip(function.parameters, call.args[1:], strict=True)
                if any(self._handles.get(each.id) != self._handles.get(value) for each, value in passed):
                    raise NoBridgeError(f"{ctx.function_name(function.id)} takes images that are matched differently")

    def _get_image(self, handle: int) -> tuple[int, ...]:
        """Return the operands of the OpTypeImage behind a handle."""
        type_ = self._ctx.type_of(handle)
        while type_.opcode != Op.TypeImage:
            type_ = self._ctx.types[type_.element]
        return type_.args

    def _convert_type(self, type_id: int, image: ImageType) -> int:
        types = self._ctx.types
        type_ = types[type_id]
        operands = list(type_.args)
        if type_.opcode == Op.TypeImage:
            operands[_DIM], operands[_FORMAT] = image.dim, image.format
        else:
            operands[type_.opcode == Op.TypePointer] = self._convert_type(type_.element, image)
        return types.get(type_.opcode, *operands)

    def _drop_second_axis(self, user: Instruction) -> None:
        """Make an instruction on an image of one row do the same on a 1D image."""
        ctx, operands = self._ctx, list(user.args)
        if user.opcode in _TAKES_NO_COORDINATE:
            return
        opcode = user.opcode
        with emitting_before(ctx, user) as emit:
            if opcode in _GIVES_SIZE:
                opcode, operands = Op.CopyObject, [self._query_size(emit, user).id]
            else:
                self._narrow_operands(emit, user, operands)
        ctx.update(user, opcode, *operands)

    def _query_size(self, emit: Emitter, query: Instruction) -> Value:
        result = emit.type_by_id(query.type)
        scalar = emit.scalar_of(result)
        width, *layers = emit.components(emit.append(query.opcode, emit.vector(scalar, result.count - 1), *query.args))
        return emit.join([width, emit.constant(scalar, 1), *layers])

    def _narrow_operands(self, emit: Emitter, user: Instruction, operands: list[int]) -> None:
        x, y, *rest = emit.components(emit.value(operands[1]))
        is_by_texel = x.type.opcode == Op.TypeInt
        for bit, at in find_image_operands(user).items():
            if bit == ImageOperands.Grad:
                across, down = (emit.value(operands[each]) for each in (at, at + 1))
                operands[at : at + 2] = emit.extract(across, 0).id, emit.extract(down, 0).id
                self._doubt_unless_constant(user, across.id, down.id)
            elif bit in (ImageOperands.ConstOffset, ImageOperands.Offset):
                offset = emit.value(operands[at])
                if offset.constant:
                    parts = [emit.constant(offset.scalar, each.value) for each in offset.constant.components]
                else:
                    parts = emit.components(offset)
                operands[at] = parts[0].id
                y = y + emit.bitcast(parts[1], y.type) if is_by_texel else y
        if is_by_texel:  # any other row lies outside the image, which the screening then sees
            x = emit.select(y.equals(0), x, _OUTSIDE)
        elif "Implicit" in user.name or user.opcode == Op.ImageQueryLod:
            self._doubt_unless_constant(user, user.args[1])
        operands[1] = emit.join([x, *rest]).id

    def _doubt_unless_constant(self, user: Instruction, *vectors: int) -> None:
        """Every height samples the one row alike, but one that varies also takes part in choosing the mip level."""
        if not all(self._has_constant_height(vector) for vector in vectors):
            where = self._ctx.location(user) or self._ctx.describe(user)
            self._bench.doubts.append(f"at {where}, the second coordinate may vary, and so choose another mip level")

    def _has_constant_height(self, vector: int) -> bool:
        ctx, definition = self._ctx, self._ctx.definition(vector)
        if definition.opcode == Op.CompositeConstruct:
            first, *others = definition.args
            return bool(ctx.constants.get(first if ctx.type_of(first).count else others[0]))
        return bool(ctx.constants.get(vector))
