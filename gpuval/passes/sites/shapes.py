"""Describes a module's code without its ids, so that two modules can be set side by side."""

from collections import Counter
from collections.abc import Hashable

from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import BuiltIn, Decoration, Op, StorageClass
from gpuval.spirv.ir.debug import NON_SEMANTIC_EXTENSION, is_debug
from gpuval.spirv.ir.indexes import Builtins
from gpuval.spirv.ir.module import Block, Function, Instruction

_VARIABLES = (Op.Variable, Op.UntypedVariableKHR)
_REFLECTION_ONLY = (Decoration.UserSemantic, Decoration.UserTypeGOOGLE, Decoration.CounterBuffer)
_DEBUG_EXTENSIONS = {NON_SEMANTIC_EXTENSION, "SPV_KHR_relaxed_extended_instruction"}
_DEBUG_EXTENSIONS |= {"SPV_GOOGLE_hlsl_functionality1", "SPV_GOOGLE_user_type", "SPV_GOOGLE_decorate_string"}


class Shapes:
    """A shape is a number for all that an instruction says except its ids. Two modules share the `numbers`.

    Types and constants are wholly described by their shape. Variables, parameters and functions have a shape and
    an identity, and results and labels an identity alone. Identities have to be matched between the modules.
    """

    def __init__(self, ctx: Context, numbers: dict[Hashable, int]) -> None:
        self.ctx = ctx
        self._numbers = numbers
        self.declared: dict[int, int] = {}
        self.by_value: set[int] = set()
        self._twins: Counter[int] = Counter()
        self._ordinal: dict[int, int] = {}
        self.code: dict[Block, list[Instruction]] = {}
        self.shallow: dict[Instruction, int] = {}
        self._deep: dict[int, int] = {}  # by result id
        self.deep: dict[Instruction, int] = {}  # with the shapes of all that flows into it
        for inst in [*ctx.module.imports, *ctx.module.sources, *ctx.module.declarations]:
            if inst.id:
                self._declare(inst)
        for function in ctx.module.functions:
            self._declare(function.head[0])
        for function in ctx.module.functions:
            self._read(function)

    def number(self, *parts: Hashable) -> int:
        return self._numbers.setdefault(parts, len(self._numbers) + 1)

    def _declare(self, inst: Instruction, *more: int) -> None:
        # Only a rare initialiser names a variable, and which of several alike it names must count.
        ordinals = [self._ordinal[id] for id in inst.operand_ids() if id in self._ordinal]
        shape = self.declared[inst.id] = self.number(self._shape(inst), *more, *ordinals)
        if inst.opcode in _VARIABLES:
            self._twins[shape] += 1
            self._ordinal[inst.id] = self._twins[shape]
        elif inst.opcode not in (Op.Function, Op.FunctionParameter):
            self.by_value.add(inst.id)

    def _words(self, inst: Instruction) -> list[int]:
        words = inst.args.copy()
        for position in inst.id_positions:
            words[position] = self.declared.get(words[position], 0)
        return words

    def _shape(self, inst: Instruction) -> int:
        decorations = frozenset(
            (member, *self._words(each)[at:])
            for member in self.ctx.decorations.by_id.get(inst.id, ())
            for each, at in self.ctx.decorations.of(inst.id, member)
            if each.args[at] not in _REFLECTION_ONLY
        )
        return self.number(inst.opcode, self.declared.get(inst.type, 0), decorations, *self._words(inst))

    def _read(self, function: Function) -> None:
        for index, parameter in enumerate(function.parameters):
            self._declare(parameter, index)
        for block in function.blocks:
            code = self.code[block] = []
            for inst in block.body:
                if inst.opcode in _VARIABLES or inst.opcode == Op.Undef:
                    self._declare(inst)
                elif inst.opcode != Op.Nop and not is_debug(self.ctx, inst):
                    code.append(inst)
        code = [inst for block in function.blocks for inst in self.code[block]]
        # How often a variable is used tells most of its kind apart.
        uses = Counter(id for inst in code for id in inst.operand_ids() if id in self._ordinal)
        for inst in code:
            shape = self.shallow[inst] = self._shape(inst)
            inputs = (self._deep.get(id) or -uses[id] for id in inst.operand_ids())
            self.deep[inst] = deep = self.number(shape, *inputs)
            if inst.id:
                self._deep[inst.id] = deep

    def modes_of(self, entry: Instruction) -> Hashable:
        """An entry point's execution modes, with its workgroup size and the memory model."""
        ctx = self.ctx
        modes = frozenset(tuple(self._words(mode)[1:]) for mode in ctx.module.modes if mode.args[0] == entry.args[1])
        sized = frozenset(map(self.declared.get, ctx.analysis(Builtins).ids.get(BuiltIn.WorkgroupSize, [])))
        return modes, sized, tuple(tuple(inst.args) for inst in ctx.module.memory_model)

    def setting(self, entry: Instruction) -> Hashable:
        """All outside the functions that bears on how an entry point runs, whatever its code uses."""
        ctx = self.ctx
        listed = [ctx.definition(id) for id in entry.operand_ids()[1:]]
        staged = [i.id for i in listed if i.args[:1] in ([StorageClass.Input], [StorageClass.Output])]
        return (
            entry.args[0],
            entry.string(2),
            self.modes_of(entry),
            frozenset(map(self.declared.get, staged)),
            frozenset(ctx.features.capabilities),
            frozenset(ctx.features.extensions - _DEBUG_EXTENSIONS),
        )
