"""Makes a NaN show in an image that cannot hold one.

Lavapipe stores it in a normalised format as 1 and SwiftShader as 0, so it passes for a value that was clamped.
"""

from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.undefined_values import computes_with
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import ImageFormat, Op
from gpuval.spirv.ir.module import Instruction

NAN_MARK = 0.3137  # what a copy stores in its place
_HOLD_NAN = {number for name, number in vars(ImageFormat).items() if name.endswith("f")}


class StoredNan:
    """The instrument that stores NAN_MARK for NaN."""

    def __init__(self, emit: IdEmitter, flow: Flow) -> None:
        self._emit, self._ctx = emit, flow.ctx
        self.kept = emit.counter()  # not zero in a run whose outputs must be those of the shader itself
        self.used = False

    def before(self, original: Instruction, copy: Instruction) -> None:
        if original.opcode != Op.ImageWrite:
            return
        emit, image, texel = self._emit, self._ctx.type_of(original.args[0]), self._ctx.type_of(original.args[2])
        scalar = self._ctx.types.scalar(texel.id)
        if image.args[6] in _HOLD_NAN or scalar.opcode != Op.TypeFloat or not computes_with(self._ctx, scalar):
            return
        self.used, mask = True, emit.like(emit.bool, texel.id)
        asked = emit(Op.IEqual, emit.bool, emit(Op.Load, emit.uint, self.kept), emit.word(0))
        chosen = emit(Op.LogicalAnd, mask, emit(Op.IsNan, mask, copy.args[2]), emit.splat(asked, mask))
        mark = emit.splat(emit.constant(scalar.id, NAN_MARK), texel.id)
        copy.args[2] = emit(Op.Select, texel.id, chosen, mark, copy.args[2])
