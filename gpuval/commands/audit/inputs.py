"""The inputs of an audit, each run once on the instrumented copy: plausible ones, then steered, then extreme."""

import copy
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count, islice
from math import prod

from msgspec.structs import replace

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.commands.audit.fitting import beyond_by_place, ending_early, in_bounds, measured_for
from gpuval.commands.audit.trial import AuditTrial, Likelihood, TrialSetup, tried
from gpuval.harness.inputs.search import Search
from gpuval.harness.inputs.solve import Budget, State
from gpuval.harness.inputs.steer import Steering
from gpuval.harness.inputs.values import Dice, InputGenerator, Style
from gpuval.harness.job_builder import JobBuilder, flow_of
from gpuval.harness.options import DispatchOptions, Variation
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.pins import Pins
from gpuval.harness.shapes.kernel import Kernel, ShapedInputs
from gpuval.harness.shapes.sizing import usual_sizes
from gpuval.harness.stages.compute import ComputeStage
from gpuval.harness.stages.extent import branches_on_position, tells_groups_apart
from gpuval.harness.stages.geometry import TILE
from gpuval.instrument.definedness import DefinednessCheck, Run
from gpuval.instrument.divergence import takes_derivative
from gpuval.instrument.entry import EntryVersion, validated
from gpuval.instrument.risks.runs import RiskRunner, SubgroupRunner
from gpuval.instrument.risks.subgroup_log import uses_subgroups
from gpuval.instrument.risks.tracer import RiskTracer, SubgroupTracer
from gpuval.instrument.tracer import Tracer
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn, Op
from gpuval.spirv.ir.module import Block

PLAUSIBLE_INPUTS = 12
_FEW_INPUTS = 4  # where each is costly
_MAX_STEERED = 48
_PLAIN = Style("unit", "few")
_EXTREME = (Style("signed", "small"), Style("wide", "small", "zeros"), Style("large", "any"))
_STRETCH, _SHORT_LIST = 8, 13
_TOP_ROWS, _LEFT_COLUMNS = (1920, 2), (2, 1080)  # of a screen
_MANY_PIXELS, _AT_A_FINISH = (128, 64), 3
_LONG_RUN = 100_000  # loop iterations, over all invocations


def blocks_to_run(flow: Flow) -> list[Block]:
    idle = (Op.Branch, Op.Unreachable, Op.Line, Op.NoLine)
    return [block for block in flow.live_blocks if any(i.opcode not in idle for i in block.body)]


class TrialMaker:
    """For one entry point, on the device that steers."""

    def __init__(self, flow: Flow, all_pins: Sequence[Pins], run: Run, search: Search) -> None:
        self.flow, self.run, self._all_pins, self._search = flow, run, all_pins, search
        self._tracers: dict[Hashable, RiskTracer] = {}
        self._setups: dict[Hashable, TrialSetup] = {}
        self._shapes: dict[Hashable, ShapedInputs | None] = {}
        self._flows: dict[Pins, tuple[Flow, Pins]] = {}
        self._seeds = count(search.seed << 16)
        self._computes = flow.interface.entry.has_workgroups
        alone = self._computes and not tells_groups_apart(flow) and not all_pins[0].groups
        self._options = DispatchOptions(stretch=_STRETCH, groups=(1, 1, 1) if alone else None)

    def _under(self, pins: Pins) -> tuple[Flow, Pins]:
        if pins not in self._flows:
            ctx, entry = self.flow.ctx, self.flow.interface.entry
            sized = replace(pins, spec=usual_sizes(flow_of(ctx, entry, pins))) if self._computes else pins
            self._flows[pins] = flow_of(ctx, entry, sized), sized
        return self._flows[pins]

    def _tracer(self, kind: type[RiskTracer], builder: JobBuilder) -> RiskTracer:
        key = kind.__name__, tuple(builder.flow.layout.spec.items()), Tracer.built_in(builder)
        if key not in self._tracers:
            self._tracers[key] = validated(kind(builder.flow, builder))
        return self._tracers[key].on(builder)

    def _setup(self, pins: Pins, options: DispatchOptions, shape: ShapedInputs | None = None) -> TrialSetup:
        if (key := (pins, options, shape)) not in self._setups:
            builder = JobBuilder(*self._under(pins), options)
            values = InputGenerator(builder, next(self._seeds), True, 0)
            self._setups[key] = TrialSetup(RiskRunner(self._tracer(RiskTracer, builder), self.run), values, shape)
        return self._setups[key]

    def _plausible(self, setup: TrialSetup, number: int, high_finish: bool | None = None) -> AuditTrial:
        inputs = setup.plausible.over(setup.make(_PLAIN), Dice(next(self._seeds)), number)
        if high_finish is not None:
            inputs = setup.plausible.with_finishes(inputs, high_finish)
        return in_bounds(tried(setup, inputs, Likelihood.PLAUSIBLE))

    def plausible(self) -> Iterator[AuditTrial]:
        first = self._opening()
        yield first
        costly = first.setup.builder.large or first.trace.iterations > 4 * _LONG_RUN
        total = max(_FEW_INPUTS if costly else PLAUSIBLE_INPUTS, len(self._all_pins))
        for number in range(total):
            pins = self._all_pins[number % len(self._all_pins)]
            if number:
                yield self._plausible(self._setup(pins, self._options), number)
            if (number < total // 2 or number % 2) and (sloping := self._sloping(first, pins)):
                yield self._plausible(sloping, number)
            if number < 2 and (ending := ending_early(first, pins, number)):
                yield self._plausible(self._setup(ending, self._options), number)
            if number < _FEW_INPUTS and (shape := self._shape(pins)):
                # The shape was fitted to the steering device, and smaller subgroups may need longer arrays.
                reach = tuple((place, size * (1 + uses_subgroups(self.flow))) for place, size in shape.options.reach)
                with suppress(UnsupportedError):
                    yield self._plausible(self._setup(pins, replace(shape.options, reach=reach), shape), number)

    def _sloping(self, trial: AuditTrial, pins: Pins) -> TrialSetup | None:
        """Triangles across which the inputs change, for a shader whose flow may diverge ahead of a derivative."""
        generated = not pins.vertex and BuiltIn.PointCoord not in self.flow.interface.builtins
        if not (generated and any(takes_derivative(risk.at) for risk in trial.risks)):
            return None
        variation = Variation(zoom=1 if pins.size or self._options.small else TILE, slopes=1, sampling=1)
        return self._setup(pins, replace(self._options, variation=variation))

    def _opening(self) -> AuditTrial:
        """Settles the size of the dispatch or draw."""
        pins = self._all_pins[0]
        first = self._plausible(self._setup(pins, self._options), 0)
        lists = dict.fromkeys(measured_for(first, self.flow.loop_conditions), (_SHORT_LIST,))  # as of lights
        if first.trace.iterations > _LONG_RUN and lists:
            self._all_pins = [replace(each, sizes={**lists, **each.sizes}) for each in self._all_pins]
            first = self._plausible(self._setup(pins := self._all_pins[0], self._options), 0)
        if first.trace.iterations > _LONG_RUN and self.flow.interface.entry.stage == "fragment":
            smaller = replace(self._options, small=True)
        elif (beyond := beyond_by_place(first)).any() and not (pins.groups or pins.vertices):
            smaller = first.setup.builder.stage.smaller(first.trace.tracer.by_lane(beyond))[0]
        else:
            return first
        self._options = smaller
        return self._plausible(self._setup(pins, smaller), 0)

    def _shape(self, pins: Pins) -> ShapedInputs | None:
        """For a kernel whose integers must fit each other and the dispatch."""
        if not self._computes:
            return None
        flow, sized = self._under(pins)
        given = self._setup(pins, self._options).builder.pinned
        numbers = tuple(value.tobytes() for _, value in given if value.dtype.kind != "f")
        if (key := (numbers, pins.groups, tuple(pins.sizes.items()), tuple(sized.spec.items()))) not in self._shapes:
            kernel = Kernel(EntryVersion(flow), sized, self.run, self._search, workgroup_memory=False)
            self._shapes[key] = kernel.best() if kernel.has_extents or Op.ArrayLength in flow.opcodes else None
        return self._shapes[key]

    def steered(self, earlier: Sequence[AuditTrial]) -> Iterator[AuditTrial]:
        """For the code that the earlier inputs did not run."""
        ran = set[int | None]().union(*(each.trace.origins() for each in earlier))

        def missed() -> list[tuple[int]]:
            return [(block.label.origin or 0,) for block in blocks_to_run(self.flow) if block.label.origin not in ran]

        for trial, held in islice(self._further(earlier, missed), _MAX_STEERED):
            if not trial.trace.tripped and trial.trace.origins() - ran:
                ran |= trial.trace.origins()
                yield trial
                yield from self._in_same_mode(trial, held)

    def _in_same_mode(self, trial: AuditTrial, held: frozenset[InputField]) -> Iterator[AuditTrial]:
        """Fresh inputs around the uniforms and constants that were steered."""
        if not (modes := [each for each in held if each.memory.role in ("uniform", "spec")]):
            return
        sloping = self._sloping(trial, trial.setup.builder.pins)
        for setup in [sloping or trial.setup] * 2:
            inputs = setup.plausible.over(setup.make(_PLAIN), Dice(next(self._seeds)), PLAUSIBLE_INPUTS)
            for column in modes:
                inputs = column.set(inputs, column.get(trial.inputs))
            yield in_bounds(tried(setup, inputs, Likelihood.STEERED), held)

    def _further(
        self, earlier: Sequence[AuditTrial], missed: Callable[[], list[tuple[int]]]
    ) -> Iterator[tuple[AuditTrial, frozenset[InputField]]]:
        """Each with the inputs that steering set."""
        pins, options, budget = self._all_pins[0], self._options, Budget(self._search.budget)
        states = self._setup(pins, options).builder.stage.variations([self.flow])
        others = [(pins, replace(options, variation=each)) for each in states if not (each.slopes or each.sampling)]
        if branches_on_position(self.flow) and not options.small:
            others.append((pins, replace(options, wide=True)))
            draws = self.flow.interface.entry.stage == "fragment" and not pins.size
            others += ((replace(pins, size=size), options) for size in (_TOP_ROWS, _LEFT_COLUMNS) if draws)
        for other in others:
            with suppress(UnsupportedError, InputError):  # too large, or not of the size of the values given
                if missed():
                    yield self._plausible(self._setup(*other), 0), frozenset()
        flat = dict.fromkeys(each.setup for each in earlier if not each.setup.builder.options.variation.slopes)
        for setup in sorted(flat, key=lambda each: not each.shape)[:3]:
            if (sites := missed()) and budget.left > 0:
                check = DefinednessCheck(EntryVersion(setup.builder.flow).tracer(setup.builder, True), self.run)
                steering = Steering(check, setup.values, budget, sites, set())
                seeds = (State(each.inputs) for each in earlier if each.setup is setup)
                for state in chain(seeds, steering.to_sites(edges=False)):
                    if trace := check.trace(state.inputs):
                        steering.learn(state, trace)
                        if not trace.origins().isdisjoint(at for (at,) in missed()):
                            yield in_bounds(tried(setup, state.inputs, Likelihood.STEERED), state.held), state.held

    def across_a_screen(self) -> Iterator[AuditTrial]:
        """The top rows of a real framebuffer, for a shader that asks where its pixel is."""
        for number, pins in enumerate(self._all_pins[:2]):
            if BuiltIn.FragCoord in self.flow.interface.builtins and not (pins.size or self._options.small):
                with suppress(InputError):  # values that were given for each pixel of the usual draw
                    yield self._plausible(self._setup(replace(pins, size=_TOP_ROWS), self._options), number)

    def at_each_finish(self) -> Iterator[list[AuditTrial]]:
        """With a material at each end of its settings, on enough pixels that some lie in a sharp highlight."""
        pins = self._all_pins[0]
        if self.flow.interface.entry.stage != "fragment" or pins.size or self._options.small:
            return
        if self._setup(pins, self._options).plausible.finishes:
            with suppress(InputError):  # values that were given for each pixel of the usual draw
                setup = self._setup(replace(pins, size=_MANY_PIXELS), self._options)
                for high in False, True:
                    yield [self._plausible(setup, number, high) for number in range(_AT_A_FINISH)]

    def extreme(self) -> Iterator[AuditTrial]:
        setup = self._setup(self._all_pins[0], self._options)
        for style in _EXTREME[: 1 if setup.builder.large else None]:
            # Huge counts would only run each loop to its limit.
            style = replace(style, integers="small") if self.flow.loop_conditions else style
            yield tried(setup, setup.make(style), Likelihood.EXTREME)

    def again(self, trial: AuditTrial, size: int = 0, run: Run | None = None) -> AuditTrial:
        """With subgroups of `size` emulated, or on another device, and in an order that repeats."""
        builder = _one_workgroup(trial.setup.builder) if self._computes and trial.by_order else trial.setup.builder
        tracer = self._tracer(SubgroupTracer if size else RiskTracer, builder)
        runner = (
            SubgroupRunner(tracer, self.run, size)
            if isinstance(tracer, SubgroupTracer)
            else RiskRunner(tracer, run or self.run)
        )
        values = copy.copy(trial.setup.values)
        values.builder = builder
        return tried(dataclasses.replace(trial.setup, runner=runner, values=values), trial.inputs, trial.likelihood)


def _one_workgroup(builder: JobBuilder) -> JobBuilder:
    """With the same resources. A driver takes the invocations of one workgroup in the same order each time."""
    alone = copy.copy(builder)
    alone.stage = ComputeStage(builder.flow, builder.pins, replace(builder.options, lone=True))
    alone.stage.connect(builder.resources, count())
    alone.groups, alone.grid, alone.lanes = alone.stage.groups, alone.stage.grid, prod(alone.stage.grid)
    return alone
