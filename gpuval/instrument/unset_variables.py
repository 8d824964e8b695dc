"""Fills each variable that may be read before it is set with a stand-in, and does the same for OpUndef."""

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.undefined_values import UndefinedValues, list_uses
from gpuval.spirv.analysis.local_variables import LocalVariables
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.module import Function, Instruction
from gpuval.spirv.memory import read_by
from gpuval.spirv.reflect.interface import used_members


class UnsetVariables(Instrument):
    """The instrument for the variables of functions, private variables and outputs."""

    def __init__(self, copy: InstrumentedCopy, undefined_values: UndefinedValues) -> None:
        super().__init__(copy)
        self._values = undefined_values
        self._locals = self.flow.ctx.analysis(LocalVariables)
        declared = (*self.flow.ctx.module.declarations, *self.flow.code)
        self._undefs = [each for each in declared if each.opcode == Op.Undef]

    def begin_function(self, function: Function) -> None:
        ctx = self.flow.ctx
        for variable in function.blocks[0].body:
            if variable.opcode == Op.Variable and self._locals.may_be_unset(variable, function):
                self._fill(variable)
        for undef in self._undefs:
            user = next((user for user in ctx.users(undef.id) if ctx.function_of(user) is function), None)
            if not user:
                continue
            if stand_in := self._values.make_unset(
                self.emit.type_by_id(undef.type), "an undefined value is used", user
            ):
                self.copy.walker.substitute(undef.id, stand_in)

    def begin_invocation(self) -> None:
        unset = [each for each in self._list_own_globals() if self._locals.may_be_unset(each, self.flow.functions[0])]
        if unset or self._values.unset_at:
            self._values.draw_unset_values()
        for variable in unset:
            self._fill(variable)

    def _list_own_globals(self) -> list[Instruction]:
        """Return the private variables and outputs that this entry point's code uses."""
        ctx, functions = self.flow.ctx, set(self.flow.functions)
        return [
            each
            for each in ctx.module.declarations
            if each.opcode == Op.Variable
            and ctx.types[each.type].storage in (StorageClass.Private, StorageClass.Output)
            and any(ctx.function_of(user) in functions for user in ctx.users(each.id))
        ]

    def _fill(self, variable: Instruction) -> None:
        emit, pointer = self.emit, self.emit.value(variable.id)
        is_output = pointer.type.storage == StorageClass.Output
        stand_in = self._values.make_unset(emit.element_of(pointer.type), *self._describe(variable, is_output))
        if not stand_in:
            return
        if is_output and stand_in.type.members:
            # A clip distance that the shader never touches would clip the draw once it is written.
            for member in used_members(self.flow.ctx, variable, self.flow.code):
                emit.store(emit.access(pointer, member), emit.extract(stand_in, member))
        else:
            emit.store(pointer, stand_in)

    def _describe(self, variable: Instruction, is_output: bool) -> tuple[str, Instruction]:
        """Return the words for a variable's being unset, and the instruction that a message should point at."""
        name = self._values.name_variable(variable)
        uses = [use for use, _ in list_uses(self.flow, variable)]
        if is_output:
            return f"the output {name} is not always or not wholly written", uses[0]
        first_read = next((use for use in uses if _leads_to_read(self.flow.ctx, use)), uses[0])
        # Compilers copy each `out` argument through a variable of their own.
        if name == "param" and any(use.opcode == Op.FunctionCall for use in uses):
            return "an out parameter is not always set", first_read
        return f"{name} is read before it is set", first_read


def _leads_to_read(ctx: Context, use: Instruction) -> bool:
    """Tell whether an instruction reads memory, or is an access chain whose pointer is read through."""
    if use.opcode in CHAIN_OPS:
        return any(_leads_to_read(ctx, user) for user in ctx.users(use.id))
    return read_by(ctx, use) is not None
