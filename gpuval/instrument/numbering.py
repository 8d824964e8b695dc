"""Gives each invocation its number, or lane, in the way of its stage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import prod

from gpuval.instrument.launch import Header
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.emitter import Emitter
from gpuval.spirv.edit.values import Operand, Value
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, Op

LoadHeaderWord = Callable[[int], Value]  # emits a load of one word of the Header


class Numbering(ABC):
    """The code that numbers a stage's invocations. Make it before any code changes, as it adds built-in inputs."""

    def __init__(self, emit: Emitter) -> None:
        self.emit = emit

    @abstractmethod
    def emit_lane(self, load_header_word: LoadHeaderWord) -> Value:
        """Emit the invocation's number among all those of the dispatch or draw."""

    def emit_place_by_group(self, lane: Value) -> Value:
        """Emit the invocation's number when they are counted workgroup by workgroup."""
        return lane

    def _load_words(self, builtin: Value) -> list[Value]:
        """Emit a load of a built-in's components as unsigned words. Of FragCoord, that is the pixel's x and y."""
        emit, value = self.emit, self.emit.load(builtin)
        if value.scalar.opcode == Op.TypeFloat:
            return [emit.convert(Op.ConvertFToU, emit.extract(value, axis), emit.uint) for axis in (0, 1)]
        return [emit.to_uint(part) for part in emit.components(value)]


class WorkgroupNumbering(Numbering):
    """The numbering of a kernel: by global id, with x changing fastest."""

    def __init__(self, emit: Emitter, local_size: tuple[int, int, int]) -> None:
        super().__init__(emit)
        self._local_size = local_size
        self._global_id = emit.builtin_input(BuiltIn.GlobalInvocationId, emit.vector(emit.uint, 3))
        self._group_counts = emit.builtin_input(BuiltIn.NumWorkgroups, emit.vector(emit.uint, 3))

    def load_global_id(self) -> list[Value]:
        return self._load_words(self._global_id)

    def load_group_counts(self) -> list[Value]:
        return self._load_words(self._group_counts)

    def emit_lane(self, load_header_word: LoadHeaderWord) -> Value:
        extents = [groups * size for groups, size in zip(self.load_group_counts(), self._local_size, strict=True)]
        return flatten(self.load_global_id(), extents)

    def emit_group(self) -> Value:
        """Emit the number of the invocation's workgroup."""
        group_id = [id // size for id, size in zip(self.load_global_id(), self._local_size, strict=True)]
        return flatten(group_id, self.load_group_counts())

    def emit_place_in_group(self) -> Value:
        """Emit the invocation's number within its workgroup."""
        local_id = [id % size for id, size in zip(self.load_global_id(), self._local_size, strict=True)]
        return flatten(local_id, self._local_size)

    def emit_place_by_group(self, lane: Value) -> Value:
        return self.emit_place_in_group() + self.emit_group() * prod(self._local_size)


def flatten(position: Sequence[Value], extents: Sequence[Operand]) -> Value:
    """Emit the index of a position in a grid of three axes, with x changing fastest."""
    x, y, z = position
    width, height, _ = extents
    return x + (y + z * height) * width


class DrawNumbering(Numbering):
    """The numbering of a draw: by pixel, or by vertex and instance, and then by sample and view."""

    def __init__(self, emit: Emitter, stage: str, multiview: bool, by_sample: bool = False) -> None:
        super().__init__(emit)
        if stage == "vertex":
            self._place = [emit.builtin_input(each, emit.uint) for each in (BuiltIn.VertexIndex, BuiltIn.InstanceIndex)]
        else:
            self._place = [emit.builtin_input(BuiltIn.FragCoord, emit.vector(emit.float32, 4))]
        self._further_axes: dict[str, Value] = {}  # the built-in of each, by the name of its stride in the Header
        if by_sample:
            emit.ctx.add_capability(Capability.SampleRateShading)
            self._further_axes["sample_stride"] = emit.builtin_input(BuiltIn.SampleId, emit.uint)
        if multiview:
            emit.ctx.add_capability(Capability.MultiView)
            if emit.ctx.module.version < (1, 3):
                emit.ctx.add_extension("SPV_KHR_multiview")
            self._further_axes["view_stride"] = emit.builtin_input(BuiltIn.ViewIndex, emit.uint)

    def emit_lane(self, load_header_word: LoadHeaderWord) -> Value:
        def header(name: str) -> Value:
            return load_header_word(Header._fields.index(name))

        column, row = (word for builtin in self._place for word in self._load_words(builtin))
        lane = column - header("first_column") + (row - header("first_row")) * header("row_stride")
        for stride, builtin in self._further_axes.items():
            (index,) = self._load_words(builtin)
            lane += index * header(stride)
        return lane


def shades_by_sample(flow: Flow) -> bool:
    """Tell whether a fragment shader runs once for each sample. Reading SampleId would make any other do so."""
    interface = flow.interface
    by_sample = any(flow.ctx.decoration(each.variable, Decoration.Sample) is not None for each in interface.inputs)
    return by_sample or not interface.builtins.keys().isdisjoint((BuiltIn.SampleId, BuiltIn.SamplePosition))


def choose_numbering(emit: Emitter, flow: Flow, multiview: bool) -> Numbering:
    entry = flow.interface.entry
    if entry.has_workgroups:
        return WorkgroupNumbering(emit, flow.interface.local_size)
    return DrawNumbering(emit, entry.stage, multiview, shades_by_sample(flow))
