"""Makes the inputs of an audit, and runs each on the instrumented copy.

The audit's plan asks a TrialMaker for three kinds of trial, which is one input with what its run showed:

1. `plausible`: values that an application might give, guessed from names and types.
2. `steered`: the same, but changed as far as it takes to run the blocks that those missed.
3. `extreme`: values of any sign and size.

A setup is one dispatch or draw, on which many inputs can run. A shape is a kernel's extents and strides, chosen to fit
each other. A finish is a setting of a material, such as roughness. Each new setup and input takes the next seed, so
the order of the calls decides the values.

The shader of a frame has seeds, and its plausible inputs take all that they can from those in place of a guess.
"""

import copy
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count, islice
from math import prod
from typing import NamedTuple

from msgspec.structs import replace

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.commands.audit.fitting import (
    bring_in_bounds,
    end_buffers_early,
    find_lanes_past_the_end,
    find_measured_buffers,
)
from gpuval.commands.audit.setups import GeneratedSetup
from gpuval.commands.audit.trial import AuditTrial, Likelihood, run_trial
from gpuval.harness.inputs.explore import Explorer
from gpuval.harness.inputs.search import Search
from gpuval.harness.inputs.seeded import SeededLaunch, list_launches, list_seeds_of, needs_own_launch, put_seed
from gpuval.harness.inputs.values import PLAIN_STYLE, Dice, InputGenerator, Style
from gpuval.harness.job_builder import JobBuilder, flow_of
from gpuval.harness.options import DispatchOptions, Variation
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.pins import Pins
from gpuval.harness.resources.screen_sizes import SCREENS
from gpuval.harness.resources.seeds import Seed
from gpuval.harness.shapes.kernel import Kernel, ShapedInputs
from gpuval.harness.shapes.sizing import usual_sizes
from gpuval.harness.stages.compute import ComputeStage
from gpuval.harness.stages.extent import branches_on_position, tells_groups_apart
from gpuval.harness.stages.geometry import TILE
from gpuval.instrument.definedness import Run
from gpuval.instrument.divergence import takes_derivative
from gpuval.instrument.entry import EntryVersion, validated
from gpuval.instrument.launch import Inputs
from gpuval.instrument.risks.runs import RiskRunner, SubgroupRunner
from gpuval.instrument.risks.subgroup_log import uses_subgroups
from gpuval.instrument.risks.tracer import RiskTracer, SubgroupTracer
from gpuval.instrument.tracer import Tracer
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn, Op
from gpuval.spirv.ir.module import Block

PLAUSIBLE_INPUTS = 12
_FEW_INPUTS = 4  # where each is costly
_INPUTS_PER_FINISH = 3
_INPUTS_PER_SCREEN = 2
_INPUTS_PER_MODE = 2  # fresh ones, for each mode that steering finds
_SHORT_BUFFER_TURNS = 2  # `end_buffers_early` has two ways to end them
_SCREEN_DRAWS = 2  # at most, one for each point of a sweep
_MAX_STEERED = 48
_MAX_STEERED_SETUPS = 3
_SEEDS_PER_SEARCH = 1 << 16  # so that the searches for two values of --seed share none
_EXTREME = (Style("signed", "small"), Style("wide", "small", "zeros"), Style("large", "any"))
_STRETCH = 8  # multiplies the usual length of runtime arrays
_SHORT_LIST = 13  # elements, as of lights, where a shader loops over a whole buffer
# Sizes of framebuffer: two strips of a 1080p screen, and one with enough pixels that some are in a highlight.
_TOP_ROWS, _LEFT_COLUMNS = (1920, 2), (2, 1080)
_MANY_PIXELS = (128, 64)
# In loop iterations, over all invocations. A long run is made smaller, and one that is still costly gets few inputs.
_LONG_RUN = 100_000
_COSTLY_RUN = 400_000


def blocks_to_run(flow: Flow) -> list[Block]:
    """Return the blocks that an audit must reach: those that can run, and that do more than jump."""
    idle = (Op.Branch, Op.Unreachable, Op.Line, Op.NoLine)
    return [block for block in flow.live_blocks if any(each.opcode not in idle for each in block.body)]


class _Found(NamedTuple):
    """An input that may run new code, with the fields that steering set in it."""

    trial: AuditTrial
    held: frozenset[InputField] = frozenset()  # nothing may change these, or the new code would no longer run


class TrialMaker:
    """The source of all inputs for one entry point. It runs them on the device that steers."""

    def __init__(
        self, flow: Flow, all_pins: Sequence[Pins], run: Run, search: Search, seeds: Sequence[Seed] = ()
    ) -> None:
        """`all_pins` has what the user gave, once for each point of a sweep."""
        self.flow, self.run, self._all_pins, self._search = flow, run, all_pins, search
        # Four caches. `_run_first` may also replace `_all_pins` and `_options`; nothing else changes them.
        self._tracers: dict[Hashable, RiskTracer] = {}
        self._setups: dict[Hashable, GeneratedSetup] = {}
        self._shapes: dict[Hashable, ShapedInputs | None] = {}
        self._specialised: dict[Pins, tuple[Flow, Pins]] = {}
        self._numbers = count(search.seed * _SEEDS_PER_SEARCH)
        self._is_kernel = flow.interface.entry.has_workgroups
        self._is_fragment = flow.interface.entry.stage == "fragment"
        # If a kernel never asks which workgroup it is in, a second one would only race with the first.
        one_group = self._is_kernel and not tells_groups_apart(flow) and not all_pins[0].groups
        self._options = DispatchOptions(stretch=_STRETCH, groups=(1, 1, 1) if one_group else None)
        self._seeds = list_seeds_of(flow, seeds)
        self._other_launches: list[SeededLaunch] = []
        if self._seeds and needs_own_launch(flow):  # the first seed's launch then becomes the usual one
            launches = list(list_launches(flow, all_pins[0], self._seeds))
            self._seeds, self._other_launches = [each.seed for each in launches[:1]], launches[1:]
            for first in launches[:1]:
                self._all_pins = [replace(pins, spec=first.pins.spec) for pins in all_pins]
                self._options = first.options

    # Dispatches and draws

    def _specialise(self, pins: Pins) -> tuple[Flow, Pins]:
        """Return the entry point and the pins, with usual values for the constants that size a kernel."""
        if pins not in self._specialised:
            ctx, entry = self.flow.ctx, self.flow.interface.entry
            sized = replace(pins, spec=usual_sizes(flow_of(ctx, entry, pins))) if self._is_kernel else pins
            self._specialised[pins] = flow_of(ctx, entry, sized), sized
        return self._specialised[pins]

    def _make_tracer(self, kind: type[RiskTracer], builder: JobBuilder) -> RiskTracer:
        """Return the instrumented copy for a dispatch or draw. It is built only if none that serves it has been."""
        key = kind.__name__, tuple(builder.flow.layout.spec.items()), Tracer.built_in(builder)
        if key not in self._tracers:
            self._tracers[key] = validated(kind(builder.flow, builder))
        return self._tracers[key].on(builder)

    def _set_up(
        self, pins: Pins, options: DispatchOptions | None = None, shape: ShapedInputs | None = None
    ) -> GeneratedSetup:
        """Return a dispatch or draw, by default with the options that the first trial settled."""
        options = options or self._options
        key = pins, options, shape
        if key not in self._setups:
            builder = JobBuilder(*self._specialise(pins), options)
            values = InputGenerator(builder, next(self._numbers), finite=True, epsilon=0)
            runner = RiskRunner(self._make_tracer(RiskTracer, builder), self.run)
            self._setups[key] = GeneratedSetup(runner, values, shape, self._seeds)
        return self._setups[key]

    def _set_up_slopes(self, trial: AuditTrial, pins: Pins) -> GeneratedSetup | None:
        """Return a draw whose inputs change across each triangle, if flow may diverge ahead of a derivative."""
        is_generated = not pins.vertex and BuiltIn.PointCoord not in self.flow.interface.builtins
        if not (is_generated and any(takes_derivative(risk.at) for risk in trial.risks)):
            return None
        keeps_size = pins.size or self._options.small
        variation = Variation(zoom=1 if keeps_size else TILE, slopes=1, sampling=1)  # the first choice of each
        return self._set_up(pins, replace(self._options, variation=variation))

    def _find_shape(self, pins: Pins) -> ShapedInputs | None:
        """Return extents and strides that fit each other and the dispatch, for a kernel that has such inputs."""
        if not self._is_kernel or self._seeds:
            return None
        flow, sized = self._specialise(pins)
        given = self._set_up(pins).builder.pinned
        integers = tuple(value.tobytes() for _, value in given if value.dtype.kind != "f")
        key = integers, pins.groups, tuple(pins.sizes.items()), tuple(sized.spec.items())
        if key not in self._shapes:
            kernel = Kernel(EntryVersion(flow), sized, self.run, self._search, workgroup_memory=False)
            self._shapes[key] = kernel.best() if kernel.has_extents or Op.ArrayLength in flow.opcodes else None
        return self._shapes[key]

    def _set_up_shape(self, pins: Pins, shape: ShapedInputs) -> GeneratedSetup:
        """Return the dispatch of a shape. Its `reach` has the bytes that the kernel needs of each buffer."""
        # The shape was fitted to the steering device, and smaller subgroups may need longer arrays.
        factor = 2 if uses_subgroups(self.flow) else 1
        reach = tuple((place, size * factor) for place, size in shape.options.reach)
        return self._set_up(pins, replace(shape.options, reach=reach), shape)

    # Plausible inputs

    def _make_plausible(self, setup: GeneratedSetup, number: int) -> Inputs:
        inputs = setup.plausible.over(setup.make(PLAIN_STYLE), Dice(next(self._numbers)), number)
        return put_seed(setup.seeds[number % len(setup.seeds)], setup.values, inputs) if setup.seeds else inputs

    def _run_plausible(self, setup: GeneratedSetup, number: int, high_finish: bool | None = None) -> AuditTrial:
        """Run one more plausible input.

        Successive values of `number` give each of the shader's modes a turn. `high_finish` puts a material's settings
        at their high or their low end.
        """
        inputs = self._make_plausible(setup, number)
        if high_finish is not None:
            inputs = setup.plausible.with_finishes(inputs, high_finish)
        return bring_in_bounds(run_trial(setup, inputs, Likelihood.PLAUSIBLE), setup.seeded)

    def plausible(self) -> Iterator[AuditTrial]:
        """Yield inputs that an application might give. It must be called before any other method.

        Each round takes the next point of the user's sweep, and runs the usual dispatch or draw. Where the shader has
        a use for them, the first two rounds also run with short buffers, the first four in a kernel's shape, and the
        first half and every other one after that with inputs that slope across the triangles.
        """
        first = self._run_first()
        yield first
        costly = first.generated.builder.large or first.trace.iterations > _COSTLY_RUN
        rounds = max(_FEW_INPUTS if costly else PLAUSIBLE_INPUTS, len(self._all_pins))
        for number in range(rounds):
            pins = self._all_pins[number % len(self._all_pins)]
            if number > 0:  # `first` was that of round 0
                yield self._run_plausible(self._set_up(pins), number)
            tries_slopes = number < rounds // 2 or number % 2 == 1
            if tries_slopes and (sloping := self._set_up_slopes(first, pins)):
                yield self._run_plausible(sloping, number)
            tries_short_buffers = number < _SHORT_BUFFER_TURNS and not self._seeds
            if tries_short_buffers and (short_buffers := end_buffers_early(first, pins, turn=number)):
                yield self._run_plausible(self._set_up(short_buffers), number)
            if number < _FEW_INPUTS and (shape := self._find_shape(pins)):
                with suppress(UnsupportedError):
                    yield self._run_plausible(self._set_up_shape(pins, shape), number)
        for launch in self._other_launches:
            with suppress(UnsupportedError):
                setup = dataclasses.replace(self._set_up(launch.pins, launch.options), seeds=[launch.seed])
                yield self._run_plausible(setup, number=0)

    def _run_first(self) -> AuditTrial:
        """Run the first input, and settle by it the sizes that all later ones use. Each change takes a new run."""

        def run() -> AuditTrial:
            return self._run_plausible(self._set_up(self._all_pins[0]), number=0)

        first = run()
        looped_over = find_measured_buffers(first, self.flow.loop_conditions)
        if first.trace.iterations > _LONG_RUN and looped_over:  # shorten the buffers that the shader loops over
            short_lists = dict.fromkeys(looped_over, (_SHORT_LIST,))
            self._all_pins = [replace(each, sizes={**short_lists, **each.sizes}) for each in self._all_pins]
            first = run()
        if first.trace.iterations > _LONG_RUN and self._is_fragment:  # draw fewer pixels
            self._options = replace(self._options, small=True)
            return run()
        pins, beyond = self._all_pins[0], find_lanes_past_the_end(first)
        if beyond.any() and not (pins.groups or pins.vertices):  # stop short of the end of a fixed array
            self._options, *_ = first.generated.builder.stage.smaller(first.trace.tracer.by_lane(beyond))
            return run()
        return first

    def across_a_screen(self) -> Iterator[AuditTrial]:
        """Yield draws of the top rows of a real framebuffer, for a shader that asks where its pixel is."""
        for number, pins in enumerate(self._all_pins[:_SCREEN_DRAWS]):
            if BuiltIn.FragCoord in self.flow.interface.builtins and not (pins.size or self._options.small):
                with suppress(InputError):  # values that were given for each pixel of the usual draw
                    yield self._run_plausible(self._set_up(replace(pins, size=_TOP_ROWS)), number)

    def at_each_screen_size(self) -> Iterator[list[AuditTrial]]:
        """Yield, for each real screen, inputs that have its size in the uniforms that hold one."""
        setup = self._set_up(self._all_pins[0])
        if not setup.plausible.sizes:
            return
        for screen in SCREENS:
            sets = (self._make_plausible(setup, number) for number in range(_INPUTS_PER_SCREEN))
            yield [run_trial(setup, setup.plausible.with_screen(each, screen), Likelihood.PLAUSIBLE) for each in sets]

    def at_each_finish(self) -> Iterator[list[AuditTrial]]:
        """Yield draws with a material at each end of its settings, on enough pixels that some are in a highlight."""
        pins = self._all_pins[0]
        if not self._is_fragment or pins.size or self._options.small:
            return
        if self._set_up(pins).plausible.finishes:
            with suppress(InputError):  # values that were given for each pixel of the usual draw
                setup = self._set_up(replace(pins, size=_MANY_PIXELS))
                for high in False, True:
                    yield [self._run_plausible(setup, number, high) for number in range(_INPUTS_PER_FINISH)]

    # Steered inputs

    def steered(self, earlier: Sequence[AuditTrial]) -> Iterator[AuditTrial]:
        """Yield inputs that run the code which the earlier ones did not."""
        ran = set[int | None]().union(*(each.trace.origins() for each in earlier))

        def list_missed() -> list[int]:
            return [block.label.origin or 0 for block in blocks_to_run(self.flow) if block.label.origin not in ran]

        candidates = chain(self._try_other_launches(list_missed), self._steer(earlier, list_missed))
        for trial, held in islice(candidates, _MAX_STEERED):
            if not trial.trace.tripped and trial.trace.origins() - ran:
                ran |= trial.trace.origins()
                yield trial
                yield from self._vary_in_same_mode(trial, held)

    def _try_other_launches(self, list_missed: Callable[[], list[int]]) -> Iterator[_Found]:
        """Yield a plausible input under other pipeline state and at other positions, while some block is missed."""
        pins, options = self._all_pins[0], self._options
        states = self._set_up(pins).builder.stage.variations([self.flow])
        launches = [(pins, replace(options, variation=each)) for each in states if not (each.slopes or each.sampling)]
        if branches_on_position(self.flow) and not options.small:
            launches.append((pins, replace(options, wide=True)))
            if self._is_fragment and not pins.size:
                launches += [(replace(pins, size=size), options) for size in (_TOP_ROWS, _LEFT_COLUMNS)]
        for other_pins, other_options in launches:
            with suppress(UnsupportedError, InputError):  # too large, or not of the size of the values given
                if list_missed():
                    yield _Found(self._run_plausible(self._set_up(other_pins, other_options), number=0))

    def _steer(self, earlier: Sequence[AuditTrial], list_missed: Callable[[], list[int]]) -> Iterator[_Found]:
        """Yield the inputs that steering finds for missed blocks, starting from the earlier inputs."""
        explorer = Explorer(EntryVersion(self.flow), None, self.run, self._search)
        without_slopes = dict.fromkeys(
            each.generated for each in earlier if not each.generated.builder.options.variation.slopes
        )
        shaped_first = sorted(without_slopes, key=lambda each: not each.shape)
        for setup in shaped_first[:_MAX_STEERED_SETUPS]:
            if not (missed := list_missed()):
                return
            starts = [each.inputs for each in earlier if each.setup is setup]
            for state in explorer.steer_from(setup.values, starts, missed):
                trial = run_trial(setup, state.inputs, Likelihood.STEERED)
                if not trial.trace.origins().isdisjoint(list_missed()):
                    yield _Found(bring_in_bounds(trial, state.held), state.held)

    def _vary_in_same_mode(self, trial: AuditTrial, held: frozenset[InputField]) -> Iterator[AuditTrial]:
        """Yield fresh inputs that keep the uniforms and constants which were steered, and so run the same mode."""
        modes = [each for each in held if each.block.role in ("uniform", "spec")]
        if not modes:
            return
        setup = self._set_up_slopes(trial, trial.generated.builder.pins) or trial.generated
        for _ in range(_INPUTS_PER_MODE):
            inputs = self._make_plausible(setup, number=PLAUSIBLE_INPUTS)
            for mode in modes:
                inputs = mode.set(inputs, mode.get(trial.inputs))
            yield bring_in_bounds(run_trial(setup, inputs, Likelihood.STEERED), held)

    # Other inputs

    def extreme(self) -> Iterator[AuditTrial]:
        """Yield inputs with values of any sign and size."""
        setup = self._set_up(self._all_pins[0])
        for style in _EXTREME[:1] if setup.builder.large else _EXTREME:
            if self.flow.loop_conditions:  # huge counts would only run each loop to its limit
                style = replace(style, integers="small")
            yield run_trial(setup, setup.make(style), Likelihood.EXTREME)

    def again(self, trial: AuditTrial, size: int = 0, run: Run | None = None) -> AuditTrial:
        """Run a trial's input again, as a Repeater does."""
        builder = trial.generated.builder
        if self._is_kernel and trial.by_order:
            builder = _keep_one_workgroup(builder)
        tracer = self._make_tracer(SubgroupTracer if size else RiskTracer, builder)
        if isinstance(tracer, SubgroupTracer):
            runner: RiskRunner = SubgroupRunner(tracer, self.run, size)
        else:
            runner = RiskRunner(tracer, run or self.run)
        values = copy.copy(trial.generated.values)
        values.builder = builder
        setup = dataclasses.replace(trial.generated, runner=runner, values=values)
        return run_trial(setup, trial.inputs, trial.likelihood)


def _keep_one_workgroup(builder: JobBuilder) -> JobBuilder:
    """Return a dispatch of one workgroup on the same resources. A driver runs that in the same order each time."""
    alone = copy.copy(builder)
    alone.stage = ComputeStage(builder.flow, builder.pins, replace(builder.options, lone=True))
    alone.stage.connect(builder.resources, count())
    alone.groups, alone.grid, alone.lanes = alone.stage.groups, alone.stage.grid, prod(alone.stage.grid)
    return alone
