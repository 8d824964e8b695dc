"""Records what the last iterations of each loop did, in order, so that the search can tell sequences of them apart.

Each compare that comes out true, and each case of a switch, adds a number of its own to a running sum. What one
iteration adds is its *signature*, of one byte. Two words for each loop hold the signatures of its last 8 iterations.
"""

from typing import NamedTuple
from zlib import crc32

from gpuval.instrument.control import Merge, PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.reachability import reachable
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Instruction
from gpuval.spirv.loops import Loops

_MAX_LOOPS = 8  # each takes two stores, which are slow to compile
_SIGNATURE_BITS = 8
_SIGNATURE_MASK = (1 << _SIGNATURE_BITS) - 1


class _LoopWords(NamedTuple):
    """The private words of one loop."""

    sum_at_start: PrivateWord  # of the current iteration
    newer: PrivateWord  # the last four signatures, with the latest in the lowest byte
    older: PrivateWord  # the four before those


class LoopHistory(Instrument):
    """The instrument that keeps the signatures. Probes calls it, and does so only in a copy that is for steering."""

    def __init__(self, copy: InstrumentedCopy) -> None:
        super().__init__(copy)
        self.columns: list[list[int]] = []  # for each loop, those of its two words in a record, the newer first
        self._by_header: dict[int, _LoopWords] = {}
        self._by_end: dict[int, list[_LoopWords]] = {}  # by the label of a block at which an iteration is over
        self.decisions: set[Instruction] = set()  # the compares and switches within those loops
        for header, decisions in _find_loops_with_decisions(self.flow)[:_MAX_LOOPS]:
            self._add_loop(header)
            self.decisions |= decisions
        switches = (each for each in self.decisions if each.opcode == Op.Switch)
        self._case_labels = {label for switch in switches for label in switch.operand_ids()[1:]}
        if self.decisions:
            self._sum = PrivateWord(self.emit)

    def _add_loop(self, header: Block) -> None:
        assert header.merge
        words = _LoopWords(PrivateWord(self.emit), self.control.counter(Merge.OR), self.control.counter(Merge.OR))
        self.columns.append([words.newer.column, words.older.column])
        self._by_header[header.id] = words
        for merge_or_continue_target in header.merge.operand_ids():
            self._by_end.setdefault(merge_or_continue_target, []).append(words)

    def begin_block(self, block: Block) -> None:
        for words in self._by_end.get(block.id, ()):
            self._push_signature(words)
        if block.id in self._by_header:
            self._by_header[block.id].sum_at_start.store(self._sum.load())
        if block.id in self._case_labels:
            self._sum.add(_number_of(block.label))

    def note_outcome(self, compare: Instruction, is_true: Value) -> None:
        """Emit the adding of a compare's number to the sum, where it came out true."""
        if compare in self.decisions:
            self._sum.add(self.emit.select(is_true, _number_of(compare), 0))

    def _push_signature(self, words: _LoopWords) -> None:
        # The 1 tells an iteration in which nothing was true from one that never ran.
        signature = (self._sum.load() - words.sum_at_start.load() + 1) & _SIGNATURE_MASK
        newer = words.newer.load()
        words.older.store(words.older.load() << _SIGNATURE_BITS | newer >> (32 - _SIGNATURE_BITS))
        words.newer.store(newer << _SIGNATURE_BITS | signature)


def _number_of(instruction: Instruction) -> int:
    """Return an arbitrary number from 1 to 254, which is the same in every run."""
    return crc32(str(instruction.origin).encode()) % (_SIGNATURE_MASK - 1) + 1


def _find_loops_with_decisions(flow: Flow) -> list[tuple[Block, set[Instruction]]]:
    """Return the header of each loop whose iterations can differ, with the compares and switches that it may run."""
    if Op.LoopMerge not in flow.opcodes:
        return []
    found = []
    for function in flow.functions:
        loops = flow.ctx.analysis(Loops, function)
        bodies: dict[int, list[Instruction]] = {header: [] for header in loops.by_header}
        for block in function.blocks:
            for loop in loops.around(block.id):
                bodies[loop.header] += block.body
        for header, body in bodies.items():
            code = reachable(body, lambda instruction: _code_called_by(flow, instruction))
            decisions = {each for each in code if each.opcode in COMPARES or each.opcode == Op.Switch}
            if len(decisions) > 1 or any(each.opcode == Op.Switch for each in decisions):  # one is the loop's own test
                found.append((flow.ctx.cfg(function).blocks[header], decisions))
    return found


def _code_called_by(flow: Flow, instruction: Instruction) -> list[Instruction]:
    if instruction.opcode != Op.FunctionCall:
        return []
    callee, *_arguments = instruction.args
    return list(flow.ctx.function(callee).instructions())
