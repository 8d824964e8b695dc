"""Passes that are written as one method for each kind of instruction."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from gpuval.passes.base import Change, PassError
from gpuval.passes.rewriter.rewriter import Rewriter
from gpuval.passes.rewriter.splice import Edit, splice
from gpuval.passes.selective import SelectivePass
from gpuval.spirv.edit.context import GLSL, Context
from gpuval.spirv.edit.values import Value
from gpuval.spirv.ir.module import Instruction, Module

Method = TypeVar("Method", bound=Callable[..., None])
_Kind = int | tuple[str, int]  # an opcode, or the set and number of an extended instruction


def matches(*opcodes: int, glsl: Iterable[int] = ()) -> Callable[[Method], Method]:
    """Mark a method `(self, value, r)` as the rewrite of these opcodes and GLSL.std.450 instructions."""

    def mark(method: Method) -> Method:
        vars(method).setdefault("matches", []).extend([*opcodes, *((GLSL, number) for number in glsl)])
        return method

    return mark


class RecordedChanges(list[Change]):
    """Changes that the rewriter recorded, and that are known to be all, so the modules need no aligning."""


@dataclass(frozen=True)
class PatternPass(SelectivePass):
    """A pass whose `@matches` methods are each given an instruction and a Rewriter. Where one edits, that is a site."""

    def apply(self, ctx: Context) -> Sequence[Change]:
        """Record every edit, and then make them all. If a method edited through `ctx`, the record has gaps."""
        if not self.find_matches(ctx, self._collect_methods()):
            return []
        chosen = set(self.chosen(self.candidates(ctx))) if self.sites else None
        known = set(ctx.module.instructions())
        before = _snapshot(ctx.module, known)
        found = list(self._run_methods(ctx, chosen))
        edited_directly = before != _snapshot(ctx.module, known)
        if found:
            splice(ctx, [edit for edit, _ in found])
        changes = [Change([edit.old], contract=r.contract, made=edit.code) for edit, r in found]
        return changes if edited_directly else RecordedChanges(changes)

    def candidates(self, ctx: Context) -> list[Instruction]:
        # Only running the methods shows where they edit, and they may declare things, so they get a copy.
        copy = ctx.module.copy()
        ours = dict(zip(copy.instructions(), ctx.module.instructions(), strict=True))
        return [ours[edit.old] for edit, _ in self._run_methods(Context(copy), None)]

    def _collect_methods(self) -> dict[_Kind, list[Callable[[Value, Rewriter], None]]]:
        """Return the methods that are marked with @matches, by each kind of instruction that they take."""
        found: dict[_Kind, list[Callable[[Value, Rewriter], None]]] = {}
        for name in dict.fromkeys(name for base in type(self).__mro__ for name in vars(base)):
            for kind in getattr(getattr(type(self), name, None), "matches", ()):
                found.setdefault(kind, []).append(getattr(self, name))
        if not found:
            raise PassError(f"{type(self).__name__} has no method marked with @matches")
        return found

    def find_matches(self, ctx: Context, kinds: Collection[_Kind]) -> list[Instruction]:
        """Return the instructions of these kinds, in the order of the module."""
        code = (inst for function in ctx.module.functions for block in function.blocks for inst in block.body)
        return [inst for inst in code if inst.opcode in kinds or ctx.extended(inst) in kinds]

    def _run_methods(self, ctx: Context, chosen: Collection[Instruction] | None) -> Iterator[tuple[Edit, Rewriter]]:
        """Yield the edit of each matching instruction, or of those in `chosen`. The first method that edits wins."""
        methods = self._collect_methods()
        for inst in self.find_matches(ctx, methods):
            if chosen is not None and inst not in chosen:
                continue
            extended = ctx.extended(inst)
            for_extended = methods.get(extended, []) if extended else []
            for method in for_extended + methods.get(inst.opcode, []):
                rewriter = Rewriter(ctx, inst)
                method(rewriter.site, rewriter)
                if edit := rewriter.finish():
                    yield edit, rewriter
                    break


def _snapshot(module: Module, known: Collection[Instruction]) -> list[tuple[object, ...]]:
    """Return a module's content, less the declarations and features that are new, as those change nothing unused."""
    sections = (module.capabilities, module.extensions, module.imports, module.declarations)
    added = {inst for section in sections for inst in section if inst not in known}
    return [(inst, inst.opcode, inst.type, inst.id, *inst.args) for inst in module.instructions() if inst not in added]
