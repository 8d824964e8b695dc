"""Chooses a few inputs on which a shader is defined, to be stored in a golden or a saved result.

For each entry point it takes:

1. *plain* inputs, which are the first that the Explorer gives;
2. one small input for each variation of the draw;
3. those of the Explorer's later inputs that show something new (see cover.py), up to a limit on their number and size.

The Explorer steers to every block, and screens each input by running an instrumented copy of the shader. That tells
whether the input is defined, whether it stays in bounds, and which instructions it ran. An instruction is known by its
*origin*.

An input holds a NaN or an infinity only if no other reaches its code; `--finite` leaves out those and denormals too. A
case's values are in every input. Inputs on which the shader races or goes out of bounds are passed over, and elements
that it leaves undefined are masked.

A draw has one more input for each variation that the shader can tell. No two drivers interpolate or pick mip levels
alike, so under a tolerance of your own the one with slopes holds only the driver that recorded it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.engine.cached.entries import CacheEntry, describe_device
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.scenario import GeneratedWorkload, Scenario
from gpuval.goldens.chosen import ChosenInputs
from gpuval.goldens.cover import InputCover, OfferedInput
from gpuval.goldens.recording import StoredInput
from gpuval.goldens.scenarios import make_scenarios
from gpuval.goldens.sight import Sight
from gpuval.goldens.staging import Stager, make_sample
from gpuval.harness.inputs.explore import Explorer
from gpuval.harness.inputs.rounds import ScreenedInput
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.extents import runtime_length
from gpuval.harness.resources.formats import ANY_PHONE
from gpuval.harness.resources.pins import Pins
from gpuval.harness.shapes.roles import Roles
from gpuval.instrument.definedness import Screening
from gpuval.instrument.entry import EntryVersion
from gpuval.instrument.guards import LOOP_BUDGET
from gpuval.instrument.launch import Inputs
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pool.devices import DevicePool
from gpuval.results.failures import VerdictError, run_twice
from gpuval.runtime.devices import Device
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.verdict.decide import decide_recording
from gpuval.verdict.ledger import Ledger, Rejected

# The limits on the inputs that step 3 adds.
_MORE_FOR_COVERAGE = 4  # there is always room for so many
_MORE_FOR_SITES = 24  # for a shader that has sites
_MORE_FOR_OBSERVING = 32
_MOST_FOR_OBSERVING = 96  # if each observes a value that no other does
_MAX_OUTPUT_BYTES = 1 << 20  # of those last together; generated inputs take next to no room

_MAX_WATCHED_COMPARES = 12
_MAX_WITH_UNEVEN_BARRIER = 4
_IN_PLACE_OF_NAN = 0.375  # and of an infinity; any ordinary number would do
# These two are values of a Variation's `slopes` and `sampling`.
_FLAT = 0
_STORED_SLOPES = 2  # the variation whose triangles both magnify and minify a texture


class InputWishes(NamedTuple):
    """What kind of inputs to store."""

    plain: int  # how many to take as the Explorer gives them
    finite: bool = False  # avoid NaN and infinity, of which a driver may make what it likes
    sloped: bool = False  # add one with slopes, which only Vulkan's bounds can hold another driver to
    observing: bool = False  # choose the others to observe values, and not only to reach code


def choose_inputs(pairs: Sequence[EntryPointPair], pool: DevicePool, wishes: InputWishes) -> tuple[StoredInput, ...]:
    """Return inputs for each entry point. Their formats are ones that a phone has, as they may be taken to one."""
    return choose_more_inputs(pairs, pool, wishes, stored=()).samples


def choose_more_inputs(
    pairs: Sequence[EntryPointPair], pool: DevicePool, wishes: InputWishes, stored: Sequence[StoredInput]
) -> ChosenInputs:
    """Return the inputs to add to some that are stored already. The Sight is that of all of them together."""
    entries = [(replace(pair.modules, name=""), pair.entry.stage, pair.entry.name) for pair in pairs]
    # With a reference, the bounds that a mutant must pass allow for every device. With none, only steering counts.
    devices = [describe_device(each) for each in (pool.reference, *pool.devices)] if pool.reference else []
    entry = CacheEntry(ChosenInputs, pool, (entries, wishes, tuple(stored), devices))
    if earlier := entry.load():
        return earlier
    aiming_pairs = [_aim_at_all_code(pair, wishes) for pair in pairs]

    def choose_on(device: Device) -> ChosenInputs:
        runner = ScenarioRunner(pool, device)
        staged = Stager(aiming_pairs).stage(stored) if stored else []
        parts = []
        for pair in aiming_pairs:
            own = [each for each in staged if each.pair.entry == pair.entry]
            scenarios = make_scenarios(own, pool.settings.tolerance, traced=True, given=False, follows_selects=True)
            parts.append(_Chooser(pair, runner, wishes).choose(scenarios))
        samples = tuple(sample for part in parts for sample in part.samples)
        chosen = ChosenInputs(samples, Sight.add_up([part.sight for part in parts]))
        if device == pool.steering:
            entry.save(chosen)
        return chosen

    *others, last = dict.fromkeys([pool.steering, *pool.devices])
    for device in others:
        with suppress(GpuvalError):  # what the steering driver cannot run, another device may
            return choose_on(device)
    return choose_on(last)


def _aim_at_all_code(pair: EntryPointPair, wishes: InputWishes) -> EntryPointPair:
    """Return the original of an entry point with every block as a site, which the Explorer then steers to."""
    flow = pair.original.flow
    site_origins = [origin for site in pair.original.anchors for origin in site]
    block_origins = sorted(block.label.origin or 0 for block in flow.live_blocks)
    anchors = [(origin,) for origin in dict.fromkeys([*site_origins, *block_origins])]
    watched = dict.fromkeys(_find_integer_thresholds(flow), 0.0) if wishes.observing else {}
    version = EntryVersion(flow, anchors, watched)
    return replace(pair, original=version, rewrite=version)


def _find_integer_thresholds(flow: Flow) -> list[int]:
    """Return the origins of the first few compares that order integers which come from an input.

    Being off by one shows there only where the sides are equal. A loop's own test meets that edge by itself.
    """
    origins = []
    for origin, instruction in flow.live_code.items():
        relation = COMPARES.get(instruction.opcode)
        if not relation or relation.floating or relation.test in ("Equal", "NotEqual"):
            continue
        if instruction.id not in flow.loop_conditions and flow.graph.source_set(instruction.operand_ids()):
            origins.append(origin)
    return origins[:_MAX_WATCHED_COMPARES]


class _Chooser:
    """The choice of inputs for one entry point, made by running it on one device."""

    def __init__(self, pair: EntryPointPair, runner: ScenarioRunner, wishes: InputWishes) -> None:
        self._pair, self._runner, self._wishes = pair, runner, wishes
        self._pool, self._device = runner.pool, runner.device
        aims = [origin for (origin,) in pair.original.anchors]
        self._cover = InputCover(pair.original.flow, runner, wishes.observing, aims)
        self._workloads: dict[JobBuilder, GeneratedWorkload] = {}
        self._with_special_values: list[OfferedInput] = []  # put aside, in case no finite input reaches their code

    def choose(self, stored: Sequence[Scenario]) -> ChosenInputs:
        """Return the inputs to store beside those that are stored already. If none is, start with plain ones."""
        for scenario in stored:
            (screening,) = self._runner.screen(scenario)
            if not screening.fault:
                self._cover.require(OfferedInput(scenario, screening))
        # A case may sweep its pins. The points of that sweep then share the number of plain inputs.
        points = [replace(pins, fit=ANY_PHONE) for pins in self._pair.modules.all_pins]
        plain = 0 if stored else max(1, self._wishes.plain // len(points))
        chosen = [each for pins in points for each in self._choose_at_point(pins, plain)]
        for each in self._with_special_values:
            if self._cover.reaches_new_code(each.screening):
                self._cover.offer(each)
        limits = _MORE_FOR_OBSERVING, _MOST_FOR_OBSERVING
        chosen += self._cover.pick(*(self._count_room(limit, len(stored)) for limit in limits))
        samples = tuple(make_sample(_get_builder(each), each.scenario.inputs) for each in chosen)
        return ChosenInputs(samples, self._cover.describe(is_pinned=any(pins.values for pins in points)))

    def _count_room(self, limit: int, stored: int) -> int:
        """Return how many inputs step 3 may add, if so many are stored already. `limit` is for observing."""
        if not self._wishes.observing:
            return _MORE_FOR_SITES if self._pair.sites else _MORE_FOR_COVERAGE
        output_bytes = max(sum(block.size for block in builder.outputs) for builder in self._workloads)
        most = min(limit, _MAX_OUTPUT_BYTES // max(output_bytes, 1))
        # Edits may let a golden grow to about twice its first size, and from then on only slowly.
        return max(_MORE_FOR_COVERAGE, min(most, 2 * most - stored))

    def _explore(self, pins: Pins) -> Explorer:
        search = self._pool.settings.search
        # The first point of a sweep has the whole budget, and the others share as much again.
        sharing = len(self._pair.modules.more_pins) if pins.point else 1
        search = replace(search, to_store=True, budget=search.budget // sharing)
        run, seeds = self._pool.tracing(self._device), self._pair.modules.seeds
        return Explorer(self._pair.original, None, run, search, [pins], lambda _: self._cover.unobserved, seeds)

    def _choose_at_point(self, pins: Pins, plain: int) -> list[OfferedInput]:
        """Return the inputs of steps 1 and 2 for one point of a sweep, and offer all later ones to the cover."""
        # Short arrays keep the files small, but only if the shader stays within them.
        for tried_pins in dict.fromkeys((_shorten_arrays(self._pair.under(pins)), pins)):
            explorer = self._explore(tried_pins)
            defined = _keep_defined(explorer)
            first = next(defined, None)
            if first and _is_in_bounds(first.screening):
                break
        if not first:
            raise self._explain_none(explorer)
        # An input may go out of bounds only if the first does, as then all may have to.
        later = (found for found in defined if _is_in_bounds(found.screening) or not _is_in_bounds(first.screening))
        required = []
        if plain:
            usable = (found for found in later if not self._wishes.finite or _is_finite(found))
            for found in chain([first], islice(usable, plain - 1), _vary(first, explorer, self._wishes.sloped)):
                required.append(self._make_offer(found))
                self._cover.require(required[-1])
        else:
            self._offer(first)
        while self._cover.wants_more and (further := next(later, None)):
            self._offer(further)
        return required

    def _offer(self, found: ScreenedInput) -> None:
        """Offer an input to the cover, with ordinary numbers in place of any NaN or infinity."""
        offered = self._make_offer(found)
        if self._wishes.finite and not _is_finite(found):
            if self._cover.reaches_new_code(found.screening):
                self._with_special_values.append(offered)
            scenario = Scenario(offered.scenario.workload, _make_finite(found))
            (screening,) = self._runner.screen(scenario)
            if screening.fault or not _is_in_bounds(screening):
                return
            offered = OfferedInput(scenario, screening)
        trace = offered.screening.trace
        if trace and trace.longest <= LOOP_BUDGET:  # not every driver finishes a longer loop
            self._cover.offer(offered)

    def _make_offer(self, found: ScreenedInput) -> OfferedInput:
        builder = found.builder
        if builder not in self._workloads:
            pair = replace(self._pair.under(builder.pins), original=found.entry.original)
            self._workloads[builder] = GeneratedWorkload(pair, builder, found.entry, self._pool.settings.tolerance)
        return OfferedInput(Scenario(self._workloads[builder], found.screening.inputs), found.screening)

    def _explain_none(self, explorer: Explorer) -> VerdictError:
        """Return the error for a shader that is defined on no input that was tried."""
        dropped, first = explorer.progress.dropped, explorer.first  # `dropped` counts the inputs by their fault
        if first:
            [(commonest_fault, _count)] = dropped.most_common(1)
            if commonest_fault.kind == "driver":
                # The instrumented copy may have died of what the original dies of. If so, this raises.
                module = self._pair.under(first.builder.pins).runnable(first.builder, self._pair.modules.original)
                job = first.builder.job(module, first.screening.inputs)
                run_twice(self._pool.worker(self._device), job, "original")
        decision = decide_recording(Ledger(facts=[Rejected(fault, count) for fault, count in dropped.items()]))
        return VerdictError(decision.verdict, decision.reason)


def _get_builder(offered: OfferedInput) -> JobBuilder:
    builder = offered.scenario.workload.builder
    assert builder  # the harness made every workload here
    return builder


def _vary(plain: ScreenedInput, explorer: Explorer, sloped: bool) -> Iterator[ScreenedInput]:
    """Yield one small input for each pipeline state that the shader can tell from a plain draw."""
    builder = plain.builder
    if builder.large or builder.pins.point:  # of a sweep, only the first point is varied
        return
    stored = (_FLAT, _STORED_SLOPES) if sloped else (_FLAT,)
    for variation in builder.stage.variations([builder.flow]):
        if variation.slopes in stored and variation.sampling in stored:
            small = replace(variation, zoom=min(variation.zoom, 1))  # on a framebuffer of the plain size
            with suppress(UnsupportedError):
                for found in explorer.trials_with(plain, small):
                    if not found.screening.fault and _is_in_bounds(found.screening):
                        yield found
                        break


def _shorten_arrays(pair: EntryPointPair) -> Pins:
    """Give each runtime array one element for each invocation, which is all that most shaders touch."""
    pins = pair.modules.pins
    builder = JobBuilder(pair.original.flow, pins)
    if pair.entry.has_workgroups and Roles(builder.flow, builder.free).has_extents:  # a shape has its own lengths
        return pins
    sizes = {block.name: (builder.lanes,) for block in builder.blocks if runtime_length(builder, block)}
    if sizes.keys() <= pins.sizes.keys():
        return pins
    return replace(pins, sizes={**sizes, **pins.sizes})


def _is_in_bounds(screening: Screening) -> bool:
    """Tell whether no invocation went out of bounds on this input."""
    return not (screening.trace and screening.trace.overruns)


def _is_finite(found: ScreenedInput) -> bool:
    return all(np.isfinite(field.get(found.screening.inputs)).all() for field in found.builder.free)


def _make_finite(found: ScreenedInput) -> Inputs:
    """Return an input with an ordinary number in place of each NaN and infinity that the user did not pin."""
    inputs = found.screening.inputs
    for field in found.builder.free:
        values = field.get(inputs)
        if not np.isfinite(values).all():
            inputs = field.set(inputs, np.where(np.isfinite(values), values, _IN_PLACE_OF_NAN).astype(values.dtype))
    return inputs


def _keep_defined(explorer: Explorer) -> Iterator[ScreenedInput]:
    """Yield the inputs on which the shader is defined.

    Drivers differ on a barrier that only some invocations reach, so such inputs are given only if there are no others.
    """
    with_uneven_barrier: list[ScreenedInput] = []
    found_any = False
    for found in explorer.trials():
        screening = found.screening
        if screening.fault:
            continue
        if not (screening.trace and screening.trace.uneven_barrier):
            found_any = True
            yield found
        elif not found_any and len(with_uneven_barrier) < _MAX_WITH_UNEVEN_BARRIER:
            with_uneven_barrier.append(found)
    if not found_any:
        yield from with_uneven_barrier
