"""The pieces of code that all of the probe's shaders share, in whichever stage they run."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuval.probe.questions import Stage
from gpuval.spirv.edit.new_shader import NewShader
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, ExecutionModel, Op, StorageClass
from gpuval.spirv.ir.types import Type

GROUP = 64  # invocations in a workgroup
ROW = 256  # pixels across a target
_MODELS = {
    Stage.COMPUTE: ExecutionModel.GLCompute,
    Stage.FRAGMENT: ExecutionModel.Fragment,
    Stage.VERTEX: ExecutionModel.Vertex,
}


@contextmanager
def define_entry_point(emit: NewShader, stage: Stage) -> Iterator[None]:
    """Make what is emitted inside the entry point of a shader of this stage."""
    with emit.define_main(_MODELS[stage], (GROUP, 1, 1)):
        yield


def declare_float(emit: NewShader, width: int) -> Type:
    """Return the float type of this width, and add the capability that it needs."""
    if width != 32:
        emit.ctx.add_capability(Capability.Float16 if width == 16 else Capability.Float64)
    return emit.type(Op.TypeFloat, width)


def declare_word_output(emit: NewShader) -> Value:
    """Return a pointer to a new unsigned output at location 0."""
    return emit.stage_variable(StorageClass.Output, emit.uint, Decoration.Location, 0)


def load_builtin(emit: NewShader, builtin: int, type_: Type) -> Value:
    """Declare a built-in input, and emit a load of it."""
    return emit.load(emit.stage_variable(StorageClass.Input, type_, Decoration.BuiltIn, builtin))


def load_invocation_index(emit: NewShader, stage: Stage) -> Value:
    """Emit the invocation's number among all. Pixels count row by row."""
    if stage is Stage.VERTEX:
        return load_builtin(emit, BuiltIn.VertexIndex, emit.uint)
    if stage is Stage.COMPUTE:
        return emit.extract(load_builtin(emit, BuiltIn.GlobalInvocationId, emit.vector(emit.uint, 3)), 0)
    frag_coord = load_builtin(emit, BuiltIn.FragCoord, emit.vector(emit.float32, 4))
    x, y = (emit.convert(Op.ConvertFToU, emit.extract(frag_coord, axis), emit.uint) for axis in (0, 1))
    return y * ROW + x


def to_clip_coordinate(number: Value, step: float, start: float) -> Value:
    """Emit `float(number) * step + start` for an unsigned number."""
    return number.emitter.convert(Op.ConvertUToF, number, number.emitter.float32) * step + start
