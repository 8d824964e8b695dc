"""A module with its analyses, and the edits that keep them current."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count

from gpuval.base.errors import UnsupportedError
from gpuval.spirv.edit.removal import doomed_with, remove_from_module
from gpuval.spirv.enums import Decoration, ExecutionModel, Op, StorageClass
from gpuval.spirv.ir.debug import EXTENDED_OPS
from gpuval.spirv.ir.grammar import OP_CLASSES, id_positions, signature
from gpuval.spirv.ir.indexes import ANNOTATION_OPS, NAME_OPS, Builtins, Definitions, Places, Uses
from gpuval.spirv.ir.module import CONTINUED_OPS, MAX_ID_BOUND, Block, Instruction, Module, encode_string
from gpuval.spirv.ir.queries import Queries
from gpuval.spirv.ir.types import Types

GLSL = "GLSL.std.450"


class Context(Queries):
    """A module with its analyses, and the editing methods that keep those current.

    After changing the module's lists directly, call `keep_only(())`: only the methods here tell the analyses.
    """

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._gaps = iter(range(1, module.bound))
        self._last_insert: dict[Block, int] = {}

    def fresh_id(self) -> int:
        if self.module.bound < MAX_ID_BOUND:
            self.module.bound += 1
            return self.module.bound - 1
        taken = self.analysis(Definitions).by_id
        if gap := next((id for id in self._gaps if id not in taken), 0):
            return gap
        raise UnsupportedError(f"the module needs more than SPIR-V's limit of {MAX_ID_BOUND - 1:,} ids")

    def make(self, opcode: int, type_id: int, *args: int) -> Instruction:
        """An instruction that is not yet in the module, with a fresh id if it has a result."""
        positions = self._positions(opcode, args)
        return Instruction(opcode, type_id, self.fresh_id() if signature(opcode)[1] else 0, list(args), positions)

    def _positions(self, opcode: int, args: tuple[int, ...]) -> tuple[int, ...]:
        if opcode == Op.Switch:
            return id_positions(opcode, args, case_words=2 if self.type_of(args[0]).width > 32 else 1)
        if opcode in EXTENDED_OPS:
            return id_positions(opcode, args, extended_set=self.features.imports.get(args[0], ""))
        return id_positions(opcode, args)

    def _tell(self, inst: Instruction, added: bool) -> None:
        function = self.function_of(inst) if self._live_in else None
        for scope, live in ((None, self._live), (function, self._live_in.get(function) if function else None)):
            for kind, analysis in list(live.items()) if live else ():
                if analysis.spoiled_by(inst):
                    self.drop(kind, scope)
                elif added:
                    analysis.added(inst)
                else:
                    analysis.removed(inst)

    def _append(self, section: list[Instruction], opcode: int, type_id: int, *args: int) -> int:
        section.append(inst := self.make(opcode, type_id, *args))
        self._tell(inst, added=True)
        return inst.id

    def declare(self, opcode: int, type: int, *args: int) -> int:
        """A new type, constant or global variable, even if one like it exists."""
        return self._append(self.module.declarations, opcode, type, *args)

    def add_declaration(self, inst: Instruction) -> None:
        self.module.declarations.append(inst)
        self._tell(inst, added=True)

    def decorate(self, id: int, kind: int, *words: int, member: int | None = None) -> None:
        if member is None:
            self._append(self.module.annotations, Op.Decorate, 0, id, kind, *words)
        else:
            self._append(self.module.annotations, Op.MemberDecorate, 0, id, member, kind, *words)

    def add_capability(self, capability: int) -> None:
        if not self.has_capability(capability):
            self._append(self.module.capabilities, Op.Capability, 0, capability)

    def remove_capability(self, capability: int) -> None:
        self.kill(*(inst for inst in self.module.capabilities if inst.args == [capability]))

    def add_extension(self, name: str) -> None:
        if name not in self.features.extensions:
            self._append(self.module.extensions, Op.Extension, 0, *encode_string(name))

    def remove_extension(self, name: str) -> None:
        self.kill(*(inst for inst in self.module.extensions if inst.string(0) == name))

    def glsl(self) -> int:
        """The id of the GLSL.std.450 import, added if it is missing."""
        found = next((id for id, name in self.features.imports.items() if name == GLSL), 0)
        return found or self._append(self.module.imports, Op.ExtInstImport, 0, *encode_string(GLSL))

    def builtin_input(self, builtin: int, type_id: int, entry: int | None = None) -> int:
        """The Input variable of a built-in, listed in every entry point, or in those of the function `entry`.

        One that the module already has keeps its own type, which may differ from `type_id` in signedness.
        """
        entries = [each for each in self.entry_points() if entry in (None, each.args[1])]
        listed = {id for each in entries for id in each.operand_ids()}
        known = self.analysis(Builtins).ids.get(builtin, ())
        inputs = [id for id in known if self.type_of(id).storage == StorageClass.Input]
        variable = max(inputs, key=listed.__contains__, default=0)
        if not variable:
            pointer = self.types.get(Op.TypePointer, StorageClass.Input, type_id)
            variable = self.declare(Op.Variable, pointer, StorageClass.Input)
            self.decorate(variable, Decoration.BuiltIn, builtin)
            in_fragment = any(each.args[0] == ExecutionModel.Fragment for each in entries)
            if in_fragment and self.types.scalar(type_id).opcode == Op.TypeInt:
                self.decorate(variable, Decoration.Flat)
        for each in entries:
            if variable not in each.operand_ids():
                self.update(each, each.opcode, *each.args, variable)
        return variable

    def insert(self, inst: Instruction, block: Block, before: Instruction | None = None) -> None:
        at = self._index(block, before) if before else len(block.body)
        block.body.insert(at, inst)
        self._last_insert[block] = at
        if Places in self._live and block.label in (places := self.analysis(Places).of):
            places[inst] = places[block.label]
        self._tell(inst, added=True)

    def insert_all(self, before: Mapping[Instruction, Instruction]) -> None:
        """Put each value before its key. Unlike `insert` for each, this is linear in the length of a block."""
        places = self.analysis(Places).of
        for block in filter(None, {places[anchor][1] for anchor in before}):
            block.body[:] = [each for inst in block.body for each in (before.get(inst), inst) if each]
        for anchor, inst in before.items():
            places[inst] = places[anchor]
            self._tell(inst, added=True)

    def _index(self, block: Block, inst: Instruction) -> int:
        """Edits cluster, so search outwards from the last one."""
        near = self._last_insert.get(block, 0)
        for reach in (4**step for step in count(1)):
            try:
                return block.body.index(inst, max(near - reach, 0), near + reach)
            except ValueError:
                if reach > near + len(block.body):
                    break
        raise ValueError(f"{inst} is not in block %{block.id}")

    def update(self, inst: Instruction, opcode: int, *args: int) -> None:
        """Give an instruction another opcode and operands. It keeps its id, type, names, decorations and line."""
        positions = self._positions(opcode, args)
        self._tell(inst, added=False)
        inst.opcode, inst.args, inst.id_positions = opcode, list(args), positions
        self._tell(inst, added=True)
        self._settle([inst])

    def replace_uses(self, old: int, new: int, where: Callable[[Instruction], bool] | None = None) -> None:
        """In every user, or in those that `where` picks. Names and decorations stay with `old`."""
        self.replace_all({old: new}, where)

    def replace_all(self, new_ids: Mapping[int, int], where: Callable[[Instruction], bool] | None = None) -> None:
        """Many replacements at once, in time linear in the uses."""
        uses = self.analysis(Uses).by_id
        users = dict.fromkeys(user for old in new_ids for user in uses.get(old, ()))
        picked = [user for user in users if not where or where(user)]
        for user in picked:
            self._tell(user, added=False)
            user.type = new_ids.get(user.type, user.type)
            for position in _value_positions(user):
                user.args[position] = new_ids.get(user.args[position], user.args[position])
            self._tell(user, added=True)
        self._settle(picked)

    def _settle(self, changed: Iterable[Instruction]) -> None:
        """A declaration that changed may now name a later one, and changes the meaning of those built on it."""
        if any(inst.id and OP_CLASSES[inst.opcode] != "Debug" and not self.function_of(inst) for inst in changed):
            self.module.declarations[:] = _defined_before_use(self.module.declarations)
            self.drop(Types)

    def kill(self, *instructions: Instruction) -> None:
        """Remove these with their names, decorations and dependent non-semantic instructions.

        An OpLabel takes its block with it and an OpFunction its function. Other uses are the caller's to replace
        first. One call for many instructions is much faster than one for each.
        """
        if not instructions:
            return
        doomed = doomed_with(self, instructions)
        remove_from_module(self, doomed)
        for inst in doomed:
            self._tell(inst, added=False)
        places = self.analysis(Places).of
        for inst in doomed:
            if (place := places.pop(inst, None)) and inst.opcode == Op.Function:
                self._live_in.pop(place[0], None)


def _value_positions(inst: Instruction) -> tuple[int, ...]:
    """The id operands that are uses of a value, as opposed to the target of a name or decoration."""
    if inst.opcode in (Op.GroupDecorate, Op.GroupMemberDecorate):
        return ()
    return inst.id_positions[1:] if inst.opcode in NAME_OPS or inst.opcode in ANNOTATION_OPS else inst.id_positions


def _defined_before_use(declarations: list[Instruction]) -> list[Instruction]:
    """The same order, but with each declaration moved up to its first use where it came later.

    What defines nothing may name a later id, so it moves nothing. A continued declaration moves as one.
    """
    waiting = {inst.id: inst for inst in declarations if inst.id}
    parts: dict[Instruction, list[Instruction]] = {}
    whole: list[Instruction] = []
    for inst in declarations:
        if inst.opcode == Op.TypeForwardPointer:
            waiting.pop(inst.args[0], None)
        if inst.opcode not in CONTINUED_OPS or not parts:
            parts[inst] = whole = []
        whole.append(inst)

    def needs(inst: Instruction) -> Iterator[Instruction]:
        may_look_ahead = inst.opcode == Op.ExtInstWithForwardRefsKHR or not inst.id
        used = () if may_look_ahead else (id for part in parts[inst] for id in (part.type, *part.operand_ids()))
        return (waiting.pop(id) for id in used if id in waiting)

    ordered: dict[Instruction, None] = {}
    for root in parts:
        waiting.pop(root.id, None)
        stack = [(root, needs(root))]
        while stack:
            if needed := next(stack[-1][1], None):
                stack.append((needed, needs(needed)))
            else:
                ordered.update(dict.fromkeys(parts[stack.pop()[0]]))
    return list(ordered)
