"""Chooses a few inputs on which a shader is defined, and records what a device makes of them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.compare.arrays import bits
from gpuval.harness.explore import Bench, Explorer, Side, Trial
from gpuval.harness.guards import Fault
from gpuval.harness.memory import columns
from gpuval.harness.pins import Pins
from gpuval.harness.rig import Rig
from gpuval.harness.screen import Screening
from gpuval.runtime.devices import Device
from gpuval.verify.differences import Output
from gpuval.verify.goldens.recording import Answer, Identity, Member, Record, Sample
from gpuval.verify.goldens.staging import Staged, members_of, sample_of
from gpuval.verify.lab import Lab
from gpuval.verify.observe import Observation, Observer
from gpuval.verify.outcome import VerdictError, failure
from gpuval.verify.pair import Pair, live_blocks
from gpuval.verify.pinning import runtime_length
from gpuval.verify.result import Verdict

_MORE_FOR_COVERAGE = 4


def choose(pairs: list[Pair], lab: Lab, plain: int, portable: bool = False) -> tuple[Sample, ...]:
    """For each entry point: the first `plain` of the generator's inputs, and a few that reach more of the code.

    `portable` passes over those with a NaN or an infinity, of which Vulkan lets a driver make what it likes.
    """
    devices = list(dict.fromkeys([lab.steering, *lab.devices]))
    while True:
        try:
            trials = [trial for pair in pairs for trial in _chosen(pair, lab, devices[0], plain, portable)]
            return tuple(sample_of(trial.bench.rig, trial.screening.inputs) for trial in trials)
        except GpuvalError:
            # What the steering driver cannot run, another device may.
            del devices[0]
            if not devices:
                raise


def _chosen(pair: Pair, lab: Lab, device: Device, plain: int, portable: bool) -> list[Trial]:
    flow, search, run = pair.original.flow, lab.settings.search, lab.tracing(device)
    # With nothing to steer to, the first inputs owe nothing to the device, so every machine makes the same.
    for pins in dict.fromkeys((_compact(pair), pair.subject.pins)):
        explorer = Explorer(Side(flow), None, run, search, pins)
        trials = explorer.trials()
        first = list(islice(trials, 1))
        if first and _in_bounds(first[0]):
            break
    if not first:
        assert explorer.first
        observer = Observer(lab, device, pair, explorer.first.bench)
        raise _undefined(explorer.dropped.most_common(1)[0][0], observer, explorer.first.screening)
    sound = (trial for trial in trials if _in_bounds(trial) or not _in_bounds(first[0]))
    sound = (trial for trial in sound if not portable or _finite(trial))
    chosen = [*first, *islice(sound, plain - 1)]
    unreached = _blocks(pair).difference(*(_ran(trial.screening) for trial in chosen))

    def steered() -> Iterator[Trial]:
        anchors = [(origin,) for origin in sorted(unreached)]
        yield from filter(_in_bounds, Explorer(Side(flow, anchors), None, run, search, pins).trials())

    for trial in chain(sound, steered()) if unreached else ():
        if unreached & _ran(trial.screening):
            unreached -= _ran(trial.screening)
            chosen.append(trial)
        if not unreached or len(chosen) == plain + _MORE_FOR_COVERAGE:
            break
    return chosen


def _compact(pair: Pair) -> Pins:
    """One element for each invocation is all that most shaders touch, and keeps the files small."""
    pins = pair.subject.pins
    rig = Rig(pair.original.flow, pins)
    open_ended = [m.name for m in rig.memories if runtime_length(rig, m) and m.name not in pins.sizes]
    return replace(pins, sizes={**dict.fromkeys(open_ended, (rig.lanes,)), **pins.sizes}) if open_ended else pins


def _in_bounds(trial: Trial) -> bool:
    return not (trial.screening.trace and trial.screening.trace.overruns)


def _finite(trial: Trial) -> bool:
    rig = trial.bench.rig
    pinned = {column.field for column, _ in rig.pinned}
    generated = (column for column in columns(rig.memories) if column.field not in pinned)
    return all(np.isfinite(column.get(trial.screening.inputs)).all() for column in generated)


def _blocks(pair: Pair) -> set[int]:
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
    def __init__(self, staged: list[Staged], lab: Lab) -> None:
        self.staged, self.lab = staged, lab
        self._benches: dict[Rig, Bench] = {}

    def record(self, device: Device) -> Record:
        try:
            return self._record(device)
        except GpuvalError as error:
            return failed_record(device, error)

    def _record(self, device: Device) -> Record:
        observers = [Observer(self.lab, device, each.pair, self._bench(each)) for each in self.staged]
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
        return Record(scope="driver", made_on=Identity.of(device), answers=answers, blocks=(len(ran), len(blocks)))

    def _bench(self, staged: Staged) -> Bench:
        rig = staged.rig
        if rig not in self._benches:
            self._benches[rig] = Bench(staged.pair.original, None, rig.pins, rig.shape, False)
        return self._benches[rig]


def failed_record(device: Device, error: GpuvalError) -> Record:
    result = failure("", device, error)
    return Record(scope="driver", made_on=Identity.of(device), answers=(), failure=(result.verdict, result.reason))


def _wrote(seen: Observation) -> bool:
    return any(
        ((bits(out.of(seen.original)) != bits(out.of(seen.screening.inputs))) & ~out.any_byte(seen.ignored)).any()
        for out in seen.observer.outputs
    )


def _answer(seen: Observation) -> Answer:
    answer = Answer({}, {})
    for name, column in members_of(seen.observer.bench.rig).items():
        if not column.memory.output:
            continue
        output = Output(column.memory.name, column.field)
        values, undefined = output.of(seen.original).copy(), np.asarray(output.any_byte(seen.ignored))
        untouched = column.memory.role != "target" and values.tobytes() == output.of(seen.screening.inputs).tobytes()
        if undefined.any():
            values[undefined] = 0
            answer.undefined[name] = Member(column.field, undefined)
        if undefined.any() or not untouched:
            answer.outputs[name] = Member(column.field, values)
    return answer
