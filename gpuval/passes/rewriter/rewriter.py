"""The emitter that a PatternPass writes its new code with."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuval.passes.base import PassError
from gpuval.passes.contract import Contract
from gpuval.passes.rewriter.inheritance import inherit_decorations
from gpuval.passes.rewriter.splice import Edit
from gpuval.spirv.edit.builder import TERMINATORS
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.emitter import Emitter, require_one_bool
from gpuval.spirv.edit.values import Operand, Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction


class Rewriter(Emitter):
    """An Emitter that records the code that goes before one instruction, the site, and what becomes of the site.

    The module changes only once the pass has seen every site, so `ctx` answers for the pass's input throughout.
    """

    keeps_empty_else = True  # so that coverage shows whether a condition ever failed

    def __init__(self, ctx: Context, site: Instruction) -> None:
        super().__init__(ctx)
        self.contract: Contract | None = None  # set it where this site's is not the pass's
        self.site = self.wrap(site)
        self._edit = Edit(site, self.builder.code, self.locals)
        self._decorated_like: dict[int, Value] = {}  # whose decorations a new value takes, where not the site's

    def by_component(self, value: Value) -> Value:
        """Emit the operation of `value` once for each component of its operands, and join the results."""
        leading: list[Operand] = []
        if self.ctx.extended(value.instruction):
            instruction_set, number = value.instruction.args[:2]
            leading = [self.value(instruction_set), number]
        by_component = zip(*map(self.components, value.operands), strict=True)
        results = [self.emit(value.opcode, *leading, *operands, type=value.scalar) for operands in by_component]
        return self.construct(value.type, results)

    def inherit(self, new: Value, old: Value) -> Value:
        """Give `new` the decorations of `old`, in place of the site's."""
        self._decorated_like[new.id] = old
        return new

    def skip_unless(self, condition: Value, label: int) -> None:
        """Begin an `if` that merges at a block of the module. Where the condition fails, it goes straight there."""
        builder = self.builder
        otherwise = self.ctx.fresh_id()
        builder.begin_if(require_one_bool(condition), otherwise, label)
        onward = self.ctx.fresh_id()
        builder.jump(onward)
        builder.begin_block(otherwise)
        builder.jump(label)
        builder.begin_block(onward)

    @contextmanager
    def breakable(self, label: int, as_loop: bool) -> Iterator[None]:
        """Run what is emitted inside once, and let it `jump` to `label` from inside an `if`, as `break` does.

        It is a loop of one trip, or a switch with only a default. Only the latter lets a `continue` pass through.
        """
        if as_loop:
            with self.builder.loop(after=label):
                yield
        else:
            self.builder.emit(Op.SelectionMerge, 0, label, 0)
            selector, body = self.word(0), self.ctx.fresh_id()
            self.builder.emit(Op.Switch, 0, selector.id, body)
            self.builder.begin_block(body)
            yield

    def replace(self, old: Value, new: Value) -> None:
        """Remove the site, and give its users and its name to `new`."""
        if new.type != old.type or not old.id:
            raise PassError(f"{self.ctx.describe(old.instruction)} can be replaced only by a value of its own type")
        self._remove(old)
        self._edit.replacement = new.id

    def erase(self, old: Value) -> None:
        """Remove the site, which nothing may use. A terminator takes its OpSelectionMerge with it."""
        if old.id and any(map(self.ctx.block_of, self.ctx.users(old.id))):
            raise PassError(f"{self.ctx.describe(old.instruction)} is still used, so replace it")
        self._remove(old)

    def _remove(self, old: Value) -> None:
        if old != self.site:
            raise PassError("only the instruction that matched can be replaced or erased")
        self._edit.erased = True

    def finish(self) -> Edit | None:
        """Check and return all that was recorded. Return None if the pass left this instruction alone."""
        edit, site = self._edit, self.site.instruction
        if not (edit.code or edit.erased):
            return None
        if self.builder.ended != (edit.erased and site.opcode in TERMINATORS):
            raise PassError(f"at {self.ctx.describe(site)}: new code must end the block just if it erases a terminator")
        used = {id for inst in edit.code for id in inst.operand_ids()}
        if site.id and (site.id == edit.replacement or site.id in used):
            raise PassError(f"the new code comes before {self.ctx.describe(site)}, so it cannot use its result")
        for inst in edit.code:
            source = self._decorated_like.get(inst.id, self.site)
            edit.annotations += inherit_decorations(self.ctx, source, self.wrap(inst))
        return edit
