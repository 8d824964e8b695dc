"""Makes specialisation constants into values that the host gives at run time, so that trying one costs no compile."""

from collections.abc import Iterable

from gpuval.instrument.copies import Renamed
from gpuval.instrument.emit import IdEmitter
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Function, Instruction


class RuntimeConstants:
    """The instrument that computes, at the start of each function, the constants that it uses of those given."""

    def __init__(self, emit: IdEmitter, flow: Flow, spec_ids: Iterable[int]) -> None:
        """They must be booleans or 32-bit integers that size nothing."""
        self.emit, self.flow = emit, flow
        self.words = {spec_id: emit.counter() for spec_id in spec_ids}
        self._given = {each.id: self.words[each.spec_id] for each in flow.interface.spec if each.spec_id in self.words}
        self._following: dict[int, Instruction] = {}
        for i in flow.ctx.module.declarations:
            derived = i.opcode in (Op.SpecConstantOp, Op.SpecConstantComposite)
            if i.id in self._given or (derived and not self._following.keys().isdisjoint(i.operand_ids())):
                self._following[i.id] = i

    def begin_function(self, function: Function, renamed: Renamed) -> None:
        emit, needed = self.emit, {id for i in function.instructions() for id in i.operand_ids()}
        for i in reversed(self._following.values()):
            needed.update(i.operand_ids() if i.id in needed else ())
        for i in (i for i in self._following.values() if i.id in needed):
            if i.id in self._given:
                word = emit(Op.Load, emit.uint, self._given[i.id])
                convert = (
                    (Op.INotEqual, i.type, word, emit.word(0)) if i.type == emit.bool else (Op.Bitcast, i.type, word)
                )
                renamed[i.id] = word if i.type == emit.uint else emit(*convert)
                continue
            args = [renamed.get(word, word) if at in i.id_positions else word for at, word in enumerate(i.args)]
            opcode, *operands = args if i.opcode == Op.SpecConstantOp else [Op.CompositeConstruct, *args]
            renamed[i.id] = emit(opcode, i.type, *operands)
