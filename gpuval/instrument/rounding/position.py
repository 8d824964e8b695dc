"""Moves a vertex's position by as much as snapping it to the subpixel grid may."""

from gpuval.instrument.rounding.mover import Mover
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn, Op, StorageClass
from gpuval.spirv.reflect.vertex_io import vertex_outputs


def snap_position(mover: Mover, flow: Flow) -> None:
    """After the shader has run. The step is zero in a draw with no target, where the position is read back."""
    emit, outputs = mover.emit, vertex_outputs(flow.layout, flow.interface.entry)
    for output in (each for each in outputs if each.builtin == BuiltIn.Position):
        pointer = output.variable
        if output.member is not None:
            pointer = emit(
                Op.AccessChain, emit.pointer(StorageClass.Output, output.type), pointer, emit.word(output.member)
            )
        x, y, z, w = mover.writer.op(Op.Load, output.type, pointer).parts
        steps = (mover.setting(name, frozenset()) for name in ("snap_across", "snap_down"))
        x, y = (
            mover.move(value, (abs(w) * step).where(step > 0.0, 0.0)) for value, step in zip((x, y), steps, strict=True)
        )
        emit(Op.Store, 0, pointer, mover.writer.join([x, y, z, w]).id)
