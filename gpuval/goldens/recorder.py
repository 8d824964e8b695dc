"""Chooses a few inputs on which a shader is defined, and records what a device makes of them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.checking.differences import Output
from gpuval.checking.entry_points import EntryPointPair, live_blocks
from gpuval.checking.loaders.case_binding import runtime_length
from gpuval.checking.observe import Observation, Observer
from gpuval.compare.arrays import bits
from gpuval.goldens.recording import DeviceRecord, DeviceScope, StoredInput, StoredMember, StoredOutputs
from gpuval.goldens.staging import Staged, members_of, sample_of
from gpuval.harness.inputs.explore import EntryVersion, Explorer, InstrumentedEntry, ScreenedInput
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import columns
from gpuval.harness.resources.pins import Pins
from gpuval.instrument.definedness import Screening
from gpuval.instrument.guards import Fault
from gpuval.results.failures import VerdictError, failure
from gpuval.results.result import Verdict
from gpuval.runner.devices import DevicePool
from gpuval.runtime.devices import Device

_MORE_FOR_COVERAGE = 4


def choose(
    pairs: list[EntryPointPair], pool: DevicePool, plain: int, portable: bool = False
) -> tuple[StoredInput, ...]:
    """For each entry point: the first `plain` of the generator's inputs, and a few that reach more of the code.

    `portable` passes over those with a NaN or an infinity, of which Vulkan lets a driver make what it likes.
    """
    devices = list(dict.fromkeys([pool.steering, *pool.devices]))
    while True:
        try:
            trials = [trial for pair in pairs for trial in _chosen(pair, pool, devices[0], plain, portable)]
            return tuple(sample_of(trial.bench.builder, trial.screening.inputs) for trial in trials)
        except GpuvalError:
            # What the steering driver cannot run, another device may.
            del devices[0]
            if not devices:
                raise


def _chosen(pair: EntryPointPair, pool: DevicePool, device: Device, plain: int, portable: bool) -> list[ScreenedInput]:
    flow, search, run = pair.original.flow, pool.settings.search, pool.tracing(device)
    # With nothing to steer to, the first inputs owe nothing to the device, so every machine makes the same.
    for pins in dict.fromkeys((_compact(pair), pair.subject.pins)):
        explorer = Explorer(EntryVersion(flow), None, run, search, pins)
        trials = explorer.trials()
        first = list(islice(trials, 1))
        if first and _in_bounds(first[0]):
            break
    if not first:
        assert explorer.first
        observer = Observer(pool, device, pair, explorer.first.bench)
        raise _undefined(explorer.dropped.most_common(1)[0][0], observer, explorer.first.screening)
    sound = (trial for trial in trials if _in_bounds(trial) or not _in_bounds(first[0]))
    sound = (trial for trial in sound if not portable or _finite(trial))
    chosen = [*first, *islice(sound, plain - 1)]
    unreached = _blocks(pair).difference(*(_ran(trial.screening) for trial in chosen))

    def steered() -> Iterator[ScreenedInput]:
        anchors = [(origin,) for origin in sorted(unreached)]
        yield from filter(_in_bounds, Explorer(EntryVersion(flow, anchors), None, run, search, pins).trials())

    for trial in chain(sound, steered()) if unreached else ():
        if unreached & _ran(trial.screening):
            unreached -= _ran(trial.screening)
            chosen.append(trial)
        if not unreached or len(chosen) == plain + _MORE_FOR_COVERAGE:
            break
    return chosen


def _compact(pair: EntryPointPair) -> Pins:
    """One element for each invocation is all that most shaders touch, and keeps the files small."""
    pins = pair.subject.pins
    builder = JobBuilder(pair.original.flow, pins)
    open_ended = [m.name for m in builder.memories if runtime_length(builder, m) and m.name not in pins.sizes]
    return replace(pins, sizes={**dict.fromkeys(open_ended, (builder.lanes,)), **pins.sizes}) if open_ended else pins


def _in_bounds(trial: ScreenedInput) -> bool:
    return not (trial.screening.trace and trial.screening.trace.overruns)


def _finite(trial: ScreenedInput) -> bool:
    builder = trial.bench.builder
    pinned = {column.field for column, _ in builder.pinned}
    generated = (column for column in columns(builder.memories) if column.field not in pinned)
    return all(np.isfinite(column.get(trial.screening.inputs)).all() for column in generated)


def _blocks(pair: EntryPointPair) -> set[int]:
    return {block.label.origin or 0 for block in live_blocks(pair.original.flow)}


def _ran(screening: Screening) -> set[int]:
    assert screening.trace
    ran = np.asarray(screening.bits.any(axis=0))
    return {origin or 0 for origin, bit in screening.trace.tracer.bit_at.items() if ran[bit]}


def _undefined(fault: Fault, observer: Observer, screening: Screening) -> GpuvalError:
    if fault.kind != "driver":
        verdict = Verdict.UNSUPPORTED if fault.kind == "loop" else Verdict.UNSTABLE
        return VerdictError(verdict, f"on every input tried, {fault.text}")
    # The instrumented copy may have died of what the original dies of.
    observer.run(observer.pair.subject.original, screening.inputs, "original")
    return UnsupportedError(f"the instrumented copy does not run: {fault.text}")


class Recorder:
    def __init__(self, staged: list[Staged], pool: DevicePool) -> None:
        self.staged, self.pool = staged, pool
        self._benches: dict[JobBuilder, InstrumentedEntry] = {}

    def record(self, device: Device) -> DeviceRecord:
        try:
            return self._record(device)
        except GpuvalError as error:
            return failed_record(device, error)

    def _record(self, device: Device) -> DeviceRecord:
        observers = [Observer(self.pool, device, each.pair, self._bench(each)) for each in self.staged]
        seen = [observer.look(each.inputs) for observer, each in zip(observers, self.staged, strict=True)]
        defined = [each for each in seen if each]
        if not defined:
            screening = observers[0].screen.screen(self.staged[0].inputs, thorough=True)
            raise _undefined(screening.fault or Fault("driver", "it fails at times"), observers[0], screening)
        if any(each.unsteady for each in defined):
            raise VerdictError(Verdict.UNSTABLE, "the original gives other outputs from one run to the next")
        if not any(map(_wrote, defined)):
            if any(each.ignored for each in defined):
                raise VerdictError(Verdict.UNSTABLE, "all that the original writes depends on undefined values")
            raise VerdictError(Verdict.UNEXERCISED, "the shader wrote nothing")
        blocks = set().union(*(_blocks(each.pair) for each in self.staged))
        ran = blocks & set().union(*(_ran(each.screening) for each in defined))
        answers = tuple(_answer(each) if each else None for each in seen)
        return DeviceRecord(
            scope="driver", made_on=DeviceScope.of(device), answers=answers, blocks=(len(ran), len(blocks))
        )

    def _bench(self, staged: Staged) -> InstrumentedEntry:
        builder = staged.builder
        if builder not in self._benches:
            self._benches[builder] = InstrumentedEntry(staged.pair.original, None, builder.pins, builder.shape, False)
        return self._benches[builder]


def failed_record(device: Device, error: GpuvalError) -> DeviceRecord:
    result = failure("", device, error)
    return DeviceRecord(
        scope="driver", made_on=DeviceScope.of(device), answers=(), failure=(result.verdict, result.reason)
    )


def _wrote(seen: Observation) -> bool:
    return any(
        ((bits(out.of(seen.original)) != bits(out.of(seen.screening.inputs))) & ~out.any_byte(seen.ignored)).any()
        for out in seen.observer.outputs
    )


def _answer(seen: Observation) -> StoredOutputs:
    answer = StoredOutputs({}, {})
    for name, column in members_of(seen.observer.bench.builder).items():
        if not column.memory.output:
            continue
        output = Output(column.memory.name, column.field)
        values, undefined = output.of(seen.original).copy(), np.asarray(output.any_byte(seen.ignored))
        untouched = column.memory.role != "target" and values.tobytes() == output.of(seen.screening.inputs).tobytes()
        if undefined.any():
            values[undefined] = 0
            answer.undefined[name] = StoredMember(column.field, undefined)
        if undefined.any() or not untouched:
            answer.outputs[name] = StoredMember(column.field, values)
    return answer
