"""The reading half of a Context: it holds the analyses and answers from them."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, TypeVar, cast

from gpuval.spirv.analysis.base import Analysis, FunctionAnalysis
from gpuval.spirv.analysis.cfg import Cfg, Dominators, PostDominators
from gpuval.spirv.enums import ExecutionModel, Op
from gpuval.spirv.ir.constants import Constants
from gpuval.spirv.ir.debug import EXTENDED_OPS, DebugInfo
from gpuval.spirv.ir.grammar import enum_name, extended_name
from gpuval.spirv.ir.indexes import Decorations, Definitions, Features, Functions, Names, Places, Uses
from gpuval.spirv.ir.module import Block, Function, Instruction, Module
from gpuval.spirv.ir.types import Type, Types

if TYPE_CHECKING:
    from gpuval.spirv.edit.context import Context

A = TypeVar("A", bound=Analysis)


class Queries:
    """The read-only half of a Context: look-ups on a module, answered from analyses that are built on first use."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._live: dict[type[Analysis], Analysis] = {}
        self._live_in: dict[Function, dict[type[Analysis], Analysis]] = {}

    def analysis(self, kind: type[A], function: Function | None = None) -> A:
        """Built on first use. A FunctionAnalysis takes the function. Ask again after an edit; do not keep it."""
        live = self._live_in.setdefault(function, {}) if function else self._live
        if kind not in live:
            # What it rests on must be live too, to hear of the edits that spoil both.
            for base in kind.built_on:
                self.analysis(base, function if issubclass(base, FunctionAnalysis) else None)
            live[kind] = self._build(kind, function)
        return cast(A, live[kind])

    def _build(self, kind: type[Analysis], function: Function | None) -> Analysis:
        ctx = cast("Context", self)
        return kind(ctx, function) if function and issubclass(kind, FunctionAnalysis) else kind(ctx)

    def drop(self, kind: type[Analysis], function: Function | None = None) -> None:
        """Forget an analysis, of one function or of all, and every one that is built on it."""
        for live in [self._live_in.get(function, {})] if function else [self._live, *self._live_in.values()]:
            for stale in [each for each in live if _rests_on(each, kind)]:
                del live[stale]

    def keep_only(self, preserved: Collection[type[Analysis]]) -> None:
        for kind in {kind for live in (self._live, *self._live_in.values()) for kind in live}:
            if not issubclass(kind, tuple(preserved)):
                self.drop(kind)

    def inconsistencies(self) -> list[str]:
        """The names of the live analyses that differ from fresh ones."""
        fresh = type(self)(self.module)
        scopes = [(None, self._live), *self._live_in.items()]
        live = [(function, kind, own) for function, analyses in scopes for kind, own in analyses.items()]
        return [kind.__name__ for function, kind, own in live if own.state() != fresh.analysis(kind, function).state()]

    @property
    def types(self) -> Types:
        return self.analysis(Types)

    @property
    def constants(self) -> Constants:
        return self.analysis(Constants)

    @property
    def decorations(self) -> Decorations:
        return self.analysis(Decorations)

    @property
    def features(self) -> Features:
        return self.analysis(Features)

    def cfg(self, function: Function) -> Cfg:
        return self.analysis(Cfg, function)

    def dominators(self, function: Function) -> Dominators:
        return self.analysis(Dominators, function)

    def post_dominators(self, function: Function) -> PostDominators:
        return self.analysis(PostDominators, function)

    def definition(self, id: int) -> Instruction:
        return self.analysis(Definitions).by_id[id]

    def users(self, id: int) -> Collection[Instruction]:
        """Those that name the id as an operand or as their type. It is a copy, so edits may go on over it."""
        return tuple(self.analysis(Uses).by_id.get(id, ()))

    def type_of(self, value_id: int) -> Type:
        return self.types[self.definition(value_id).type]

    def block_of(self, inst: Instruction) -> Block | None:
        return self.analysis(Places).of.get(inst, (None, None))[1]

    def function_of(self, inst: Instruction) -> Function | None:
        return self.analysis(Places).of.get(inst, (None, None))[0]

    def function(self, id: int) -> Function:
        return self.analysis(Functions).by_id[id]

    def name(self, id: int) -> str:
        return self.analysis(Names).get(id)

    def member_name(self, id: int, index: int) -> str:
        return self.analysis(Names).get(id, index)

    def decoration(self, id: int, kind: int, member: int | None = None) -> tuple[int, ...] | None:
        """Its operands, so an empty tuple for a decoration that is there and has none."""
        for inst, at in self.decorations.of(id, member):
            if inst.args[at] == kind:
                return tuple(inst.args[at + 1 :])
        return None

    def has_capability(self, capability: int) -> bool:
        """Declared, or implied by one that is."""
        return capability in self.features.capabilities

    def extended(self, inst: Instruction) -> tuple[str, int] | None:
        """The set's name and the number of an extended instruction."""
        return (self.features.imports.get(inst.args[0], ""), inst.args[1]) if inst.opcode in EXTENDED_OPS else None

    def entry_points(self) -> list[Instruction]:
        """Each OpEntryPoint: its `args` are the execution model, the function, the name and the interface."""
        return [inst for inst in self.module.entry_points if inst.opcode == Op.EntryPoint]

    def stages(self) -> list[str]:
        """The execution model of each entry point, such as "Fragment"."""
        return [enum_name(ExecutionModel, entry.args[0]) for entry in self.entry_points()]

    def call_tree(self, *function_ids: int) -> list[Function]:
        """These functions, then all that they call. With none given, it starts from every entry point."""
        functions = self.analysis(Functions).by_id
        roots = function_ids or [entry.args[1] for entry in self.entry_points()]
        tree = [functions[id] for id in dict.fromkeys(roots) if id in functions]
        seen = set(roots)
        for function in tree:
            for inst in function.instructions():
                if inst.opcode == Op.FunctionCall and (callee := inst.args[0]) not in seen and callee in functions:
                    seen.add(callee)
                    tree.append(functions[callee])
        return tree

    def reachable_blocks(self) -> set[int]:
        """The labels that some path from an entry point leads to."""
        return {label for function in self.call_tree() for label in self.cfg(function).order}

    def location(self, inst: Instruction) -> str:
        """As file:line:column or file:line, and empty where the module does not tell."""
        return self.analysis(DebugInfo).location(inst)

    def function_name(self, id: int) -> str:
        """As in the source: glslang appends the parameter types."""
        entry_names = (entry.string(2) for entry in self.entry_points() if entry.args[1] == id)
        return self.name(id).partition("(")[0] or next(entry_names, "") or f"function %{id}"

    def mnemonic(self, inst: Instruction) -> str:
        """The opcode's name, or an extended instruction's own."""
        extended = self.extended(inst)
        return extended_name(*extended) if extended else inst.name

    def describe(self, inst: Instruction) -> str:
        """Such as "OpFOrdEqual %23 in main"."""
        function = self.function_of(inst)
        what = "block" if inst.opcode == Op.Label else self.mnemonic(inst)
        where = f" in {self.function_name(function.id)}" if function else ""
        return f"{what} %{inst.id}{where}" if inst.id else what + where


def _rests_on(kind: type[Analysis], base: type[Analysis]) -> bool:
    return kind is base or any(_rests_on(each, base) for each in kind.built_on)
