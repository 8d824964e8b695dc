"""Chooses a few inputs on which a shader is defined, to be stored in a golden or a saved result.

For each entry point it takes, in this order:

1. *plain* inputs, which are the first that the generator gives;
2. inputs that reach a site or a block which those miss, steered there if need be;
3. one small input for each variation of the draw.

An Explorer makes the inputs, and screens each by running an instrumented copy of the shader. That tells whether the
input is defined, whether it stays in bounds, and which instructions it ran. An instruction is known by its *origin*.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.goldens.recording import StoredInput
from gpuval.goldens.staging import make_sample
from gpuval.harness.inputs.explore import Explorer
from gpuval.harness.inputs.rounds import Progress, Round, ScreenedInput
from gpuval.harness.inputs.values import VARIED_STYLES
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.extents import runtime_length
from gpuval.harness.resources.formats import ANY_PHONE
from gpuval.harness.resources.pins import Pins
from gpuval.harness.shapes.roles import Roles
from gpuval.harness.versions import Versions
from gpuval.instrument.entry import EntryVersion
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pool.devices import DevicePool
from gpuval.results.failures import VerdictError, run_twice
from gpuval.runtime.devices import Device
from gpuval.verdict.decide import decide_recording
from gpuval.verdict.ledger import Ledger, Rejected

_MORE_FOR_COVERAGE = 4  # the most inputs that step 2 adds
_MORE_FOR_SITES = 24  # the same, for a shader that has sites
_MAX_WITH_UNEVEN_BARRIER = 4
# These two are values of a Variation's `slopes` and `sampling`.
_FLAT = 0
_STORED_SLOPES = 2  # the variation whose triangles both magnify and minify a texture


class InputWishes(NamedTuple):
    """What kind of inputs to store."""

    plain: int  # how many to take as the generator gives them
    finite: bool = False  # pass over those with a NaN or an infinity, of which a driver may make what it likes
    sloped: bool = False  # add one with slopes, which only Vulkan's bounds can hold another driver to


def choose_inputs(pairs: Sequence[EntryPointPair], pool: DevicePool, wishes: InputWishes) -> tuple[StoredInput, ...]:
    """Return, for each entry point, the generator's first inputs and a few that reach more of the code.

    The formats are always ones that a phone has, as what is stored may be taken to one.
    """
    # A case may sweep its pins. The points of that sweep then share their entry point's number of plain inputs.
    points = [pair.under(replace(pins, fit=ANY_PHONE)) for pair in pairs for pins in pair.modules.all_pins]
    for_each_point = wishes._replace(plain=max(1, wishes.plain * len(pairs) // len(points)))

    def choose_on(device: Device) -> tuple[StoredInput, ...]:
        chosen = [found for pair in points for found in _Chooser(pair, pool, device, for_each_point).choose()]
        return tuple(make_sample(found.builder, found.screening.inputs) for found in chosen)

    *others, last = dict.fromkeys([pool.steering, *pool.devices])
    for device in others:
        with suppress(GpuvalError):  # what the steering driver cannot run, another device may
            return choose_on(device)
    return choose_on(last)


class _Chooser:
    """The choice of inputs for one entry point, at one point of a case's sweep, made by running it on one device."""

    def __init__(self, pair: EntryPointPair, pool: DevicePool, device: Device, wishes: InputWishes) -> None:
        self._pair, self._pool, self._device, self._wishes = pair, pool, device, wishes
        self._flow = pair.original.flow

    def _explore(self, pins: Pins, aims: Sequence[int] = ()) -> Explorer:
        """Start a search. With no origins to aim at, its first inputs are the same on every machine."""
        version = EntryVersion(self._flow, anchors=[(origin,) for origin in aims])  # it steers to each as to a site
        search = replace(self._pool.settings.search, to_store=True)
        return Explorer(version, None, self._pool.tracing(self._device), search, [pins])

    def choose(self) -> list[ScreenedInput]:
        # Short arrays keep the files small, but only if the shader stays within them.
        for pins in dict.fromkeys((_shorten_arrays(self._pair), self._pair.modules.pins)):
            explorer = self._explore(pins)
            defined = _keep_defined(explorer)
            first = next(defined, None)
            if first and _is_in_bounds(first):
                break
        if not first:
            raise self._explain_none(explorer)
        usable = (found for found in defined if self._is_usable(found, first))
        chosen = [first, *islice(usable, self._wishes.plain - 1)]
        chosen += self._find_more_for_coverage(chosen, usable, pins)
        return [*chosen, *_vary(first, explorer.progress, self._wishes.sloped)]

    def _is_usable(self, found: ScreenedInput, first: ScreenedInput) -> bool:
        """Tell whether to store an input. It may go out of bounds only if the first does, as then all may have to."""
        if _is_in_bounds(first) and not _is_in_bounds(found):
            return False
        return not self._wishes.finite or _is_finite(found)

    def _find_more_for_coverage(
        self, chosen: Sequence[ScreenedInput], generated: Iterator[ScreenedInput], pins: Pins
    ) -> list[ScreenedInput]:
        """Return inputs that reach a site or a block which those chosen miss: first generated ones, then steered."""
        site_origins = [origin for site in self._pair.original.anchors for origin in site]
        block_origins = sorted(block.label.origin or 0 for block in self._flow.live_blocks)
        wanted = dict.fromkeys([*site_origins, *block_origins])
        unreached = set[int | None](wanted).difference(*map(_find_origins_run, chosen))
        if not unreached:
            return []
        most_in_all = self._wishes.plain + (_MORE_FOR_SITES if site_origins else _MORE_FOR_COVERAGE)

        def steer_to_the_rest() -> Iterator[ScreenedInput]:
            # This starts only once `generated` is used up, and so aims at what is unreached by then.
            aims = [origin for origin in wanted if origin in unreached]
            yield from filter(_is_in_bounds, _keep_defined(self._explore(pins, aims)))

        added = []
        for found in chain(generated, steer_to_the_rest()):
            ran = _find_origins_run(found)
            if unreached & ran:
                unreached -= ran
                added.append(found)
            if not unreached or len(chosen) + len(added) == most_in_all:
                break
        return added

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


def _vary(plain: ScreenedInput, progress: Progress, sloped: bool) -> Iterator[ScreenedInput]:
    """Yield one small input for each pipeline state that the shader can tell from a plain draw."""
    builder = plain.builder
    if builder.large or builder.pins.point:  # of a sweep, only the first point is varied
        return
    versions = Versions(EntryVersion(builder.flow), None, builder.pins)
    stored = (_FLAT, _STORED_SLOPES) if sloped else (_FLAT,)
    for variation in builder.stage.variations([builder.flow]):
        if variation.slopes in stored and variation.sampling in stored:
            small = replace(variation, zoom=min(variation.zoom, 1))  # on a framebuffer of the plain size
            options = replace(builder.options, variation=small)
            with suppress(UnsupportedError):
                tried = Round(progress, versions, options).unsteered(VARIED_STYLES)
                for found in tried:
                    if not found.screening.fault and _is_in_bounds(found):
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


def _is_in_bounds(found: ScreenedInput) -> bool:
    """Tell whether no invocation went out of bounds on this input."""
    return not (found.screening.trace and found.screening.trace.overruns)


def _is_finite(found: ScreenedInput) -> bool:
    return all(np.isfinite(field.get(found.screening.inputs)).all() for field in found.builder.free)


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


def _find_origins_run(found: ScreenedInput) -> set[int | None]:
    """Return the origins of the code that any invocation ran. `bits` has a row of coverage for each invocation."""
    screening = found.screening
    assert screening.trace
    return screening.trace.origins(np.asarray(screening.bits.any(axis=0)))
