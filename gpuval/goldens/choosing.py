"""Chooses a few inputs on which a shader is defined, to be stored."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

import numpy as np
from msgspec import structs
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.devices.pool import DevicePool
from gpuval.goldens.recording import StoredInput
from gpuval.goldens.staging import sample_of
from gpuval.harness.inputs.explore import Explorer
from gpuval.harness.inputs.rounds import Progress, Round, ScreenedInput
from gpuval.harness.inputs.values import VARIED_STYLES
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.extents import runtime_length
from gpuval.harness.resources.formats import ANY_PHONE
from gpuval.harness.resources.pins import Pins
from gpuval.harness.shapes.roles import Roles
from gpuval.harness.versions import Versions
from gpuval.instrument.definedness import Screening
from gpuval.instrument.entry import EntryVersion
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.results.failures import VerdictError, run_twice
from gpuval.runtime.devices import Device
from gpuval.verdict.decide import decide
from gpuval.verdict.ledger import Ledger, Rejected

_MORE_FOR_COVERAGE = 4
_MORE_FOR_SITES = 24
_STORED_SLOPES = 2  # these both magnify and minify


def choose(
    pairs: Sequence[EntryPointPair], pool: DevicePool, plain: int, portable: bool = False
) -> tuple[StoredInput, ...]:
    """For each entry point: the first `plain` of the generator's inputs, and a few that reach more of the code.

    `portable` is for a golden. It passes over those with a NaN or an infinity, of which Vulkan lets a driver make what
    it likes, and adds one with slopes. Only the recording driver can be held to that, but for Vulkan's bounds.
    The formats are always ones that a phone has, as what is stored may be taken to one.
    """
    devices = list(dict.fromkeys([pool.steering, *pool.devices]))
    points = [pair.under(replace(pins, fit=ANY_PHONE)) for pair in pairs for pins in pair.modules.all_pins]
    each = max(1, plain * len(pairs) // len(points))
    while True:
        try:
            trials = [trial for pair in points for trial in _chosen(pair, pool, devices[0], each, portable)]
            return tuple(sample_of(trial.builder, trial.screening.inputs) for trial in trials)
        except GpuvalError:
            # What the steering driver cannot run, another device may.
            del devices[0]
            if not devices:
                raise


def _chosen(pair: EntryPointPair, pool: DevicePool, device: Device, plain: int, portable: bool) -> list[ScreenedInput]:
    flow, search, run = pair.original.flow, replace(pool.settings.search, to_store=True), pool.tracing(device)
    # With nothing to steer to, the first inputs owe nothing to the device, so every machine makes the same.
    for pins in dict.fromkeys((_compact(pair), pair.modules.pins)):
        explorer = Explorer(EntryVersion(flow), None, run, search, [pins])
        trials = _defined(explorer)
        first = list(islice(trials, 1))
        if first and _in_bounds(first[0]):
            break
    if not first:
        raise _why_none(explorer, pair, pool, device)
    sound = (trial for trial in trials if _in_bounds(trial) or not _in_bounds(first[0]))
    sound = (trial for trial in sound if not portable or _finite(trial))
    chosen = [*first, *islice(sound, plain - 1)]
    sites = [at for site in pair.original.anchors for at in site]
    wanted = [*sites, *sorted(block.label.origin or 0 for block in flow.live_blocks)]
    unreached = set[int | None](wanted).difference(*(_ran(trial.screening) for trial in chosen))

    def steered() -> Iterator[ScreenedInput]:
        anchors = [(origin,) for origin in dict.fromkeys(wanted) if origin in unreached]
        yield from filter(_in_bounds, _defined(Explorer(EntryVersion(flow, anchors), None, run, search, [pins])))

    for trial in chain(sound, steered()) if unreached else ():
        if unreached & _ran(trial.screening):
            unreached -= _ran(trial.screening)
            chosen.append(trial)
        if not unreached or len(chosen) == plain + (_MORE_FOR_SITES if sites else _MORE_FOR_COVERAGE):
            break
    return chosen + list(_varied(first[0], explorer.progress, portable or pool.settings.tolerance.vulkan))


def _varied(plain: ScreenedInput, progress: Progress, sloped: bool) -> Iterator[ScreenedInput]:
    """One small input for each pipeline state that the shader can tell. With `sloped`, one more where it samples."""
    builder, picks = plain.builder, (0, _STORED_SLOPES) if sloped else (0,)
    versions = Versions(EntryVersion(builder.flow), None, builder.pins)
    for variation in builder.stage.variations([builder.flow]) if not (builder.large or builder.pins.point) else ():
        if variation.slopes in picks and variation.sampling in picks:
            options = replace(builder.options, variation=structs.replace(variation, zoom=min(variation.zoom, 1)))
            with suppress(UnsupportedError):
                trials = Round(progress, versions, options).unsteered(VARIED_STYLES)
                yield from islice((each for each in trials if not each.screening.fault and _in_bounds(each)), 1)


def _compact(pair: EntryPointPair) -> Pins:
    """One element for each invocation is all that most shaders touch, and keeps the files small."""
    pins = pair.modules.pins
    builder = JobBuilder(pair.original.flow, pins)
    if pair.entry.has_workgroups and Roles(builder.flow, builder.free).has_extents:  # a shape has its own lengths
        return pins
    open_ended = [m.name for m in builder.memories if runtime_length(builder, m) and m.name not in pins.sizes]
    return replace(pins, sizes={**dict.fromkeys(open_ended, (builder.lanes,)), **pins.sizes}) if open_ended else pins


def _in_bounds(trial: ScreenedInput) -> bool:
    return not (trial.screening.trace and trial.screening.trace.overruns)


def _finite(trial: ScreenedInput) -> bool:
    return all(np.isfinite(column.get(trial.screening.inputs)).all() for column in trial.builder.free)


def _why_none(explorer: Explorer, pair: EntryPointPair, pool: DevicePool, device: Device) -> GpuvalError:
    ledger = Ledger(
        asked=True, outcomes=[Rejected(fault, number) for fault, number in explorer.progress.dropped.items()]
    )
    if explorer.first and explorer.progress.dropped.most_common(1)[0][0].kind == "driver":
        # The instrumented copy may have died of what the original dies of.
        job = explorer.first.builder.job(
            pair.under(explorer.first.builder.pins).runnable(explorer.first.builder, pair.modules.original),
            explorer.first.screening.inputs,
        )
        run_twice(pool.worker(device), job, "original")
    decision = decide(ledger)
    return VerdictError(decision.verdict, decision.reason)


def _defined(explorer: Explorer) -> Iterator[ScreenedInput]:
    """Drivers differ on a barrier that only some invocations reach, so such inputs are the last resort."""
    uneven, found = list[ScreenedInput](), False
    for trial in (trial for trial in explorer.trials() if not trial.screening.fault):
        if not (trial.screening.trace and trial.screening.trace.uneven_barrier):
            found = True
            yield trial
        elif not found and len(uneven) < _MORE_FOR_COVERAGE:
            uneven.append(trial)
    yield from () if found else uneven


def _ran(screening: Screening) -> set[int | None]:
    assert screening.trace
    return screening.trace.origins(np.asarray(screening.bits.any(axis=0)))
