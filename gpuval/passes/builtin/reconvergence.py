"""Finds where a new branch could change what a subgroup operation computes.

Invocations that part at a branch are sure to meet again at its merge only if control flow was uniform before it, or if
the shader asks for maximal reconvergence. Elsewhere they may stay apart, and a later subgroup operation sees fewer.
"""

from gpuval.passes.builtin.modes import has_mode
from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.analysis.dependence import DependenceGraph, graph_of
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Decoration, ExecutionMode, Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.reflect.places import Place


class Reconvergence(Analysis):
    """The entry points of a module whose subgroup operations depend on invocations staying together."""

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self._graphs: list[DependenceGraph] = []
        self._discarding: list[DependenceGraph] = []  # a discard in a callee makes flow diverge, unseen by the graph
        for entry in ctx.entry_points():
            _model, entry_function, *_ = entry.args
            code = [inst for function in ctx.call_tree(entry_function) for inst in function.instructions()]
            reconverges = has_mode(ctx, entry_function, ExecutionMode.MaximallyReconvergesKHR)
            if not reconverges and any(map(is_subgroup_operation, code)):
                self._graphs.append(graph := graph_of(ctx, entry_function, _find_places(ctx)))
                if any(inst.opcode in (Op.Kill, Op.TerminateInvocation) for inst in code):
                    self._discarding.append(graph)

    def spoiled_by(self, inst: Instruction) -> bool:
        return True

    def may_branch(self, at: Instruction) -> bool:
        """Tell whether a branch that is put in before `at` leaves every subgroup operation as it was."""
        for graph in self._graphs:
            meets_again = graph.runs_uniformly(at) and graph not in self._discarding
            if self._ctx.function_of(at) in graph.functions and not meets_again:
                return False
        return True


def _find_places(ctx: Context) -> dict[int, Place]:
    """Return the place of each built-in and descriptor. Full reflection refuses some stages' resources."""
    places: dict[int, Place] = {}
    for variable in (inst.id for inst in ctx.module.declarations if inst.opcode == Op.Variable):
        if builtin := ctx.decoration(variable, Decoration.BuiltIn):
            places[variable] = ("builtin", builtin[0], 0)
        elif binding := ctx.decoration(variable, Decoration.Binding):
            (descriptor_set,) = ctx.decoration(variable, Decoration.DescriptorSet) or (0,)
            places[variable] = ("binding", descriptor_set, binding[0])
    return places


def is_subgroup_operation(inst: Instruction) -> bool:
    """Tell whether an instruction's result depends on which invocations of a subgroup run it together."""
    return OP_CLASSES[inst.opcode] in ("Group", "Non-Uniform") or inst.name.startswith("OpCooperativeMatrix")
