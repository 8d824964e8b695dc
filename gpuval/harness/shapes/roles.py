"""Works out from a kernel's code which of its integer inputs are extents, strides, offsets and modes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Flag, auto

from msgspec import Struct

from gpuval.harness.resources.blocks import InputField
from gpuval.instrument.arithmetic import CHOOSING
from gpuval.spirv.analysis.flow import POINTER_CHAINS, Flow, Source
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.analysis.switches import switch_cases
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import BuiltIn, Op, StorageClass
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.reflect.places import Place

MAX_PARAMETERS = 96
_VARYING = 1  # in a set of sources: anything that differs by invocation or by iteration
_SAME_FOR_ALL = (BuiltIn.NumWorkgroups, BuiltIn.WorkgroupSize, BuiltIn.SubgroupSize, BuiltIn.NumSubgroups)
_DIVISIONS = (Op.UDiv, Op.SDiv, Op.UMod, Op.SMod, Op.SRem)
_RIGHT_SHIFTS = (Op.ShiftRightLogical, Op.ShiftRightArithmetic)


class Role(Flag):
    """What the code does with an input. "Position" is what differs by invocation or by iteration."""

    BOUND = auto()  # compares a position with it
    DIVISOR = auto()  # divides by it
    STRIDE = auto()  # multiplies a position by it
    FACTOR = auto()  # multiplies a stride by it
    SHIFT = auto()  # shifts a position right by it
    MAGIC = auto()  # takes the high word of a product with it, to divide
    COMPARED = auto()  # it takes part in a compare of order, however far behind
    MODE = auto()  # tests it for constants
    INDEX = auto()  # it takes part in an index into a buffer or an image


class Parameter(Struct, eq=False):
    """One integer or boolean input that is the same for all invocations."""

    column: InputField
    roles: Role = Role(0)
    places: set[Place] = set()  # that it helps to index
    constants: dict[int, None] = {}  # that it is tested for
    granule: int = 1  # the largest constant that it is divided by
    replaces: "Parameter | None" = None  # a constant that is 0 may leave its value to this other input

    @property
    def spec_id(self) -> int | None:
        return self.column.memory.place[1] if self.column.memory.role == "spec" else None

    @property
    def default(self) -> int:
        return int.from_bytes(self.column.memory.default, "little")

    @property
    def is_extent(self) -> bool:
        return bool(self.roles & (Role.BOUND | Role.DIVISOR | Role.FACTOR))

    @property
    def bytes_apart(self) -> tuple[int, ...]:
        """Where each number starts, in an input that packs one into each byte."""
        return (0, 8, 16, 24) if self.granule >= 256 or 0xFF in self.constants else (0,)

    @property
    def modes(self) -> list[int]:
        """The constants that it is tested for, and one more. Packed fields each get a value of their own."""
        if Role.SHIFT in self.roles:
            return []
        known = [value for value in self.constants if 0 <= value < 1 << 31][:24]
        packed = [0x010203] * (len(self.bytes_apart) > 1 and not self.is_extent and not self.is_stride)
        return list(dict.fromkeys([*known, *packed, *([max(known) + 1, 0] if known else ())]))

    @property
    def is_stride(self) -> bool:
        return Role.STRIDE | Role.INDEX in self.roles and not self.is_extent


class Roles:
    """The parameters of a kernel, and the other inputs that decide its indices and loops."""

    def __init__(self, flow: Flow, free: Sequence[InputField]) -> None:
        self.flow, self.ctx = flow, flow.ctx
        by_source: dict[Source, list[Parameter]] = defaultdict(list)
        for column in filter(self._can_be_parameter, free):
            by_source[column.memory.place, column.field.members] += map(Parameter, column.components())
        self._by_bit = {2 << at: each for at, each in enumerate(by_source.values())}
        self._bit_of = dict(zip(by_source, self._by_bit, strict=True))
        self._sources = self._propagated()
        indices: list[int] = []
        for i in (*flow.code, *(i for i in flow.ctx.module.declarations if i.opcode == Op.SpecConstantOp)):
            self._note_use(i)
            for place, index in self._indices(i):
                indices.append(index)
                for each in self._behind(index) if place else ():
                    each.roles, each.places = each.roles | Role.INDEX, each.places | {place} if place else set()
        self._mark_factors()
        found = [each for group in by_source.values() for each in group if each.roles]
        self.parameters = sorted(found, key=lambda each: -1 if each.spec_id is None else each.spec_id)[:MAX_PARAMETERS]
        self._pair_replacements()
        deciding = set(flow.sources([*indices, *flow.loop_conditions]))
        arrays = {place for place, _ in deciding}
        looping = {place for place, _ in flow.sources(flow.loop_conditions)}
        arrays_of_integers = (c for c in free if c.field.array_axes and c.field.dtype[1] != "f")
        self.loop_data = [column for column in arrays_of_integers if column.memory.place in looping]
        self.index_data = [
            column
            for column in free
            if (column.memory.place, column.field.members) in deciding
            or (column.memory.place in arrays and column.memory.role != "uniform" and column.field.dtype[1] != "f")
        ]

    @property
    def has_extents(self) -> bool:
        return any(each.is_extent or each.is_stride for each in self.parameters)

    def _can_be_parameter(self, column: InputField) -> bool:
        field, memory = column.field, column.memory
        fixed = memory.role in ("uniform", "spec") or (
            memory.role == "storage" and memory.place not in self.flow.written
        )
        return (
            fixed and not field.array_axes and field.dtype[1] != "f" and (memory.role != "spec" or field.itemsize == 4)
        )

    def _propagated(self) -> dict[int, int]:
        """For each id, the set of inputs that it is computed from, as bits."""
        found: dict[int, int] = defaultdict(int)
        users = defaultdict(list)
        heads = (i for function in self.flow.functions for i in (function.head[0], *function.parameters))
        for i in (*self.ctx.module.declarations, *heads, *self.flow.code):
            found[i.id], feeding = self._own(i) if i.id else (0, [])
            for id in feeding:
                users[id].append(i.id)
        pending = [id for id, bits in found.items() if bits]
        while pending:
            bits = found[id := pending.pop()]
            for user in (user for user in users[id] if bits & ~found[user]):
                found[user] |= bits
                pending.append(user)
        return found

    def _own(self, i: Instruction) -> tuple[int, list[int]]:
        """The inputs that it is itself, and the ids that flow into it."""
        flow = self.flow
        if i.opcode in (*CHAIN_OPS, *POINTER_CHAINS, Op.Variable) or i.id in flow.places:
            root, indices = flow.origin(i.id)
            if place := flow.places.get(root.id):
                members = flow.members(root, indices) if root.opcode == Op.Variable else ()
                bits = sum(
                    bit for (at, path), bit in self._bit_of.items() if (at, path[: len(members)]) == (place, members)
                )
                even = place[0] == "spec" or (place[0] == "builtin" and place[1] in _SAME_FOR_ALL)
                return bits or _VARYING * (not even and not self._is_uniform(root, indices)), []
            if root is not i:
                return 0, [root.id]
            stored = flow.assigned.get(i.id, [])
            return _VARYING * (i.args[0] == StorageClass.Workgroup or self._counts(i, stored)), stored
        if i.opcode == Op.FunctionCall:
            return 0, i.args[:1]
        if i.opcode == Op.Phi:
            merge = (block := self.ctx.block_of(i)) and block.merge
            return _VARYING * bool(merge and merge.opcode == Op.LoopMerge), i.args[::2]
        if OP_CLASSES[i.opcode] in ("Image", "Atomic"):
            return _VARYING * ("Query" not in i.name), []
        operands = i.args[1:] if i.opcode == Op.Select else i.operand_ids() if i.type else []
        return 0, [*flow.assigned.get(i.id, ()), *operands]

    def _is_uniform(self, root: Instruction, indices: list[int]) -> bool:
        return self.flow.places[root.id][0] != "builtin" and all(map(self.ctx.constants.get, indices))

    def _counts(self, variable: Instruction, stored: Iterable[int]) -> bool:
        """Whether it is updated from its own value, as a loop's counter is."""
        operands = (id for value in map(self.ctx.definition, stored) for id in value.operand_ids())
        return any(at.opcode == Op.Load and at.args[0] == variable.id for at in map(self.ctx.definition, operands))

    def _behind(self, id: int) -> Iterator[Parameter]:
        bits = self._sources[id] & ~_VARYING
        while bits:
            yield from self._by_bit[lowest := bits & -bits]
            bits ^= lowest

    def _give(self, role: Role, id: int, beside: int | None = None) -> None:
        """To the inputs behind a value that is the same for all, and only if the one `beside` it is a position."""
        if not self._sources[id] & _VARYING and (beside is None or self._sources[beside] & _VARYING):
            for each in self._behind(id):
                each.roles |= role

    def _note_use(self, i: Instruction) -> None:
        opcode, *args = i.args if i.opcode == Op.SpecConstantOp else (i.opcode, *i.args)
        extended = self.ctx.extended(i)
        if extended and extended[0] == "GLSL.std.450" and extended[1] in CHOOSING:
            self._note_order(args[2:])
        elif opcode in COMPARES and COMPARES[opcode].family != "I":
            self._note_order(args)
            self._note_tests(args, (0, 1))
        elif opcode in (Op.IEqual, Op.INotEqual, Op.BitwiseAnd):
            self._note_tests(args, (0,))
            for own, other in (args, args[::-1]) if opcode != Op.BitwiseAnd else ():
                self._give(Role.COMPARED, own, other)
        elif opcode == Op.Switch:
            self._note_constants(args[0], switch_cases(i))
        elif opcode in (Op.BranchConditional, Op.Select):
            for each in (each for each in self._behind(args[0]) if each.column.field.kind == "bool"):
                each.roles, each.constants = each.roles | Role.MODE, dict.fromkeys((0, 1))
        elif opcode in (Op.IMul, Op.UMulExtended):
            taken_back = self._is_subtracted(i)
            for own, other in (args, args[::-1]):
                self._give(Role.MAGIC if opcode == Op.UMulExtended else Role.STRIDE, own, other)
                self._give(Role.DIVISOR if taken_back and opcode == Op.IMul else Role(0), own, other)
        elif opcode in (*_DIVISIONS, *_RIGHT_SHIFTS):
            self._give(*((Role.DIVISOR, args[1]) if opcode in _DIVISIONS else (Role.SHIFT, args[1], args[0])))
            if (by := self._integer(args[1])) and opcode in (Op.UDiv, Op.SDiv, *_RIGHT_SHIFTS):
                for each in self._behind(args[0]):
                    each.granule = max(each.granule, min(by if opcode in _DIVISIONS else 1 << by % 32, 1 << 16))

    def _is_subtracted(self, product: Instruction) -> bool:
        """As in `rest = index - quotient * width`, where the width is an extent."""
        users = self.ctx.users(product.id)
        return any(
            user.args[1] == product.id
            if user.opcode == Op.ISub
            else user.opcode == Op.IMul and self._is_subtracted(user)
            for user in users
        )

    def _mark_factors(self) -> None:
        """Of two inputs in `position * a * b`, one is the stride and the other a small count.

        The stride is the one that also multiplies a position by itself, or else the later.
        """
        products = {i.id: pair for i in self.flow.code if (pair := self._position_times_input(i))}
        inner = {position for position, _ in products.values() if position in products}
        alone = {
            each for id, (position, by) in products.items() if not {id, position} & inner for each in self._behind(by)
        }
        for position, by in products.values():
            if position in products:
                first, second = (set(self._behind(each)) for each in (products[position][1], by))
                for each in (second if first & alone else first) - alone:
                    each.roles |= Role.FACTOR

    def _position_times_input(self, i: Instruction) -> tuple[int, int] | None:
        for position, by in (i.args, i.args[::-1]) if i.opcode == Op.IMul else ():
            if self._sources[position] & _VARYING and self._sources[by] and not self._sources[by] & _VARYING:
                return position, by
        return None

    def _note_order(self, sides: Sequence[int]) -> None:
        for own in sides:
            for each in self._behind(own):
                each.roles |= Role.COMPARED
            for other in sides:
                self._give(Role.BOUND, own, other)

    def _note_tests(self, sides: Sequence[int], steps: Iterable[int]) -> None:
        for own, other in (sides, sides[::-1]):
            if (constant := self._integer(other)) is not None and not self._sources[own] & _VARYING:
                self._note_constants(own, [constant + step for step in steps])

    def _note_constants(self, id: int, constants: Iterable[int]) -> None:
        for each in self._behind(id):
            each.roles, each.constants = each.roles | Role.MODE, each.constants | dict.fromkeys(constants)

    def _integer(self, id: int) -> int | None:
        constant = self.ctx.constants.get(id)
        return constant.value if constant and constant.type.opcode == Op.TypeInt else None

    def _indices(self, i: Instruction) -> Iterator[tuple[Place | None, int]]:
        if i.opcode in (*CHAIN_OPS, *POINTER_CHAINS):
            place = min(self.flow.places_of(i.args[0]), default=None)
            yield from ((place, index) for index in i.args[1:] if not self.ctx.constants.get(index))
        elif i.opcode in (Op.ImageRead, Op.ImageWrite, Op.ImageFetch):
            yield None, i.args[1]

    def _pair_replacements(self) -> None:
        """Finds the idiom `constant == 0 ? input : constant`, by a value that comes from just those two."""
        for bits in {bits for bits in self._sources.values() if bits.bit_count() == 2 and not bits & _VARYING}:
            one, other = (self._by_bit[bit][0] for bit in (bits & -bits, bits & bits - 1))
            for constant, given in ((one, other), (other, one)):
                alike = constant.roles | Role.MODE == given.roles | Role.MODE and given.spec_id is None
                if (
                    alike
                    and given in self.parameters
                    and constant.spec_id is not None
                    and not constant.default
                    and 0 in constant.constants
                ):
                    chosen = self._chosen_between(bits)
                    constant.replaces = given if chosen else constant.replaces

    def _chosen_between(self, bits: int) -> bool:
        return any(self._sources[i.id] == bits for i in self.flow.code if i.opcode in (Op.Phi, Op.Select, Op.Variable))
