"""Changes the Tracer's instruments for undefined behaviour into those that `audit` needs.

A check only asks whether an output is undefined, but an audit must say which place makes it so. Each such place is a
Risk. It has a bit of coverage, which an invocation sets where the result is undefined, and a number. The host selects
one risk by that number, and only its result then takes the host's stand-in, which shows the outputs that it reaches.

The application chooses how large buffers and images are. So an access past the far end is a risk only if it is
measured: if it depends on the shader's own query of that size. One below index 0 always is. In the step of a
frame the sizes are the application's, and every access counts as measured.
"""

from collections import defaultdict
from dataclasses import dataclass

from gpuval.compare.arrays import Array, Mask
from gpuval.instrument.block_coverage import BlockCoverage
from gpuval.instrument.coarse_derivatives import MAY_BE_COARSE
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.depth import DEPTH_OUT_OF_RANGE
from gpuval.instrument.domains import Domains, Undefined, either
from gpuval.instrument.faults import Fault
from gpuval.instrument.guards import Guards, MarkRecords
from gpuval.instrument.launch import RuntimeArray
from gpuval.instrument.matrices import MISALIGNED
from gpuval.instrument.offsets import PIXEL_OFFSET, TEXEL_OFFSET
from gpuval.instrument.outside_reads import MISSING_LEVEL, OUTSIDE_IMAGE, TEXEL_READS, OutsideReads
from gpuval.instrument.repeated_vertices import SHADED_TWICE
from gpuval.instrument.undefined_values import Condition, UndefinedValues, can_replace
from gpuval.instrument.uniformity import NOT_UNIFORM
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.pointers import ALL_CHAINS
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Glsl, ImageOperands, Op, StorageClass
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import find_image_operands
from gpuval.spirv.reflect.places import Place

ALL_UNSET = 0xFFFF_FFFF  # in place of a risk's number: every variable that may be unset
_HARMLESS_FLOAT, _HARMLESS_INTEGER = 0x3F00_0000, 1  # the bits of 0.5, and 1
_OUT_OF_BOUNDS = "an index is out of bounds"
_SIZE_QUERIES = (Op.ArrayLength, Op.ImageQuerySize, Op.ImageQuerySizeLod, Op.ImageQueryLevels)
_FIXES = {
    MAY_BE_COARSE: "ask for a fine derivative, as with dFdxFine",
    DEPTH_OUT_OF_RANGE: "clamp it to 0 to 1",
    MISSING_LEVEL: "keep the level from 0 to one below the number of levels",
    PIXEL_OFFSET: "clamp the offset; not every device takes more",
    TEXEL_OFFSET: "add it to the coordinate instead; not every device takes more",
    MISALIGNED: "start at, and pad each row to, a multiple of 16 bytes",
    NOT_UNIFORM: "mark the index with nonuniformEXT or NonUniformResourceIndex, unless each draw has one value",
    SHADED_TWICE: "make the write one that can be repeated, or move it to a compute shader",
}


@dataclass(frozen=True)
class Risk:
    """One place in a module that can be undefined, and in what way."""

    at: Instruction
    what: str
    number: int = 0  # by which the host selects it; 0 where it has no result, as a store has none
    bit: int | None = None  # set by each invocation in which it is undefined; None for memory that may be unset
    indices: tuple[int, ...] = ()  # of an access out of bounds

    @property
    def fix(self) -> str:
        """How to mend it, or "" where that depends on the instruction."""
        return next((fix for what, fix in _FIXES.items() if self.what.startswith(what)), "")


class RiskValues(UndefinedValues):
    """The stand-ins of `audit`. Only the risk whose number is the parameter "strict_causes" takes the host's.

    All others take a harmless value, so that no NaN of theirs hides what that risk does.
    """

    def __init__(self, copy: InstrumentedCopy, coverage: BlockCoverage) -> None:
        super().__init__(copy)
        self.risks: list[Risk] = []
        self._coverage = coverage
        self._latest_is_selected: Value | None = None  # for the risk whose result is being replaced

    def _is_selected(self, number: int) -> Value:
        return self.strict_causes.load().equals(number)

    def name_variable(self, variable: Instruction) -> str:
        """Return a variable's name, or "a variable" where its id would tell the shader's author nothing."""
        is_output = self.flow.ctx.types[variable.type].storage == StorageClass.Output
        return super().name_variable(variable) if is_output or self.flow.ctx.name(variable.id) else "a variable"

    def is_in_use(self, cause: int, kind: int) -> Value:
        """Emit true: every undefined result is replaced, and `choose_word` decides by what."""
        return self.emit.constant(self.emit.boolean, True)

    def draw_unset_values(self) -> None:
        """Emit nothing, as no unset value is drawn at random here."""

    def choose_word(self, is_float: bool, in_use: Value | None) -> Value:
        """Emit the host's stand-in if this risk is selected, and else a harmless value.

        An unset value brings that test as `in_use`. For a result, `replace` has just emitted it.
        """
        is_selected = in_use or self._latest_is_selected
        assert is_selected
        harmless = _HARMLESS_FLOAT if is_float else _HARMLESS_INTEGER
        return self.emit.select(is_selected, self.load_host_word(is_float), harmless)

    def add_unset_cause(self, what: str, used_at: Instruction) -> Value:
        """Add the risk of an unset value, and emit the test of whether it is selected."""
        number = len(self.risks) + 1
        self.risks.append(Risk(used_at, what, number))
        return self._is_selected(number) | self._is_selected(ALL_UNSET)

    def replace(self, visit: Visit, what: str, condition: Condition, indices: tuple[int, ...] = ()) -> None:
        """Add the risk of a result that is undefined where the condition holds, and replace the result there."""
        holds = either(*(self.emit.any(each) for each in (condition.strict, condition.loose) if each))
        number = len(self.risks) + 1
        self.risks.append(Risk(visit.original, what, number, bit=self._coverage.mark(holds), indices=indices))
        self._latest_is_selected = self._is_selected(number)
        super().replace(visit, what, condition)  # this calls `choose_word`

    def add_risk_without_value(self, at: Instruction, what: str, condition: Value, indices: tuple[int, ...]) -> None:
        """Add a risk that is undefined as a whole, as a store out of bounds is, and so has no value to spoil."""
        self.risks.append(Risk(at, what, number=0, bit=self._coverage.mark(condition), indices=indices))

    def add_risk_on_host(self, at: Instruction, what: str) -> MarkRecords:
        """Add a risk without a value that only the host can find. Return the function that sets its bit in records."""
        bit = self._coverage.mark(self.emit.constant(self.emit.boolean, False))
        self.risks.append(Risk(at, what, number=0, bit=bit))

        def mark(records: Array, rows: Mask) -> None:
            column, mask = self.locate_bit(bit)
            records[rows, column] |= mask

        return mark

    def locate_bit(self, bit: int) -> tuple[int, int]:
        """Return the column of the records that has a risk's bit, and the mask of that bit."""
        word, place = divmod(bit, 32)
        return self._coverage.columns[word], 1 << place


class RiskDomains(Domains):
    """Domains that also hold a shader to the order of smoothstep's edges."""

    def check_glsl(self, number: int, result: Value, operands: list[Value]) -> Undefined | None:
        if number != Glsl.SmoothStep:
            return super().check_glsl(number, result, operands)
        low, high, x = operands
        # Between equal edges, as where fwidth is 0, the formula divides by zero and still gives 0 or 1 on either side.
        on_the_step = low.equals(high) & low.equals(x)
        return "smoothstep with reversed or equal edges", Condition((low > high) | on_the_step)


class RiskGuards(Guards):
    """Guards that make a risk of each index, and trip only for a loop that does not end."""

    def __init__(self, copy: InstrumentedCopy, values: RiskValues) -> None:
        super().__init__(copy)
        self._values = values
        self.measured = set(self.flow.code) if copy.launch.has_real_sizes else _find_measured_accesses(self.flow)

    def trip(self, at: Instruction, condition: Value, fault: Fault) -> None:
        if fault.text.startswith(MISALIGNED):
            self._values.add_risk_without_value(at, MISALIGNED, condition, indices=())
        elif fault.kind == "index":
            self._values.add_risk_without_value(at, _OUT_OF_BOUNDS, condition, fault.values)
        else:
            super().trip(at, condition, fault)

    def declare_on_host(self, at: Instruction, what: str, fault: Fault) -> MarkRecords:
        return self._values.add_risk_on_host(at, what)

    def is_safe_load(self, instruction: Instruction) -> bool:
        """Take any load of numbers for safe, so that the host can see whether its value reaches an output."""
        if instruction.opcode != Op.Load:
            return False
        ctx, pointer = self.flow.ctx, instruction.operand_ids()[0]
        return ctx.type_of(pointer).storage != StorageClass.PhysicalStorageBuffer and can_replace(ctx, instruction.type)

    def check_runtime_index(self, chain: Visit, position: int, array: RuntimeArray) -> Value:
        index = chain.operand(position)
        outside = super().check_runtime_index(chain, position, array)
        return outside if self.counts_far_end(chain.original) else outside & _is_negative(index)

    def counts_far_end(self, chain: Instruction) -> bool:
        return chain in self.measured


class RiskReads(OutsideReads):
    """OutsideReads for `audit`. The application sizes images too, and chooses how many samples they have."""

    guards: RiskGuards
    undefined_values: RiskValues

    def before(self, visit: Visit) -> None:
        """Wrap a sample's number around to the samples that the generated image has, which are a power of two."""
        super().before(visit)
        if visit.opcode in TEXEL_READS and (position := find_image_operands(visit.original).get(ImageOperands.Sample)):
            visit.set_operand(position, visit.operand(position) & (self.copy.launch.samples - 1))

    def after(self, visit: Visit) -> None:
        if visit.opcode in TEXEL_READS:
            self._replace_texel(visit)
        elif visit.opcode == Op.ImageQuerySizeLod:
            if missing := self.check_level(visit):
                _image, level = visit.operands
                is_risk = missing if visit.original in self.guards.measured else missing & _is_negative(level)
                self.undefined_values.replace(visit, MISSING_LEVEL, Condition(is_risk))
        elif check := self.guards.note_overrun(visit.original):
            self.undefined_values.replace(visit, _OUT_OF_BOUNDS, Condition(check.outside), check.indices)

    def _replace_texel(self, read: Visit) -> None:
        """Make a risk of a read outside an image.

        A read past the far end that is not measured is no risk. It gets a harmless value, since the zero that a driver
        gives could make a later operation undefined.
        """
        if not (outside := self.check_texel(read)):
            return
        emit, values = self.emit, self.undefined_values
        _image, coordinate, *_ = read.operands
        is_risk = outside if read.original in self.guards.measured else outside & _is_negative(coordinate)
        values.replace(read, OUTSIDE_IMAGE, Condition(is_risk))
        harmless = values.make_stand_in(read.result.type, in_use=emit.constant(emit.boolean, False))
        is_outside_but_no_risk = outside ^ is_risk
        read.replace_result(emit.select(is_outside_but_no_risk, harmless, read.result))


def _is_negative(index: Value) -> Value:
    """Emit the test of whether any component of an index is below zero, whatever its type's sign."""
    return index.emitter.any(index.emitter.compare(Op.SLessThan, index, 0))


def _find_measured_accesses(flow: Flow) -> set[Instruction]:
    """Return the access chains, texel reads and sizes of levels that depend on a query of that same resource."""
    queries_by_place: dict[Place, list[Instruction]] = defaultdict(list)
    for query in flow.code:
        if query.opcode in _SIZE_QUERIES:
            for place in flow.places_of(query.operand_ids()[0]):
                queries_by_place[place].append(query)
    measured = set()
    for place, queries in queries_by_place.items():
        users = (user for query in queries for user in flow.ctx.users(query.id))
        for dependent in flow.graph.forward_slice(users):
            is_access = dependent.opcode in (*ALL_CHAINS, *TEXEL_READS, Op.ImageQuerySizeLod)
            if is_access and place in flow.places_of(dependent.operand_ids()[0]):
                measured.add(dependent)
    return measured
