"""Finds where a fragment shader could come to harm if it ran on as a helper invocation, instead of ending.

A discard may be all that keeps an invocation from an endless loop, a bad index or a null address. A helper's stores
have no effect, but it runs every loop and makes every load. Which values a discard rules out is not known here, so code
is *risky* unless it is harmless with any values at all.
"""

from collections import defaultdict

from gpuval.passes.builtin.reconvergence import is_subgroup_operation
from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.analysis.pointers import origin_of
from gpuval.spirv.analysis.reachability import reachable
from gpuval.spirv.edit.context import GLSL, Context
from gpuval.spirv.enums import Glsl, Op, StorageClass
from gpuval.spirv.ir.module import Block, Function, Instruction
from gpuval.spirv.memory import Footprint, MemoryAccess, MemoryEffect, accesses_of, effect_of
from gpuval.spirv.trips import TripCounts

_MAX_TRIPS = 1024  # a longer loop may be meant to end by a break or a discard
_OWN_MEMORY = (StorageClass.Function, StorageClass.Private, StorageClass.Output)  # where a helper's stores do happen
_DIVISIONS = (Op.SDiv, Op.UDiv, Op.SRem, Op.SMod, Op.UMod)
# The last operand of each is an index, a sample or an offset, which must be within its range.
_INDEXING = (Op.VectorExtractDynamic, Op.VectorInsertDynamic)
_INTERPOLATING = ((GLSL, Glsl.InterpolateAtSample), (GLSL, Glsl.InterpolateAtOffset))
_COMPUTED_OFFSET = 0x10  # among an image instruction's operands
_QUAD_OPERATIONS = (Op.GroupNonUniformQuadBroadcast, Op.GroupNonUniformQuadSwap)


class HelperRisks(Analysis):
    """The places in a module from which a helper invocation could reach risky code."""

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        callees: dict[int, set[int]] = defaultdict(set)  # all by the ids of functions
        callers: dict[int, set[int]] = defaultdict(set)
        calls = [inst for inst in ctx.module.instructions() if inst.opcode == Op.FunctionCall]
        for call in calls:
            caller, callee = ctx.function_of(call), call.args[0]
            assert caller
            callees[caller.id].add(callee)
            callers[callee].add(caller.id)
        pointers = (each for call in calls for each in call.args[1:] if ctx.type_of(each).opcode == Op.TypePointer)
        self._passes_risky_pointers = any(map(self._has_risky_index, pointers))

        risky_code = {inst for function in ctx.module.functions for inst in self._find_risky_code(function)}
        with_risky_code = (each.id for each in ctx.module.functions if not risky_code.isdisjoint(each.instructions()))
        risky_functions = reachable(with_risky_code, callers.__getitem__)
        risky_code.update(call for call in calls if call.args[0] in risky_functions)

        self._risky_labels: set[int] = set()  # of the blocks from which a path leads to risky code in their function
        called_before_risk: set[int] = set()
        for function in ctx.module.functions:
            labels = (block.id for block in function.blocks if not risky_code.isdisjoint(block.body))
            self._risky_labels |= reachable(labels, ctx.cfg(function).predecessors.__getitem__)
            for block in function.blocks:
                called_before_risk.update(self._list_callees_before_risk(block, risky_code))
        self._risky_returns = reachable(called_before_risk, callees.__getitem__)

    def spoiled_by(self, inst: Instruction) -> bool:
        return True

    def is_safe_to_return(self, function: Function) -> bool:
        """Tell whether nothing risky can run after this function has returned. That is so for an entry point."""
        return function.id not in self._risky_returns

    def is_safe_to_go_on(self, function: Function, label: int) -> bool:
        """Tell whether nothing risky can run from the start of this block to the end of the shader."""
        return label not in self._risky_labels and self.is_safe_to_return(function)

    def _list_callees_before_risk(self, block: Block, risky_code: set[Instruction]) -> list[int]:
        """Return the functions that a block calls, and after whose return its own function may run risky code."""
        callees = []
        risk_follows = not self._risky_labels.isdisjoint(block.successors())
        for inst in reversed(block.body):
            if risk_follows and inst.opcode == Op.FunctionCall:
                callees.append(inst.args[0])
            risk_follows = risk_follows or inst in risky_code
        return callees

    def _find_risky_code(self, function: Function) -> list[Instruction]:
        """Return the risky instructions of a function, apart from its calls. A loop is known by its OpLoopMerge."""
        found: list[Instruction] = []
        for block in function.blocks:
            found += filter(self._is_risky, block.body)
            if block.merge and block.merge.opcode == Op.LoopMerge:
                trips = self._ctx.analysis(TripCounts, function).by_header.get(block.id)
                if not trips or trips.count > _MAX_TRIPS:
                    found.append(block.merge)
        return found

    def _is_risky(self, inst: Instruction) -> bool:
        ctx = self._ctx
        if inst.opcode == Op.Unreachable or effect_of(ctx, inst) is MemoryEffect.UNKNOWN:
            return True
        if is_subgroup_operation(inst):  # a helper may take part, and so change what the other invocations get
            return inst.opcode not in _QUAD_OPERATIONS
        if inst.opcode in _DIVISIONS:
            divisor = ctx.constants.get(inst.args[-1])
            return not divisor or any(part.value in (0, -1) for part in divisor.components or (divisor,))
        if (inst.opcode in _INDEXING or ctx.extended(inst) in _INTERPOLATING) and not ctx.constants.get(inst.args[-1]):
            return True
        return any(map(self._is_risky_access, accesses_of(ctx, inst)))

    def _is_risky_access(self, access: MemoryAccess) -> bool:
        storage = self._ctx.type_of(access.target).storage
        if not access.reads and storage not in _OWN_MEMORY:
            return False
        if access.footprint is Footprint.FILTERED:  # a sampler takes any coordinate
            return bool(access.mask & _COMPUTED_OFFSET)
        if access.footprint is not Footprint.POINTEE or storage == StorageClass.PhysicalStorageBuffer:
            return True
        root = origin_of(self._ctx, access.target).root
        is_known = root.opcode == Op.Variable or (
            root.opcode == Op.FunctionParameter and not self._passes_risky_pointers
        )
        return not is_known or self._has_risky_index(access.target)

    def _has_risky_index(self, pointer: int) -> bool:
        """Tell whether a pointer has a computed index, or any index into an array whose length is not fixed."""
        ctx = self._ctx
        root, indices = origin_of(ctx, pointer)
        if root.opcode not in (Op.Variable, Op.FunctionParameter) or not ctx.types[root.type].element:
            return True
        indexed = ctx.types[ctx.types[root.type].element]
        for index in map(ctx.constants.get, indices):
            if not index or indexed.opcode == Op.TypeRuntimeArray:
                return True
            indexed = ctx.types[indexed.members[index.bits] if indexed.members else indexed.element]
        return False
