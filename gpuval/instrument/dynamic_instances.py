"""Tells apart the dynamic instances of an instruction: its runs in different calls and in different iterations."""

from collections.abc import Collection
from functools import cached_property

from gpuval.instrument.control import PrivateWord
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Function

_HASH_FACTOR = 0x9E3779B1  # a prime near 2**32 over the golden ratio


class DynamicInstances(Instrument):
    """The instrument that keeps `context`, a hash of the calls and the iterations that an invocation is in.

    Two invocations run the same dynamic instance of an instruction if their contexts are equal there.
    """

    opcodes: Collection[int] | None = (Op.FunctionCall,)

    @cached_property
    def context(self) -> PrivateWord:
        return PrivateWord(self.emit)

    @cached_property
    def _loop_shares(self) -> dict[int, PrivateWord]:
        """What each loop has added to the context, by the label of its merge block."""
        return {each.operand_ids()[0]: PrivateWord(self.emit) for each in self.flow.code if each.opcode == Op.LoopMerge}

    def _find_loop_share(self, block: Block) -> PrivateWord | None:
        """Return the share of the loop whose header this block is."""
        merge = block.merge
        return self._loop_shares[merge.operand_ids()[0]] if merge and merge.opcode == Op.LoopMerge else None

    def begin_function(self, function: Function) -> None:
        for block in function.blocks:
            if share := self._find_loop_share(block):
                share.store(0)

    def begin_block(self, block: Block) -> None:
        """Add to the context at each iteration, and take it all off after the loop, where invocations meet again."""
        if share := self._loop_shares.get(block.id):  # a loop ends here
            self.context.store(self.context.load() - share.load())
            share.store(0)
        if share := self._find_loop_share(block):
            self.context.add(hash_id(block.id))
            share.add(hash_id(block.id))

    def before(self, visit: Visit) -> None:
        self._context_of_caller = self.context.load()
        self.context.store(self._context_of_caller + hash_id(visit.original.id))

    def after(self, visit: Visit) -> None:
        self.context.store(self._context_of_caller)


def hash_id(id: int) -> int:
    """Return a well-mixed word for an id, so that different sums of such words are unlikely to be equal."""
    return pow(_HASH_FACTOR, id, 1 << 32)


def mix(word: Value) -> Value:
    """Emit a well-mixed hash of a word, so that different sums of such hashes are unlikely to be equal."""
    product = (word + 1) * _HASH_FACTOR
    return (product ^ (product >> 15)) * _HASH_FACTOR
