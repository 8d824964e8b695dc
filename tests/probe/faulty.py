"""A device with a planted fault: modules are altered on their way to a real driver."""

from functools import cache

from msgspec.structs import replace

from gpuval.spirv.edit.builder import Builder
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Decoration, Glsl, Op
from gpuval.spirv.ir.binary import read_module, write_module


class Faulty:
    """A Worker with planted faults, which alter each module on its way to a real driver."""

    def __init__(self, worker, *faults):
        self.worker, self.device, self.faults = worker, worker.device, faults

    def run(self, job):
        altered = alter(job.modules["probe"], self.faults)
        return self.worker.run(replace(job, modules={**job.modules, "probe": altered}))


class Miscompiling:
    """A Worker behind a faulty compiler, which alters every module of a Job, or `only` the one of that name."""

    def __init__(self, worker, *faults, only=None):
        self.worker, self.faults, self.only = worker, faults, only

    def __getattr__(self, name):
        return getattr(self.worker, name)

    def run_all(self, jobs):
        return self.worker.run_all([self._altered(job) for job in jobs])

    def run(self, job):
        return self.run_all([job])[0]

    def _altered(self, job):
        names = [self.only] if self.only else job.modules
        return replace(job, modules=job.modules | {name: alter(job.modules[name], self.faults) for name in names})


@cache
def alter(data, faults):
    module = read_module(data)
    for fault in faults:
        ctx = Context(module)
        for inst in list(module.instructions()):
            fault(ctx, inst)
    return write_module(module)


def _bits_equal(ctx, inst, operand, bits):
    uint, before = ctx.types.get(Op.TypeInt, 32, 0), Builder.at(ctx, inst)
    return before.emit(Op.IEqual, inst.type, before.emit(Op.Bitcast, uint, operand), ctx.constants.id_of(uint, bits))


def compares_bits(ctx, inst):
    """`x == 0` is false for -0."""
    if inst.opcode == Op.FOrdEqual:
        ctx.update(inst, Op.CopyObject, _bits_equal(ctx, inst, inst.args[0], 0))


def folds_exact_form(ctx, inst):
    """`abs(x) <= 0` becomes `x == 0` again, as in Mesa."""
    if inst.opcode == Op.FOrdLessThanEqual and (magnitude := ctx.definition(inst.args[0])).opcode == Op.ExtInst:
        ctx.update(inst, Op.FOrdEqual, magnitude.args[2], inst.args[1])


def ignores_abs(ctx, inst):
    if inst.opcode == Op.ExtInst and inst.args[1] == Glsl.FAbs:
        ctx.update(inst, Op.CopyObject, inst.args[2])


def ignores_nan(ctx, inst):
    if inst.opcode == Op.FUnordEqual:
        inst.opcode = Op.FOrdEqual


def zeroes_second_copies(ctx, inst):
    if inst.opcode == Op.Constant and ctx.constants.declaration(ctx.constants.get(inst.id)) is not inst:
        inst.args[0] = 0


def takes_for_zero(bits):
    def fault(ctx, inst):
        if inst.opcode == Op.FOrdEqual:
            honest = Builder.at(ctx, inst).emit(Op.FOrdEqual, inst.type, *inst.args)
            ctx.update(inst, Op.LogicalOr, honest, _bits_equal(ctx, inst, inst.args[0], bits))

    return fault


def stores_nothing(ctx, inst):
    if inst.opcode in (Op.Store, Op.AtomicIAdd):
        ctx.kill(inst)


def relaxes_to_halves(ctx, inst):
    """No fault: a phone may round every operand of a relaxed instruction to 16 bits."""
    if inst.id and ctx.decoration(inst.id, Decoration.RelaxedPrecision) is not None:
        args, before = list(inst.args), Builder.at(ctx, inst)
        for at in inst.id_positions:
            type_id = ctx.definition(args[at]).type
            if type_id and ctx.types.scalar(type_id).opcode == Op.TypeFloat:
                args[at] = before.emit(Op.QuantizeToF16, type_id, args[at])
        ctx.update(inst, inst.opcode, *args)
