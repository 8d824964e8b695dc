"""Makes specialisation constants into parameters that the host sets, so that trying one costs no compile."""

from collections.abc import Iterable

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Function, Instruction

_DERIVED = (Op.SpecConstantOp, Op.SpecConstantComposite)


class RuntimeConstants(Instrument):
    """The instrument that computes, at the start of each function, those of its constants that follow the parameters.

    The key of each parameter is its SpecId. It must be a boolean or a 32-bit integer that sizes nothing.
    """

    # Some operands of these must be constants, so all of theirs stay as they are.
    opcodes = frozenset(opcode for opcode, name in OP_CLASSES.items() if name in ("Non-Uniform", "Image", "Barrier"))

    def __init__(self, copy: InstrumentedCopy, spec_ids: Iterable[int]) -> None:
        super().__init__(copy)
        parameters = {spec_id: self.control.parameter(spec_id) for spec_id in spec_ids}
        self.spec_ids = list(parameters)
        constants = self.flow.interface.spec
        self._parameters = {each.id: parameters[each.spec_id] for each in constants if each.spec_id in parameters}
        self._variable: dict[int, Instruction] = {}  # those constants, and all that are derived from them, in order
        for declaration in self.flow.ctx.module.declarations:
            follows = declaration.opcode in _DERIVED and not self._variable.keys().isdisjoint(declaration.operand_ids())
            if follows or declaration.id in self._parameters:
                self._variable[declaration.id] = declaration

    def begin_function(self, function: Function) -> None:
        needed = {id for instruction in function.instructions() for id in instruction.operand_ids()}
        for constant in reversed(self._variable.values()):
            if constant.id in needed:
                needed.update(constant.operand_ids())
        for constant in self._variable.values():
            if constant.id in needed:
                self.copy.walker.substitute(constant.id, self._compute(constant))

    def _compute(self, constant: Instruction) -> Value:
        emit, type = self.emit, self.emit.type_by_id(constant.type)
        if constant.id in self._parameters:
            word = self._parameters[constant.id].load()
            return word.differs(0) if type.opcode == Op.TypeBool else emit.bitcast(word, type)
        current = self.copy.walker.current
        operands = [current(word) if at in constant.id_positions else word for at, word in enumerate(constant.args)]
        if constant.opcode == Op.SpecConstantComposite:
            return emit(Op.CompositeConstruct, *operands, type=type)
        opcode = constant.args[0]
        return emit(opcode, *operands[1:], type=type)

    def before(self, visit: Visit) -> None:
        for position in visit.original.id_positions:
            if (id := visit.original.args[position]) in self._variable:
                visit.set_operand(position, self.emit.value(id))
