"""The ways from one block to the next: which of them a branch can take, and what holds where they meet."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuval.spirv.analysis.ranges.conditions import Arrivals, assume, narrow, range_at
from gpuval.spirv.analysis.ranges.intervals import FALSE, TRUE, Interval, integer_bounds, truth_of, union
from gpuval.spirv.analysis.ranges.scalars import Facts, Node, ScalarNode, Symbol, Value
from gpuval.spirv.analysis.ranges.state import BlockRun, Memory, WalkState
from gpuval.spirv.analysis.switches import switch_cases
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction


class Edge(NamedTuple):
    """A way out of a BlockRun that can be taken, with what holds along it."""

    source: BlockRun
    memory: Memory  # its own copy
    facts: Facts  # which may be shared, and so are never changed
    values: list[Value]  # what it brings to each phi of its target, or the value that it returns


def find_ways_on(state: WalkState, terminator: Instruction) -> dict[int, Facts]:
    """Return the blocks that a branch can go to, by label, each with the facts that hold on the way there."""
    if terminator.opcode == Op.Branch:
        return {terminator.args[0]: state.facts}
    if terminator.opcode == Op.Switch:
        return _find_cases(state, terminator)
    condition_id, if_true, if_false, *_weights = terminator.args
    (condition,) = state.values[condition_id]
    known = truth_of(state.range_of(condition))
    if known is not None or if_true == if_false:
        return {if_true if known else if_false: state.facts}
    ways = {if_true: state.facts.copy(), if_false: state.facts.copy()}
    assume(ways[if_true], condition.symbol, True)
    assume(ways[if_false], condition.symbol, False)
    return ways


def _find_cases(state: WalkState, switch: Instruction) -> dict[int, Facts]:
    selector_id, default, *_cases = switch.args
    (selector,) = state.values[selector_id]
    values, width = state.range_of(selector), state.shape_of(selector_id).width
    low, high = integer_bounds(values, width, signed=values.low < 0)
    numbers_by_label: dict[int, set[int]] = {}
    for literal, label in switch_cases(switch).items():
        number = low + (literal - low) % (1 << width)
        if number <= high:
            numbers_by_label.setdefault(label, set()).add(number)
    ways = {}
    for label, numbers in numbers_by_label.items():
        ways[label] = state.facts.copy()
        narrow(ways[label], selector.symbol, Interval(min(numbers), max(numbers)))
    if sum(map(len, numbers_by_label.values())) < high - low + 1:
        ways[default] = state.facts
    return ways


def join_facts(edges: Sequence[Edge]) -> Facts:
    """Return the facts that hold whichever edge is taken."""
    facts = edges[0].facts
    for edge in edges[1:]:
        if (others := edge.facts) is not facts:
            facts = {symbol: union(values, others[symbol]) for symbol, values in facts.items() if symbol in others}
    return facts


def join_memory(edges: Sequence[Edge]) -> Memory:
    """Return the memory where these edges meet. The first edge gives up its copy for that."""
    memory = edges[0].memory
    differing = {
        variable: None for edge in edges[1:] for variable, value in edge.memory.items() if value is not memory[variable]
    }
    for variable in differing:
        columns = zip(*[edge.memory[variable] for edge in edges], strict=True)
        memory[variable] = tuple(
            [scalars[0] if len(set(scalars)) == 1 else _join_scalars(edges, scalars) for scalars in columns]
        )
    return memory


def join_values(edges: Sequence[Edge], position: int) -> Value:
    """Return the result of a phi or a call, from the values at this position that the edges bring."""
    ways_in = [deciding_node(edge) for edge in edges]
    result = []
    for scalars in zip(*[edge.values[position] for edge in edges], strict=True):
        scalar = _join_scalars(edges, scalars)
        if scalar.symbol is not scalars[0].symbol:  # the way in matters only if the numbers differ
            scalar.needs = [*scalars, *ways_in]
        result.append(scalar)
    return tuple(result)


def deciding_node(edge: Edge) -> Node:
    """Return what decides whether an edge is taken."""
    return edge.source.branch or edge.source


def _join_scalars(edges: Sequence[Edge], scalars: Sequence[ScalarNode]) -> ScalarNode:
    """Return a ScalarNode that is one of these, each of which comes by its own edge."""
    symbols = [scalar.symbol for scalar in scalars]
    if len(set(symbols)) == 1:
        return ScalarNode(symbols[0], scalars)
    ranges = [range_at(edge.facts, symbol) for edge, symbol in zip(edges, symbols, strict=True)]
    joined = Symbol(ranges[0])
    for values in ranges:
        joined.range = union(joined.range, values)
        if values is TRUE or values is FALSE:
            joined.condition = Arrivals([(symbol, edge.facts) for edge, symbol in zip(edges, symbols, strict=True)])
    return ScalarNode(joined, scalars)
