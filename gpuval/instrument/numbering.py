"""Gives each invocation its number, or lane, in the way of its stage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import prod

from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.launch import Header
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, Op

LoadWord = Callable[[int], int]  # emits a load of one word of the Header


class Numbering(ABC):
    """Made before any code changes, as it adds built-in inputs, which may build analyses of the functions."""

    def __init__(self, emit: IdEmitter) -> None:
        self.emit = emit

    @abstractmethod
    def lane(self, header: LoadWord) -> int: ...

    def place_by_group(self, lane: int) -> int:
        """The invocation's number when they are counted workgroup by workgroup."""
        return lane

    def _words(self, variable: int) -> list[int]:
        """The components of a built-in, as unsigned words."""
        emit, type_id = self.emit, self.emit.ctx.type_of(variable).element
        scalar, parts = emit.ctx.types.scalar(type_id), emit.components(emit(Op.Load, type_id, variable), type_id)
        if scalar.opcode == Op.TypeFloat:
            return [emit(Op.ConvertFToU, emit.uint, part) for part in parts[:2]]
        return [emit.to_uint(part, scalar.id) for part in parts]


class WorkgroupNumbering(Numbering):
    """By global id, along the first axis first."""

    def __init__(self, emit: IdEmitter, local_size: tuple[int, int, int]) -> None:
        super().__init__(emit)
        self._local_size = local_size
        self._position = emit.ctx.builtin_input(BuiltIn.GlobalInvocationId, emit.vector(emit.uint, 3))
        self._groups = emit.ctx.builtin_input(BuiltIn.NumWorkgroups, emit.vector(emit.uint, 3))

    def position(self) -> list[int]:
        return self._words(self._position)

    def groups(self) -> list[int]:
        """The number of workgroups along each axis."""
        return self._words(self._groups)

    def lane(self, header: LoadWord) -> int:
        extents = self._by_local_size(Op.IMul, self.groups())
        return self._numbered(self.position(), extents)

    def group(self) -> int:
        """The workgroup's number."""
        return self._numbered(self._by_local_size(Op.UDiv, self.position()), self.groups())

    def place_by_group(self, lane: int) -> int:
        return self._numbered([self.place_in_group(), self.group()], [self.emit.word(prod(self._local_size))])

    def place_in_group(self) -> int:
        inside = self._by_local_size(Op.UMod, self.position())
        return self._numbered(inside, [self.emit.word(n) for n in self._local_size])

    def _numbered(self, place: Sequence[int], extents: Sequence[int]) -> int:
        emit, number = self.emit, place[-1]
        for at, extent in zip(place[-2::-1], extents[len(place) - 2 :: -1], strict=True):
            number = emit(Op.IAdd, emit.uint, at, emit(Op.IMul, emit.uint, number, extent))
        return number

    def _by_local_size(self, opcode: int, values: Sequence[int]) -> list[int]:
        emit = self.emit
        return [emit(opcode, emit.uint, value, emit.word(n)) for value, n in zip(values, self._local_size, strict=True)]


class DrawNumbering(Numbering):
    """By pixel or by vertex and instance, and then by sample and view."""

    def __init__(self, emit: IdEmitter, stage: str, multiview: bool, by_sample: bool = False) -> None:
        super().__init__(emit)
        builtin = emit.ctx.builtin_input
        if stage == "vertex":
            self._place = [builtin(which, emit.uint) for which in (BuiltIn.VertexIndex, BuiltIn.InstanceIndex)]
        else:
            self._place = [builtin(BuiltIn.FragCoord, emit.vector(emit.float, 4))]
        self._planes = {"sample_stride": builtin(BuiltIn.SampleId, emit.uint)} if by_sample else {}
        if by_sample:
            emit.ctx.add_capability(Capability.SampleRateShading)
        if multiview:
            emit.ctx.add_capability(Capability.MultiView)
            if emit.ctx.module.version < (1, 3):
                emit.ctx.add_extension("SPV_KHR_multiview")
            self._planes["view_stride"] = builtin(BuiltIn.ViewIndex, emit.uint)

    def lane(self, header: LoadWord) -> int:
        emit, word = self.emit, Header._fields.index
        column, row = (part for variable in self._place for part in self._words(variable))
        lane = emit(Op.ISub, emit.uint, column, header(word("first_column")))
        steps = {"row_stride": emit(Op.ISub, emit.uint, row, header(word("first_row")))}
        for stride, count in (steps | {name: self._words(each)[0] for name, each in self._planes.items()}).items():
            lane = emit(Op.IAdd, emit.uint, lane, emit(Op.IMul, emit.uint, count, header(word(stride))))
        return lane


def shades_by_sample(flow: Flow) -> bool:
    """Only such a shader may be asked for its sample's number, as asking makes any other run once for each."""
    interface = flow.interface
    by_sample = any(flow.ctx.decoration(each.variable, Decoration.Sample) is not None for each in interface.inputs)
    return by_sample or not interface.builtins.keys().isdisjoint((BuiltIn.SampleId, BuiltIn.SamplePosition))


def numbering_for(emit: IdEmitter, flow: Flow, multiview: bool) -> Numbering:
    entry = flow.interface.entry
    if entry.has_workgroups:
        return WorkgroupNumbering(emit, flow.interface.local_size)
    return DrawNumbering(emit, entry.stage, multiview, shades_by_sample(flow))
