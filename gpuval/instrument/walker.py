"""The one walk over a module's code, which copies each instruction and lets visitors emit around it."""

from collections.abc import Collection, Sequence

from gpuval.spirv.edit.builder import into_blocks
from gpuval.spirv.edit.emitter import Emitter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Function, Instruction

_BLOCK_OPENERS = (Op.Phi, Op.Variable)  # no other code may come before these
_LINE_MARKERS = (Op.Line, Op.NoLine)


class Visit:
    """One instruction on its way into the copy.

    `original` never changes, so analyses of the source module apply to it. `copy` is what will be emitted. It has the
    same result id, and its operands already follow every earlier `replace_result`.
    """

    __slots__ = ("_walker", "block", "copy", "emitted", "opcode", "original")

    def __init__(self, walker: "Walker", original: Instruction, copy: Instruction, block: Block) -> None:
        self._walker, self.original, self.copy, self.block = walker, original, copy, block
        self.opcode = original.opcode
        self.emitted: Instruction | None = copy

    @property
    def operands(self) -> list[Value]:
        """The copy's operands that are values, which leaves out literals, labels and instruction sets."""
        return self._walker.emit.wrap(self.copy).operands

    def operand(self, position: int) -> Value:
        """Return the copy's operand at this position in its `args`."""
        return self._walker.emit.value(self.copy.args[position])

    def set_operand(self, position: int, value: Value) -> None:
        """Change the copy's operand at this position in its `args`. It is for `before`."""
        self.copy.args[position] = value.id

    def drop(self, result: Value | None = None) -> None:
        """Leave the instruction out of the copy. If it has a result, give the value for that. It is for `before`."""
        self.emitted = Instruction(Op.CopyObject, self.copy.type, self.copy.id, [result.id]) if result else None

    @property
    def result(self) -> Value:
        """The instruction's result, or what an earlier visitor put in its place. It is for `after`."""
        return self._walker.current(self.original.id)

    def replace_result(self, value: Value) -> None:
        """Make all later code use this value in place of the result. It is for `after`."""
        self._walker.substitute(self.original.id, value)


class CodeVisitor:
    """The hooks that the Walker calls. Each may emit code, and by default does nothing."""

    opcodes: Collection[int] | None = None  # the instructions that `before` and `after` see; None for all

    def begin_function(self, function: Function) -> None:
        """Emit at the start of a function, after its variables."""

    def begin_iteration(self, header: Block) -> None:
        """Emit at the top of a loop, ahead of its header's own code. Only here may code always return."""

    def begin_block(self, block: Block) -> None:
        """Emit at the start of a block, after its phis."""

    def before(self, visit: Visit) -> None:
        """Emit before an instruction. Phis, variables, merge instructions and line markers are not visited."""

    def after(self, visit: Visit) -> None:
        """Emit after an instruction, unless it ends its block."""


class Walker:
    """Rebuilds functions with the code that its visitors emit. At each point it calls them in the order given."""

    def __init__(self, emit: Emitter, visitors_branch: bool = True) -> None:
        """Without `visitors_branch` they must emit no control flow, and loops stay exactly as they are."""
        self.emit, self._visitors_branch = emit, visitors_branch
        self.renamed: dict[int, int] = {}  # the ids that later code of this function uses in place of others
        self._visitors: Sequence[CodeVisitor] = ()
        self._by_hook: dict[str, list[CodeVisitor]] = {}
        self._by_opcode: dict[int, tuple[list[CodeVisitor], list[CodeVisitor]]] = {}  # for `before`, and for `after`

    def current(self, id: int) -> Value:
        """Return the value that stands for an id of the original at this point."""
        return self.emit.value(self.renamed.get(id, id))

    def substitute(self, id: int, value: Value) -> None:
        """Make the rest of this function use a value in place of an id of the original."""
        self.renamed[id] = value.id

    def walk(self, functions: Sequence[tuple[Function, Function]], visitors: Sequence[CodeVisitor]) -> None:
        """Take each original function with an untouched copy of it, and rewrite that copy in place."""
        self._visitors, self._by_hook, self._by_opcode = visitors, {}, {}
        for original, copy in functions:
            if original.blocks:
                self._walk_function(original, copy)

    def _find_visitors(self, hook: str) -> list[CodeVisitor]:
        """Return the visitors that override a hook."""
        if hook not in self._by_hook:
            default = getattr(CodeVisitor, hook)
            self._by_hook[hook] = [each for each in self._visitors if getattr(type(each), hook) is not default]
        return self._by_hook[hook]

    def _find_visitors_around(self, opcode: int) -> tuple[list[CodeVisitor], list[CodeVisitor]]:
        """Return the visitors whose `before` is called for an opcode, and those whose `after` is."""
        before, after = (
            [each for each in self._find_visitors(hook) if each.opcodes is None or opcode in each.opcodes]
            for hook in ("before", "after")
        )
        self._by_opcode[opcode] = ([], []) if opcode in _LINE_MARKERS else (before, after)
        return self._by_opcode[opcode]

    def _walk_function(self, function: Function, copy: Function) -> None:
        emit = self.emit
        code: list[Instruction] = []
        emit.builder.code = code
        emit.locals, self.renamed = [], {}
        last_labels: dict[int, int] = {}  # for each block, the label of its last piece once visitors have split it
        for block, block_copy in zip(function.blocks, copy.blocks, strict=True):
            self._walk_block(function, block, block_copy)
            last_labels[block.id] = next(each.id for each in reversed(code) if each.opcode == Op.Label)
        self._mend_phis(copy, last_labels)
        copy.blocks = into_blocks(code)
        copy.blocks[0].body[:0] = emit.locals

    def _mend_phis(self, copy: Function, last_labels: dict[int, int]) -> None:
        """Point the function's own phis at replaced values and split blocks. A loop's are known only now."""
        for block in copy.blocks:
            for phi in block.body:
                if phi.opcode == Op.Phi:
                    phi.args[::2] = [self.renamed.get(value, value) for value in phi.args[::2]]
                    phi.args[1::2] = [last_labels[label] for label in phi.args[1::2]]

    def _walk_block(self, function: Function, block: Block, block_copy: Block) -> None:
        code, renamed = self.emit.builder.code, self.renamed
        openers = [at for at, each in enumerate(block.body) if each.opcode in _BLOCK_OPENERS]
        start = openers[-1] + 1 if openers else 0
        code += [block_copy.label, *block_copy.body[:start]]
        if block is function.blocks[0]:
            for visitor in self._find_visitors("begin_function"):
                visitor.begin_function(function)
        merge, terminator = block_copy.merge, block_copy.terminator
        merge_before_terminator = merge
        if merge and merge.opcode == Op.LoopMerge and self._visitors_branch:
            self._split_loop_header(block, merge)
            merge_before_terminator = None
        for visitor in self._find_visitors("begin_block"):
            visitor.begin_block(block)
        for original, copy in zip(block.body[start:], block_copy.body[start:], strict=True):
            if copy is merge:
                continue
            if renamed:
                for position in copy.id_positions:
                    copy.args[position] = renamed.get(copy.args[position], copy.args[position])
            before, after = self._by_opcode.get(copy.opcode) or self._find_visitors_around(copy.opcode)
            if not (before or after or copy is terminator):
                code.append(copy)
                continue
            visit = Visit(self, original, copy, block)
            for visitor in before:
                visitor.before(visit)
            if copy is terminator:
                code += [merge_before_terminator, copy] if merge_before_terminator else [copy]
                continue
            if visit.emitted:
                code.append(visit.emitted)
            for visitor in after:
                visitor.after(visit)

    def _split_loop_header(self, header: Block, merge: Instruction) -> None:
        """End a loop's header at once, and move its code to a block of its own.

        The back edge and OpLoopMerge must share a block, which a visitor's branches would part. The loop loses its hint
        to unroll, as a long one would take minutes to compile with its instruments.
        """
        builder, body = self.emit.builder, self.emit.ctx.fresh_id()
        merge_label, continue_label = merge.args[:2]
        builder.emit(Op.LoopMerge, 0, merge_label, body if continue_label == header.id else continue_label, 0)
        if visitors := self._find_visitors("begin_iteration"):
            builder.begin_block()
            for visitor in visitors:
                visitor.begin_iteration(header)
        builder.begin_block(body)
